"""ONNX's op schemas: finding one, checking a node's form against it, and purity."""

from collections.abc import Hashable, Iterable, Mapping
from functools import cache

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from rewrite.engine.graph.constants import array_of
from rewrite.engine.graph.walk import nested_nodes, subgraphs

_RANDOM = frozenset(
    {
        "Bernoulli",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    }
)
_PLAIN = frozenset(
    {ir.AttributeType.INT, ir.AttributeType.INTS, ir.AttributeType.STRING, ir.AttributeType.STRINGS}
)
_SMALL_TENSOR = 1024


class InvalidNode(Exception):
    """A node that its schema or shape inference rejects."""


@cache
def find_schema(domain: str, op_type: str, opset: int | None) -> OpSchema | None:
    if opset is None or not 0 < opset < 2**31 or not onnx.defs.has(op_type, opset, domain):
        return None
    return onnx.defs.get_schema(op_type, opset, domain)


def check_form(node: ir.Node, opset: int | None) -> None:
    """Raise InvalidNode if the inputs, outputs or attributes do not fit the op's schema."""
    present = tuple([value is not None for value in node.inputs])
    attributes = []
    for attribute in node.attributes.data.values():
        attributes.append((attribute.name, attribute.type))
        if type(attribute.value) is bytes and not node.domain and node.op_type != "Constant":
            raise InvalidNode(f"'{attribute.name}' is not UTF-8")
    fault = _form_fault(
        node.domain, node.op_type, opset, present, len(node.outputs), tuple(attributes)
    )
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
    schema = find_schema(domain, op_type, opset)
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
    return frozenset([(a.name, a.type, _attribute_key(a)) for a in attributes])


def _attribute_key(attribute: ir.Attr) -> Hashable:
    value: Hashable = attribute.value
    if attribute.is_ref():
        return ("@", attribute.ref_attr_name)
    if attribute.type in _PLAIN:
        return value
    if attribute.type in (ir.AttributeType.FLOAT, ir.AttributeType.FLOATS):
        return repr(value)  # tells -0.0 from 0.0
    if attribute.type == ir.AttributeType.TENSOR:
        tensor = attribute.as_tensor()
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
        if node.domain or node.op_type in _RANDOM:
            return False
        if find_schema("", node.op_type, opsets.get("")) is None:
            return False
        if node.op_type == "Dropout":
            if len(node.inputs) < 3 or node.inputs[2] is None:
                return opsets[""] >= 7
            training = array_of(node.inputs[2])
            return training is not None and not training.any()
        return all(self(inner, opsets) for body in subgraphs(node) for inner in body)
