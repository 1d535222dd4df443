# Ops that leave their input as it is.
version: 1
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
