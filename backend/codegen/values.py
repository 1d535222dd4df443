"""SSA values, whose Python operators emit instructions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rewrite.backend.codegen.types import Type

if TYPE_CHECKING:
    from rewrite.backend.codegen.instructions import Instructions


class Value:
    """A register or a constant. A Python number or a scalar beside a vector is broadcast.

    `//` and `%` truncate, as in C. Equality is `b.compare("==", x, y)`; `==` tests identity.
    """

    __slots__ = ("builder", "number", "parts", "text", "type")

    def __init__(
        self, builder: Instructions, type: Type, text: str, number: float | None = None
    ) -> None:
        self.builder = builder
        self.type = type
        self.text = text
        self.number = number  # what every lane holds, if that is known
        self.parts: tuple[Value, int] | None = None  # of an i64 made as `value + constant`

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    __repr__ = __str__

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is known only at run time; use select() or when()")

    def __add__(self, other: Operand) -> Value:
        return self.builder.binary("+", self, other)

    def __radd__(self, other: float) -> Value:
        return self.builder.binary("+", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self.builder.binary("-", self, other)

    def __rsub__(self, other: float) -> Value:
        return self.builder.binary("-", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self.builder.binary("*", self, other)

    def __rmul__(self, other: float) -> Value:
        return self.builder.binary("*", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return self.builder.binary("/", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return self.builder.binary("/", other, self)

    def __floordiv__(self, other: Operand) -> Value:
        return self.builder.binary("/", self, other)

    def __rfloordiv__(self, other: int) -> Value:
        return self.builder.binary("/", other, self)

    def __mod__(self, other: Operand) -> Value:
        return self.builder.binary("%", self, other)

    def __rmod__(self, other: int) -> Value:
        return self.builder.binary("%", other, self)

    def __and__(self, other: Operand) -> Value:
        return self.builder.binary("&", self, other)

    def __or__(self, other: Operand) -> Value:
        return self.builder.binary("|", self, other)

    def __xor__(self, other: Operand) -> Value:
        return self.builder.binary("^", self, other)

    def __lshift__(self, other: Operand) -> Value:
        return self.builder.binary("<<", self, other)

    def __rshift__(self, other: Operand) -> Value:
        return self.builder.binary(">>", self, other)

    def __invert__(self) -> Value:
        return self.builder.binary("^", self, -1)

    def __neg__(self) -> Value:
        if self.type.is_float:
            return self.builder.pure(self.type, f"fneg {self}")
        return self.builder.binary("-", 0, self)

    def __lt__(self, other: Operand) -> Value:
        return self.builder.compare("<", self, other)

    def __le__(self, other: Operand) -> Value:
        return self.builder.compare("<=", self, other)

    def __gt__(self, other: Operand) -> Value:
        return self.builder.compare(">", self, other)

    def __ge__(self, other: Operand) -> Value:
        return self.builder.compare(">=", self, other)


Operand = Value | float
Index = Value | int
"""An i64 that may be known already; sums and products of Python ints emit nothing."""
