version: 1
rules:
  - name: if-decided
    doc: Replace an If whose condition is constant by the branch that it takes.
    match: |
      *_ = If(const c, then_branch=t, else_branch=e)
    rewrite: inline(t if c else e)

  - name: where-decided
    doc: Replace a Where whose condition is the same everywhere by the operand that it takes.
    match: y = Where(const c, a, b)
    let:
      taken: a if all(c) else b
      other: b if all(c) else a
    where: all(c) or not any(c)
    rewrite: taken if fits(c, taken) and fits(other, taken) else Expand(taken, shape(y))

  - name: where-not
    doc: Swap the operands of a Where in place of negating its condition.
    match: Where(Not(c), a, b)
    rewrite: Where(c, b, a)

  - name: where-same
    doc: Remove a Where between a value and itself.
    match: Where(c, x, x)
    where: fits(c, x)
    rewrite: x
