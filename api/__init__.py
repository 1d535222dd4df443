"""Declarative, fuzzed rewrite rules for ONNX models.

The names here are the whole public surface, with `rewrite.testing`. They load on first use, so that
importing the package, as the command line does, costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rewrite.apply_rules import apply
    from rewrite.engine.language.load import Rules
    from rewrite.grammar.errors import RewriteError
    from rewrite.session import Session

__all__ = ["RewriteError", "Rules", "Session", "apply"]

_HOMES = {
    "RewriteError": "rewrite.grammar.errors",
    "Rules": "rewrite.engine.language.load",
    "Session": "rewrite.session",
    "apply": "rewrite.apply_rules",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rewrite' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
