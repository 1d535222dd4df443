"""ONNX Runtime's own ops: its QOperator format, and its activations."""

from dataclasses import replace
from functools import partial

from onnx_ir import DataType

from rewrite.engine.fuzz.ops.elementwise import FLAG, broadcast_values, fits_into
from rewrite.engine.fuzz.ops.layout import concatenated
from rewrite.engine.fuzz.ops.linear import multiply_matrices
from rewrite.engine.fuzz.ops.table import TABLE, Op, constrains
from rewrite.engine.fuzz.ops.windows import QLINEAR_ROLES, pool_globally
from rewrite.engine.fuzz.sketch import Row, Value
from rewrite.engine.fuzz.solver import Variable, check

_TRIPLE = ("quantized", "scale", "zero point")
_UNARY_ROLES = dict(enumerate([*_TRIPLE, *_TRIPLE[1:]]))


def _scalars(op: Op, *indices: int) -> None:
    for parameter in op.given(*indices):
        parameter.has()


def _number(op: Op, name: object) -> Variable:
    return op.sketch.solver.variable((*op.key, "unwritten", name), op.sketch.items)


@constrains("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul", roles=QLINEAR_ROLES)
def _binary(op: Op) -> None:
    _scalars(op, 1, 2, 4, 5, 6, 7)
    broadcast_values(op, op.given(0, 3))


@constrains(
    "com.microsoft.QLinearSigmoid",
    "com.microsoft.QLinearLeakyRelu",
    roles=_UNARY_ROLES,
    inputs=(5,),  # ONNX Runtime aborts on four
)
def _unary(op: Op) -> None:
    _scalars(op, 1, 2, 3, 4)
    op.y.like(op.x)


@constrains("com.microsoft.QLinearGlobalAveragePool", roles=_UNARY_ROLES, channels_last=FLAG)
def _global_pool(op: Op) -> None:
    _scalars(op, 1, 2, 3, 4)
    if not op.get("channels_last"):
        return pool_globally(op)
    rank = op.pick(op.x.rank.within((3, 4)), (3, 4))
    return op.y.has(op.x.dim(0), *[1] * (rank - 2), op.x.dim(-1))


@constrains(
    "com.microsoft.QLinearAveragePool",
    roles=_UNARY_ROLES,
    channels_last=FLAG,
    auto_pad=TABLE["AveragePool"].choices["auto_pad"],
    ceil_mode=FLAG,
    count_include_pad=FLAG,
)
def _average_pool(op: Op) -> None:
    _scalars(op, 1, 2, 3, 4)
    # It has no dilations, so a list that is never written out stands in.
    op.attributes.setdefault("dilations", Row(_number(op, "axes"), partial(_number, op)))
    if op.get("channels_last"):
        x, y = (Value(op.sketch, (*op.key, "channels first", name)) for name in "xy")
        op.y.rank.set(op.pick(op.x.rank.within((3, 4)), (3, 4)))
        for first, last in ((x, op.x), (y, op.y)):
            first.has(last.dim(0), last.dim(-1), *last.dims()[1:-1])
        op = replace(op, inputs=[x], outputs=[y])
    TABLE["AveragePool"].constrain(op)


@constrains("com.microsoft.QLinearSoftmax", roles=_UNARY_ROLES, opset=(13, 11))
def _softmax(op: Op) -> None:
    _scalars(op, 1, 2, 3, 4)
    op.y.like(op.x)
    op.axis("axis", op.pick(op.x.rank.within(range(1, 5)), range(1, 5)))


@constrains(
    "com.microsoft.QLinearConcat",
    roles=dict(enumerate([*_TRIPLE[1:], *_TRIPLE * 4])),
    inputs=(5, 8, 11),
)
def _concat(op: Op) -> None:
    check(len(op.inputs) % 3 == 2)
    for at, value in enumerate(op.given()):
        value.dtype.set(op.y.dtype if at % 3 else DataType.FLOAT)
        if at % 3 != 2:
            value.has()
    concatenated(op, op.given()[2::3])


@constrains(
    "com.microsoft.QGemm",
    roles=dict(enumerate([*_TRIPLE * 2, "quantized", *_TRIPLE[1:]])),
    inputs=(6, 7, 9),
    transA=FLAG,
    transB=FLAG,
)
def _gemm(op: Op) -> None:
    _scalars(op, 1, 2, 7, 8)
    multiply_matrices(op, op.x, op.required(3))
    op.y.dtype.set(op.required(8).dtype if op.input(7) else DataType.FLOAT)
    for parameter in op.given(4, 5):
        parameter.has(*[op.y.dim(1)] * op.decide("per column", FLAG))
    for bias in op.given(6):
        fits_into(op, bias, op.y.dims())


@constrains(*(f"com.microsoft.{name}Gelu" for name in ("", "Quick", "Fast", "Bias")))
def _gelu(op: Op) -> None:
    op.y.like(op.x)
    op.x.rank.within(range(1, 6))
    for bias in op.given(1):
        bias.has(op.x.dim(-1))
