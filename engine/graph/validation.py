"""Refuses, by name, what is not a valid model and what onnx_ir would silently drop."""

from collections import ChainMap
from collections.abc import Container, Iterable

import onnx
import onnx_ir as ir

from rewrite.engine.graph.schemas import InvalidNode, check_form
from rewrite.engine.graph.walk import callers_first, describe, nested_nodes, root_graphs, sort_graph
from rewrite.grammar.errors import RewriteError

# protobuf itself parses no file whose subgraphs nest much deeper.
MAX_NESTING = 30

_SPARSE = (onnx.AttributeProto.SPARSE_TENSOR, onnx.AttributeProto.SPARSE_TENSORS)


def check_proto(model: onnx.ModelProto) -> None:
    if not model.HasField("graph"):
        raise RewriteError("not an ONNX model, or cut short: it holds no graph")
    if not model.opset_import:
        raise RewriteError("the model imports no opset; the file may be cut short")
    if not model.graph.output:
        raise RewriteError("the graph has no outputs")
    if model.ir_version > onnx.IR_VERSION:
        raise RewriteError(
            f"IR version {model.ir_version} is newer than {onnx.IR_VERSION}, "
            "the newest that the installed onnx package reads"
        )
    if model.training_info:
        raise RewriteError("the model has training_info, which cannot be kept")
    _unique((entry.key for entry in model.metadata_props), "the metadata key")
    _unique(
        (f"{f.domain}.{f.name}:{f.overload}".rstrip(":") for f in model.functions), "the function"
    )
    _check_graph(model.graph, ChainMap(), 0)
    for function in model.functions:
        try:
            defined = _check_nodes(
                function.node, _unique(function.input, "the value"), ChainMap(), 0
            )
            _check_outputs(function.output, defined)
        except RewriteError as error:
            raise RewriteError(f"in the function '{function.name}': {error}") from None


def check_structure(model: ir.Model) -> None:
    """Check each node against its schema and sort the graphs, which finds cycles."""
    for root in root_graphs(model):
        opsets = root.opset_imports
        for node in nested_nodes(root):
            _check_text(node)
            if node.domain not in opsets:
                domain = node.domain or "ai.onnx"
                raise RewriteError(
                    f"{describe(node)} is of the domain '{domain}', which is not imported"
                )
            try:
                if node.op_identifier() not in model.functions:
                    check_form(node, opsets[node.domain])
            except InvalidNode as error:
                raise RewriteError(f"{describe(node)} is invalid: {error}") from None
        sort_graph(root)
    callers_first(model)


def _check_text(node: ir.Node) -> None:
    """protobuf hands over text that is not UTF-8 as bytes."""
    texts: list[object] = [node.op_type, node.domain, node.name]
    for attribute in node.attributes.data.values():
        texts.append(attribute.name)
        if not node.domain and node.op_type != "Constant":
            texts.append(attribute.value)
    for text in texts:
        if type(text) is bytes:
            raise RewriteError(f"{describe(node)} holds {text[:80]!r}, which is not UTF-8")


def _check_graph(graph: onnx.GraphProto, outer: ChainMap[str, None], depth: int) -> None:
    if depth > MAX_NESTING:
        raise RewriteError(f"subgraphs are nested more than {MAX_NESTING} deep")
    for sparse in graph.sparse_initializer:
        raise RewriteError(f"the sparse initializer '{sparse.values.name}' cannot be kept")
    for value in (*graph.input, *graph.output, *graph.value_info):
        _check_type(value.name, value.type)
    defined = _unique((value.name for value in graph.input), "the input")
    defined |= _unique((tensor.name for tensor in graph.initializer), "the initializer")
    if "" in defined:
        raise RewriteError("an input or initializer has no name")
    _check_outputs(
        (value.name for value in graph.output), _check_nodes(graph.node, defined, outer, depth)
    )


def _check_nodes(
    nodes: Iterable[onnx.NodeProto],
    defined: dict[str, None],
    outer: ChainMap[str, None],
    depth: int,
) -> dict[str, None]:
    nodes = list(nodes)
    made = (name for node in nodes for name in node.output if name)
    defined = _unique([*defined, *made], "the value")
    visible = outer.new_child(defined)
    for node in nodes:
        for name in node.input:
            if name and name not in defined and name not in outer:
                raise RewriteError(f"{_describe(node)} reads '{name}', which nothing produces")
        for attribute in node.attribute:
            kind = attribute.type
            if kind in _SPARSE:
                raise RewriteError(f"the sparse tensor in {_describe(node)} cannot be kept")
            if kind == onnx.AttributeProto.GRAPH:
                _check_graph(attribute.g, visible, depth + 1)
            elif kind == onnx.AttributeProto.GRAPHS:
                for graph in attribute.graphs:
                    _check_graph(graph, visible, depth + 1)
            elif kind == onnx.AttributeProto.UNDEFINED and not attribute.ref_attr_name:
                raise RewriteError(
                    f"the attribute '{attribute.name}' of {_describe(node)} has no type"
                )
    return defined


def _check_outputs(names: Iterable[str], defined: Container[str]) -> None:
    for name in names:
        if name not in defined:
            raise RewriteError(f"nothing in its graph produces the output '{name}'")


def _check_type(name: str, proto: onnx.TypeProto) -> None:
    match proto.WhichOneof("value"):
        case "sequence_type":
            _check_type(name, proto.sequence_type.elem_type)
        case "optional_type":
            _check_type(name, proto.optional_type.elem_type)
        case "map_type" | "opaque_type" as kind:
            raise RewriteError(f"'{name}' has a {kind}, which cannot be kept")


def _unique(names: Iterable[str | bytes], what: str) -> dict[str, None]:
    seen: dict[str, None] = {}
    for name in names:
        if isinstance(name, bytes):
            raise RewriteError(f"{what} {name!r} has a name that is not UTF-8")
        if name in seen:
            raise RewriteError(f"{what} '{name}' is defined twice")
        seen[name] = None
    return seen


def _describe(node: onnx.NodeProto) -> str:
    outputs = [ir.Value(name=name) for name in node.output]
    return describe(ir.Node(node.domain, node.op_type, [], outputs=outputs, name=node.name))
