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
      samples: 292,
      median_error: 0.114,
      p90_error: 0.498,
    }
    kind: cpu
    # Taking over from a node on the host, or handing over to one, is a trip through Python. Images
    # change layout.
    in: 0 + 8.32e-06 * (1 if op(t) != "" else 0) + 0 * bytes(t) + 5.91e-10 * (size(t) if rank(t) > 3 else 0)
    out: 0 + 2.62e-05 * (0 if is_output(t) else 1) + 1.22e-10 * bytes(t) + 0 * (size(t) if rank(t) > 3 else 0)

ops:
  Product: [MatMul, Gemm, Einsum]
  Recurrent: [LSTM, GRU, RNN]
  Control: [If, Loop, Scan]
  Trees: [ai.onnx.ml.TreeEnsembleClassifier, ai.onnx.ml.TreeEnsembleRegressor]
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
    cost: 3.26e-07 + 1.92e-11 * operations(y) + 1.2e-10 * outer_traffic(y)

  - name: native-conv-3x3-int8
    match: y = ConvInteger(_, any[_, _, 3, 3] _, _?, _?, pads=_, auto_pad=_)
    where: native(y)
    place: native
    cost: 0 + 2.68e-12 * operations(y) + 4.15e-10 * outer_traffic(y)

  - name: native-conv-int8
    match: y = ConvInteger(*_, **_)
    where: native(y)
    place: native
    cost: 2.51e-07 + 1.02e-11 * operations(y) + 8.11e-11 * outer_traffic(y)

  - name: native-depthwise-float
    match: y = Conv(_, any[_, 1, ...] _, _?, **_)
    where: native(y)
    place: native
    cost: 4.26e-07 + 1.52e-11 * operations(y) + 1.37e-11 * outer_traffic(y)

  - name: native-conv-3x3-float
    match: y = Conv(_, any[_, _, 3, 3] _, _?, pads=_, auto_pad=_)
    where: native(y)
    place: native
    cost: 0 + 4.61e-12 * operations(y) + 1.44e-10 * outer_traffic(y)

  - name: native-conv-float
    match: y = Conv(*_, **_)
    where: native(y)
    place: native
    cost: 4.59e-07 + 1.21e-11 * operations(y) + 8.31e-12 * outer_traffic(y)

  - name: native-conv-transpose
    match: y = ConvTranspose(*_, **_)
    where: native(y)
    place: native
    cost: 2.9e-08 + 0 * operations(y) + 8.08e-10 * outer_traffic(y)

  - name: native-matmul-int8
    match: y = MatMulInteger(*_)
    where: native(y)
    place: native
    cost: 2.51e-07 + 9.71e-12 * operations(y) + 4.55e-11 * outer_traffic(y)

  - name: native-matmul-float
    match: y = Product(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 8.77e-12 * operations(y) + 7.94e-11 * outer_traffic(y)

  - name: native-matmul-blocks
    match: y = com.microsoft.MatMulNBits(*_, **_)
    where: native(y)
    place: native
    cost: 1.06e-06 + 1.12e-11 * operations(y) + 6.59e-11 * outer_traffic(y)

  - name: native-attention
    match: y = Attention(*_, **_)
    where: native(y)
    place: native
    cost: 1.21e-06 + 1.19e-11 * operations(y) + 4.76e-11 * outer_traffic(y)

  - name: native-softmax
    match: y = Softmaxes(*_, **_)
    where: native(y)
    place: native
    cost: 2.98e-07 + 4.67e-10 * operations(y)

  - name: native-normalise
    match: y = Normalise(*_, **_)
    where: native(y)
    place: native
    cost: 4.36e-07 + 3.6e-10 * operations(y)

  - name: native-pool
    match: y = Pool(*_, **_)
    where: native(y)
    place: native
    cost: 6.7e-07 + 0 * operations(y) + 9.15e-11 * outer_traffic(y)

  - name: native-reduce
    match: y = Reduce(*_, **_)
    where: native(y)
    place: native
    cost: 1.78e-07 + 1.76e-10 * operations(y)

  - name: native-dynamic-quantize
    match: y = DynamicQuantizeLinear(_)
    where: native(y)
    place: native
    cost: 2.28e-07 + 3.35e-10 * operations(y)

  - name: native-curve
    match: y = Curve(*_, **_)
    where: native(y)
    place: native
    cost: 1.04e-07 + 5.39e-10 * operations(y) + 0 * outer_traffic(y)

  - name: native-arithmetic
    match: y = Arithmetic(*_, **_) | Quantize(*_, **_)
    where: native(y)
    place: native
    cost: 5.14e-08 + 0 * operations(y) + 9.3e-12 * outer_traffic(y)

  - name: native-sweep
    match: y = Sweep(*_, **_)
    where: native(y)
    place: native
    cost: 2.06e-07 + 2.04e-09 * operations(y)

  - name: native-pick
    match: y = Pick(*_, **_)
    where: native(y)
    place: native
    cost: 0 + 1.25e-09 * operations(y)

  - name: native-put
    match: y = Put(*_, **_)
    where: native(y)
    place: native
    cost: 2.5e-07 + 0 * operations(y)

  - name: native-view
    match: y = View(*_, **_)
    where: native(y)
    place: native
    cost: 2.04e-07

  - name: native-transpose
    match: y = Transpose(_, **_)
    where: native(y)
    place: native
    cost: 0 + 2.41e-10 * operations(y)

  - name: native-copy
    match: y = Copy(*_, **_)
    where: native(y)
    place: native
    cost: 6.63e-07 + 0 * outer_traffic(y)

  - name: native-other
    match: y = Any(*_, **_)
    where: native(y)
    place: native
    cost: 2.69e-07 + 6.74e-11 * outer_traffic(y)

  - name: host-depthwise-int8
    match: y = ConvInteger(_, any[_, 1, ...] _, _?, _?, **_)
    place: host
    cost: 1.9e-05 + 1.67e-09 * operations(y)

  - name: host-conv-1x1-int8
    match: y = ConvInteger(_, any[_, _, 1, 1] _ | any[_, _, 1] _, _?, _?, **_)
    place: host
    cost: 2.54e-06 + 6.53e-11 * operations(y) + 1.3e-09 * traffic(y)

  - name: host-conv-int8
    match: y = ConvInteger(*_, **_)
    place: host
    cost: 1.06e-05 + 7.79e-11 * operations(y) + 7.42e-10 * (operations(y) / max(shape(y)[1], 1))

  - name: host-depthwise-1d
    match: y = Conv(_, any[_, 1, _] _, _?, **_)
    place: host
    cost: 5.26e-06 + 9.24e-11 * operations(y)

  - name: host-conv-1d
    match: y = Conv(_, any[_, _, _] _, _?, **_)
    place: host
    cost: 3.57e-06 + 2.14e-12 * operations(y) + 2.72e-10 * traffic(y) + 7.72e-10 * (operations(y) / max(shape(y)[1], 1))

  - name: host-depthwise-float
    match: y = Conv(_, any[_, 1, ...] _, _?, **_)
    place: host
    cost: 2.5e-06 + 2.13e-11 * operations(y)

  - name: host-conv-1x1-float
    match: y = Conv(_, any[_, _, 1, 1] _, _?, **_)
    place: host
    cost: 1.75e-06 + 1.05e-11 * operations(y) + 1.43e-11 * traffic(y)

  - name: host-conv-float
    match: y = Conv(*_, **_)
    place: host
    cost: 4.64e-06 + 1.21e-11 * operations(y) + 0 * (operations(y) / max(shape(y)[1], 1))

  - name: host-conv-transpose
    match: y = ConvTranspose(*_, **_)
    place: host
    cost: 5.56e-06 + 0 * operations(y) + 1.13e-09 * traffic(y)

  - name: host-matmul-int8
    match: y = MatMulInteger(*_)
    place: host
    cost: 6.57e-07 + 1.17e-11 * operations(y) + 4.62e-11 * traffic(y)

  - name: host-matmul-float
    match: y = Product(*_, **_)
    place: host
    cost: 4.8e-07 + 9.6e-12 * operations(y) + 6.36e-11 * traffic(y)

  - name: host-matmul-blocks
    match: y = com.microsoft.MatMulNBits(*_, **_)
    place: host
    cost: 3.58e-06 + 1.33e-11 * operations(y) + 2.1e-10 * traffic(y)

  - name: host-attention
    match: y = Attention(*_, **_)
    place: host
    cost: 6.18e-06 + 1.41e-11 * operations(y) + 9.33e-11 * traffic(y)

  - name: host-recurrent
    match: y = Recurrent(x, w, r, *_, **_)
    let:
      steps: shape(x)[0] if rank(x) == 3 else 1
      gates: steps * shape(x)[1] * shape(r)[0] * shape(r)[1] if rank(x) == 3 and rank(r) == 3 else 0
    place: host
    # Each step reads the recurrent weights again, and computes the gates of each row.
    cost: 9.75e-06 + 1.34e-11 * operations(y) + 1.99e-11 * (steps * bytes(r)) + 2.56e-09 * gates + 9.79e-11 * bytes(w)

  - name: host-control
    match: y = Control(*_, **_)
    place: host
    cost: 1.1e-05 + 7.88e-07 * nodes_run(y) + 1.08e-11 * operations(y) + 1.79e-11 * traffic(y)

  - name: host-trees
    match: y, *_ = Trees(x, nodes_treeids=owners, **_)
    let:
      trees: max([0, *owners]) + 1
      rows: max([1, *shape(x)[:-1]])
    place: host
    cost: 1.23e-07 + 8.97e-09 * (rows * trees * log2(len(owners) / trees + 1))

  - name: host-maps
    match: y = ai.onnx.ml.ZipMap(x, **_)
    place: host
    cost: 0 + 6.93e-08 * size(x)

  - name: host-top-k
    match: y, _ = TopK(x, _, **_)
    place: host
    cost: 5.32e-06 + 3.16e-09 * size(x) + 1.48e-07 * size(y)

  - name: host-softmax
    match: y = Softmaxes(*_, **_)
    place: host
    cost: 1.33e-06 + 6.98e-10 * operations(y)

  - name: host-normalise
    match: y = Normalise(*_, **_)
    place: host
    cost: 1.21e-06 + 1.17e-09 * operations(y)

  - name: host-pool
    match: y = Pool(*_, **_)
    place: host
    cost: 3.15e-06 + 7.43e-11 * operations(y)

  - name: host-reduce
    match: y = Reduce(*_, **_)
    place: host
    cost: 1.13e-06 + 2.97e-10 * operations(y)

  - name: host-dynamic-quantize
    match: y = DynamicQuantizeLinear(_)
    place: host
    cost: 4.78e-07 + 0 * operations(y)

  - name: host-quantize
    match: y = Quantize(*_, **_)
    place: host
    cost: 3.32e-06 + 8.45e-10 * operations(y)

  - name: host-curve
    match: y = Curve(*_, **_)
    place: host
    cost: 9.51e-07 + 9.71e-10 * operations(y)

  - name: host-arithmetic
    match: y = Arithmetic(*_, **_)
    place: host
    cost: 7.42e-07 + 3.03e-11 * traffic(y)

  - name: host-sweep
    match: y = Sweep(*_, **_)
    place: host
    cost: 1.04e-06 + 3.81e-09 * operations(y)

  - name: host-pick
    match: y = Pick(*_, **_)
    place: host
    cost: 6.36e-07 + 1.94e-09 * operations(y)

  - name: host-put
    match: y = Put(*_, **_)
    place: host
    cost: 1.34e-06 + 1.06e-08 * operations(y)

  - name: host-view
    match: y = View(*_, **_)
    place: host
    cost: 2.29e-06

  - name: host-transpose
    match: y = Transpose(_, **_)
    place: host
    cost: 0 + 6e-10 * operations(y)

  - name: host-copy
    match: y = Copy(*_, **_)
    place: host
    cost: 0 + 6.25e-11 * traffic(y)

  - name: host-other
    match: y = Any(*_, **_)
    place: host
    cost: 4.43e-07 + 5.07e-11 * traffic(y)
