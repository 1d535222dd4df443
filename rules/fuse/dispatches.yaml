# A dispatch is one anchor with the elementwise work around it. Quantize and dequantize stay in the
# bodies as they are, so the result is as fast in other runtimes as the original.
version: 1
ops:
  Unary: [
    Relu, LeakyRelu, ThresholdedRelu, Elu, Selu, Celu, Gelu, Mish, Swish, HardSwish, HardSigmoid,
    Sigmoid, Tanh, Softplus, Softsign, Shrink, Erf, Exp, Log, Sqrt, Reciprocal, Neg, Abs, Sign,
    Floor, Ceil, Round, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh,
    Not, BitwiseNot, IsNaN, IsInf, Cast,
  ]
  Binary: [
    Add, Sub, Mul, Div, Pow, Mod, PRelu, Max, Min, Sum, Mean,
    Equal, Less, LessOrEqual, Greater, GreaterOrEqual,
    And, Or, Xor, BitwiseAnd, BitwiseOr, BitwiseXor, BitShift,
  ]
  Variadic: [Max, Min, Sum, Mean]
  # The inputs after the first are parameters.
  Parametric: [Clip, QuantizeLinear]
  Pool: [MaxPool, AveragePool, GlobalAveragePool, GlobalMaxPool]
  Reduce: [
    ReduceMean, ReduceSum, ReduceMax, ReduceMin, ReduceProd, ReduceL1, ReduceL2, ReduceSumSquare,
  ]
  Normalise: [Softmax, LogSoftmax, LayerNormalization, RMSNormalization]
  # What a cheap producer can join: fused nodes, and ops that stand alone for want of a tail.
  Consumer: [rewrite.Any, Unary, Binary, Where, Parametric, Pool, Reduce, Conv, Concat]

patterns:
  operand: DequantizeLinear(_, _, _?, **_) | _
  # Dynamic quantization multiplies its run-time scale by the weights' scales.
  side: operand | Mul(any[] _, const _)

  # Elementwise work that depends on `a`. It never ends in a dequantize, which its reader takes.
  tail(a): |
    a
    | Unary(held(a), **_)
    | Parametric(held(a), _?, _?, **_)
    | Binary(held(a), held(a) | side, **_)
    | Binary(side, held(a), **_)
    | Variadic(*_, held(a), *_)
    | Where(held(a), held(a) | side, held(a) | side)
    | Where(side, held(a), held(a) | side)
    | Where(side, side, held(a))
  held(a): tail(a) | DequantizeLinear(tail(a), _, _?, **_)

  chain: |
    Unary(link, **_)
    | Parametric(link, _?, _?, **_)
    | Binary(link, link, **_)
    | Variadic(link, link, link, *_)
    | Where(link, link, link)
  link: chain | DequantizeLinear(chain | _, _, _?, **_) | _

  fill: ConstantOfShape(_, **_) | Expand(any[] _ | any[1] _ | any[1, 1] _, _)

rules:
  - name: fuse-conv
    doc: A float or int8 convolution with its elementwise tail.
    match: |
      tail((c = Conv(operand, operand, operand?, **_)
              | ConvTranspose(operand, operand, operand?, **_)
              | ConvInteger(_, _, _?, _?, **_)
              | QLinearConv(_, _, _, _, _, _, _, _, _?, **_)))
    where: matched() > 1
    fuse: ConvTail
    equivalence: rounding

  - name: fuse-matmul
    doc: A float, int8 or dynamically quantized matrix product with its elementwise tail.
    match: |
      tail((m = MatMul(operand, operand)
              | Gemm(operand, operand, operand?, **_)
              | MatMulInteger(_, _, _?, _?)
              | com.microsoft.MatMulNBits(_, _, _, _?, none, _?, **_)
              | QLinearMatMul(_, _, _, _, _, _, _, _)))
    where: matched() > 1
    fuse: MatMulTail
    equivalence: rounding

  - name: fuse-weighted-sum
    doc: A quantized softmax with the product that reads it, whose sums it bounds at any length.
    match: |
      p = Softmax(operand, **_)
      rounded = DequantizeLinear(QuantizeLinear(p, _, _?, **_), _, _?, **_)
      weights = QuantizeLinear(p | Where(IsNaN(rounded), 0, rounded), _, _?, **_)
      tail((m = MatMul(DequantizeLinear(weights, _, _?, **_), DequantizeLinear(_, _, _?, **_))))
    fuse: MatMulTail
    equivalence: rounding

  - name: fuse-normalise
    doc: A softmax or a layer or RMS norm, with the elementwise work before and after it.
    match: tail((n = Normalise(link, operand?, operand?, **_)))
    where: matched() > 1
    fuse: NormaliseTail
    equivalence: rounding

  - name: fuse-pool
    doc: A pool, on quantized data too, with its elementwise tail.
    match: tail((p = Pool(operand, **_)))
    where: matched() > 1
    fuse: PoolTail
    equivalence: rounding

  - name: fuse-reduce
    doc: A reduction, with the elementwise work before and after it.
    match: tail((r = Reduce(link, const _?, **_)))
    where: matched() > 1
    fuse: ReduceTail
    equivalence: rounding

  - name: fuse-elementwise
    doc: Elementwise ops that no anchor took, as one pass over the data.
    match: chain
    where: matched() > 1
    fuse: Elementwise
    equivalence: rounding

  - name: fuse-qlinear
    doc: A QLinear op with no tail is fused alone, so that its lowered form stays one dispatch.
    phase: late
    match: QLinearConv(_, _, _, _, _, _, _, _, _?, **_) | QLinearMatMul(_, _, _, _, _, _, _, _)
    fuse: _

  - name: quantize-joins-concat
    doc: A concatenation writes its quantized result at once.
    phase: late
    match: QuantizeLinear(Concat(*_, axis=_), _, _?, **_)
    fuse: ConcatTail

  - name: dequantize-joins-consumer
    doc: A fused node reads quantized data itself, which also lets a user's fusion be lowered.
    phase: late
    match: rewrite.Any(*_, DequantizeLinear(_, _, _?, **_), *_)
    fuse: _
    equivalence: rounding

  - name: dequantize-joins-producer
    doc: A dequantize that no reader took ends the dispatch that feeds it.
    phase: late
    match: DequantizeLinear(rewrite.Any(*_), _, _?, **_)
    fuse: _
    equivalence: rounding

  - name: fill-joins-consumer
    doc: A fill is computed where it is read, and never stored.
    phase: late
    match: Consumer(*_, fill, *_, **_)
    fuse: _
    equivalence: rounding

  - name: pad-joins-consumer
    doc: The border of a Pad that no op absorbed is filled by the dispatch that reads it.
    phase: late
    match: Consumer(*_, Pad(_, const _, _?, const _?, mode="constant"), *_, **_)
    fuse: _
    equivalence: rounding

  - name: fill-to-splat
    doc: A fill that stands alone is a splat, which the backend does as a plain memory fill.
    phase: late
    match: fill
    fuse: Splat
