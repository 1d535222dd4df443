"""Hold one rewrite to its contract, element by element, on one input."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.language.rule import Equivalence, Tolerance
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import has_trait
from rewrite.engine.verify.contracts import (
    ROUNDINGS,
    Float64,
    Ideal,
    Nudged,
    is_quantized,
    one_rounding,
    stated_room,
)
from rewrite.engine.verify.distance import (
    distance,
    first_change,
    is_finite,
    is_float,
    unequal,
    widened,
)
from rewrite.engine.verify.evaluator import Evaluator
from rewrite.engine.verify.oracle import Array, CannotRun, Feed, Oracle

DRAWS = 8
# Eight draws can all be unlucky. A result is out of bounds only if it is under each of a few sets.
_SETS_OF_DRAWS = 3


@dataclass(frozen=True)
class Holds:
    """The promise is kept. `up` and `down` count the quantized values that moved one step."""

    up: int = 0
    down: int = 0


@dataclass(frozen=True)
class Broken:
    reason: str


@dataclass(frozen=True)
class Void:
    """The input says nothing about the promise."""

    reason: str


Finding = Holds | Broken | Void


class Comparison:
    """An original model and its rewritten form, with the same inputs and outputs."""

    def __init__(self, original: Oracle, rewritten: Oracle, contract: Equivalence) -> None:
        self.original, self.rewritten, self.contract = original, rewritten, contract
        self.names = [output.name for output in original.session.get_outputs()]

    @cached_property
    def old(self) -> Evaluator:
        return Evaluator(self.original)

    @cached_property
    def new(self) -> Evaluator:
        return Evaluator(self.rewritten)

    def check(
        self, feed: Feed, want: list[Array] | None = None, got: list[Array] | None = None
    ) -> Finding:
        """Judge one input. `want` and `got` are the two results, if the caller has them already."""
        try:
            want = self.original.run(feed) if want is None else want
        except CannotRun as error:
            return Void(f"the original cannot run: {error}")
        try:
            got = self.rewritten.run(feed) if got is None else got
        except CannotRun as error:
            return Broken(f"the result does not run: {error}")
        for name, old, new in zip(self.names, want, got, strict=True):
            if old.dtype != new.dtype:
                return Broken(f"{name} was {old.dtype} and becomes {new.dtype}")
            if old.shape != new.shape:
                return Broken(f"{name} had shape {list(old.shape)} and gets {list(new.shape)}")
        if self.contract != "exact" and not all(map(is_finite, want)):
            return Void("the original does not stay finite")
        if not any(unequal(*pair).any() for pair in zip(want, got, strict=True)):
            return Holds()
        try:
            with np.errstate(all="ignore"):
                return _Dispute(self, feed).settle(want, got)
        except CannotRun as error:
            return Void(f"the original cannot be evaluated: {error}")


class _Dispute:
    """Two results that differ, and the evaluations that show whether they may."""

    def __init__(self, comparison: Comparison, feed: Feed) -> None:
        self.contract, self.names, self.feed = comparison.contract, comparison.names, feed
        self.old, self.new = comparison.old, comparison.new
        self.movement: list[Any] = [0.0] * len(self.names)
        self.sets_drawn = 0

    @cached_property
    def trace(self) -> list[Array]:
        """Every tensor of the original."""
        seen = []

        def note(_: ir.Value, data: Any) -> Any:
            seen.append(data)
            return data

        self.old.run(self.feed, watch=note)
        return [data for data in seen if isinstance(data, np.ndarray)]

    @cached_property
    def true(self) -> list[Array]:
        return self.old.run(self.feed, Float64())

    @cached_property
    def nudged(self) -> Nudged:
        # float64 cannot show the error of an original in doubles, so its roundings are drawn too.
        return Nudged(results=any(array.dtype == np.float64 for array in self.trace))

    def settle(self, want: list[Array], got: list[Array]) -> Finding:
        finding = self._judge(want, got)
        if not isinstance(finding, Broken):
            return finding
        if self.contract != "exact":
            if not all(map(is_finite, [*self.trace, *self.true])):
                return Void("the original does not stay finite")
            if any(a.shape != b.shape for a, b in zip(want, self.true, strict=True)):
                return Void("the original's shape depends on rounding")
        with suppress(CannotRun):
            if self._kernels_to_blame(want, got):
                return Void("ONNX Runtime's kernels differ where the ops do not")
        return finding

    def _kernels_to_blame(self, want: list[Array], got: list[Array]) -> bool:
        """Whether the promise holds once each op is computed as its schema says.

        A session skips roundings between float16 nodes, approximates Sigmoid and the like, and
        rounds the same element differently at another place in a tensor. That excuses a small
        difference, never a gross one, unless it comes from norms and the original has one too.
        """
        if any(array.dtype == np.float16 for array in self.trace):
            want, got = self.old.run(self.feed), self.new.run(self.feed)
            if isinstance(self._judge(want, got), Holds):
                return True
        old, new = self.old.run(self.feed, Ideal()), self.new.run(self.feed, Ideal())
        if [a.shape for a in old] != [b.shape for b in new]:
            return False
        for index, (a, b) in enumerate(zip(want, got, strict=True)):
            # Only what is in dispute needs an excuse; elsewhere float64's own rounding may show.
            if self.contract == "rounding" and a.shape == old[index].shape:
                new[index] = np.where(self._beyond_rounding(index, a, b), new[index], old[index])
        if not isinstance(self._judge(old, new), Holds):
            return False
        has_norm = any(has_trait(node, Trait.CENTRES) for node in self.old.model.graph)
        if has_norm and self.contract != "exact":
            want, got = (each.run(self.feed, Ideal(Trait.CENTRES)) for each in (self.old, self.new))
        for index, (a, b) in enumerate(zip(want, got, strict=True)):
            if is_float(a) and a.shape == self.true[index].shape:
                noise = np.sqrt(np.finfo(a.dtype).eps) * np.maximum(1, np.abs(widened(a)))
                gap = np.where(np.isfinite(a) & np.isfinite(b), distance(a, b) - noise, 0)
                if (gap > self._bound(index, a, gap)).any():
                    return False
        return True

    def _judge(self, want: list[Array], got: list[Array]) -> Holds | Broken:
        up = down = 0
        for index, (old, new) in enumerate(zip(want, got, strict=True)):
            if not (bad := unequal(old, new)).any():
                continue
            limit = ""
            match self.contract:
                case "rounding":
                    bad = self._beyond_rounding(index, old, new)
                    limit = ", more than rounding explains"
                case "quantized":
                    moved, bad = self._beyond_one_step(index, old, new)
                    up += int((moved & (new > old)).sum())
                    down += int((moved & (new < old)).sum())
                    limit = ", more than rounding and one quantization step explain"
                case Tolerance() as tolerance:
                    bad = ~(distance(old, new) <= stated_room(tolerance, old))
                    limit = f", beyond rtol {tolerance.rtol:g} and atol {tolerance.atol:g}"
            if bad.any():
                return Broken(self.names[index] + first_change(old, new, bad) + limit)
        return Holds(up, down)

    def _beyond_rounding(self, index: int, old: Array, new: Array, extra: Any = 0.0) -> Any:
        # This near the original, a result is within the bound wherever the float64 one lies.
        far = ~(distance(old, new) <= ROUNDINGS * one_rounding(old, old.dtype))
        if not far.any() or old.shape != self.true[index].shape:
            return far
        if is_float(new):  # one rounding can take the largest number to infinity
            new = np.clip(new, np.finfo(new.dtype).min, np.finfo(new.dtype).max)
        error = distance(new, self.true[index]) - extra
        return far & ~(error <= self._bound(index, old, error))

    def _bound(self, index: int, old: Array, error: Any) -> Any:
        """The `rounding` bound. Draws are made only while `error` exceeds it."""
        fixed = distance(old, self.true[index]) + one_rounding(self.true[index], old.dtype)
        while True:
            bound = ROUNDINGS * (fixed + self.movement[index])
            if self.sets_drawn == _SETS_OF_DRAWS or not (error > bound).any():
                return bound
            self.sets_drawn += 1
            for _ in range(DRAWS):
                self.movement = list(map(np.fmax, self.movement, self._moved_by(self.nudged)))

    def _moved_by(self, arithmetic: Float64) -> list[Any]:
        pairs = zip(self.old.run(self.feed, arithmetic), self.true, strict=True)
        return [distance(a, b) if a.shape == b.shape else 0.0 for a, b in pairs]

    def _beyond_one_step(self, index: int, old: Array, new: Array) -> tuple[Any, Any]:
        """Which elements moved, and which of them too far."""
        if is_quantized(old):
            far = distance(old, new) > 1
            if far.any() and old.shape == self.true[index].shape:
                # The original's float arithmetic can itself be steps away from the true result.
                far &= distance(new, self.true[index]) > 1
            return distance(old, new) == 1, far
        moved = self._beyond_rounding(index, old, new)
        if not moved.any() or old.shape != self.true[index].shape:
            return moved, moved
        step = np.fmax(*(self._moved_by(Float64(step))[index] for step in (1, -1)))
        return moved, self._beyond_rounding(index, old, new, step)
