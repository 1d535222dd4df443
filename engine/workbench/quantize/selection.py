"""Get a model ready for the quantizer, and choose the nodes that it is to take."""

from collections.abc import Collection

import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED
from rewrite.engine.graph.names import Names
from rewrite.engine.graph.prepare import convert_opset, inline_functions
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.language.rule import RuleSet
from rewrite.engine.pipeline import Options, rewrite_model
from rewrite.grammar.errors import RewriteError, did_you_mean

PER_CHANNEL_OPSET = 13

_CONVOLUTIONS = ("Conv", "ConvTranspose")
MATRIX_PRODUCTS = ("MatMul", "Gemm")
# These keep a convolution's feature maps in 8 bits on the way to the next one.
_BETWEEN_CONVOLUTIONS = (
    *("Add", "Mul", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Concat", "Split", "Slice", "Pad"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "Resize"),
)
_REARRANGE = ("Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze")


def freeze_weights(model: ir.Model) -> None:
    """A weight that callers could override becomes a constant, since it is to be stored as int8."""
    model.graph.inputs[:] = [value for value in model.graph.inputs if not value.is_initializer()]
    model.meta[ANNOTATED] = False


def fold(model: ir.Model, rules: RuleSet, options: Options) -> None:
    """The quantizer knows nodes by name, and does not look into functions."""
    inline_functions(model)
    if model.opset_imports.get("", PER_CHANNEL_OPSET) < PER_CHANNEL_OPSET:
        convert_opset(model, PER_CHANNEL_OPSET)
    rewrite_model(model, rules, options)
    inline_functions(model)
    names = Names(node.name for node in model.graph)
    for node in model.graph:
        node.name = node.name or names.fresh(node.op_type)


def choose_nodes(model: ir.Model, exclude: Collection[str]) -> list[ir.Node]:
    """Products with constant weights, and the ops between convolutions.

    Softmax, norms, masks and a transformer's residual stream lose too much in 8 bits.
    """
    known = {key for node in model.graph for key in (node.name or "", node.op_type)}
    for name in exclude:
        if name not in known:
            hint = did_you_mean(name, known)
            raise RewriteError(f"--exclude: the folded model has no node or op '{name}'{hint}")
    chosen = []
    maps: set[ir.Value] = set()
    for node in model.graph:
        result, op = node.outputs[0], "" if node.domain else node.op_type
        if op in ("QuantizeLinear", "DynamicQuantizeLinear", "DequantizeLinear"):
            raise RewriteError(f"the model is quantized already: it has the {op} '{node.name}'")
        if result.dtype != ir.DataType.FLOAT:
            continue
        follows = not maps.isdisjoint(node.inputs)
        if op in _CONVOLUTIONS or (follows and _stays_a_map(node)):
            maps.update(node.outputs)
        if op in (*_CONVOLUTIONS, *MATRIX_PRODUCTS):
            wanted = node.inputs[1] is not None and node.inputs[1].is_initializer()
        else:
            wanted = follows and op in (*_BETWEEN_CONVOLUTIONS, *_REARRANGE)
        if wanted and node.name not in exclude and op not in exclude:
            chosen.append(node)
    if not any(node.op_type in (*_CONVOLUTIONS, *MATRIX_PRODUCTS) for node in chosen):
        raise RewriteError(
            "nothing to quantize: the main graph has no float32 Conv, ConvTranspose, MatMul or "
            "Gemm with constant weights" + " that is not excluded" * bool(exclude)
        )
    return chosen


def _stays_a_map(node: ir.Node) -> bool:
    """A feature map ends where it is laid out as tokens, or as a vector."""
    if node.op_type in _REARRANGE:
        return len(shape_of(node.outputs[0]) or ()) > 3
    return node.op_type not in (*MATRIX_PRODUCTS, "Attention", "Softmax", "LayerNormalization")
