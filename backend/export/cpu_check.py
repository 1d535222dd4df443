"""The code with which an object asks whether the CPU has its features."""

from collections.abc import Collection

from rewrite.backend.codegen.types import I32, I64, PTR, U32
from rewrite.backend.codegen.values import Value
from rewrite.backend.export.routines import Routines
from rewrite.backend.target import architecture_of
from rewrite.backend.target_files import AUXILIARY, known_features
from rewrite.grammar.errors import RewriteError

_REGISTERS = "eax", "ebx", "ecx", "edx"
_OSXSAVE = 1 << 27

# LLVM has no intrinsic for cpuid, and llvmlite assembles text only for the machine that it runs on.
_CPUID = (  # void (leaf, subleaf, uint32 answer[4])
    "53"  # push rbx
    "4989d0"  # mov r8, rdx
    "89f8"  # mov eax, edi
    "89f1"  # mov ecx, esi
    "0fa2"  # cpuid
    "418900"  # mov [r8], eax
    "41895804"  # mov [r8 + 4], ebx
    "41894808"  # mov [r8 + 8], ecx
    "4189500c"  # mov [r8 + 12], edx
    "5b"  # pop rbx
    "c3"  # ret
)
_XCR0 = (  # uint32 (void)
    "31c9"  # xor ecx, ecx
    "0f01d0"  # xgetbv
    "c3"  # ret
)


def define_cpu_check(b: Routines, triple: str, features: Collection[str]) -> None:
    """`ptr lacking_feature()` gives the name of one that the CPU lacks, or null."""
    architecture = architecture_of(triple)
    if "linux" not in triple or architecture not in known_features():
        raise RewriteError(f"compiled objects are for Linux on x86-64 or AArch64, not {triple}")
    known = known_features()[architecture]
    if unknown := sorted(set(features) - known.keys()):
        raise RewriteError(f"a compiled object cannot ask a CPU for {', '.join(unknown)}")
    if architecture == "x86_64":
        _define_cpuid(b)
    with b.routine("lacking_feature", PTR):
        answers: dict[str, Value] = {}  # each cpuid costs microseconds in a virtual machine
        for feature in (each for each in known if each in features):
            for source, bits in known[feature].items():
                if source not in answers:
                    answers[source] = _ask(b, source)
                mask = sum(1 << bit for bit in bits)
                b.give_if(b.differs(answers[source] & mask, mask), b.text(feature))


def _ask(b: Routines, source: str) -> Value:
    if source in AUXILIARY:
        return b.c("getauxval", I64, AUXILIARY[source])
    if source == "xcr0":
        allowed = b.differs(_ask(b, "1.0.ecx") & _OSXSAVE, 0)
        return b.choose(allowed, lambda: [b.c("xcr0", U32)], lambda: [b.const(U32, 0)])[0]
    leaf, subleaf, register = source.split(".")
    numbers = b.const(U32, int(leaf, 0)), b.int32(int(subleaf)), _REGISTERS.index(register)
    return b.c("cpuid_word", U32, *numbers)


def _define_cpuid(b: Routines) -> None:
    for name, result, types, code in (
        ("cpuid", "void", "i32, i32, ptr", bytes.fromhex(_CPUID)),
        ("xcr0", "i32", "", bytes.fromhex(_XCR0)),
    ):
        body = f"[{len(code)} x i8] [{', '.join(f'i8 {byte}' for byte in code)}]"
        b.declarations[name] = (
            f"define internal {result} @{name}({types}) naked noinline optnone nounwind "
            f"prologue {body} {{\n  unreachable\n}}"
        )
    with b.routine("cpuid_word", U32, U32, I32, I64) as (leaf, subleaf, register):
        answer = b.stack(16)
        # Past its last leaf, a CPU may answer for another.
        b.do("cpuid", leaf & 1 << 31, b.int32(0), answer)
        b.give_if(b.load(U32, answer) < leaf)
        b.do("cpuid", leaf, subleaf, answer)
        b.give(b.load(U32, answer, register))
