"""A few nodes as boxes and arrows, in words that outlive the graph. The page lays them out."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import onnx_ir as ir

from rewrite.engine.graph.constants import array_of, tensor_of
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.language.values import describe
from rewrite.engine.rewriting.functions import fused_function

MAX_BOXES = 120
MAX_LINES = 8
_LONGEST = 200  # characters of one line


class Box(TypedDict):
    kind: str  # "value", "op" or "fused"
    title: str
    lines: list[str]
    reads: list[int]  # the positions of earlier boxes


def draw(
    model: ir.Model, nodes: Sequence[ir.Node], results: Mapping[ir.Value, ir.Value]
) -> list[Box]:
    """`nodes` come producers first. `results` maps each value of the match to what gives it."""
    boxes: list[Box] = []
    places: dict[ir.Value, int] = {}

    def place(value: ir.Value) -> int:
        if value not in places:
            places[value] = len(boxes)
            boxes.append(_value_box(value, []))
        return places[value]

    for node in nodes[-MAX_BOXES:]:
        varying = [value for value in node.inputs if value and tensor_of(value) is None]
        reads = [*map(place, varying[:MAX_BOXES])]
        places.update(dict.fromkeys(node.outputs, len(boxes)))
        boxes.append(_node_box(model, node, reads))
    for old, new in list(results.items())[:MAX_BOXES]:
        boxes.append(_value_box(old, [place(new)]))
    if len(nodes) > MAX_BOXES:
        left_out = f"{len(nodes) - MAX_BOXES:,} earlier nodes are not drawn"
        boxes.append(Box(kind="value", title=left_out, lines=[], reads=[]))
    return boxes


def _value_box(value: ir.Value, reads: list[int]) -> Box:
    constant = tensor_of(value) is not None
    title = "constant" if constant else (value.name or "")[:_LONGEST]
    return Box(kind="value", title=title, lines=[_described(value)], reads=reads)


def _node_box(model: ir.Model, node: ir.Node, reads: list[int]) -> Box:
    function = fused_function(model, node)
    if function:
        lines = [inner.op_type for inner in function]
    else:
        constants = [value for value in node.inputs if value and tensor_of(value) is not None]
        lines = [f"const {_described(value)}" for value in constants[: MAX_LINES + 1]]
        lines += [f"{name} = {_attribute(each.value)}" for name, each in node.attributes.items()]
    if len(lines) > MAX_LINES:
        lines[MAX_LINES - 1 :] = ["and more"]
    named = [line[:_LONGEST] for line in (*filter(None, [node.name]), *lines)]
    return Box(kind="fused" if function else "op", title=node.op_type, lines=named, reads=reads)


def _described(value: ir.Value) -> str:
    tensor, shape = tensor_of(value), shape_of(value)
    if tensor is not None and len(tensor.shape) < 2 and tensor.size <= 4:
        if (data := array_of(value)) is not None:
            return _attribute(data.tolist())
    return ("?" if value.dtype is None else describe(value.dtype)) + (
        "" if shape is None else describe(shape)
    )


def _attribute(value: Any) -> str:
    match value:
        case float():
            return f"{value:g}"
        case int() | str():
            return str(value)
        case list() | tuple():
            return f"[{', '.join(map(_attribute, value[:8]))}{', ...' * (len(value) > 8)}]"
    return "a subgraph" if isinstance(value, ir.Graph) else "a tensor"
