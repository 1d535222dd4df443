"""Nodes that make or read a sequence or an optional, whose members the pattern must name."""

from __future__ import annotations

from typing import Any

from onnx.defs import OpSchema
from onnx_ir import DataType

from rewrite.engine.ops.call import Opaque
from rewrite.engine.prove.graph import Container, Node, Unproved, Value
from rewrite.engine.prove.lazy.arrays import lazy
from rewrite.engine.prove.lazy.dtypes import ALL, Type
from rewrite.engine.prove.logic.paths import Unsupported, path


def _types_by_kind(formal: OpSchema.FormalParameter) -> dict[str, frozenset[DataType]]:
    """The element types that it allows in a tensor (""), a "seq" and an "optional"."""
    forms = {"": "tensor({})", "seq": "seq(tensor({}))", "optional": "optional(tensor({}))"}
    return {
        kind: frozenset(x for x in ALL if form.format(x.name.lower()) in formal.types)
        for kind, form in forms.items()
    }


def _check_inputs(node: Node, schema: OpSchema) -> Type | None:
    """Returns the type of the members, which all tensors but a position have."""
    name, shared = node.op[1], None
    for at, value in enumerate(node.inputs):
        if value is None:
            continue
        formal = schema.inputs[min(at, len(schema.inputs) - 1)]
        kind, types = value.kind if isinstance(value, Container) else "", _types_by_kind(formal)
        if not types[kind]:
            raise Unsupported(f"the members of what {name} reads are not known")
        if node.matched:
            value.dtype.narrow(types[kind])
        elif not value.dtype.split(types[kind].__contains__):
            raise Unproved(f"the new {name} does not take {min(value.dtype.options).name.lower()}")
        if formal.name != "position":
            shared = shared or value.dtype
            if node.matched:
                shared.unify(value.dtype)
            elif shared != value.dtype:
                raise Unproved(f"the new {name} has inputs of different types")
    return shared


def result_of(node: Node, schema: OpSchema, name: str, misfit: str) -> Value:
    """What the reference needs of its arrays is what makes the node valid."""
    dtype, here = _check_inputs(node, schema), path()
    if dtype is None and not node.matched:
        raise Unsupported(f"there is no encoding of a new, empty {node.op[1]}")
    inputs: list[Any] = [
        list(x.members) if isinstance(x, Container) else x and x.data() for x in node.inputs
    ]
    try:
        with here.reworded(misfit):
            found = node.call.contained(*inputs)
    except NotImplementedError:
        raise Unsupported(f"{node.op[1]} has no reference") from None
    except Opaque as error:
        raise Unsupported(f"{node.op[1]} fails: {error}") from None
    if isinstance(found, list):
        kind = "optional" if _types_by_kind(schema.outputs[0])["optional"] else "seq"
        return Container(name, dtype or Type(ALL, name), kind, found)
    return Value.of(name, lazy(found))
