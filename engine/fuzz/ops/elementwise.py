"""Elementwise, comparison and logical ops, casts, quantization, and broadcasting."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx_ir import DataType

from rewrite.engine.fuzz.ops.table import Op, constrains
from rewrite.engine.fuzz.sketch import Value
from rewrite.engine.fuzz.solver import Variable, check
from rewrite.engine.fuzz.terms import equate

FLAG = (0, 1)

# Ops that shape arithmetic is written in.
_ON_LISTS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "Cast": lambda x: x,
    "Div": lambda a, b: np.trunc(a / b),
    "Equal": np.equal,
    "Identity": lambda x: x,
    "Max": lambda *xs: reduce(np.maximum, xs),
    "Min": lambda *xs: reduce(np.minimum, xs),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Sub": np.subtract,
    "Where": np.where,
}
_ALL = range(8)


def broadcast(op: Op, operands: Sequence[Sequence[Variable]], result: Sequence[Variable]) -> None:
    """Sizes that broadcast to `result`, which is as long as the longest of them."""
    for back, size in enumerate(reversed(result), 1):
        column = [dims[-back] for dims in operands if len(dims) >= back]
        if len(column) == 1:
            size.set(column[0])
        else:
            op.post(_broadcast_axis, op, column, size)


def _broadcast_axis(op: Op, column: list[Variable], result: Variable) -> None:
    known = [variable.peek() for variable in (*column, result)]
    wide = {size for size in known if size not in (None, 1)}
    check(len(wide) <= 1)
    if known[-1] == 1:
        for variable in column:
            variable.set(1)
    if wide:
        (size,) = wide
        result.set(size)
        sizes = [op.pick(variable.within((size, 1)), {size: 2.2, 1: 1.0}) for variable in column]
        check(size in sizes)
        return
    beside_one = {1: 50.0 if op.sketch.style.modest else 1.0, 2: 0.6, 3: 0.6}
    for variable in column:
        op.pick(variable, beside_one if 1 in known else ())
    result.set(1)


def fits_into(op: Op, value: Value, dims: Sequence[Variable]) -> None:
    """`value` broadcasts to `dims` without enlarging them."""
    ranks = range(len(dims) + 1)
    op.pick(value.rank.within(ranks), ranks)

    def axis(own: Variable, target: Variable) -> None:
        if own.peek() not in (None, 1):
            target.set(own)
        size = target.get()
        op.pick(own.within((size, 1)), {1: 1.0, size: 2.2})

    for own, target in zip(reversed(value.dims()), reversed(dims), strict=False):
        op.post(axis, own, target)


def _carry(op: Op) -> None:
    if op.y.listed and op.name in _ON_LISTS:
        if op.name in ("Cast", "Identity"):
            op.post(lambda: equate(op.sketch, op.y.items(), op.x.items()))
        else:
            op.post(_compute, op)


def _compute(op: Op) -> None:
    with np.errstate(all="ignore"):
        result = _ON_LISTS[op.name](*(value.array() for value in op.given()))
    check(np.isfinite(result).all())
    for item, number in zip(op.y.items(), np.ravel(result).tolist(), strict=True):
        item.set(int(number) if number % 1 == 0 else number)


@constrains("Abs", "Neg", "Identity", carries=[0])
@constrains("Sqrt", "Log", "Acosh", roles={0: "positive"})
@constrains("Gelu", approximate=("none", "tanh"))
@constrains("IsInf", detect_negative=FLAG, detect_positive=FLAG)
@constrains(
    *("Acos", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Ceil", "Celu", "Cos", "Cosh"),
    *("Elu", "Erf", "Exp", "Floor", "HardSigmoid", "HardSwish", "IsNaN", "LeakyRelu"),
    *("Mish", "Not", "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin"),
    *("Sinh", "Softplus", "Softsign", "Swish", "Tan", "Tanh", "ThresholdedRelu"),
)
def _unary(op: Op) -> None:
    op.y.like(op.x)
    _carry(op)


@constrains("Add", "Sub", "Mul", "Max", "Min", "Equal", "Where", carries=_ALL)
@constrains("Div", carries=_ALL, roles={1: "divisor"})
@constrains("Pow", roles={1: "exponent"})
@constrains("BitShift", roles={1: "exponent"}, direction=("LEFT", "RIGHT"))
@constrains(
    *("And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Sum", "Mean"),
    *("Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
)
def _broadcasting(op: Op) -> None:
    broadcast_values(op, op.given())


def broadcast_values(op: Op, operands: list[Value]) -> None:
    if len(operands) == 1 or (op.opset < 8 and op.name in ("Max", "Min", "Sum", "Mean")):
        for operand in operands:
            op.y.like(operand)
        return _carry(op)
    known = [rank for value in (*operands, op.y) if (rank := value.rank.peek()) is not None]
    for operand in operands:
        if (most := op.y.rank.peek()) is not None:
            operand.rank.within(range(most + 1))
        operand.rank.get(partial(_ranks_beside, op, known))
    op.y.rank.set(max(operand.rank.get() for operand in operands))
    for at, operand in enumerate(operands):
        if operand.must_be_constant and op.decide(f"single {at}", {False: 6.0, True: 1.0}):
            operand.has(*[1] * operand.rank.get())
    broadcast(op, [operand.dims() for operand in operands], op.y.dims())
    return _carry(op)


def _ranks_beside(op: Op, known: list[int]) -> Iterator[int]:
    if known and not op.sketch.style.tiny:
        top, larger = max(known), 0.01 if op.sketch.style.modest else 0.9
        yield from op.sketch.choices.shuffled(
            {**dict.fromkeys(range(top), 1.5 / (top or 1)), top + 1: larger, 0: 1.2, top: 2.0}
        )


@constrains("Mod", roles={1: "divisor"}, fmod=FLAG)
def _mod(op: Op) -> None:
    check(op.get("fmod") or op.x.numpy_dtype().kind != "f")
    _broadcasting(op)


@constrains("PRelu")
def _prelu(op: Op) -> None:
    op.y.like(op.x)
    fits_into(op, op.required(1), op.x.dims())


@constrains("Clip")
def _clip(op: Op) -> None:
    op.y.like(op.x)
    for bound in op.given(1, 2):
        bound.has()


@constrains("Dropout", lists=[1, 2], outputs=(1, 1, 2), since=10)
def _dropout(op: Op) -> None:
    for output in op.outputs:
        output.like(op.x)
    for ratio in op.given(1):
        ratio.has()
        check(0 <= op.pick(ratio.item(0), (0.0, 0.5, 0.25)) < 1)
    for training in op.given(2):
        training.has()
        op.pick(training.item(0).within(FLAG), FLAG)


@constrains("Cast", carries=[0])
def _cast(op: Op) -> None:
    op.scalar("to").set(op.y.dtype)
    _unary(op)


@constrains("CastLike")
def _cast_like(op: Op) -> None:
    op.y.like(op.x)


def one_element(op: Op, value: Value) -> None:
    """A scalar, or now and then a vector of one."""
    value.has(*[1] * op.pick(value.rank.within(FLAG), {0: 6.0, 1: 1.0}))


_GRID = {1: "scale", 2: "zero point"}


@constrains("QuantizeLinear", roles=_GRID, output_dtype={0: 9, DataType.INT8: 1, DataType.UINT8: 1})
@constrains("DequantizeLinear", roles={0: "quantized", **_GRID})
def _quantize(op: Op) -> None:
    x, scale, zero = op.x, op.required(1), op.input(2)
    op.y.like(x)
    scale.dtype.set(x.dtype if op.name == "QuantizeLinear" else op.y.dtype)
    op.scalar("block_size").set(0)
    if zero:
        zero.like(scale)
    if op.name == "QuantizeLinear":
        op.post(_quantized_type, op)
    if op.opset < 13 or not op.pick(scale.rank.within(FLAG), {0: 3.0, 1: 2.0}):
        one_element(op, scale)
        op.pick(op.scalar("axis"), {1: 4.0, 0: 1.0})
    elif op.decide("per axis", {True: 6.0, False: 1.0}):
        scale.has(x.dim(op.axis("axis", x.rank.get())))
    else:
        scale.has(1)


def _quantized_type(op: Op) -> None:
    if named := op.get("output_dtype"):
        op.y.dtype.set(named)
    elif not op.input(2):
        op.y.dtype.set(DataType.UINT8)


@constrains("DynamicQuantizeLinear", outputs=(3,))
def _quantize_dynamically(op: Op) -> None:
    op.y.like(op.x)
    for parameter in op.outputs[1:]:
        parameter.has()


@constrains("If", since=11, outputs=(1, 1, 2))
def _if(op: Op) -> None:
    assert op.captured is not None
    one_element(op, op.x)
    op.captured.dtype.set(DataType.FLOAT)
    for output in op.outputs:
        output.dtype.set(DataType.FLOAT)
        output.like(op.captured)
