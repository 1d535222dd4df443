# ONNX Runtime's Attention has no double kernel, and in float16 is less exact than the plain ops. It
# needs a scale above zero and a mask whose last two axes are whole. It takes the lowest float for
# "never", where the plain ops take it for a number, so one rounding lifts that to the next float
# and keeps the order of all the mask's values.
version: 1
import: [prelude]
patterns:
  heads(x): Transpose(x, perm=[0, 2, 1, 3])
  # PyTorch zeroes the rows that are masked everywhere, as Attention does.
  guarded(p): p | Where(IsNaN(p), 0, p)
  products: MatMul(_, _) | Mul(MatMul(_, _), const _) | Div(MatMul(_, _), const _)
rules:
  - name: attention
    doc: >-
      Recognise scaled dot-product attention, with or without a soft cap and a mask that is added.
      ONNX Runtime's Attention refuses a batch or length of 0: disable this rule to feed those.
    match: |
      product = MatMul(float[B, H, S, _] q, any[B, G, _, T] keys)
      plain = product | Mul(product, scalar(const m)) | Div(product, scalar(const d))
      scores = plain | Mul(Tanh(plain), scalar(const cap))
      weights = guarded(Softmax(scores | Add(scores, mask), axis=-1))
      y = MatMul(weights, any[B, G, _, _] v)
    let:
      scale: float(default(m, 1) / default(d, 1) * default(cap, 1))
      whole: rank(mask) >= 2 and same(shape(mask)[-2:], [S, T])
    where:
      - scale > 0 and default(cap, 1) > 0
      - shape(y)[:-1] == [B, H, S] and (shape(v)[2] == T or shape(weights)[-1] == T)
      - not any(same(n, 0) for n in shape(q) + shape(v))
    rewrite: |
      lifted = Mul(mask, 1 - roundoff(float)) if present(mask) else none
      bias = (lifted if not present(mask) or whole else
              Expand(lifted, Concat(Shape(q, start=2, end=3), Shape(v, start=2, end=3), axis=0)))
      Attention(q, Transpose(keys, perm=[0, 1, 3, 2]), v, bias, scale=scale, softcap=float(cap) if present(cap) else none)
    equivalence: rounding

  - name: attention-one-head
    doc: >-
      Recognise attention with one head, or with its heads folded into the batch.
      ONNX Runtime's Attention refuses a batch or length of 0: disable this rule to feed those.
    match: |
      product = MatMul(float[B, S, _] q, any[B, _, T] keys)
      scores = product | Mul(product, scalar(const m)) | Div(product, scalar(const d))
      y = MatMul(guarded(Softmax(scores | Add(scores, any[S, T] mask | any[_, S, T] mask), axis=-1)), any[B, T, _] v)
    let:
      scale: float(default(m, 1) / default(d, 1))
    where:
      - scale > 0
      - shape(y)[:-1] == [B, S]
      - not any(same(n, 0) for n in shape(q) + shape(v))
    rewrite: |
      bias = Unsqueeze(Mul(mask, 1 - roundoff(float)), [-3]) if present(mask) else none
      Attention(q, Transpose(keys, perm=[0, 2, 1]), v, bias, q_num_heads=1, kv_num_heads=1, scale=scale)
    equivalence: rounding

  - name: softmax-two-masks
    doc: Add a position bias and a mask to each other first, so that attention has one mask.
    match: Softmax(Add(inner = Add(scores = products(), bias), mask), axis=-1)
    where:
      - readers(inner) == 1
      # Were either of them scores too, the result would match again.
      - all(op(x) != "MatMul" for x in [bias, mask, *inputs(bias), *inputs(mask)])
      # A large term that is the same along a row changes no weight, but does round the others.
      - all(rank(x) > 0 and not same(shape(x)[-1], 1) for x in [scores, bias, mask])
    assume: shape(scores)[-1] == shape(bias)[-1] == shape(mask)[-1]
    rewrite: Softmax(Add(scores, Add(bias, mask)))
    equivalence: rounding

  - name: softmax-masked-fill
    doc: Add a mask before a softmax in place of filling with a huge negative number.
    match: |
      scores = products()
      hidden = Where(c, scalar(const float fill), scores)
      filled = hidden | Where(c, scores, scalar(const float fill))
      Softmax(filled | Add(filled, mask), axis=-1)
    where: opset(c) >= 23 and fill < -1e30
    rewrite: |
      added = Add(scores, Where(c, fill, 0) if present(hidden) else Where(c, 0, fill))
      Softmax(Add(added, mask) if present(mask) else added)
    equivalence: rounding

  - name: attention-query-scale
    doc: Fold a scale of the query into Attention's own.
    match: |
      scaled = Mul(float q, scalar(const c)) | Div(float q, scalar(const c))
      Attention(scaled | Transpose(scaled, perm=p), k, v, mask?, scale=s, **attrs)
    where: c > 0
    let:
      scale: float(s * c if op(scaled) == "Mul" else s / c)
    rewrite: Attention(Transpose(q, perm=p) if present(p) else q, k, v, mask, scale=scale, **attrs)
    equivalence: rounding

  - name: attention-key-scale
    doc: Fold a scale of the keys into Attention's own.
    match: |
      scaled = Mul(float k, scalar(const c)) | Div(float k, scalar(const c))
      Attention(q, scaled | Transpose(scaled, perm=p), v, mask?, scale=s, **attrs)
    where: c > 0
    let:
      scale: float(s * c if op(scaled) == "Mul" else s / c)
    rewrite: Attention(q, Transpose(k, perm=p) if present(p) else k, v, mask, scale=scale, **attrs)
    equivalence: rounding

  - name: attention-heads
    doc: Let Attention split and join its heads itself, in place of four Transposes.
    match: |
      inner = Attention(heads(any[_, _, H, D] q), heads(any[_, _, G, D] k), heads(any[_, _, G, E] v), mask?, scale=s, is_causal=causal)
      heads(inner)
    where:
      - not any(same(n, 0) for n in shape(q) + shape(v))
      - not present(mask) or fits(shape(mask)[-3:-2], [H])
    rewrite: |
      joined = Attention(Reshape(q, [0, 0, H * D]), Reshape(k, [0, 0, G * D]), Reshape(v, [0, 0, G * E]), mask,
                         q_num_heads=H, kv_num_heads=G, scale=s, is_causal=causal)
      Reshape(joined, [0, 0, H, E])
    equivalence: rounding

  - name: attention-shared-heads
    doc: Let Attention share each head of keys and values among queries, in place of copying it.
    match: |
      ks = Expand(Unsqueeze(any[B, G, T, D] k, [2]), _)
      vs = Expand(Unsqueeze(any[B, G, T, E] v, [2]), _)
      keys = Reshape(any[B, G, R, T, D] ks, _, allowzero=_)
      values = Reshape(any[B, G, R, T, E] vs, _, allowzero=_)
      Attention(q, any[B, H, T, D] keys, any[B, H, T, E] values, mask?, **attrs)
    where: not same(G, 0)
    rewrite: Attention(q, k, v, mask, **attrs)
    equivalence: rounding

  - name: attention-zero-mask
    doc: Drop a mask of zeros from an Attention.
    match: |
      mask = 0 | Expand(0, _) | ConstantOfShape(_, value=0)
      Attention(q, k, v, floating mask, **attrs)
    let:
      count: shape(q)[1] if rank(q) == 4 else attrs["q_num_heads"]
    where:
      - fits(mask, [shape(q)[0], count, shape(q)[-2], shape(k)[-2]])
      - opset(q) < 24 or shape(mask)[-1] == shape(k)[-2]  # later, a short mask hides the other keys
    rewrite: Attention(q, k, v, **attrs)
    equivalence: rounding
