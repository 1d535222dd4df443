# The standard ops compute their statistics in single precision, so doubles are left alone.
# ONNX Runtime refuses to normalise no elements.
version: 1
import: [prelude]
ops:
  Norm: [LayerNormalization, RMSNormalization]
  ChannelNorm: [GroupNormalization, InstanceNormalization]
patterns:
  root(x): Sqrt(x) | Pow(x, 0.5)
  inverse_root(x): Reciprocal(root(x)) | Div(1, root(x)) | Pow(x, -0.5)
  over_root(x, variance): Div(x, root(variance)) | Mul(x, inverse_root(variance))
rules:
  - name: layer-norm
    doc: Recognise a layer normalisation over the last axes.
    match: |
      centred = Sub(single(any[_, ...] x), ReduceMean(x, const axes))
      y = over_root(centred, Add(ReduceMean(square(centred), const again), const eps))
    let:
      last: range(rank(x) - len(axes), rank(x))
    where:
      - sorted(axes % rank(x)) == last and sorted(again % rank(x)) == last
      - prod(shape(x)[-len(axes):]) > 0
      - shape(y) == shape(x)
    rewrite: LayerNormalization(x, expand(1, shape(x)[-len(axes):]), axis=-len(axes), epsilon=float(eps))
    equivalence: rounding

  - name: layer-norm-moments
    doc: Recognise a layer normalisation as TensorFlow spells it, x * k + (beta - mean * k).
    match: |
      mean = ReduceMean(single(any[..., N] x), const any[1] axes)
      variance = ReduceMean(square(Sub(x, mean)), axes)
      k = Mul(inverse_root(Add(variance, const any[] eps)), any[N] gamma)
      y = Add(Mul(x, k), Sub(any[N] beta, Mul(mean, k)))
    where:
      - int(axes) in [-1, rank(x) - 1] and N > 0
      - shape(y) == shape(x)
    rewrite: LayerNormalization(x, gamma, beta, epsilon=float(eps))
    equivalence: rounding

  - name: rms-norm
    doc: Recognise a root-mean-square normalisation over the last axes.
    match: y = over_root(single(any[_, ...] x), Add(ReduceMean(square(x), const axes), const eps))
    where:
      - sorted(axes % rank(x)) == range(rank(x) - len(axes), rank(x))
      - prod(shape(x)[-len(axes):]) > 0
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
      - size(gamma) > 0  # ONNX Runtime loses an empty float16 bias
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

  - name: norm-weights
    doc: Give a normalisation without weights those that follow it, though they are no constant.
    match: Mul(n = Norm(any[..., N] x, 1, axis=-1, **attrs), any[N] gamma)
    where: readers(n) == 1
    rewrite: Norm(x, gamma, **attrs)
    equivalence: rounding

  - name: layer-norm-bias
    doc: Give a layer normalisation without a bias the one that follows it, though it is no constant.
    match: Add(n = LayerNormalization(any[..., N] x, gamma, axis=-1, **attrs), any[N] beta)
    where: readers(n) == 1
    rewrite: LayerNormalization(x, gamma, beta, **attrs)
    equivalence: rounding

  - name: group-norm
    doc: Recognise a group normalisation as PyTorch spells it, an instance normalisation of groups.
    match: |
      groups = Reshape(float[B, C, _, ...] x, _, allowzero=_)
      n = InstanceNormalization(any[B, G, ...] groups, const gamma, const beta, epsilon=eps)
      y = Reshape(n, _, allowzero=_)
    where: G > 0 and C > 0 and C % G == 0 and shape(y) == shape(x) and not same(size(x), 0)
    # ONNX takes the variance as a difference of two large means, which only doubles hold well enough.
    rewrite: |
      GroupNormalization(x, repeat(gamma, C // G), repeat(beta, C // G), num_groups=G, epsilon=eps, stash_type=double)
    equivalence: rounding

  - name: channel-norm-scale
    doc: Fold a scale of the channels into the group or instance normalisation before it.
    match: y = scaled(n = ChannelNorm(x, const gamma, const beta, **attrs), const c)
    where:
      - per_channel(c, len(gamma), rank(x)) and not underflows(gamma, gamma * k)
    when: readers(n) == 1
    let:
      k: flat(factor(y, c))
    rewrite: ChannelNorm(x, gamma * k, beta * k, **attrs)
    equivalence: rounding

  - name: channel-norm-shift
    doc: Fold a shift of the channels into the group or instance normalisation before it.
    match: y = shifted(n = ChannelNorm(x, gamma, const beta, **attrs), const c)
    where: per_channel(c, len(beta), rank(x))
    when: readers(n) == 1
    rewrite: ChannelNorm(x, gamma, beta + flat(addend(y, c)), **attrs)
    equivalence: rounding
