"""Changes to a whole model that users ask for: input shapes, a newer opset, no functions."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED, infer_shapes
from rewrite.engine.graph.inlining import inline_calls
from rewrite.engine.graph.opsets import raise_opset
from rewrite.engine.graph.sizes import Symbol, shape_of
from rewrite.engine.graph.walk import collector_paused, nested_nodes, root_graphs
from rewrite.engine.ops.schemas import has_lost_its_kernel
from rewrite.grammar.errors import RewriteError, did_you_mean


def set_input_shapes(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> None:
    """Fix the dynamic sizes of the named inputs, and whatever follows for the outputs."""
    if not shapes:
        return
    inputs = {value.name or "": value for value in model.graph.inputs}
    for name, sizes in shapes.items():
        if name not in inputs:
            hint = did_you_mean(name, inputs) or f"; it has {', '.join(map(repr, inputs))}"
            raise RewriteError(f"the model has no input '{name}'{hint}")
        _check_fits(inputs[name], sizes)
    for name, sizes in shapes.items():
        inputs[name].shape = _with_sizes(inputs[name].shape, sizes)
    model.meta[ANNOTATED] = False
    infer_shapes(model)
    for value in model.graph.outputs:
        inferred, declared = shape_of(value), value.shape
        if inferred is not None and declared is not None and len(inferred) == len(declared):
            pairs = zip(inferred, declared, strict=True)
            value.shape = _with_sizes(
                declared, [b if isinstance(a, Symbol) else a for a, b in pairs]
            )
    model.meta[ANNOTATED] = False
    infer_shapes(model)


def _check_fits(value: ir.Value, sizes: Sequence[int]) -> None:
    wanted = f"input '{value.name}' cannot have the shape {list(sizes)}"
    if value.type is not None and not isinstance(value.type, ir.TensorType):
        raise RewriteError(f"{wanted}: it is not a tensor")
    if not all(0 <= size < 2**63 for size in sizes):
        raise RewriteError(f"{wanted}: a size is negative or too large")
    declared = value.shape if value.const_value is None else value.const_value.shape
    if declared is not None and (
        len(declared) != len(sizes)
        or any(isinstance(a, int) and 0 <= a != b for a, b in zip(declared, sizes, strict=True))
    ):
        raise RewriteError(f"{wanted}: the model declares {declared}")


def _with_sizes(shape: ir.Shape | None, sizes: Sequence[int | ir.SymbolicDim]) -> ir.Shape:
    if shape is None:
        return ir.Shape(sizes)
    return ir.Shape(sizes, [shape.get_denotation(axis) for axis in range(len(shape))])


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
