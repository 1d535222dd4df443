# Transposes move towards the outputs, where they meet, merge and cancel. They stop at a Pow of
# integers, which ONNX Runtime overflows differently from one position in a tensor to the next.
version: 1
import: [prelude]
ops:
  Unary: [Abs, Cast, Ceil, Cos, Elu, Erf, Exp, Floor, Gelu, HardSigmoid, HardSwish, LeakyRelu, Log,
          Mish, Neg, Not, Reciprocal, Relu, Round, Selu, Sigmoid, Sign, Sin, Softplus, Softsign,
          Sqrt, Tanh]
  Gate: [Sigmoid, HardSigmoid]
  Binary: [Add, Sub, Mul, Div, Pow, Max, Min, Sum, PRelu, And, Or, Equal, Less, Greater]
  Reduce: [ReduceMean, ReduceSum, ReduceMax, ReduceMin, ReduceL1, ReduceL2]
  Normalise: [Softmax, LogSoftmax]
  Transposable: [transposable]
rules:
  - name: transpose-nothing
    doc: Remove a Transpose that keeps the order of the axes.
    match: Transpose(x, perm=p)
    where: p == sorted(p)
    rewrite: x

  - name: transpose-chain
    doc: Merge two Transposes.
    match: Transpose(Transpose(x, perm=p), perm=q)
    let:
      both: "[p[axis] for axis in q]"
    rewrite: x if both == sorted(both) else Transpose(x, perm=both)

  - name: transpose-reshaped
    doc: Merge a Reshape with a Transpose beside it that moves only axes of size 1.
    match: y = reshaped(Transpose(t = any x, perm=p)) | Transpose(t = reshaped(x), perm=p)
    let:
      moved: "[axis for axis in p if not same(shape(t)[axis], 1)]"
    where: moved == sorted(moved)
    rewrite: Reshape(x, reshaping(x, y))

  - name: transpose-between-reshapes
    doc: Swap the last two axes directly, in place of flattening the others and restoring them.
    match: |
      flat = Reshape(any[*batch, M, N] x, _, allowzero=_)
      y = Reshape(Transpose(any[_, M, N] flat, perm=[0, 2, 1]), _, allowzero=_)
    where: shape(y) == batch + [N, M]
    rewrite: Transpose(x, perm=range(len(batch)) + [len(batch) + 1, len(batch)])

  - name: transpose-between-computed-reshapes
    doc: Swap the last two axes of a batch of heads directly, where PyTorch flattens it by its shape.
    match: |
      flat = Reshape(any[B, H, M, N] x, s)
      Reshape(Transpose(flat, perm=[0, 2, 1]), t)
    # A size of 0 in `s` copies another, but the same size in `t` then makes the second Reshape fail.
    where: H > 0 and N > 0 and elements(s) == [-1, M, N] and elements(t) == [B, H, N, M]
    rewrite: Transpose(x, perm=[0, 1, 3, 2])
    examples:
      match:
        - |
          g (float[B, 2, M, 3] x) => (float[B, 2, 3, M] y) <int64[1] free = {-1}> {
            b = Shape<end = 2>(x)  m = Shape<start = 2, end = 3>(x)  n = Shape<start = 3>(x)
            s = Concat<axis = 0>(free, m, n)  t = Concat<axis = 0>(b, n, m)
            f = Reshape(x, s)  u = Transpose<perm = [0, 2, 1]>(f)  y = Reshape(u, t) }

  - name: transpose-past-unary
    doc: Move a Transpose past an elementwise op.
    match: Unary(Transpose(x, perm=p), **attrs)
    rewrite: Transpose(Unary(x, **attrs), perm=p)

  - name: transpose-past-clip
    doc: Move a Transpose past a Clip.
    match: Clip(Transpose(x, perm=p), low?, high?)
    rewrite: Transpose(Clip(x, low, high), perm=p)

  - name: transpose-past-gate
    doc: Move a Transpose past a value times its own sigmoid, as in SiLU.
    match: |
      t = Transpose(x, perm=p)
      Mul(t, Gate(t, **attrs))
    rewrite: Transpose(Mul(x, Gate(x, **attrs)), perm=p)

  - name: transpose-past-gelu
    doc: Move a Transpose past the part of a spelt-out GELU that reads its input twice.
    match: |
      t = Transpose(x, perm=p)
      inner = Div(t, const any[] a) | Mul(t, const any[] a)
      Mul(t | Mul(t, const any[] half), Add(Erf(inner), const any[] one))
    rewrite: |
      curve = Add(Erf(Div(x, a) if op(inner) == "Div" else Mul(x, a)), one)
      Transpose(Mul(Mul(x, half) if present(half) else x, curve), perm=p)

  - name: transpose-past-constant
    doc: Move a Transpose past an elementwise op with a constant, which is transposed back.
    match: |
      left = Transpose(x, perm=p)
      right = Transpose(x, perm=p)
      y = Binary(left, const c) | Binary(const c, right)
    where:
      - fits(c, default(left, right))
      - op(y) != "Pow" or dtype(y) in floating
    let:
      full: reshape(c, [1] * (len(p) - rank(c)) + shape(c))
      back: c if size(c) == 1 else transpose(full, argsort(p))
    rewrite: Transpose(Binary(x, back) if present(left) else Binary(back, x), perm=p)
    examples:
      reject:
        - |
          <ir_version: 10, opset_import: ["" : 18]>
          cube (int32[2, 1] x) => (int32[1, 2] y) <double c = {3}>
          { t = Transpose<perm = [1, 0]>(x)  y = Pow(t, c) }

  - name: transpose-past-binary
    doc: Move the same Transpose of both operands past an elementwise op.
    match: y = Binary(Transpose(a, perm=p), Transpose(b, perm=p))
    where:
      - fits(a, b) or fits(b, a)
      - op(y) != "Pow" or dtype(y) in floating
    rewrite: Transpose(Binary(a, b), perm=p)

  - name: transpose-past-concat
    doc: Move the same Transpose of two, three or four inputs past a Concat.
    match: |
      Concat(Transpose(a, perm=p), Transpose(b, perm=p), Transpose(c, perm=p)?, Transpose(d, perm=p)?, axis=axis)
    rewrite: Transpose(Concat(*[x for x in [a, b, c, d] if present(x)], axis=p[axis]), perm=p)

  - name: transpose-past-pad
    doc: Move a Transpose past a Pad.
    match: Pad(Transpose(x, perm=p), const pads, value?, mode=mode)
    let:
      back: argsort(p)
    rewrite: |
      padded = Pad(x, [pads[side + axis] for side in [0, len(p)] for axis in back], value, mode=mode)
      Transpose(padded, perm=p)

  - name: transpose-past-slice
    doc: Move a Transpose past a Slice, which leaves it less to move.
    match: Slice(Transpose(x, perm=p), const starts, const ends, const axes?, const steps?)
    let:
      moved: "[p[axis] for axis in default(axes, range(len(starts)))]"
    rewrite: Transpose(Slice(x, list(starts), list(ends), moved, list(default(steps, [1] * len(starts)))), perm=p)

  - name: transpose-past-resize
    doc: Move a Transpose past a Resize, if that then works on the last two axes.
    match: |
      Resize(Transpose(float x, perm=p), _?, const any[4] scales, mode=mode, nearest_mode=rounding, cubic_coeff_a=_,
             coordinate_transformation_mode=mapping)
    let:
      moved: scales[argsort(p)]
    where: all(moved[:2] == 1) and mode != "cubic" and mapping != "tf_crop_and_resize" and opset(x) >= 13
    rewrite: |
      resized = Resize(x, none, moved, mode=mode, nearest_mode=rounding, coordinate_transformation_mode=mapping)
      Transpose(resized, perm=p)
    equivalence: rounding

  - name: transpose-past-reduce
    doc: Move a Transpose past a reduction, which leaves it less to move.
    match: y = Reduce(Transpose(x, perm=p), const axes, keepdims=keep)
    where:
      - size(axes) > 0
      # ONNX Runtime sums integers as doubles, in an order that depends on the axes.
      - dtype(x) in floating or op(y) in ["ReduceMax", "ReduceMin"]
    let:
      over: "[p[axis] for axis in axes]"
      left: "[axis for axis in p if keep or axis not in over]"
    rewrite: |
      reduced = Reduce(x, sorted(over), keepdims=keep)
      reduced if left == sorted(left) else Transpose(reduced, perm=argsort(argsort(left)))
    equivalence: rounding

  - name: transpose-around-softmax
    doc: Run a softmax along the axis that it means, in place of transposing there and back.
    match: Transpose(Normalise(Transpose(x, perm=p), axis=a), perm=q)
    where: q == argsort(p)
    rewrite: Normalise(x, axis=p[a])
    equivalence: rounding

  # These also cancel a Transpose that has other readers, and so cannot move.
  - name: transpose-around-unary
    doc: Apply an elementwise op directly, in place of transposing there and back.
    match: Transpose(Unary(Transpose(x, perm=p), **attrs), perm=q)
    where: q == argsort(p)
    rewrite: Unary(x, **attrs)

  - name: transpose-around-binary
    doc: Transpose one operand of an elementwise op, in place of the other operand and the result.
    match: |
      left = Transpose(x, perm=p)
      inner = Binary(left, z) | Binary(z, Transpose(x, perm=p))
      Transpose(inner, perm=q)
    where:
      - q == argsort(p) and rank(z) == len(p) and readers(inner) == 1
      - op(inner) != "Pow" or dtype(inner) in floating
    rewrite: Binary(x, Transpose(z, perm=q)) if present(left) else Binary(Transpose(z, perm=q), x)

  - name: transpose-around-unsqueeze
    doc: Merge two Transposes with an Unsqueeze between them.
    match: Transpose(inner = Unsqueeze(Transpose(x, perm=p), const axes), perm=q)
    let:
      added: from_front(axes, len(q))
      kept: "[axis for axis in range(len(q)) if axis not in added]"
      both: "[axis if axis in added else kept[p[index(kept, axis)]] for axis in q]"
    where: readers(inner) == 1
    rewrite: Transpose(Unsqueeze(x, axes), perm=both)

  - name: transpose-around-squeeze
    doc: Merge two Transposes with a Squeeze between them.
    match: Transpose(inner = Squeeze(Transpose(x, perm=p), const axes), perm=q)
    let:
      dropped: "[p[axis] for axis in axes]"
      kept: argsort(argsort([axis for axis in p if axis not in dropped]))
    where: size(axes) > 0 and readers(inner) == 1
    rewrite: Transpose(Squeeze(x, sorted(dropped)), perm=[kept[axis] for axis in q])

  # The rules above take one step. These weigh all the ops nearby, with their branches and joins.
  - name: transposes-cancel-after
    doc: Let the ops after a Transpose work in the order of its input, if fewer Transposes are left.
    match: |
      *_ = Transposable(*_, t = Transpose(_, perm=p), *_, **_)
    when: transposes_saved(t, argsort(p)) > 0
    rewrite: reorder(t, argsort(p))
    equivalence: rounding

  - name: transposes-cancel-before
    doc: Let the ops before a Transpose work in the order of its result, if fewer Transposes are left.
    match: |
      *_, y, *_ = Transposable(*_, **_)
      Transpose(y, perm=p)
    when: transposes_saved(y, p) > 0
    rewrite: reorder(y, p)
    equivalence: rounding
