"""Types and shapes for the ops that ONNX Runtime's quantizer and optimiser put in models.

ONNX has no schemas for them, and without these nothing downstream of one would have a shape.
"""

from contextlib import suppress
from dataclasses import replace

import onnx_ir as ir

from rewrite.engine.graph.call import Call, Partial, Undecided
from rewrite.engine.graph.op_inference import Draft
from rewrite.engine.graph.shape_rules import SHAPE_RULES, broadcast_shapes

CONTRIB_DOMAIN = "com.microsoft"

_LIKE_INPUT = frozenset(
    {"BiasGelu", "FastGelu", "Gelu", "QuickGelu", "QLinearLeakyRelu", "QLinearSigmoid"}
    | {"QLinearSoftmax", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"}
    | {"QuantizeLinear", "DequantizeLinear"}
)
_PRODUCTS = frozenset({"DynamicQuantizeMatMul", "MatMulIntegerToFloat"})
# The input whose dtype the first output has, where that is not the first input.
_TYPE_SOURCE = {
    "DequantizeLinear": 1,
    "MatMulIntegerToFloat": 2,
    "QGemm": 8,
    "QLinearConcat": 1,
    "QuantizeLinear": 2,
}
_OTHERS = frozenset(
    {"MatMulNBits", "QGemm", "QLinearAdd", "QLinearAveragePool", "QLinearConcat"}
    | {"QLinearGlobalAveragePool", "QLinearMul"}
)


def infer_contrib(call: Call) -> list[Draft]:
    """What is known of the first output."""
    if call.op_type not in _LIKE_INPUT | _PRODUCTS | _OTHERS:
        return []
    source = _TYPE_SOURCE.get(call.op_type, 0)
    kind = call.fact(source).type if call.has(source) else None
    if call.op_type == "QGemm" and not call.has(7):
        kind = ir.DataType.FLOAT
    with suppress(Undecided, IndexError, TypeError):  # no schema has checked the node
        return [Draft(kind, tuple(_shape(call)))]
    return [Draft(kind)]


def _shape(call: Call) -> Partial:
    match call.op_type:
        case op if op in _LIKE_INPUT:
            return call.shape()
        case op if op in _PRODUCTS:
            return SHAPE_RULES["MatMul"](call)[0]
        case "QLinearAdd" | "QLinearMul":
            return broadcast_shapes([call.shape(0), call.shape(3)])
        case "QLinearConcat":
            return SHAPE_RULES["Concat"](replace(call, inputs=call.inputs[2::3]))[0]
        case "QLinearGlobalAveragePool" if not call.get("channels_last"):
            return [*call.shape()[:2], *[1] * (len(call.shape()) - 2)]
        case "QLinearAveragePool" if not call.get("channels_last"):
            return SHAPE_RULES["AveragePool"](call)[0]
        case "QGemm":
            rows = call.shape(0)[1 if call.get("transA") else 0]
            return [rows, call.shape(3)[0 if call.get("transB") else 1]]
        case "MatMulNBits":
            return [*call.shape()[:-1], int(call.get("N"))]
    raise Undecided
