# Reductions that ONNX has one op for. ONNX Runtime computes some of those less exactly in float16.
version: 1
import: [prelude]
ops:
  Chained: [ReduceSum, ReduceMean, ReduceMax, ReduceMin]
patterns:
  wide(x): float x | double x
rules:
  - name: reduce-sum-square
    doc: Recognise ReduceSumSquare.
    match: ReduceSum(s = square(wide(x)), const axes?, keepdims=keep)
    where: shape(s) == shape(x) or op(s) == "Mul" or rank(inputs(s)[1]) == 0
    when: readers(s) == 1
    rewrite: ReduceSumSquare(x, axes, keepdims=keep)
    equivalence: rounding

  - name: reduce-l2
    doc: Recognise ReduceL2.
    match: |
      total = ReduceSumSquare(wide(x), axes?, keepdims=keep)
      Sqrt(total) | Pow(total, (half = 0.5))
    where: not present(half) or fits(half, total)
    when: readers(total) == 1
    rewrite: ReduceL2(x, axes, keepdims=keep)
    equivalence: rounding

  - name: reduce-l1
    doc: Recognise ReduceL1.
    match: ReduceSum(s = Abs(wide(x)), const axes?, keepdims=keep)
    when: readers(s) == 1
    rewrite: ReduceL1(x, axes, keepdims=keep)
    equivalence: rounding

  - name: reduce-log-sum
    doc: Recognise ReduceLogSum and ReduceLogSumExp.
    match: |
      powers = Exp(wide(z))
      Log(total = ReduceSum(powers | wide(x), const axes?, keepdims=keep))
    when: readers(total) == 1
    rewrite: ReduceLogSumExp(z, axes, keepdims=keep) if present(z) else ReduceLogSum(x, axes, keepdims=keep)
    equivalence: rounding

  - name: reduce-mean
    doc: Recognise ReduceMean, a sum divided by the number of its terms.
    match: y = scaled(total = ReduceSum(wide(x), const axes, keepdims=keep), const any[] c)
    let:
      terms: prod([shape(x)[axis] for axis in axes])
    where: size(axes) > 0 and terms > 0 and c == (terms if op(y) == "Div" else 1 / terms)
    when: readers(total) == 1
    rewrite: ReduceMean(x, axes, keepdims=keep)
    equivalence: rounding

  - name: reduce-chain
    doc: Merge two reductions of one kind.
    match: Chained(inner = Chained(wide(x), const first, keepdims=keep), const second, keepdims=keep)
    let:
      over: from_front(first, rank(x))
      left: "[axis for axis in range(rank(x)) if keep or axis not in over]"
    where: size(first) > 0 and size(second) > 0 and not same(size(x), 0)
    when: readers(inner) == 1
    rewrite: Chained(x, sorted(unique(over + [left[axis] for axis in second])), keepdims=keep)
    equivalence: rounding

  - name: softmax
    doc: Recognise Softmax spelt with Exp and a sum, with its largest value taken off or not.
    match: |
      powers = Exp(Sub(float x, ReduceMax(x, axes)) | float x)
      Div(powers, ReduceSum(powers, const any[1] axes))
    rewrite: Softmax(x, axis=int(axes))
    equivalence: rounding

  - name: log-softmax
    doc: Recognise LogSoftmax, the logarithm of a Softmax or a value less its ReduceLogSumExp.
    match: Log(Softmax(x, axis=a)) | Sub(x, ReduceLogSumExp(float x, const any[1] axes))
    rewrite: LogSoftmax(x, axis=a if present(a) else int(axes))
    equivalence: rounding

  - name: exp-of-log-softmax
    doc: Recognise Softmax, the Exp of a LogSoftmax.
    match: Exp(LogSoftmax(x, axis=a))
    rewrite: Softmax(x, axis=a)
    equivalence: rounding
