# What many rules need. A rule file takes it in with `import: [prelude]`.
version: 1
patterns:
  single(x): float x | float16 x
  byte(x): uint8 x | int8 x
  scalar(c): any[] c | any[1] c
  square(x): Pow(x, 2) | Mul(x, x)
  scaled(x, c): Mul(x, c) | Div(x, c)
  shifted(x, c): Add(x, c) | Sub(x, c)
  reshaped(x): Reshape(x, _, allowzero=_) | Flatten(x, axis=_) | Squeeze(x, _?) | Unsqueeze(x, _)
expressions:
  # What `y = scaled(x, c)` multiplies by, and what `y = shifted(x, c)` adds.
  factor(y, c): c if op(y) == "Mul" else 1 / c
  addend(y, c): c if op(y) == "Add" else -c
  # Whether `c` has one number for all, or one for each of `n` channels or columns.
  per_channel(c, n, rank): fits(c, [1, n] + [1] * (rank - 2))
  per_column(c, n): fits(c, [1] * (rank(c) - 1) + [n])
  flat(c): reshape(c, [-1])
  from_front(axes, rank): "[axis % rank for axis in axes]"
  # Whether a Pad's pads only add to the axes after the channels, and those as a Conv takes them.
  pads_image(p): all(p >= 0) and all(p[[0, 1, len(p) // 2, len(p) // 2 + 1]] == 0)
  image_pads(p): concat([p[2:len(p) // 2], p[len(p) // 2 + 2:]])
  # A convolution's weights as [group, rows of one group, columns, window].
  by_group(w, groups): reshape(w, [groups, len(w) // groups, shape(w)[1], -1])
  # What moves the bytes of `b` to the type of `a`.
  byte_shift(a, b): 0 if dtype(a) == dtype(b) else 128 if dtype(a) == uint8 else -128
