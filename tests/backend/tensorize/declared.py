"""Instructions as users would write them."""

from rewrite.backend.tensorize import read_intrinsics
from rewrite.grammar.document import parse_document
from rewrite.grammar.errors import Source

VNNI_256 = {
    "name": "mine",
    "requires": "[avx512vnni, avx512vl]",
    "operands": "int32[8] acc, uint8[8, 4] a, int8[8, 4] b",
    "computes": "acc[i] += int32(a[i, k]) * int32(b[i, k])",
    "emit": "llvm.x86.avx512.vpdpbusd.256(acc, a, b)",
}
PORTABLE = {"requires": "[]", "emit": "acc + sum(int32(a) * int32(b))"}
SHARED_DATA = {
    "requires": "[]",
    "operands": "int32[4] acc, uint8[4] a, int8[4, 4] b",
    "computes": "acc[i] += int32(a[k]) * int32(b[i, k])",
    "emit": "acc + sum(int32(broadcast(a)) * int32(b))",
}
TILE = {
    "requires": "[i8mm]",
    "operands": "int32[2, 2] acc, int8[2, 8] a, int8[2, 8] b",
    "computes": "acc[i, j] += int32(a[i, k]) * int32(b[j, k])",
    "emit": "llvm.aarch64.neon.smmla.v4i32.v16i8(acc, a, b)",
}
PAIRS = {
    "requires": "[avx2]",
    "emit": "acc + llvm.x86.avx2.pmadd.wd(as_int16(llvm.x86.avx2.pmadd.ub.sw(a, b)), int16(1))",
}


def rule_file(**changes):
    lines = [f"{key}: {text}" for key, text in (VNNI_256 | changes).items()]
    return "version: 1\nintrinsics:\n  - " + "\n    ".join(lines) + "\n"


def section(**changes):
    return parse_document(Source("mine.yaml", rule_file(**changes))).entries["intrinsics"]


def declare(**changes):
    (intrinsic,) = read_intrinsics([section(**changes)])
    return intrinsic
