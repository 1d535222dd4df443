"""Builds the IR from a proto, refusing by name what is invalid or cannot be kept.

onnx_ir's own reader accepts dangling inputs, drops sparse initializers, and keeps the proto alive.
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir
from onnx import AttributeProto

from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.walk import ANNOTATION, describe
from rewrite.engine.io.storage import DataFolder, tensor_over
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
            producer_name=proto.producer_name or None,
            producer_version=proto.producer_version or None,
            domain=proto.domain or None,
            model_version=proto.model_version or None,
            doc_string=proto.doc_string or None,
            metadata_props=_properties(proto.metadata_props),
        )
        for each in proto.functions:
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
            doc_string=proto.doc_string or None,
            opset_imports=_imports(proto.opset_import),
            name=proto.name,
            metadata_props=_properties(proto.metadata_props),
        )
        attributes = [self._attribute(each, ChainMap()) for each in proto.attribute_proto]
        attributes += [ir.Attr(name, ir.AttributeType.UNDEFINED, None) for name in proto.attribute]
        return ir.Function(
            proto.domain, proto.name, proto.overload, graph=graph, attributes=attributes
        )

    def _graph(
        self, proto: onnx.GraphProto, outer: ChainMap[str, ir.Value], weights: Mapping[str, Array]
    ) -> ir.Graph:
        if len(outer.maps) > MAX_NESTING + 1:
            raise RewriteError(f"subgraphs are nested more than {MAX_NESTING} deep")
        for sparse in proto.sparse_initializer:
            raise RewriteError(f"the sparse initializer '{sparse.values.name}' cannot be kept")
        values: _Values = {}
        inputs = [_define(values, info.name) for info in proto.input]
        initializers = []
        for each in proto.initializer:
            name = each.name
            value = values.get(name)
            if value is None or value.const_value is not None:
                value = _define(values, name)
            value.const_value = self._tensor(each, weights.get(name))
            initializers.append(value)
        nodes = self._nodes(proto.node, outer.new_child(values))
        outputs = [_output(values, info.name) for info in proto.output]

        for info in (*proto.value_info, *proto.output, *proto.input):
            if info.name in values:
                _declare(values[info.name], info)
        fed = {*inputs, *outputs}
        for value in initializers:
            if (tensor := value.const_value) is not None and (value not in fed or not value.type):
                assert isinstance(tensor.shape, ir.Shape)
                value.type, value.shape = ir.TensorType(tensor.dtype), tensor.shape
        for note in proto.quantization_annotation:
            if note.tensor_name in values:
                names = _properties(note.quant_parameter_tensor_names)
                values[note.tensor_name].meta[ANNOTATION] = names or {}
        return ir.Graph(
            inputs,
            outputs,
            nodes=nodes,
            initializers=initializers,
            doc_string=proto.doc_string or None,
            name=proto.name or None,
            metadata_props=_properties(proto.metadata_props),
        )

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
        ]
        nodes = []
        for proto, outputs in results:
            try:
                if proto.device_configurations:
                    raise RewriteError("has device_configurations, which cannot be kept")
                inputs = [values.get(name) or _outer(scope, name) for name in proto.input[:]]
                node = ir.Node(
                    _text(proto.domain),
                    _text(proto.op_type),
                    inputs,
                    [self._attribute(each, scope) for each in proto.attribute],
                    overload=proto.overload,
                    outputs=outputs,
                    name=_text(proto.name),
                    doc_string=proto.doc_string or None,
                    metadata_props=_properties(proto.metadata_props),
                )
            except RewriteError as error:
                failed = ir.Node("", proto.op_type, [], outputs=outputs, name=proto.name)
                raise RewriteError(f"{describe(failed)}: {error}") from None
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
                    _text(proto.name)
                    self._attributes[key] = ir.serde.deserialize_attribute(proto)
                return self._attributes[key]
        kind = ir.AttributeType(proto.type)
        return ir.Attr(_text(proto.name), kind, value, doc_string=proto.doc_string or None)

    def _tensor(self, proto: onnx.TensorProto, data: Array | None) -> ir.TensorProtocol:
        try:
            tensor = self._contents(proto, data)
        except (ValueError, TypeError, AssertionError, OverflowError) as error:
            raise RewriteError(f"the tensor '{proto.name}' is invalid: {error}") from error
        tensor.name = proto.name
        if proto.doc_string:
            tensor.doc_string = proto.doc_string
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
            header = ir.serde.deserialize_tensor(proto)
            assert isinstance(header, ir.ExternalTensor)
            stored = self._folder.tensor(header)
            if stored.nbytes >= EXTERNAL_BYTES:
                return stored
            return tensor_over(stored.tobytes(), dtype, dims)
        if data is None:
            return tensor_over(
                proto.raw_data or ir.serde.TensorProtoTensor(proto).tobytes(), dtype, dims
            )
        return tensor_over(data.data, dtype, dims)


def _text(text: str | bytes) -> str:
    """protobuf hands over text that is not UTF-8 as bytes."""
    if isinstance(text, bytes):
        raise RewriteError(f"the name {text[:80]!r} is not UTF-8")
    return text


def _define(values: _Values, name: str) -> ir.Value:
    if name in values:
        raise RewriteError(f"the value '{name}' is defined twice")
    if not name:
        raise RewriteError("an input or initializer has no name")
    value = values[name] = ir.Value(name=_text(name))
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
    kind = info.type
    while (field := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
        kind = getattr(kind, field).elem_type
    if field in ("map_type", "opaque_type"):
        raise RewriteError(f"'{info.name}' has a {field}, which cannot be kept")
    ir.serde.deserialize_value_info_proto(info, value)


def _imports(entries: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if e.domain == "ai.onnx" else _text(e.domain): e.version for e in entries}


def _properties(entries: Any) -> dict[str, str] | None:
    if not entries:
        return None
    properties: dict[str, str] = {}
    for entry in entries:
        if properties.setdefault(entry.key, entry.value) != entry.value:
            raise RewriteError(f"the metadata key '{entry.key}' has two values")
    return properties
