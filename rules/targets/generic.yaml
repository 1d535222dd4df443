version: 1
doc: Portable vectors, for this machine's architecture, whatever that is.
features: []
optional: [sse2, ssse3, sse4.1]  # without SSE4.1, rounding is a library call for each lane
vector_bits: 128
registers: 16
caches: {l1: 32768, l2: 524288}
core: {loads: 2, memory_bytes: 8, sparse_share: 0.6, follows_planes: true}
cpus:
  apple: {registers: 32}
instructions: [dot-4x2-i16-generic, fma-4-generic]
