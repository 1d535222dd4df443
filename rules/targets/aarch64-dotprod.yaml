version: 1
doc: Arm with dot products, such as Cortex-A55 and A76, and Neoverse N1.
extends: aarch64
features: [dotprod]
caches: {l1: 65536, l2: 524288}
instructions: [dot-4x4-i8-sdot, smlal-4-neon, fma-4-neon]
