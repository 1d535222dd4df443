"""Counts of what a model holds."""

from collections import Counter
from dataclasses import dataclass

import onnx_ir as ir

from rewrite.engine.graph.walk import callers_first, nested_nodes


@dataclass(frozen=True)
class Census:
    nodes: int  # of the main graph
    dispatches: int  # those of them that are no Constant
    ops: Counter[str]  # in subgraphs too; a call of a local function counts as its body
    calls: Counter[str]  # of local functions


def op_name(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def take_census(model: ir.Model) -> Census:
    ops: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    times: Counter[ir.OperatorIdentifier] = Counter()

    def count(graph: ir.Graph, repeats: int) -> None:
        for node in nested_nodes(graph):
            if model.functions and node.op_identifier() in model.functions:
                times[node.op_identifier()] += repeats
                calls[op_name(node)] += repeats
            else:
                ops[op_name(node)] += repeats

    count(model.graph, 1)
    for function in callers_first(model):
        count(function.graph, times[function.identifier()])
    constants = sum(op_name(node) == "Constant" for node in model.graph) if ops["Constant"] else 0
    return Census(len(model.graph), len(model.graph) - constants, ops, calls)
