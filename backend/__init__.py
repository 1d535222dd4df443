"""Lowering, tensorizing, code generation and the runtime."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx_ir as ir


def native_check(model: "ir.Model") -> "Callable[[ir.Node], bool]":
    """Loads the backend, so it is called only when a rule asks `native(y)`."""
    from rewrite.backend.planning import compiler

    return compiler.native_check(model)
