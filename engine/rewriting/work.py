"""A coarse measure of what a node costs, to tell when a match would make work run twice."""

from collections.abc import Collection, Iterable

import onnx_ir as ir

from rewrite.engine.graph.sizes import elements_of
from rewrite.engine.graph.walk import subgraphs
from rewrite.engine.ops.call import PRODUCT, Call
from rewrite.engine.ops.registry import call_of, entry_of
from rewrite.engine.ops.schemas import NEWEST


def work(node: ir.Node) -> int:
    """0 for a node that is cheap enough to copy, 1 for a pass over a tensor, and so on up."""
    if node.domain or subgraphs(node):
        return PRODUCT
    if node.outputs[0].dtype == ir.DataType.INT64 and elements_of(node.outputs[0]) is not None:
        return 0  # arithmetic on shapes
    entry = entry_of((node.domain, node.op_type))
    own = entry.is_cheap is not Call.is_cheap
    return 0 if own and call_of(node, NEWEST).is_cheap() else entry.passes


def staying(
    nodes: Collection[ir.Node], replaced: Collection[ir.Value], new: Collection[ir.Node] = ()
) -> set[ir.Node]:
    """The matched nodes that something outside the match and its replacement still needs."""
    inside, needed = {*nodes, *new}, []
    for node in nodes:
        for value in node._outputs:
            if value not in replaced:
                if value._is_graph_output or not inside.issuperset([u[0] for u in value._uses]):
                    needed.append(value)
    return upstream(needed, nodes, replaced) if needed else set()


def upstream(
    values: Iterable[ir.Value | None], among: Collection[ir.Node], but: Collection[ir.Value] = ()
) -> set[ir.Node]:
    """The nodes `among` that compute `values`, not looking through those in `but`."""
    found: set[ir.Node] = set()
    stack, inside, skipped = list(values), set(among), set(but)
    while stack:
        value = stack.pop()
        node = None if value is None or value in skipped else value.producer()
        if node is not None and node in inside and node not in found:
            found.add(node)
            stack += node.inputs
    return found


def before_all(values: Iterable[ir.Value], among: Collection[ir.Node]) -> set[ir.Node]:
    """The nodes that lead to the producer of each of `values`, directly or through `among`."""
    inside, shared = set(among), None
    for last in {value.producer() for value in values}:
        found: set[ir.Node] = set()
        stack = [last] if last else []
        while stack:
            sources = {x._producer for x in stack.pop()._inputs if x and x._producer} - found
            found |= sources
            stack += sources & inside
        shared = found if shared is None else shared & found
    return shared or set()
