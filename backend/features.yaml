# How to ask a CPU for a feature: for each of LLVM's names, bits that must all be set.
#
# x86_64: LEAF.SUBLEAF.REGISTER is an answer of cpuid; xcr0 has the registers that the system saves.
# aarch64: getauxval's AT_HWCAP and AT_HWCAP2.
x86_64:
  sse: {1.0.edx: [25]}
  sse2: {1.0.edx: [26]}
  sse3: {1.0.ecx: [0]}
  pclmul: {1.0.ecx: [1]}
  ssse3: {1.0.ecx: [0, 9]}
  sse4.1: {1.0.ecx: [19]}
  sse4.2: {1.0.ecx: [20]}
  popcnt: {1.0.ecx: [23]}
  avx: {1.0.ecx: [28], xcr0: [1, 2]}
  fma: {1.0.ecx: [12], xcr0: [1, 2]}
  f16c: {1.0.ecx: [29], xcr0: [1, 2]}
  bmi: {7.0.ebx: [3]}
  bmi2: {7.0.ebx: [8]}
  # These two are compiled as x86-64-v3 and v4, which add bmi, movbe, popcnt, lzcnt and avx512cd.
  avx2: {7.0.ebx: [3, 5], 1.0.ecx: [22, 23], 0x80000001.0.ecx: [5], xcr0: [1, 2]}
  avx512f: {7.0.ebx: [16, 28], xcr0: [1, 2, 5, 6, 7]}
  avx512dq: {7.0.ebx: [17], xcr0: [5, 6, 7]}
  avx512ifma: {7.0.ebx: [21], xcr0: [5, 6, 7]}
  avx512cd: {7.0.ebx: [28], xcr0: [5, 6, 7]}
  avx512bw: {7.0.ebx: [30], xcr0: [5, 6, 7]}
  avx512vl: {7.0.ebx: [31], xcr0: [5, 6, 7]}
  avx512vbmi: {7.0.ecx: [1], xcr0: [5, 6, 7]}
  avx512vbmi2: {7.0.ecx: [6], xcr0: [5, 6, 7]}
  gfni: {7.0.ecx: [8]}
  avx512vnni: {7.0.ecx: [11], xcr0: [5, 6, 7]}
  avx512bitalg: {7.0.ecx: [12], xcr0: [5, 6, 7]}
  avx512vpopcntdq: {7.0.ecx: [14], xcr0: [5, 6, 7]}
  avx512fp16: {7.0.edx: [23], xcr0: [5, 6, 7]}
  avxvnni: {7.1.eax: [4], xcr0: [1, 2]}
  avx512bf16: {7.1.eax: [5], xcr0: [5, 6, 7]}
  avxifma: {7.1.eax: [23], xcr0: [1, 2]}
  avxvnniint8: {7.1.edx: [4], xcr0: [1, 2]}
  avxneconvert: {7.1.edx: [5], xcr0: [1, 2]}
  avxvnniint16: {7.1.edx: [10], xcr0: [1, 2]}
aarch64:
  fp-armv8: {hwcap: [0]}
  neon: {hwcap: [0, 1]}
  crc: {hwcap: [7]}
  lse: {hwcap: [8]}
  fullfp16: {hwcap: [9, 10]}
  rdm: {hwcap: [12]}
  dotprod: {hwcap: [20]}
  sve: {hwcap: [22]}
  fp16fml: {hwcap: [23]}
  sve2: {hwcap2: [1]}
  i8mm: {hwcap2: [13]}
  bf16: {hwcap2: [14]}
