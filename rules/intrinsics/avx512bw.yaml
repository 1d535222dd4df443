version: 1
intrinsics:
  - name: dot-16x4-u8i8-avx512bw
    doc: vpmaddubsw, then vpmaddwd by ones. Used only where the weights or the data rule out saturation.
    requires: [avx512bw]
    operands: int32[16] acc, uint8[16, 4] a, int8[16, 4] b
    computes: acc[i] += int32(a[i, k]) * int32(b[i, k])
    saturates: {products: 2, to: int16}
    emit: acc + llvm.x86.avx512.pmaddw.d.512(as_int16(llvm.x86.avx512.pmaddubs.w.512(a, b)), int16(1))

  - name: dot-16x2-i16-avx512bw
    doc: vpmaddwd on widened operands, which is exact for all bytes.
    requires: [avx512bw]
    operands: int32[16] acc, int16[16, 2] a, int16[16, 2] b
    computes: acc[i] += int32(a[i, k]) * int32(b[i, k])
    emit: acc + llvm.x86.avx512.pmaddw.d.512(a, b)

  - name: fma-16-avx512
    doc: vfmadd231ps on 512 bits.
    requires: [avx512f]
    operands: float[16] acc, float[16] a, float[16] b
    computes: acc[i] += a[i] * b[i]
    emit: llvm.fma.v16f32(a, b, acc)
