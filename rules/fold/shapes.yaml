# Arithmetic on dynamic sizes. What is static, constant folding takes.
version: 1
rules:
  - name: shape-from-earliest
    doc: Read a dynamic shape from the first value that has it, so that all readers share one Shape.
    match: Shape(x = Any(*_, **_))
    rewrite: Shape(earliest(x))

  - name: shape-part-from-earliest
    doc: Read a run of dynamic sizes from the first value that has them.
    match: s = Shape(x = Any(*_, **_), start=_, end=_)
    where: len(s) < rank(x)
    let:
      source: earliest(x, elements(s))
      axes: axes_of(source, elements(s))
    rewrite: Shape(source, start=axes[0], end=axes[-1] + 1)

  - name: size-from-earliest
    doc: Pick dynamic sizes from the shape of the first value that has them.
    match: |
      s = Shape(x = Any(*_, **_))
      y = Gather(s, const _) | Slice(s, const _, const _, const _?, const _?)
    let:
      source: earliest(x, elements(y))
    # Where the first Shape stays for the other sizes, a second one is a node more.
    when: |
      (readers(s) == 1 or readers(x) == 1 or "Shape" in read_by(source)
       or all(static(n) or any(same(n, own) for own in shape(source)) for n in shape(x)))
    rewrite: Gather(Shape(source), reshape(axes_of(source, elements(y)), shape(y)))
