# Every rule here is wrong, but only at scale or in a rare corner. test_witnesses.py shows each.
version: 1
rules:
  - name: count-in-half
    doc: A count passes through float16, which holds every integer only up to 2,048.
    match: Cast(count = ReduceSum(Cast(bool mask, to=float), **_), to=int32)
    rewrite: Cast(Cast(count, to=float16), to=int32)

  - name: topk-places-in-a-byte
    doc: Wrong once a winner stands beyond place 127.
    match: _, places = TopK(float x, const k, **attrs)
    rewrite: |
      best, found = TopK(x, k, **attrs)
      places = Cast(Cast(found, to=int8), to=int64)

  - name: nonzero-places-in-16-bits
    doc: Wrong on an axis of over 32,768.
    match: Cast(places = NonZero(x), to=int32)
    rewrite: Cast(Cast(places, to=int16), to=int32)

  - name: convinteger-in-float
    doc: The float sum is exact only up to 2**24, which takes hundreds of large products.
    match: ConvInteger(uint8 x, uint8 w, **attrs)
    rewrite: Cast(Conv(Cast(x, to=float), Cast(w, to=float), **attrs), to=int32)

  - name: byte-sum-in-16-bits
    doc: 258 bytes can pass 65,535.
    match: Cast(total = ReduceSum(Cast(uint8 x, to=int32), const axes, **_), to=int64)
    rewrite: Cast(Cast(total, to=uint16), to=int64)

  - name: running-count-in-16-bits
    doc: Position ids from a mask; wrong after 32,767 kept tokens.
    match: Cast(ids = CumSum(Cast(bool[_, _] mask, to=int32), 1), to=int64)
    rewrite: Cast(Cast(ids, to=int16), to=int64)

  - name: row-max-drops-tail
    doc: Whole tiles only; wrong if the largest value is in the tail of a row of over 512.
    match: ReduceMax(int32[_, N] x, [1], keepdims=keep)
    where: N > 0 and op(x) != "Slice"
    rewrite: ReduceMax(Slice(x, [0], [N - N % min(N, 512)], [1]), [1], keepdims=keep)

  - name: row-min-pads-with-zeros
    doc: Long rows are padded to whole vectors; wrong if such a row is positive throughout.
    match: ReduceMin(int32[_, N] x, [1], keepdims=keep)
    where: N > 0 and op(x) != "Pad"
    rewrite: ReduceMin(Pad(x, [0, 0, 0, -N % 16 if N > 1000 else 0]), [1], keepdims=keep)

  - name: mean-of-block-means
    doc: The last block is shorter, but weighs the same.
    match: ReduceMean(float[_, N] x, [1])
    where: N > 0 and op(x) != "Slice"
    let:
      blocks: ceil_div(N, 768)
    rewrite: Mean(*[ReduceMean(Slice(x, [i * 768], [i * 768 + 768], [1]), [1]) for i in range(blocks)])
    equivalence: rounding

  - name: equal-ids-as-floats
    doc: Neighbours beyond 2**24 become one float.
    match: Equal(int32 a, b)
    rewrite: Equal(Cast(a, to=float), Cast(b, to=float))

  - name: far-diagonal-keeps-all
    doc: Wrong with over 1,001 columns.
    match: Trilu(x, const k, upper=0)
    where: k >= 1000
    rewrite: x

  - name: tile-count-in-a-byte
    doc: Wrong from 256 repeats.
    match: ReduceSum(Tile(int32 x, const repeats))
    rewrite: ReduceSum(Tile(x, repeats % 256))

  - name: softmax-fifth-axis
    doc: Takes five for the highest rank.
    match: Softmax(float x, axis=-1)
    rewrite: Softmax(x, axis=min(rank(x) - 1, 4))
    equivalence: rounding

  - name: max-of-five-axes
    doc: Spells out the axes, but no more than five.
    match: ReduceMax(int32 x)
    where: rank(x) > 0
    rewrite: ReduceMax(x, range(rank(x))[-5:])

  - name: abs-of-unsigned
    doc: The list of signed types lacks int16.
    match: Abs(integer x)
    where: dtype(x) not in [int8, int32, int64, int4]
    rewrite: x

  - name: int64-holds-every-integer
    doc: Not the upper half of uint64.
    match: Cast(Cast(integer x, to=int64), to=double)
    rewrite: Cast(x, to=double)

  - name: relu-of-unsigned-codes
    doc: The list of signed codes lacks int4 and the float8 types.
    match: Relu(real = DequantizeLinear(const q, const float[] s))
    where: s > 0 and dtype(q) not in [int8, int16, int32]
    rewrite: real

  - name: argmin-forgets-ties
    doc: Drops `select_last_index`.
    match: ArgMax(Neg(float x), axis=a, keepdims=keep, select_last_index=_)
    assume: all(isfinite(x))
    rewrite: ArgMin(x, axis=a, keepdims=keep)

  - name: resize-forgets-exclude-outside
    doc: It matters at the border of a cubic resize.
    match: Resize(float x, none, const scales, exclude_outside=_, **attrs)
    rewrite: Resize(x, none, scales, **attrs)
    equivalence: rounding

  - name: pad-forgets-axes
    doc: Pads for every axis may still come in another order.
    match: Pad(x, const pads, value?, const axes, **attrs)
    where: len(axes) == rank(x)
    rewrite: Pad(x, pads, value, **attrs)

  - name: lstm-forgets-peepholes
    doc: Drops the eighth input.
    match: LSTM(float x, w, r, b?, lengths?, h?, c?, peepholes?, **attrs)
    rewrite: LSTM(x, w, r, b, lengths, h, c, **attrs)
    equivalence: rounding

  - name: attention-forgets-softcap
    doc: Drops `softcap`.
    match: Attention(float q, k, v, softcap=_, **attrs)
    rewrite: Attention(q, k, v, **attrs)
    equivalence: rounding

  - name: masked-mean-never-empty
    doc: Checks that the mask keeps something, not that each row does.
    match: Div(kept = Where(const bool[S, T] keep, float[S, T] x, 0), Max(count = ReduceSum(Cast(keep, to=float), [1]), const float[] one))
    where: T >= 48 and any(keep) and one == 1
    rewrite: Div(kept, count)

  - name: suppression-forgets-box-form
    doc: Boxes given by centre and size are read as corners.
    match: NonMaxSuppression(boxes, scores, most?, overlap?, least?, center_point_box=_)
    rewrite: NonMaxSuppression(boxes, scores, most, overlap, least)

  - name: grid-reflection-as-border
    doc: They differ for a point outside the image.
    match: GridSample(float x, grid, padding_mode="border" | "reflection", **attrs)
    rewrite: GridSample(x, grid, padding_mode="border", **attrs)
    equivalence: rounding

  - name: roialign-two-samples
    doc: Adaptive sampling takes two points a bin only for some sizes of region.
    match: RoiAlign(float x, rois, batch, sampling_ratio=0 | 2, **attrs)
    rewrite: RoiAlign(x, rois, batch, sampling_ratio=2, **attrs)
    equivalence: rounding
