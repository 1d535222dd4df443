"""The types of LLVM values, with the signedness that LLVM leaves to instructions."""

import struct
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

Kind = Literal["float", "int", "uint", "bool", "ptr"]
_KINDS: dict[str, Kind] = {"f": "float", "i": "int", "u": "uint", "b": "bool"}
_FLOAT_NAMES = {16: "half", 32: "float", 64: "double"}


class Type(NamedTuple):
    """A scalar, or with several lanes a vector. `F32.x(16)` is `<16 x float>`."""

    kind: Kind
    bits: int
    lanes: int = 1

    def x(self, lanes: int) -> "Type":
        return Type(self.kind, self.bits, lanes)

    @property
    def element(self) -> "Type":
        return self.x(1)

    @property
    def itemsize(self) -> int:
        """The bytes that one element takes in memory."""
        return max(1, self.bits // 8)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def limits(self) -> tuple[int, int]:
        """An integer type's least and greatest value."""
        if self.kind == "int":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, (1 << self.bits) - 1

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("bool" if self.kind == "bool" else f"{self.kind}{self.bits}")

    @property
    def suffix(self) -> str:
        """The type as it appears in an overloaded intrinsic's name, such as `v16f32`."""
        element = f"{'f' if self.is_float else 'i'}{self.bits}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        return _spell(self)

    def literal(self, number: float) -> str:
        """One element of this type, as LLVM writes it."""
        if self.kind == "ptr":
            return "null"
        if self.kind == "bool":
            return "true" if number else "false"
        if not self.is_float:
            half = 1 << self.bits - 1
            return str((int(number) + half) % (2 * half) - half)
        with np.errstate(over="ignore"):
            rounded = float(self.dtype.type(number))
        return "0x" + struct.pack(">d", rounded).hex().upper()


@cache
def _spell(type: Type) -> str:
    if type.kind == "ptr":
        element = "ptr"
    else:
        element = _FLOAT_NAMES[type.bits] if type.is_float else f"i{type.bits}"
    return element if type.lanes == 1 else f"<{type.lanes} x {element}>"


def type_of(dtype: DTypeLike) -> Type:
    """The scalar type that holds a numpy bool, integer or float."""
    dtype = np.dtype(dtype)
    return BOOL if dtype.kind == "b" else Type(_KINDS[dtype.kind], 8 * dtype.itemsize)


BOOL = Type("bool", 1)
PTR = Type("ptr", 64)
F32, F64 = (Type("float", bits) for bits in (32, 64))
I8, I16, I32, I64 = (Type("int", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("uint", bits) for bits in (8, 16, 32, 64))
