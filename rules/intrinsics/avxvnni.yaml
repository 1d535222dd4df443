version: 1
intrinsics:
  - name: dot-8x4-u8i8-avxvnni
    doc: vpdpbusd on 256 bits. LLVM has one name for both of its encodings.
    requires: [avxvnni]
    operands: int32[8] acc, uint8[8, 4] a, int8[8, 4] b
    computes: acc[i] += int32(a[i, k]) * int32(b[i, k])
    emit: llvm.x86.avx512.vpdpbusd.256(acc, a, b)

  - name: dot-8x2-i16-avxvnni
    doc: vpdpwssd on 256 bits, for Winograd and for depthwise weights with a zero point.
    requires: [avxvnni]
    operands: int32[8] acc, int16[8, 2] a, int16[8, 2] b
    computes: acc[i] += int32(a[i, k]) * int32(b[i, k])
    emit: llvm.x86.avx512.vpdpwssd.256(acc, a, b)
