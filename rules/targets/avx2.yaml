version: 1
doc: Intel from Haswell on, and AMD from Zen on.
triple: x86_64-unknown-linux-gnu
cpu: x86-64-v3
features: [sse2, ssse3, sse4.1, sse4.2, avx, avx2, fma, f16c, bmi2]
vector_bits: 256
registers: 16
float16: true
caches: {l1: 32768, l2: 524288}
core: {loads: 2, memory_bytes: 8, sparse_share: 0.6, follows_planes: true}  # measured on Zen 4
instructions: [dot-8x4-u8i8-avx2, dot-8x2-i16-avx2, fma-8-avx2]
