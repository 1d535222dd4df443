version: 1
doc: VNNI without AVX-512, as on Alder Lake and Sierra Forest.
extends: avx2
features: [avxvnni]
caches: {l1: 32768, l2: 1048576}
instructions: [dot-8x4-u8i8-avxvnni, dot-8x2-i16-avxvnni, fma-8-avx2]
