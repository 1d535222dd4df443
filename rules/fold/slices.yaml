version: 1
rules:
  - name: slice-everything
    doc: Remove a Slice that takes all of its input, in order.
    match: y = Slice(x, starts, ends, _?, 1?)
    where: shape(y) == shape(x) or all(starts == 0) and all(ends == highest(int64))
    rewrite: x

  - name: slice-other-axes
    doc: Merge two Slices along different axes.
    match: |
      inner = Slice(x, const s1, const e1, const a1?, const t1?)
      Slice(inner, const s2, const e2, const a2?, const t2?)
    let:
      axes: "[axis % rank(x) for axis in [*default(a1, range(len(s1))), *default(a2, range(len(s2)))]]"
      steps: "[*default(t1, [1] * len(s1)), *default(t2, [1] * len(s2))]"
    where: len(unique(axes)) == len(axes) and readers(inner) == 1
    rewrite: Slice(x, [*s1, *s2], [*e1, *e2], axes, steps)

  - name: slice-same-axis
    doc: Merge two forward Slices along one axis of known size.
    match: |
      inner = Slice(x, const any[1] s1, _, const any[1] a1, const t1?)
      y = Slice(inner, const any[1] s2, _, const any[1] a2, const t2?)
    let:
      axis: int(a1) % rank(x)
      outer_step: int(default(t1, 1))
      step: outer_step * int(default(t2, 1))
      first: max(int(s1) + shape(x)[axis], 0) if s1 < 0 else int(s1)
      skipped: max(int(s2) + shape(inner)[axis], 0) if s2 < 0 else int(s2)
      start: first + skipped * outer_step
    where:
      - int(a2) % rank(x) == axis
      - outer_step > 0 and step > 0
    rewrite: Slice(x, [start], [start + shape(y)[axis] * step], [axis], [step])

  - name: slice-from-concat
    doc: Replace a Slice that cuts one input back out of a Concat by that input.
    match: |
      whole = Concat(*before, x, *_, axis=a)
      y = Slice(whole, const any[1] start, _, const any[1] axes, 1?)
    let:
      offset: sum([shape(part)[a] for part in before])
    where:
      - int(axes) % rank(x) == a % rank(x)
      - int(start) == offset or int(start) + shape(whole)[a] == offset
      - shape(y) == shape(x)
    rewrite: x

  - name: split-single
    doc: Remove a Split into one part.
    match: Split(x, _?, axis=_, num_outputs=_)
    rewrite: x

  - name: split-of-concat
    doc: Remove a Split that cuts a Concat back into its inputs.
    match: |
      *ys = Split(Concat(*xs, axis=a), _?, axis=a, num_outputs=_)
    where: "[shape(y) for y in ys] == [shape(x) for x in xs]"
    rewrite: |
      *ys = xs
