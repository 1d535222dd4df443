"""How much one op computes and moves, and the built-in estimate of its time on the host."""

from collections.abc import Callable

import onnx_ir as ir

from rewrite.engine.graph.meanings import MEANINGS
from rewrite.engine.graph.sizes import Fact
from rewrite.engine.graph.walk import reads, subgraphs
from rewrite.engine.ops.call import Call, Trait
from rewrite.engine.ops.registry import call_of, has_trait
from rewrite.engine.ops.schemas import NEWEST
from rewrite.engine.placement.sizes import Sizes

# One core of a desktop CPU, roughly.
HOST_SECONDS_A_NODE = 1e-6
HOST_OPERATIONS_A_SECOND = 50e9
HOST_BYTES_A_SECOND = 20e9


def _moves_no_data(node: ir.Node) -> bool:
    free = has_trait(node, Trait.RESHAPES) or has_trait(node, Trait.MEASURES)
    return free or (node.op_type == "Constant" and not node.domain)


def operations(node: ir.Node, sizes: Sizes) -> int:
    if _moves_no_data(node) or not node.outputs:
        return 0
    if subgraphs(node):
        return _inside(operations, node, sizes)

    def fact(value: ir.Value) -> Fact:
        return Fact(value.dtype, sizes.shape(value))

    meanings = node.graph.meta.get(MEANINGS, {}) if node.graph is not None else {}
    meaning = meanings.get((node.domain, node.op_type))
    call: Call = meaning.call(node, fact) if meaning else call_of(node, NEWEST, fact)
    return call.operations(max(sizes.size(value) for value in node.outputs))


def traffic(node: ir.Node, sizes: Sizes, outer: bool = False) -> int:
    """With `outer`, only what enters or leaves the node's graph."""
    if _moves_no_data(node):
        return 0
    if subgraphs(node):
        return _inside(traffic, node, sizes)
    read = [value for value in reads(node) if not (outer and value.producer())]
    written = [value for value in node.outputs if value.name]
    if has_trait(node, Trait.PICKS):
        return 2 * sum(map(sizes.bytes, written))
    written = [value for value in written if not outer or value.is_graph_output()]
    return sum(map(sizes.bytes, read + written))


def nodes_run(node: ir.Node, sizes: Sizes) -> int:
    """Itself, and each node of its subgraphs as often as that runs."""
    if node.op_type == "Constant" and not node.domain:
        return 0
    return 1 + _inside(nodes_run, node, sizes)


def _inside(measure: Callable[[ir.Node, Sizes], int], node: ir.Node, sizes: Sizes) -> int:
    """Over every pass of a loop, or in the larger branch."""
    totals = [sum(measure(inner, sizes) for inner in body) for body in subgraphs(node)]
    return min(max(totals) * _passes(node, sizes), 2**63) if totals else 0


def _passes(node: ir.Node, sizes: Sizes) -> int:
    if node.op_type == "Loop":
        return sizes.trips(node.inputs[0])
    if node.op_type == "Scan" and (scanned := node.inputs[-1]) is not None:
        axis, shape = node.attributes.get_ints("scan_input_axes", [0])[-1], sizes.shape(scanned)
        return shape[axis] if -len(shape) <= axis < len(shape) else 1
    return 1


def host_estimate(node: ir.Node, sizes: Sizes) -> float:
    return (
        nodes_run(node, sizes) * HOST_SECONDS_A_NODE
        + operations(node, sizes) / HOST_OPERATIONS_A_SECOND
        + traffic(node, sizes) / HOST_BYTES_A_SECOND
    )
