"""A coarse measure of what a node costs, to tell when a match would make work run twice."""

from collections.abc import Collection, Iterable

import onnx_ir as ir

from rewrite.engine.graph.sizes import elements_of, shape_of
from rewrite.engine.graph.walk import subgraphs

_FREE = (
    *("Constant", "ConstantOfShape", "DequantizeLinear", "Shape", "Size"),
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
)
_SEVERAL_PASSES = (
    *("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"),
    *("GroupNormalization", "InstanceNormalization", "MaxPool", "AveragePool", "LpPool"),
)
_PRODUCTS = (
    *("Conv", "ConvInteger", "ConvTranspose", "DeformConv", "QLinearConv", "Einsum", "DFT"),
    *("Gemm", "MatMul", "MatMulInteger", "QLinearMatMul", "LSTM", "GRU", "RNN", "STFT"),
)
PRODUCT = 1000
_WORK = {
    **dict.fromkeys(_FREE, 0),
    **dict.fromkeys(_SEVERAL_PASSES, 3),
    **dict.fromkeys(_PRODUCTS, PRODUCT),
    "Attention": 2 * PRODUCT,
}


def work(node: ir.Node) -> int:
    """0 for a node that is cheap enough to copy, 1 for a pass over a tensor, and so on up."""
    if node.domain or subgraphs(node):
        return PRODUCT
    first = node.inputs[0] if node.inputs else None
    if node.op_type == "Expand" and first and (shape := shape_of(first)) is not None:
        return 0 if all(size == 1 for size in shape) else 1
    if node.outputs[0].dtype == ir.DataType.INT64 and elements_of(node.outputs[0]) is not None:
        return 0  # arithmetic on shapes
    return _WORK.get(node.op_type, 1)


def staying(
    nodes: Collection[ir.Node], replaced: Collection[ir.Value], new: Collection[ir.Node] = ()
) -> set[ir.Node]:
    """The matched nodes that something outside the match and its replacement still needs."""
    inside = {*nodes, *new}
    return upstream(
        (
            value
            for node in nodes
            for value in node.outputs
            if value.is_graph_output() or any(reader not in inside for reader, _ in value.uses())
        ),
        nodes,
        replaced,
    )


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
