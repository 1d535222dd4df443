"""An ONNX node of any opset, brought to the newest form of its op."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx

from rewrite.backend.body import Array

OLDEST_OPSET = 7

# Attributes that became inputs, with the position of each.
_NOW_INPUTS = {
    "Clip": {"min": 1, "max": 2},
    "Pad": {"pads": 1, "value": 2},
    "Slice": {"starts": 1, "ends": 2, "axes": 3},
    "Split": {"split": 1},
    "Squeeze": {"axes": 1},
    "Unsqueeze": {"axes": 1},
    "TopK": {"k": 1},
}
# Ops whose versions before these meant something else.
_CHANGED_AT = {"Resize": 11, "GroupNormalization": 21, "GridSample": 20, "RoiAlign": 16}
# The inputs whose contents, and not just their shapes, decide the shape of a result.
_SHAPE_OPERANDS = {
    "ConstantOfShape": (0,),
    "CumSum": (1,),
    "Expand": (1,),
    "OneHot": (1,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "Squeeze": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Unsqueeze": (1,),
}


@dataclass(frozen=True, eq=False)
class Form:
    """What a node does, apart from what it is wired to. Equal nodes share one."""

    op: str
    attrs: Mapping[str, Any]
    attributes: tuple[onnx.AttributeProto, ...]  # those that the node states, as ONNX holds them
    promoted: Mapping[int, Array]  # the attributes that are inputs now, by position
    shape_operands: tuple[int, ...]
    flattens: bool  # a softmax before opset 13 works on all axes from `axis` on


@cache
def newest_schema(op: str) -> onnx.defs.OpSchema:
    return onnx.defs.get_schema(op)


def form_of(node: onnx.NodeProto, opset: int) -> Form | None:
    """None if the node is no standard op, or has no equal in the newest opset."""
    op = node.op_type
    if node.domain not in ("", "ai.onnx") or not onnx.defs.has(op, opset):
        return None
    if opset < _CHANGED_AT.get(op, OLDEST_OPSET) or newest_schema(op).deprecated:
        return None
    declared = newest_schema(op).attributes
    stated = {attribute.name: attribute for attribute in node.attribute}
    for name, old in onnx.defs.get_schema(op, opset).attributes.items():
        if old.default_value.name:
            stated.setdefault(name, old.default_value)

    reduces = op.startswith("Reduce")
    promoted = {}
    for name, position in ({"axes": 1} if reduces else _NOW_INPUTS.get(op, {})).items():
        if name in stated:
            value = _python(stated.pop(name))
            dtype = np.float32 if isinstance(value, float) else np.int64
            promoted[position] = np.array([value] if name == "k" else value, dtype)
    if op == "BatchNormalization" and "spatial" in stated and stated.pop("spatial").i != 1:
        return None
    if op == "Split" and len(node.input) < 2 and not promoted and "num_outputs" not in stated:
        stated["num_outputs"] = onnx.helper.make_attribute("num_outputs", len(node.output))
    if not stated.keys() <= declared.keys():
        return None

    defaults = {name: a.default_value for name, a in declared.items() if a.default_value.name}
    return Form(
        op,
        {name: _python(attribute) for name, attribute in (defaults | stated).items()},
        tuple(stated.values()),
        promoted,
        (1,) if reduces else _SHAPE_OPERANDS.get(op, ()),
        flattens=op in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13,
    )


def _python(attribute: onnx.AttributeProto) -> Any:
    match value := onnx.helper.get_attribute_value(attribute):
        case bytes():
            return value.decode(errors="replace")
        case onnx.TensorProto():
            return onnx.numpy_helper.to_array(value)
        case list():
            return tuple(value)
    return value
