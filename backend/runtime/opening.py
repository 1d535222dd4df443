"""From a user's model to one that is ready to run: the rules, then the backend."""

import os
from collections.abc import Sequence
from contextlib import suppress

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from rewrite.backend import tensorize
from rewrite.backend.runtime.runner import Runner
from rewrite.backend.target import target_for
from rewrite.engine.graph.files import load_model
from rewrite.engine.graph.prepare import convert_opset, inline_functions, without_kernels
from rewrite.engine.graph.walk import collector_paused
from rewrite.engine.language.load import load_rules
from rewrite.engine.pipeline import FOR_THE_BACKEND, optimise
from rewrite.grammar.errors import RewriteError

PLACEMENTS = ("optimal", "faster", "qualifying")
MAX_THREADS = 1024
TRANSFORMER_OPSETS = (23, 21)  # ONNX Runtime lacks some ops, such as the random ones, after 21

RuleFiles = Sequence[str | os.PathLike[str]]


def open_model(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto,
    threads: int = 1,
    isa: str | None = None,
    placement: str = "optimal",
    rules: RuleFiles = (),
    inspect: bool = False,
) -> Runner:
    if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
        raise RewriteError(
            f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}"
        )
    if placement not in PLACEMENTS:
        raise RewriteError(f"unknown placement {placement!r}; choose from {', '.join(PLACEMENTS)}")
    extra = [rules] if isinstance(rules, str | os.PathLike) else list(rules or ())
    rule_set = load_rules([*FOR_THE_BACKEND, *extra])
    target = target_for(isa, threads, rule_set.intrinsics)
    target.require_runnable()
    if target.intrinsics:
        tensorize.available(target)
    with collector_paused():
        model = load_model(_parsed(source) if isinstance(source, bytes) else source)
        inline_functions(model, keep_domain="rewrite")
        model = _with_transformer_ops(model)
        optimise(model, rule_set)
        return Runner(model, target, inspect=inspect)


def _parsed(data: bytes) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise RewriteError("the bytes are not an ONNX model, or are truncated") from error


def _with_transformer_ops(model: ir.Model) -> ir.Model:
    """Rules can only make Attention, LayerNormalization and Gelu where the opset has them."""
    if not any(node.op_type in ("Softmax", "Sqrt", "Erf") for node in model.graph):
        return model
    for opset in TRANSFORMER_OPSETS:
        if model.opset_imports.get("", opset) < opset and not without_kernels(model, opset):
            with suppress(RewriteError):
                return convert_opset(model.clone(), opset)
    return model
