"""Declarative, fuzzed rewrite rules for ONNX models.

The names here are the whole public surface, with `rewrite.testing`. They load on first use, so that
importing the package, as the command line does, costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rewrite.apply_rules import CheckFailed, apply
    from rewrite.compile_model import compile
    from rewrite.engine.language.load import Rules
    from rewrite.find_pattern import find
    from rewrite.fuzz_subjects import fuzz
    from rewrite.grammar.errors import RewriteError
    from rewrite.prove_rules import prove
    from rewrite.session import Session
    from rewrite.verify_models import verify

__all__ = [
    "CheckFailed",
    "RewriteError",
    "Rules",
    "Session",
    "apply",
    "compile",
    "find",
    "fuzz",
    "prove",
    "verify",
]

_HOMES = {
    "CheckFailed": "rewrite.apply_rules",
    "RewriteError": "rewrite.grammar.errors",
    "Rules": "rewrite.engine.language.load",
    "Session": "rewrite.session",
    "apply": "rewrite.apply_rules",
    "compile": "rewrite.compile_model",
    "find": "rewrite.find_pattern",
    "fuzz": "rewrite.fuzz_subjects",
    "prove": "rewrite.prove_rules",
    "verify": "rewrite.verify_models",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rewrite' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
