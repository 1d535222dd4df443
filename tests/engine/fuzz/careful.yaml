# Every rule here is right, some only just: `rewrite fuzz` passes each.
version: 1
ops:
  Monotone: [Relu, Floor, Ceil]
rules:
  - name: de-morgan
    match: And(Not(a), Not(b))
    rewrite: Not(Or(a, b))

  - name: not-less-on-integers
    match: Not(Less(int32 a, b))
    rewrite: GreaterOrEqual(a, b)

  - name: abs-of-neg
    match: Abs(Neg(floating x))
    rewrite: Abs(x)

  - name: divide-by-power-of-two
    match: Div(float x, const float[] c)
    where: c == 2 or c == 4 or c == 0.5
    rewrite: Mul(x, 1 / c)

  - name: divide-by-reciprocal-rounded
    match: Div(float x, const float[] c)
    where: abs(c) > 1 and abs(c) < 100
    rewrite: Mul(x, 1 / c)
    equivalence: rounding

  - name: layer-norm-with-epsilon
    match: |
      d = Sub(float[..., N] x, ReduceMean(x, [-1]))
      n = Div(d, Sqrt(Add(ReduceMean(Pow(d, const float[] two), [-1]), const float[] eps)))
      Add(Mul(n, const float[N] gamma), const float[N] beta)
    where: two == 2 and eps > 0 and N > 0
    rewrite: LayerNormalization(x, gamma, beta, epsilon=float(eps))
    equivalence: rounding

  - name: pad-with-zeros-into-conv
    match: Conv(Pad(float[N, C, H, W] x, const p), w, b?, strides=s)
    where: all(p >= 0) and p[0] + p[1] + p[4] + p[5] == 0
    rewrite: Conv(x, w, b, strides=s, pads=[p[2], p[3], p[6], p[7]])
    equivalence: rounding

  - name: monotone-past-max-pool
    match: MaxPool(Monotone(float x), kernel_shape=k, strides=s)
    rewrite: Monotone(MaxPool(x, kernel_shape=k, strides=s))
    equivalence: rounding

  - name: relu-before-any-max-pool
    match: Relu(MaxPool(float x, **attrs))
    rewrite: MaxPool(Relu(x), **attrs)

  - name: factor-out-matmul
    match: Add(MatMul(float[M, K] x, const float[K, N] a), MatMul(x, const float[K, N] b))
    rewrite: MatMul(x, a + b)
    equivalence: rounding

  - name: product-transposed
    match: Transpose(MatMul(float[M, K] a, float[K, N] b))
    rewrite: MatMul(Transpose(b), Transpose(a))
    equivalence: rounding

  - name: log-of-softmax
    match: Log(Softmax(float x, axis=a))
    rewrite: LogSoftmax(x, axis=a)
    equivalence: rounding

  - name: leaky-relu
    match: Max(float x, Mul(x, const float[] slope))
    where: 0 < slope < 1
    rewrite: LeakyRelu(x, alpha=float(slope))
    equivalence: rounding

  - name: mean-is-global-pool
    match: ReduceMean(float[N, C, H, W] x, [2, 3])
    where: N * C * H * W > 0
    rewrite: GlobalAveragePool(x)
    equivalence: rounding

  - name: sum-of-squares
    match: ReduceSum(Mul(float x, x), const axes, keepdims=k)
    where: len(axes) > 0
    rewrite: ReduceSumSquare(x, axes, keepdims=k)
    equivalence: rounding

  - name: gelu-roughly
    match: Gelu(float x)
    rewrite: Gelu(x, approximate="tanh")
    equivalence: {rtol: 1e-3, atol: 1e-3}

  - name: scale-into-quantize
    match: QuantizeLinear(Mul(float x, const float[] c), const float[] s, const int8[] z)
    where: c > 0 and s > 0
    rewrite: QuantizeLinear(x, s / c, z)
    equivalence: quantized

  - name: join-projections
    match: |
      q = MatMul(float x, const[K, N] a)
      k = MatMul(x, const[K, M] b)
    rewrite: |
      both = MatMul(x, concat([a, b], 1))
      q, k = Split(both, [N, M], axis=-1)
    equivalence: rounding

  - name: wide-depthwise
    match: Relu(Conv(float[1, C, H, W] x, const float[C, 1, 3, 3] w, group=C, **_))
    where: C % 16 == 0 and C > 0
    fuse: Depthwise
    equivalence: rounding

  - name: sigmoid-spelt-out
    match: Reciprocal(Add(Exp(Neg(float x)), const float[] one))
    where: one == 1
    rewrite: Sigmoid(x)
    equivalence: rounding
