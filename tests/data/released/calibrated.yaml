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
      cpu: "Intel(R) Xeon(R) Processor @ 2.00GHz (skylake-avx512)",
      isa: "avx512bw",
      threads: 1,
      samples: 241,
      median_error: 0.115,
      p90_error: 0.442,
    }
    kind: cpu
    # Taking over from a node on the host is a trip through Python, and images change layout.
    in: 0 + 4.76e-05 * (1 if op(t) != "" else 0) + 0 * bytes(t) + 9.82e-10 * (size(t) if rank(t) > 3 else 0)
    out: 0 + 1.82e-10 * bytes(t) + 0 * (size(t) if rank(t) > 3 else 0)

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
    cost: 2.9e-07 + 2.16e-11 * operations(y) + 0 * outer_traffic(y)

  - name: native-conv-3x3-int8
    match: y = ConvInteger(_, any[_, _, 3, 3] _, _?, _?, pads=_, auto_pad=_)
    where: native(y)
    place: native
    cost: 0 + 2.56e-12 * operations(y) + 3.99e-10 * outer_traffic(y)

  - name: native-conv-int8
    match: y = ConvInteger(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 9.39e-12 * operations(y) + 1.48e-10 * outer_traffic(y)

  - name: native-depthwise-float
    match: y = Conv(_, any[_, 1, ...] _, _?, **_)
    where: native(y)
    place: native
    cost: 4.32e-07 + 1.52e-11 * operations(y) + 5.57e-12 * outer_traffic(y)

  - name: native-conv-3x3-float
    match: y = Conv(_, any[_, _, 3, 3] _, _?, pads=_, auto_pad=_)
    where: native(y)
    place: native
    cost: 0 + 4.59e-12 * operations(y) + 1.42e-10 * outer_traffic(y)

  - name: native-conv-float
    match: y = Conv(*_, **_)
    where: native(y)
    place: native
    cost: 3.11e-07 + 1.16e-11 * operations(y) + 2.54e-11 * outer_traffic(y)

  - name: native-conv-transpose
    match: y = ConvTranspose(*_, **_)
    where: native(y)
    place: native
    cost: 7.4e-07 + 2.63e-12 * operations(y) + 6.16e-10 * outer_traffic(y)

  - name: native-matmul-int8
    match: y = MatMulInteger(*_)
    where: native(y)
    place: native
    cost: 2.85e-08 + 9.4e-12 * operations(y) + 1.02e-10 * outer_traffic(y)

  - name: native-matmul-float
    match: y = Product(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 8.76e-12 * operations(y) + 9.74e-11 * outer_traffic(y)

  - name: native-attention
    match: y = Attention(*_, **_)
    where: native(y)
    place: native
    cost: 1.08e-06 + 1.29e-11 * operations(y) + 4.2e-11 * outer_traffic(y)

  - name: native-softmax
    match: y = Softmaxes(*_, **_)
    where: native(y)
    place: native
    cost: 4.66e-07 + 4.74e-10 * operations(y)

  - name: native-normalise
    match: y = Normalise(*_, **_)
    where: native(y)
    place: native
    cost: 5.19e-07 + 3.65e-10 * operations(y)

  - name: native-pool
    match: y = Pool(*_, **_)
    where: native(y)
    place: native
    cost: 6.55e-07 + 5.21e-12 * operations(y) + 7.91e-11 * outer_traffic(y)

  - name: native-reduce
    match: y = Reduce(*_, **_)
    where: native(y)
    place: native
    cost: 2.31e-07 + 1.85e-10 * operations(y)

  - name: native-dynamic-quantize
    match: y = DynamicQuantizeLinear(_)
    where: native(y)
    place: native
    cost: 2.84e-07 + 3.5e-10 * operations(y)

  - name: native-curve
    match: y = Curve(*_, **_)
    where: native(y)
    place: native
    cost: 1.39e-07 + 4.76e-10 * operations(y) + 1.65e-10 * outer_traffic(y)

  - name: native-arithmetic
    match: y = Arithmetic(*_, **_) | Quantize(*_, **_)
    where: native(y)
    place: native
    cost: 8.1e-08 + 0 * operations(y) + 1.22e-11 * outer_traffic(y)

  - name: native-sweep
    match: y = Sweep(*_, **_)
    where: native(y)
    place: native
    cost: 2.62e-07 + 8.27e-10 * operations(y)

  - name: native-pick
    match: y = Pick(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 1.69e-09 * operations(y)

  - name: native-view
    match: y = View(*_, **_)
    where: native(y)
    place: native
    cost: 0

  - name: native-transpose
    match: y = Transpose(_, **_)
    where: native(y)
    place: native
    cost: 2.5e-07 + 3.06e-10 * operations(y)

  - name: native-copy
    match: y = Copy(*_, **_)
    where: native(y)
    place: native
    cost: 1.72e-06 + 0 * outer_traffic(y)

  - name: native-other
    match: y = Any(*_, **_)
    where: native(y)
    place: native
    cost: 5.3e-07 + 2.57e-09 * operations(y)

  - name: host-depthwise-int8
    match: y = ConvInteger(_, any[_, 1, ...] _, _?, _?, **_)
    place: host
    cost: 2.39e-05 + 1.69e-09 * operations(y)

  - name: host-conv-1x1-int8
    match: y = ConvInteger(_, any[_, _, 1, 1] _ | any[_, _, 1] _, _?, _?, **_)
    place: host
    cost: 4.16e-06 + 6.5e-11 * operations(y) + 1.39e-09 * traffic(y)

  - name: host-conv-int8
    match: y = ConvInteger(*_, **_)
    place: host
    cost: 1.73e-05 + 7.78e-11 * operations(y) + 7.5e-10 * (operations(y) / max(shape(y)[1], 1))

  - name: host-depthwise-float
    match: y = Conv(_, any[_, 1, ...] _, _?, **_)
    place: host
    cost: 1.23e-05 + 3.03e-10 * operations(y)

  - name: host-conv-1x1-float
    match: y = Conv(_, any[_, _, 1, 1] _ | any[_, _, 1] _, _?, **_)
    place: host
    cost: 4.82e-06 + 1.04e-11 * operations(y) + 9.28e-11 * traffic(y)

  - name: host-conv-float
    match: y = Conv(*_, **_)
    place: host
    cost: 1.21e-05 + 1.55e-11 * operations(y) + 1.98e-10 * (operations(y) / max(shape(y)[1], 1))

  - name: host-conv-transpose
    match: y = ConvTranspose(*_, **_)
    place: host
    cost: 2.16e-05 + 2.3e-12 * operations(y) + 1.06e-09 * traffic(y)

  - name: host-matmul-int8
    match: y = MatMulInteger(*_)
    place: host
    cost: 3.81e-06 + 1.19e-11 * operations(y) + 5.38e-11 * traffic(y)

  - name: host-matmul-float
    match: y = Product(*_, **_)
    place: host
    cost: 3.38e-06 + 1e-11 * operations(y) + 8.68e-11 * traffic(y)

  - name: host-attention
    match: y = Attention(*_, **_)
    place: host
    cost: 1.13e-05 + 1.48e-11 * operations(y) + 1.03e-10 * traffic(y)

  - name: host-recurrent
    match: y = Recurrent(*_, **_)
    place: host
    cost: 2.72e-05 + 3.44e-11 * operations(y)

  - name: host-softmax
    match: y = Softmaxes(*_, **_)
    place: host
    cost: 3.51e-06 + 7.01e-10 * operations(y)

  - name: host-normalise
    match: y = Normalise(*_, **_)
    place: host
    cost: 3.11e-06 + 1.21e-09 * operations(y)

  - name: host-pool
    match: y = Pool(*_, **_)
    place: host
    cost: 4.42e-06 + 1.36e-10 * operations(y)

  - name: host-reduce
    match: y = Reduce(*_, **_)
    place: host
    cost: 2.6e-06 + 4.02e-10 * operations(y)

  - name: host-dynamic-quantize
    match: y = DynamicQuantizeLinear(_)
    place: host
    cost: 3.42e-06 + 3.69e-10 * operations(y)

  - name: host-quantize
    match: y = Quantize(*_, **_)
    place: host
    cost: 2.04e-06 + 5.36e-10 * operations(y)

  - name: host-curve
    match: y = Curve(*_, **_)
    place: host
    cost: 1.64e-06 + 1.02e-09 * operations(y)

  - name: host-arithmetic
    match: y = Arithmetic(*_, **_)
    place: host
    cost: 1.34e-06 + 3.29e-11 * traffic(y)

  - name: host-sweep
    match: y = Sweep(*_, **_)
    place: host
    cost: 2.81e-06 + 3.86e-09 * operations(y)

  - name: host-pick
    match: y = Pick(*_, **_)
    place: host
    cost: 2.37e-06 + 1.72e-09 * operations(y)

  - name: host-put
    match: y = Put(*_, **_)
    place: host
    cost: 0 + 1.04e-08 * operations(y)

  - name: host-view
    match: y = View(*_, **_)
    place: host
    cost: 4.99e-06

  - name: host-transpose
    match: y = Transpose(_, **_)
    place: host
    cost: 0 + 6.73e-10 * operations(y)

  - name: host-copy
    match: y = Copy(*_, **_)
    place: host
    cost: 1.16e-05 + 7.46e-11 * traffic(y)

  - name: host-other
    match: y = Any(*_, **_)
    place: host
    cost: 2e-06 + 5.1e-10 * operations(y)
