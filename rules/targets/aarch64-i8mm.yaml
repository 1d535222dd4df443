version: 1
doc: Arm with int8 matrix products, such as Cortex-A710, and Neoverse V1 and N2.
extends: aarch64-dotprod
features: [i8mm]
caches: {l1: 65536, l2: 1048576}
instructions:
  - tile-2x2x8-u8i8-usmmla
  - tile-2x2x8-i8-smmla
  - dot-4x4-u8i8-usdot
  - dot-4x4-i8-sdot
  - smlal-4-neon
  - fma-4-neon
