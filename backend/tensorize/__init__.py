"""Instructions declared in rule files, and their matching against an anchor's loops."""

from rewrite.backend.tensorize.intrinsic import Intrinsic
from rewrite.backend.tensorize.library import available, builtin_intrinsics, read_intrinsics
from rewrite.backend.tensorize.probe import Finding, check_compiles, fuzz_intrinsic

__all__ = [
    "Finding",
    "Intrinsic",
    "available",
    "builtin_intrinsics",
    "check_compiles",
    "fuzz_intrinsic",
    "read_intrinsics",
]
