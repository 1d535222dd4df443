"""A plan as the JSON that onnx-mlir reads to place ops on its one accelerator, the NNPA."""

import json
import re

import onnx
import onnx_ir as ir

from rewrite.engine.graph.walk import nested_nodes
from rewrite.engine.placement.place import DEVICE_KEY
from rewrite.engine.placement.plan import Plan
from rewrite.grammar.errors import RewriteError

_SPECIAL = re.compile(r"[\\^$.|?*+()\[\]{}]")
_WITH_ONE_OUTPUT = {
    "BatchNormalization": "BatchNormalizationInferenceMode",
    "MaxPool": "MaxPoolSingleOut",
}


def onnx_mlir_config(model: ir.Model, plan: Plan) -> str:
    """`model` is the placed model as it is saved, since entries name its nodes."""
    on_cpu = {device.name for device in plan.devices if device.kind == "cpu"}
    if len(others := sorted({each.device for each in plan.decisions} - on_cpu)) > 1:
        raise RewriteError(f"onnx-mlir has one accelerator, but the plan uses {', '.join(others)}")
    entries = []
    for node in nested_nodes(model.graph):
        if node.op_identifier() in model.functions:
            message = f"onnx-mlir places ops, and '{node.name}' calls a function; add --inline"
            raise RewriteError(message)
        if node.name and (device := node.metadata_props.get(DEVICE_KEY)):
            match = {
                "node_type": f"onnx.{_imported_as(node, model)}",
                "onnx_node_name": _SPECIAL.sub(r"\\\g<0>", node.name),
            }
            rewrite = {"device": "cpu" if device in on_cpu else "nnpa"}
            entries.append({"pattern": {"match": match, "rewrite": rewrite}})
    return json.dumps({"nnpa_ops_config": entries}, indent=2) + "\n"


def _imported_as(node: ir.Node, model: ir.Model) -> str:
    """A regular expression for the name that onnx-mlir gives the node's op."""
    if node.domain not in ("", "ai.onnx.ml") or not onnx.defs.has(node.op_type, node.domain):
        return "Custom"
    if node.op_type in _WITH_ONE_OUTPUT and not any(value.name for value in node.outputs[1:]):
        return _WITH_ONE_OUTPUT[node.op_type]
    # It keeps some older forms apart, as in ReduceMeanV13; which ones depends on its release.
    newest = onnx.defs.get_schema(node.op_type, node.domain).since_version
    return node.op_type + "(V[0-9]+)?" * (model.opset_imports[node.domain] < newest)
