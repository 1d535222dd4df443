"""What expressions compute with, beside Python's own numbers, strings and lists."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.sizes import Symbol

MAX_ITEMS = 1_000_000  # in a list, and steps of the comprehensions in one match
MAX_ELEMENTS = 1 << 24  # in an array that is larger than those it is computed from


class Unknown(Exception):
    """An expression has no value on this match, such as a dynamic size compared with a number."""


class Dynamic(Unknown):
    """It would have a value if the sizes were fixed."""


class Overflow(Unknown):
    """A computed constant does not fit its type."""


@dataclass(eq=False, slots=True)
class Ref:
    """A value of the graph. Its data is read only if an expression computes with it."""

    value: ir.Value
    editor: Editor

    def __repr__(self) -> str:
        return f"'{self.value.name}'"


@dataclass(eq=False, slots=True)
class Array:
    """A constant of type `dtype`, whose `data` may be wider: it is rounded once, at the end."""

    data: NDArray[Any]
    dtype: np.dtype[Any] | None  # None for a literal, which takes the type of what it meets

    def __repr__(self) -> str:
        return np.array2string(self.data, threshold=8, edgeitems=2, separator=", ").replace(
            "\n", ""
        )

    def wide(self) -> NDArray[Any]:
        match kind(self.data.dtype):
            case "f":
                return self.data.astype(np.float64, copy=False)
            case "i":
                if self.data.dtype == np.uint64 and (self.data >> 63).any():
                    raise Overflow("an integer is over 63 bits")
                return self.data.astype(np.int64, copy=False)
            case "b":
                return self.data
        if self.dtype is None:
            raise TypeError("there is no arithmetic on text")
        raise Unknown(f"there is no arithmetic on {self.data.dtype}")

    def rounded(self) -> NDArray[Any]:
        """The data as it would be stored, for comparing."""
        if self.dtype is not None and kind(self.dtype) == "f":
            return self.data.astype(self.dtype, copy=False)
        return self.wide() if kind(self.data.dtype) == "i" else self.data


class Attributes(dict[str, Any]):
    """What `**attrs` binds: it holds those that a node states, and knows the others' defaults."""

    def __init__(self, stated: dict[str, Any], default: Callable[[str], Any]) -> None:
        super().__init__(stated)
        self._default = default

    def __missing__(self, name: str) -> Any:
        return self._default(name)


@cache
def kind(dtype: np.dtype[Any]) -> str:
    """ "f", "i", "b" or "" (strings and the like), also for the types that numpy lacks."""
    if dtype.kind in "biu":
        return "b" if dtype.kind == "b" else "i"
    if dtype.kind in "cOSU":
        return ""
    return "i" if ir.DataType.from_numpy(dtype).is_integer() else "f"


def stored(data: NDArray[Any]) -> Array:
    return Array(data, data.dtype)


def array(value: Any) -> Array:
    """`value` as a constant; Unknown if it is none."""
    match value:
        case Array():
            return value
        case Ref():
            if (data := value.editor.constant(value.value)) is None:
                raise Unknown(f"{value} is not a constant")
            return stored(data)
        case int() if not -(2**63) <= value < 2**63:
            raise Overflow("an integer is over 63 bits")
        case int() | float() | str():
            return Array(np.asarray(value), None)
        case list():
            if set(map(type, value)) <= {int}:
                with suppress(OverflowError):
                    return Array(np.fromiter(value, np.int64, len(value)), None)
            items = [array(item) for item in value]
            check_elements(sum(item.data.size for item in items), *items)
            rows = [item.wide() if kind(item.data.dtype) else item.data for item in items]
            return Array(np.array(rows), common_type(*items))
    raise unusable(value)


def unusable(value: Any) -> Exception:
    """Why `value` cannot be computed with."""
    match value:
        case Unknown():
            return value
        case Symbol():
            return Dynamic(f"the size {value} is dynamic")
        case None:
            return Unknown("an optional input or attribute is absent; see default(a, b)")
    return TypeError(f"{describe(value)} cannot be used here")


def common_type(*operands: Array) -> np.dtype[Any] | None:
    """The type of a result: that of the first float among the constants, else of the first."""
    first = None
    for operand in operands:
        if (dtype := operand.dtype) is not None:
            if kind(dtype) == "f":
                return dtype
            first = dtype if first is None else first
    return first


def result(data: Any, *operands: Array) -> Array:
    data, dtype = np.asarray(data), common_type(*operands)
    return Array(data, dtype if dtype is not None and kind(dtype) == kind(data.dtype) else None)


def element(value: Array) -> Any:
    """A plain number in place of a scalar that is as good as one, such as an axis."""
    plain = value.dtype is None or value.dtype in (np.int64, np.bool_)
    return value.data.item() if plain and not value.data.ndim else value


def items(value: Any) -> list[Any]:
    """What `for`, `*` and list functions run over."""
    if isinstance(value, list | dict | str):
        return list(value)
    if isinstance(value, int | float):
        raise TypeError(f"{describe(value)} is not a list")
    whole = array(value)
    if not whole.data.ndim:
        raise Unknown("a scalar has no items")
    check_items(len(whole.data))
    return [element(Array(np.asarray(row), whole.dtype)) for row in whole.data]


def scalar(value: Any) -> Any:
    """The one element of `value`."""
    if isinstance(value, int | float):
        return value
    whole = array(value)
    if whole.data.size != 1:
        raise Unknown(f"an array of {whole.data.size} elements is used as one; see all() and any()")
    if whole.dtype is not None and kind(whole.dtype) == "f":
        return convert(whole, whole.dtype).item()
    return whole.rounded().item()


def integer(value: Any) -> int:
    if type(value) is int:
        return value
    number = scalar(value)
    if not isinstance(number, int | float):
        raise TypeError(f"{describe(number)} is not a whole number")
    if number % 1:
        raise Unknown(f"{number} is not a whole number")
    return int(number)


def integers(value: Any) -> list[int]:
    return [integer(item) for item in items(value)]


def truth(value: Any) -> bool:
    if type(value) is bool:
        return value
    if isinstance(value, list | dict | str):
        raise TypeError(f"{describe(value)} is neither true nor false")
    return bool(scalar(value))


def check_items(count: int) -> None:
    if count > MAX_ITEMS:
        raise Unknown(f"a list of {count} items is over the limit of {MAX_ITEMS}")


def check_nested(outer: list[Any]) -> None:
    """Lists share their items, so a few short ones can stand for more than memory holds."""
    count, pending = 0, [outer]
    while pending:
        inner = pending.pop()
        check_items(count := count + len(inner))
        if list in map(type, inner):
            pending += [item for item in inner if type(item) is list]


def check_elements(count: int, *operands: Array) -> None:
    if count > MAX_ELEMENTS and count > 2 * sum(operand.data.size for operand in set(operands)):
        raise Overflow(f"a new constant of {count} elements is over the limit of {MAX_ELEMENTS}")


def convert(value: Array, dtype: np.dtype[Any]) -> NDArray[Any]:
    """`value` as `dtype`. Floats round; all else that would change a value is refused."""
    if value.data.dtype == dtype:
        return value.data
    if not kind(dtype):
        return value.data.astype(dtype)
    wide = value.wide()
    with np.errstate(all="ignore"):
        data = wide.astype(dtype)
    if kind(dtype) == "f":
        finite = np.isfinite(data)
        if not finite.all() and (np.isfinite(wide) & ~finite).any():
            raise Overflow(f"a computed constant overflows {dtype}")
    elif (data.astype(wide.dtype) != wide).any() or (dtype.kind == "u" and (wide < 0).any()):
        raise Overflow(f"the computed constant {value} does not fit {dtype}")
    return data


def describe(value: Any) -> str:
    """`value` as a message shows it."""
    match value:
        case ir.DataType():
            return value.name.lower()
        case None:
            return "absent"
        case Unknown():
            return "unknown"
        case Ref() if value.editor.is_constant(value.value):
            return repr(array(value))
        case list():
            return f"[{', '.join([*map(describe, value[:12]), *['...'][: len(value) > 12]])}]"
        case dict():
            return f"{{{', '.join(f'{key}={describe(item)}' for key, item in value.items())}}}"
        case ir.Graph():
            return "a subgraph"
    return repr(value) if isinstance(value, str) else str(value)
