"""How far one result lies from another."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from rewrite.engine.graph.constants import Array

_SAMPLE = 4096


def is_float(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind == "f"


def is_finite(data: Any) -> bool:
    return not is_float(data) or bool(np.isfinite(data).all())


def widened(data: Any) -> Any:
    return data.astype(np.float64, copy=False) if is_float(data) else data


def unequal(a: Array, b: Array) -> Any:
    """NaN equals NaN, and the sign of zero may differ."""
    return np.asarray((a != b) & ((a == a) | (b == b)))


def distance(a: Array, b: Array) -> Any:
    if a.dtype.kind in "iu" and a.dtype == b.dtype:  # exact, even past 2**53
        gap = np.asarray(np.maximum(a, b) - np.minimum(a, b))
        return gap.view(f"u{a.itemsize}").astype(np.float64)
    return np.abs(a.astype(np.float64) - b.astype(np.float64))


def first_change(want: Array, got: Array, where: Array) -> str:
    """Such as "[0, 2] was 1.0 and becomes 1.5"."""
    at = tuple(map(int, np.unravel_index(int(where.argmax()), where.shape)))
    return f"{list(at) if at else ''} was {want[at]!s} and becomes {got[at]!s}"


@dataclass(frozen=True)
class Error:
    """`peak` is the worst element's error: for floats, over its own plus the median size."""

    l2: float = 0.0  # relative
    peak: float = 0.0
    absolute: float = 0.0
    lean: float = 0.0  # of integers: the share that moved up less the share that moved down
    count: int = 0  # of the elements that differ
    problem: str = ""  # a difference that no tolerance covers

    def widest(self, other: "Error") -> "Error":
        return Error(*map(max, vars(self).values(), vars(other).values()))


def measure(want: Any, got: Any, covers_infinities: bool = True) -> Error:
    """Compare two results of ONNX Runtime: arrays, sequences, maps or absent optionals."""
    if isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
        want, got = (np.array([each[key] for key in want], np.float32) for each in (want, got))
    if _form(want) != _form(got) or isinstance(want, dict):
        return Error(problem=f"{_worded(want)} became {_worded(got)}")
    if isinstance(want, list):
        errors = (measure(*pair, covers_infinities) for pair in zip(want, got, strict=True))
        return reduce(Error.widest, errors, Error())
    if want is None or not (count := int(np.count_nonzero(differs := unequal(want, got)))):
        return Error()
    if want.dtype.kind not in "fiub":
        return Error(problem=f"element{first_change(want, got, differs)}")
    with np.errstate(all="ignore"):
        if is_float(want):
            return _floats(want, got, differs, covers_infinities)
        gap, lean = distance(want, got), abs(int((got > want).sum()) * 2 - count) / want.size
        l2 = _norm(gap) / (_norm(want.astype(np.float64)) or 1)
        return Error(l2, float(gap.max()), float(gap.max()), lean, count)


def _form(value: Any) -> object:
    return (value.dtype, value.shape) if isinstance(value, np.ndarray) else _worded(value)


def _worded(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return "nothing" if value is None else f"a {type(value).__name__} of {len(value)}"


def _floats(want: Array, got: Array, differs: Array, covers_infinities: bool) -> Error:
    a, b, problem = widened(want), widened(got), ""
    if not (finite := np.isfinite(a) & np.isfinite(b)).all():
        wrong = differs & ~finite
        if not covers_infinities:  # an overflow or a NaN may go away, but not change its sign
            wrong &= np.isfinite(a) | (np.isinf(a) & ~np.isnan(b) & (np.sign(a) != np.sign(b)))
        problem = f"element{first_change(want, got, wrong)}" if wrong.any() else ""
        a, b = a[finite], b[finite]
    gap, size = np.abs(a - b).ravel(), np.abs(a).ravel()
    if not gap.any():
        return Error(problem=problem)
    nonzero = size[size > 0]
    typical = float(np.median(nonzero[:: len(nonzero) // _SAMPLE | 1])) if len(nonzero) else 1.0
    typical = max(typical, float(np.finfo(want.dtype).smallest_normal))  # below, precision goes
    l2, peak = _norm(gap) / max(_norm(size), typical), float((gap / (size + typical)).max())
    return Error(l2, peak, float(gap.max()), 0.0, int(np.count_nonzero(gap)), problem)


def _norm(values: Array) -> float:
    largest = float(np.abs(values).max())
    if largest == 0 or 1e-100 < largest < 1e100 or largest == math.inf:
        return math.sqrt(float(np.square(values).sum()))
    return largest * _norm(values / largest)
