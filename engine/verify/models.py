"""Run an original and a candidate on the same inputs, and say whether and where they differ."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED
from rewrite.engine.graph.walk import is_used, subgraphs
from rewrite.engine.inputs.generation import TRIALS, generate_inputs
from rewrite.engine.inputs.named_sizes import sizes_apart, with_one_size_changed
from rewrite.engine.rewriting.meanings import spelt_out
from rewrite.engine.verify.bounds import Baseline, Difference
from rewrite.engine.verify.distance import is_finite, is_float
from rewrite.engine.verify.evaluator import Evaluator
from rewrite.engine.verify.operation import Data
from rewrite.engine.verify.oracle import (
    LARGE_BYTES,
    CannotRun,
    Feed,
    Oracle,
    random_nodes,
    seeded_alike,
    weight_bytes,
)
from rewrite.engine.verify.promise import Promise
from rewrite.grammar.errors import RewriteError

LARGE_MODEL_TRIALS = 4
LOOSE = 1e-4  # outputs that drift by more than this could hide a small mistake
MAX_INNER_BYTES = 512 << 20  # beyond it, evenly spaced inner values are compared
_ANOTHER_VALUE = 0.25  # a relative error that shows one name to stand for two things
_OVER_THE_BOUND = "the tolerances add up to more than the bound; --max-error sets another"

Progress = Callable[[str], None]  # told what starts now


@dataclass(frozen=True)
class Divergence:
    difference: Difference
    old: ir.Node  # what makes the value in each model
    new: ir.Node


@dataclass(frozen=True)
class Verdict:
    promise: Promise
    feeds: tuple[Feed, ...] = ()  # the inputs that were tried
    outputs: tuple[Difference, ...] = ()  # each on the input where it is worst
    failure: str = ""  # what is wrong, where `outputs` cannot say it
    inner_values: int = 0  # how many were compared
    divergence: Divergence | None = None  # the first of them that does not match
    failing: Feed | None = None

    @property
    def matches(self) -> bool:
        return not self.failure and self.failing is None

    @property
    def bound(self) -> float:
        """The largest relative L2 error that an output was allowed."""
        return max((each.allowed.l2 for each in self.outputs), default=0.0)


class Verifier:
    """Judges candidates on `feed`, or on generated inputs. It runs the original only once."""

    def __init__(self, original: ir.Model, promise: Promise, feed: Feed | None = None) -> None:
        self._original, self._promise, self._feed = original, promise, feed
        self._baselines: list[Baseline] = []

    def verify(
        self, candidate: ir.Model, progress: Progress = lambda _: None, locate: bool = True
    ) -> Verdict:
        """`locate` asks, after a mismatch, for the first value that differs."""
        if failure := _other_interface(self._original, candidate):
            return Verdict(self._promise, failure=failure)
        self._original, candidate = spelt_out(self._original, candidate), spelt_out(candidate)
        original, candidate = seeded_alike(_as_narrow(self._original, candidate), candidate)
        if not self._baselines or random_nodes(original):  # their seeds depend on the candidate
            progress("running the original")
            self._baselines = self._run_original(original)
        progress("running the new model")
        verdict = Verdict(self._promise, tuple(each.feed for each in self._baselines))
        try:
            oracle = Oracle(candidate)
        except CannotRun as error:
            return _refused(verdict, verdict.feeds[0], error)
        verdict = self._with_outputs(verdict, oracle)
        drifts = any(each.error.l2 > LOOSE for each in verdict.outputs)
        if verdict.outputs and (drifts if verdict.matches else locate):
            progress("comparing inner values")
            with suppress(CannotRun):  # the outputs alone decide; `inner_values` stays 0
                verdict = self._with_inner_values(verdict, original, candidate, Evaluator(oracle))
        if verdict.failing is not None and (apart := sizes_apart(original, verdict.failing)):
            advice = "name them apart in the model, or if they never differ, check with --input"
            why = f"{apart}: the original takes that, but rules take sizes of one name to be equal"
            return replace(verdict, failure="\n".join(filter(None, [verdict.failure, why, advice])))
        return verdict

    def _run_original(self, original: ir.Model) -> list[Baseline]:
        try:
            oracle = Oracle(original)
        except CannotRun as error:
            message = f"cannot compare: ONNX Runtime refuses the original: {_told(error)}"
            raise RewriteError(message) from error
        runs, evaluator = _runs(oracle, original, self._feed), Evaluator(oracle)
        names = [value.name or "" for value in original.graph.outputs]
        return [
            Baseline(self._promise, evaluator, feed, dict(zip(names, want, strict=True)))
            for feed, want in runs
        ]

    def _with_outputs(self, verdict: Verdict, candidate: Oracle) -> Verdict:
        names = [value.name or "" for value in self._original.graph.outputs]
        judged = []
        for baseline in self._baselines:
            try:
                got = zip(names, candidate.run(baseline.feed), strict=True)
            except CannotRun as error:
                if _only_broadcasts(self._original, baseline.feed):
                    continue
                return _refused(verdict, baseline.feed, error)
            try:
                found = baseline.judge({name: baseline.error(name, data) for name, data in got})
            except CannotRun as error:
                raise RewriteError(f"cannot tell how far the outputs may move: {error}") from error
            judged.append(bounded := tuple(each.capped(self._promise.max_error) for each in found))
            if not all(each.matches for each in bounded):
                why = _OVER_THE_BOUND if all(each.matches for each in found) else ""
                return replace(verdict, outputs=bounded, failing=baseline.feed, failure=why)
        by_output = zip(*judged, strict=True)
        worst = (max(each, key=lambda d: (d.error.l2, d.excess)) for each in by_output)
        return replace(verdict, outputs=tuple(worst))

    def _with_inner_values(
        self, verdict: Verdict, original: ir.Model, candidate: ir.Model, evaluator: Evaluator
    ) -> Verdict:
        """This finds the first wrong value, and keeps a check tight where outputs may drift."""
        old, new = _varying(original), _varying(candidate)
        # Another tool may have kept the name of a value that it changed.
        doubts_names = verdict.matches and not self._promise.from_rules
        shared, compared = old.keys() & new.keys(), 0
        usual = [each for each in self._baselines if not sizes_apart(original, each.feed)]
        failing = [each for each in self._baselines if each.feed is verdict.failing]
        for outer in failing or usual:
            values = _inner_values(outer, shared)
            while True:
                inner = replace(
                    outer, want={k: v for k, v in values.items() if k in shared}, inner=True
                )
                judged = inner.judge(inner.errors(evaluator, inner.error))
                wrong = [each for each in judged if not each.matches]
                others = {d.name for d in wrong if d.error.problem or d.error.l2 > _ANOTHER_VALUE}
                if not (doubts_names and others):
                    break
                shared -= others
            compared = max(compared, len(judged))
            if wrong:
                first = Divergence(wrong[0], old[wrong[0].name], new[wrong[0].name])
                return replace(verdict, inner_values=compared, divergence=first, failing=outer.feed)
        return replace(verdict, inner_values=compared)


def _only_broadcasts(model: ir.Model, feed: Feed) -> bool:
    """Most models take a size of 1 by chance. To refuse it gives nobody a wrong result."""
    return bool(sizes_apart(model, feed)) and not sizes_apart(model, feed, least=2)


def _told(error: CannotRun) -> str:
    hint = "; an op of your own runs once a file that -r names gives it a meaning under 'define:'"
    return f"{error}{hint * ('is not a registered function/op' in str(error))}"


def _refused(verdict: Verdict, feed: Feed, error: CannotRun) -> Verdict:
    return replace(verdict, failure=f"the new model does not run: {_told(error)}", failing=feed)


def _runs(oracle: Oracle, model: ir.Model, given: Feed | None) -> list[tuple[Feed, list[Data]]]:
    """The feeds that the original takes, with its results."""
    runs: list[tuple[Feed, list[Data]]] = []
    refusals = []
    wanted = len(TRIALS) if weight_bytes(model) < LARGE_BYTES else LARGE_MODEL_TRIALS

    def attempt(feed: Feed) -> None:
        try:
            runs.append((feed, oracle.run(feed)))
        except CannotRun as error:
            refusals.append(error)

    for trial in range(len(TRIALS) if given is None and model.graph.inputs else 1):
        if sum(all(map(is_finite, results)) for _, results in runs) < wanted:
            attempt(generate_inputs(model, trial) if given is None else given)
    inputs = "generated inputs; give real ones with --input" if given is None else "this input"
    if not runs:
        raise RewriteError(f"cannot compare: the original fails on {inputs}: {refusals[0]}")
    for index, output in enumerate(model.graph.outputs if model.graph.inputs else ()):
        results = [each[index] for _, each in runs]
        if all(is_float(each) and each.size and np.isnan(each).all() for each in results):
            raise RewriteError(f"cannot compare: the original's '{output.name}' is NaN on {inputs}")
    for feed in with_one_size_changed(model, [f for f, _ in runs]) if given is None else ():
        attempt(feed)
    return runs


def _varying(model: ir.Model) -> dict[str, ir.Node]:
    """The values of the main graph that depend on its inputs, and what makes each."""
    varying, found = set(model.graph.inputs), {}
    for node in model.graph:
        if subgraphs(node) or not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            found.update(
                {value.name: node for value in node.outputs if value.name and is_used(value)}
            )
    return found


def _inner_values(baseline: Baseline, names: set[str]) -> dict[str, Data]:
    kept: dict[str, Data] = {}
    graph, seen, stride, size = baseline.original.model.graph, 0, 1, 0

    def keep(value: ir.Value, data: Data) -> Data:
        nonlocal kept, seen, stride, size
        if value.name in names and value.graph is graph and isinstance(data, np.ndarray):
            if seen % stride == 0 or value.is_graph_output():
                kept[value.name], size = data, size + data.nbytes
            seen += 1
            if size > MAX_INNER_BYTES and len(kept) > 32:
                kept, stride = dict([*kept.items()][::2]), stride * 2
                size = sum(each.nbytes for each in kept.values())
        return data

    baseline.original.run(baseline.feed, watch=keep)
    return kept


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
    copy = original.clone()
    for value in copy.graph.inputs:
        value.shape = narrowed.get(value.name, value.shape)
    copy.meta[ANNOTATED] = False
    return copy


def _is_fixed(size: object) -> bool:
    return isinstance(size, int) and size >= 0
