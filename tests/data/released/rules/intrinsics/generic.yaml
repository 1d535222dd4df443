version: 1
intrinsics:
  - name: dot-4x2-i16-generic
    doc: Portable vectors, in a form that LLVM turns into pmaddwd on x86 and smull on Arm.
    operands: int32[4] acc, int16[4, 2] a, int16[4, 2] b
    computes: acc[i] += int32(a[i, k]) * int32(b[i, k])
    emit: acc + sum(int32(a) * int32(b))

  - name: fma-4-generic
    doc: A multiply and an add, fused where the CPU can.
    operands: float[4] acc, float[4] a, float[4] b
    computes: acc[i] += a[i] * b[i]
    emit: llvm.fmuladd.v4f32(a, b, acc)
