"""Functions that look further into the graph than a pattern does, and those that remake it."""

from typing import Any

import onnx_ir as ir

from rewrite.engine.graph.axis_orders import Neighbourhood
from rewrite.engine.language import values as v
from rewrite.engine.language.functions.facts import in_graph, rank
from rewrite.engine.language.functions.table import function
from rewrite.engine.language.patterns import op_name
from rewrite.engine.language.values import Unknown

# Only their names and arities are used here: the builder of a rewrite does the work.
MAKE_NODES = ("inline", "unroll", "reorder")


@function
def read_by(x: Any) -> list[str]:
    return [op_name((node.domain, node.op_type)) for node in in_graph(x).value.consumers()]


@function
def transposes_saved(x: Any, order: Any) -> float:
    return neighbourhood(x, order).best()[0]


def neighbourhood(x: Any, order: Any) -> Neighbourhood:
    axes, value = tuple(v.integers(order)), in_graph(x).value
    if sorted(axes) != list(range(rank(x))) or (producer := value.producer()) is None:
        raise Unknown(f"{v.describe(order)} is no order for the axes of a node's result {x}")
    return Neighbourhood(x.editor, value, axes, producer)


@function
def inline(subgraph: ir.Graph) -> Any:
    raise TypeError("inline makes nodes, so it belongs in 'rewrite:'")


@function
def unroll(body: ir.Graph, most: int) -> Any:
    raise TypeError("unroll makes nodes, so it belongs in 'rewrite:'")


@function
def reorder(x: Any, order: Any) -> Any:
    raise TypeError("reorder makes nodes, so it belongs in 'rewrite:'")
