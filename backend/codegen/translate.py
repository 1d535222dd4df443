"""ONNX's elementwise ops as expressions, with ONNX Runtime's results on NaN and infinities."""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from rewrite.backend.body import Node
from rewrite.backend.codegen.expressions import Expr, Refusal, apply, literal, select, table
from rewrite.backend.codegen.quantized import dequantize, quantize
from rewrite.backend.codegen.types import BOOL, F32, F64, Type, type_of

Attrs = Mapping[str, Any]
_DTYPES = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()))  # noqa: SIM905
_FLOAT_FUNCTIONS = (
    "Exp Log Sqrt Sigmoid Tanh Erf Floor Ceil Sin Cos Tan "
    "Asin Acos Atan Sinh Cosh Asinh Acosh Atanh"
)
_COMPARISONS = {
    "Equal": "==",
    "Less": "<",
    "LessOrEqual": "<=",
    "Greater": ">",
    "GreaterOrEqual": ">=",
}


def element_type(dtype: np.dtype[Any]) -> Type:
    if dtype not in _DTYPES:
        raise Refusal(f"no arithmetic on {dtype}")
    return type_of(dtype)


def _softplus(x: Expr) -> Expr:
    small = apply("exp", -apply("abs", x))
    near_one = small + 1.0
    # log1p, with the rounding of `1 + small` made good
    correction = (small - (near_one - 1.0)) / near_one
    return x.at_least(0.0) + (apply("log", near_one) + correction)


def _negative_part(x: Expr, below: Expr) -> Expr:
    return select(x.compare("<", 0), below, x)


def _expm1(x: Expr) -> Expr:
    """For x <= 0."""
    t = apply("tanh", x * 0.5)
    return (t + t) / (-t + 1.0)


def _hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return (x * alpha + beta).at_least(0.0).at_most(1.0)


def _gelu(attrs: Attrs, x: Expr) -> Expr:
    if attrs.get("approximate", "none") != "tanh":
        return apply("gelu", x)
    root = math.sqrt(2 / math.pi)
    return x * (apply("tanh", x * (x * x * (0.044715 * root) + root)) * 0.5 + 0.5)


def _sign(x: Expr) -> Expr:
    return select(x.compare(">", 0), x.like(1), select(x.compare("<", 0), x.like(-1), x))


def _shrink(attrs: Attrs, x: Expr) -> Expr:
    if not x.type.is_float:
        raise Refusal("Shrink of integers")
    limit, bias = attrs["lambd"], attrs["bias"]
    return select(x.compare("<", -limit), x + bias, select(x.compare(">", limit), x - bias, 0.0))


def _clip(x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    # An absent bound is the type's last finite value, which only an infinity can pass.
    largest = float(np.finfo(x.type.dtype).max) if x.type.is_float and not x.bounded else None
    if low or largest:
        x = x.at_least(low or -(largest or 0))
    if high or largest:
        x = x.at_most(high or largest or 0)
    return x


def _power(x: Expr, y: Expr) -> Expr:
    exponent = y.constant.item() if y.constant is not None and y.constant.size == 1 else None
    if exponent in (1, 2, 3):
        return reduce(Expr.__mul__, [x] * int(exponent))
    if exponent == 0.5 and x.type.is_float:
        return select(x.compare("==", -math.inf), x.like(math.inf), apply("sqrt", x))
    if x.type == y.type == F32:
        return apply("pow", x, y)
    return apply("pow", x.to(F64), y.to(F64)).to(x.type)


def _divide(op: str, x: Expr, y: Expr) -> Expr:
    if x.type.is_integer and (y.constant is None or not y.constant.all()):
        y = apply("divisor", y)
    return apply(op, x, y)


def _modulo(attrs: Attrs, x: Expr, y: Expr) -> Expr:
    if x.type.is_float and not attrs["fmod"]:
        raise Refusal("Mod of floats without fmod")
    rest = _divide("rem", x, y)
    if attrs["fmod"] or x.type.kind == "uint":
        return rest
    opposed = apply("and", rest.compare("!=", 0), apply("xor", rest, y).compare("<", 0))
    return select(opposed, rest + y, rest)


def _shift(attrs: Attrs, x: Expr, y: Expr) -> Expr:
    if x.type.kind != "uint":
        raise Refusal("BitShift of signed integers")
    op = "shl" if attrs["direction"] == "LEFT" else "shr"
    return select(y.compare("<", x.type.bits), apply(op, x, y), 0)


def _is_infinite(attrs: Attrs, x: Expr) -> Expr:
    ends = {"detect_negative": -math.inf, "detect_positive": math.inf}
    tests = (x.compare("==", end) for name, end in ends.items() if attrs[name])
    return reduce(partial(apply, "or"), tests, literal(BOOL, False))


def _batch_normalization(attrs: Attrs, x: Expr, *statistics: Expr) -> Expr:
    if attrs.get("training_mode") or attrs.get("spatial") == 0:
        raise Refusal("BatchNormalization in training mode or not spatial")
    gamma, beta, mean, variance = (each.to(x.type) for each in statistics)
    if all(each.op == "table" for each in (gamma, beta, mean, variance)):
        with np.errstate(all="ignore"):
            k = gamma.data / np.sqrt(variance.data + x.type.dtype.type(attrs["epsilon"]))
            return x * table(x.type, k) + table(x.type, beta.data - mean.data * k)
    factor = gamma / apply("sqrt", variance + attrs["epsilon"])
    return x * factor + (beta - mean * factor)


def _float_only(op: str, x: Expr) -> Expr:
    if not x.type.is_float:
        raise Refusal(f"{op} of integers")
    return apply(op, x)


def _fold(op: str) -> Callable[..., Expr]:
    return lambda *xs: reduce(partial(apply, op), xs)


def _comparison(operator: str) -> Callable[..., Expr]:
    return lambda x, y: x.compare(operator, y)


_PLAIN: dict[str, Callable[..., Expr]] = {
    **{name: partial(_float_only, name.lower()) for name in _FLOAT_FUNCTIONS.split()},
    **{name: _comparison(operator) for name, operator in _COMPARISONS.items()},
    **{name: _fold(name.lower()) for name in ("And", "Or", "Xor", "Max", "Min")},
    **{f"Bitwise{name}": _fold(name.lower()) for name in ("And", "Or", "Xor")},
    "Identity": lambda x: x,
    "Expand": lambda x: x,
    "Add": Expr.__add__,
    "Sub": Expr.__sub__,
    "Mul": Expr.__mul__,
    "Div": partial(_divide, "div"),
    "Pow": _power,
    "Sum": lambda *xs: reduce(Expr.__add__, xs),
    "Mean": lambda *xs: reduce(Expr.__add__, xs) * (1 / len(xs)),
    "Neg": Expr.__neg__,
    "Abs": partial(apply, "abs"),
    "Not": partial(apply, "not"),
    "BitwiseNot": partial(apply, "not"),
    "Round": partial(apply, "roundeven"),
    "Reciprocal": lambda x: x.like(1.0) / x,
    "Sign": _sign,
    "IsNaN": lambda x: x.compare("!=", x),
    "Where": select,
    "Clip": _clip,
    "Relu": lambda x: x.at_least(0),
    "PRelu": lambda x, slope: _negative_part(x, x * slope),
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "Softplus": _softplus,
    "Softsign": lambda x: x / (apply("abs", x) + 1.0),
    "Mish": lambda x: x * apply("tanh", _softplus(x)),
}
_WITH_ATTRIBUTES: dict[str, Callable[..., Expr]] = {
    "Mod": _modulo,
    "BitShift": _shift,
    "IsInf": _is_infinite,
    "Gelu": _gelu,
    "Shrink": _shrink,
    "BatchNormalization": _batch_normalization,
    "LeakyRelu": lambda a, x: _negative_part(x, x * a["alpha"]),
    "Elu": lambda a, x: _negative_part(x, _expm1(x) * a["alpha"]),
    "Selu": lambda a, x: _negative_part(x, _expm1(x) * a["alpha"]) * a["gamma"],
    "Celu": lambda a, x: (
        x.at_least(0.0) + ((apply("exp", x / a["alpha"]) - 1.0) * a["alpha"]).at_most(0.0)
    ),
    "ThresholdedRelu": lambda a, x: select(x.compare(">", a["alpha"]), x, 0.0),
    "HardSigmoid": lambda a, x: _hard_sigmoid(x, a["alpha"], a["beta"]),
    "Swish": lambda a, x: x * apply("sigmoid", x if a["alpha"] == 1 else x * a["alpha"]),
}
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
ELEMENTWISE = frozenset(
    (*_PLAIN, *_WITH_ATTRIBUTES, *_QUANTIZERS, "Cast", "CastLike", "ConstantOfShape")
)


def data_inputs(node: Node) -> int:
    """How many inputs an elementwise node reads; the rest only give a shape or type."""
    return {"ConstantOfShape": 0, "Expand": 1, "CastLike": 1}.get(node.op, len(node.inputs))


def trailing_axes(node: Node, index: int) -> int:
    """Axes of size 1 that an input lacks at its end, being laid along an axis and not broadcast."""
    if index == 0 or node.op not in (*_QUANTIZERS, "BatchNormalization"):
        return 0
    x, operand = node.operand(0), node.operand(index)
    if operand.size == 1:
        return 0
    axis: int = node.attrs.get("axis", 1)
    if node.attrs.get("block_size") or axis >= x.rank or operand.shape != (x.shape[axis],):
        raise Refusal(f"{node.op} with parameters that are not one for each index of an axis")
    return x.rank - 1 - axis


def translate(node: Node, inputs: list[Expr | None]) -> Expr:
    """The node's result, given its `data_inputs`."""
    result = element_type(node.output.dtype)
    if node.op in _PLAIN:
        return _PLAIN[node.op](*inputs)
    if node.op in _WITH_ATTRIBUTES:
        return _WITH_ATTRIBUTES[node.op](node.attrs, *inputs)
    if node.op == "ConstantOfShape":
        fill = node.attrs.get("value")
        return table(result, 0 if fill is None else fill)
    x, scale, zero = [*inputs, None, None][:3]
    assert x is not None
    if scale is None:
        return x.to(result)
    real, whole = (x.type, result) if node.op == "QuantizeLinear" else (result, x.type)
    if real != F32 or scale.type != F32 or node.attrs.get("precision", 0) not in (0, 1):
        raise Refusal(f"{node.op} in another precision than float32")
    if node.op == "DequantizeLinear":
        return dequantize(x, scale, zero)
    if whole.bits > 16:
        raise Refusal(f"QuantizeLinear to {node.output.dtype}")
    return quantize(x, scale, zero, whole)
