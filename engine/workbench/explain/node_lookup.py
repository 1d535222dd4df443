"""Find the node that a user means."""

from collections.abc import Iterable

import onnx_ir as ir

from rewrite.engine.graph.walk import nested_nodes, root_graphs
from rewrite.engine.rewriting.view import op_of
from rewrite.grammar.errors import RewriteError, did_you_mean


def all_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for root in root_graphs(model) for node in nested_nodes(root)]


def find_node(nodes: Iterable[ir.Node], wanted: str) -> ir.Node | None:
    """By its name, else by that of an output, else the first of that op."""
    nodes = list(nodes)
    for keys in (_name, _outputs, _ops):
        if found := next((node for node in nodes if wanted in keys(node)), None):
            return found
    return None


def no_such_node(nodes: Iterable[ir.Node], wanted: str) -> RewriteError:
    known = [key for node in nodes for keys in (_name, _outputs, _ops) for key in keys(node)]
    hint = did_you_mean(wanted, known[:20_000])
    return RewriteError(f"no node has the name, the output or the op '{wanted}'{hint}")


def _name(node: ir.Node) -> list[str]:
    return [node.name] if node.name else []


def _outputs(node: ir.Node) -> list[str]:
    return [value.name for value in node.outputs if value.name]


def _ops(node: ir.Node) -> list[str]:
    return [node.op_type, op_of(node)[1], ".".join(op_of(node))]
