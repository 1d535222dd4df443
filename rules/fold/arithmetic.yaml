# Constants that meet in a chain of elementwise ops.
version: 1
import: [prelude]
rules:
  - name: scale-chain
    doc: Merge two multiplications or divisions by constants.
    match: y = scaled(inner = scaled(float x | double x, const a), const b)
    let:
      k: factor(inner, a) * factor(y, b)
    where:
      - readers(inner) == 1 and (fits(a, b) or fits(b, a))
      - all(abs(k) > 1e-30)  # far from where a float loses digits
    rewrite: Mul(x, k)
    equivalence: rounding

  - name: shift-chain
    doc: Merge two additions or subtractions of constants.
    match: y = shifted(inner = shifted(x, const a), const b)
    let:
      first: addend(inner, a)
      second: addend(y, b)
    where:
      - readers(inner) == 1 and (fits(a, b) or fits(b, a))
      # Adding a large float and taking it away again is a way to round.
      - dtype(x) in integer or all(abs(first) <= 1000) or all(first * second >= 0)
    rewrite: Add(x, first + second)
    equivalence: rounding

  - name: add-negated
    doc: Subtract in place of adding a negated value, and the other way round.
    match: y = Add(a, Neg(b)) | Sub(a, Neg(b))
    rewrite: Sub(a, b) if op(y) == "Add" else Add(a, b)

  - name: where-scale
    doc: Fold a scale into the two numbers that a Where chooses between.
    match: Mul(chosen = Where(c, const floating a, const b), const any[] k)
    where: readers(chosen) == 1
    rewrite: Where(c, a * k, b * k)

  - name: batchnorm-scale
    doc: Fold a scale of the channels into the inference batch norm before it.
    match: |
      n = BatchNormalization(any[_, _, ...] x, const gamma, const beta, mean, var, epsilon=eps, momentum=_)
      y = scaled(n, const c)
    where:
      - per_channel(c, len(gamma), rank(x)) and readers(n) == 1
      - not underflows(gamma, weights)
    let:
      k: flat(factor(y, c))
      weights: gamma * k
    rewrite: BatchNormalization(x, weights, beta * k, mean, var, epsilon=eps)
    equivalence: rounding

  - name: batchnorm-shift
    doc: Fold a shift of the channels into the inference batch norm before it.
    match: |
      n = BatchNormalization(any[_, _, ...] x, gamma, const beta, mean, var, epsilon=eps, momentum=_)
      y = shifted(n, const c)
    where: per_channel(c, len(beta), rank(x)) and readers(n) == 1
    let:
      shift: flat(addend(y, c))
    rewrite: BatchNormalization(x, gamma, beta + shift, mean, var, epsilon=eps)
    equivalence: rounding
