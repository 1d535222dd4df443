# Jobs from vendors' converters and graph-surgery scripts. The tests fuzz each.
version: 1
import: [prelude]
params:
  lanes: 4
  most_rows: 2
  keep_wide: ["head/*"]
ops:
  Unary: [Relu, Sigmoid, Tanh]
define:
  - op: acme.ConvNHWC(x, w, b?, **attrs)
    means: |
      y = Conv(Transpose(x, perm=[0, 3, 1, 2]), Transpose(w, perm=[0, 3, 1, 2]), b, **attrs)
      Transpose(y, perm=[0, 2, 3, 1])
  - op: acme.Activate(x, kind=_)
    means: Relu(x) if kind == "relu" else Sigmoid(x) if kind == "sigmoid" else Tanh(x)
  - op: acme.Int8MatMul(x, const int8 w, const scale)
    means: MatMul(x, w * scale)
  - op: acme.Probe(x, label="")
    means: Identity(x)
rules:
  - name: channels-last
    match: Conv(float[_, _, _, _] x, const w, b?, **attrs)
    rewrite: |
      y = acme.ConvNHWC(Transpose(x, perm=[0, 2, 3, 1]), transpose(w, [0, 2, 3, 1]), b, **attrs)
      Transpose(y, perm=[0, 3, 1, 2])
    equivalence: rounding

  - name: one-op-for-activations
    match: y = Unary(float x)
    rewrite: acme.Activate(x, kind=lower(op(y)))

  - name: activation-after-abs
    match: acme.Activate(y = Abs(_), kind="relu")
    rewrite: y

  - name: weights-to-int8
    match: MatMul(float x, const[_, _] w)
    let:
      scale: max(abs(w), axes=[0]) / 127
    where: all(scale > 0)
    assume: all(abs(x) <= 1) and len(w) <= 8 and all(abs(w) <= 1)
    rewrite: acme.Int8MatMul(x, cast(round(w / scale), int8), scale)
    equivalence: {atol: 0.04}

  - name: probe-each-conv
    match: y = Conv(*_, **_)
    when: not any(op(user) in Unary for user in users(y))
    once: true
    rewrite: acme.Probe(y, label=node_name(y))

  - name: half-precision-but-for-the-head
    match: y = Sigmoid(float x)
    when: not matches(node_name(y), keep_wide)
    rewrite: Cast(Sigmoid(Cast(x, to=float16)), to=float)
    equivalence: {atol: 2e-3}

  - name: pad-channels-to-lanes
    match: Conv(x, const[M, ...] w, const b?, **attrs)
    where: attrs["group"] == 1 and M > 0
    when: M % lanes != 0
    let:
      more: round_up(M, lanes) - M
    rewrite: |
      wide = pad(w, [0] * rank(w) + [more] + [0] * (rank(w) - 1))
      Slice(Conv(x, wide, pad(b, [0, more]) if present(b) else none, **attrs), [0], [M], [1])
    equivalence: rounding

  - name: split-wide-product
    match: MatMul(float x, const[_, N] w)
    where: N > most_rows
    rewrite: Concat(*[MatMul(x, w[:, i:i + most_rows]) for i in range(0, N, most_rows)], axis=-1)
    equivalence: rounding

  - name: ungroup
    match: Conv(x, const w, group=g, **attrs)
    where: g > 1 and size(w) > 0
    rewrite: |
      parts = zip(Split(x, axis=1, num_outputs=g), reshape(w, [g, -1] + shape(w)[1:]))
      Concat(*[Conv(part, rows, **attrs) for part, rows in parts], axis=1)
    equivalence: rounding

  - name: conv-1d-as-2d
    match: Conv(x, const[_, _, _] w, b?, group=g, strides=[s], dilations=[d], pads=[before, after])
    rewrite: |
      y = Conv(Unsqueeze(x, [2]), w[:, :, none], b, group=g, strides=[1, s], dilations=[1, d], pads=[0, before, 0, after])
      Squeeze(y, [2])
    equivalence: rounding

  - name: split-as-slices
    match: |
      *ys = Split(x, _?, axis=a, num_outputs=_)
    let:
      ends: cumsum([shape(y)[a] for y in ys])
    rewrite: |
      [Slice(x, [start], [end], [a]) for start, end in zip([0] + ends[:-1], ends)]

  - name: slices-as-one-split
    match: |
      *ys = all_readers(float[N, ...] x, Slice(x, [start], [end], [0]))
    let:
      order: argsort(start)
    where: sorted(start) + [N] == [0] + sorted(end)
    when: len(ys) > 1
    rewrite: |
      parts = Split(x, [end[i] - start[i] for i in order], axis=0)
      [parts[i] for i in argsort(order)]

  - name: sum-as-adds
    match: Sum(float a, b, *rest)
    rewrite: Sum(Add(a, b), *rest) if len(rest) else Add(a, b)
    equivalence: rounding

  - name: narrow-indices
    match: Gather(x, int64 i, **attrs)
    rewrite: Gather(x, Cast(i, to=int32), **attrs)

  - name: einsum-as-matmul
    match: Einsum(float a, b, equation=e)
    let:
      terms: split(replace(e, "->", ","), ",")
    where:
      - len(terms) == 3 and "." not in e and all(len(unique(t)) == len(t) == 2 for t in terms)
      - terms[0][1] == terms[1][0] and terms[2] == terms[0][0] + terms[1][1]
      - shape(a)[1] == shape(b)[0]
    rewrite: MatMul(a, b)
    equivalence: rounding

  - name: nearest-resize-as-deconvolution
    match: |
      Resize(float[_, C, H, W] x, _?, [1, 1, 2, 2], coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    where: C > 0
    assume: H * W > 0
    rewrite: ConvTranspose(x, expand(1, [C, 1, 2, 2]), group=C, strides=[2, 2])
    equivalence: rounding

  - name: cumsum-as-product
    match: CumSum(float[..., N] x, -1)
    where: 0 < N <= 64
    rewrite: MatMul(x, cumsum(eye(N), 1))
    equivalence: rounding
