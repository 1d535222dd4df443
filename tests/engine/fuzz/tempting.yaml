# Every rule here is wrong, in a way that a first draft often is: `rewrite fuzz` refutes each.
version: 1
rules:
  - name: relu-distributes
    match: Relu(Add(a, b))
    rewrite: Add(Relu(a), Relu(b))

  - name: layer-norm-without-epsilon
    match: |
      d = Sub(float[..., N] x, ReduceMean(x, [-1]))
      n = Div(d, Sqrt(Add(ReduceMean(Pow(d, const float[] two), [-1]), const float[] eps)))
      Add(Mul(n, const float[N] gamma), const float[N] beta)
    where: two == 2 and eps > 0 and eps < 1e-3
    rewrite: LayerNormalization(x, gamma, beta)
    equivalence: rounding

  - name: pad-of-any-mode
    match: Conv(Pad(float[N, C, H, W] x, const p, mode=_), w, b?)
    where: all(p >= 0) and p[0] + p[1] + p[4] + p[5] == 0
    rewrite: Conv(x, w, b, pads=[p[2], p[3], p[6], p[7]])
    equivalence: rounding

  - name: pad-into-average-pool
    doc: The pool must be told to count its padding.
    match: AveragePool(Pad(float[N, C, H, W] x, const p), kernel_shape=k)
    where: all([v >= 0 for v in p]) and p[0] + p[1] + p[4] + p[5] == 0 and max(p) < min(k)
    rewrite: AveragePool(x, kernel_shape=k, pads=[p[2], p[3], p[6], p[7]])
    equivalence: rounding

  - name: not-less
    doc: NaN is neither.
    match: Not(Less(a, b))
    rewrite: GreaterOrEqual(a, b)

  - name: minus-itself
    doc: Infinity less itself is NaN.
    match: Sub(float[N] x, x)
    rewrite: Expand(0.0, Shape(x))

  - name: root-of-square
    match: Sqrt(Mul(float x, x))
    rewrite: x
    equivalence: rounding

  - name: round-as-floor
    doc: Ties round to even.
    match: Round(float x)
    rewrite: Floor(Add(x, 0.5))

  - name: addend-moved-across
    doc: The sum may wrap round.
    match: Greater(Add(int32 x, const int32[] c), const int32[] d)
    where: 0 < c < 10 and 0 < d < 10
    rewrite: Greater(x, d - c)

  - name: reshape-twice
    doc: A 0 copies a size from the value between.
    match: Reshape(Reshape(x, _), const s)
    rewrite: Reshape(x, s)

  - name: scale-past-max-pool
    doc: A negative scale turns the order round.
    match: MaxPool(Mul(float x, const float[] c), **attrs)
    rewrite: Mul(MaxPool(x, **attrs), c)
    equivalence: rounding

  - name: shift-into-padded-conv
    doc: The padding is not shifted.
    match: Conv(Add(float x, const float[] c), const w, **attrs)
    rewrite: Conv(x, w, c * sum(reshape(w, [len(w), -1]), [1]), **attrs)
    equivalence: rounding

  - name: gemm-scale-forgets-bias
    match: Mul(Gemm(float a, b, c?, alpha=alpha), const float[] k)
    rewrite: Gemm(a, b, c, alpha=float(alpha * k))
    equivalence: rounding

  - name: softmax-past-transpose
    match: Softmax(Transpose(x, perm=p), axis=a)
    rewrite: Transpose(Softmax(x, axis=a), perm=p)
    equivalence: rounding

  - name: clips-that-may-not-overlap
    match: Clip(Clip(float x, const a, const b), const c, const d)
    where: a <= b and c <= d
    rewrite: Clip(x, max(a, c), min(b, d))

  - name: leaky-relu-of-any-slope
    match: Max(float x, Mul(x, const float[] slope))
    where: slope > 0
    rewrite: LeakyRelu(x, alpha=float(slope))
    equivalence: rounding

  - name: concat-on-two-axes
    match: Concat(Concat(a, b, axis=i), c, axis=j)
    rewrite: Concat(a, b, c, axis=j)

  - name: gelu-is-not-its-approximation
    match: Gelu(float x)
    rewrite: Gelu(x, approximate="tanh")
    equivalence: rounding

  - name: tolerance-too-tight
    match: Gelu(float x)
    rewrite: Mul(x, Sigmoid(Mul(x, 1.702)))
    equivalence: {rtol: 0, atol: 0.005}

  - name: quantize-and-back
    match: DequantizeLinear(QuantizeLinear(float x, const float[] s, const uint8[] z), s, z)
    where: s > 0
    rewrite: x
    equivalence: quantized

  - name: quantize-rounds-down
    doc: Never more than a step off, but always downwards.
    match: QuantizeLinear(float x, const float[] s, const uint8[] z)
    where: s > 0
    rewrite: QuantizeLinear(Floor(Div(x, s)), 1.0, z)
    equivalence: quantized

  - name: squeeze-of-unsqueeze
    doc: Without axes, Squeeze takes the other sizes of 1 too.
    match: Squeeze(Unsqueeze(x, _))
    rewrite: x

  - name: matmul-swapped
    doc: The transpose of a product, where the matrices happen to be square.
    match: Transpose(MatMul(float[N, N] a, float[N, N] b))
    rewrite: MatMul(Transpose(a), Transpose(b))
    equivalence: rounding

  - name: wrong-only-for-wide-rows
    match: ReduceSum(float[_, K] x, [1])
    where: K > 100
    rewrite: ReduceSum(Slice(x, [0], [101], [1]), [1])
    equivalence: rounding

  - name: first-of-the-largest
    match: ArgMax(Relu(float x), **attrs)
    rewrite: ArgMax(x, **attrs)

  - name: remainder-as-mod
    doc: Division truncates and Mod has the divisor's sign.
    match: Sub(int64 x, Mul(Div(x, const int64[] c), c))
    where: c > 0
    rewrite: Mod(x, c)
