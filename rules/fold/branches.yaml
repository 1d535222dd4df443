version: 1
ops:
  Iterate: [Loop, Scan]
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

  - name: loop-of-constants
    doc: Unroll a Loop or Scan that reads only constants, so that its results become constants.
    match: |
      *ys = Iterate(*xs, body=body, **_)
    when:
      - static([x for x in xs if present(x)]) and static(body)
      - all(prod([n for n in shape(y) if static(n)]) <= 16384 for y in ys if known(shape(y)))
    rewrite: unroll(body, 2000)
    examples:
      match:
        - |
          powers (float[3] x) => (float[3] y) <int64 trips = {3}, bool go = {1}, float[3] seed = {1, -2, 0.5}> {
            k = Loop(trips, go, seed) <body = b (int64 i, bool on, float[3] v) => (bool again, float[3] next) {
              again = Identity(on)  next = Add(v, v) }>
            y = Add(x, k) }
      reject:
        - |
          reads_x (float[3] x) => (float[3] y) <int64 trips = {3}, bool go = {1}, float[3] seed = {1, -2, 0.5}> {
            y = Loop(trips, go, seed) <body = b (int64 i, bool on, float[3] v) => (bool again, float[3] next) {
              again = Identity(on)  next = Add(v, x) }> }

  - name: loop-once
    doc: Replace a Loop of at most one iteration by its body, or by nothing.
    match: |
      *_ = Loop(const trips, _?, *_, body=body)
    when: trips <= 1
    rewrite: unroll(body, 100000)
    examples:
      match:
        - |
          once (float[3] x) => (float[3] y) <int64 trips = {1}, bool go = {1}> {
            y = Loop(trips, go, x) <body = b (int64 i, bool on, float[3] v) => (bool again, float[3] next) {
              again = Identity(on)  next = Mul(v, x) }> }

  - name: optional-has-element
    doc: Answer whether a value is there, if it is a tensor or an Optional of what is known.
    match: OptionalHasElement(Optional(x?, **_) | any[...] tensor)
    rewrite: present(x) or present(tensor)
    examples:
      match:
        - |
          full (float[2] x) => (float[2] y) { o = Optional(x)  h = OptionalHasElement(o)  n = Neg(x)  y = Where(h, x, n) }
        - |
          plain (float[2] x) => (float[2] y) { h = OptionalHasElement(x)  n = Neg(x)  y = Where(h, x, n) }

  - name: optional-element
    doc: Take a value directly, in place of taking it out of an Optional.
    match: OptionalGetElement(Optional(x, **_) | any[...] x)
    rewrite: x
    examples:
      match:
        - g (float[2] x) => (float[2] y) { o = Optional(x)  e = OptionalGetElement(o)  y = Neg(e) }
