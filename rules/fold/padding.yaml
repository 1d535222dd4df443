version: 1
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
    let:
      r: len(p) // 2
    where:
      - all(p >= 0)
      - all(p[[0, 1, r, r + 1]] == 0)
    rewrite: Conv(x, w, b, pads=concat([p[2:r], p[r + 2:]]) + q, **attrs)
    equivalence: rounding
