version: 1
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
