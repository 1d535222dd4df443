"""Judge results against the original's, by how far its noisy copy moves them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rewrite.engine.verify.oracle import CannotRun, Feed
from rewrite.engine.workbench.check.measure import Error, measure
from rewrite.engine.workbench.check.noise import ROUNDINGS, Noisy
from rewrite.engine.workbench.check.promise import Promise

SLACK = 2  # an error may be this many times the noisy copy's
MAX_LEAN = 0.05
# A rare event, such as a tie that falls the other way, takes more draws to show in few values.
_DRAWS_FOR_MANY, _DRAWS_FOR_FEW, _PATIENT_DRAWS, _FEW = 6, 40, 200, 1000
_ROUNDINGS = {dtype.numpy(): count for dtype, count in ROUNDINGS.items()}


@dataclass(frozen=True)
class Difference:
    name: str
    error: Error
    allowed: Error

    @property
    def excess(self) -> float:
        """Over 1 is a mismatch."""
        error, allowed = self.error, self.allowed
        pairs = (error.l2, allowed.l2), (error.peak, allowed.peak), (error.lean, allowed.lean)
        shares = (a / b if b and a == a else math.inf for a, b in pairs if a)
        return math.inf if error.problem else max(shares, default=0.0)

    @property
    def matches(self) -> bool:
        return self.excess <= 1


class Yardstick:
    """The original's results on one feed. Noise is drawn only while an error is unexplained."""

    def __init__(
        self, promise: Promise, noisy: Callable[[], Noisy], feed: Feed, want: list[Any]
    ) -> None:
        self.feed, self.want = feed, want
        self._promise, self._noisy = promise, noisy
        self._movement = [Error()] * len(want)
        self._draws = 0

    def judge(self, names: Sequence[str], got: Sequence[Any], patient: bool) -> list[Difference]:
        """With `patient`, runs are cheap enough to wait long for rare events."""
        errors = [self._error(a, b) for a, b in zip(self.want, got, strict=True)]
        while True:
            found = [
                Difference(name, error, self._allowed(want, movement))
                for name, error, want, movement in zip(
                    names, errors, self.want, self._movement, strict=True
                )
            ]
            open_ = [i for i, each in enumerate(found) if not (each.matches or each.error.problem)]
            rare = all(self._is_rare(self.want[i], got[i]) for i in open_[:1])
            most = (_PATIENT_DRAWS if patient else _DRAWS_FOR_FEW) if rare else _DRAWS_FOR_MANY
            if not open_ or self._draws >= most:
                return found
            self._draw()

    def _error(self, want: Any, got: Any) -> Error:
        """Elements within the user's own tolerance count only for the absolute error."""
        covers, extra = self._promise.covers_infinities, self._promise.extra
        error = measure(want, got, covers)
        if extra is None or not error.l2 or error.problem or not isinstance(want, np.ndarray):
            return error
        close = np.isclose(got.astype(np.float64), want.astype(np.float64), extra.rtol, extra.atol)
        return replace(measure(want, np.where(close, want, got), covers), absolute=error.absolute)

    def _is_rare(self, want: Any, got: Any) -> bool:
        return not isinstance(want, np.ndarray) or int(np.count_nonzero(want != got)) < _FEW

    def _draw(self) -> None:
        noisy = self._noisy()
        self._draws += 1
        try:
            moved = noisy.draw(self.feed, self._draws - 1)
        except CannotRun:  # the noise changed a shape or an index
            return
        self._movement = [
            so_far.widest(measure(want, result))
            for so_far, want, result in zip(self._movement, self.want, moved, strict=True)
        ]

    def _allowed(self, want: Any, movement: Error) -> Error:
        sample = np.asarray(want[0] if isinstance(want, list) and want else want)
        if sample.dtype.kind in "iub":
            # Twice one step would be two, which no rule may move a value by.
            peak = max(0.0, SLACK * movement.peak - 1)
            lean = MAX_LEAN + SLACK * movement.lean + 3 / math.sqrt(sample.size or 1)
            return Error(SLACK * movement.l2, peak, lean=lean)
        own = 0.0
        if sample.dtype in _ROUNDINGS and (self._promise.level != "exact" or movement.l2):
            own = _ROUNDINGS[sample.dtype] * float(np.finfo(sample.dtype).eps) / 2
        return Error(SLACK * (movement.l2 + own), SLACK * (movement.peak + own))
