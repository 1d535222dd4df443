"""The CPU that code is generated for."""

import ctypes
import platform
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from rewrite.backend.target_files import AUXILIARY, descriptions, known_features
from rewrite.grammar import document
from rewrite.grammar.errors import RewriteError, did_you_mean

# LLVM's names for what each target needs. Of those that one CPU has, the best comes first.
ISAS: dict[str, frozenset[str]] = {name: each["features"] for name, each in descriptions().items()}
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


@dataclass(frozen=True)
class Core:
    """What a core sustains in a cycle, taken as the time of two vector multiply-adds."""

    loads: float  # of vectors, beside those multiply-adds
    memory_bytes: float  # from beyond the second-level cache
    # Skipping zeros needs a load for each product, so it pays only if less than this is not zero.
    sparse_share: float
    follows_planes: bool  # whether it can read hundreds of an image's planes side by side


@dataclass(frozen=True)
class Target:
    isa: str
    triple: str  # as LLVM names the architecture and the system
    cpu: str  # whose timings LLVM schedules for; it has no feature that the target's CPUs lack
    features: frozenset[str]  # LLVM's names for what every kernel may use
    available: frozenset[str]  # all that this CPU has; see `Kernel.features`
    vector_bytes: int
    registers: int  # vector registers
    has_halves: bool  # whether float16 converts to float32 and back without a library
    l1: int  # data bytes, for one core
    l2: int
    core: Core
    instructions: tuple[str, ...]  # the built-in ones, by name, in order of preference
    threads: int = 1
    intrinsics: tuple[document.Node, ...] = ()  # those that the user's rule files declare

    @property
    def runnable(self) -> bool:
        return self.features <= self.available

    @property
    def architecture(self) -> str:
        return architecture_of(self.triple)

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
    described, triple = descriptions()[isa], llvm.get_process_triple()
    l1, l2 = described["caches"]["l1"], described["caches"]["l2"]
    if architecture_of(described.get("triple", triple)) == architecture_of(triple):
        l1, l2 = _cache_bytes(1, l1), _cache_bytes(2, l2)
        for start, own in described.get("cpus", {}).items():
            if llvm.get_host_cpu_name().startswith(start):
                described = {**described, **own}
    else:
        triple = described["triple"]
    return Target(
        isa,
        triple,
        described.get("cpu", ""),
        ISAS[isa] | available.intersection(described.get("optional", ())),
        available,
        vector_bytes=described["vector_bits"] // 8,
        registers=described["registers"],
        has_halves=described.get("float16", False),
        l1=l1,
        l2=l2,
        core=Core(**described["core"]),
        instructions=tuple(described["instructions"]),
        threads=threads,
        intrinsics=intrinsics,
    )


def for_any_cpu(target: Target) -> Target:
    """With nothing that this CPU has beyond the target's own features."""
    return replace(target, features=ISAS[target.isa])


def architecture_of(triple: str) -> str:
    return triple.partition("-")[0]


def runnable_isas() -> list[str]:
    """The instruction sets that this CPU has, best first."""
    return [isa for isa, needs in ISAS.items() if needs <= cpu_features()]


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


@cache
def cpu_features() -> frozenset[str]:
    """What the CPU has and the operating system has turned on."""
    if is_x86():
        return frozenset(name for name, has in llvm.get_host_cpu_features().items() if has)
    if platform.system() != "Linux":
        return frozenset()
    ask = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return frozenset(
        name
        for name, sources in known_features().get(platform.machine(), {}).items()
        if all(ask(AUXILIARY[each]) >> bit & 1 for each, bits in sources.items() for bit in bits)
    )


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
