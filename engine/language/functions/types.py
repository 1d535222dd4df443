"""Functions on element types."""

from typing import Any

import ml_dtypes
import numpy as np

from rewrite.engine.language import values as v
from rewrite.engine.language.functions.facts import as_dtype, highest, lowest
from rewrite.engine.language.functions.table import function


@function
def roundoff(type: Any) -> float:
    """The largest relative error of one rounding to a float type."""
    return float(ml_dtypes.finfo(as_dtype(type)).eps) / 2


@function
def holds(wide: Any, narrow: Any) -> bool:
    """Whether every value of the type `narrow` is also a value of the type `wide`."""
    outer, inner = as_dtype(wide), as_dtype(narrow)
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


def _is_common(dtype: np.dtype[Any]) -> bool:
    """The 8-bit and smaller floats lack a sign, a zero or infinities, each in its own way."""
    return dtype.kind in "biu" or (v.kind(dtype) == "f" and dtype.itemsize > 1)
