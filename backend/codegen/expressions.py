"""Scalar expressions: what a DAG of elementwise ops computes for one element."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rewrite.backend.body import Array
from rewrite.backend.codegen.types import BOOL, Type

Range = tuple[float, float]
UNBOUNDED: Range = (-math.inf, math.inf)
_HUGE = 1e30  # a range past this counts as unbounded, so that bounded values never overflow
_SQUASHED = {"sigmoid": (0.0, 1.0), "tanh": (-1.0, 1.0), "erf": (-1.0, 1.0)}


class Refusal(Exception):
    """Raised while planning a kernel; `lower` turns it into `Unsupported`."""


@dataclass(frozen=True, eq=False)
class Expr:
    """A leaf, or one of the primitives in `primitives.py` applied to `args`.

    Leaves: "source" (handed over in a register; `data` numbers it), "load" (`data` is the
    tensor), "table" (`data` is a small constant that broadcasts) and "literal" (compiled in).
    """

    op: str
    type: Type
    args: tuple[Expr, ...] = ()
    data: Any = None
    # Finite only for values made from an anchor's integers or dequantized ones: never NaN.
    range: Range = UNBOUNDED
    # Whether it follows an anchor, so that no reference fixes its last bit.
    loose: bool = False

    @property
    def bounded(self) -> bool:
        return self.range != UNBOUNDED

    @property
    def constant(self) -> Array | None:
        return np.asarray(self.data) if self.op in ("table", "literal") else None

    def __add__(self, other: Expr | float) -> Expr:
        other = self.like(other)
        for product, addend in ((self, other), (other, self)):
            if product.op == "mul" and product.loose and self.type.is_float:
                return apply("fma", *product.args, addend)
        return apply("add", self, other)

    def __sub__(self, other: Expr | float) -> Expr:
        return apply("sub", self, other)

    def __mul__(self, other: Expr | float) -> Expr:
        return apply("mul", self, other)

    def __truediv__(self, other: Expr | float) -> Expr:
        return apply("div", self, other)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def like(self, other: Expr | float) -> Expr:
        return other if isinstance(other, Expr) else literal(self.type, other)

    def compare(self, operator: str, other: Expr | float) -> Expr:
        return apply(operator, self, other, type=BOOL)

    def at_least(self, low: Expr | float) -> Expr:
        """A NaN stays, here and in `at_most`."""
        return apply("at_least", self, low)

    def at_most(self, high: Expr | float) -> Expr:
        return apply("at_most", self, high)

    def to(self, type: Type) -> Expr:
        if type == self.type:
            return self
        if self.constant is not None and not self.type.is_float:
            return table(type, self.constant)
        return apply("cast", self, type=type)


def literal(type: Type, number: float) -> Expr:
    return Expr("literal", type, data=number, range=_checked(number, number))


def table(type: Type, values: ArrayLike) -> Expr:
    array = np.asarray(values).astype(type.dtype, copy=False)
    if array.size == 1:
        array = array.reshape(())
        return Expr("table", type, data=array, range=_checked(float(array), float(array)))
    return Expr("table", type, data=array, range=_checked(float(array.min()), float(array.max())))


def apply(op: str, first: Expr, *others: Expr | float, type: Type | None = None) -> Expr:
    args = (first, *map(first.like, others))
    type = type or first.type
    span = _range(op, args) if type.is_float else UNBOUNDED
    if type.is_integer and first.type.is_integer and any(_from_integers(arg) for arg in args):
        span = type.limits
    return Expr(op, type, args, range=span, loose=any(arg.loose for arg in args))


def select(condition: Expr, yes: Expr, no: Expr | float) -> Expr:
    return apply("select", condition, yes, yes.like(no), type=yes.type)


def in_order(roots: Iterable[Expr]) -> list[Expr]:
    """All that `roots` depend on, each after its arguments. Chains may be of any length."""
    done: dict[Expr, None] = {}
    stack = list(roots)[::-1]
    while stack:
        waiting = [arg for arg in stack[-1].args if arg not in done]
        if waiting:
            stack += waiting[::-1]
        else:
            done[stack.pop()] = None
    return list(done)


def _from_integers(expr: Expr) -> bool:
    return expr.bounded and expr.loose


def _checked(low: float, high: float) -> Range:
    return (low, high) if low > -_HUGE and high < _HUGE else UNBOUNDED


def _range(op: str, args: tuple[Expr, ...]) -> Range:
    ranges = [arg.range for arg in (args[1:] if op == "select" else args)]
    if UNBOUNDED in ranges:
        return UNBOUNDED
    (a, b), (c, d) = ranges[0], ranges[min(1, len(ranges) - 1)]
    match op:
        case "add":
            return _checked(a + c, b + d)
        case "sub":
            return _checked(a - d, b - c)
        case "mul" | "fma":
            low, high = ranges[2] if op == "fma" else (0.0, 0.0)
            corners = a * c, a * d, b * c, b * d
            return _checked(min(corners) + low, max(corners) + high)
        case "div" if c > 0 or d < 0:
            corners = a / c, a / d, b / c, b / d
            return _checked(min(corners), max(corners))
        case "neg":
            return -b, -a
        case "at_least":
            return max(a, c), max(b, d)
        case "at_most":
            return min(a, c), min(b, d)
        case "select" | "max" | "min":
            return min(a, c), max(b, d)
        case "cast":
            return a, b
        case "roundeven":
            return math.floor(a), math.ceil(b)
        case "gelu":
            return -1.0, max(b, 0.0)
    return _SQUASHED.get(op, UNBOUNDED)
