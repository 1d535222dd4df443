# Copies that an op would make by itself, by broadcasting.
version: 1
ops:
  Binary: [Add, Sub, Mul, Div, Min, Max, And, Or, Xor,
           Equal, Less, LessOrEqual, Greater, GreaterOrEqual]
rules:
  - name: expand-nothing
    doc: Remove an Expand or Tile that repeats nothing.
    match: y = Expand(x, _) | Tile(x, 1)
    where: op(y) == "Tile" or shape(y) == shape(x)
    rewrite: x

  - name: expand-operand
    doc: Drop the Expand of an operand that an elementwise op broadcasts as far by itself.
    match: y = Binary(Expand(a, _), b) | Binary(a, Expand(b, _))
    where:
      - broadcast(shape(a), shape(b)) == shape(y)
      - op(y) != "Div" or dtype(y) in floating  # an integer divisor of 0 fails unless it is empty
    rewrite: Binary(a, b)

  - name: expand-where
    doc: Drop the Expand of an operand that a Where broadcasts as far by itself.
    match: y = Where(Expand(c, _), a, b) | Where(c, Expand(a, _), b) | Where(c, a, Expand(b, _))
    where: broadcast(shape(c), shape(a), shape(b)) == shape(y)
    rewrite: Where(c, a, b)

  - name: fill-operand
    doc: Give an elementwise op a scalar in place of a fill that it would broadcast as far.
    match: |
      first = ConstantOfShape(s, value=c)
      y = Binary(first, x) | Binary(x, ConstantOfShape(s, value=c))
    where:
      - fits(elements(s), x)
      - op(y) != "Div" or c != 0
    let:
      scalar: reshape(c, [])
    rewrite: Binary(scalar, x) if present(first) else Binary(x, scalar)

  - name: fill-where
    doc: Give a Where a scalar in place of a fill that it would broadcast as far.
    match: |
      first = ConstantOfShape(s, value=number)
      Where(c, first, x) | Where(c, x, ConstantOfShape(s, value=number))
    where: fits(elements(s), c) or fits(elements(s), x)
    let:
      scalar: reshape(number, [])
    rewrite: Where(c, scalar, x) if present(first) else Where(c, x, scalar)

  - name: expand-chain
    doc: Drop an Expand whose copies the next Expand makes too.
    match: y = Expand(Expand(x, _), s)
    where: broadcast(shape(x), elements(s)) == shape(y)
    rewrite: Expand(x, s)
