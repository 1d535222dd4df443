"""Checks of a model as a whole. Where ONNX is stricter than ONNX Runtime, the model is mended."""

from collections import defaultdict
from functools import cache

import onnx
import onnx_ir as ir

from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.names import make_names_unique
from rewrite.engine.graph.node_checks import check_form
from rewrite.engine.graph.walk import (
    FUSED_DOMAIN,
    callers_first,
    describe,
    nested_nodes,
    root_graphs,
    sort_graph,
)
from rewrite.engine.ops.call import InvalidNode
from rewrite.engine.ops.schemas import at_opset
from rewrite.engine.ort import op_schemas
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


def is_built_in(domain: str, op_type: str, opset: int | None) -> bool:
    """Whether ONNX Runtime has the op, and so ignores a local function of that name."""
    if domain not in ("", "ai.onnx.ml", "com.microsoft") or opset is None:
        return False
    return any(name == op_type and since <= opset for name, since in _runtime_ops()[domain])


@cache
def _runtime_ops() -> defaultdict[str, list[tuple[str, int]]]:
    ops = defaultdict(list)
    for schema in op_schemas():
        ops[schema.domain].append((schema.name, schema.since_version))
    return ops


def check_structure(model: ir.Model) -> None:
    """Check each node against its schema, and sort the graphs, which finds cycles."""
    called = {model.graph, *(function.graph for function in callers_first(model))}
    for root in root_graphs(model):
        if root in called:
            _check_nodes(root, model)
        sort_graph(root)


def _check_nodes(root: ir.Graph, model: ir.Model) -> None:
    opsets, named = root.opset_imports, False
    for domain in list(opsets):  # ONNX Runtime reads a function at the model's opsets
        opsets[domain] = model.opset_imports.setdefault(domain, opsets[domain])
    for node in nested_nodes(root):
        try:
            if node.domain not in opsets:
                opsets[node.domain] = _missing_import(node, model)
            if not model.functions or node.op_identifier() not in model.functions:
                if node.domain == FUSED_DOMAIN:
                    raise InvalidNode("the model lacks the fused function")
                if node.op_type != "Constant" or all(tensor_of(v) is None for v in node.outputs):
                    check_form(node, opsets[node.domain])
        except InvalidNode as error:
            raise RewriteError(f"{describe(node)} is invalid: {error}") from None
        if len(node.outputs) > 1 and not node.outputs[-1].name and _counts_outputs(node, opsets):
            named = True
            for value in node.outputs:
                value.name = value.name or "rewrite.unused"
    if named:
        make_names_unique(root)


def _missing_import(node: ir.Node, model: ir.Model) -> int:
    """ONNX Runtime takes its newest version of a domain that it knows."""
    if node.domain not in model.opset_imports:
        versions = [since for _, since in _runtime_ops()[node.domain]]
        if not versions and node.op_identifier() not in model.functions:
            raise InvalidNode(f"its domain '{node.domain}' is not imported")
        model.opset_imports[node.domain] = max(versions, default=1)
    return model.opset_imports[node.domain]


def _counts_outputs(node: ir.Node, opsets: dict[str, int]) -> bool:
    """Whether the blank outputs at its end matter, which elsewhere are the same as none."""
    schema = at_opset((node.domain, node.op_type), opsets[node.domain])
    if node.op_type == "BatchNormalization":  # it gives all its statistics or none
        training = node.attributes.get_int("training_mode", 0)
        return bool(training) or any(value.name for value in node.outputs[1:])
    return schema is not None and schema.max_output > len(schema.outputs)
