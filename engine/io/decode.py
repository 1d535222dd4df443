"""Builds the IR from a proto. It takes what ONNX Runtime takes, and refuses the rest by name.

onnx_ir's own reader accepts dangling inputs, drops sparse initializers, and keeps the proto alive.
"""

from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir
from onnx import AttributeProto

from rewrite.engine.graph.constants import Array, SparseTensor, literal_tensor
from rewrite.engine.graph.walk import ANNOTATION, describe
from rewrite.engine.io.kept import KEPT, SHARDING, Kept, MapType, RawString, holds_map
from rewrite.engine.io.storage import DataFolder, tensor_over
from rewrite.engine.io.validation import is_built_in
from rewrite.grammar.errors import RewriteError

# protobuf itself parses no file whose subgraphs nest much deeper.
MAX_NESTING = 30
# Smaller tensors are always held in memory and saved inside the model.
EXTERNAL_BYTES = 1024

_Values: TypeAlias = dict[str, ir.Value]
_DTYPES = {int(dtype): dtype for dtype in ir.DataType if dtype != ir.DataType.UNDEFINED}


class Decoder:
    def __init__(self, folder: DataFolder, weights: Mapping[str, Array]) -> None:
        """`weights` has the data that was taken out of the main graph's initializers."""
        self._folder = folder
        self._weights = weights
        self._attributes: dict[bytes, ir.Attr] = {}

    def model(self, proto: onnx.ModelProto) -> ir.Model:
        graph = self._graph(proto.graph, ChainMap(), self._weights)
        graph.opset_imports.update(_imports(proto.opset_import))
        model = ir.Model(
            graph,
            ir_version=proto.ir_version,
            producer_name=_text(proto.producer_name),
            producer_version=_text(proto.producer_version),
            domain=_text(proto.domain),
            model_version=proto.model_version or None,
            doc_string=_text(proto.doc_string),
            metadata_props=_properties(proto.metadata_props),
        )
        kept = model.meta[KEPT] = Kept()
        kept.fields.training_info.extend(proto.training_info)
        kept.fields.configuration.extend(proto.configuration)
        kept.trained = kept.trained_values(graph)
        for each in proto.functions:
            if is_built_in(each.domain, each.name, graph.opset_imports.get(each.domain)):
                kept.fields.functions.append(each)
                continue
            try:
                function = self._function(each)
                if model.functions.setdefault(function.identifier(), function) is not function:
                    raise RewriteError("it is defined twice")
            except RewriteError as error:
                raise RewriteError(f"in the function '{each.name}': {error}") from None
        return model

    def _function(self, proto: onnx.FunctionProto) -> ir.Function:
        values: _Values = {}
        inputs = [_define(values, name) for name in proto.input]
        nodes = self._nodes(proto.node, ChainMap(values))
        graph = ir.Graph(
            inputs,
            [_output(values, name) for name in proto.output],
            nodes=nodes,
            doc_string=_text(proto.doc_string),
            opset_imports=_imports(proto.opset_import),
            name=_text(proto.name),
            metadata_props=_properties(proto.metadata_props),
        )
        attributes = [self._attribute(each, ChainMap()) for each in proto.attribute_proto]
        attributes += [ir.Attr(name, ir.AttributeType.UNDEFINED, None) for name in proto.attribute]
        return ir.Function(
            _name(proto.domain),
            _name(proto.name),
            proto.overload,
            graph=graph,
            attributes=attributes,
        )

    def _graph(
        self, proto: onnx.GraphProto, outer: ChainMap[str, ir.Value], weights: Mapping[str, Array]
    ) -> ir.Graph:
        if len(outer.maps) > MAX_NESTING + 1:
            raise RewriteError(f"subgraphs are nested more than {MAX_NESTING} deep")
        values: _Values = {}
        inputs = [_define(values, info.name) for info in proto.input]
        # Of constants that share a name, the last holds.
        tensors = {t.name: self._tensor(t, weights.get(t.name)) for t in proto.initializer}
        tensors.update({t.values.name: self._sparse(t) for t in proto.sparse_initializer})
        protos = self._without_repeats(proto.node, {*values, *tensors}, tensors)
        tensors.pop("", None)
        for name, tensor in tensors.items():
            (values.get(name) or _define(values, name)).const_value = tensor
        initializers = [values[name] for name in tensors]
        nodes = self._nodes(protos, outer.new_child(values))
        outputs = [_output(values, info.name) for info in proto.output]

        for info in (*proto.value_info, *proto.output, *proto.input):
            if info.name in values:
                _declare(values[info.name], info)
        fed = {*inputs, *outputs}
        for value in initializers:
            if (held := value.const_value) is not None and (value not in fed or not value.type):
                assert isinstance(held.shape, ir.Shape)
                value.type, value.shape = ir.TensorType(held.dtype), held.shape
        for note in proto.quantization_annotation:
            if note.tensor_name in values:
                names = _properties(note.quant_parameter_tensor_names)
                values[note.tensor_name].meta[ANNOTATION] = names or {}
        return ir.Graph(
            inputs,
            outputs,
            nodes=nodes,
            initializers=initializers,
            doc_string=_text(proto.doc_string),
            name=_text(proto.name),
            metadata_props=_properties(proto.metadata_props),
        )

    def _without_repeats(
        self,
        protos: Iterable[onnx.NodeProto],
        taken: set[str],
        tensors: dict[str, ir.TensorProtocol],
    ) -> list[onnx.NodeProto]:
        """A Constant node whose name another constant or an input has goes into `tensors`."""
        nodes = list(protos)
        constants = {n: node for n, node in enumerate(nodes) if _is_constant(node)}
        counts = Counter(node.output[0] for node in constants.values())
        moved = set()
        for number, node in constants.items():
            if (name := node.output[0]) in taken or counts[name] > 1:
                if (tensor := literal_tensor(self._literal(node))) is not None:
                    tensors[name] = tensor
                    moved.add(number)
        return [node for number, node in enumerate(nodes) if number not in moved]

    def _literal(self, node: onnx.NodeProto) -> ir.Attr:
        """What a Constant holds. ONNX Runtime reads its first attribute, and no other."""
        first = node.attribute[0]
        if first.ref_attr_name or first.name != "sparse_value":
            return self._attribute(first, ChainMap())
        sparse = self._sparse(first.sparse_tensor)
        sparse.in_node = True
        return ir.AttrTensor("value", sparse)

    def _nodes(
        self, protos: Iterable[onnx.NodeProto], scope: ChainMap[str, ir.Value]
    ) -> list[ir.Node]:
        values = scope.maps[0]
        assert isinstance(values, dict)
        # All results are defined first, because the nodes may be out of order.
        results = [
            (
                proto,
                [_define(values, name) if name else ir.Value(name="") for name in proto.output[:]],
            )
            for proto in protos
            if proto.output or proto.input
        ]
        nodes = []
        for proto, outputs in results:
            try:
                inputs = [values.get(name) or _outer(scope, name) for name in proto.input[:]]
                node = ir.Node(
                    _name(proto.domain),
                    _name(proto.op_type),
                    inputs,
                    [self._literal(proto)]
                    if _is_constant(proto)
                    else [self._attribute(each, scope) for each in proto.attribute],
                    overload=proto.overload,
                    outputs=outputs,
                    name=_name(proto.name),
                    doc_string=_text(proto.doc_string),
                    metadata_props=_properties(proto.metadata_props),
                )
            except RewriteError as error:
                failed = ir.Node("", proto.op_type, [], outputs=outputs, name=proto.name)
                raise RewriteError(f"{describe(failed)}: {error}") from None
            if proto.device_configurations:
                node.meta[SHARDING] = onnx.NodeProto(
                    device_configurations=proto.device_configurations
                )
            nodes.append(node)
        return nodes

    def _attribute(self, proto: AttributeProto, scope: ChainMap[str, ir.Value]) -> ir.Attr:
        value: Any
        match None if proto.ref_attr_name else proto.type:
            case AttributeProto.GRAPH:
                value = self._graph(proto.g, scope, {})
            case AttributeProto.GRAPHS:
                value = [self._graph(graph, scope, {}) for graph in proto.graphs]
            case AttributeProto.TENSOR:
                value = self._tensor(proto.t, None)
            case AttributeProto.TENSORS:
                value = [self._tensor(tensor, None) for tensor in proto.tensors]
            case AttributeProto.SPARSE_TENSOR | AttributeProto.SPARSE_TENSORS:
                raise RewriteError(f"the sparse tensor in '{proto.name}' cannot be kept")
            case AttributeProto.UNDEFINED:
                raise RewriteError(f"the attribute '{proto.name}' has no type")
            case _:
                key = proto.SerializeToString()
                if key not in self._attributes:
                    self._attributes[key] = _plain_attribute(proto)
                return self._attributes[key]
        kind = ir.AttributeType(proto.type)
        return ir.Attr(_name(proto.name), kind, value, doc_string=_text(proto.doc_string))

    def _sparse(self, proto: onnx.SparseTensorProto) -> SparseTensor:
        values, indices = (self._tensor(t, None).numpy() for t in (proto.values, proto.indices))
        try:
            return SparseTensor(values, indices, tuple(proto.dims))
        except (ValueError, TypeError) as error:
            name = proto.values.name
            raise RewriteError(f"the sparse tensor '{name}' is invalid: {error}") from error

    def _tensor(self, proto: onnx.TensorProto, data: Array | None) -> ir.TensorProtocol:
        try:
            tensor = self._contents(proto, data)
        except (ValueError, TypeError, AssertionError, OverflowError) as error:
            raise RewriteError(f"the tensor '{proto.name}' is invalid: {error}") from error
        tensor.name = _name(proto.name)
        if proto.doc_string:
            tensor.doc_string = _text(proto.doc_string)
        if proto.metadata_props:
            tensor.metadata_props.update(_properties(proto.metadata_props) or {})
        return tensor

    def _contents(self, proto: onnx.TensorProto, data: Array | None) -> ir.TensorProtocol:
        dtype, dims = _DTYPES.get(proto.data_type), tuple(proto.dims[:])
        if dtype is None:
            raise ValueError(f"{proto.data_type} is no data type")
        if dims and min(dims) < 0:
            raise ValueError("a size is negative")
        if dtype is ir.DataType.STRING:
            strings = np.array(proto.string_data[:], object).reshape(dims)
            return ir.StringTensor(list(strings.flat), shape=ir.Shape(dims))
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            stored = self._folder.tensor(proto)
            if stored.nbytes >= EXTERNAL_BYTES:
                return stored
            return tensor_over(stored.tobytes(), dtype, dims)
        if data is None:
            return tensor_over(
                proto.raw_data or ir.serde.TensorProtoTensor(proto).tobytes(), dtype, dims
            )
        return tensor_over(data.data, dtype, dims)


def _is_constant(node: onnx.NodeProto) -> bool:
    if node.op_type != "Constant" or node.domain not in ("", "ai.onnx"):
        return False
    return len(node.output) == 1 and len(node.attribute) > 0


def _plain_attribute(proto: AttributeProto) -> ir.Attr:
    if proto.type != AttributeProto.STRINGS or proto.ref_attr_name:
        attribute = ir.serde.deserialize_attribute(proto)
    else:
        attribute = ir.AttrStrings("", [_string(data) for data in proto.strings])
    attribute.name, attribute.doc_string = _name(proto.name), _text(proto.doc_string)
    return attribute


def _string(data: bytes) -> Any:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return RawString(data)


def _name(text: str | bytes) -> str:
    """protobuf hands over text that is not UTF-8 as bytes, and refuses to take it back."""
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")


def _text(text: str | bytes) -> str | None:
    return _name(text) if text else None


def _define(values: _Values, name: str) -> ir.Value:
    if name in values:
        raise RewriteError(f"the value '{name}' is defined twice")
    if not name:
        raise RewriteError("an input has no name")
    value = values[name] = ir.Value(name=_name(name))
    return value


def _outer(scope: Mapping[str, ir.Value], name: str) -> ir.Value | None:
    if name and name not in scope:
        raise RewriteError(f"it reads '{name}', which nothing produces")
    return scope[name] if name else None


def _output(values: _Values, name: str) -> ir.Value:
    if name not in values:
        raise RewriteError(f"nothing in its graph produces the output '{name}'")
    return values[name]


def _declare(value: ir.Value, info: onnx.ValueInfoProto) -> None:
    if holds_map(info.type):
        value.type = MapType(info.type)
    else:
        value.type = ir.serde.deserialize_type_proto_for_type(info.type)
        value.shape = ir.serde.deserialize_type_proto_for_shape(info.type)
    value.doc_string = _text(info.doc_string)
    if info.metadata_props:
        value.metadata_props.update(_properties(info.metadata_props) or {})


def _imports(entries: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if e.domain == "ai.onnx" else _name(e.domain): e.version for e in entries}


def _properties(entries: Any) -> dict[str, str] | None:
    """Of two values for one key, the last holds."""
    return {_name(entry.key): _name(entry.value) for entry in entries} if entries else None
