# Scales, shifts and transposes that a matrix product can take.
version: 1
patterns:
  scaled(x, c): Mul(x, c) | Div(x, c)
  shifted(x, c): Add(x, c) | Sub(x, c)
  linear: MatMul(_, const floating[_, _] _) | Add(MatMul(_, const floating[_, _] _), const any[_] _)
rules:
  - name: matmul-to-gemm
    doc: Turn a matrix times constant weights, plus a constant, into a Gemm.
    match: Add(product = MatMul(floating[_, _] x, const any[_, _] w), const c)
    where: fits(c, product)
    rewrite: Gemm(x, w, c)
    equivalence: rounding

  - name: matmul-batchnorm
    doc: Fold an inference batch norm into the product of two matrices before it.
    match: |
      c = MatMul(any[_, _] x, const any[_, _] w)
      BatchNormalization(c, const gamma, const beta, const mean, const var, epsilon=eps, momentum=_)
    let:
      k: gamma / sqrt(var + eps)
    rewrite: Gemm(x, w * k, beta - mean * k)
    equivalence: rounding

  - name: matmul-scale
    doc: Fold a scale of the columns into the weights of a MatMul, and into its bias.
    match: |
      product = MatMul(x, const floating[_, N] w)
      y = scaled(product | Add(product, const b), const c)
    where:
      - fits(c, [1] * (rank(c) - 1) + [N]) and fits(c, product)
      - not present(b) or fits(b, product)
    let:
      k: reshape(c if op(y) == "Mul" else 1 / c, [-1])
    rewrite: Add(MatMul(x, w * k), b * k) if present(b) else MatMul(x, w * k)
    equivalence: rounding

  - name: scale-before-reshape
    doc: Move a scalar scale back past a Reshape, to the weights that can take it.
    match: y = scaled(Reshape(x = linear(), s, allowzero=z), const c)
    where: size(c) == 1 and rank(c) <= 1 <= len(s)
    rewrite: Reshape(Mul(x, c) if op(y) == "Mul" else Div(x, c), s, allowzero=z)

  - name: scale-before-scores
    doc: Move the scale of attention scores back to the query, whose weights can take it.
    match: |
      q = Transpose(heads = Reshape(x = linear(), _, allowzero=_), perm=_)
      y = scaled(MatMul(q, k), const any[] c)
    where:
      - readers(q) == 1 and readers(heads) == 1 and readers(x) == 1
      - opset(x) < 23  # from there on, Attention takes the scale
    rewrite: MatMul(Mul(q, c) if op(y) == "Mul" else Div(q, c), k)
    equivalence: rounding

  - name: gemm-batchnorm
    doc: Fold an inference batch norm into the Gemm before it.
    match: |
      c = Gemm(x, const w, const b?, beta=weight, transB=flipped, **attrs)
      BatchNormalization(c, const gamma, const beta, const mean, const var, epsilon=eps, momentum=_)
    let:
      k: gamma / sqrt(var + eps)
      bias: (default(b, 0) * weight - mean) * k + beta
    rewrite: Gemm(x, w * along(k, 0 if flipped else 1, 2), bias, transB=flipped, **attrs)
    equivalence: rounding

  - name: gemm-scale
    doc: Fold a scale of the columns into the Gemm before it.
    match: y = scaled(Gemm(floating x, const w, const b?, transB=flipped, **attrs), const c)
    where: fits(c, [1, shape(w)[0 if flipped else 1]])
    let:
      k: reshape(c if op(y) == "Mul" else 1 / c, [-1])
      weights: w * along(k, 0 if flipped else 1, 2)
    rewrite: Gemm(x, weights, b * k if present(b) else none, transB=flipped, **attrs)
    equivalence: rounding

  - name: gemm-shift
    doc: Fold a constant shift into the Gemm before it.
    match: |
      product = Gemm(floating x, const w, const b?, beta=weight, **attrs)
      y = shifted(product, const c)
    where: fits(c, product)
    rewrite: Gemm(x, w, default(b, 0) * weight + (c if op(y) == "Add" else -c), **attrs)
    equivalence: rounding

  - name: gemm-transposed
    doc: Let a Gemm transpose its own operand.
    match: |
      left = Transpose(a, perm=[1, 0])
      right = Transpose(b, perm=[1, 0])
      Gemm(left, b, c?, transA=ta, transB=tb, **attrs) | Gemm(a, right, c?, transA=ta, transB=tb, **attrs)
    rewrite: |
      Gemm(a, b, c, transA=int(present(left) != (ta != 0)), transB=int(present(right) != (tb != 0)), **attrs)
    equivalence: rounding
