version: 1
intrinsics:
  - name: smlal-4-neon
    doc: smlal on widened operands, which is exact for all bytes.
    requires: [neon]
    operands: int32[4] acc, int16[4] a, int16[4] b
    computes: acc[i] += int32(a[i]) * int32(b[i])
    emit: acc + llvm.aarch64.neon.smull.v4i32(a, b)
    cost: 1
    by_lane: true

  - name: fma-4-neon
    doc: fmla.
    requires: [neon]
    operands: float[4] acc, float[4] a, float[4] b
    computes: acc[i] += a[i] * b[i]
    emit: llvm.fma.v4f32(a, b, acc)
    by_lane: true

  - name: dot-4x4-i8-sdot
    doc: sdot, four products of signed bytes summed into each lane.
    requires: [dotprod]
    operands: int32[4] acc, int8[4, 4] a, int8[4, 4] b
    computes: acc[i] += int32(a[i, k]) * int32(b[i, k])
    emit: llvm.aarch64.neon.sdot.v4i32.v16i8(acc, b, a)  # only its last operand goes by lane
    by_lane: true

  - name: dot-4x4-u8i8-usdot
    doc: usdot, which by lane is sudot.
    requires: [i8mm]
    operands: int32[4] acc, uint8[4, 4] a, int8[4, 4] b
    computes: acc[i] += int32(a[i, k]) * int32(b[i, k])
    emit: llvm.aarch64.neon.usdot.v4i32.v16i8(acc, a, b)
    by_lane: true

  - name: tile-2x2x8-i8-smmla
    doc: smmla, a matrix of 2 x 8 signed bytes times one of 8 x 2.
    requires: [i8mm]
    operands: int32[2, 2] acc, int8[2, 8] a, int8[2, 8] b
    computes: acc[i, j] += int32(a[i, k]) * int32(b[j, k])
    emit: llvm.aarch64.neon.smmla.v4i32.v16i8(acc, a, b)

  - name: tile-2x2x8-u8i8-usmmla
    doc: usmmla, the same with an unsigned first matrix.
    requires: [i8mm]
    operands: int32[2, 2] acc, uint8[2, 8] a, int8[2, 8] b
    computes: acc[i, j] += int32(a[i, k]) * int32(b[j, k])
    emit: llvm.aarch64.neon.usmmla.v4i32.v16i8(acc, a, b)
