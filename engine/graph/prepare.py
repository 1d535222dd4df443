"""Changes to a whole model that users ask for: a newer opset, no functions."""

import onnx_ir as ir

from rewrite.engine.graph.inlining import inline_calls
from rewrite.engine.graph.opsets import raise_opset
from rewrite.engine.graph.walk import collector_paused, nested_nodes, root_graphs
from rewrite.engine.ops.schemas import has_lost_its_kernel


def convert_opset(model: ir.Model, opset: int) -> ir.Model:
    """Bring `model`, in place, to `opset` of the standard domain, and return it."""
    with collector_paused():
        raise_opset(model, opset)
    return model


def without_kernels(model: ir.Model, opset: int) -> list[str]:
    """The model's ops that ONNX Runtime runs at some opsets, but not at `opset`."""
    ops = {n.op_type for root in root_graphs(model) for n in nested_nodes(root) if not n.domain}
    return [op for op in sorted(ops) if has_lost_its_kernel(op, opset)]


def inline_functions(model: ir.Model, keep_domain: str | None = None) -> None:
    """Replace every call of a local function by its body, but for those of `keep_domain`."""
    with collector_paused():
        inline_calls(model, {f for f in model.functions.values() if f.domain != keep_domain})
