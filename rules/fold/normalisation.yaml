# The standard ops compute their statistics in single precision, so doubles are left alone.
version: 1
patterns:
  single(x): float x | float16 x
  square(x): Pow(x, 2) | Mul(x, x)
  inverse(x): Reciprocal(x) | Div(1, x)
  over(x, root): Div(x, root) | Mul(x, inverse(root))
rules:
  - name: layer-norm
    doc: Recognise a layer normalisation over the last axes.
    match: |
      centred = Sub(single(x), ReduceMean(x, const axes))
      y = over(centred, Sqrt(Add(ReduceMean(square(centred), axes), const eps)))
    where:
      - len(axes) > 0 and sorted([axis % rank(x) - rank(x) for axis in axes]) == range(-len(axes), 0)
      - size(eps) == 1 and eps >= 0
      - shape(y) == shape(x)
    rewrite: LayerNormalization(x, expand(1, shape(x)[-len(axes):]), axis=-len(axes), epsilon=float(eps))
    equivalence: rounding

  - name: layer-norm-moments
    doc: Recognise a layer normalisation as TensorFlow spells it, x * k + (beta - mean * k).
    match: |
      mean = ReduceMean(single(any[..., N] x), const any[1] axes)
      variance = ReduceMean(square(Sub(x, mean)), axes)
      k = Mul(inverse(Sqrt(Add(variance, const any[] eps))), any[N] gamma)
      y = Add(Mul(x, k), Sub(any[N] beta, Mul(mean, k)))
    where:
      - int(axes) in [-1, rank(x) - 1] and eps >= 0
      - shape(y) == shape(x)
    rewrite: LayerNormalization(x, gamma, beta, epsilon=float(eps))
    equivalence: rounding

  - name: rms-norm
    doc: Recognise a root-mean-square normalisation over the last axes.
    match: y = over(single(x), Sqrt(Add(ReduceMean(square(x), const axes), const eps)))
    where:
      - len(axes) > 0 and sorted([axis % rank(x) - rank(x) for axis in axes]) == range(-len(axes), 0)
      - size(eps) == 1 and eps >= 0
      - shape(y) == shape(x)
    rewrite: RMSNormalization(x, expand(1, shape(x)[-len(axes):]), axis=-len(axes), epsilon=float(eps))
    equivalence: rounding

  - name: layer-norm-scale
    doc: Fold a scale along the normalised axes into the layer normalisation before it.
    match: Mul(n = LayerNormalization(x, const gamma, const beta?, **attrs), const c)
    where:
      - fits(c, [1] * (rank(x) - rank(gamma)) + shape(gamma))
      - readers(n) == 1
    let:
      k: reshape(c, shape(c)[-rank(gamma):])
    rewrite: LayerNormalization(x, gamma * k, beta * k if present(beta) else none, **attrs)
    equivalence: rounding

  - name: layer-norm-shift
    doc: Fold a shift along the normalised axes into the layer normalisation before it.
    match: Add(n = LayerNormalization(x, gamma, const beta?, **attrs), const c)
    where:
      - fits(c, [1] * (rank(x) - rank(gamma)) + shape(gamma))
      - readers(n) == 1
    let:
      shift: expand(reshape(c, shape(c)[-rank(gamma):]), shape(gamma))
    rewrite: LayerNormalization(x, gamma, default(beta, 0) + shift, **attrs)
    equivalence: rounding

  - name: rms-norm-scale
    doc: Fold a scale along the normalised axes into the RMS normalisation before it.
    match: Mul(n = RMSNormalization(x, const gamma, **attrs), const c)
    where:
      - fits(c, [1] * (rank(x) - rank(gamma)) + shape(gamma))
      - readers(n) == 1
    rewrite: RMSNormalization(x, gamma * reshape(c, shape(c)[-rank(gamma):]), **attrs)
    equivalence: rounding
