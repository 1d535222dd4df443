"""Whether a node fits its schema, whether it is pure, and whether two have equal attributes."""

from collections.abc import Hashable, Iterable, Mapping
from functools import cache

import onnx_ir as ir
from onnx.defs import OpSchema

from rewrite.engine.graph.meanings import meanings_of
from rewrite.engine.graph.sizes import UNKNOWN
from rewrite.engine.graph.walk import nested_nodes, subgraphs
from rewrite.engine.ops.call import Call, InvalidNode
from rewrite.engine.ops.registry import call_of, entry_of
from rewrite.engine.ops.schemas import at_opset

_PLAIN = frozenset(
    {ir.AttributeType.INT, ir.AttributeType.INTS, ir.AttributeType.STRING, ir.AttributeType.STRINGS}
)
_SMALL_TENSOR = 1024


def check_form(node: ir.Node, opset: int | None) -> None:
    """Raise InvalidNode if the inputs, outputs or attributes do not fit the op's schema."""
    present = tuple([value is not None for value in node._inputs])
    attributes = []
    for attribute in node._attributes.data.values():
        attributes.append((attribute.name, attribute.type))
        if type(attribute.value) is bytes and not node.domain and node.op_type != "Constant":
            raise InvalidNode(f"'{attribute.name}' is not UTF-8")
    op = node._domain, node._op_type
    fault = _form_fault(*op, opset, present, len(node._outputs), tuple(attributes))
    if not fault and attributes and entry_of(op).fault is not Call.fault:
        fault = call_of(node, opset, lambda _: UNKNOWN).fault()
    if fault:
        raise InvalidNode(fault)


@cache
def _form_fault(
    domain: str,
    op_type: str,
    opset: int | None,
    present: tuple[bool, ...],
    outputs: int,
    attributes: tuple[tuple[str, ir.AttributeType], ...],
) -> str | None:
    schema = at_opset((domain, op_type), opset)
    if schema is None:
        return None
    op = f"{op_type} at opset {opset}"
    if not schema.min_input <= len(present) <= schema.max_input:
        return f"{op} cannot take {len(present)} inputs"
    if not schema.min_output <= outputs <= schema.max_output:
        return f"{op} cannot give {outputs} outputs"
    for formal, given in zip(schema.inputs, present, strict=False):
        if not given and formal.option == OpSchema.FormalParameterOption.Single:
            return f"{op} needs its input '{formal.name}'"
    formals = schema.attributes
    for name, kind in attributes:
        if name not in formals:
            # ONNX lets these through too.
            if name.startswith("__") or op_type == "LayerNormalization":
                continue
            return f"{op} has no attribute '{name}'"
        wanted = ir.AttributeType(int(formals[name].type))  # type: ignore[call-overload]
        if kind not in (wanted, ir.AttributeType.UNDEFINED):
            return f"{op} needs '{name}' as {wanted.name}, not {kind.name}"
    for name, attribute in formals.items():
        if attribute.required and name not in dict(attributes):
            return f"{op} needs the attribute '{name}'"
    return None


def attributes_key(attributes: Iterable[ir.Attr]) -> Hashable:
    """Equal for attributes that mean the same, and that keep nothing large alive."""
    return frozenset([(a.name, a._type, _attribute_key(a)) for a in attributes])


def _attribute_key(attribute: ir.Attr) -> Hashable:
    value: Hashable = attribute._value
    if attribute._ref_attr_name is not None:
        return ("@", attribute.ref_attr_name)
    if attribute._type in _PLAIN:
        return value
    if attribute.type in (ir.AttributeType.FLOAT, ir.AttributeType.FLOATS):
        return repr(value)  # tells -0.0 from 0.0
    if attribute.type == ir.AttributeType.TENSOR:
        tensor = attribute.value
        if tensor.dtype != ir.DataType.STRING and tensor.size <= _SMALL_TENSOR:
            return (tensor.dtype, tensor.shape.numpy(), tensor.tobytes())
    return object()


class Purity:
    """Knows which nodes of a model always give the same result for the same inputs."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._functions: dict[ir.Function, bool] = {}

    def __call__(self, node: ir.Node, opsets: Mapping[str, int]) -> bool:
        function = self._model.functions.get(node.op_identifier())
        if function is not None:
            if function not in self._functions:
                self._functions[function] = all(
                    self(inner, function.opset_imports) for inner in nested_nodes(function.graph)
                )
            return self._functions[function]
        opset = opsets.get(node.domain)
        if at_opset((node.domain, node.op_type), opset) is None:
            meaning = meanings_of(self._model).get((node.domain, node.op_type))
            return meaning is not None and meaning.is_pure
        if not call_of(node, opset).is_pure():
            return False
        return all(self(inner, opsets) for body in subgraphs(node) for inner in body)
