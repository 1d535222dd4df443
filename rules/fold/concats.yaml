version: 1
rules:
  - name: concat-chain
    doc: Merge a Concat into the Concat along the same axis that alone reads it.
    match: Concat(*before, inner = Concat(*parts, axis=a), *after, axis=b)
    where:
      - a == b or abs(a - b) == rank(inner)
      - readers(inner) == 1
      - len(inputs(inner)) < 64  # or a long chain would take quadratic time
    rewrite: Concat(*before, *parts, *after, axis=a)

  - name: concat-empty
    doc: Drop the inputs of a Concat that add nothing along its axis.
    match: Concat(*parts, axis=a)
    let:
      kept: "[x for x in parts if not (known(shape(x)) and same(shape(x)[a], 0))]"
    where: 0 < len(kept) < len(parts)
    rewrite: Concat(*kept, axis=a)

  - name: concat-of-split
    doc: Replace all the parts of a Split, joined again in order, by its input.
    match: |
      *parts = Split(x, _?, axis=a, num_outputs=_)
      Concat(*before, *parts, *after, axis=a)
    rewrite: Concat(*before, x, *after, axis=a) if len(before + after) else x

  - name: concat-of-slices
    doc: Merge neighbouring inputs of a Concat that are neighbouring Slices of one value.
    match: |
      left = Slice(x, const any[1] start, const any[1] middle, const any[1] axes, 1?)
      right = Slice(x, middle, const any[1] end, axes, 1?)
      Concat(*before, left, right, *after, axis=a)
    where:
      - int(axes) % rank(x) == a % rank(x)
      - 0 <= start <= middle <= end
    rewrite: Concat(*before, Slice(x, start, end, axes), *after, axis=a)

  - name: concat-of-gathers
    doc: Merge neighbouring inputs of a Concat that are Gathers from one vector.
    match: |
      left = Gather(any[_] x, const any[_] i)
      right = Gather(x, const any[_] j)
      Concat(*before, left, right, *after, axis=0)
    where: len(before + after) == 0 or readers(left) == 1 or readers(right) == 1
    rewrite: Concat(*before, Gather(x, [*i, *j]), *after, axis=0)

  - name: where-joined-sizes
    doc: Join the sizes that a Where would choose, as when PyTorch replaces each -1 of a shape by 1.
    match: Where(const any[N] c, const int64[N] chosen, joined = Concat(*parts, axis=0))
    where: shape(joined) == [N] and 0 < N <= 64 and readers(joined) == 1
    let:
      entries: "[x if len(x) == 1 else x[i:i + 1] for x in parts for i in range(len(x))]"
    rewrite: Concat(*[chosen[i:i + 1] if c[i] else entries[i] for i in range(N)], axis=0)

  - name: stack-reshaped
    doc: Join values along an axis that they have, in place of stacking them on a new one before it.
    match: y = Concat(Unsqueeze(x, const any[1] axes), Unsqueeze(_, axes), *rest, axis=a)
    let:
      axis: a % rank(y)
    where:
      - int(axes) % rank(y) == axis < rank(x)
      - all(op(part) == "Unsqueeze" and inputs(part)[1] == axes for part in rest)
    when:
      - all(readers(part) == 1 for part in inputs(y))
    rewrite: |
      joined = Concat(*[inputs(part)[0] for part in inputs(y)], axis=axis)
      Reshape(joined, reshaping(joined, y))
