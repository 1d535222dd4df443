version: 1
intrinsics:
  - name: dot-8x4-u8i8-avx2
    doc: vpmaddubsw, then vpmaddwd by ones. Used only where the weights or the data rule out saturation.
    requires: [avx2]
    operands: int32[8] acc, uint8[8, 4] a, int8[8, 4] b
    computes: acc[i] += int32(a[i, k]) * int32(b[i, k])
    saturates: {products: 2, to: int16}
    emit: acc + llvm.x86.avx2.pmadd.wd(as_int16(llvm.x86.avx2.pmadd.ub.sw(a, b)), int16(1))

  - name: dot-8x2-i16-avx2
    doc: vpmaddwd on widened operands, which is exact for all bytes.
    requires: [avx2]
    operands: int32[8] acc, int16[8, 2] a, int16[8, 2] b
    computes: acc[i] += int32(a[i, k]) * int32(b[i, k])
    emit: acc + llvm.x86.avx2.pmadd.wd(a, b)

  - name: fma-8-avx2
    doc: vfmadd231ps on 256 bits.
    requires: [avx2, fma]
    operands: float[8] acc, float[8] a, float[8] b
    computes: acc[i] += a[i] * b[i]
    emit: llvm.fma.v8f32(a, b, acc)
