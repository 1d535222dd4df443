"""Builds a proto from the IR, and leaves it to the caller where each tensor's data goes."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import onnx
import onnx_ir as ir

from rewrite.engine.graph.constants import SparseTensor
from rewrite.engine.graph.names import defined_values
from rewrite.engine.graph.walk import ANNOTATION
from rewrite.engine.io.kept import KEPT, SHARDING, MapType

# Given a tensor and its proto, which has all but the data, it supplies the data or a reference.
Store = Callable[[ir.TensorProtocol, onnx.TensorProto], None]

_TYPE = ir.AttributeType


def embed(tensor: ir.TensorProtocol, proto: onnx.TensorProto) -> None:
    if tensor.dtype != ir.DataType.STRING:
        proto.raw_data = tensor.tobytes()
    elif isinstance(tensor, ir.StringTensor):
        proto.string_data.extend(tensor.string_data())
    else:
        proto.string_data.extend(tensor.numpy().flat)


class Encoder:
    def __init__(self, store: Store = embed) -> None:
        self._store = store
        self._types: dict[Hashable, onnx.TypeProto] = {}

    def model(self, model: ir.Model, without: Iterable[ir.Value] = ()) -> onnx.ModelProto:
        """The main graph's initializers in `without` are left out."""
        proto = onnx.ModelProto(
            ir_version=model.ir_version,
            producer_name=model.producer_name,
            producer_version=model.producer_version,
            domain=model.domain,
            model_version=model.model_version,
            doc_string=model.doc_string,
        )
        _add_imports(proto, model.opset_imports)
        _add_properties(proto.metadata_props, model.metadata_props)
        self._graph(model.graph, proto.graph, frozenset(without))
        for function in model.functions.values():
            self._function(function, proto.functions.add())
        if kept := model.meta.get(KEPT):
            kept.check(model.graph)
            proto.MergeFrom(kept.fields)
        return proto

    def _function(self, function: ir.Function, proto: onnx.FunctionProto) -> None:
        """No shapes are written: they differ from call to call."""
        proto.domain, proto.name = function.domain, function.name
        if function.overload:
            proto.overload = function.overload
        if function.doc_string:
            proto.doc_string = function.doc_string
        _add_imports(proto, function.opset_imports)
        _add_properties(proto.metadata_props, function.metadata_props)
        proto.input.extend(value.name or "" for value in function.inputs)
        proto.output.extend(value.name or "" for value in function.outputs)
        for attribute in function.attributes.values():
            if attribute.value is None:
                proto.attribute.append(attribute.name)
            else:
                self._attribute(attribute, proto.attribute_proto.add())
        self._nodes(function.graph, proto.node)

    def _graph(
        self, graph: ir.Graph, proto: onnx.GraphProto, without: frozenset[ir.Value] = frozenset()
    ) -> None:
        proto.name = graph.name or "graph"
        if graph.doc_string:
            proto.doc_string = graph.doc_string
        _add_properties(proto.metadata_props, graph.metadata_props)
        for value in graph.inputs:
            _describe_value(value, proto.input.add())
        for value in graph.outputs:
            _describe_value(value, proto.output.add())
        for name, value in graph.initializers.items():
            tensor = value.const_value
            if type(tensor) is SparseTensor and tensor.in_node and not value.is_graph_input():
                node = proto.node.add(op_type="Constant", output=[name])
                self._sparse_value(tensor, node)
            elif type(tensor) is SparseTensor:
                self._sparse(tensor, name, proto.sparse_initializer.add())
            elif tensor is not None and value not in without:
                self._store(tensor, describe_tensor(tensor, name, proto.initializer.add()))
        self._nodes(graph, proto.node)
        for value in dict.fromkeys(defined_values(graph)):
            if value._metadata and (names := value.meta.get(ANNOTATION)):
                note = proto.quantization_annotation.add(tensor_name=value.name)
                _add_properties(note.quant_parameter_tensor_names, names)
            if not value.name or value.is_graph_output() or value.is_graph_input():
                continue
            if value.doc_string or value._metadata_props:
                _describe_value(value, info := proto.value_info.add())
                _drop_size_names(info.type)
            elif value.type is not None and not value.is_initializer():
                proto.value_info.add(name=value.name).type.CopyFrom(self._type(value))

    def _type(self, value: ir.Value) -> onnx.TypeProto:
        kind = value.type
        key = (kind.dtype if type(kind) is ir.TensorType else id(kind), id(value.shape))
        if key not in self._types:  # inference shares one object among equal shapes
            info = onnx.ValueInfoProto()
            _describe_value(value, info)
            _drop_size_names(info.type)
            self._types[key] = info.type
        return self._types[key]

    def _nodes(self, graph: ir.Graph, protos: Any) -> None:
        for node in graph:
            outputs = [value.name for value in node.outputs]
            while outputs and not outputs[-1] and not node.domain:
                outputs.pop()
            proto = protos.add(
                op_type=node.op_type,
                input=["" if value is None else value.name for value in node.inputs],
                output=outputs,
                name=node.name or None,
                domain=node.domain or None,
                overload=node.overload or None,
                doc_string=node.doc_string,
            )
            if node._metadata_props:
                _add_properties(proto.metadata_props, node.metadata_props)
            if node._metadata and SHARDING in node.meta:
                _add_sharding(node.meta[SHARDING], proto)
            for attribute in node.attributes.data.values():
                if type(attribute.value) is SparseTensor and node.op_type == "Constant":
                    self._sparse_value(attribute.value, proto)
                else:
                    self._attribute(attribute, proto.attribute.add())

    def _sparse_value(self, tensor: SparseTensor, node: onnx.NodeProto) -> None:
        attribute = node.attribute.add(name="sparse_value", type=onnx.AttributeProto.SPARSE_TENSOR)
        self._sparse(tensor, node.output[0], attribute.sparse_tensor)

    def _sparse(self, tensor: SparseTensor, name: str, proto: onnx.SparseTensorProto) -> None:
        proto.dims.extend(tensor.shape.numpy())
        embed(tensor.values, describe_tensor(tensor.values, name, proto.values))
        embed(tensor.indices, describe_tensor(tensor.indices, None, proto.indices))

    def _attribute(self, attribute: ir.Attr, proto: onnx.AttributeProto) -> None:
        kind, value = attribute.type, attribute.value
        if attribute.is_ref():
            ir.serde.serialize_reference_attribute_into(proto, attribute)
            return
        if kind is _TYPE.GRAPH:
            self._graph(value, proto.g)
        elif kind is _TYPE.GRAPHS:
            for graph in value:
                self._graph(graph, proto.graphs.add())
        elif kind is _TYPE.TENSOR:
            self._store(value, describe_tensor(value, value.name, proto.t))
        elif kind is _TYPE.TENSORS:
            for tensor in value:
                self._store(tensor, describe_tensor(tensor, tensor.name, proto.tensors.add()))
        else:
            ir.serde.serialize_attribute_into(proto, attribute)
            return
        proto.MergeFrom(onnx.AttributeProto(name=attribute.name, type=kind.name))
        if attribute.doc_string:
            proto.doc_string = attribute.doc_string


def describe_tensor(
    tensor: ir.TensorProtocol, name: str | None, proto: onnx.TensorProto
) -> onnx.TensorProto:
    """Fill `proto` with all but the data, and return it."""
    proto.data_type = tensor.dtype
    proto.dims.extend(tensor.shape.numpy())
    if name:
        proto.name = name
    if tensor.doc_string:
        proto.doc_string = tensor.doc_string
    _add_properties(proto.metadata_props, tensor.metadata_props)
    return proto


def _describe_value(value: ir.Value, proto: onnx.ValueInfoProto) -> None:
    ir.serde.serialize_value_into(proto, value)
    if isinstance(value.type, MapType):
        proto.type.CopyFrom(value.type.proto)


def _add_sharding(kept: onnx.NodeProto, proto: onnx.NodeProto) -> None:
    """Without what it says of values that the node no longer has."""
    proto.MergeFrom(kept)
    names = {*proto.input, *proto.output}
    for configuration in proto.device_configurations:
        for stale in [s for s in configuration.sharding_spec if s.tensor_name not in names]:
            configuration.sharding_spec.remove(stale)


def _drop_size_names(kind: onnx.TypeProto) -> None:
    """Given inner names, ONNX Runtime fuses SkipLayerNormalization, which is slower on a CPU."""
    for dim in kind.tensor_type.shape.dim:
        dim.ClearField("dim_param")


def _add_imports(proto: onnx.ModelProto | onnx.FunctionProto, imports: Mapping[str, int]) -> None:
    for domain, version in imports.items():
        proto.opset_import.add(domain=domain, version=version)


def _add_properties(protos: Any, properties: Mapping[str, str]) -> None:
    for key, value in properties.items():
        protos.add(key=key, value=value)
