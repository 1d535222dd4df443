# What ops cost in seconds on the two sides of a Session: `native` is the generated kernels, and
# `host` is ONNX Runtime. A fused node costs the sum of its ops. Of two rules that match an op on
# one device, the first holds. `rewrite calibrate` fits the number in front of each term.
version: 1
devices:
  host:
    costs: measured
  native:
    costs: measured
    fit: {
      cpu: "AMD EPYC (znver4)",
      isa: "avx512vnni",
      threads: 1,
      samples: 241,
      median_error: 0.105,
      p90_error: 0.391,
    }
    kind: cpu
    # Taking over from a node on the host is a trip through Python, and images change layout.
    in: 0 + 1.64e-05 * (1 if op(t) != "" else 0) + 7.8e-12 * bytes(t) + 0 * (size(t) if rank(t) > 3 else 0)
    out: 0 + 5.41e-11 * bytes(t) + 6.33e-11 * (size(t) if rank(t) > 3 else 0)

ops:
  Product: [MatMul, Gemm, Einsum]
  Recurrent: [LSTM, GRU, RNN]
  Softmaxes: [Softmax, LogSoftmax]
  Normalise: [LayerNormalization, RMSNormalization, InstanceNormalization, GroupNormalization]
  Pool: [MaxPool, AveragePool, LpPool]
  Reduce: [
    GlobalAveragePool, GlobalMaxPool, ReduceMean, ReduceSum, ReduceMax, ReduceMin, ReduceProd,
    ReduceL1, ReduceL2, ReduceSumSquare,
  ]
  Curve: [
    Erf, Gelu, Exp, Log, Tanh, Sigmoid, Softplus, Mish, Swish, Elu, Selu, Celu, Pow, Sin, Cos,
  ]
  Quantize: [QuantizeLinear, DequantizeLinear]
  Arithmetic: [
    Add, Sub, Mul, Div, Max, Min, Sum, Neg, Abs, Sqrt, Reciprocal, Floor, Ceil, Round, Cast, Clip,
    Relu, LeakyRelu, PRelu, HardSigmoid, HardSwish, Where, Not, And, Or, Equal, Less, LessOrEqual,
    Greater, GreaterOrEqual,
  ]
  Sweep: [CumSum, ArgMax, ArgMin]
  Pick: [GatherElements, GatherND]
  Put: [ScatterND, ScatterElements]
  View: [Identity, Reshape, Flatten, Squeeze, Unsqueeze, Shape, Size]
  Copy: [Concat, Split, Slice, Gather, Pad, Expand, Tile, ConstantOfShape]

rules:
  - name: native-depthwise-int8
    match: y = ConvInteger(_, any[_, 1, ...] _, _?, _?, **_)
    where: native(y)
    place: native
    cost: 0 + 7.23e-12 * operations(y) + 7.72e-12 * outer_traffic(y)

  - name: native-conv-3x3-int8
    match: y = ConvInteger(_, any[_, _, 3, 3] _, _?, _?, pads=_, auto_pad=_)
    where: native(y)
    place: native
    cost: 9.52e-07 + 1.75e-12 * operations(y) + 4.84e-11 * outer_traffic(y)

  - name: native-conv-int8
    match: y = ConvInteger(*_, **_)
    where: native(y)
    place: native
    cost: 4.05e-07 + 2.39e-12 * operations(y) + 1.58e-11 * outer_traffic(y)

  - name: native-depthwise-float
    match: y = Conv(_, any[_, 1, ...] _, _?, **_)
    where: native(y)
    place: native
    cost: 0 + 9.82e-12 * operations(y) + 0 * outer_traffic(y)

  - name: native-conv-3x3-float
    match: y = Conv(_, any[_, _, 3, 3] _, _?, pads=_, auto_pad=_)
    where: native(y)
    place: native
    cost: 6.35e-07 + 4.49e-12 * operations(y) + 4.61e-11 * outer_traffic(y)

  - name: native-conv-float
    match: y = Conv(*_, **_)
    where: native(y)
    place: native
    cost: 4.98e-07 + 9.17e-12 * operations(y) + 0 * outer_traffic(y)

  - name: native-conv-transpose
    match: y = ConvTranspose(*_, **_)
    where: native(y)
    place: native
    cost: 2.81e-06 + 8.19e-12 * operations(y) + 1.81e-10 * outer_traffic(y)

  - name: native-matmul-int8
    match: y = MatMulInteger(*_)
    where: native(y)
    place: native
    cost: 0 + 2.38e-12 * operations(y) + 6.43e-12 * outer_traffic(y)

  - name: native-matmul-float
    match: y = Product(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 7.41e-12 * operations(y) + 9.92e-12 * outer_traffic(y)

  - name: native-attention
    match: y = Attention(*_, **_)
    where: native(y)
    place: native
    cost: 1.3e-07 + 9.79e-12 * operations(y) + 4.13e-11 * outer_traffic(y)

  - name: native-softmax
    match: y = Softmaxes(*_, **_)
    where: native(y)
    place: native
    cost: 5.55e-07 + 3.18e-10 * operations(y)

  - name: native-normalise
    match: y = Normalise(*_, **_)
    where: native(y)
    place: native
    cost: 6.32e-07 + 1.9e-10 * operations(y)

  - name: native-pool
    match: y = Pool(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 7.9e-12 * operations(y) + 5.03e-11 * outer_traffic(y)

  - name: native-reduce
    match: y = Reduce(*_, **_)
    where: native(y)
    place: native
    cost: 4.25e-08 + 3.75e-11 * operations(y)

  - name: native-dynamic-quantize
    match: y = DynamicQuantizeLinear(_)
    where: native(y)
    place: native
    cost: 6.35e-07 + 1.52e-10 * operations(y)

  - name: native-curve
    match: y = Curve(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 2.63e-10 * operations(y) + 1.65e-11 * outer_traffic(y)

  - name: native-arithmetic
    match: y = Arithmetic(*_, **_) | Quantize(*_, **_)
    where: native(y)
    place: native
    cost: 6.81e-09 + 0 * operations(y) + 8.18e-12 * outer_traffic(y)

  - name: native-sweep
    match: y = Sweep(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 6.26e-10 * operations(y)

  - name: native-pick
    match: y = Pick(*_, **_)
    where: native(y)
    place: native
    cost: 5.73e-07 + 1.12e-09 * operations(y)

  - name: native-view
    match: y = View(*_, **_)
    where: native(y)
    place: native
    cost: 4.18e-08

  - name: native-transpose
    match: y = Transpose(_, **_)
    where: native(y)
    place: native
    cost: 0 + 1.1e-10 * operations(y)

  - name: native-copy
    match: y = Copy(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 0 * outer_traffic(y)

  - name: native-other
    match: y = Any(*_, **_)
    where: native(y)
    place: native
    cost: 6.23e-07 + 8.39e-10 * operations(y)

  - name: host-depthwise-int8
    match: y = ConvInteger(_, any[_, 1, ...] _, _?, _?, **_)
    place: host
    cost: 3.68e-06 + 7.87e-10 * operations(y)

  - name: host-conv-1x1-int8
    match: y = ConvInteger(_, any[_, _, 1, 1] _ | any[_, _, 1] _, _?, _?, **_)
    place: host
    cost: 0 + 3.57e-11 * operations(y) + 5.74e-10 * traffic(y)

  - name: host-conv-int8
    match: y = ConvInteger(*_, **_)
    place: host
    cost: 2.72e-06 + 2.81e-11 * operations(y) + 8.38e-10 * (operations(y) / max(shape(y)[1], 1))

  - name: host-depthwise-float
    match: y = Conv(_, any[_, 1, ...] _, _?, **_)
    place: host
    cost: 4.6e-06 + 1.35e-10 * operations(y)

  - name: host-conv-1x1-float
    match: y = Conv(_, any[_, _, 1, 1] _ | any[_, _, 1] _, _?, **_)
    place: host
    cost: 2.04e-06 + 1.04e-11 * operations(y) + 5.02e-11 * traffic(y)

  - name: host-conv-float
    match: y = Conv(*_, **_)
    place: host
    cost: 4.43e-06 + 1.11e-11 * operations(y) + 1.59e-10 * (operations(y) / max(shape(y)[1], 1))

  - name: host-conv-transpose
    match: y = ConvTranspose(*_, **_)
    place: host
    cost: 3.81e-06 + 9.75e-12 * operations(y) + 3.98e-10 * traffic(y)

  - name: host-matmul-int8
    match: y = MatMulInteger(*_)
    place: host
    cost: 0 + 2.74e-12 * operations(y) + 1.54e-11 * traffic(y)

  - name: host-matmul-float
    match: y = Product(*_, **_)
    place: host
    cost: 6.18e-07 + 1.07e-11 * operations(y) + 1.26e-11 * traffic(y)

  - name: host-attention
    match: y = Attention(*_, **_)
    place: host
    cost: 3.13e-06 + 1.29e-11 * operations(y) + 0 * traffic(y)

  - name: host-recurrent
    match: y = Recurrent(*_, **_)
    place: host
    cost: 6.08e-06 + 2.04e-11 * operations(y)

  - name: host-softmax
    match: y = Softmaxes(*_, **_)
    place: host
    cost: 8.59e-07 + 4.18e-10 * operations(y)

  - name: host-normalise
    match: y = Normalise(*_, **_)
    place: host
    cost: 2.47e-06 + 5.63e-10 * operations(y)

  - name: host-pool
    match: y = Pool(*_, **_)
    place: host
    cost: 1.51e-06 + 6.8e-11 * operations(y)

  - name: host-reduce
    match: y = Reduce(*_, **_)
    place: host
    cost: 9.81e-07 + 2.8e-11 * operations(y)

  - name: host-dynamic-quantize
    match: y = DynamicQuantizeLinear(_)
    place: host
    cost: 2.07e-06 + 2.99e-10 * operations(y)

  - name: host-quantize
    match: y = Quantize(*_, **_)
    place: host
    cost: 3.84e-07 + 1.18e-10 * operations(y)

  - name: host-curve
    match: y = Curve(*_, **_)
    place: host
    cost: 3.96e-07 + 4.27e-10 * operations(y)

  - name: host-arithmetic
    match: y = Arithmetic(*_, **_)
    place: host
    cost: 6.36e-07 + 2.11e-11 * traffic(y)

  - name: host-sweep
    match: y = Sweep(*_, **_)
    place: host
    cost: 5.24e-07 + 3.44e-09 * operations(y)

  - name: host-pick
    match: y = Pick(*_, **_)
    place: host
    cost: 1.63e-06 + 1.15e-09 * operations(y)

  - name: host-put
    match: y = Put(*_, **_)
    place: host
    cost: 0 + 3.97e-09 * operations(y)

  - name: host-view
    match: y = View(*_, **_)
    place: host
    cost: 1.22e-06

  - name: host-transpose
    match: y = Transpose(_, **_)
    place: host
    cost: 0 + 3.2e-10 * operations(y)

  - name: host-copy
    match: y = Copy(*_, **_)
    place: host
    cost: 3.23e-06 + 1.77e-11 * traffic(y)

  - name: host-other
    match: y = Any(*_, **_)
    place: host
    cost: 1.97e-06 + 1.75e-10 * operations(y)
