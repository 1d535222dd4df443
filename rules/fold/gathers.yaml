version: 1
expressions:
  # The sizes of `x` that tuples of indices choose from, and the position in them of each tuple.
  indexed(i, x): shape(x)[:shape(i)[-1]]
  places(i, sizes): reshape(i % sizes, [-1, len(sizes)]) @ [prod(sizes[axis + 1:]) for axis in range(len(sizes))]
  all_in_order(i, x): |
    prod(shape(i)[:-1]) == prod(indexed(i, x)) and all(places(i, indexed(i, x)) == range(prod(indexed(i, x))))
  in_place(i, x, axis): shape(i) == shape(x) and all(i % shape(x)[axis] == along(range(shape(x)[axis]), axis, rank(x)))
rules:
  - name: gather-everything
    doc: Turn a Gather that takes every entry in order into a Reshape.
    match: y = Gather(x, const indices, axis=a)
    where:
      - size(indices) == shape(x)[a]
      - all(reshape(indices, [-1]) == range(size(indices)))
    rewrite: x if rank(indices) == 1 else Reshape(x, reshaping(x, y))

  - name: gather-reshaped
    doc: Reshape the constant indices of a Gather from a vector in place of its result.
    match: |
      picked = Gather(any[_] x, const indices)
      y = Unsqueeze(picked, _) | Squeeze(picked, _?) | Reshape(picked, _, allowzero=_)
    rewrite: Gather(x, reshape(indices, shape(y)))

  - name: gather-chain
    doc: Merge two Gathers along one axis with constant indices.
    match: Gather(Gather(x, const any[_] first, axis=a), const second, axis=a)
    rewrite: Gather(x, first[second], axis=a)

  - name: gather-from-concat
    doc: Take one entry of a Concat from the input that holds it.
    match: Gather(Concat(*before, x, *_, axis=a), const i, axis=a)
    let:
      offset: sum([shape(part)[a] for part in before])
    where: offset <= i < offset + shape(x)[a]
    rewrite: Gather(x, i - offset, axis=a)

  - name: gather-joined-sizes
    doc: Join single sizes and constants in the order in which a Gather would pick them.
    match: |
      joined = Concat(*parts, axis=0)
      Gather(int64[_] joined, const any[_] indices)
    where: readers(joined) == 1 and len(joined) <= 64 and 1 < len(indices) <= 64
    let:
      entries: "[x if len(x) == 1 else x[i:i + 1] for x in parts for i in range(len(x))]"
    rewrite: Concat(*[entries[i] for i in indices], axis=0)

  - name: gather-nd-everything
    doc: Turn a GatherND that takes every entry in order into a Reshape.
    match: y = GatherND(x, const indices)
    where: all_in_order(indices, x)
    rewrite: Reshape(x, reshaping(x, y))
    examples:
      match:
        - |
          g (float[2, 2, N] x) => (float[4, N] y) <int64[4, 2] i = {0, 0, 0, 1, 1, 0, -1, -1}> { y = GatherND(x, i) }
        - |
          g (float[2, 1, 3] x) => (float[1, 2, 3] y) <int64[1, 2, 2] i = {0, 0, 1, 0}> { y = GatherND(x, i) }

  - name: gather-elements-everything
    doc: Remove a GatherElements that takes every entry in order.
    match: GatherElements(x, const indices, axis=a)
    where: in_place(indices, x, a)
    rewrite: x

  - name: scatter-everything
    doc: Replace a scatter that writes every entry in order by its updates, or by the op that joins them.
    match: |
      y = ScatterND(x, const indices, updates, reduction=how) | ScatterElements(x, const indices, updates, axis=a, reduction=how)
    where:
      - all_in_order(indices, x) if op(y) == "ScatterND" else in_place(indices, x, a)
      - how == "none" or how in ["add", "mul"] and dtype(x) in [float, double, int32, int64]
    rewrite: |
      whole = updates if same(shape(updates), shape(x)) else Reshape(updates, reshaping(updates, x))
      whole if how == "none" else Add(x, whole) if how == "add" else Mul(x, whole)
