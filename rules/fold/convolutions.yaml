version: 1
rules:
  - name: conv-batchnorm
    doc: Fold an inference batch norm into the convolution before it.
    match: |
      c = Conv(x, const w, const b?, **attrs)
      BatchNormalization(c, const gamma, const beta, const mean, const var, epsilon=eps, momentum=_)
    let:
      k: gamma / sqrt(var + eps)
    rewrite: Conv(x, w * along(k, 0, rank(w)), (default(b, 0) - mean) * k + beta, **attrs)
    equivalence: rounding
