version: 1
intrinsics:
  - name: portable-pairs
    doc: Needs no CPU feature, so it runs everywhere.
    operands: int32[4] acc, uint8[4, 2] a, int8[4, 2] b
    computes: acc[i] += int32(a[i, k]) * int32(b[i, k])
    emit: acc + sum(int32(a) * int32(b))
