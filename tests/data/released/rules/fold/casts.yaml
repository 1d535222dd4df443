version: 1
rules:
  - name: cast-like
    doc: Turn a CastLike into a Cast when the type is known.
    match: CastLike(x, like, **attrs)
    rewrite: Cast(x, to=dtype(like), **attrs)

  - name: cast-same-type
    doc: Remove a Cast to the type that its input has.
    match: Cast(x, to=t)
    where: dtype(x) == t
    rewrite: x

  - name: cast-chain
    doc: Skip a Cast that loses nothing when another Cast follows it.
    match: Cast(Cast(x, to=middle), to=last)
    where:
      - holds(middle, dtype(x))
      - last == bool or holds(int64, last) or holds(double, last)
      # An integer that is out of range wraps round, which a float of the same value need not.
      - middle not in floating or dtype(x) in floating or last in floating or holds(last, dtype(x))
    rewrite: x if dtype(x) == last else Cast(x, to=last)
