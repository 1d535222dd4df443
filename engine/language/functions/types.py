"""Functions on element types."""

from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.language import values as v
from rewrite.engine.language.dtypes import DTYPES
from rewrite.engine.language.functions.table import function

_HALF = np.finfo(np.float16)
_LARGEST_INPUT = 1e3  # that `rounding` covers


def as_type(name: Any) -> ir.DataType:
    """The type that a name, a string or an attribute such as Cast's `to` stands for."""
    return DTYPES[name] if isinstance(name, str) else ir.DataType(v.integer(name))


@function
def lowest(type: Any) -> int | float:
    return _plain(_numeric(type).min)


@function
def highest(type: Any) -> int | float:
    return _plain(_numeric(type).max)


@function
def roundoff(type: Any) -> float:
    """The largest relative error of one rounding to a float type."""
    return float(_numeric(type).eps) / 2


@function
def holds(wide: Any, narrow: Any) -> bool:
    """Whether every value of the type `narrow` is also a value of the type `wide`."""
    outer, inner = as_type(wide).numpy(), as_type(narrow).numpy()
    if outer == inner:
        return True
    if not _is_common(outer) or not _is_common(inner):
        return False
    match v.kind(outer), v.kind(inner):
        case _, "b":
            return True
        case "i", "i":
            return bool(lowest(wide) <= lowest(narrow) and highest(narrow) <= highest(wide))
        case "f", "i":
            return bool(highest(narrow) < 1 / roundoff(wide))
        case "f", "f":
            return outer.itemsize > inner.itemsize
    return False


@function
def underflows(old: Any, new: Any, bias: Any = 0) -> bool:
    """Whether float16 weights lose over 3 bits when scaled from `old` to `new`.

    A loss is forgiven where it hides in the rounding of `bias`, which has one entry for each row.
    Wider types underflow only far below the sizes that `rounding` covers.
    """
    if (before := v.array(old)).dtype != np.float16 or not before.data.size:
        return False
    offsets = np.abs(v.array(bias).wide()).ravel()
    was, now = (np.abs(x.wide()).reshape(len(offsets), -1) for x in (before, v.array(new)))
    shrunk = 8 * now < np.minimum(was, _HALF.tiny)
    lost = np.abs(now.astype(np.float16) - now).sum(axis=1, where=shrunk)
    return bool((lost * _LARGEST_INPUT > 8 * float(_HALF.eps) * offsets).any())


def _numeric(name: Any) -> ir.DataType:
    if v.kind((dtype := as_type(name)).numpy()) not in ("f", "i"):
        raise v.Unknown(f"{v.describe(dtype)} is no type of real numbers")
    return dtype


def _plain(number: int | np.floating[Any]) -> int | float:
    return number if isinstance(number, int) else float(number)


def _is_common(dtype: np.dtype[Any]) -> bool:
    """The 8-bit and smaller floats lack a sign, a zero or infinities, each in its own way."""
    return dtype.kind in "biu" or (v.kind(dtype) == "f" and dtype.itemsize > 1)
