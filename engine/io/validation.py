"""Checks of a model as a whole."""

import onnx
import onnx_ir as ir

from rewrite.engine.graph.schemas import InvalidNode, check_form
from rewrite.engine.graph.walk import (
    FUSED_DOMAIN,
    callers_first,
    describe,
    nested_nodes,
    root_graphs,
    sort_graph,
)
from rewrite.grammar.errors import RewriteError


def check_header(model: onnx.ModelProto) -> None:
    if not model.HasField("graph"):
        raise RewriteError("not an ONNX model, or truncated: it holds no graph")
    if not model.opset_import:
        raise RewriteError("the model imports no opset; the file may be truncated")
    if not model.graph.output:
        raise RewriteError("the graph has no outputs")
    if model.ir_version > onnx.IR_VERSION:
        raise RewriteError(
            f"IR version {model.ir_version} is newer than {onnx.IR_VERSION}, "
            "the newest that the installed onnx package reads"
        )
    if model.training_info:
        raise RewriteError("the model has training_info, which cannot be kept")
    if model.configuration:
        raise RewriteError("the model has a multi-device configuration, which cannot be kept")


def check_structure(model: ir.Model) -> None:
    """Check each node against its schema, and sort the graphs, which finds cycles."""
    for root in root_graphs(model):
        opsets = root.opset_imports
        for node in nested_nodes(root):
            try:
                if node.domain not in opsets:
                    raise InvalidNode(f"its domain '{node.domain or 'ai.onnx'}' is not imported")
                if not model.functions or node.op_identifier() not in model.functions:
                    if node.domain == FUSED_DOMAIN:
                        raise InvalidNode("the model lacks the fused function")
                    check_form(node, opsets[node.domain])
            except InvalidNode as error:
                raise RewriteError(f"{describe(node)} is invalid: {error}") from None
        sort_graph(root)
    callers_first(model)
