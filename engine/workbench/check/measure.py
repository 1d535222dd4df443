"""How far one result lies from another."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewrite.engine.graph.constants import Array

_SAMPLE = 4096


@dataclass(frozen=True)
class Error:
    """`peak` is the worst element's error: for floats, over its own plus the median size."""

    l2: float = 0.0  # relative
    peak: float = 0.0
    absolute: float = 0.0
    lean: float = 0.0  # of integers: the share that moved up less the share that moved down
    problem: str = ""  # a difference that no tolerance covers

    def widest(self, other: "Error") -> "Error":
        pairs = (self.l2, other.l2), (self.peak, other.peak), (self.absolute, other.absolute)
        l2, peak, absolute = map(max, pairs)
        return Error(l2, peak, absolute, max(self.lean, other.lean), self.problem or other.problem)


def is_float(array: Array) -> bool:
    return array.dtype.kind == "f" or "float" in array.dtype.name


def measure(want: Any, got: Any, covers_infinities: bool = True) -> Error:
    """Compare two results of ONNX Runtime: arrays, sequences, maps or absent optionals."""
    if isinstance(want, np.ndarray) and isinstance(got, np.ndarray):
        return _arrays(want, got, covers_infinities)
    if isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
        a, b = (np.array([each[key] for key in want], np.float32) for each in (want, got))
        return measure(a, b)
    if isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
        error = Error()
        for pair in zip(want, got, strict=True):
            error = error.widest(measure(*pair, covers_infinities))
        return error
    if want is None and got is None:
        return Error()
    return Error(problem=f"{_kind(want)} became {_kind(got)}")


def _kind(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return "nothing" if value is None else f"a {type(value).__name__} of {len(value)}"


def _arrays(want: Array, got: Array, covers_infinities: bool) -> Error:
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return Error(problem=f"{_kind(want)} became {_kind(got)}")
    differs = np.asarray(want != got)
    if not differs.any():
        return Error()
    if want.dtype.kind in "OSUc":
        return Error(problem=_first(want, got, differs))
    with np.errstate(all="ignore"):
        if is_float(want):
            return _floats(want, got, covers_infinities)
        a, b = want.astype(np.float64).ravel(), got.astype(np.float64).ravel()
        gap = np.maximum(np.abs(a - b), differs.ravel())  # float64 loses steps past 2**53
        peak, lean = float(gap.max()), abs(float(np.sign(b - a).mean()))
        return Error(_norm(gap) / (_norm(a) or 1), peak, peak, lean)


def _floats(want: Array, got: Array, covers_infinities: bool) -> Error:
    a, b = want.astype(np.float64).ravel(), got.astype(np.float64).ravel()
    problem = ""
    if not (finite := np.isfinite(a) & np.isfinite(b)).all():
        wrong = ~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))
        if not covers_infinities:  # an overflow or a NaN may go away, but not change its sign
            wrong &= np.isfinite(a) | (np.isinf(a) & ~np.isnan(b) & (np.sign(a) != np.sign(b)))
        problem = _first(want, got, wrong.reshape(want.shape)) if wrong.any() else ""
        a, b = a[finite], b[finite]
    gap, size = np.abs(a - b), np.abs(a)
    if not gap.any():
        return Error(problem=problem)
    nonzero = size[size > 0]
    typical = float(np.median(nonzero[:: len(nonzero) // _SAMPLE | 1])) if len(nonzero) else 1.0
    if want.dtype.kind == "f":  # below this size, floats lose precision
        typical = max(typical, float(np.finfo(want.dtype).smallest_normal))
    whole = max(_norm(a), typical)
    peak = float((gap / (size + typical)).max())
    return Error(_norm(gap) / whole, peak, float(gap.max()), problem=problem)


def _norm(values: Array) -> float:
    largest = float(np.abs(values).max())
    if largest == 0 or 1e-100 < largest < 1e100 or largest == math.inf:
        return math.sqrt(float(np.square(values).sum()))
    return largest * _norm(values / largest)


def _first(want: Array, got: Array, where: Array) -> str:
    at = np.unravel_index(int(where.argmax()), where.shape)
    place = f" at {[int(index) for index in at]}" if at else ""
    return f"{want[at]} became {got[at]}{place}"
