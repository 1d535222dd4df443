"""Keep ONNX Runtime's integer products exact on a CPU without VNNI.

There it multiplies uint8 by int8 with `vpmaddubsw`, whose pair sums saturate. Operands of one type
take an exact path, and moving an int8 operand and its zero point up by 128 changes no product.
This serves the oracle, so it uses none of the engine that the oracle judges.
"""

from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, NameFixPass, ShapeInferencePass


class _Operand(NamedTuple):
    """Positions among a node's inputs."""

    data: int
    zero: int


class _Product(NamedTuple):
    signed: tuple[_Operand, ...]  # those that saturate as int8
    beside: _Operand | None = None  # if this is int8 too, they don't, and its type must be theirs


_QLINEAR = _Product((_Operand(3, 5),), _Operand(0, 2))
_PRODUCTS = {
    "MatMulInteger": _Product((_Operand(1, 3),), _Operand(0, 2)),
    "ConvInteger": _Product((_Operand(0, 2),), _Operand(1, 3)),
    "QLinearMatMul": _QLINEAR,
    "QLinearConv": _QLINEAR,
    "QGemm": _QLINEAR,
    "MatMulIntegerToFloat": _Product((_Operand(1, 5),), _Operand(0, 4)),
    "DynamicQuantizeMatMul": _Product((_Operand(1, 3),)),
    "DynamicQuantizeLSTM": _Product((_Operand(1, 9), _Operand(2, 11))),
    "QAttention": _Product((_Operand(1, 7),)),
}
_DOMAINS = ("", "ai.onnx", "com.microsoft")


def without_saturation(serialized: bytes) -> bytes | None:
    """The model with uint8 for each int8 operand that would saturate. None if it has none."""
    if not any(op.encode() in serialized for op in _PRODUCTS):
        return None
    model = ir.from_proto(onnx.ModelProto.FromString(serialized))
    InlinePass()(model)  # a body's types depend on its call
    ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    found = [
        (node, operand)
        for node in model.graph.all_nodes()
        if node.domain in _DOMAINS and (product := _PRODUCTS.get(node.op_type))
        if product.beside is None or not _is_signed(node, product.beside)
        for operand in product.signed
        if _is_signed(node, operand)
    ]
    if not found:
        return None
    model.opset_imports.setdefault("", 13)
    for node, operand in found:
        node.resize_inputs(max(len(node.inputs), operand.zero + 1))
        for position in operand:
            node.replace_input_with(position, _unsigned(node, node.inputs[position]))
    NameFixPass()(model)
    return ir.to_proto(model).SerializeToString()


def _is_signed(node: ir.Node, operand: _Operand) -> bool:
    """Inference stops at ONNX Runtime's own ops; the zero point then tells the type."""
    values = [value for position, value in enumerate(node.inputs) if position in operand]
    return any(value is not None and value.dtype == ir.DataType.INT8 for value in values)


def _unsigned(reader: ir.Node, value: ir.Value | None) -> ir.Value:
    """`value + 128` as uint8, made before `reader`. A zero point that is left out is 0."""

    def node(op: str, *inputs: ir.Value, **attributes: ir.TensorProtocol | int) -> ir.Value:
        assert reader.graph is not None
        reader.graph.insert_before(reader, made := ir.node(op, inputs, attributes))
        return made.outputs[0]

    if value is None:
        return node("Constant", value=ir.tensor(np.array(128, np.uint8)))
    tensor = None if value.is_graph_input() else value.const_value
    if tensor is not None and not isinstance(tensor, ir.ExternalTensor):
        return node("Constant", value=ir.tensor(np.array(tensor.numpy().view(np.uint8) ^ 0x80)))
    shift = node("Constant", value=ir.tensor(np.array(128, np.int32)))
    wide = node("Add", node("Cast", value, to=ir.DataType.INT32), shift)
    return node("Cast", wide, to=ir.DataType.UINT8)
