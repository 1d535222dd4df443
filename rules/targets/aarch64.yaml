version: 1
doc: Any 64-bit Arm core, such as Cortex-A53 and A72.
triple: aarch64-unknown-linux-gnu
features: [fp-armv8, neon]
vector_bits: 128
registers: 32
float16: true
caches: {l1: 32768, l2: 524288}
# Not measured. Zeros are not skipped, since that would give up the products by lane.
core: {loads: 2, memory_bytes: 8, sparse_share: 0, follows_planes: false}
instructions: [smlal-4-neon, fma-4-neon]
