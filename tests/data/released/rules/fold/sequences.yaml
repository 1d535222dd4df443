# Sequences whose every use is known, as PyTorch writes for split, chunk, unbind and stack.
version: 1
rules:
  - name: sequence-part
    doc: Slice a value directly, in place of splitting it into a sequence and taking one item.
    match: SequenceAt(SplitToSequence(x, const split?, axis=a, keepdims=keep), const i)
    where: i >= 0 and (keep or not present(split))
    let:
      length: default(split, 1)
      start: int(i * length if rank(length) == 0 else sum(length[:int(i)]))
      end: start + int(length if rank(length) == 0 else length[int(i)])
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
