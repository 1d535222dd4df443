version: 1
rules:
  - name: if-decided
    doc: Replace an If whose condition is constant by the branch that it takes.
    match: |
      *ys = If(const c, then_branch=t, else_branch=e)
    rewrite: inline(t if c else e)
