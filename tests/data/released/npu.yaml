# An imagined NPU on a PCIe card: a 64 x 64 array of multipliers, and a vector unit of 128 lanes.
# Its figures are made up. Copy this file to describe your own device; docs/placement.md tells how.
version: 1
devices:
  npu:
    costs: assumed
    in: 2e-6 + bytes(t) / 8e9
    out: 2e-6 + bytes(t) / 4e9

ops:
  Unary: [Relu, LeakyRelu, Sigmoid, Tanh, HardSwish, Gelu, Erf, Exp, Sqrt]
  Binary: [Add, Sub, Mul, Div, Max, Min]

# Starting a job takes 5 us, the array does 2e12 operations a second and the vector unit 2e10
# elements. Both work on whole tiles, so sizes are rounded up.
rules:
  - name: npu-matmul
    doc: The depth must fit the array's buffer.
    match: y = MatMul(float[..., K] a, float[..., _, N] b)
    where: K <= 32768
    let:
      rows: size(y) // max(N, 1)
    place: npu
    cost: 5e-6 + 2 * round_up(rows, 8) * round_up(K, 64) * round_up(N, 64) / 2e12

  - name: npu-gemm
    match: y = Gemm(float[M, K] a, const b, c?, transB=_)
    where: K <= 32768
    place: npu
    cost: 5e-6 + 2 * round_up(M, 8) * round_up(K, 64) * round_up(shape(y)[1], 64) / 2e12

  - name: npu-conv
    doc: Dense 2-D convolutions without dilation; channels go across the array.
    match: |
      y = Conv(float x, const float[M, C, H, W] w, const b?, strides=_, pads=_, auto_pad=_)
    where: H <= 7 and W <= 7
    let:
      array: 2 * (size(y) // M) * H * W * round_up(C, 64) * round_up(M, 64) / 2e12
    place: npu
    cost: 5e-6 + array

  - name: npu-conv-relu
    doc: The array applies a Relu as it writes, so the two go together for the price of one.
    match: |
      y = Conv(float x, const float[M, C, H, W] w, const b?, strides=_, pads=_, auto_pad=_)
      Relu(y)
    where: H <= 7 and W <= 7
    let:
      array: 2 * (size(y) // M) * H * W * round_up(C, 64) * round_up(M, 64) / 2e12
    place: npu
    cost: 5e-6 + array

  - name: npu-elementwise
    match: y = Unary(float x, **_) | Binary(float a, float b)
    place: npu
    cost: 5e-6 + round_up(size(y), 128) / 2e10

  - name: npu-pool
    match: y = MaxPool(float x, kernel_shape=[_, _], strides=_, pads=_) | GlobalAveragePool(float x)
    place: npu
    cost: 5e-6 + round_up(operations(y), 128) / 2e10

  - name: npu-transpose
    doc: Possible, but slow.
    match: y = Transpose(float x, perm=_)
    place: npu
    cost: 5e-6 + bytes(y) / 6e9

  - name: npu-reshape
    doc: Tiles are laid out again, which is free on the host.
    match: y = Reshape(float x, _, **_) | Flatten(float x, **_)
    place: npu
    cost: 5e-6 + bytes(y) / 4e10
