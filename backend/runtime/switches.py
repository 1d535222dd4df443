"""Inputs that choose between whole networks, as `use_cache_branch` does in a merged decoder.

An If runs on the host. So each setting of such an input gets a program in which the If is decided.
"""

from collections import Counter
from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.walk import nested_nodes, subgraphs

_LEAST_NODES = 32  # in the branches; fewer do not repay a second program


def set_switches(model: ir.Model, off: Collection[str]) -> list[str]:
    """Make the conditions that they give constant, and true but for those that are `off`."""
    branches = [(node, node.inputs[0]) for node in model.graph if _is_switched(node)]
    nodes: Counter[ir.Value | None] = Counter()
    for node, switch in branches:
        nodes[switch] += sum(1 for body in subgraphs(node) for _ in nested_nodes(body))
    least = max(_LEAST_NODES, len(model.graph))
    names = {}
    for number, (node, switch) in enumerate(branches):
        if switch is not None and nodes[switch] >= least:
            setting = names[switch.name or ""] = ir.tensor(np.array(switch.name not in off))
            constant = ir.node("Constant", [], {"value": setting})
            constant.outputs[0].name = f"rewrite::switch{number}"
            model.graph.insert_before(node, constant)
            node.replace_input_with(0, constant.outputs[0])
    return list(names)


def _is_switched(node: ir.Node) -> bool:
    if (node.domain, node.op_type, len(node.inputs)) != ("", "If", 1):
        return False
    switch = node.inputs[0]
    if switch is None or not switch.is_graph_input() or switch.const_value is not None:
        return False
    shape = switch.shape
    return switch.dtype == ir.DataType.BOOL and shape is not None and all(n == 1 for n in shape)
