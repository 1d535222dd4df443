"""Fix, free, name or change the sizes of a model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED, infer_shapes
from rewrite.engine.graph.inference import Inference, Scope
from rewrite.engine.graph.plugins import follow
from rewrite.engine.graph.sizes import Symbol, shape_of
from rewrite.engine.graph.walk import dependants_of, describe
from rewrite.engine.interface.resizing import Change, resize
from rewrite.engine.ops.call import InvalidNode
from rewrite.grammar.errors import RewriteError, did_you_mean

KEEP, UNNAMED = "_", "?"

WantedShapes: TypeAlias = Mapping[str, Sequence[int | str]]
_Dim: TypeAlias = int | ir.SymbolicDim


@dataclass(frozen=True)
class Changes:
    mended: dict[str, str] = field(default_factory=dict)  # what was done, by node
    warnings: list[str] = field(default_factory=list)

    def __add__(self, other: "Changes") -> "Changes":
        return Changes(self.mended | other.mended, self.warnings + other.warnings)


def set_input_shapes(model: ir.Model, shapes: WantedShapes) -> Changes:
    """Each size is a number, the name of a dynamic size, UNNAMED or KEEP. The outputs follow."""
    if not shapes:
        return Changes()
    inputs = {value.name or "": value for value in model.graph.inputs}
    for name in (name for name in shapes if name not in inputs):
        hint = did_you_mean(name, inputs) or f"; it has {', '.join(map(repr, inputs))}"
        raise RewriteError(f"the model has no input '{name}'{hint}")
    wanted = {inputs[name]: _shape_for(inputs[name], sizes) for name, sizes in shapes.items()}
    pairs = [
        (value, axis, old, new)
        for value, shape in wanted.items()
        for axis, (old, new) in enumerate(zip(value.shape or (), shape, strict=False))
    ]
    changes = [
        Change(value.name or "", axis, old, new if isinstance(new, int) else new.value)
        for value, axis, old, new in pairs
        if isinstance(old, int) and old >= 0 and (not isinstance(new, int) or old != new)
    ]
    # `resize` tries what it changes, but not the dynamic sizes that are fixed.
    checks = any(
        isinstance(new, int) and (not isinstance(old, int) or old < 0) for *_, old, new in pairs
    )
    faulty = _rejected(model.clone()).keys() if checks else ()
    done = Changes(*resize(model, changes)) if changes else Changes()
    renamed = {
        old.value: new
        for _, _, old, new in pairs
        if not isinstance(old, int) and not isinstance(new, int) and old.value
    }
    declared = [value.shape for value in model.graph.outputs]
    stale = dependants_of(model.graph, [inputs[change.input] for change in changes])
    for value in stale:
        if value.shape is not None and value not in wanted:
            value.shape = _with_sizes(value.shape, [ir.SymbolicDim(None)] * len(value.shape))
    follow(model, {old.value: new for _, _, old, new in pairs if not isinstance(old, int)})
    for value, shape in wanted.items():
        value.shape = shape
    model.meta[ANNOTATED] = False
    infer_shapes(model)
    for result, why in _rejected(model).items() if checks else ():
        if result not in faulty:
            sizes = " and ".join(f"'{value.name}' as {shape}" for value, shape in wanted.items())
            raise RewriteError(f"the model cannot take {sizes}: {why}")
    for value, before in zip(model.graph.outputs, declared, strict=True):
        if before is not None and value not in wanted:
            value.shape = _following(value, before, renamed, value in stale)
    model.meta[ANNOTATED] = False
    infer_shapes(model)
    return done


def _rejected(model: ir.Model) -> dict[str | None, str]:
    """Why nodes cannot take their inputs, by their first results."""
    infer_shapes(model)
    inference, found = Inference(model), {}
    for node in (node for node in model.graph if node.outputs):
        try:
            inference.node(node, Scope(model.opset_imports))
        except InvalidNode as error:
            why = str(error).rpartition("Error] ")[2]
            found[node.outputs[0].name] = f"{describe(node)} prevents it: {why}"
    return found


def _shape_for(value: ir.Value, sizes: Sequence[int | str]) -> ir.Shape:
    refusal = f"input '{value.name}' cannot have the shape [{', '.join(map(str, sizes))}]"
    if value.type is not None and not isinstance(value.type, ir.TensorType):
        raise RewriteError(f"{refusal}: it is not a tensor")
    if not all(0 <= size < 2**63 for size in sizes if isinstance(size, int)):
        raise RewriteError(f"{refusal}: a size is negative or too large; name a dynamic one")
    for word in (size for size in sizes if isinstance(size, str) and size != UNNAMED):
        if not word.isidentifier():
            raise RewriteError(f"{refusal}: {word!r} is no number, name, '{KEEP}' or '{UNNAMED}'")
    declared = value.shape if value.const_value is None else value.const_value.shape
    if declared is not None and len(declared) != len(sizes):
        raise RewriteError(f"{refusal}: the model declares {declared}, which has another rank")
    unknown = ir.SymbolicDim(None)
    dims: list[_Dim] = []
    for axis, size in enumerate(sizes):
        if size == KEEP:
            dims.append(unknown if value.shape is None else value.shape[axis])
        elif isinstance(size, str):
            dims.append(unknown if size == UNNAMED else ir.SymbolicDim(size))
        elif value.const_value is not None and size != value.const_value.shape[axis]:
            raise RewriteError(f"{refusal}: the model declares {declared} for its default value")
        else:
            dims.append(size)
    return _with_sizes(value.shape, dims)


def _following(
    output: ir.Value, declared: ir.Shape, renamed: Mapping[str, _Dim], is_stale: bool
) -> ir.Shape:
    """What an output declares now. Where inference cannot tell, it keeps what still holds."""
    inferred = shape_of(output)
    if inferred is None or len(inferred) != len(declared):
        inferred = [Symbol.fresh()] * len(declared)
    dims: list[_Dim] = []
    for size, old in zip(inferred, declared, strict=True):
        if isinstance(size, int):
            dims.append(size)
        elif not isinstance(old, int):
            dims.append(renamed.get(old.value or "", old))
        else:
            dims.append(ir.SymbolicDim(size.name) if is_stale else old)
    return _with_sizes(declared, dims)


def _with_sizes(shape: ir.Shape | None, sizes: Sequence[_Dim]) -> ir.Shape:
    if shape is None:
        return ir.Shape(sizes)
    return ir.Shape(sizes, [shape.get_denotation(axis) for axis in range(len(shape))])
