version: 1
doc: Skylake servers.
extends: avx2
cpu: x86-64-v4
features: [avx512f, avx512bw, avx512dq, avx512vl]
vector_bits: 512
registers: 32
caches: {l1: 32768, l2: 1048576}
# Measured on Ice Lake, whose 512-bit multipliers outrun its loads, and on Zen 4.
core: {loads: 1.1, memory_bytes: 4, sparse_share: 0.5, follows_planes: false}
cpus:
  znver:
    core: {loads: 2, memory_bytes: 8, sparse_share: 0.6, follows_planes: true}
instructions: [dot-16x4-u8i8-avx512bw, dot-16x2-i16-avx512bw, fma-16-avx512]
