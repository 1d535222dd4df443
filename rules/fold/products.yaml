# Scales, shifts and transposes that a matrix product can take.
version: 1
import: [prelude]
patterns:
  linear: |
    MatMul(_, const floating[_, _] _) | Add(MatMul(_, const floating[_, _] _), const any[_] _)
    | Gemm(_, const floating _, const _?, **_)
rules:
  - name: matmul-to-gemm
    doc: Turn a matrix times constant weights, plus a constant, into a Gemm.
    match: |
      product = MatMul(floating[_, _] x, const any[_, _] w)
      y = shifted(product, const c)
    where: fits(c, product)
    rewrite: Gemm(x, w, addend(y, c))
    equivalence: rounding

  - name: gemm-between-reshapes
    doc: Multiply along the last axis directly, in place of flattening the others and restoring them.
    match: |
      rows = Reshape(floating[*batch, K] x, _, allowzero=_)
      y = Reshape(Gemm(any[_, K] rows, const any[K, N] w, const any[N] b?), _, allowzero=_)
    where: len(batch) > 1 and shape(y) == batch + [N]
    rewrite: Add(MatMul(x, w), b) if present(b) else MatMul(x, w)
    equivalence: rounding

  - name: matmul-batchnorm
    doc: Fold an inference batch norm into the product of two matrices before it.
    match: |
      c = MatMul(any[_, _] x, const any[_, _] w)
      BatchNormalization(c, const gamma, const beta, const mean, const var, epsilon=eps, momentum=_)
    where: not underflows(w, weights)
    let:
      k: gamma / sqrt(var + eps)
      weights: w * k
    rewrite: Gemm(x, weights, beta - mean * k)
    equivalence: rounding

  - name: matmul-scale
    doc: Fold a scale of the columns into the weights of a MatMul, and into its bias.
    match: |
      product = MatMul(x, const floating[_, N] w)
      y = scaled(product | Add(product, const b), const c)
    where:
      - per_column(c, N) and fits(c, product)
      - not underflows(w, weights)
    let:
      k: flat(factor(y, c))
      weights: w * k
    rewrite: Add(MatMul(x, weights), b * k) if present(b) else MatMul(x, weights)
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
    where: not underflows(w, weights)
    let:
      k: gamma / sqrt(var + eps)
      bias: (default(b, 0) * weight - mean) * k + beta
      weights: w * along(k, 0 if flipped else 1, 2)
    rewrite: Gemm(x, weights, bias, transB=flipped, **attrs)
    equivalence: rounding

  - name: gemm-scale
    doc: Fold a scale of the columns into the Gemm before it.
    match: y = scaled(Gemm(floating x, const w, const b?, transB=flipped, **attrs), const c)
    where:
      - fits(c, [1, shape(w)[0 if flipped else 1]])
      - not underflows(w, weights)
    let:
      k: flat(factor(y, c))
      weights: w * along(k, 0 if flipped else 1, 2)
    rewrite: Gemm(x, weights, b * k if present(b) else none, transB=flipped, **attrs)
    equivalence: rounding

  - name: gemm-shift
    doc: Fold a constant shift into the Gemm before it.
    match: |
      product = Gemm(floating x, const w, const b?, beta=weight, **attrs)
      y = shifted(product, const c)
    where: fits(c, product)
    rewrite: Gemm(x, w, default(b, 0) * weight + addend(y, c), **attrs)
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

  - name: matmul-transposed
    doc: Turn a product of two matrices, one of them transposed first, into a Gemm.
    match: |
      left = Transpose(a, perm=[1, 0])
      MatMul(left, float[_, _] b) | MatMul(float[_, _] a, Transpose(b, perm=[1, 0]))
    where: op(a) != "DequantizeLinear" and op(b) != "DequantizeLinear"  # runtimes look for that MatMul
    rewrite: Gemm(a, b, transA=int(present(left)), transB=int(not present(left)))
    equivalence: rounding

  - name: transpose-into-weights
    doc: Reorder the rows of constant weights in place of transposing what is flattened for them.
    match: |
      t = Transpose(any[B, ...] x, perm=p)
      rows = Reshape(t, _, allowzero=_) | Flatten(t, axis=_)
      y = MatMul(any[B, K] rows, const floating[_, _] w) | Gemm(any[B, K] rows, const floating w, c?, transA=0, transB=flipped, **attrs)
    where: p[0] == 0 and readers(t) == 1 and readers(rows) == 1 and K == prod(shape(t)[1:])
    let:
      columns: w if default(flipped, 0) else transpose(w)
      reordered: reshape(transpose(reshape(columns, [-1] + shape(t)[1:]), argsort(p)), [-1, K])
      weights: reordered if default(flipped, 0) else transpose(reordered)
    rewrite: |
      flat = Flatten(x)
      MatMul(flat, weights) if op(y) == "MatMul" else Gemm(flat, weights, c, transB=flipped, **attrs)
    equivalence: rounding

  # A spelt-out GELU or normalisation ends in a scale or a shift, which runtimes look for.
  # A Cast that is yet to be removed may hide it.
  - name: scale-product
    doc: Fold a scale of the input's columns into the weights of the MatMul or Gemm after it.
    match: |
      s = scaled(x, const c)
      y = MatMul(s, const floating[_, _] w) | Gemm(s, const floating w, b?, transA=0, transB=flipped, **attrs)
    let:
      axis: 1 if default(flipped, 0) else 0
      weights: w * along(flat(factor(s, c)), axis, 2)
    where:
      - per_column(c, shape(w)[axis]) and fits(c, x)
      - readers(s) == 1 and readers(w) == 1
      - op(x) not in ["Mul", "Div", "Cast"]
      - not underflows(w, weights)
    rewrite: MatMul(x, weights) if op(y) == "MatMul" else Gemm(x, weights, b, transB=flipped, **attrs)
    equivalence: rounding

  - name: shift-matmul
    doc: Fold a shift of the input's columns into the bias of the MatMul after it.
    match: |
      s = shifted(x, const c)
      product = MatMul(s, const floating[K, _] w)
      product | Add(product, const any[_] b)
    where:
      - per_column(c, K) and fits(c, x)
      - present(b) or rank(x) == 2
      - readers(s) == 1 and not any(op(each) in ["Div", "Cast"] for each in inputs(x))
    let:
      shift: expand(flat(addend(s, c)), [K])
    rewrite: Add(MatMul(x, w), default(b, 0) + shift @ w)
    equivalence: rounding

  - name: shift-gemm
    doc: Fold a shift of the input's columns into the Gemm after it.
    match: |
      s = shifted(floating[_, K] x, const c)
      Gemm(s, const w, const b?, alpha=alpha, beta=weight, transB=flipped)
    where:
      - fits(c, [1, K])
      - readers(s) == 1 and not any(op(each) in ["Div", "Cast"] for each in inputs(x))
    let:
      shift: expand(flat(addend(s, c)), [K])
      bias: default(b, 0) * weight + (w @ shift if flipped else shift @ w) * alpha
    rewrite: Gemm(x, w, bias, alpha=alpha, transB=flipped)
    equivalence: rounding

  - name: batchnorm-product
    doc: Fold an inference batch norm into the product of two matrices after it.
    match: |
      n = BatchNormalization(any[_, _] x, const gamma, const beta, const mean, const var, epsilon=eps, momentum=_)
      MatMul(n, const any[_, _] w) | Gemm(n, const w, const b?, alpha=alpha, beta=weight, transB=flipped)
    where:
      - readers(n) == 1
      - not underflows(w if default(flipped, 0) else transpose(w), weights)
    let:
      k: gamma / sqrt(var + eps)
      columns: (w if default(flipped, 0) else transpose(w)) * default(alpha, 1)
      weights: columns * k
    rewrite: Gemm(x, weights, default(b, 0) * default(weight, 1) + columns @ (beta - mean * k), transB=1)
    equivalence: rounding

  - name: matmul-transpose-batchnorm
    doc: Fold an inference batch norm into a product whose columns a Transpose makes its channels.
    match: |
      product = MatMul(x, const any[_, _] w)
      t = Transpose(product | Add(product, const any[_] b), perm=p)
      BatchNormalization(t, const gamma, const beta, const mean, const var, epsilon=eps, momentum=_)
    where: p[1] == len(p) - 1 and len(gamma) == shape(w)[1] and not underflows(w, weights)
    let:
      k: gamma / sqrt(var + eps)
      weights: w * k
    rewrite: Transpose(Add(MatMul(x, weights), (default(b, 0) - mean) * k + beta), perm=p)
    equivalence: rounding

  - name: batchnorm-transpose-matmul
    doc: Fold an inference batch norm into a product that sums over its channels, after a Transpose.
    match: |
      n = BatchNormalization(x, const gamma, const beta, const mean, const var, epsilon=eps, momentum=_)
      product = MatMul(t = Transpose(n, perm=p), const any[_, _] w)
      product | Add(product, const any[_] b)
    where: p[-1] == 1 and not underflows(transpose(w), transpose(weights))
    when: readers(n) == 1 and readers(t) == 1
    let:
      k: gamma / sqrt(var + eps)
      weights: w * along(k, 0, 2)
    rewrite: Add(MatMul(Transpose(x, perm=p), weights), default(b, 0) + (beta - mean * k) @ w)
    equivalence: rounding

  - name: projections-to-gemm
    doc: >-
      Flatten an input once for all the products with a bias whose results are reshaped anyway, as for
      attention's heads, so that each is a Gemm.
    match: |
      *ys = readers(float[_, _, ..., K] x, Reshape(Add(product = MatMul(x, const any[K, N] w), const any[_] b), _, allowzero=_))
    where: K > 0 and all(n > 0 and len(bias) == n for n, bias in zip(N, b))
    when:
      - len(ys) > 1 and all(readers(each) == 1 for each in product)
      - all(readers(inputs(y)[0]) == 1 and shape(y) != shape(inputs(y)[0]) for y in ys)
      - opset(x) < 23  # from there on, Attention splits the heads
    rewrite: |
      rows = Reshape(x, [-1, K])
      [Reshape(Gemm(rows, weights, bias), reshaping([], y)) for y, weights, bias in zip(ys, w, b)]
    equivalence: rounding
