# Sequences whose every use is known, as PyTorch writes for split, chunk, unbind and stack.
version: 1
ops:
  Reader: [SequenceAt, ConcatFromSequence, SequenceInsert, SequenceErase, SequenceLength]
rules:
  - name: sequence-part
    doc: Slice a value directly, in place of splitting it into a sequence and taking one item.
    match: SequenceAt(SplitToSequence(x, const split?, axis=a, keepdims=keep), const i)
    where: keep or not present(split)
    let:
      length: default(split, 1)
      at: int(i) if i >= 0 else int(i) + (ceil_div(shape(x)[a], length) if rank(length) == 0 else len(length))
      start: int(at * length if rank(length) == 0 else sum(length[:at]))
      end: start + int(length if rank(length) == 0 else length[at])
    rewrite: Slice(x, [start], [end], [a]) if keep else Gather(x, int(i), axis=a)
    examples:
      match:
        - |
          <ir_version: 10, opset_import: ["" : 18]>
          chunks (float[N, 5] x) => (float[N, 1] y) <int64 split = {2}, int64 i = {2}>
          { s = SplitToSequence<axis = -1>(x, split) y = SequenceAt(s, i) }
        - |
          <ir_version: 10, opset_import: ["" : 18]>
          parts (float[6, 2] x) => (float[3, 2] y) <int64[3] split = {1, 3, 2}, int64 i = {1}>
          { s = SplitToSequence(x, split) y = SequenceAt(s, i) }
        - |
          <ir_version: 10, opset_import: ["" : 18]>
          unbind (float[2, 3] x) => (float[2] y) <int64 i = {1}>
          { s = SplitToSequence<axis = 1, keepdims = 0>(x) y = SequenceAt(s, i) }

  - name: sequence-item
    doc: Take an item directly, in place of putting it into a sequence first.
    match: SequenceAt(SequenceConstruct(*items), const i)
    rewrite: items[int(i)]
    examples:
      match:
        - |
          <ir_version: 10, opset_import: ["" : 18]>
          item (float[2] a, float[2] b, float[2] c) => (float[2] y) <int64 i = {-1}>
          { s = SequenceConstruct(a, b, c) y = SequenceAt(s, i) }

  - name: sequence-concat
    doc: Join values directly, in place of putting them into a sequence first.
    match: ConcatFromSequence(SequenceConstruct(*items), axis=a)
    rewrite: Concat(*items, axis=a)
    examples:
      match:
        - |
          <ir_version: 10, opset_import: ["" : 18]>
          join (float[2, 2] a, float[2, 3] b) => (float[2, 5] y)
          { s = SequenceConstruct(a, b) y = ConcatFromSequence<axis = -1>(s) }

  - name: sequence-stack
    doc: Stack values with a Concat, in place of putting them into a sequence first.
    match: ConcatFromSequence(SequenceConstruct(*items), axis=a, new_axis=1)
    rewrite: Concat(*[Unsqueeze(item, [a]) for item in items], axis=a)

  - name: sequence-split
    doc: Split a value into a known number of parts directly, for the op that reads their sequence.
    match: y = Reader(SplitToSequence(x, split?, axis=a, keepdims=keep), *others, **attrs)
    let:
      total: shape(x)[a]
      step: int(default(split, 1))
      listed: present(split) and rank(split) == 1
      sizes: "[min(step, total - start) for start in range(0, total, step)]"
    where: (keep or present(split)) and 0 < (len(split) if listed else len(sizes)) <= 1024
    when: op(y) != "SequenceAt" or static(others)
    rewrite: |
      parts = Split(x, (split if dtype(split) == int64 else Cast(split, to=int64)) if listed else sizes, axis=a)
      Reader(SequenceConstruct(*parts), *others, **attrs)
    examples:
      match:
        - |
          g (float[N, 5] x) => (float[N, 3] y) <int64 two = {2}, int64 i = {1}>
          { s = SplitToSequence<axis = 1>(x, two)  t = SequenceErase(s, i)  y = ConcatFromSequence<axis = 1>(t) }

  - name: sequence-rejoined
    doc: Remove a split into a sequence that is joined again along the same axis.
    match: ConcatFromSequence(SplitToSequence(x, split?, axis=a, keepdims=keep), axis=b, new_axis=stacks)
    where: a % rank(x) == b % rank(x) and stacks == int(not keep and not present(split))
    rewrite: x

  - name: sequence-insert
    doc: Build a sequence at once, in place of inserting an item into it.
    match: SequenceInsert(SequenceConstruct(*items) | SequenceEmpty(**_), item, const i?)
    let:
      old: default(items, [])
      at: int(default(i, len(old)))
    where: -len(old) <= at <= len(old) < 1024  # or a long chain would take quadratic time
    rewrite: SequenceConstruct(*old[:at], item, *old[at:])
    examples:
      match:
        - |
          g (float[2] a, float[1] b, float[3] c) => (float[6] y) <int64 i = {-1}>
          { s = SequenceConstruct(a, b)  t = SequenceInsert(s, c, i)  y = ConcatFromSequence<axis = 0>(t) }
        - |
          g (float[2] a) => (float[2] y) { s = SequenceEmpty()  t = SequenceInsert(s, a)  y = ConcatFromSequence<axis = 0>(t) }

  - name: sequence-erase
    doc: Build a sequence without an item, in place of erasing that from it.
    match: SequenceErase(SequenceConstruct(*items), const i?)
    let:
      at: int(default(i, -1))
    where: len(items) > 1 and -len(items) <= at < len(items)
    rewrite: SequenceConstruct(*[item for n, item in enumerate(items) if n != at % len(items)])
    examples:
      match:
        - |
          g (float[2] a, float[1] b, float[3] c) => (float[5] y) <int64 i = {-2}>
          { s = SequenceConstruct(a, b, c)  t = SequenceErase(s, i)  y = ConcatFromSequence<axis = 0>(t) }
        - |
          g (float[2] a, float[1] b) => (float[2] y)
          { s = SequenceConstruct(a, b)  t = SequenceErase(s)  y = ConcatFromSequence<axis = 0>(t) }

  - name: sequence-length
    doc: Count the items of a sequence that is built from known values.
    match: SequenceLength(SequenceConstruct(*items) | SequenceEmpty(**_))
    rewrite: len(default(items, []))
    examples:
      match:
        - |
          g (float[2] a, float[2] b) => (float[2] y) { s = SequenceConstruct(a, b)  n = SequenceLength(s)  k = Cast<to = 1>(n)  y = Mul(a, k) }
