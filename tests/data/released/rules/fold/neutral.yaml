# Ops that leave their input as it is.
version: 1
ops:
  Reduce: [ReduceMean, ReduceSum, ReduceMax, ReduceMin, ReduceProd]
rules:
  - name: identity
    doc: Remove an Identity.
    match: Identity(x)
    rewrite: x

  - name: dropout
    doc: Remove a Dropout that is not training.
    match: Dropout(x, _?, 0?, seed=_)
    rewrite: x

  - name: add-zero
    doc: Remove the addition or subtraction of zeros, unless they widen the result.
    match: |
      c = 0
      Add(x, c) | Sub(x, c)
    where: fits(c, x)
    rewrite: x

  - name: times-one
    doc: Remove a multiplication or division by ones, unless they widen the result.
    match: |
      c = 1
      Mul(x, c) | Div(x, c) | Pow(floating x, c)
    where: fits(c, x)
    rewrite: x

  - name: logical-neutral
    doc: Remove an And with true, and an Or or Xor with false, unless they widen the result.
    match: |
      yes = 1
      no = 0
      And(x, yes) | Or(x, no) | Xor(x, no)
    where: fits(default(yes, no), x)
    rewrite: x

  - name: single-operand
    doc: Remove a Concat, Sum, Mean, Max or Min of one input.
    match: Concat(x, axis=_) | Sum(x) | Mean(x) | Max(x) | Min(x)
    rewrite: x

  - name: double-negation
    doc: Remove a Neg of a Neg, and a Not of a Not.
    match: Neg(Neg(x)) | Not(Not(x))
    rewrite: x

  - name: pool-of-one
    doc: Remove a pool whose window is one element.
    match: |
      (AveragePool(x, kernel_shape=window, ceil_mode=_, count_include_pad=_)
       | MaxPool(x, kernel_shape=window, ceil_mode=_))
    where: prod(window) == 1
    rewrite: x

  - name: reduce-nothing
    doc: Remove a reduction that keeps its axes, all of which have size 1.
    match: y = Reduce(floating x, _?, noop_with_empty_axes=_) | GlobalAveragePool(x)
    where: shape(y) == shape(x)
    rewrite: x

  - name: resize-nothing
    doc: Remove a Resize that keeps every size.
    match: |
      y = Resize(x, _?, scales?, sizes?, axes=_, mode="nearest" | "linear", nearest_mode=_, cubic_coeff_a=_,
                 coordinate_transformation_mode="half_pixel" | "pytorch_half_pixel" | "asymmetric" | "align_corners")
    where: shape(y) == shape(x) and (present(sizes) or all(scales == 1))
    rewrite: x
