version: 1
intrinsics:
  - name: dot-16x4-u8i8-vnni
    doc: vpdpbusd, four byte products summed into each lane.
    requires: [avx512vnni]
    operands: int32[16] acc, uint8[16, 4] a, int8[16, 4] b
    computes: acc[i] += int32(a[i, k]) * int32(b[i, k])
    emit: llvm.x86.avx512.vpdpbusd.512(acc, a, b)

  - name: dot-16x2-i16-vnni
    doc: vpdpwssd, for depthwise weights with a zero point, which no byte can hold.
    requires: [avx512vnni]
    operands: int32[16] acc, int16[16, 2] a, int16[16, 2] b
    computes: acc[i] += int32(a[i, k]) * int32(b[i, k])
    emit: llvm.x86.avx512.vpdpwssd.512(acc, a, b)
