"""The CPU that code is generated for."""

import platform
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from rewrite.grammar import document
from rewrite.grammar.errors import RewriteError, did_you_mean

_AVX2 = frozenset({"sse2", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c", "bmi2"})
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
# LLVM's names for what each instruction set needs, best first.
ISAS: dict[str, frozenset[str]] = {
    "avx512vnni": _AVX512 | {"avx512vnni"},
    "avx512bw": _AVX512,
    "avx2": _AVX2,
    "generic": frozenset(),
}
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


@dataclass(frozen=True)
class Core:
    """What a core sustains in a cycle, taken as the time of two vector multiply-adds."""

    loads: float  # of vectors, beside those multiply-adds
    memory_bytes: float  # from beyond the second-level cache
    # Skipping zeros needs a load for each product, so it pays only if less than this is not zero.
    sparse_share: float
    follows_planes: bool  # whether it can read hundreds of an image's planes side by side


# Measured on Zen 4 and on Ice Lake, whose 512-bit multipliers outrun its loads.
BALANCED = Core(loads=2, memory_bytes=8, sparse_share=0.6, follows_planes=True)
LOAD_BOUND = Core(loads=1.1, memory_bytes=4, sparse_share=0.5, follows_planes=False)


@dataclass(frozen=True)
class Target:
    isa: str
    triple: str  # as LLVM names the architecture and the system
    features: frozenset[str]  # LLVM's names for what every kernel may use
    available: frozenset[str]  # all that this CPU has; see `Kernel.features`
    vector_bytes: int
    registers: int  # vector registers
    l1: int  # data bytes, for one core
    l2: int
    core: Core
    threads: int = 1
    intrinsics: tuple[document.Node, ...] = ()  # those that the user's rule files declare

    @property
    def runnable(self) -> bool:
        return self.features <= self.available

    @property
    def has_halves(self) -> bool:
        """Whether float16 converts to float32 and back without a library."""
        return "f16c" in self.features

    def require_runnable(self) -> None:
        if missing := ", ".join(sorted(self.features - self.available)):
            best = next(isa for isa, needs in ISAS.items() if needs <= self.available)
            raise RewriteError(f"this CPU cannot run {self.isa}: it lacks {missing}; try {best}")


def target_for(
    isa: str | None = None, threads: int = 1, intrinsics: tuple[document.Node, ...] = ()
) -> Target:
    """The target for `isa`, or this CPU's best. It may not be `runnable`, only compilable."""
    available = cpu_features()
    if isa is None:
        isa = runnable_isas()[0]
    if not isinstance(isa, str) or isa not in ISAS:
        hint = did_you_mean(str(isa), ISAS) or f"; choose from {', '.join(ISAS)}"
        raise RewriteError(f"unknown instruction set {isa!r}{hint}")
    features = ISAS[isa]
    if isa == "generic":  # without SSE4.1, rounding a vector is one library call for each lane
        features = available & {"sse2", "ssse3", "sse4.1"}
    elif isa == "avx512vnni":  # permutes of bytes, for table lookups
        features |= available & {"avx512vbmi"}
    wide = "avx512f" in features
    return Target(
        isa,
        llvm.get_process_triple() if isa == "generic" or is_x86() else "x86_64-unknown-linux-gnu",
        features,
        available,
        vector_bytes=64 if wide else 32 if "avx2" in features else 16,
        registers=32 if wide or (isa == "generic" and not is_x86()) else 16,
        l1=_cache_bytes(1, 32 << 10),
        l2=_cache_bytes(2, 512 << 10),
        core=LOAD_BOUND if wide and not llvm.get_host_cpu_name().startswith("znver") else BALANCED,
        threads=threads,
        intrinsics=intrinsics,
    )


def runnable_isas() -> list[str]:
    """The instruction sets that this CPU has, best first."""
    return [isa for isa, needs in ISAS.items() if needs <= cpu_features()]


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


@cache
def cpu_features() -> frozenset[str]:
    """What the CPU has and the operating system has turned on."""
    if not is_x86():
        return frozenset()
    return frozenset(name for name, has in llvm.get_host_cpu_features().items() if has)


@cache
def cpu_name() -> str:
    """Such as "AMD EPYC (znver5)"."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())} ({llvm.get_host_cpu_name()})"


@cache
def _cache_bytes(level: int, usual: int) -> int:
    for folder in sorted(_CACHES.glob("index*")):
        try:
            found, kind, size = ((folder / f).read_text() for f in ("level", "type", "size"))
            if int(found) == level and kind.strip() != "Instruction":
                return int(size.strip().removesuffix("K")) << 10 or usual
        except (OSError, ValueError):
            continue
    return usual
