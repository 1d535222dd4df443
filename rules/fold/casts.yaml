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
