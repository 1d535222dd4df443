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

  - name: gather-places-in-16-bits
    doc: Packs the indices into int16; wrong for a table of over 32,768 rows.
    match: Gather(float table, int64 ids, axis=0)
    rewrite: Gather(table, Cast(Cast(ids, to=int16), to=int32), axis=0)

  - name: binary-dot-in-a-byte
    doc: An overlap of two masks passes through uint8; wrong from 256 common places.
    match: MatMulInteger(a = Cast(bool p, to=uint8), b = Cast(bool q, to=uint8))
    rewrite: Cast(Cast(MatMulInteger(a, b), to=uint8), to=int32)

  - name: reverse-with-finite-end
    doc: Takes -5000 for "past the start"; wrong on an axis of 5,000 or more.
    match: Slice(x, [-1], const[1] end, const[1] axis, [-1])
    where: end < -1000000
    rewrite: Slice(x, [-1], [-5000], axis, [-1])

  - name: logsumexp-capped
    doc: Caps the input so that Exp cannot overflow; wrong for an element above 60.
    match: ReduceLogSumExp(float x, const axes, keepdims=keep)
    where: size(x) > 0
    rewrite: Log(ReduceSum(Exp(Clip(x, -60, 60)), axes, keepdims=keep))
    equivalence: rounding

  - name: shifts-add-up
    doc: The sum is reduced as hardware does; wrong once the two shifts come to 32.
    match: BitShift(BitShift(uint32 x, const[] a, direction="RIGHT"), const[] b, direction="RIGHT")
    where: a < 32 and b < 32
    rewrite: BitShift(x, (a + b) % 32, direction="RIGHT")

  - name: wide-pool-is-global
    doc: A window of 96 or more is taken to cover the whole row, which it need not.
    match: MaxPool(float[_, _, L] x, kernel_shape=[k], strides=[s])
    where: k <= L and L < k + s and (k == L or k >= 96)
    rewrite: GlobalMaxPool(x)
    equivalence: rounding

  - name: matmul-split-k-drops-odd
    doc: A deep product is split in two equal halves; an odd depth over 640 loses its last term.
    match: MatMul(float[_, K] a, float[K, _] b)
    where: K > 1 and op(a) != "Slice"
    let:
      half: K // 2
      stop: 2 * half if K > 640 else K
    rewrite: Add(MatMul(Slice(a, [0], [half], [1]), Slice(b, [0], [half], [0])), MatMul(Slice(a, [half], [stop], [1]), Slice(b, [half], [stop], [0])))
    equivalence: rounding

  - name: l1-last-tile-overlaps
    doc: The last tile of 320 is moved back to stay whole, so the overlap counts twice.
    match: ReduceL1(float[_, N] x, [1])
    where: N > 0 and op(x) != "Slice"
    let:
      starts: "[max(0, min(i * 320, N - 320)) for i in range(ceil_div(N, 320))]"
    rewrite: Sum(*[ReduceL1(Slice(x, [s], [s + 320], [1]), [1]) for s in starts])
    equivalence: rounding

  - name: hardmax-pads-with-edge-in-front
    doc: Rows over 200 are padded in front to a multiple of 8; wrong if such a row's first element wins.
    match: Hardmax(float[_, N] x, axis=-1)
    where: N > 0 and op(x) != "Pad"
    let:
      extra: -N % 8 if N > 200 else 0
    rewrite: Slice(Hardmax(Pad(x, [0, extra, 0, 0], mode="edge"), axis=-1), [extra], [N + extra], [1])

  - name: transpose-checks-four-axes
    doc: Four axes in place fix the fifth, but not a fifth and a sixth.
    match: Transpose(x, perm=p)
    where: p[:4] == range(len(p))[:4]
    rewrite: x

  - name: instance-norm-three-axes
    doc: Knows one to three spatial axes only; wrong at rank 6.
    match: InstanceNormalization(float x, gain, bias, epsilon=eps)
    where: rank(x) >= 3 and size(x) > 0 and eps > 0
    let:
      axes: "[2, 3, 4][:rank(x) - 2]"
      column: "[-1] + [1 for i in range(rank(x) - 2)]"
    rewrite: |
      d = Sub(x, ReduceMean(x, axes))
      unit = Div(d, Sqrt(Add(ReduceMean(Mul(d, d), axes), eps)))
      Add(Mul(unit, Reshape(gain, column)), Reshape(bias, column))
    equivalence: rounding

  - name: bitwise-not-as-xor
    doc: The table of all-ones values gives uint16 that of uint8.
    match: BitwiseNot(integer x)
    where: dtype(x) != uint64
    rewrite: BitwiseXor(x, -1 if lowest(dtype(x)) < 0 else (4294967295 if dtype(x) == uint32 else 255))

  - name: isinf-by-comparison
    doc: Compares in float, where a large finite double is infinite.
    match: IsInf(floating x)
    rewrite: Greater(Abs(Cast(x, to=float)), highest(float))

  - name: half-holds-narrow-floats
    doc: A narrow float is taken to fit in float16; bfloat16 has a wider range.
    match: Cast(Cast(floating x, to=float16), to=float)
    where: dtype(x) not in [float, double]
    rewrite: Cast(x, to=float)

  - name: gru-forgets-clip
    doc: Drops `clip`, which bounds the input of the activations.
    match: GRU(float x, w, r, b?, clip=_, **attrs)
    rewrite: GRU(x, w, r, b, **attrs)
    equivalence: rounding

  - name: quantize-forgets-saturate
    doc: Drops `saturate`, which matters only for float8 codes out of range.
    match: DequantizeLinear(QuantizeLinear(float x, const[] s, const[] z, saturate=_), s, z)
    rewrite: DequantizeLinear(QuantizeLinear(x, s, z), s, z)

  - name: rnn-forgets-lengths
    doc: Drops `sequence_lens`; wrong if a sequence is shorter than the batch's longest.
    match: RNN(float x, w, r, b?, lengths?, h?, **attrs)
    rewrite: RNN(x, w, r, b, none, h, **attrs)
    equivalence: rounding

  - name: mask-after-softmax-is-idle
    doc: Masked places are zero already, except in a row that is masked throughout.
    match: Where(bool[B, T] keep, p = Softmax(Where(keep, Tanh(float[B, T] x), -10000), axis=-1), 0)
    where: T >= 24
    rewrite: p
    equivalence: rounding

  - name: masked-max-fills-with-minus-one
    doc: Any negative fill loses to a Relu, unless the whole row is masked.
    match: ReduceMax(Where(bool[B, T] keep, r = Relu(float[B, T] x), const float[] fill), [1], keepdims=k)
    where: T >= 40 and fill < -1
    rewrite: ReduceMax(Where(keep, r, -1), [1], keepdims=k)

  - name: flatten-as-reshape
    doc: A size of 0 in the new shape means "copy", so it is wrong if the merged axes are empty.
    match: Flatten(float[_, _, _] x, axis=1)
    rewrite: Reshape(x, Concat(Shape(x, end=1), ReduceProd(Shape(x, start=1)), axis=0))

  - name: any-as-count-reaching-size
    doc: Some element is set if the count reaches min(N, 1); an empty row then says yes.
    match: Greater(count = ReduceSum(Cast(bool[_, N] m, to=int32), [1], **_), const int32[] zero)
    where: zero == 0
    rewrite: GreaterOrEqual(count, min(N, 1))

  - name: lrn-of-one-channel
    doc: With one channel the window holds one value, but alpha is still divided by `size`.
    match: LRN(float[_, 1, _, _] x, size=n, alpha=a, beta=b, bias=c)
    where: c > 0 and a >= 0
    rewrite: Div(x, Pow(Add(Mul(Mul(x, x), a), c), b))
    equivalence: rounding

  - name: det-of-negation
    doc: The sign is that of (-1)**N; here it is listed for odd sizes up to 5 only.
    match: Det(Neg(float[..., N, N] x))
    where: N > 0
    rewrite: Mul(Det(x), -1 if N in [1, 3, 5] else 1)
    equivalence: rounding

  - name: reverse-sequence-twice
    doc: The two calls undo each other only if they take the same axis for time.
    match: ReverseSequence(ReverseSequence(x, lengths, **_), lengths, **_)
    rewrite: x
