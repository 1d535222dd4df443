version: 1
import: [prelude]
rules:
  - name: pad-nothing
    doc: Remove a Pad that adds nothing.
    match: Pad(x, 0, _?, _?, mode=_)
    rewrite: x

  - name: pad-conv
    doc: Fold a Pad with zeros into the convolution after it.
    match: |
      padded = Pad(x, const p, 0?)
      Conv(padded, w, b?, pads=q, auto_pad="NOTSET" | "VALID", **attrs)
    where: pads_image(p)
    rewrite: Conv(x, w, b, pads=image_pads(p) + q, **attrs)
    equivalence: rounding

  - name: pad-transpose-conv
    doc: Fold a Pad with zeros of a channels-last image into the convolution after its Transpose.
    match: |
      image = Transpose(Pad(x, const p, 0?), perm=order)
      Conv(image, w, b?, pads=q, auto_pad="NOTSET" | "VALID", **attrs)
    let:
      moved: p[order + [axis + len(order) for axis in order]]
    where: pads_image(moved)
    when: readers(image) == 1
    rewrite: Conv(Transpose(x, perm=order), w, b, pads=image_pads(moved) + q, **attrs)
    equivalence: rounding

  - name: pad-all-axes
    doc: Spell a Pad of chosen axes with pads for all axes, which the other rules read.
    match: Pad(x, const pads, value?, const axes, mode=mode)
    let:
      chosen: from_front(axes, rank(x))
      full: |
        [pads[side + index(chosen, axis)] if axis in chosen else 0
         for side in [0, len(axes)] for axis in range(rank(x))]
    rewrite: Pad(x, full, value, mode=mode)

  - name: pad-chain
    doc: Merge two Pads that add the same constant.
    match: Pad(Pad(x, const p, value?), const q, value?)
    where: all(p >= 0) and all(q >= 0)
    rewrite: Pad(x, p + q, value)

  - name: pad-quantized-conv
    doc: Fold a Pad with zeros into a convolution that reads it through quantization.
    match: |
      stored = QuantizeLinear(Pad(x, const p, 0?), const float[] scale, const integer[] zero, axis=_)
      real = DequantizeLinear(stored, scale, zero, axis=_)
      Conv(real, w, b?, pads=q, auto_pad="NOTSET" | "VALID", **attrs)
    where: pads_image(p)
    rewrite: |
      unpadded = DequantizeLinear(QuantizeLinear(x, scale, zero), scale, zero)
      Conv(unpadded, w, b, pads=image_pads(p) + q, **attrs)
    equivalence: rounding

  - name: pad-zero-point-conv
    doc: Fold a Pad of quantized values with their zero point into the convolution after it.
    match: |
      real = DequantizeLinear(Pad(x, const p, const value?), const float[] scale, const any[] zero?, axis=_)
      Conv(real, w, b?, pads=q, auto_pad="NOTSET" | "VALID", **attrs)
    where:
      - pads_image(p)
      - default(value, 0) == default(zero, 0)
    rewrite: |
      Conv(DequantizeLinear(x, scale, zero), w, b, pads=image_pads(p) + q, **attrs)
    equivalence: rounding

  - name: pad-conv-integer
    doc: Fold a Pad with the zero point into the integer convolution after it.
    match: |
      padded = Pad(x, const p, const value?)
      ConvInteger(padded, w, const any[] zero?, w_zero?, pads=q, auto_pad="NOTSET" | "VALID", **attrs)
    where:
      - pads_image(p)
      - default(value, 0) == default(zero, 0)
    rewrite: ConvInteger(x, w, zero, w_zero, pads=image_pads(p) + q, **attrs)

  - name: pad-qlinear-conv
    doc: Fold a Pad with the zero point into the quantized convolution after it.
    match: |
      padded = Pad(x, const p, const value?)
      QLinearConv(padded, scale, const zero, *others, pads=q, auto_pad="NOTSET" | "VALID", **attrs)
    where:
      - pads_image(p)
      - default(value, 0) == zero
    rewrite: QLinearConv(x, scale, zero, *others, pads=image_pads(p) + q, **attrs)

  - name: pad-average-pool
    doc: Fold a Pad with zeros into the average pool after it, which then counts its padding.
    match: |
      padded = Pad(x, const p, 0?)
      AveragePool(padded, kernel_shape=window, strides=s, pads=q, count_include_pad=counts, auto_pad="NOTSET" | "VALID")
    let:
      total: image_pads(p) + q
    where:
      - pads_image(p)
      - counts or not any(q)
      # Runtimes refuse an empty image, and a window of nothing but padding.
      - prod(shape(x)[2:]) > 0 and all(total < window + window)
    rewrite: AveragePool(x, kernel_shape=window, strides=s, pads=total, count_include_pad=1)
    equivalence: rounding

  - name: pad-max-pool
    doc: Fold a Pad that can never win into the max pool after it, such as zeros after a Relu.
    match: |
      x = (rectified = Relu(_) | Clip(_, 0, 6)) | _
      padded = Pad(x, const p, const value?)
      MaxPool(padded, kernel_shape=window, strides=s, pads=q, auto_pad="NOTSET" | "VALID")
    let:
      total: image_pads(p) + q
    where:
      - pads_image(p)
      - default(value, 0) <= (0 if present(rectified) else lowest(dtype(x)))
      - prod(shape(x)[2:]) > 0 and all(total < window + window)
    rewrite: MaxPool(x, kernel_shape=window, strides=s, pads=total)
    equivalence: rounding

  - name: pads-of-pytorch
    doc: Pick a Pad's dynamic pads with one Gather, in place of the four ops that PyTorch reorders them by.
    match: |
      pairs = Reshape(int64[N] pads, [-1, 2], allowzero=_)
      backwards = Slice(pairs, [-1], const any[1] end, [0], [-1])
      Reshape(Transpose(backwards, perm=[1, 0]), [-1], allowzero=_)
    where: end < -N
    rewrite: Gather(pads, [i + side for side in [0, 1] for i in range(N - 2, -1, -2)])

  - name: conv-crop
    doc: Let a convolution pad less, in place of cutting the border off its result.
    match: |
      c = Conv(x, w, b?, pads=q, strides=s, auto_pad="NOTSET", **attrs)
      y = Slice(c, const starts, const _, const axes, 1?)
    let:
      first: "[starts[index(axes, axis)] if axis in axes else 0 for axis in range(rank(c))]"
      last: "[whole - part - n for whole, part, n in zip(shape(c), shape(y), first)]"
      pads: "[pad - n * step for pad, n, step in zip(q, first[2:] + last[2:], s + s)]"
    where:
      - all(axes >= 2) and all(starts >= 0) and min(last + pads) >= 0
      - not any(same(n, 0) for n in shape(y))
    when: readers(c) == 1
    rewrite: Conv(x, w, b, pads=pads, strides=s, **attrs)
    equivalence: rounding
