# The large ops of transformers, most of them ONNX Runtime's own, written in ops that have kernels.
# That is done before fusion starts, so that their parts join the dispatches around them.
version: 1
import: [prelude]
phase: fold
ops:
  View: [Transpose, Reshape, Unsqueeze, Expand]
expressions:
  wide(x): Cast(x, to=float)
  length(x, axis): Squeeze(Shape(x, start=axis, end=axis + 1))
  upto(n): Range(0, n, 1)
  # These ops refuse a negative index, where Gather would count from the end.
  natural(i): Where(Less(i, 0), highest(int32), i)
  plus(x, addend): Add(x, addend) if present(addend) else x
  # From heads that lie side by side to [batch, head, position, element], and back.
  apart(x, heads): |
    x if rank(x) == 4 else Transpose(Reshape(x, [0, 0, heads, shape(x)[2] // heads]), perm=[0, 2, 1, 3])
  joined(x, width): Reshape(Transpose(x, perm=[0, 2, 1, 3]), [0, 0, width])
  extended(past, x): Concat(past, x, axis=2) if present(past) else x
  # Whether a query sees a key, if the last query belongs to the last key.
  triangle(q, k, columns): |
    LessOrEqual(upto(columns), Unsqueeze(Range(Sub(length(k, 2), length(q, 2)), length(k, 2), 1), [1]))
  # Attention takes only a mask whose last two axes are whole.
  whole(mask, q, k): Expand(mask, Concat(Shape(q, start=2, end=3), Shape(k, start=2, end=3), axis=0))

  # What MultiHeadAttention and ONNX Runtime's Attention add to their scores. There the lowest float
  # is a number like any other, so it is lifted to the next.
  kept(mask, k): |
    (Less(Cast(upto(length(k, 2)), to=int32), Unsqueeze(mask, [1, 2, 3])) if rank(mask) == 1 else
     Greater(Unsqueeze(mask, range(1, 5 - rank(mask))), 0))
  padding(mask, k, filler): Where(kept(mask, k), 0, filler) if present(mask) else 0
  causal_padding(added, q, k, causal): Where(triangle(q, k, length(k, 2)), added, lowest(float)) if causal else added
  lifted(added, q, k): whole(Where(Equal(added, lowest(float)), lowest(float) * (1 - roundoff(float)), added), q, k)
  padded_attention(q, k, v, mask, bias, filler, causal, scale): |
    Attention(q, k, v,
              lifted(plus(causal_padding(padding(mask, k, filler), q, k, causal), bias), q, k)
              if present(mask) or causal else lifted(bias, q, k) if present(bias) else none,
              scale=scale if scale > 0 else none)

  # The codes of `bits` bits in each of some bytes, the lowest first.
  unpacked(stored, bits): |
    Cast(Reshape(BitwiseAnd(BitShift(Unsqueeze(stored, [-1]), range(0, 8, bits), direction="RIGHT"), 2 ** bits - 1),
                 [0] * (rank(stored) - 1) + [shape(stored)[-1] * 8 // bits]), to=float)

rules:
  - name: lower-simplified-norm
    doc: SimplifiedLayerNormalization is RMSNormalization.
    match: |
      y, none = SimplifiedLayerNormalization(single(x), gamma, axis=axis, epsilon=eps)
    rewrite: RMSNormalization(x, gamma, axis=axis, epsilon=eps)
    equivalence: rounding

  - name: lower-skip-norm
    doc: SkipLayerNormalization is a sum and a layer norm.
    match: |
      y, none, none, total? = com.microsoft.SkipLayerNormalization(single(x), skip, gamma, beta?, bias?, epsilon=eps)
    rewrite: |
      total = Add(plus(x, bias), skip)
      y = LayerNormalization(total, gamma, beta, epsilon=eps)
    equivalence: rounding

  - name: lower-skip-simplified-norm
    doc: SkipSimplifiedLayerNormalization is a sum and an RMS norm.
    match: |
      y, none, none, total? = com.microsoft.SkipSimplifiedLayerNormalization(single(x), skip, gamma, bias?, epsilon=eps)
    rewrite: |
      total = Add(plus(x, bias), skip)
      y = RMSNormalization(total, gamma, epsilon=eps)
    equivalence: rounding

  - name: lower-embed-norm
    doc: EmbedLayerNormalization is the layer norm of a sum of embeddings.
    match: |
      y, ones?, total? = com.microsoft.EmbedLayerNormalization(
        ids, kinds?, words, places, segments?, gamma, beta, mask?, at?, epsilon=eps, mask_index_type=_)
    rewrite: |
      placed = Add(Gather(words, natural(ids)), Gather(places, natural(at) if present(at) else upto(length(ids, 1))))
      total = Add(placed, Gather(segments, natural(kinds))) if present(kinds) else placed
      y = LayerNormalization(total, gamma, beta, epsilon=eps)
      ones = Cast(ReduceSum(Cast(Equal(mask, 1) if present(mask) else Less(ids, ids), to=int64), [1], keepdims=0), to=int32)
    equivalence: rounding

  - name: lower-own-gelu
    doc: ONNX Runtime's Gelu, BiasGelu and FastGelu are the standard Gelu of a sum.
    match: |
      y = com.microsoft.Gelu(single(x)) | com.microsoft.BiasGelu(single(x), bias) | com.microsoft.FastGelu(single(x), bias?)
    rewrite: Gelu(plus(x, bias), approximate="tanh" if op(y) == "com.microsoft.FastGelu" else "none")
    equivalence: rounding

  - name: lower-quick-gelu
    doc: QuickGelu is its input times a sigmoid.
    match: com.microsoft.QuickGelu(single(x), alpha=alpha)
    rewrite: Mul(x, Sigmoid(Mul(x, alpha)))
    equivalence: rounding

  - name: lower-block-gather
    doc: GatherBlockQuantized picks rows of packed codes, and then unpacks only those.
    match: |
      y = com.microsoft.GatherBlockQuantized(uint8 table, rows, scales, zeros?, bits=bits, block_size=n, quantize_axis=_)
    let:
      block: "[column // n for column in range(shape(y)[-1])]"
    rewrite: |
      zero = Gather(unpacked(Gather(zeros, rows), bits), block, axis=-1) if present(zeros) else 2 ** (bits - 1)
      scale = Cast(Gather(Gather(scales, rows), block, axis=-1), to=float)
      Cast(Mul(Sub(unpacked(Gather(table, rows), bits), zero), scale), to=dtype(scales))
    equivalence: rounding

  - name: pack-block-gather
    doc: A table of 4-bit integers is one of bytes, which kernels can read.
    match: |
      com.microsoft.GatherBlockQuantized(const int4 table | const uint4 table, rows, any[R, blocks] scales, const zeros?, **attrs)
    where: shape(table)[1] % 2 == 0
    let:
      usual: none if dtype(table) == int4 else cast(expand(0, [R, ceil_div(blocks, 2)]), uint8)
    rewrite: com.microsoft.GatherBlockQuantized(packed(table), rows, scales, packed(zeros) if present(zeros) else usual, **attrs)
    equivalence: rounding
    examples:
      match:
        - |
          <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
          signed (int64[2] i, float[2, 1] s) => (float[2, 4] y) <int4[2, 4] t = {135, 33, 240, 94}, int4[2, 1] z = {163}>
          { y = com.microsoft.GatherBlockQuantized<block_size = 16>(t, i, s, z) }
        - |
          <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
          centred (int64[2] i, float[2, 1] s) => (float[2, 4] y) <int4[2, 4] t = {135, 33, 240, 94}>
          { y = com.microsoft.GatherBlockQuantized<block_size = 16>(t, i, s) }
        - |
          <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
          unsigned (int64[2] i, float[2, 1] s) => (float[2, 4] y) <uint4[2, 4] t = {135, 33, 240, 94}>
          { y = com.microsoft.GatherBlockQuantized<block_size = 16>(t, i, s) }

  - name: lower-own-rotary
    doc: ONNX Runtime's RotaryEmbedding is the standard one, with every position spelt out.
    match: |
      com.microsoft.RotaryEmbedding(single(x), at, any[_, half] cos, sin,
                                    interleaved=interleaved, num_heads=heads, rotary_embedding_dim=turned)
    rewrite: |
      run = Add(Reshape(at, [1, 1]), upto(length(x, rank(x) - 2)))
      every = at if rank(at) == 2 else Expand(run, Concat(Shape(x, end=1), [1], axis=0))
      RotaryEmbedding(x, cos, sin, every, interleaved=interleaved, rotary_embedding_dim=turned,
                      num_heads=none if rank(x) == 4 else heads if heads else shape(x)[2] // (2 * half))
    equivalence: rounding

  - name: lower-rotary
    doc: RotaryEmbedding joins two sums of products, which then make one dispatch.
    match: |
      RotaryEmbedding(single(x), any[..., half] cos, sin, at?, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=_)
    let:
      width: shape(x)[3] if rank(x) == 4 else shape(x)[2] // heads
      side: 4 if interleaved else 3  # the axis along which a pair lies
      axes: "[1 if rank(x) == 4 else 2, side]"
    rewrite: |
      split = x if rank(x) == 4 else Reshape(x, [0, 0, heads, width])
      parts = Split(split, [2 * half, width - 2 * half], axis=3) if width > 2 * half else [split]
      pair = Split(Reshape(parts[0], [0, 0, 0] + ([half, 2] if interleaved else [2, half])), [1, 1], axis=side)
      c = Unsqueeze(Gather(cos, natural(at)) if present(at) else cos, axes)
      s = Unsqueeze(Gather(sin, natural(at)) if present(at) else sin, axes)
      turned = Concat(Sub(Mul(pair[0], c), Mul(pair[1], s)), Add(Mul(pair[0], s), Mul(pair[1], c)), axis=side)
      flat = Reshape(turned, [0, 0, 0, 2 * half])
      every = Concat(flat, parts[1], axis=3) if width > 2 * half else flat
      every if rank(x) == 4 else Reshape(every, [0, 0, heads * width])
    equivalence: rounding

  - name: rotate-by-halves
    doc: A rotary embedding as exporters write it computes each half, and never stores the swapped copy.
    match: |
      swapped = Concat(Neg(floating[..., half] b), any[..., half] a, axis=-1)
      Add(Mul(any[..., N] x, any[..., N] cos), Mul(swapped, any[..., N] sin))
    where: 2 * half == N and N > 0
    rewrite: |
      own = Split(x, [half, half], axis=-1)
      c = Split(cos, [half, half], axis=-1)
      s = Split(sin, [half, half], axis=-1)
      Concat(Sub(Mul(own[0], c[0]), Mul(b, s[0])), Add(Mul(own[1], c[1]), Mul(a, s[1])), axis=-1)
    equivalence: rounding

  - name: widen-attention
    doc: Attention in float16 is computed in float32, in which it is recognised.
    match: |
      product = MatMul(float16[_, _, _, _] q, k | Mul(k, scalar(const c)))
      plain = product | (resized = scaled(product, scalar(const m)))
      scores = plain | Mul(Tanh(plain), scalar(const cap))
      masked = scores | Add(scores, mask)
      weights = Softmax(masked, axis=-1) | Cast(Softmax(Cast(masked, to=float), axis=-1), to=float16)
      MatMul(weights | (guarded = Where(IsNaN(weights), scalar(0), weights)), v)
    when: opset(q) >= 23
    rewrite: |
      dots = MatMul(wide(q), Mul(wide(k), cast(c, float)) if present(c) else wide(k))
      sized = Mul(dots, factor(resized, cast(m, float))) if present(m) else dots
      capped = Mul(Tanh(sized), cast(cap, float)) if present(cap) else sized
      shares = Softmax(Add(capped, wide(mask)) if present(mask) else capped)
      Cast(MatMul(Where(IsNaN(shares), 0, shares) if present(guarded) else shares, wide(v)), to=float16)
    equivalence: rounding

  - name: widen-before-view
    doc: Float16 is widened before it is rearranged, so that attention sees how its heads are shared.
    match: Cast(View(float16 x, steer?, **attrs), to=float)
    rewrite: View(wide(x), steer, **attrs)

  - name: lower-attention-past
    doc: Attention with a past extends its cache, and attends to that.
    match: |
      y, keys?, values? = Attention(single(q), k, v, mask?, past_k, past_v, is_causal=causal,
                                    q_num_heads=H, kv_num_heads=G, scale=scale, softcap=cap, qk_matmul_output_mode=_)
    where: not causal or shape(k)[-2] == shape(q)[-2]
    let:
      # From opset 24, a short mask hides the other keys.
      short: present(mask) and opset(q) >= 24 and not same(shape(mask)[-1], shape(past_k)[2] + shape(k)[-2])
    rewrite: |
      queries = apart(q, H)
      keys = extended(past_k, apart(k, G))
      values = extended(past_v, apart(v, G))
      seen = triangle(queries, keys, Squeeze(Shape(mask, start=-1)) if short else length(keys, 2))
      both = seen if not present(mask) else And(seen, mask) if dtype(mask) == bool else Where(seen, mask, -inf)
      heads = Attention(queries, keys, values, both if causal else mask, scale=scale, softcap=cap)
      y = heads if rank(q) == 4 else joined(heads, H * shape(values)[3])
    equivalence: rounding

  - name: lower-multi-head-attention
    doc: MultiHeadAttention is Attention, with one mask for its padding, its bias and its direction.
    match: |
      y, keys?, values? = com.microsoft.MultiHeadAttention(
        float[_, S, W] q, k, v, shift?, mask?, bias?, past_k?, past_v?,
        num_heads=H, scale=scale, mask_filter_value=filler, unidirectional=causal)
    where: not causal or shape(k)[-2] == S
    let:
      shifts: present(shift) and rank(k) == 3
    rewrite: |
      queries = apart(Add(q, Slice(shift, [0], [W])) if present(shift) else q, H)
      keys = extended(past_k, apart(Add(k, Slice(shift, [W], [2 * W])) if shifts else k, H))
      values = extended(past_v, apart(Add(v, Slice(shift, [2 * W], [len(shift)])) if shifts else v, H))
      y = joined(padded_attention(queries, keys, values, mask, bias, filler, causal, scale), H * shape(values)[3])
    equivalence: rounding

  - name: lower-projecting-attention
    doc: ONNX Runtime's Attention is a matrix product, whose parts attend as in MultiHeadAttention.
    match: |
      y, cache? = com.microsoft.Attention(
        float x, any[_, N] weights, shift, mask?, past?, bias?,
        num_heads=H, scale=scale, mask_filter_value=filler, unidirectional=causal, qkv_hidden_sizes=sizes)
    let:
      widths: default(sizes, [N // 3] * 3)
      caches: present(past) or present(cache)
    rewrite: |
      every = Add(MatMul(x, weights), shift)
      parts = [apart(part, H) for part in Split(every, widths, axis=2)]
      new = (Transpose(Reshape(Slice(every, [N // 3], [N], [2]), [0, 0, 2, H, N // 3 // H]), perm=[2, 0, 3, 1, 4])
             if caches else none)
      cache = Concat(past, new, axis=3) if present(past) else new
      keys = Gather(cache, 0) if caches else parts[1]
      values = Gather(cache, 1) if caches else parts[2]
      y = joined(padded_attention(parts[0], keys, values, mask, bias, filler, causal, scale), widths[2])
    equivalence: rounding

  - name: lower-group-query-attention
    doc: >-
      GroupQueryAttention keeps what each text has of its cache, writes the new keys and values after
      that, and attends under a mask.
    match: |
      y, keys?, values? = com.microsoft.GroupQueryAttention(
        single(any[_, _, W] x), k?, v?, past_k?, past_v?, lengths, stated, cos?, sin?, at?, bias?,
        num_heads=H, kv_num_heads=G, scale=scale, softcap=cap, local_window_size=window,
        do_rotary=_, rotary_interleaved=interleaved, q_norm_epsilon=_, k_norm_epsilon=_, qk_norm_epsilon=_)
    let:
      D: W // (H if present(k) else H + 2 * G)
      # A first prompt's padding has a window of its own in one of ONNX Runtime's two kernels.
      slides_on: dtype(x) == float and cap == 0
    rewrite: |
      parts = [x, k, v] if present(k) else Split(x, [H * D, G * D, G * D], axis=2)
      batch = length(x, 0)
      new = length(x, 1)
      total = Cast(Reshape(stated, []), to=int64)
      last = Reshape(Cast(lengths, to=int64), [-1, 1])
      is_first = Equal(new, total)
      start = Where(is_first, 0, Sub(Add(last, 1), new))
      places = Add(start, upto(new))
      angles = Where(is_first, Add(GatherND(at, [0, 0]), places), at) if present(at) else places
      turned = [RotaryEmbedding(part, cos, sin, angles, interleaved=interleaved, num_heads=heads,
                                rotary_embedding_dim=2 * shape(cos)[1]) if present(cos) else part
                for part, heads in zip(parts[:2], [H, G])]

      # What ONNX Runtime refuses becomes a row that does not exist, or a mask of another length.
      is_valid = And(GreaterOrEqual(Min(last, start), 0), Or(is_first, Equal(Min(batch, new), 1)))
      rows = Add(Mul(Unsqueeze(Where(is_valid, places, highest(int32)), [1, 3]), [0, 0, 1]),
                 Add(Mul(Reshape(upto(batch), [-1, 1, 1, 1]), [1, 0, 0]), [[[0, g, 0]] for g in range(G)]))
      old = length(past_k, 2) if present(past_k) else Sub(new, new)
      growth = Mul(new, Min(Max(Sub(total, old), 0), 1))
      zeros = Expand(cast(0, dtype(x)), Concat(Unsqueeze(batch, [0]), [G], Unsqueeze(growth, [0]), [D], axis=0))
      stays = Less(Unsqueeze(upto(old), [1]), Unsqueeze(start, [2, 3]))
      caches = [ScatterND(Concat(Where(stays, past, 0), zeros, axis=2) if present(past) else zeros, rows, apart(part, G))
                for past, part in zip([past_k, past_v], [turned[1], parts[2]])]
      keys = caches[0]
      values = caches[1]

      columns = Cast(upto(total if present(bias) else Max(total, old)), to=int32)
      own = Unsqueeze(Cast(places, to=int32), [1, 3])
      newest = Unsqueeze(Cast(Min(places, last), to=int32), [1, 3])
      before = LessOrEqual(columns, newest)
      seen = (before if window < 0 else
              And(before, Greater(columns, Sub(own if slides_on else newest, min(window, highest(int32))))))
      mask = Where(And(seen, Greater(bias, lowest(dtype(x)))), bias, -inf) if present(bias) else seen
      read = [Slice(cache, [0], Unsqueeze(total, [0]), [2]) if present(bias) else cache for cache in caches]
      # Scores would overflow in float16.
      operands = [wide(each) if dtype(each) == float16 else each for each in [apart(turned[0], H), *read, mask]]
      attended = Attention(*operands, scale=scale if scale > 0 else none, softcap=cap)
      y = joined(attended if dtype(x) == float else Cast(attended, to=dtype(x)), H * D)
    equivalence: rounding

  - name: elementwise-joins-concat
    doc: A concatenation computes its parts in their places.
    phase: late
    match: |
      part = rewrite.Elementwise(*_) | Where(_, _, _)
      Concat(*_, part, *_, axis=_) | rewrite.Concat(*_, part, *_)
    fuse: Concat
    equivalence: rounding

  - name: operand-joins-attention
    doc: Attention widens what it reads, and computes a mask that nothing else needs.
    phase: late
    match: |
      widened = Cast(float16 _, to=float)
      Attention(*_, widened, *_, **_) | rewrite.Attention(*_, widened, *_) | Attention(_, _, _, rewrite.Elementwise(*_), **_)
    fuse: Attention
    equivalence: rounding
