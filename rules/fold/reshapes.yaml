# Ops that change the shape and keep the elements in order.
version: 1
patterns:
  reshaped(x): Reshape(x, _, allowzero=_) | Flatten(x, axis=_) | Squeeze(x, _?) | Unsqueeze(x, _)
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

  - name: reshape-constant-shape
    doc: Give a Reshape a constant in place of a computed shape, with 0 or -1 for dynamic sizes.
    match: y = Reshape(x, s, allowzero=_)
    where: not static(s)
    rewrite: Reshape(x, reshaping(x, y))

  - name: gather-everything
    doc: Turn a Gather that takes every entry in order into a Reshape.
    match: y = Gather(x, const indices, axis=a)
    where:
      - size(indices) == shape(x)[a]
      - all(reshape(indices, [-1]) == range(size(indices)))
    rewrite: x if rank(indices) == 1 else Reshape(x, reshaping(x, y))
