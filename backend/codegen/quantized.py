"""QuantizeLinear and DequantizeLinear as expressions.

A value is divided by its scale with just the rounding that ONNX says. A sum of integers that is
already in steps uses multiply-adds, which may move a result that is next to a tie by one step.
"""

from dataclasses import dataclass, replace

import numpy as np

from rewrite.backend.codegen.expressions import Expr, apply, literal, table
from rewrite.backend.codegen.types import F32, I16, I32, Type

USUAL_SCALES = (1e-20, 1e20)  # with these, no step of `quotient` leaves the normal numbers
_MOST_STEPS = 2.0**17
_MOST_SHIFT = 2.0**11  # steps; rounding it moves a result by 2^-14 of a step at most


@dataclass(frozen=True)
class Unsaturated:
    """A quantized value is `round(clamp(scaled, low, high)) + zero`."""

    scaled: Expr
    low: Expr
    high: Expr
    zero: Expr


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
        return _times(steps, scale)
    if q.type.bits == 32:
        return replace((q if _is(zero, 0) else q - zero).to(F32), range=I32.limits) * scale
    steps = replace(q.to(F32), range=q.type.limits)
    if not _is(zero, 0):
        steps = steps - replace(zero.to(F32), range=q.type.limits)
    return _times(steps, scale)


def quantize(x: Expr, scale: Expr, zero: Expr | None, type: Type) -> Expr:
    """The primitive `quantize(x, zero)` is `saturate(round(x) + zero)`, for x under 2^31 or NaN."""
    zero = _uniform(zero or literal(type, 0))
    if zero.constant is None:
        low, high = (literal(F32, limit) - zero.to(F32) for limit in type.limits)
    else:
        low, high = (table(F32, limit - zero.constant.astype(float)) for limit in type.limits)
    steps = scaled = _steps(x, scale)
    if steps.range[1] > 2.0**30 and steps.op != "quotient":
        steps = steps.at_most(high)
    added = () if _is(zero, 0) else (zero.to(I16 if type.bits == 8 else I32),)
    parts = Unsaturated(scaled, low, high, zero)
    return Expr("quantize", type, (steps, *added), parts, loose=steps.loose)


def _steps(x: Expr, scale: Expr) -> Expr:
    """`x / scale`, except in how far past every limit a large result is."""
    if _is(scale, 1):
        return _with_multiply_adds(x) if x.bounded else x
    if scale.range[0] < USUAL_SCALES[0] or scale.range[1] > USUAL_SCALES[1]:
        return x / scale
    if scale.constant is None:
        inverse, most = scale.like(1.0) / scale, scale * _MOST_STEPS
    else:
        inverse, most = table(F32, 1 / scale.constant), table(F32, scale.constant * _MOST_STEPS)
    return apply("quotient", x.at_most(most), scale, inverse)


def _with_multiply_adds(x: Expr) -> Expr:
    """A sum from the rule `requantize-sum`, with one instruction for each of its products."""
    if x.op in ("at_least", "at_most"):
        return apply(x.op, _with_multiply_adds(x.args[0]), x.args[1])
    if x.op == "fma" or (x.op == "add" and x.args[0].op == "mul"):
        factors = x.args[:2] if x.op == "fma" else x.args[0].args
        return apply("fma", *factors, _with_multiply_adds(x.args[-1]))
    if x.op == "mul" and x.args[0].op == "sub":  # (q - zero) * scale
        (q, zero), scale = x.args[0].args, x.args[1]
        if zero.constant is not None and scale.constant is not None:
            shift = -zero.constant.astype(float) * scale.constant
            if abs(shift).max() <= _MOST_SHIFT:
                return apply("fma", q, scale, table(F32, shift))
    return x


def _times(x: Expr, scale: Expr) -> Expr:
    return x if _is(scale, 1) else x * scale


def _uniform(zero: Expr) -> Expr:
    """Zero points for each channel are usually all the same."""
    if zero.op == "table" and zero.range[0] == zero.range[1]:
        return table(zero.type, zero.range[0])
    return zero


def _is(x: Expr, number: int) -> bool:
    return x.constant is not None and x.range == (number, number)


def _equal(x: Expr, y: Expr) -> bool:
    if x.constant is None or y.constant is None:
        return x is y
    return bool(np.all(x.constant == y.constant))
