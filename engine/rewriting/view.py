"""A node of any opset, seen in today's form of its op."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.walk import FUSED_DOMAIN
from rewrite.engine.language import values as v
from rewrite.engine.language.patterns import Op
from rewrite.engine.language.values import Unknown
from rewrite.engine.ops.call import Call, Undecided
from rewrite.engine.ops.registry import call_of

_NUMBERED = re.compile(r"_\d+$")


def op_of(node: ir.Node) -> Op:
    """The op that rules know `node` by."""
    return base_op((node.domain, node.op_type))


def base_op(op: Op) -> Op:
    """All bodies of one `fuse:` name, which are numbered, are one op."""
    return (op[0], _NUMBERED.sub("", op[1])) if op[0] == FUSED_DOMAIN else op


@dataclass
class View:
    node: ir.Node
    op: Op
    call: Call
    inputs: list[ir.Value | None]
    attributes: dict[str, Any]  # those that the node states, as expressions see them
    problem: str  # why no rule can name this node, if so

    def attribute(self, name: str) -> Any:
        """The attribute or its default; None if it has none. May raise Unknown."""
        return self.attributes[name] if name in self.attributes else attribute_of(self.call, name)

    def at_default(self, name: str) -> bool:
        try:
            return self.call.is_default(name)
        except Undecided:
            return False


def attribute_of(call: Call, name: str) -> Any:
    try:
        return for_expressions(call[name])
    except Undecided as undecided:
        raise Unknown(f"'{name}' has no known default: {undecided}") from None


def for_expressions(value: Any) -> Any:
    match value:
        case float():
            return v.stored(np.asarray(value, np.float32))
        case tuple():
            return list(map(for_expressions, value))
        case np.ndarray():
            return v.stored(value)
    return value


def view_of(editor: Editor, node: ir.Node) -> View:
    meaning = editor.meanings.get((node.domain, node.op_type)) if node.domain else None
    call = meaning.call(node) if meaning else call_of(node, editor.opset(node, node.domain))
    inputs = [*node.inputs, *[None] * (len(call.inputs) - len(node.inputs))]
    for position, array in call.promoted.items():
        inputs[position] = editor.new_constant(array)
    while inputs and inputs[-1] is None:
        inputs.pop()
    problem = call.outdated
    for name, attribute in node.attributes.data.items():
        if attribute.is_ref():
            problem = f"its '{name}' differs from one call of the function to the next"
    attributes = {name: for_expressions(value) for name, value in call.stated.items()}
    return View(node, op_of(node), call, inputs, attributes, problem)
