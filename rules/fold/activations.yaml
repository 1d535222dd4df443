# ONNX Runtime has no double kernel for Gelu or HardSigmoid, so those rules leave doubles alone.
version: 1
import: [prelude]
patterns:
  half(x): Mul(x, 0.5) | Div(x, 2)
  sixth(x): Div(x, 6) | Mul(x, near(0.1666667))
  # c * x ** 2 and c * x ** 3
  quadratic(x, c): Mul(square(x), c) | Mul(Mul(x, c), x)
  cubic(x, c): Mul(Pow(x, 3) | Mul(x, square(x)), c) | Mul(quadratic(x, c), x)
  # x * t / 2, in any order
  gated(x, t): half(Mul(x, t)) | Mul(half(x), t) | Mul(x, half(t))
rules:
  - name: gelu
    doc: Recognise GELU spelt with Erf.
    match: |
      curve = Erf(Div(x, near(1.41421356)) | Mul(x, near(0.70710678)))
      y = gated(single(x), Add(curve, 1)) | Mul(x, Add(half(curve), 0.5))
    where: shape(y) == shape(x)
    rewrite: Gelu(x)
    equivalence: rounding

  - name: gelu-tanh
    doc: Recognise the approximation of GELU with Tanh.
    match: |
      plain = Mul(Add(x, cubic(x, near(0.04471500))), near(0.79788456))
      factored = Mul(Mul(x, near(0.79788456)), Add(quadratic(x, near(0.04471500)), 1))
      horner = Mul(x, Add(quadratic(x, near(0.035677408)), near(0.79788456)))
      y = gated(single(x), Add(Tanh(plain | factored | horner), 1))
    where: shape(y) == shape(x)
    rewrite: Gelu(x, approximate="tanh")
    equivalence: rounding

  - name: hard-sigmoid
    doc: Recognise HardSigmoid spelt as relu6(x + 3) / 6.
    match: y = sixth(Clip(Add(single(x), 3), 0, 6))
    where: shape(y) == shape(x)
    rewrite: HardSigmoid(x, alpha=1 / 6)
    equivalence: rounding

  - name: hard-sigmoid-gate
    doc: Recognise HardSigmoid in z * relu6(x + 3) / 6, where the division is elsewhere.
    match: |
      gate = Clip(Add(single(x), 3), 0, 6)
      y = sixth(Mul(z, gate)) | Mul(sixth(z), gate)
    where: shape(y) == broadcast(shape(z), shape(x))
    rewrite: Mul(z, HardSigmoid(x, alpha=1 / 6))
    equivalence: rounding

  - name: hard-sigmoid-clip
    doc: Recognise HardSigmoid spelt as a line that is clipped to [0, 1].
    match: |
      slope = Mul(x, const any[] m) | Div(x, const any[] d)
      Clip(Add(single(slope), const any[] offset), 0, 1)
    let:
      alpha: float(default(m, 1) / default(d, 1))
    rewrite: HardSigmoid(x, alpha=alpha, beta=float(offset))
    equivalence: rounding

  - name: hard-swish
    doc: Recognise HardSwish, a value times its own HardSigmoid.
    match: Mul(x, HardSigmoid(x, alpha=near(0.1666667)))
    rewrite: HardSwish(x)
    equivalence: rounding

  - name: mish
    doc: Recognise Mish, a value times the Tanh of its Softplus.
    match: Mul(single(x), Tanh(Softplus(x)))
    rewrite: Mish(x)
    equivalence: rounding

  - name: relu-chain
    doc: Remove a Relu of a Relu.
    match: Relu(y = Relu(_))
    rewrite: y

  - name: relu-clip
    doc: Merge a Relu into the Clip after it.
    match: Clip(Relu(x), const low?, high?)
    where: not isnan(default(low, 0))
    rewrite: Clip(x, max(default(low, 0), 0), high)

  - name: clip-relu
    doc: Merge a Relu into the Clip before it.
    match: Relu(Clip(x, const low?, const high?))
    where: not isnan(default(low, 0))
    rewrite: Clip(x, max(default(low, 0), 0), max(high, 0) if present(high) else none)

  - name: clip-chain
    doc: Merge two Clips whose ranges overlap.
    match: Clip(Clip(x, const a, const b), const c, const d)
    where: max(a, c) <= min(b, d)
    rewrite: Clip(x, max(a, c), min(b, d))

  - name: max-min-clip
    doc: Recognise Clip spelt with Max and Min.
    match: |
      Min(Max(float x, const any[] low), const any[] high) | Max(Min(float x, const any[] high), const any[] low)
    where: low <= high
    rewrite: Clip(x, low, high)

  - name: relu-min-clip
    doc: Recognise Clip spelt with Relu and Min.
    match: Min(Relu(float x), const any[] high) | Relu(Min(float x, const any[] high))
    where: high >= 0
    rewrite: Clip(x, 0, high)
