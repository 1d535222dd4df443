"""A verdict on each rule: first the attempts at a proof, then ONNX Runtime's word on a fault.

Both run in the fuzzer's workers, whose limits of time and memory they share.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import onnx

from rewrite.engine.fuzz.campaign import Campaign, Task
from rewrite.engine.fuzz.cases import Case
from rewrite.engine.fuzz.meanings import runnable
from rewrite.engine.fuzz.report import Counterexample, counterexample
from rewrite.engine.fuzz.shrinking import Failure, shrink
from rewrite.engine.fuzz.trial import CRASHES, Checkpoint
from rewrite.engine.fuzz.untestable import without_meaning
from rewrite.engine.fuzz.workers import MOST_BYTES, Progress, Work, in_workers
from rewrite.engine.language.rule import Rule
from rewrite.engine.ops import schemas
from rewrite.engine.prove.attempt import Outcome, attempt
from rewrite.engine.prove.graph import Precision
from rewrite.engine.prove.lazy import lifting
from rewrite.engine.prove.lazy.lists import MAX_RANK
from rewrite.engine.prove.limits import DEFAULT_SECONDS, QUESTION_SECONDS
from rewrite.engine.prove.logic.solver import solver
from rewrite.engine.prove.patterns import MAX_LIST
from rewrite.engine.verify.oracle import Feed

Verdict = Literal["proved", "proved-real", "refuted", "unknown"]

_EXTENT = f"every size, ranks up to {MAX_RANK}, lists up to {MAX_LIST} long, today's opset"
SCOPES: dict[Verdict, str] = {
    "proved": f"{_EXTENT}; in its own types, with NaN, infinities and overflow",
    "proved-real": f"{_EXTENT}; with floats as real numbers",
    "refuted": "one model and its inputs, run in ONNX Runtime",
    "unknown": "none",
}
_TICK = 0.05  # seconds between two looks at the limits
_GARBAGE = 500_000  # objects between collections; most are terms, which stay
_DEEPEST = 20_000  # Python calls, since terms are walked by recursion


@dataclass(frozen=True)
class Proof:
    name: str
    verdict: Verdict
    reason: str = ""  # why it is refuted or unknown
    counterexample: Counterexample | None = None
    model: onnx.ModelProto | None = None  # in which it is wrong, on `inputs`
    inputs: Feed = field(default_factory=dict)
    doubts: tuple[Case, ...] = ()  # the solver's, which ONNX Runtime has yet to judge

    @property
    def scope(self) -> str:
        return SCOPES[self.verdict]


def prove_rules(
    rules: Sequence[Rule],
    jobs: int = 1,
    seconds: float = DEFAULT_SECONDS,
    on_progress: Progress = lambda _: None,
    fuzzed: bool = False,
) -> list[Proof]:
    """One for each rule with a `rewrite:`. `on_progress` counts to twice their number.

    Rules that have been `fuzzed` are run only where the solver doubts them.
    """
    proofs = dict(zip(rules, by_solver(rules, jobs, seconds, on_progress), strict=True))
    # A proof is tested too: it leaves out older opsets, and the reals hide overflow.
    tested = [Task(x) for x, proof in proofs.items() if proof.doubts or not (fuzzed or x.built_in)]
    work = Work(partial(_tested, proofs, fuzzed), lambda task, cases, why: proofs[task.rule])
    for left, proof in enumerate(in_workers(work, tested, jobs, lambda _: None), -len(tested)):
        proofs[tested[left].rule] = proof
        on_progress(2 * len(rules) + left + 1)
    return [replace(proof, doubts=()) for proof in proofs.values()]


def by_solver(
    rules: Sequence[Rule],
    jobs: int = 1,
    seconds: float = DEFAULT_SECONDS,
    on_progress: Progress = lambda _: None,
) -> Iterator[Proof]:
    """What the solver alone finds, which is never `refuted`."""
    warm_up()
    work = Work(partial(_limited, seconds), lambda task, _, why: _unknown(task.rule, why))
    return in_workers(work, [Task(rule, cases=1) for rule in rules], jobs, on_progress)


def warm_up() -> None:
    """What every worker would otherwise do for itself."""
    lifting.registry()
    schemas.histories()
    for exact in (False, True):
        solver(exact)


class _OutOfTime(BaseException):
    """No handler for the prover's own errors may catch it."""


def _unknown(rule: Rule, reason: str) -> Proof:
    return Proof(rule.name, "unknown", reason)


def _limited(seconds: float, task: Task, checkpoint: Checkpoint, _: Progress) -> Proof:
    parent, deadline = os.getppid(), time.process_time() + seconds

    def tick(*_: object) -> None:
        """It cannot run while z3 does, and then SIGPROF ends the process."""
        if time.process_time() > deadline or os.getppid() != parent:
            raise _OutOfTime
        signal.setitimer(signal.ITIMER_PROF, QUESTION_SECONDS)

    if not checkpoint():  # an earlier worker died of it
        return _unknown(task.rule, "the solver was ended at its limit of time or memory")
    sys.setrecursionlimit(_DEEPEST)
    gc.set_threshold(_GARBAGE)
    signal.signal(signal.SIGVTALRM, tick)
    try:
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, _TICK, _TICK)
            return _proof(task.rule, seconds)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except _OutOfTime:
        return _unknown(task.rule, f"it takes over {seconds:g} seconds")
    except MemoryError:
        return _unknown(task.rule, f"it needs over {MOST_BYTES >> 20} MB")


def _proof(rule: Rule, seconds: float) -> Proof:
    """A rule that promises `rounding` is seldom exact, so that is given only a glance."""
    rounding = rule.equivalence == "rounding"
    verdict: Verdict = "proved"
    if not rounding:
        outcome = _closer_and_closer(rule, Precision(), seconds)
    elif (outcome := attempt(rule, Precision(thorough=False), seconds, doubting=False)).failure:
        verdict = "proved-real"
        outcome = _closer_and_closer(rule, Precision(real=True, formulas=True), seconds)
    if outcome.failure:
        only = ""
        if not rounding and rule.equivalence != "exact":
            only = "only equal results can be proved, and "
        return Proof(rule.name, "unknown", only + outcome.failure, doubts=outcome.doubts)
    if outcome.corners:
        over = " over the reals" * (verdict == "proved-real")
        return _unknown(rule, f"it holds{over}, except perhaps at {min(outcome.corners)}")
    return Proof(rule.name, verdict)


def _closer_and_closer(rule: Rule, precision: Precision, seconds: float) -> Outcome:
    doubting = not rule.built_in
    while (outcome := attempt(rule, precision, seconds, doubting)).failure and outcome.loose:
        precision = precision.closer(outcome.loose)
    return outcome


def _tested(
    proofs: Mapping[Rule, Proof],
    fuzzed: bool,
    task: Task,
    checkpoint: Checkpoint,
    _: Callable[[int], object],
) -> Proof:
    """The solver's doubts come first, and then the fuzzer's cases."""
    rule, proof, campaign = task.rule, proofs[task.rule], Campaign(task, checkpoint)
    if without_meaning(rule, rule.defined):
        return proof
    confirmed = (Failure(x, found, {}) for x in proof.doubts if (found := campaign.refutes(x)))
    failure = next(confirmed, None) or (None if fuzzed else next(campaign.failures(), None))
    if failure is None:
        return proof
    if not failure.refuted.reason:
        return _unknown(rule, "its quantized values drift, as `rewrite fuzz` shows")
    runs = failure.refuted.reason != CRASHES
    if runs:
        failure = shrink(rule, failure, campaign.refutes, campaign.random, campaign.stretched)
    model, refuted = runnable(rule, failure.case.model), failure.refuted
    shown = counterexample(model, refuted.rewritten, refuted.feed, runs)
    return Proof(rule.name, "refuted", refuted.reason, shown, failure.case.model, refuted.feed)
