# Scales and shifts that a convolution's weights and bias can take.
version: 1
import: [prelude]
expressions:
  # Where a shift cancels the input, a longer sum's own rounding shows.
  short_sum(w): prod(shape(w)[1:]) <= 1024
rules:
  - name: conv-batchnorm
    doc: Fold an inference batch norm into the convolution before it.
    match: |
      c = Conv(x, const w, const b?, **attrs)
      BatchNormalization(c, const gamma, const beta, const mean, const var, epsilon=eps, momentum=_)
    where: not underflows(w, weights, beta)
    let:
      k: gamma / sqrt(var + eps)
      weights: w * along(k, 0, rank(w))
    rewrite: Conv(x, weights, (default(b, 0) - mean) * k + beta, **attrs)
    equivalence: rounding

  - name: conv-scale
    doc: Fold a scale, one for all or one for each channel, into the convolution before it.
    match: y = scaled(Conv(x, const w, const b?, **attrs), const c)
    where:
      - per_channel(c, len(w), rank(w))
      - not underflows(w, weights)
    let:
      k: flat(factor(y, c))
      weights: w * along(k, 0, rank(w))
    rewrite: Conv(x, weights, b * k if present(b) else none, **attrs)
    equivalence: rounding

  - name: conv-shift
    doc: Fold a shift, one for all or one for each channel, into the convolution before it.
    match: y = shifted(Conv(x, const w, const b?, **attrs), const c)
    where: per_channel(c, len(w), rank(w))
    let:
      shift: expand(flat(addend(y, c)), [len(w)])
    rewrite: Conv(x, w, default(b, 0) + shift, **attrs)
    equivalence: rounding

  - name: conv-zero-bias
    doc: Drop a convolution's bias of zeros.
    match: Conv(x, w, 0, **attrs)
    rewrite: Conv(x, w, **attrs)
    equivalence: rounding

  - name: scale-conv
    doc: Fold a scale of the input's channels into the convolution after it.
    match: Conv(y = scaled(x, const c), const w, b?, group=g, **attrs)
    where:
      - per_channel(c, shape(w)[1] * g, rank(w)) and fits(c, x)
      - readers(y) == 1
      - op(x) != "Mul"  # the last step of a spelt-out GELU, which runtimes look for
      - not underflows(w, weights)
    let:
      k: expand(flat(factor(y, c)), [shape(w)[1] * g])
      grouped: by_group(w, g) * reshape(k, [g, 1, -1, 1])
      weights: reshape(grouped, shape(w))
    rewrite: Conv(x, weights, b, group=g, **attrs)
    equivalence: rounding

  - name: shift-conv
    doc: Fold a shift of the input's channels into the convolution after it, if that does not pad.
    match: |
      y = shifted(x, const c)
      Conv(y, const w, const b?, group=g, strides=s, dilations=d, auto_pad="NOTSET" | "VALID")
    where:
      - per_channel(c, shape(w)[1] * g, rank(w)) and fits(c, x)
      - readers(y) == 1
      - short_sum(w)
    let:
      shift: expand(flat(addend(y, c)), [shape(w)[1] * g])
      grouped: by_group(w, g) * reshape(shift, [g, 1, -1, 1])
    rewrite: |
      Conv(x, w, default(b, 0) + flat(sum(grouped, [2, 3])), group=g, strides=s, dilations=d)
    equivalence: rounding

  - name: batchnorm-conv
    doc: Fold an inference batch norm into the convolution after it, if that does not pad.
    match: |
      n = BatchNormalization(x, const gamma, const beta, const mean, const var, epsilon=eps, momentum=_)
      Conv(n, const w, const b?, group=g, strides=s, dilations=d, auto_pad="NOTSET" | "VALID")
    where:
      - readers(n) == 1
      - not underflows(w, weights)
      - short_sum(w)
    let:
      k: reshape(gamma / sqrt(var + eps), [g, 1, -1, 1])
      shift: reshape(beta, shape(k)) - reshape(mean, shape(k)) * k
      grouped: by_group(w, g)
      bias: default(b, 0) + flat(sum(grouped * shift, [2, 3]))
      weights: reshape(grouped * k, shape(w))
    rewrite: Conv(x, weights, bias, group=g, strides=s, dilations=d)
    equivalence: rounding

  # The weights of a ConvTranspose are [input channels, output channels of one group, ...].
  - name: conv-transpose-batchnorm
    doc: Fold an inference batch norm into the transposed convolution before it.
    match: |
      c = ConvTranspose(x, const w, const b?, group=g, **attrs)
      BatchNormalization(c, const gamma, const beta, const mean, const var, epsilon=eps, momentum=_)
    where: not underflows(w, weights)
    let:
      k: gamma / sqrt(var + eps)
      grouped: by_group(w, g) * reshape(k, [g, 1, -1, 1])
      weights: reshape(grouped, shape(w))
    rewrite: |
      ConvTranspose(x, weights, (default(b, 0) - mean) * k + beta, group=g, **attrs)
    equivalence: rounding

  - name: conv-transpose-scale
    doc: Fold a scale of the channels into the transposed convolution before it.
    match: y = scaled(ConvTranspose(x, const w, const b?, group=g, **attrs), const c)
    where:
      - per_channel(c, shape(w)[1] * g, rank(w))
      - not underflows(w, weights)
    let:
      k: expand(flat(factor(y, c)), [shape(w)[1] * g])
      grouped: by_group(w, g) * reshape(k, [g, 1, -1, 1])
      weights: reshape(grouped, shape(w))
    rewrite: |
      ConvTranspose(x, weights, b * k if present(b) else none, group=g, **attrs)
    equivalence: rounding

  - name: conv-transpose-shift
    doc: Fold a shift of the channels into the transposed convolution before it.
    match: y = shifted(ConvTranspose(x, const w, const b?, group=g, **attrs), const c)
    where: per_channel(c, shape(w)[1] * g, rank(w))
    let:
      shift: expand(flat(addend(y, c)), [shape(w)[1] * g])
    rewrite: ConvTranspose(x, w, default(b, 0) + shift, group=g, **attrs)
    equivalence: rounding

  - name: scale-conv-transpose
    doc: Fold a scale of the input's channels into the transposed convolution after it.
    match: ConvTranspose(y = scaled(x, const c), const w, b?, **attrs)
    where:
      - per_channel(c, len(w), rank(w)) and fits(c, x)
      - readers(y) == 1 and op(x) != "Mul"
      - not underflows(w, weights)
    let:
      k: flat(factor(y, c))
      weights: w * along(k, 0, rank(w))
    rewrite: ConvTranspose(x, weights, b, **attrs)
    equivalence: rounding
