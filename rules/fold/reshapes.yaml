# Ops that change the shape and keep the elements in order.
version: 1
import: [prelude]
ops:
  Reduce: [ReduceMean, ReduceSum, ReduceMax, ReduceMin, ReduceProd, ReduceL1, ReduceL2]
  Unary: [Abs, Cast, Elu, Erf, Exp, Gelu, HardSigmoid, HardSwish, LeakyRelu, Log, Neg, Not, Relu,
          Sigmoid, Softplus, Sqrt, Tanh]
rules:
  - name: reshape-same-shape
    doc: Remove a Reshape, Flatten or Squeeze that leaves the shape as it is.
    match: y = reshaped(x)
    where: shape(y) == shape(x)
    rewrite: x

  - name: reshape-chain
    doc: Merge two of Reshape, Flatten, Squeeze and Unsqueeze into one Reshape.
    match: y = reshaped(reshaped(x))
    rewrite: x if same(shape(y), shape(x)) else Reshape(x, reshaping(x, y))

  - name: reshape-overrides
    doc: Skip a reshaping op before a Reshape that copies no size from it.
    match: Reshape(reshaped(x), s, allowzero=literal)
    where: literal or all(s != 0)
    rewrite: Reshape(x, s, allowzero=literal)

  - name: reshape-around-unary
    doc: Apply an elementwise op directly, in place of reshaping there and back.
    match: y = reshaped(Unary(reshaped(x), **attrs))
    where: shape(y) == shape(x)
    rewrite: Unary(x, **attrs)

  - name: reshape-constant-shape
    doc: Give a Reshape a constant in place of a computed shape, with 0 or -1 for dynamic sizes.
    match: y = Reshape(x, s, allowzero=_)
    where: not static(s)
    rewrite: Reshape(x, reshaping(x, y))

  - name: squeeze-undone
    doc: Remove an Unsqueeze and a Squeeze of the same axes, even where the shape is unknown.
    match: Squeeze(Unsqueeze(x, const axes), axes) | Unsqueeze(Squeeze(x, const axes), axes)
    where: size(axes) > 0
    rewrite: x

  - name: unsqueeze-chain
    doc: Merge two Unsqueezes.
    match: y = Unsqueeze(Unsqueeze(x, const first), const second)
    let:
      added: from_front(second, rank(y))
      kept: "[axis for axis in range(rank(y)) if axis not in added]"
    rewrite: Unsqueeze(x, sorted(added + [kept[axis] for axis in first]))

  - name: squeeze-chain
    doc: Merge two Squeezes.
    match: Squeeze(Squeeze(x, const first), const second)
    let:
      dropped: from_front(first, rank(x))
      kept: "[axis for axis in range(rank(x)) if axis not in dropped]"
    where: size(first) > 0 and size(second) > 0  # runtimes disagree on what no axes mean
    rewrite: Squeeze(x, sorted(dropped + [kept[axis] for axis in second]))

  - name: reduce-reshaped
    doc: Let a reduction keep or drop its axes in place of the op that does so after it.
    match: |
      reduced = Reduce(x, const axes, keepdims=keep)
      y = reshaped(reduced)
    let:
      over: from_front(axes, rank(x))
      kept: "[1 if axis in over else n for axis, n in enumerate(shape(x))]"
      dropped: "[n for axis, n in enumerate(shape(x)) if axis not in over]"
    where:
      - size(axes) > 0 and readers(reduced) == 1
      - shape(y) == (dropped if keep else kept)
    rewrite: Reduce(x, axes, keepdims=1 - keep)
