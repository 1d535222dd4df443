version: 1
devices:
  native:
    costs: assumed
    in: 2e-6 + bytes(t) / 2e10
    out: 2e-6 + bytes(t) / 1e10
rules:
  - name: native
    match: y = Any(*_, **_)
    where: native(y)
    place: native
    cost: operations(y) / 1e11 + outer_traffic(y) / 4e10
