"""What a model does with an input, as far as that limits the values and sizes it can take."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from rewrite.engine.graph.sizes import Size, shape_of

# Ops whose result holds the elements of their first input, or of any input.
_CARRY_FIRST = (
    *("Identity", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Expand", "Tile", "Slice", "Split", "Gather", "GatherElements", "Pad", "Clip", "Abs"),
)
_CARRY_ANY = ("Concat", "Where", "Min", "Max")
_ARITHMETIC = ("Add", "Sub", "Mul", "CumSum")
_KEEP_AXES = ("Identity", "Cast", "Add", "Sub", "Mul", "Div", "QuantizeLinear", "DequantizeLinear")
_INDEXED = ("Gather", "GatherElements", "Scatter", "ScatterElements", "GatherBlockQuantized")
# The first input of each op that is a size, a count or a position.
_COUNTS = {
    **dict.fromkeys(("ConstantOfShape", "Range"), 0),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "TopK", "Slice", "Pad", "Split", "OneHot"), 1),
    **dict.fromkeys(("Resize", "Upsample"), 1),
}
_MAX_FOLLOWED = 256


@dataclass
class Limits:
    """`bounds` are the sizes that the input indexes; None is one that is not known."""

    bounds: list[Size | None] = field(default_factory=list)
    shifted: bool = False  # arithmetic lies between the input and an index
    counts: bool = False
    divides: bool = False


def limits_of(model: ir.Model, source: ir.Value) -> Limits:
    limits = Limits()
    queue, seen = [(source, False)], {source}
    for value, shifted in queue:
        for node, index in _readers(model, value):
            op = node.op_type
            if index == 1 and op in (*_INDEXED, "GatherND", "ScatterND"):
                limits.bounds += _indexed_sizes(node)
                limits.shifted |= shifted
            elif index >= _COUNTS.get(op, index + 1) or (op, index) == ("Loop", 0):
                limits.counts = True
            elif index == 1 and op in ("Div", "Mod"):
                limits.divides = True
            elif op in (*_CARRY_ANY, *_ARITHMETIC) or (op in _CARRY_FIRST and index == 0):
                for result in node.outputs:
                    if result not in seen and len(seen) < _MAX_FOLLOWED:
                        seen.add(result)
                        queue.append((result, shifted or op in _ARITHMETIC))
    return limits


def forced_sizes(model: ir.Model, source: ir.Value) -> dict[int, int]:
    """By axis, the sizes that weights demand, though the input declares them dynamic."""
    rank = len(source.shape or ())
    forced = {}
    queue = [source]
    for value in queue:
        for node, index in _readers(model, value):
            other = node.inputs[1] if index == 0 and len(node.inputs) > 1 else None
            weight = (shape_of(other) if other else None) or []
            if node.op_type in _KEEP_AXES and len(queue) < 8:
                queue += [v for v in node.outputs if v.shape is not None and len(v.shape) == rank]
            elif len(weight) < 2:
                continue
            elif node.op_type == "Conv" and isinstance(weight[1], int):
                forced[1] = weight[1] * _integer(node, "group", 1)
            elif node.op_type in ("MatMul", "Gemm") and not _integer(node, "transA", 0):
                if isinstance(inner := weight[_integer(node, "transB", 0) - 2], int):
                    forced[rank - 1] = inner
    return forced


def _readers(model: ir.Model, value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """The uses of `value`, looking into local functions."""
    for node, index in value.uses():
        function = model.functions.get(node.op_identifier())
        if function is None:
            yield node, index
        elif index < len(function.inputs):
            yield from _readers(model, function.inputs[index])


def _indexed_sizes(node: ir.Node) -> list[Size | None]:
    data, indices = (shape_of(value) if value else None for value in node.inputs[:2])
    if not data:
        return [None]
    if node.op_type in _INDEXED:
        return [data[_integer(node, "axis", _integer(node, "gather_axis", 0)) % len(data)]]
    depth = indices[-1] if indices and isinstance(indices[-1], int) else len(data)
    return [*data[_integer(node, "batch_dims", 0) :][:depth]]


def _integer(node: ir.Node, name: str, default: int) -> int:
    attribute = node.attributes.get(name)
    return attribute.value if attribute and isinstance(attribute.value, int) else default
