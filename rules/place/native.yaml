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
      median_error: 0.169,
      p90_error: 0.497,
    }
    kind: cpu
    # Taking over from a node on the host is a trip through Python, and images change layout.
    in: 0 + 1.54e-05 * (1 if op(t) != "" else 0) + 0 * bytes(t) + 0 * (size(t) if rank(t) > 3 else 0)
    out: 0 + 5.48e-11 * bytes(t) + 3.37e-10 * (size(t) if rank(t) > 3 else 0)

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
    cost: 0 + 5.37e-12 * operations(y) + 0 * outer_traffic(y)

  - name: native-conv-3x3-int8
    match: y = ConvInteger(_, any[_, _, 3, 3] _, _?, _?, pads=_, auto_pad=_)
    where: native(y)
    place: native
    cost: 7.63e-07 + 1.68e-12 * operations(y) + 6.02e-11 * outer_traffic(y)

  - name: native-conv-int8
    match: y = ConvInteger(*_, **_)
    where: native(y)
    place: native
    cost: 4.25e-07 + 2.38e-12 * operations(y) + 4.03e-11 * outer_traffic(y)

  - name: native-depthwise-float
    match: y = Conv(_, any[_, 1, ...] _, _?, **_)
    where: native(y)
    place: native
    cost: 0 + 8.73e-12 * operations(y) + 0 * outer_traffic(y)

  - name: native-conv-3x3-float
    match: y = Conv(_, any[_, _, 3, 3] _, _?, pads=_, auto_pad=_)
    where: native(y)
    place: native
    cost: 5.53e-07 + 4.45e-12 * operations(y) + 4.8e-11 * outer_traffic(y)

  - name: native-conv-float
    match: y = Conv(*_, **_)
    where: native(y)
    place: native
    cost: 2.65e-07 + 9.17e-12 * operations(y) + 2.29e-12 * outer_traffic(y)

  - name: native-conv-transpose
    match: y = ConvTranspose(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 8.53e-12 * operations(y) + 1.28e-10 * outer_traffic(y)

  - name: native-matmul-int8
    match: y = MatMulInteger(*_)
    where: native(y)
    place: native
    cost: 4.74e-07 + 2.33e-12 * operations(y) + 1.05e-11 * outer_traffic(y)

  - name: native-matmul-float
    match: y = Product(*_, **_)
    where: native(y)
    place: native
    cost: 1.49e-07 + 7.47e-12 * operations(y) + 1.45e-11 * outer_traffic(y)

  - name: native-attention
    match: y = Attention(*_, **_)
    where: native(y)
    place: native
    cost: 1.12e-06 + 1.05e-11 * operations(y) + 3.38e-11 * outer_traffic(y)

  - name: native-softmax
    match: y = Softmaxes(*_, **_)
    where: native(y)
    place: native
    cost: 1.12e-07 + 3.19e-10 * operations(y)

  - name: native-normalise
    match: y = Normalise(*_, **_)
    where: native(y)
    place: native
    cost: 4.75e-07 + 1.84e-10 * operations(y)

  - name: native-pool
    match: y = Pool(*_, **_)
    where: native(y)
    place: native
    cost: 3.06e-08 + 4.34e-12 * operations(y) + 6.42e-11 * outer_traffic(y)

  - name: native-reduce
    match: y = Reduce(*_, **_)
    where: native(y)
    place: native
    cost: 6.47e-07 + 3.5e-11 * operations(y)

  - name: native-dynamic-quantize
    match: y = DynamicQuantizeLinear(_)
    where: native(y)
    place: native
    cost: 4.47e-07 + 1.52e-10 * operations(y)

  - name: native-curve
    match: y = Curve(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 2.98e-10 * operations(y) + 0 * outer_traffic(y)

  - name: native-arithmetic
    match: y = Arithmetic(*_, **_) | Quantize(*_, **_)
    where: native(y)
    place: native
    cost: 4.44e-09 + 0 * operations(y) + 8.81e-12 * outer_traffic(y)

  - name: native-sweep
    match: y = Sweep(*_, **_)
    where: native(y)
    place: native
    cost: 5.8e-07 + 8.16e-10 * operations(y)

  - name: native-pick
    match: y = Pick(*_, **_)
    where: native(y)
    place: native
    cost: 1.49e-08 + 7.76e-10 * operations(y)

  - name: native-view
    match: y = View(*_, **_)
    where: native(y)
    place: native
    cost: 5.35e-08

  - name: native-transpose
    match: y = Transpose(_, **_)
    where: native(y)
    place: native
    cost: 0 + 1.28e-10 * operations(y)

  - name: native-copy
    match: y = Copy(*_, **_)
    where: native(y)
    place: native
    cost: 3.2e-06 + 6.78e-12 * outer_traffic(y)

  - name: native-other
    match: y = Any(*_, **_)
    where: native(y)
    place: native
    cost: 5.13e-08 + 5.8e-10 * operations(y)

  - name: host-depthwise-int8
    match: y = ConvInteger(_, any[_, 1, ...] _, _?, _?, **_)
    place: host
    cost: 3.17e-06 + 9.19e-10 * operations(y)

  - name: host-conv-1x1-int8
    match: y = ConvInteger(_, any[_, _, 1, 1] _ | any[_, _, 1] _, _?, _?, **_)
    place: host
    cost: 2.71e-06 + 3.71e-11 * operations(y) + 6.43e-10 * traffic(y)

  - name: host-conv-int8
    match: y = ConvInteger(*_, **_)
    place: host
    cost: 3.6e-06 + 3.64e-11 * operations(y) + 1.06e-09 * (operations(y) / max(shape(y)[1], 1))

  - name: host-depthwise-float
    match: y = Conv(_, any[_, 1, ...] _, _?, **_)
    place: host
    cost: 4.45e-06 + 2.04e-10 * operations(y)

  - name: host-conv-1x1-float
    match: y = Conv(_, any[_, _, 1, 1] _ | any[_, _, 1] _, _?, **_)
    place: host
    cost: 2.41e-06 + 1.12e-11 * operations(y) + 2.94e-11 * traffic(y)

  - name: host-conv-float
    match: y = Conv(*_, **_)
    place: host
    cost: 3.14e-06 + 1.28e-11 * operations(y) + 9.93e-11 * (operations(y) / max(shape(y)[1], 1))

  - name: host-conv-transpose
    match: y = ConvTranspose(*_, **_)
    place: host
    cost: 3.97e-06 + 5.07e-12 * operations(y) + 5.55e-10 * traffic(y)

  - name: host-matmul-int8
    match: y = MatMulInteger(*_)
    place: host
    cost: 2.07e-06 + 3.08e-12 * operations(y) + 1.31e-11 * traffic(y)

  - name: host-matmul-float
    match: y = Product(*_, **_)
    place: host
    cost: 1.84e-06 + 1.1e-11 * operations(y) + 2.1e-11 * traffic(y)

  - name: host-attention
    match: y = Attention(*_, **_)
    place: host
    cost: 5.65e-06 + 1.33e-11 * operations(y) + 0 * traffic(y)

  - name: host-recurrent
    match: y = Recurrent(*_, **_)
    place: host
    cost: 1.32e-05 + 1.92e-11 * operations(y)

  - name: host-softmax
    match: y = Softmaxes(*_, **_)
    place: host
    cost: 1.48e-06 + 3.6e-10 * operations(y)

  - name: host-normalise
    match: y = Normalise(*_, **_)
    place: host
    cost: 1.21e-06 + 5.82e-10 * operations(y)

  - name: host-pool
    match: y = Pool(*_, **_)
    place: host
    cost: 1.61e-06 + 7.59e-11 * operations(y)

  - name: host-reduce
    match: y = Reduce(*_, **_)
    place: host
    cost: 3e-06 + 8.93e-11 * operations(y)

  - name: host-dynamic-quantize
    match: y = DynamicQuantizeLinear(_)
    place: host
    cost: 2.02e-06 + 1.74e-10 * operations(y)

  - name: host-quantize
    match: y = Quantize(*_, **_)
    place: host
    cost: 5.49e-07 + 1.85e-10 * operations(y)

  - name: host-curve
    match: y = Curve(*_, **_)
    place: host
    cost: 8.46e-07 + 4.9e-10 * operations(y)

  - name: host-arithmetic
    match: y = Arithmetic(*_, **_)
    place: host
    cost: 6.55e-07 + 1.74e-11 * traffic(y)

  - name: host-sweep
    match: y = Sweep(*_, **_)
    place: host
    cost: 1.76e-06 + 3.49e-09 * operations(y)

  - name: host-pick
    match: y = Pick(*_, **_)
    place: host
    cost: 1.03e-06 + 1.11e-09 * operations(y)

  - name: host-put
    match: y = Put(*_, **_)
    place: host
    cost: 1.16e-06 + 3.9e-09 * operations(y)

  - name: host-view
    match: y = View(*_, **_)
    place: host
    cost: 2.69e-06

  - name: host-transpose
    match: y = Transpose(_, **_)
    place: host
    cost: 0 + 2.86e-10 * operations(y)

  - name: host-copy
    match: y = Copy(*_, **_)
    place: host
    cost: 3.83e-06 + 2.8e-11 * traffic(y)

  - name: host-other
    match: y = Any(*_, **_)
    place: host
    cost: 1.29e-06 + 7.28e-11 * operations(y)
