version: 1
import: [prelude]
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
    where: len(unique(axes)) == len(axes)
    when: not is_output(inner) and all(reader == "Slice" for reader in read_by(inner))
    rewrite: Slice(x, [*s1, *s2], [*e1, *e2], axes, steps)

  - name: slice-same-axis
    doc: Merge two forward Slices along axes of known size.
    match: |
      inner = Slice(x, const s1, _, const a1?, const t1?)
      y = Slice(inner, const s2, _, const a2?, const t2?)
    let:
      first: from_front(default(a1, range(len(s1))), rank(x))
      second: from_front(default(a2, range(len(s2))), rank(x))
      axes: sorted(unique(first + second))
      # For each Slice and each of `axes`, where it starts and its step.
      cuts: |
        [[[int(starts[index(own, axis)]), int(default(steps, [1] * len(own))[index(own, axis)])]
          if axis in own else [0, 1] for axis in axes]
         for own, starts, steps in [[first, s1, t1], [second, s2, t2]]]
      starts: |
        [(max(a[0] + shape(x)[axis], 0) if a[0] < 0 else a[0])
         + (max(b[0] + shape(inner)[axis], 0) if b[0] < 0 else b[0]) * a[1]
         for axis, a, b in zip(axes, cuts[0], cuts[1])]
      steps: "[a[1] * b[1] for a, b in zip(cuts[0], cuts[1])]"
      ends: "[start + shape(y)[axis] * step for axis, start, step in zip(axes, starts, steps)]"
    where: all(default(t1, 1) > 0) and all(default(t2, 1) > 0)
    rewrite: Slice(x, starts, ends, axes, steps)

  - name: slice-dynamic-axis
    doc: Merge two Slices along one axis of any size, if their bounds count from its start.
    match: |
      inner = Slice(x, const any[1] s1, const any[1] e1, const any[1] a1, 1?)
      Slice(inner, const any[1] s2, const any[1] e2, const any[1] a2, 1?)
    where:
      - int(a1) % rank(x) == int(a2) % rank(x)
      - min(s1, e1, s2, e2) >= 0
    let:
      end: int(e1) if int(e1) - int(s1) < int(e2) else int(s1) + int(e2)
    rewrite: Slice(x, [int(s1) + int(s2)], [end], [int(a1)])

  - name: slices-to-split
    doc: Turn two Slices that share a value out between them into a Split.
    match: |
      a = Slice(floating x, [0], const any[1] middle, const any[1] axes, 1?)
      b = Slice(x, middle, const any[1] end, axes, 1?)
    where: 0 < middle < shape(x)[int(axes)] <= end
    rewrite: |
      a, b = Split(x, [int(middle), shape(x)[int(axes)] - int(middle)], axis=int(axes))

  - name: three-slices-to-split
    doc: Turn three Slices that share a value out between them into a Split.
    match: |
      a = Slice(floating x, [0], const any[1] first, const any[1] axes, 1?)
      b = Slice(x, first, const any[1] second, axes, 1?)
      c = Slice(x, second, const any[1] end, axes, 1?)
    where: 0 < first < second < shape(x)[int(axes)] <= end
    rewrite: |
      a, b, c = Split(x, [int(first), int(second - first), shape(x)[int(axes)] - int(second)], axis=int(axes))

  - name: slice-from-concat
    doc: Replace a Slice that cuts one input back out of a Concat by that input.
    match: |
      whole = Concat(*before, x, *_, axis=a)
      y = Slice(whole, const any[1] start, _, const any[1] _, 1?)
    let:
      offset: sum([shape(part)[a] for part in before])
    where:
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

  - name: all-slices-to-split
    doc: Turn any number of Slices that share a value out between them into a Split.
    match: |
      *ys = readers(floating x, Slice(x, const any[1] start, const any[1] _, const any[1] axes, 1?))
    let:
      axis: int(axes[0]) % rank(x)
      total: shape(x)[axis]
      starts: "[int(n) + total * int(n < 0) for n in start]"
      order: argsort(starts)
      sizes: "[shape(ys[i])[axis] for i in order]"
    where:
      - len(ys) > 1 and all(int(each) % rank(x) == axis for each in axes) and min(sizes) > 0
      - "[starts[i] for i in order] + [total] == [0, *cumsum(sizes)]"
    rewrite: |
      parts = Split(x, sizes, axis=axis)
      [parts[i] for i in argsort(order)]
    examples:
      match:
        - |
          g (float[N, 7] x) => (float[N, 2] p, float[N, 1] q, float[N, 3] r, float[N, 1] s)
          <int64[1] n0 = {0}, int64[1] n1 = {1}, int64[1] n3 = {3}, int64[1] back = {-1}, int64[1] end = {99}>
          { p = Slice(x, n1, n3, n1)  q = Slice(x, back, end, back)  r = Slice(x, n3, back, n1)  s = Slice(x, n0, n1, n1) }

  - name: flip-chain
    doc: Merge two Slices that only reverse axes; an axis that both reverse stays as it is.
    match: |
      inner = Slice(x, const s1, const e1, const a1, -1)
      Slice(inner, const s2, const e2, const a2, -1)
    let:
      first: from_front(a1, rank(x))
      second: from_front(a2, rank(x))
      axes: "[axis for axis in range(rank(x)) if (axis in first) != (axis in second)]"
    where:
      - all((start == -1 or start >= highest(int32) or start >= shape(x)[axis] - 1 >= 0)
            and (end <= -highest(int32) or end < -shape(x)[axis])
            for start, end, axis in zip([*s1, *s2], [*e1, *e2], first + second))
    rewrite: Slice(x, [-1] * len(axes), [lowest(int64)] * len(axes), axes, [-1] * len(axes)) if len(axes) else x
