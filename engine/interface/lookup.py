"""Find the value that a user names."""

from collections.abc import Iterable

import onnx_ir as ir

from rewrite.engine.graph.names import defined_values
from rewrite.engine.graph.walk import describe, nested_graphs, subgraphs
from rewrite.grammar.errors import RewriteError, did_you_mean

_MAX_HINTED = 20_000  # names to look through for a near one


def values_named(graph: ir.Graph, names: Iterable[str], action: str) -> list[ir.Value]:
    """Each once. `action` is what the error says cannot be done, such as "rename"."""
    values = {value.name: value for value in defined_values(graph) if value.name}
    for name in (name for name in names if name not in values):
        raise RewriteError(f"cannot {action} '{name}': {_why_not(graph, name, [*values])}")
    return [values[name] for name in dict.fromkeys(names)]


def _why_not(graph: ir.Graph, name: str, known: list[str]) -> str:
    for node in graph:
        if name and node.name == name:
            made = ", ".join(f"'{value.name}'" for value in node.outputs if value.name)
            return f"that is a node, not a value; it makes {made}"
        inner = (each for body in subgraphs(node) for each in nested_graphs(body))
        if name and any(value.name == name for body in inner for value in defined_values(body)):
            return f"it is inside {describe(node)}, and not in the main graph"
    return f"the model has no value of that name{did_you_mean(name, known[:_MAX_HINTED])}"
