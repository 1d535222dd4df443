"""QuantizeLinear and DequantizeLinear as expressions, with the arithmetic between them folded.

Plain float input is divided by the scale, with just the rounding that ONNX says. What comes from
integers (an accumulator, a dequantized tensor) is first rewritten as
`k1 * x1 + k2 * x2 + ... + c`, one FMA a term, which may move a result that is within a rounding of
a tie by one step.
"""

from dataclasses import dataclass, replace

import numpy as np

from rewrite.backend.body import Array
from rewrite.backend.codegen.expressions import Expr, apply, literal, table
from rewrite.backend.codegen.types import F32, I16, I32, Type

USUAL_SCALES = (1e-20, 1e20)  # with these, no step of `quotient` leaves the normal numbers
_MOST_STEPS = 2.0**17
_DEPTH = 8  # of the arithmetic that is folded
_ONE, _ZERO = np.ones(()), np.zeros(())


@dataclass(frozen=True)
class Unsaturated:
    """A quantized value is `round(clamp(scaled, low, high)) + zero`."""

    scaled: Expr
    low: Expr
    high: Expr
    zero: Expr


@dataclass(frozen=True)
class _Sum:
    terms: dict[Expr, Array]
    shift: Array

    def times(self, factor: Array) -> "_Sum":
        return _Sum({x: k * factor for x, k in self.terms.items()}, self.shift * factor)

    def plus(self, other: "_Sum") -> "_Sum":
        terms = dict(self.terms)
        for x, k in other.terms.items():
            terms[x] = terms[x] + k if x in terms else k
        return _Sum(terms, self.shift + other.shift)


def dequantize(q: Expr, scale: Expr, zero: Expr | None) -> Expr:
    zero = _uniform(zero or literal(q.type, 0))
    if q.op == "quantize":  # never leaves the floats
        parts: Unsaturated = q.data
        steps = apply("roundeven", parts.scaled.at_least(parts.low).at_most(parts.high))
        if not parts.scaled.bounded:
            steps = apply("roundeven", apply("above", parts.scaled, parts.low).at_most(parts.high))
        steps = replace(steps, range=(-65536.0, 65536.0))
        if not _equal(zero, parts.zero):
            steps = steps + parts.zero.to(F32) - zero.to(F32)
        return steps * scale
    if q.type.bits == 32:
        return replace((q if _is_zero(zero) else q - zero).to(F32), range=I32.limits) * scale
    steps = replace(q.to(F32), range=q.type.limits)
    if not _is_zero(zero):
        steps = steps - replace(zero.to(F32), range=q.type.limits)
    return steps * scale


def quantize(x: Expr, scale: Expr, zero: Expr | None, type: Type) -> Expr:
    zero = _uniform(zero or literal(type, 0))
    least, most = type.limits
    if zero.constant is None:
        low, high = (literal(F32, limit) - zero.to(F32) for limit in type.limits)
        return _saturated(Unsaturated(_steps(x, scale), low, high, zero), type)
    full = least - zero.constant.astype(float), most - zero.constant.astype(float)
    folded = _fold(x, scale, *full)
    scaled, lows, highs = folded or (_steps(x, scale), *full)
    if (same := _unchanged(scaled, zero, type)) and np.array_equal((lows, highs), full):
        return same
    parts = Unsaturated(scaled, table(F32, lows), table(F32, highs), zero)
    return _saturated(parts, type, bool((lows > full[0]).any()), bool((highs < full[1]).any()))


def _steps(x: Expr, scale: Expr) -> Expr:
    """`x / scale`, except in how far past every limit a large result is."""
    if scale.range[0] < USUAL_SCALES[0] or scale.range[1] > USUAL_SCALES[1]:
        return x / scale
    if scale.constant is None:
        inverse, most = scale.like(1.0) / scale, scale * _MOST_STEPS
    else:
        inverse, most = table(F32, 1 / scale.constant), table(F32, scale.constant * _MOST_STEPS)
    return apply("quotient", x.at_most(most), scale, inverse)


def _saturated(parts: Unsaturated, type: Type, floor: bool = False, cap: bool = False) -> Expr:
    """The primitive `quantize(x, zero)` is `saturate(round(x) + zero)`, for x under 2^31 or NaN."""
    x = parts.scaled.at_least(parts.low) if floor else parts.scaled
    if cap or (x.range[1] > 2.0**30 and parts.scaled.op != "quotient"):
        x = x.at_most(parts.high)
    zero = () if _is_zero(parts.zero) else (parts.zero.to(I16 if type.bits == 8 else I32),)
    return Expr("quantize", type, (x, *zero), parts, loose=x.loose)


def _fold(x: Expr, scale: Expr, low: Array, high: Array) -> tuple[Expr, Array, Array] | None:
    """`x / scale` as a sum, and the range that is left to it once its outer clamps are absorbed."""
    if scale.constant is None or not x.bounded or scale.range[0] <= 0 <= scale.range[1]:
        return None
    while x.op in ("at_least", "at_most") and scale.range[0] > 0:
        limit = x.args[1].constant
        if limit is None or limit.size > 1:
            break
        with np.errstate(over="ignore"):
            step = np.clip(np.rint(limit.astype(np.float32) / scale.constant), low, high)
        low, high = (step, high) if x.op == "at_least" else (low, step)
        x = x.args[0]
    total = _sum(x, _DEPTH).times(1 / scale.constant.astype(float))
    if not total.terms or any(abs(k).max() > 1e18 for k in (*total.terms.values(), total.shift)):
        return None
    result = table(F32, total.shift) if total.shift.any() else None
    for term, k in reversed(total.terms.items()):
        if k.size == 1 and np.float32(k.item()) == 1:
            result = term if result is None else apply("add", term, result)
        else:
            factor = table(F32, k)
            result = term * factor if result is None else apply("fma", term, factor, result)
    assert result is not None
    low, high = np.broadcast_arrays(low, high)
    return (result, low, high) if result.bounded else None


def _sum(x: Expr, depth: int) -> _Sum:
    if x.constant is not None:
        return _Sum({}, x.constant.astype(float))
    itself = _Sum({x: _ONE}, _ZERO)
    if depth == 0 or x.op not in ("add", "sub", "neg", "mul", "fma", "div"):
        return itself
    left, *others = (_sum(arg, depth - 1) for arg in x.args)
    match x.op:
        case "add":
            return left.plus(others[0])
        case "sub":
            return left.plus(others[0].times(-_ONE))
        case "neg":
            return left.times(-_ONE)
        case "div":
            return itself if others[0].terms else left.times(1 / others[0].shift)
    product = _product(x.args[0], left, x.args[1], others[0])
    return product.plus(others[1]) if x.op == "fma" else product


def _product(x: Expr, left: _Sum, y: Expr, right: _Sum) -> _Sum:
    if not right.terms:
        return left.times(right.shift)
    if not left.terms:
        return right.times(left.shift)
    (x, first), (y, second) = _unscaled(x), _unscaled(y)
    return _Sum({x * y: first * second}, _ZERO)


def _unscaled(x: Expr) -> tuple[Expr, Array]:
    if x.op == "mul" and (factor := x.args[1].constant) is not None:
        return x.args[0], factor.astype(float)
    return x, _ONE


def _unchanged(scaled: Expr, zero: Expr, type: Type) -> Expr | None:
    """`q`, if `scaled` is `q - zero`: requantizing onto the same grid."""
    shift = 0
    if scaled.op == "add" and scaled.args[1].constant is not None:
        scaled, shift = scaled.args[0], scaled.args[1].data
    if scaled.op == "cast" and scaled.args[0].type == type and np.all(shift + zero.data == 0):
        return scaled.args[0]
    return None


def _uniform(zero: Expr) -> Expr:
    """Zero points for each channel are usually all the same."""
    if zero.op == "table" and zero.range[0] == zero.range[1]:
        return table(zero.type, zero.range[0])
    return zero


def _is_zero(x: Expr) -> bool:
    return x.constant is not None and x.range == (0, 0)


def _equal(x: Expr, y: Expr) -> bool:
    if x.constant is None or y.constant is None:
        return x is y
    return bool(np.all(x.constant == y.constant))
