"""The four promises of `equivalence`, checked for a pair of models on one input."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from rewrite.engine.language.rule import Equivalence, Tolerance
from rewrite.engine.verify.oracle import Array, CannotRun, Feed, Oracle
from rewrite.engine.verify.stepwise import Stepwise, Values, is_float, widened

SMALLEST, LARGEST = 1e-6, 1e3  # the sizes, besides 0, that every contract but `exact` covers
SLACK = 16
DRAWS = 8
# Eight draws can all be unlucky. A result is out of bounds only if it is under each of a few sets.
_SETS_OF_DRAWS = 3
_QUANTIZERS = {"QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"}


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
        self.original = original
        self.rewritten = rewritten
        self.contract = contract

    @cached_property
    def old_steps(self) -> Stepwise:
        return Stepwise(self.original.model)

    @cached_property
    def new_steps(self) -> Stepwise:
        return Stepwise(self.rewritten.model)

    def check(self, feed: Feed, want: list[Array] | None = None) -> Finding:
        """Judge one input. `want` is the original's result, if the caller has it already."""
        try:
            want = self.original.run(feed) if want is None else want
        except CannotRun as error:
            return Void(f"the original cannot run: {error}")
        try:
            got = self.rewritten.run(feed)
        except CannotRun as error:
            return Broken(f"the result does not run: {error}")
        names = [output.name for output in self.original.model.graph.output]
        for name, old, new in zip(names, want, got, strict=True):
            if old.dtype != new.dtype:
                return Broken(f"{name} was {old.dtype} and becomes {new.dtype}")
            if old.shape != new.shape:
                return Broken(f"{name} had shape {list(old.shape)} and gets {list(new.shape)}")
        if self.contract != "exact" and not all(map(_finite, want)):
            return Void("the original does not stay finite")
        if all(map(equal, want, got)):
            return Holds()
        try:
            with np.errstate(all="ignore"):
                return _Dispute(self, feed, names).settle(want, got)
        except CannotRun as error:
            return Void(f"the original cannot be evaluated: {error}")


def equal(a: Array, b: Array) -> bool:
    """Equal values, NaN included; the sign of zero may differ."""
    return a.shape == b.shape and not _unequal(a, b).any()


def lopsided(up: int, down: int) -> float:
    """The chance that a fair coin splits `up + down` tosses at least this unevenly."""
    return min(1.0, 2 * float(special.bdtr(min(up, down), up + down, 0.5)))


def _unequal(a: Array, b: Array) -> Any:
    return (a != b) & ((a == a) | (b == b))


def _finite(array: Array) -> bool:
    return not is_float(array) or bool(np.isfinite(array).all())


def _distance(a: Array, b: Array) -> Any:
    if a.dtype.kind in "iu":  # exact, even past 2**53
        return np.asarray(abs(a.astype(object) - b.astype(object)), np.float64)
    return np.abs(a.astype(np.float64) - b.astype(np.float64))


def _one_rounding(array: Array, dtype: np.dtype[Any]) -> Any:
    if dtype.kind != "f":
        return np.zeros(array.shape)
    limits = np.finfo(dtype)
    return np.maximum(np.abs(widened(array)) * float(limits.eps), float(limits.smallest_subnormal))


class _Dispute:
    """Two results that differ, and the evaluations that show whether they may."""

    def __init__(self, comparison: Comparison, feed: Feed, names: list[str]) -> None:
        self.contract = comparison.contract
        self.old, self.new = comparison.old_steps, comparison.new_steps
        self.feed = feed
        self.names = names
        self.random = np.random.default_rng(0)
        self.movement: list[Any] = [0.0] * len(names)
        self.sets_drawn = 0

    @cached_property
    def trace(self) -> Values:
        return self.old.declared(self.feed)

    @cached_property
    def exact(self) -> list[Array]:
        return self.old.outputs(self.old.float64(self.feed))

    def settle(self, want: list[Array], got: list[Array]) -> Finding:
        finding = self._judge(want, got)
        if not isinstance(finding, Broken):
            return finding
        if self.contract != "exact":
            if not all(map(_finite, [*self.trace.values(), *self.exact])):
                return Void("the original does not stay finite")
            if any(a.shape != b.shape for a, b in zip(want, self.exact, strict=True)):
                return Void("the original's shape depends on rounding")
        try:
            if self._kernels_to_blame(want, got):
                return Void("ONNX Runtime's kernels differ where the ops do not")
        except CannotRun:
            pass
        return finding

    def _kernels_to_blame(self, want: list[Array], got: list[Array]) -> bool:
        """Whether the promise holds once each op is computed as its schema says.

        A session skips roundings between float16 nodes, approximates Sigmoid and the like, and
        rounds the same element differently at another place in a tensor. That excuses a small
        difference, never a gross one.
        """
        if any(array.dtype == np.float16 for array in self.trace.values()):
            want = self.old.outputs(self.trace)
            got = self.new.outputs(self.new.declared(self.feed))
            if isinstance(self._judge(want, got), Holds):
                return True
        old = self.old.outputs(self.old.ideal(self.feed))
        new = self.new.outputs(self.new.ideal(self.feed))
        if [a.shape for a in old] != [b.shape for b in new]:
            return False
        if not isinstance(self._judge(old, new), Holds):
            return False
        for index, (a, b) in enumerate(zip(want, got, strict=True)):
            if is_float(a) and a.shape == self.exact[index].shape:
                noise = np.sqrt(np.finfo(a.dtype).eps) * np.maximum(1, np.abs(widened(a)))
                gap = np.where(np.isfinite(a) & np.isfinite(b), _distance(a, b) - noise, 0)
                if (gap > self._bound(index, a, gap)).any():
                    return False
        return True

    def _judge(self, want: list[Array], got: list[Array]) -> Holds | Broken:
        up = down = 0
        for index, (old, new) in enumerate(zip(want, got, strict=True)):
            if equal(old, new):
                continue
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
                    allowed = tolerance.atol + tolerance.rtol * np.abs(old.astype(np.float64))
                    bad = ~(_distance(old, new) <= allowed)
                    limit = f", beyond rtol {tolerance.rtol:g} and atol {tolerance.atol:g}"
                case _:
                    bad, limit = _unequal(old, new), ""
            if bad.any():
                at = tuple(int(i) for i in np.argwhere(bad)[0])
                place = self.names[index] + (str(list(at)) if at else "")
                return Broken(f"{place} was {old[at]!s} and becomes {new[at]!s}{limit}")
        return Holds(up, down)

    def _beyond_rounding(self, index: int, old: Array, new: Array, extra: Any = 0.0) -> Any:
        # This near the original, a result is within the bound wherever the float64 one lies.
        far = ~(_distance(old, new) <= SLACK * _one_rounding(old, old.dtype))
        if not far.any() or old.shape != self.exact[index].shape:
            return far
        if is_float(new):  # one rounding can take the largest number to infinity
            new = np.clip(new, np.finfo(new.dtype).min, np.finfo(new.dtype).max)
        error = _distance(new, self.exact[index]) - extra
        return far & ~(error <= self._bound(index, old, error))

    def _bound(self, index: int, old: Array, error: Any) -> Any:
        """The `rounding` bound. Draws are made only while `error` exceeds it."""
        exact = self.exact[index]
        fixed = _distance(old, exact) + _one_rounding(exact, old.dtype)
        while True:
            bound = SLACK * (fixed + self.movement[index])
            if self.sets_drawn == _SETS_OF_DRAWS or not (error > bound).any():
                return bound
            self._draw()

    def _draw(self) -> None:
        """Note how far the result moves when every input and constant is off by one rounding."""

        def nudged(_: str, array: Array) -> Any:
            draw = self.random.uniform(-0.5, 0.5, array.shape)
            share = (draw + np.copysign(0.5, draw)) * (array != 0)
            return widened(array) + share * _one_rounding(array, array.dtype)

        def rounded(op: str, array: Array) -> Any:
            return nudged(op, array) if is_float(array) else array

        # float64 cannot show the error of an original in doubles, so its roundings are drawn too.
        doubles = any(array.dtype == np.float64 for array in self.trace.values())
        self.sets_drawn += 1
        for _ in range(DRAWS):
            moved = self.old.outputs(
                self.old.float64(self.feed, nudged, rounded if doubles else None)
            )
            for index, (a, b) in enumerate(zip(moved, self.exact, strict=True)):
                if a.shape == b.shape:
                    self.movement[index] = np.fmax(self.movement[index], _distance(a, b))

    def _beyond_one_step(self, index: int, old: Array, new: Array) -> tuple[Any, Any]:
        """Which elements moved, and which of them too far."""
        if old.dtype.kind in "iu" and old.itemsize <= 2:
            far = _distance(old, new) > 1
            if far.any() and old.shape == self.exact[index].shape:
                # The original's float arithmetic can itself be steps away from the true result.
                far &= _distance(new, self.exact[index]) > 1
            return _distance(old, new) == 1, far
        moved = self._beyond_rounding(index, old, new)
        if not moved.any() or old.shape != self.exact[index].shape:
            return moved, moved
        step = np.fmax(self._worth_of_step(index, 1), self._worth_of_step(index, -1))
        return moved, self._beyond_rounding(index, old, new, step)

    def _worth_of_step(self, index: int, step: int) -> Any:
        """How far an output moves when each value that the original quantizes is a step off."""

        def stepped(op: str, array: Array) -> Any:
            if op not in _QUANTIZERS or array.dtype.kind not in "iu":
                return array
            limits = np.iinfo(array.dtype)
            moved = np.clip(array.astype(np.int64) + step, limits.min, limits.max)
            return moved.astype(array.dtype)

        values = self.old.float64(self.feed, result=stepped)
        return _distance(self.old.outputs(values)[index], self.exact[index])
