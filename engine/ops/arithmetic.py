"""Elementwise ops of several tensors, which broadcast."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.fuzz.solver import check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import Size, exact_quotient, maximum, minimum, nonnegative, same
from rewrite.engine.ops.call import Partial, Trait, floating
from rewrite.engine.ops.drawing import FLAG, fits_into
from rewrite.engine.ops.elementwise import Elementwise, elementwise
from rewrite.engine.ops.others import Inferred
from rewrite.engine.ops.reordering import Order, Reordered

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode

_ALL = range(8)
_ROUNDED, _COMMUTES = Trait.ROUNDS_ONCE, Trait.COMMUTATIVE
_EXACT = Trait.NEVER_ROUNDS | Trait.ROUNDS_ONCE


def equal_sizes(a: Size, b: Size) -> Size | None:
    verdict = same(a, b)
    return None if verdict is None else int(verdict)


def _less(a: Size, b: Size) -> Size | None:
    return 1 if nonnegative(b - a - 1) else 0 if nonnegative(a - b) else None


def _of_all(join: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(join, operands)


def _power(x: Array, y: Array) -> Any:
    floating(x)
    # A whole exponent that is off by one rounding must not turn a negative base into NaN.
    whole = np.rint(y)
    signed = np.power(-1.0, whole) * np.power(np.abs(x), y)
    return np.where((x < 0) & np.isclose(y, whole, rtol=1e-3, atol=0), signed, np.power(x, y))


_ADD_OR_MUL = _ROUNDED | _COMMUTES | Trait.QUANTIZABLE
elementwise("Add", np.add, _ADD_OR_MUL, carries=_ALL, on_sizes=operator.add, common=True)
elementwise("Sub", np.subtract, _ROUNDED, carries=_ALL, on_sizes=operator.sub)
elementwise("Mul", np.multiply, _ADD_OR_MUL, carries=_ALL, on_sizes=operator.mul, common=True)
elementwise("Sum", _of_all(np.add), _COMMUTES, broadcasts_since=8)
elementwise("Mean", lambda *xs: reduce(np.add, xs) / len(xs), _COMMUTES, broadcasts_since=8)
_EXTREME = Trait.NEVER_ROUNDS | _COMMUTES
elementwise(
    "Max",
    _of_all(np.maximum),
    _EXTREME,
    carries=_ALL,
    on_sizes=_of_all(maximum),
    broadcasts_since=8,
)
elementwise(
    "Min",
    _of_all(np.minimum),
    _EXTREME,
    carries=_ALL,
    on_sizes=_of_all(minimum),
    broadcasts_since=8,
)

elementwise("Equal", np.equal, _EXACT | _COMMUTES, carries=_ALL, on_sizes=equal_sizes)
elementwise("Less", np.less, _EXACT, on_sizes=_less)
elementwise("Greater", np.greater, _EXACT, on_sizes=lambda a, b: _less(b, a))
elementwise("LessOrEqual", np.less_equal, _EXACT, on_sizes=lambda a, b: _less(a, b + 1))
elementwise("GreaterOrEqual", np.greater_equal, _EXACT, on_sizes=lambda a, b: _less(b, a + 1))
elementwise("And BitwiseAnd", np.bitwise_and, _EXACT | _COMMUTES)
elementwise("Or BitwiseOr", np.bitwise_or, _EXACT | _COMMUTES)
elementwise("Xor BitwiseXor", np.bitwise_xor, _EXACT | _COMMUTES)
elementwise("BitShift", None, roles={1: "shift"}, choices={"direction": ("LEFT", "RIGHT")})
elementwise(
    "Where",
    np.where,
    Trait.MOVES,
    carries=_ALL,
    on_sizes=lambda c, a, b: (a if c else b) if isinstance(c, int) else None,
)


class Pow(Elementwise, ops="Pow"):
    formula = _power
    roles = {1: "exponent"}

    def depends_on_position(self) -> bool:
        """ONNX Runtime overflows integers differently from one position to the next."""
        dtype = self.fact(0).type
        return not (isinstance(dtype, ir.DataType) and dtype.is_floating_point())

    def reordered(self, order: Order) -> Reordered:
        self.require(not self.depends_on_position())
        return super().reordered(order)


class PRelu(Elementwise, ops="PRelu"):
    """ONNX Runtime also stretches the input to the slope."""

    since = 7

    def values(self, x: Array, slope: Array) -> Any:
        return np.where(x < 0, slope * x, x)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        fits_into(op, op.required(1), op.x.dims())


class SwiGLU(Inferred, ops="SwiGLU"):
    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        op.required(1).like(op.x)


class _Division(Elementwise):
    roles = {1: "divisor"}

    def is_defined(self, a: Array, b: Array) -> bool:
        if b.dtype.kind not in "iu":
            return True
        overflows = b.dtype.kind == "i" and (b == -1).any() and (a == np.iinfo(a.dtype).min).any()
        return bool(b.all() and not overflows)


class Div(_Division, ops="Div"):
    """Integers truncate, which is floor division only without negative operands."""

    traits = Elementwise.traits | _ROUNDED
    carries = _ALL

    @staticmethod
    def formula(a: Array, b: Array) -> Any:
        return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b

    @staticmethod
    def on_sizes(a: Size, b: Size) -> Size | None:
        if b == 0:
            return None
        return a // b if nonnegative(a) and nonnegative(b) else exact_quotient(a, b)


class Mod(_Division, ops="Mod"):
    choices = {"fmod": FLAG}

    @staticmethod
    def formula(a: Array, b: Array, fmod: int) -> Any:
        return np.fmod(a, b) if fmod else np.mod(a, b)

    @staticmethod
    def on_sizes(a: Size, b: Size) -> Size | None:
        return a % b if b != 0 and nonnegative(a) and nonnegative(b) else None

    def shapes(self) -> Sequence[Partial] | None:
        dtype = self.fact(0).type
        floats = isinstance(dtype, ir.DataType) and dtype.is_floating_point()
        self.require(self["fmod"] or not floats or self.opset >= 28, "it needs fmod=1 for floats")
        return super().shapes()

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        check(op.get("fmod") or op.x.numpy_dtype().kind != "f")
        super().draw(op)
