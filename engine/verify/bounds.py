"""How far a whole model's values may be off: SLACK times as far as `Erring` moves them.

No fixed tolerance can say that. A rounding moves ResNet's logits by 1e-6, and in int8 by 1e-2.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from rewrite.engine.verify.contracts import SLACK, Erring, erring_roundings, stated_room
from rewrite.engine.verify.distance import Error, distance, is_float, measure
from rewrite.engine.verify.evaluator import Arithmetic, Evaluator
from rewrite.engine.verify.operation import Data
from rewrite.engine.verify.oracle import CannotRun, Feed
from rewrite.engine.verify.promise import Promise

MAX_LEAN = 0.05
# A rare event, such as a tie that falls the other way, takes more draws to show in few values.
_DRAWS_FOR_MANY, _DRAWS_FOR_FEW, _PATIENT_DRAWS, _FEW = 6, 40, 200, 1000
_PATIENCE = 10_000  # of `Erring.effort`: about a second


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

    def capped(self, l2: float) -> "Difference":
        return replace(self, allowed=replace(self.allowed, l2=min(self.allowed.l2, l2)))


@dataclass
class Baseline:
    """The original's values on one feed, by name: its outputs, or with `inner` any of them.

    Each inner value is computed from the original's own, so that errors cannot pile up.
    """

    promise: Promise
    original: Evaluator
    feed: Feed
    want: Mapping[str, Data]
    inner: bool = False

    def __post_init__(self) -> None:
        self._movement = dict.fromkeys(self.want, Error())
        self._draws = self._effort = 0

    def error(self, name: str, got: Data) -> Error:
        """Elements within the user's own tolerance count only for the absolute error."""
        want, covers, extra = self.want[name], self.promise.covers_infinities, self.promise.extra
        error = measure(want, got, covers)
        if extra is None or not error.l2 or error.problem or not isinstance(want, np.ndarray):
            return error
        with np.errstate(all="ignore"):
            rest = np.where(distance(want, got) <= stated_room(extra, want), want, got)
        return replace(measure(want, rest, covers), absolute=error.absolute)

    def errors(
        self,
        model: Evaluator,
        error: Callable[[str, Data], Error],
        arithmetic: Arithmetic | None = None,
    ) -> dict[str, Error]:
        found, graph = {}, model.model.graph

        def replaced(value: ir.Value, data: Data) -> Data:
            name = value.name or ""
            if value.graph is not graph or name not in self.want:
                return data
            want = self.want[name]
            if getattr(data, "dtype", None) != want.dtype:
                return data
            found[name] = error(name, data)
            return want if want.shape == data.shape else data

        results = model.run(self.feed, arithmetic, replaced if self.inner else None)
        names = (value.name or "" for value in graph.outputs)
        return (
            found
            if self.inner
            else {n: error(n, data) for n, data in zip(names, results, strict=True)}
        )

    def judge(self, errors: Mapping[str, Error]) -> list[Difference]:
        """In the original's order. Draws are made only while an error is unexplained."""
        while True:
            found = [Difference(n, errors[n], self._allowed(n)) for n in self.want if n in errors]
            open_ = next((d.error for d in found if not (d.matches or d.error.problem)), None)
            few = _PATIENT_DRAWS if self._effort < _PATIENCE else _DRAWS_FOR_FEW
            if open_ is None or self._draws >= (few if open_.count < _FEW else _DRAWS_FOR_MANY):
                return found
            self._draw()

    def _draw(self) -> None:
        erring = Erring(self.promise, self._draws)
        self._draws += 1
        try:
            moved = self.errors(self.original, lambda n, got: measure(self.want[n], got), erring)
        except CannotRun:
            if self._draws == 1:  # the errors may have changed a shape or an index; else give up
                self.original.run(self.feed)
            return
        finally:
            self._effort += erring.effort
        self._movement |= {name: self._movement[name].widest(e) for name, e in moved.items()}

    def _allowed(self, name: str) -> Error:
        want, movement = self.want[name], self._movement[name]
        sample = np.asarray(want[0] if isinstance(want, list) and want else want)
        if sample.dtype.kind in "iub":
            # Twice one step would be two, which no rule may move a value by.
            peak = max(0.0, SLACK * movement.peak - 1)
            lean = MAX_LEAN + SLACK * movement.lean + 3 / math.sqrt(sample.size or 1)
            return Error(SLACK * movement.l2, peak, lean=lean)
        own = 0.0
        if is_float(sample) and (self.promise.level != "exact" or movement.l2):
            own = erring_roundings(sample.dtype) * float(np.finfo(sample.dtype).eps) / 2
        return Error(SLACK * (movement.l2 + own), SLACK * (movement.peak + own))
