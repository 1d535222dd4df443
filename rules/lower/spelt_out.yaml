# Ops that have no kernel of their own, written in ops that have one. Where no rule here applies, the
# op runs on the host as it came.
version: 1
phase: lower
ops:
  Norm: [ReduceL1, ReduceL2, ReduceSumSquare]
  Total: [Norm, ReduceSum, ReduceMean, ReduceProd]
  Extreme: [ReduceMax, ReduceMin]
  Summed: [Norm, ReduceLogSum]
  SpeltOut: [Gemm, Summed, ReduceLogSumExp, Hardmax, LpPool, GlobalLpPool, LRN, GroupNormalization]
rules:
  - name: fuse-to-spell-out
    doc: An op that stands alone is fused before it is spelt out, so that it stays one dispatch.
    phase: late
    match: |
      SpeltOut(float x, *_, **_) | Summed(double x, _?, **_)
      | Total(int32 x, _?, **_) | Extreme(bool x, _?, **_)
    where:
      - op(x) != "DequantizeLinear"  # an integer product is made from both
      - not known(elements(x))
    fuse: _
    equivalence: rounding

  - name: lower-float-gemm
    doc: A Gemm is a matrix product, with its scales and its addend as the tail.
    match: Gemm(a, float b, c?, alpha=alpha, beta=beta, transA=ta, transB=tb)
    where: not known(rank(a) + rank(b)) or rank(a) == rank(b) == 2
    rewrite: |
      product = MatMul(Transpose(a, perm=[1, 0]) if ta else a, Transpose(b, perm=[1, 0]) if tb else b)
      y = product if alpha == 1 else Mul(product, alpha)
      Add(y, c if beta == 1 else Mul(c, beta)) if present(c) and beta != 0 else y
    equivalence: rounding

  - name: lower-norm
    doc: A reduction to a norm is a sum of magnitudes or of squares.
    match: y = Norm(float x | double x, axes?, **attrs)
    rewrite: |
      total = ReduceSum(Abs(x) if op(y) == "ReduceL1" else Mul(x, x), axes, **attrs)
      Sqrt(total) if op(y) == "ReduceL2" else total
    equivalence: rounding

  - name: lower-log-sum
    doc: ReduceLogSum is the logarithm of a sum.
    match: ReduceLogSum(float x | double x, axes?, **attrs)
    rewrite: Log(ReduceSum(x, axes, **attrs))
    equivalence: rounding

  - name: lower-log-sum-exp
    doc: ReduceLogSumExp sums powers relative to the largest, so that none overflows.
    match: ReduceLogSumExp(float x, axes?, keepdims=keep, **attrs)
    rewrite: |
      top = Clip(ReduceMax(x, axes, **attrs), lowest(float), highest(float))
      rest = Log(ReduceSum(Exp(Sub(x, top)), axes, keepdims=keep, **attrs))
      Add(rest, top if keep else ReduceSum(top, axes, keepdims=0, **attrs))
    equivalence: rounding

  - name: lower-int32-reduction
    doc: ONNX Runtime reduces int32 in doubles, and saturates the result.
    match: Total(int32 x, axes?, **attrs)
    where:
      - not known(elements(x))  # arithmetic on shapes stays readable
      - opset(x) >= 12  # before that, it lacks some of these kernels for doubles
    rewrite: |
      wide = Total(Cast(x, to=double), axes, **attrs)
      Cast(Min(Max(wide, lowest(int32)), highest(int32)), to=int32)

  - name: lower-any-and-all
    doc: The extreme of booleans is that of bytes.
    match: Extreme(bool x, axes?, **attrs)
    rewrite: Cast(Extreme(Cast(x, to=uint8), axes, **attrs), to=bool)

  - name: lower-hardmax
    doc: Hardmax is 1 at the position that ArgMax gives.
    match: Hardmax(float x, axis=axis)
    where: 0 < shape(x)[axis] <= 65536
    rewrite: Cast(Equal(ArgMax(x, axis=axis), along(range(shape(x)[axis]), axis, rank(x))), to=float)
    equivalence: rounding  # the two ops differ on a NaN

  - name: lower-lp-pool
    doc: LpPool is the root of a window's mean power times its size.
    match: LpPool(float x, p=p, kernel_shape=kernel, **attrs)
    where: p >= 1 and attrs["ceil_mode"] == 0  # a mean leaves out what overhangs the padding
    rewrite: |
      mean = AveragePool(Pow(Abs(x), float(p)), kernel_shape=kernel, count_include_pad=1, **attrs)
      Pow(Mul(mean, prod(kernel)), 1 / p)
    equivalence: rounding

  - name: lower-global-lp-pool
    doc: GlobalLpPool is the root of a sum of powers.
    match: GlobalLpPool(float x, p=p)
    where: p >= 1 and rank(x) > 2
    rewrite: Pow(ReduceSum(Pow(Abs(x), float(p)), range(2, rank(x))), 1 / p)
    equivalence: rounding

  - name: lower-lrn
    doc: LRN sums the squares of neighbouring channels as shifted slices, in whatever layout they lie.
    match: LRN(float[_, C, _, _] x, size=n, alpha=alpha, beta=beta, bias=bias)
    where: n % 2 == 1 and 0 < n < 64 and min(alpha, beta, bias) > 0 and C > 0
    rewrite: |
      squares = Pad(Mul(x, x), [0, n // 2, 0, 0] * 2)
      total = Sum(*[Slice(squares, [i], [i + C], [1]) for i in range(n)])
      Mul(x, Exp(Mul(Log(Add(Mul(total, alpha / n), bias)), -beta)))
    equivalence: rounding

  - name: lower-float-range
    doc: Floats that count from 0 are whole numbers, whose count a kernel's result can tell.
    match: Range(0, float[] limit, 1)
    where: not static(limit)
    rewrite: Cast(Range(cast(0, int64), Cast(Ceil(limit), to=int64), cast(1, int64)), to=float)

  - name: lower-trilu
    doc: Trilu keeps the elements whose column less their row lies on one side of k.
    match: Trilu(x, k?, upper=upper)
    where:
      - dtype(x) in [float, int32, int64, bool]
      - rank(x) >= 2 and rank(default(k, 0)) <= 1
    let:
      first: cast(0, int64)
      step: cast(1, int64)
    rewrite: |
      rows = Range(first, Gather(Shape(x), cast(rank(x) - 2, int64)), step)
      columns = Range(first, Gather(Shape(x), cast(rank(x) - 1, int64)), step)
      diagonal = Sub(columns, Unsqueeze(rows, [1]))
      kept = GreaterOrEqual(diagonal, default(k, 0)) if upper else LessOrEqual(diagonal, default(k, 0))
      And(kept, x) if dtype(x) == bool else Where(kept, x, 0)

  - name: lower-group-norm
    doc: GroupNormalization is an instance normalisation of the groups, with a scale and a bias after it.
    match: GroupNormalization(float[_, C, _, ...] x, gamma, beta, num_groups=G, epsilon=eps, stash_type=_)
    where:
      - C > 0 and not same(size(x), 0)
      - not same(gamma, beta)  # one value as both can cancel, which then shows the product's rounding
    let:
      column: "[C] + [1] * (rank(x) - 2)"
    rewrite: |
      groups = Reshape(x, [0, G, prod(shape(x)[1:]) // G if static(shape(x)[1:]) else -1])
      normalised = InstanceNormalization(groups, [1.0] * G, [0.0] * G, epsilon=eps)
      Add(Mul(Reshape(normalised, Shape(x)), Reshape(gamma, column)), Reshape(beta, column))
    equivalence: rounding
