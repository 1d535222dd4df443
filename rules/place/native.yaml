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
      samples: 229,
      median_error: 0.173,
      p90_error: 0.693,
    }
    kind: cpu
    # Taking over from a node on the host is a trip through Python, and images change layout.
    in: 0 + 7.52e-06 * (1 if op(t) != "" else 0) + 8.9e-12 * bytes(t) + 2.3e-10 * (size(t) if rank(t) > 3 else 0)
    out: 5.31e-06 + 4.34e-11 * bytes(t) + 1.3e-10 * (size(t) if rank(t) > 3 else 0)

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
  View: [Identity, Reshape, Flatten, Squeeze, Unsqueeze, Shape, Size]
  Copy: [Concat, Split, Slice, Gather, Pad, Expand, Tile, ConstantOfShape]

rules:
  - name: native-depthwise-int8
    match: y = ConvInteger(_, any[_, 1, ...] _, _?, _?, **_)
    where: native(y)
    place: native
    cost: 7.42e-07 + 5.61e-12 * operations(y) + 0 * outer_traffic(y)

  - name: native-conv-3x3-int8
    match: y = ConvInteger(_, any[_, _, 3, 3] _, _?, _?, pads=_, auto_pad=_)
    where: native(y)
    place: native
    cost: 6.5e-07 + 1.5e-12 * operations(y) + 1.12e-10 * outer_traffic(y)

  - name: native-conv-int8
    match: y = ConvInteger(*_, **_)
    where: native(y)
    place: native
    cost: 5.08e-07 + 2.85e-12 * operations(y) + 0 * outer_traffic(y)

  - name: native-depthwise-float
    match: y = Conv(_, any[_, 1, ...] _, _?, **_)
    where: native(y)
    place: native
    cost: 6.92e-07 + 1.06e-11 * operations(y) + 0 * outer_traffic(y)

  - name: native-conv-3x3-float
    match: y = Conv(_, any[_, _, 3, 3] _, _?, pads=_, auto_pad=_)
    where: native(y)
    place: native
    cost: 0 + 4.88e-12 * operations(y) + 4.85e-11 * outer_traffic(y)

  - name: native-conv-float
    match: y = Conv(*_, **_)
    where: native(y)
    place: native
    cost: 4.04e-07 + 1.14e-11 * operations(y) + 0 * outer_traffic(y)

  - name: native-conv-transpose
    match: y = ConvTranspose(*_, **_)
    where: native(y)
    place: native
    cost: 1e-7 + 1e-11 * operations(y) + 1e-11 * outer_traffic(y)

  - name: native-matmul-int8
    match: y = MatMulInteger(*_)
    where: native(y)
    place: native
    cost: 0 + 2.59e-12 * operations(y) + 8.78e-12 * outer_traffic(y)

  - name: native-matmul-float
    match: y = Product(*_, **_)
    where: native(y)
    place: native
    cost: 5.3e-07 + 1.17e-11 * operations(y) + 1.01e-11 * outer_traffic(y)

  - name: native-attention
    match: y = Attention(*_, **_)
    where: native(y)
    place: native
    cost: 1.25e-06 + 1.26e-11 * operations(y) + 0 * outer_traffic(y)

  - name: native-softmax
    match: y = Softmaxes(*_, **_)
    where: native(y)
    place: native
    cost: 5.38e-07 + 3.02e-10 * operations(y)

  - name: native-normalise
    match: y = Normalise(*_, **_)
    where: native(y)
    place: native
    cost: 4.37e-07 + 1.92e-10 * operations(y)

  - name: native-pool
    match: y = Pool(*_, **_)
    where: native(y)
    place: native
    cost: 3.11e-07 + 3.41e-12 * operations(y) + 1.78e-11 * outer_traffic(y)

  - name: native-reduce
    match: y = Reduce(*_, **_)
    where: native(y)
    place: native
    cost: 5.63e-08 + 5.02e-11 * operations(y)

  - name: native-dynamic-quantize
    match: y = DynamicQuantizeLinear(_)
    where: native(y)
    place: native
    cost: 3.02e-07 + 1.72e-10 * operations(y)

  - name: native-curve
    match: y = Curve(*_, **_)
    where: native(y)
    place: native
    cost: 1.42e-07 + 2.8e-10 * operations(y) + 0 * outer_traffic(y)

  - name: native-arithmetic
    match: y = Arithmetic(*_, **_) | Quantize(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 0 * operations(y) + 6.26e-12 * outer_traffic(y)

  - name: native-sweep
    match: y = Sweep(*_, **_)
    where: native(y)
    place: native
    cost: 3.98e-07 + 8.95e-10 * operations(y)

  - name: native-pick
    match: y = Pick(*_, **_)
    where: native(y)
    place: native
    cost: 1.66e-08 + 1.52e-09 * operations(y)

  - name: native-view
    match: y = View(*_, **_)
    where: native(y)
    place: native
    cost: 0

  - name: native-transpose
    match: y = Transpose(_, **_)
    where: native(y)
    place: native
    cost: 4.75e-08 + 1.02e-10 * operations(y)

  - name: native-copy
    match: y = Copy(*_, **_)
    where: native(y)
    place: native
    cost: 2.97e-06 + 1.03e-11 * outer_traffic(y)

  - name: native-other
    match: y = Any(*_, **_)
    where: native(y)
    place: native
    cost: 4.08e-07 + 6.11e-10 * operations(y)

  - name: host-depthwise-int8
    match: y = ConvInteger(_, any[_, 1, ...] _, _?, _?, **_)
    place: host
    cost: 1.23e-05 + 1.42e-09 * operations(y)

  - name: host-conv-1x1-int8
    match: y = ConvInteger(_, any[_, _, 1, 1] _ | any[_, _, 1] _, _?, _?, **_)
    place: host
    cost: 5.45e-06 + 5.17e-11 * operations(y) + 5.49e-10 * traffic(y)

  - name: host-conv-int8
    match: y = ConvInteger(*_, **_)
    place: host
    cost: 9.61e-06 + 5.05e-11 * operations(y) + 0 * (operations(y) / max(shape(y)[1], 1))

  - name: host-depthwise-float
    match: y = Conv(_, any[_, 1, ...] _, _?, **_)
    place: host
    cost: 1.04e-05 + 1.5e-10 * operations(y)

  - name: host-conv-1x1-float
    match: y = Conv(_, any[_, _, 1, 1] _ | any[_, _, 1] _, _?, **_)
    place: host
    cost: 3.27e-06 + 1.64e-11 * operations(y) + 0 * traffic(y)

  - name: host-conv-float
    match: y = Conv(*_, **_)
    place: host
    cost: 5.62e-06 + 1.53e-11 * operations(y) + 4.49e-11 * (operations(y) / max(shape(y)[1], 1))

  - name: host-conv-transpose
    match: y = ConvTranspose(*_, **_)
    place: host
    cost: 1.27e-05 + 9.97e-12 * operations(y) + 7.05e-10 * traffic(y)

  - name: host-matmul-int8
    match: y = MatMulInteger(*_)
    place: host
    cost: 4.68e-06 + 3.75e-12 * operations(y) + 1.19e-11 * traffic(y)

  - name: host-matmul-float
    match: y = Product(*_, **_)
    place: host
    cost: 0 + 0 * operations(y) + 0 * traffic(y)

  - name: host-attention
    match: y = Attention(*_, **_)
    place: host
    cost: 6.46e-06 + 1.52e-11 * operations(y) + 0 * traffic(y)

  - name: host-recurrent
    match: y = Recurrent(*_, **_)
    place: host
    cost: 1.53e-05 + 2.38e-11 * operations(y)

  - name: host-softmax
    match: y = Softmaxes(*_, **_)
    place: host
    cost: 1.72e-06 + 4.38e-10 * operations(y)

  - name: host-normalise
    match: y = Normalise(*_, **_)
    place: host
    cost: 2.97e-06 + 5.93e-10 * operations(y)

  - name: host-pool
    match: y = Pool(*_, **_)
    place: host
    cost: 4.18e-06 + 1.23e-10 * operations(y)

  - name: host-reduce
    match: y = Reduce(*_, **_)
    place: host
    cost: 2.34e-06 + 1.56e-10 * operations(y)

  - name: host-dynamic-quantize
    match: y = DynamicQuantizeLinear(_)
    place: host
    cost: 2.75e-06 + 2.97e-10 * operations(y)

  - name: host-quantize
    match: y = Quantize(*_, **_)
    place: host
    cost: 6.35e-07 + 3.58e-11 * operations(y)

  - name: host-curve
    match: y = Curve(*_, **_)
    place: host
    cost: 7.4e-07 + 5.54e-10 * operations(y)

  - name: host-arithmetic
    match: y = Arithmetic(*_, **_)
    place: host
    cost: 0 + 1.3e-11 * traffic(y)

  - name: host-sweep
    match: y = Sweep(*_, **_)
    place: host
    cost: 2.23e-06 + 3.54e-09 * operations(y)

  - name: host-pick
    match: y = Pick(*_, **_)
    place: host
    cost: 1.87e-06 + 7.43e-10 * operations(y)

  - name: host-view
    match: y = View(*_, **_)
    place: host
    cost: 2.19e-06

  - name: host-transpose
    match: y = Transpose(_, **_)
    place: host
    cost: 0 + 2.3e-10 * operations(y)

  - name: host-copy
    match: y = Copy(*_, **_)
    place: host
    cost: 1.06e-05 + 2.16e-11 * traffic(y)

  - name: host-other
    match: y = Any(*_, **_)
    place: host
    cost: 2.17e-06 + 2.52e-10 * operations(y)
