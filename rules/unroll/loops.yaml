version: 1
params:
  max_unrolled_nodes: 10000
rules:
  - name: unroll-loop
    doc: >-
      Unroll a Loop whose length is known, from its trip count or from a counter that its condition
      reads, if that gives at most `max_unrolled_nodes` nodes.
    match: |
      *_ = Loop(*_, body=body)
    rewrite: unroll(body, max_unrolled_nodes)
    examples:
      match:
        - |
          counted (float[N, 2] x) => (float[N, 2] y, float[3, N, 2] each) <int64 trips = {3}> {
            y, each = Loop(trips, "", x) <body = b (int64 i, bool on, float[N, 2] v) => (bool again, float[N, 2] next, float[N, 2] row) {
              again = Identity(on)  step = Cast<to = 1>(i)  row = Mul(x, step)  next = Add(v, row) }> }
        - |
          until (float[2] x) => (float[2] y) <bool go = {1}, int64 zero = {0}, int64 one = {1}, int64 end = {4}> {
            n, y = Loop("", go, zero, x) <body = b (int64 i, bool on, int64 k, float[2] v) => (bool again, int64 l, float[2] next) {
              l = Add(k, one)  again = Less(l, end)  next = Sub(v, x) }> }
      reject:
        - |
          decided_by_data (float x) => (float y) <int64 trips = {3}, bool go = {1}> {
            y = Loop(trips, go, x) <body = b (int64 i, bool on, float v) => (bool again, float next) {
              next = Mul(v, v)  again = Less(next, x) }> }

  - name: unroll-scan
    doc: Unroll a Scan along an axis of fixed size, if that gives at most `max_unrolled_nodes` nodes.
    match: |
      *_ = Scan(*_, body=body, **_)
    rewrite: unroll(body, max_unrolled_nodes)
    examples:
      match:
        - |
          sums (float[2] start, float[2, 3] x) => (float[2] y, float[2, 3] each) {
            y, each = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1], scan_output_axes = [1],
              body = b (float[2] sum, float[2] item) => (float[2] next, float[2] row) { next = Add(sum, item)  row = Neg(next) }> }
        - |
          backwards (float[3, N] x, float[3, N] z) => (float[3, N] each) {
            each = Scan(x, z) <num_scan_inputs = 2, scan_output_directions = [1],
              body = b (float[N] p, float[N] q) => (float[N] row) { row = Sub(p, q) }> }
