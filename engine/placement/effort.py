"""How much one op computes and moves, and the built-in estimate of its time on the host."""

import math

import onnx_ir as ir

from rewrite.engine.graph.walk import subgraphs
from rewrite.engine.placement.sizes import Sizes

# One core of a desktop CPU, roughly.
HOST_SECONDS_A_NODE = 1e-6
HOST_OPERATIONS_A_SECOND = 50e9
HOST_BYTES_A_SECOND = 20e9

_NO_DATA = frozenset(
    {"Constant", "Shape", "Size", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
)
_PICKING = frozenset({"Gather", "GatherElements", "GatherND", "Slice"})
_WEIGHTS = {"Conv": 1, "ConvInteger": 1, "DeformConv": 1, "QLinearConv": 3}
_POOLS = ("MaxPool", "AveragePool", "LpPool")


def operations(node: ir.Node, sizes: Sizes) -> int:
    op = "" if node.domain else node.op_type
    if op in _NO_DATA or not node.outputs:
        return 0
    shapes = [() if value is None else sizes.shape(value) for value in node.inputs]
    results = max(sizes.size(value) for value in node.outputs)
    match op, shapes:
        case _, _ if op in _WEIGHTS and len(shapes) > _WEIGHTS[op]:
            return 2 * results * math.prod(shapes[_WEIGHTS[op]][1:])
        case "ConvTranspose", [x, w, *_]:
            return 2 * math.prod(x) * math.prod(w[1:])
        case "MatMul" | "MatMulInteger" | "QLinearMatMul", [[*_, depth], *_]:
            return 2 * results * depth
        case "Gemm", [[rows, columns], *_]:
            return 2 * results * (rows if node.attributes.get_int("transA") else columns)
        case "Attention", [q, [*_, keys, _], *_]:
            return 2 * keys * (math.prod(q) + sizes.size(node.outputs[0]))
        case "LSTM" | "GRU" | "RNN", [x, w, r, *_]:
            return 2 * math.prod(x[:2]) * (math.prod(w) + math.prod(r))
        case "Einsum", [_, _, *_]:
            return 2 * max(results, _einsum_points(node, shapes))
        case _, _ if op in _POOLS:
            window: tuple[int, ...] = tuple(node.attributes.get_ints("kernel_shape") or ())
            return results * math.prod(window)
    return results if op in _PICKING else max([results, *map(math.prod, shapes)])


def traffic(node: ir.Node, sizes: Sizes, outer: bool = False) -> int:
    """With `outer`, only what enters or leaves the node's graph."""
    op = "" if node.domain else node.op_type
    if op in _NO_DATA:
        return 0
    read = [value for value in reads(node) if not (outer and value.producer())]
    written = [value for value in node.outputs if value.name]
    if op in _PICKING:
        return 2 * sum(map(sizes.bytes, written))
    written = [value for value in written if not outer or value.is_graph_output()]
    return sum(map(sizes.bytes, read + written))


def host_estimate(node: ir.Node, sizes: Sizes) -> float:
    if node.op_type == "Constant" and not node.domain:
        return 0.0
    return (
        HOST_SECONDS_A_NODE
        + operations(node, sizes) / HOST_OPERATIONS_A_SECOND
        + traffic(node, sizes) / HOST_BYTES_A_SECOND
    )


def reads(node: ir.Node) -> list[ir.Value]:
    """The node's distinct inputs, and what its subgraphs take from its own graph."""
    values = list(node.inputs)
    for body in subgraphs(node) if node.attributes else ():
        inner = [*body.outputs, *(value for each in body.all_nodes() for value in each.inputs)]
        values += [value for value in inner if value is not None and value.graph is node.graph]
    return [value for value in dict.fromkeys(values) if value is not None]


def _einsum_points(node: ir.Node, shapes: list[tuple[int, ...]]) -> int:
    terms = (node.attributes.get_string("equation") or "").partition("->")[0].split(",")
    extents: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=False):
        before, _, after = term.replace(" ", "").partition("...")
        extents.update(zip(before, shape, strict=False))
        extents.update(zip(after[::-1], shape[::-1], strict=False))
        batch = math.prod(shape[len(before) : len(shape) - len(after)])
        extents["..."] = max(batch, extents.get("...", 1))
    return math.prod(extents.values())
