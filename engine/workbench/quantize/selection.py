"""Which nodes to quantize."""

from collections.abc import Collection

import onnx_ir as ir

from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.walk import nested_nodes
from rewrite.grammar.errors import RewriteError, did_you_mean

_CONVOLUTIONS = ("Conv", "ConvTranspose")
MATRIX_PRODUCTS = ("MatMul", "Gemm")
# These keep a convolution's feature maps in 8 bits on the way to the next one.
_BETWEEN_CONVOLUTIONS = (
    *("Add", "Mul", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Concat", "Split", "Slice", "Pad"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "Resize"),
)
_REARRANGE = ("Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze")


def channel_axis(node: ir.Node) -> int | None:
    """For a convolution or product, the axis of its weights along which its results lie."""
    if node.op_type == "Gemm":
        return 1 - node.attributes.get_int("transB", 0)
    return {"Conv": 0, "ConvTranspose": 1, "MatMul": 1}.get(node.op_type)


def choose_nodes(model: ir.Model, exclude: Collection[str]) -> list[ir.Node]:
    """Products with constant weights, and the ops between convolutions.

    Softmax, norms, masks and a transformer's residual stream lose too much in 8 bits.
    """
    known = {key for node in nested_nodes(model.graph) for key in (node.name or "", node.op_type)}
    for name in exclude:
        if name not in known:
            hint = did_you_mean(name, known)
            raise RewriteError(f"--exclude: the folded model has no node or op '{name}'{hint}")
    chosen = []
    maps: set[ir.Value] = set()
    for node in nested_nodes(model.graph):
        result, op = node.outputs[0], "" if node.domain else node.op_type
        if op in ("QuantizeLinear", "DynamicQuantizeLinear", "DequantizeLinear"):
            raise RewriteError(f"the model is quantized already: it has the {op} '{node.name}'")
        if result.dtype != ir.DataType.FLOAT:
            continue
        follows = not maps.isdisjoint(node.inputs)
        if op in _CONVOLUTIONS or (follows and _stays_a_map(node)):
            maps.update(node.outputs)
        if op in (*_CONVOLUTIONS, *MATRIX_PRODUCTS):
            wanted = node.inputs[1] is not None and tensor_of(node.inputs[1]) is not None
        else:
            wanted = follows and op in (*_BETWEEN_CONVOLUTIONS, *_REARRANGE)
        if wanted and node.name not in exclude and op not in exclude:
            chosen.append(node)
    return chosen


def _stays_a_map(node: ir.Node) -> bool:
    """A feature map ends where it is laid out as tokens, or as a vector."""
    if node.op_type in _REARRANGE:
        return len(shape_of(node.outputs[0]) or ()) > 3
    return node.op_type not in (*MATRIX_PRODUCTS, "Attention", "Softmax", "LayerNormalization")


def is_matrix_product(node: ir.Node) -> bool:
    return node.op_type in MATRIX_PRODUCTS


def is_bounding(node: ir.Node) -> bool:
    return node.op_type in ("Relu", "Clip")


def keeps_values(node: ir.Node) -> bool:
    """Its results are, or lie among, the elements of its first input."""
    return node.op_type in (*_REARRANGE, "Split", "Slice", "Pad", "MaxPool", "Resize")
