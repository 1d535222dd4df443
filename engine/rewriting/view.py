"""A node of any opset, seen in today's form of its op."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.language import contrib, operators, schemas
from rewrite.engine.language import values as v
from rewrite.engine.language.patterns import Op
from rewrite.engine.language.values import Unknown

# Before these opsets the op meant something else, or ordered its inputs otherwise.
REDEFINED = {
    "DFT": 20,
    "Dropout": 7,
    "GridSample": 20,
    "GroupNormalization": 21,
    "Resize": 11,
    "RoiAlign": 16,
    "Scan": 9,
}
# Before opset 13 these ran over all axes from `axis` on, so only the last axis means the same.
FLATTENING = ("Softmax", "LogSoftmax", "Hardmax")

_FILLS = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
_WEIGHTS = {"Conv": 1, "ConvTranspose": 1, "ConvInteger": 1, "DeformConv": 1, "QLinearConv": 3}
_NUMBERED = re.compile(r"_\d+$")


def op_of(node: ir.Node) -> Op:
    """The op that rules know `node` by."""
    return base_op((node.domain, node.op_type))


def base_op(op: Op) -> Op:
    """All bodies of one `fuse:` name, which are numbered, are one op."""
    return (op[0], _NUMBERED.sub("", op[1])) if op[0] == schemas.FUSED_DOMAIN else op


@dataclass
class View:
    node: ir.Node
    op: Op
    inputs: list[ir.Value | None]
    attributes: dict[str, Any]  # those that the node states, as expressions see them
    problem: str = ""  # why no rule can name this node, if so

    def attribute(self, name: str) -> Any:
        """The attribute or its default; None if it has none. May raise Unknown."""
        return self.attributes[name] if name in self.attributes else self._default(name)

    def at_default(self, name: str) -> bool:
        stated = self.attributes[name]
        if name in _FILLS and schemas.today(self.op):
            return all(item == _FILLS[name] for item in stated)
        if name == "kernel_shape":
            return self.op[1] in _WEIGHTS
        try:
            default = self._default(name)
            return any(operators.equal(each, default) for each in self.spellings(name, stated))
        except Unknown:
            return False

    def spellings(self, name: str, value: Any) -> list[Any]:
        """`value`, and for an axis also the same axis counted from the other end."""
        if name != "axis" or self.op[0] or self.op[1] == "OneHot" or not isinstance(value, int):
            return [value]
        if (rank := self.rank(0)) is None or not -rank <= value < rank:
            return [value]
        return [value, value + rank if value < 0 else value - rank]

    def rank(self, position: int) -> int | None:
        value = self.inputs[position] if position < len(self.inputs) else None
        shape = None if value is None else shape_of(value)
        return None if shape is None else len(shape)

    def _default(self, name: str) -> Any:
        schema = schemas.today(self.op)
        if schema is None:
            formal = (contrib.formal_attributes(self.op) or {}).get(name)
            return attribute_value(formal.default) if formal and formal.default else None
        if name not in schemas.attributes_of(schema):
            return None
        weights = _WEIGHTS.get(self.op[1])
        if name in _FILLS:
            return [_FILLS[name]] * self._spatial(weights) * (2 if name == "pads" else 1)
        if name == "kernel_shape" and weights:
            kernel = self.inputs[weights]
            if kernel is None or (shape := shape_of(kernel)) is None:
                raise Unknown("the shape of the weights is unknown")
            return shape[2:]
        if name == "perm":
            if (rank := self.rank(0)) is None:
                raise Unknown("perm defaults to the reversed axes, and the rank is unknown")
            return list(reversed(range(rank)))
        if name == "num_outputs" and len(self.inputs) == 1:
            return len(self.node.outputs)
        if (self.op[1], name) == ("ConstantOfShape", "value"):
            return v.stored(np.zeros(1, np.float32))
        return stated_default(schema, name)

    def _spatial(self, weights: int | None) -> int:
        if "kernel_shape" in self.attributes:
            return len(self.attributes["kernel_shape"])
        if rank := (weights and self.rank(weights)) or self.rank(0):
            return rank - 2
        raise Unknown("the number of spatial axes is unknown")


@cache
def stated_default(schema: onnx.defs.OpSchema, name: str) -> Any:
    default = schemas.attributes_of(schema)[name].default_value
    return attribute_value(ir.serde.deserialize_attribute(default)) if default.type else None


def attribute_value(attribute: ir.Attr) -> Any:
    match attribute.type:
        case ir.AttributeType.FLOAT:
            return v.stored(np.asarray(attribute.value, np.float32))
        case ir.AttributeType.FLOATS:
            return [v.stored(np.asarray(item, np.float32)) for item in attribute.value]
        case ir.AttributeType.INTS | ir.AttributeType.STRINGS:
            return list(attribute.value)
        case ir.AttributeType.TENSOR:
            return v.stored(attribute.value.numpy())
    return attribute.value


def view_of(editor: Editor, node: ir.Node) -> View:
    view = View(node, op_of(node), list(node.inputs), {})
    for name, attribute in node.attributes.items():
        if attribute.is_ref():
            view.problem = f"its '{name}' differs from one call of the function to the next"
        else:
            view.attributes[name] = attribute_value(attribute)
    opset = editor.opset(node, node.domain) or 0
    schema = schemas.at_opset(view.op, opset)
    if schema is None and schemas.history(view.op):
        view.problem = f"opset {opset} has no {node.op_type}"
    elif schema and schema is not schemas.today(view.op) and not view.problem:
        _modernise(editor, view, schema, opset)
    while view.inputs and view.inputs[-1] is None:
        view.inputs.pop()
    return view


def _modernise(editor: Editor, view: View, schema: onnx.defs.OpSchema, opset: int) -> None:
    name, today = view.op[1], schemas.today(view.op)
    assert today is not None
    if opset < REDEFINED.get(name, 0):
        view.problem = f"{name} means something else before opset {REDEFINED[name]}"
    if name in FLATTENING and opset < 13:
        axis = view.attributes.setdefault("axis", 1)
        if -1 not in view.spellings("axis", axis):
            view.problem = f"before opset 13, {name} runs over all axes from {axis} on"
    if name == "BatchNormalization" and opset < 14 and any(o.name for o in view.node.outputs[1:]):
        view.attributes["training_mode"] = 1
    for key in [key for key in view.attributes if key not in schemas.attributes_of(today)]:
        value = view.attributes.pop(key)
        if (position := schemas.MOVED.get(name, {}).get(key)) is not None:
            _move_to_inputs(editor, view, position, [value] if key == "k" else value)
        elif key not in schemas.attributes_of(schema):
            view.problem = f"it has the unknown attribute '{key}'"
        elif key != "consumed_inputs" and not operators.equal(value, stated_default(schema, key)):
            view.problem = f"today's {name} has nothing like its '{key}'"


def _move_to_inputs(editor: Editor, view: View, position: int, value: Any) -> None:
    constant, first = v.array(value), view.inputs[0]
    data = constant.data if constant.dtype is None else constant.data.astype(constant.dtype)
    if view.op[1] in ("Clip", "Pad") and constant.dtype is not None:
        if first is None or first.dtype is None:
            view.problem = "the type of its input is unknown"
            return
        with np.errstate(over="ignore"):
            data = data.astype(first.dtype.numpy())
    view.inputs += [None] * (position + 1 - len(view.inputs))
    view.inputs[position] = editor.new_constant(data)
