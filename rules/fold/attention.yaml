# ONNX Runtime's Attention has no double kernel, needs a scale above zero and a mask whose last two
# axes are whole, and takes the lowest float for "never", where the plain ops take it for a number.
version: 1
patterns:
  single(x): float x | float16 x
  scalar(c): any[] c | any[1] c
  heads(x): Transpose(x, perm=[0, 2, 1, 3])
  # PyTorch zeroes the rows that are masked everywhere, as Attention does.
  guarded(p): p | Where(IsNaN(p), 0, p)
rules:
  - name: attention
    doc: Recognise scaled dot-product attention, with a mask that is added or without one.
    match: |
      keys = Transpose(k, perm=p)
      product = MatMul(single(any[B, H, S, _] q), any[B, H, _, T] keys)
      scores = product | Mul(product, scalar(const m)) | Div(product, scalar(const d))
      y = MatMul(guarded(Softmax(scores | Add(scores, mask), axis=-1)), any[B, H, _, _] v)
    let:
      scale: float(default(m, 1) / default(d, 1))
      whole: rank(mask) >= 2 and same(shape(mask)[-2:], [S, T])
    where:
      - scale > 0
      - shape(y)[:-1] == [B, H, S]
    # One rounding lifts the lowest float to the next, and keeps the order of all the mask's values.
    rewrite: |
      lifted = Mul(mask, 1 - roundoff(dtype(q))) if present(mask) else none
      bias = (lifted if not present(mask) or whole else
              Expand(lifted, Concat(Shape(q, start=2, end=3), Shape(v, start=2, end=3), axis=0)))
      Attention(q, Transpose(k, perm=[p[0], p[1], p[3], p[2]]), v, bias, scale=scale)
    equivalence: rounding

  - name: softmax-masked-fill
    doc: Add a mask before a softmax in place of filling with a huge negative number.
    match: |
      scores = MatMul(_, _) | Mul(MatMul(_, _), const _) | Div(MatMul(_, _), const _)
      hidden = Where(c, const float[] fill, scores)
      shown = Where(c, scores, const float[] fill)
      Softmax(hidden | shown, axis=-1)
    where: opset(c) >= 23 and fill < -1e30
    rewrite: Softmax(Add(scores, Where(c, fill, 0) if present(hidden) else Where(c, 0, fill)))
    equivalence: rounding

  - name: attention-query-scale
    doc: Fold a scale of the query into Attention's own.
    match: |
      scaled = Mul(q, scalar(const c)) | Div(q, scalar(const c))
      Attention(scaled | Transpose(scaled, perm=p), k, v, mask?, scale=s, **attrs)
    where: c > 0 and present(s)
    let:
      scale: float(s * c if op(scaled) == "Mul" else s / c)
    rewrite: Attention(Transpose(q, perm=p) if present(p) else q, k, v, mask, scale=scale, **attrs)
    equivalence: rounding

  - name: attention-key-scale
    doc: Fold a scale of the keys into Attention's own.
    match: |
      scaled = Mul(k, scalar(const c)) | Div(k, scalar(const c))
      Attention(q, scaled | Transpose(scaled, perm=p), v, mask?, scale=s, **attrs)
    where: c > 0 and present(s)
    let:
      scale: float(s * c if op(scaled) == "Mul" else s / c)
    rewrite: Attention(q, Transpose(k, perm=p) if present(p) else k, v, mask, scale=scale, **attrs)
    equivalence: rounding

  - name: attention-heads
    doc: Let Attention split and join its heads itself, in place of four Transposes.
    match: |
      inner = Attention(heads(any[_, _, H, D] q), heads(any[_, _, G, D] k), heads(any[_, _, G, E] v), mask?, scale=s, is_causal=causal)
      heads(inner)
    rewrite: |
      joined = Attention(Reshape(q, [0, 0, H * D]), Reshape(k, [0, 0, G * D]), Reshape(v, [0, 0, G * E]), mask,
                         q_num_heads=H, kv_num_heads=G, scale=s, is_causal=causal)
      Reshape(joined, [0, 0, H, E])
    equivalence: rounding

  - name: attention-zero-mask
    doc: Drop a mask of zeros from an Attention.
    match: |
      mask = 0 | Expand(0, _) | ConstantOfShape(_, value=0)
      Attention(q, k, v, floating mask, **attrs)
    where: opset(q) < 24 or shape(mask)[-1] == shape(k)[-2]  # later, a short mask hides the other keys
    rewrite: Attention(q, k, v, **attrs)
    equivalence: rounding
