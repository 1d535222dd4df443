"""Run an original and a candidate on the same inputs, and say whether and where they differ."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED
from rewrite.engine.verify.oracle import CannotRun, Feed
from rewrite.engine.workbench.check.inner import Divergence, InnerValues
from rewrite.engine.workbench.check.measure import is_float
from rewrite.engine.workbench.check.noise import Noisy
from rewrite.engine.workbench.check.promise import Promise
from rewrite.engine.workbench.check.running import (
    LARGE_BYTES,
    Runnable,
    copy_of,
    random_nodes,
    seeded_alike,
    weight_bytes,
)
from rewrite.engine.workbench.check.tolerance import Difference, Yardstick
from rewrite.engine.workbench.generate import TRIALS, generate_inputs
from rewrite.grammar.errors import RewriteError

LARGE_MODEL_TRIALS = 4
LOOSE = 1e-4  # outputs that drift by more than this could hide a small mistake
_ANOTHER_VALUE = 0.25  # a relative error that shows one name to stand for two things

Step = Callable[[str], None]  # told what starts now


@dataclass(frozen=True)
class Verdict:
    promise: Promise
    feeds: tuple[Feed, ...] = ()  # the inputs that were tried
    outputs: tuple[Difference, ...] = ()  # each on the input where it is worst
    failure: str = ""  # why the outputs could not be compared
    inner_values: int = 0  # how many were compared
    divergence: Divergence | None = None  # the first of them that does not match
    failing: Feed | None = None

    @property
    def matches(self) -> bool:
        return not self.failure and self.failing is None


def verify(
    original: ir.Model,
    candidate: ir.Model,
    promise: Promise,
    feed: Feed | None = None,
    step: Step = lambda _: None,
) -> Verdict:
    """Compare on `feed`, or on generated inputs."""
    return Verifier(original, promise, feed).verify(candidate, step)


class Verifier:
    """Judges candidates that take the same inputs, and runs the original only for the first."""

    def __init__(self, original: ir.Model, promise: Promise, feed: Feed | None = None) -> None:
        self._original, self._promise, self._feed = original, promise, feed
        self._patient = weight_bytes(original) < LARGE_BYTES
        self._yardsticks: list[Yardstick] = []

    def verify(
        self, candidate: ir.Model, step: Step = lambda _: None, locate: bool = True
    ) -> Verdict:
        """`locate` asks, after a mismatch, for the first value that differs."""
        if failure := _other_interface(self._original, candidate):
            return Verdict(self._promise, failure=failure)
        original, candidate = seeded_alike(_as_narrow(self._original, candidate), candidate)
        if not self._yardsticks or random_nodes(original):  # their seeds depend on the candidate
            step("running the original")
            noisy = cache(lambda: Noisy(original, self._promise))
            runs = _original_runs(original, self._feed)
            self._yardsticks = [Yardstick(self._promise, noisy, *run) for run in runs]
        verdict = Verdict(self._promise, tuple(each.feed for each in self._yardsticks))

        step("running the new model")
        results = []
        try:
            runnable = Runnable(candidate)
            for each in verdict.feeds:
                results.append(runnable.run(each))
            del runnable
        except CannotRun as error:
            failure = f"the new model does not run: {error}"
            return replace(verdict, failure=failure, failing=verdict.feeds[len(results)])

        try:
            step("measuring the tolerance")
            verdict = self._with_outputs(verdict, results)
        except CannotRun as error:
            raise RewriteError(f"cannot measure how far the outputs may move: {error}") from error
        drifts = any(each.error.l2 > LOOSE for each in verdict.outputs)
        if locate if verdict.failing is not None else drifts:
            step("comparing inner values")
            with suppress(CannotRun):  # the outputs alone decide; `inner_values` stays 0
                return _with_inner_values(verdict, original, candidate, self._patient)
        return verdict

    def _with_outputs(self, verdict: Verdict, results: Sequence[list[object]]) -> Verdict:
        names = [value.name or "" for value in self._original.graph.outputs]
        judged = []
        for yardstick, got in zip(self._yardsticks, results, strict=True):
            judged.append(yardstick.judge(names, got, self._patient))
            if not all(each.matches for each in judged[-1]):
                return replace(verdict, outputs=tuple(judged[-1]), failing=yardstick.feed)
        by_output = zip(*judged, strict=True)
        worst = (max(each, key=lambda d: (d.error.l2, d.excess)) for each in by_output)
        return replace(verdict, outputs=tuple(worst))


def _with_inner_values(
    verdict: Verdict, original: ir.Model, candidate: ir.Model, patient: bool
) -> Verdict:
    feeds = verdict.feeds if verdict.failing is None else [verdict.failing]
    # Where another tool wrote the candidate, it may have kept a name for a value that it changed.
    doubts_names = verdict.failing is None and not verdict.promise.from_rules
    ignored: set[str] = set()
    while True:
        inner = InnerValues(original, candidate, verdict.promise, feeds, ignored)
        found = ((feed, wrong) for feed in feeds if (wrong := inner.compare(feed, patient)))
        feed, wrong = next(found, (verdict.failing, []))
        others = {
            each.difference.name
            for each in wrong
            if each.difference.error.problem or each.difference.error.l2 > _ANOTHER_VALUE
        }
        if not (doubts_names and others):
            first = wrong[0] if wrong else None
            return replace(verdict, inner_values=len(inner.names), divergence=first, failing=feed)
        ignored |= others


def _original_runs(original: ir.Model, feed: Feed | None) -> list[tuple[Feed, list[object]]]:
    wanted = len(TRIALS) if weight_bytes(original) < LARGE_BYTES else LARGE_MODEL_TRIALS
    runs, refusals = [], []
    try:
        runnable = Runnable(original)
    except CannotRun as error:
        raise RewriteError(f"cannot compare: ONNX Runtime refuses the original: {error}") from error
    for each in _generated(original) if feed is None else [feed]:
        try:
            runs.append((each, runnable.run(each)))
        except CannotRun as error:
            refusals.append(error)
        if sum(all(map(_is_finite, results)) for _, results in runs) == wanted:
            break
    inputs = "generated inputs; give real ones with --input" if feed is None else "this input"
    if not runs:
        raise RewriteError(f"cannot compare: the original fails on {inputs}: {refusals[0]}")
    for index, output in enumerate(original.graph.outputs if original.graph.inputs else ()):
        if all(_is_all_nan(results[index]) for _, results in runs):  # anything would pass
            raise RewriteError(f"cannot compare: the original's '{output.name}' is NaN on {inputs}")
    return runs


def _is_finite(result: object) -> bool:
    if isinstance(result, np.ndarray) and is_float(result):
        return bool(np.isfinite(result).all())
    return True


def _is_all_nan(result: object) -> bool:
    if isinstance(result, np.ndarray) and is_float(result):
        return result.size > 0 and bool(np.isnan(result).all())
    return False


def _generated(model: ir.Model) -> Iterator[Feed]:
    for trial in range(len(TRIALS) if model.graph.inputs else 1):
        yield generate_inputs(model, trial)


def _other_interface(original: ir.Model, candidate: ir.Model) -> str:
    for kind in ("inputs", "outputs"):
        old, new = (
            [f"{value.name}: {value.type}" for value in getattr(model.graph, kind)]
            for model in (original, candidate)
        )
        if (sorted(old) != sorted(new)) if kind == "inputs" else (old != new):
            lost, gained = [x for x in old if x not in new], [x for x in new if x not in old]
            if not lost and not gained:
                return f"the {kind} are in another order"
            return f"the {kind} differ: {_some(lost)} became {_some(gained)}"
    return ""


def _some(items: list[str]) -> str:
    return f"[{', '.join(items[:4])}{', ...' * (len(items) > 4)}]"


def _as_narrow(original: ir.Model, candidate: ir.Model) -> ir.Model:
    """`original`, with the dynamic sizes that the candidate has fixed."""
    fixed = {value.name: value.shape for value in candidate.graph.inputs}
    narrowed = {}
    for value in original.graph.inputs:
        theirs = fixed[value.name]
        own = value.shape if value.shape is not None else [None] * len(theirs or ())
        if theirs is not None and len(own) == len(theirs):
            pairs = zip(own, theirs, strict=True)
            sizes = [b if _is_fixed(b) and not _is_fixed(a) else a for a, b in pairs]
            if sum(map(_is_fixed, sizes)) > sum(map(_is_fixed, own)) or value.shape is None:
                narrowed[value.name] = ir.Shape(sizes)
    if not narrowed:
        return original
    copy = copy_of(original)
    for value in copy.graph.inputs:
        value.shape = narrowed.get(value.name, value.shape)
    copy.meta[ANNOTATED] = False
    return copy


def _is_fixed(size: object) -> bool:
    return isinstance(size, int) and size >= 0
