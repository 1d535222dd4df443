"""Keep `--opset` from giving a model that ONNX Runtime no longer loads.

ONNX Runtime lacks kernels for the newest versions of some ops, and runs retired ops only in old
models. No older version of an op can be named in a newer model.
"""

from contextlib import suppress

import onnx_ir as ir

from rewrite.engine.graph.prepare import convert_opset, without_kernels
from rewrite.engine.graph.walk import describe, nested_nodes, root_graphs
from rewrite.engine.verify.oracle import why_refused
from rewrite.grammar.errors import RewriteError


class OpsetGuard:
    """Made once `converted` is at its new opset, and before any rule runs."""

    def __init__(self, original: ir.Model, converted: ir.Model) -> None:
        self._original = original
        self._old, self._new = (model.opset_imports.get("", 0) for model in (original, converted))
        self._refused = self._old != self._new and bool(why_refused(converted))
        # A model with a plugin's ops loads here at no opset, so only the list of kernels can tell.
        self._loaded = self._refused and not why_refused(original)

    def objection(self, result: ir.Model) -> str:
        """What ONNX Runtime has against `result`, and had not before. Rules may have removed it."""
        if not self._refused:
            return ""
        if lost := lost_kernels(result, self._old, self._new):
            nodes = (node for root in root_graphs(result) for node in nested_nodes(root))
            first = next(node for node in nodes if not node.domain and node.op_type in lost)
            why = f"it has no {' or '.join(lost)} there, for {describe(first)}"
        elif not (self._loaded and (why := why_refused(result))):
            return ""
        return f"ONNX Runtime cannot run the model at opset {self._new}: {why}"

    def newest_that_runs(self) -> int:
        for opset in range(self._new - 1, self._old, -1):
            if not lost_kernels(self._original, self._old, opset):
                with suppress(RewriteError):
                    raised = convert_opset(self._original.clone(), opset)
                    if not self._loaded or not why_refused(raised):
                        return opset
        return self._old


def lost_kernels(model: ir.Model, old: int, new: int) -> list[str]:
    """The model's ops that ONNX Runtime runs at the opset `old`, and not at `new`."""
    never = without_kernels(model, old)
    return [op for op in without_kernels(model, new) if op not in never]


def runs_any_model_at(opset: int) -> bool:
    value = ir.val("x", ir.DataType.FLOAT, [1])
    node = ir.node("Neg", [value])
    graph = ir.Graph([value], node.outputs, nodes=[node], opset_imports={"": opset})
    return not why_refused(ir.Model(graph, ir_version=8))
