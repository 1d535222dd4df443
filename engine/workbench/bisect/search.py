"""Halve a run of rewrites until one is left that turns a right model into a wrong one."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from rewrite.engine.inputs.npz import load_inputs
from rewrite.engine.interface.surgery import operate
from rewrite.engine.io.files import load_model
from rewrite.engine.language.rule import Rule, RuleSet
from rewrite.engine.pipeline import Options, prepare_model, rewrite_model
from rewrite.engine.rewriting.attempt import Firing
from rewrite.engine.rewriting.driver import Observer
from rewrite.engine.rewriting.miss import label
from rewrite.engine.verify.models import Progress, Verdict, Verifier
from rewrite.engine.verify.oracle import Feed
from rewrite.engine.verify.promise import PromiseKeeper
from rewrite.engine.workbench.bisect.excerpt import Excerpt, cut_out
from rewrite.engine.workbench.bisect.reproducer import Reproducer, reproduce


@dataclass(frozen=True)
class Culprit:
    number: int  # among the rewrites, from 1
    rule: Rule
    nodes: list[str]
    reproducer: Reproducer | None


@dataclass(frozen=True)
class Bisection:
    rewrites: int
    verdict: Verdict  # on the first model that is wrong, or else on the last
    culprit: Culprit | None = None  # none for a mismatch: it is there before any rule fires


def bisect(
    source: Path,
    rules: RuleSet,
    options: Options,
    inputs: Path | None,
    max_error: float | None,
    step: Progress,
) -> Bisection:
    def rewritten(count: int, *observers: Observer) -> ir.Model:
        gc.collect()  # a graph has cycles, so the last one still holds its weights
        model = prepare_model(load_model(source), options)
        rewrite_model(model, rules, replace(options, stop_after=count), *observers)
        return model

    model = prepare_model(load_model(source), options)
    feed = None if inputs is None else load_inputs(inputs, model)
    step("rewriting")
    report = rewrite_model(model, rules, options, keeper := PromiseKeeper(model))
    operate(original := load_model(source), options.surgery)
    verifier = Verifier(original, keeper.promise(rules.rules, report, max_error), feed)
    total, verdict = report.fired.total(), verifier.verify(model, step, locate=False)
    del model
    if verdict.matches:
        return Bisection(total, verdict)

    right, wrong = -1, total  # numbers of rewrites
    while wrong - right > 1:
        middle = (right + wrong) // 2
        step(f"trying {middle} of {total} rewrites; {wrong - right} suspects are left")
        trial = verifier.verify(rewritten(middle), locate=False)
        right, wrong, verdict = (
            (middle, wrong, verdict) if trial.matches else (right, middle, trial)
        )

    step("cutting out the rewrite")
    witness = _Witness(wrong, verdict.failing or {})
    verdict = verifier.verify(rewritten(wrong, witness))
    if witness.seen is None:
        return Bisection(total, verdict)
    rule, nodes, excerpt = witness.seen
    reproducer = reproduce(excerpt, rules, rule, options.disable, max_error) if excerpt else None
    return Bisection(total, verdict, Culprit(wrong, rule, nodes, reproducer))


class _Witness(Observer):
    """Looks at one rewrite just before it changes the graph."""

    def __init__(self, number: int, feed: Feed) -> None:
        self._left, self._feed = number, feed
        self.seen: tuple[Rule, list[str], Excerpt | None] | None = None

    def firing(self, firing: Firing) -> Callable[[], None]:
        if self._left == 1:
            match = firing.match
            excerpt = cut_out(firing.editor, match.nodes, list(firing.replacements), self._feed)
            self.seen = match.rule, [*map(label, match.nodes)], excerpt
        return self._count

    def _count(self) -> None:
        self._left -= 1
