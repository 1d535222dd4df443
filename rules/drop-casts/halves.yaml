# A converter to float16 leaves pairs of Casts between the ops that it keeps in float32. Without a
# pair, the value is no longer rounded, and no longer overflows.
version: 1
ops:
  Move: [Reshape, Flatten, Squeeze, Unsqueeze, Transpose, Slice, Gather, Expand, Tile]
patterns:
  wide(x): float x | double x
rules:
  - name: drop-float16-pair
    doc: Remove a Cast to float16 that is cast back at once.
    match: Cast(Cast(wide(x), to=float16), to=t)
    where: holds(t, float)
    rewrite: x if dtype(x) == t else Cast(x, to=t)
    equivalence: {rtol: 0.0005, atol: 6e-8}

  - name: drop-float16-pair-moved
    doc: Move values as they are, in place of casting them to float16 and back around the move.
    match: Cast(Move(Cast(wide(x), to=float16), *others, **attrs), to=t)
    where: dtype(x) == t
    rewrite: Move(x, *others, **attrs)
    equivalence: {rtol: 0.0005, atol: 6e-8}

  - name: drop-bfloat16-pair
    doc: Remove a Cast to bfloat16 that is cast back at once.
    match: Cast(Cast(wide(x), to=middle), to=t)
    where: middle == bfloat16 and holds(t, float)
    rewrite: x if dtype(x) == t else Cast(x, to=t)
    equivalence: {rtol: 0.004}
    examples:
      match:
        - g (float[N, 8] x) => (float[N, 8] y) { h = Cast<to = 16>(x)  y = Cast<to = 1>(h) }
