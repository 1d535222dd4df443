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
      samples: 240,
      median_error: 0.115,
      p90_error: 0.41,
    }
    kind: cpu
    # Taking over from a node on the host is a trip through Python, and images change layout.
    in: 0 + 1.09e-05 * (1 if op(t) != "" else 0) + 1.42e-11 * bytes(t) + 0 * (size(t) if rank(t) > 3 else 0)
    out: 0 + 4.03e-11 * bytes(t) + 1.27e-10 * (size(t) if rank(t) > 3 else 0)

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
    cost: 4.54e-08 + 4.03e-12 * operations(y) + 6.9e-11 * outer_traffic(y)

  - name: native-conv-3x3-int8
    match: y = ConvInteger(_, any[_, _, 3, 3] _, _?, _?, pads=_, auto_pad=_)
    where: native(y)
    place: native
    cost: 0 + 1.67e-12 * operations(y) + 6.49e-11 * outer_traffic(y)

  - name: native-conv-int8
    match: y = ConvInteger(*_, **_)
    where: native(y)
    place: native
    cost: 3.36e-08 + 2.39e-12 * operations(y) + 3.13e-11 * outer_traffic(y)

  - name: native-depthwise-float
    match: y = Conv(_, any[_, 1, ...] _, _?, **_)
    where: native(y)
    place: native
    cost: 5.08e-08 + 5.73e-12 * operations(y) + 2.21e-11 * outer_traffic(y)

  - name: native-conv-3x3-float
    match: y = Conv(_, any[_, _, 3, 3] _, _?, pads=_, auto_pad=_)
    where: native(y)
    place: native
    cost: 0 + 4.74e-12 * operations(y) + 4.42e-11 * outer_traffic(y)

  - name: native-conv-float
    match: y = Conv(*_, **_)
    where: native(y)
    place: native
    cost: 6.78e-08 + 9.97e-12 * operations(y) + 9.91e-13 * outer_traffic(y)

  - name: native-conv-transpose
    match: y = ConvTranspose(*_, **_)
    where: native(y)
    place: native
    cost: 7.24e-07 + 6.99e-12 * operations(y) + 2.64e-10 * outer_traffic(y)

  - name: native-matmul-int8
    match: y = MatMulInteger(*_)
    where: native(y)
    place: native
    cost: 1.64e-07 + 2.3e-12 * operations(y) + 8.8e-12 * outer_traffic(y)

  - name: native-matmul-float
    match: y = Product(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 1e-11 * operations(y) + 9.57e-12 * outer_traffic(y)

  - name: native-attention
    match: y = Attention(*_, **_)
    where: native(y)
    place: native
    cost: 2.12e-07 + 1.02e-11 * operations(y) + 3.83e-11 * outer_traffic(y)

  - name: native-softmax
    match: y = Softmaxes(*_, **_)
    where: native(y)
    place: native
    cost: 1.37e-08 + 2.36e-10 * operations(y)

  - name: native-normalise
    match: y = Normalise(*_, **_)
    where: native(y)
    place: native
    cost: 4.97e-09 + 1.52e-10 * operations(y)

  - name: native-pool
    match: y = Pool(*_, **_)
    where: native(y)
    place: native
    cost: 7.69e-08 + 9.21e-12 * operations(y) + 5.25e-11 * outer_traffic(y)

  - name: native-reduce
    match: y = Reduce(*_, **_)
    where: native(y)
    place: native
    cost: 3.97e-09 + 6.47e-11 * operations(y)

  - name: native-dynamic-quantize
    match: y = DynamicQuantizeLinear(_)
    where: native(y)
    place: native
    cost: 1.18e-07 + 1.15e-10 * operations(y)

  - name: native-curve
    match: y = Curve(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 2.43e-10 * operations(y) + 7.84e-11 * outer_traffic(y)

  - name: native-arithmetic
    match: y = Arithmetic(*_, **_) | Quantize(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 0 * operations(y) + 5.61e-12 * outer_traffic(y)

  - name: native-sweep
    match: y = Sweep(*_, **_)
    where: native(y)
    place: native
    cost: 2.92e-09 + 1.5e-10 * operations(y)

  - name: native-pick
    match: y = Pick(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 6.69e-10 * operations(y)

  - name: native-view
    match: y = View(*_, **_)
    where: native(y)
    place: native
    cost: 0

  - name: native-transpose
    match: y = Transpose(_, **_)
    where: native(y)
    place: native
    cost: 3.77e-08 + 1.02e-10 * operations(y)

  - name: native-copy
    match: y = Copy(*_, **_)
    where: native(y)
    place: native
    cost: 1.61e-07 + 5.32e-13 * outer_traffic(y)

  - name: native-other
    match: y = Any(*_, **_)
    where: native(y)
    place: native
    cost: 5.28e-07 + 5.63e-10 * operations(y)

  - name: host-depthwise-int8
    match: y = ConvInteger(_, any[_, 1, ...] _, _?, _?, **_)
    place: host
    cost: 4.38e-06 + 8.24e-10 * operations(y)

  - name: host-conv-1x1-int8
    match: y = ConvInteger(_, any[_, _, 1, 1] _ | any[_, _, 1] _, _?, _?, **_)
    place: host
    cost: 9.98e-07 + 3.39e-11 * operations(y) + 2.27e-10 * traffic(y)

  - name: host-conv-int8
    match: y = ConvInteger(*_, **_)
    place: host
    cost: 2.92e-06 + 3.6e-11 * operations(y) + 6.76e-10 * (operations(y) / max(shape(y)[1], 1))

  - name: host-depthwise-float
    match: y = Conv(_, any[_, 1, ...] _, _?, **_)
    place: host
    cost: 4.74e-06 + 1.56e-10 * operations(y)

  - name: host-conv-1x1-float
    match: y = Conv(_, any[_, _, 1, 1] _ | any[_, _, 1] _, _?, **_)
    place: host
    cost: 7.82e-07 + 1.08e-11 * operations(y) + 4.32e-11 * traffic(y)

  - name: host-conv-float
    match: y = Conv(*_, **_)
    place: host
    cost: 3.19e-06 + 1.29e-11 * operations(y) + 3.23e-11 * (operations(y) / max(shape(y)[1], 1))

  - name: host-conv-transpose
    match: y = ConvTranspose(*_, **_)
    place: host
    cost: 7.1e-06 + 3.39e-12 * operations(y) + 6.86e-10 * traffic(y)

  - name: host-matmul-int8
    match: y = MatMulInteger(*_)
    place: host
    cost: 8.55e-07 + 2.88e-12 * operations(y) + 9.42e-12 * traffic(y)

  - name: host-matmul-float
    match: y = Product(*_, **_)
    place: host
    cost: 8.18e-07 + 9.32e-12 * operations(y) + 9.18e-12 * traffic(y)

  - name: host-attention
    match: y = Attention(*_, **_)
    place: host
    cost: 2.91e-06 + 1.2e-11 * operations(y) + 5.74e-11 * traffic(y)

  - name: host-recurrent
    match: y = Recurrent(*_, **_)
    place: host
    cost: 5.38e-06 + 1.58e-11 * operations(y)

  - name: host-softmax
    match: y = Softmaxes(*_, **_)
    place: host
    cost: 7.35e-07 + 3.15e-10 * operations(y)

  - name: host-normalise
    match: y = Normalise(*_, **_)
    place: host
    cost: 1.03e-06 + 4.65e-10 * operations(y)

  - name: host-pool
    match: y = Pool(*_, **_)
    place: host
    cost: 1.73e-06 + 6.53e-11 * operations(y)

  - name: host-reduce
    match: y = Reduce(*_, **_)
    place: host
    cost: 8.85e-07 + 1.51e-10 * operations(y)

  - name: host-dynamic-quantize
    match: y = DynamicQuantizeLinear(_)
    place: host
    cost: 1.25e-06 + 1.49e-10 * operations(y)

  - name: host-quantize
    match: y = Quantize(*_, **_)
    place: host
    cost: 2.13e-07 + 1.43e-10 * operations(y)

  - name: host-curve
    match: y = Curve(*_, **_)
    place: host
    cost: 4.08e-07 + 4.35e-10 * operations(y)

  - name: host-arithmetic
    match: y = Arithmetic(*_, **_)
    place: host
    cost: 5.97e-07 + 1.88e-11 * traffic(y)

  - name: host-sweep
    match: y = Sweep(*_, **_)
    place: host
    cost: 4.74e-07 + 3.46e-09 * operations(y)

  - name: host-pick
    match: y = Pick(*_, **_)
    place: host
    cost: 8.56e-07 + 7.25e-10 * operations(y)

  - name: host-put
    match: y = Put(*_, **_)
    place: host
    cost: 0 + 0 * operations(y)

  - name: host-view
    match: y = View(*_, **_)
    place: host
    cost: 1.52e-06

  - name: host-transpose
    match: y = Transpose(_, **_)
    place: host
    cost: 0 + 2.37e-10 * operations(y)

  - name: host-copy
    match: y = Copy(*_, **_)
    place: host
    cost: 3.15e-06 + 2.66e-11 * traffic(y)

  - name: host-other
    match: y = Any(*_, **_)
    place: host
    cost: 9.22e-07 + 1.81e-11 * operations(y)
