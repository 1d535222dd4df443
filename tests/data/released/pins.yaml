nodes:
  stem: npu
  block2.*: host
ops:
  Gemm: npu
