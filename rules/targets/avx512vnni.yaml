version: 1
doc: Intel's servers from Cascade Lake on, and AMD from Zen 4 on.
extends: avx512bw
features: [avx512vnni]
optional: [avx512vbmi]  # permutes of bytes, for table lookups
instructions: [dot-16x4-u8i8-vnni, dot-16x2-i16-vnni, fma-16-avx512]
