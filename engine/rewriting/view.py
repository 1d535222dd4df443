"""A node of any opset, seen in today's form of its op."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.op_inference import signature_of
from rewrite.engine.graph.walk import FUSED_DOMAIN
from rewrite.engine.language import values as v
from rewrite.engine.language.patterns import Op
from rewrite.engine.language.values import Unknown
from rewrite.engine.ops.call import Call, Undecided


def op_of(node: ir.Node) -> Op:
    """The op that rules know `node` by."""
    op = node._domain, node._op_type
    return base_op(op) if op[0] else op


def base_op(op: Op) -> Op:
    """All bodies of one `fuse:` name, which are numbered, are one op."""
    return (op[0], _unnumbered(op[1])) if op[0] == FUSED_DOMAIN else op


@lru_cache(maxsize=1024)
def _unnumbered(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


@dataclass(slots=True)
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
    domain = node._domain
    if domain and (meaning := editor.meanings.get((domain, node.op_type))):
        call = meaning.call(node)
    else:
        call = signature_of(node, editor.opset(node, domain) or 0).call
    inputs = [*node._inputs]
    for position, array in call.promoted.items():
        inputs += [None] * (position + 1 - len(inputs))
        inputs[position] = editor.new_constant(array)
    while inputs and inputs[-1] is None:
        inputs.pop()
    problem = call.outdated
    for name, attribute in node._attributes.data.items():
        if attribute.is_ref():
            problem = f"its '{name}' differs from one call of the function to the next"
    attributes = {name: for_expressions(value) for name, value in call.stated.items()}
    return View(node, op_of(node), call, inputs, attributes, problem)
