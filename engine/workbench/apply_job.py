"""One run of `rewrite apply`, up to the point where its model is saved."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
import onnx_ir as ir

from rewrite.engine.inputs.npz import load_inputs
from rewrite.engine.io.files import load_model
from rewrite.engine.language.rule import Phase, RuleSet
from rewrite.engine.pipeline import Options, prepare_model, transform_model
from rewrite.engine.placement.plan import Plan
from rewrite.engine.rewriting.attempt import Firing
from rewrite.engine.rewriting.driver import Observer, Report
from rewrite.engine.rewriting.meanings import attach
from rewrite.engine.verify.oracle import why_refused
from rewrite.engine.verify.promise import PromiseKeeper
from rewrite.engine.workbench.census import Census, take_census
from rewrite.engine.workbench.report.journal import Journal
from rewrite.grammar.errors import RewriteError, did_you_mean

if TYPE_CHECKING:
    from rewrite.engine.verify.models import Verdict


@dataclass(frozen=True)
class Job:
    source: Path
    rules: RuleSet
    options: Options
    check: bool = False
    inputs: Path | None = None
    max_error: float | None = None
    forbid: Sequence[str] = ()
    keep_journal: bool = False


@dataclass(frozen=True)
class Outcome:
    job: Job
    model: ir.Model
    before: Census
    after: Census
    report: Report
    verdict: "Verdict | None" = None
    warnings: list[str] = field(default_factory=list)
    plan: Plan | None = None
    journal: Journal | None = None

    def ops(self) -> list[tuple[str, int, int]]:
        """Each op, with its counts before and after."""
        old, new = self.before.ops, self.after.ops
        ordered = sorted(old | new, key=lambda op: (-new[op], -old[op], op))
        return [(op, old[op], new[op]) for op in ordered]

    def idle_rules(self) -> list[str]:
        """The user's own rules that never fired."""
        return [
            rule.name
            for rule in self.job.rules.rules
            if rule.phase != Phase.PLACE
            and not (self.report.fired[rule.name] or rule.built_in)
            and rule.name not in self.job.options.disable
        ]

    @property
    def remaining(self) -> dict[str, int]:
        """The forbidden ops that are still there."""
        counts = self.after.ops + self.after.calls
        return {op: counts[op] for op in self.job.forbid if counts[op]}

    @property
    def passed(self) -> bool:
        return not self.remaining and (self.verdict is None or self.verdict.matches)


def run_job(job: Job, step: Callable[[str], None]) -> Outcome:
    """`step` is told what is going on."""
    model = load_model(job.source)
    before, warnings = take_census(model), []
    _check_ops_exist(job.forbid, {*before.ops, *before.calls})
    if count := sum(value.is_initializer() for value in model.graph.inputs):
        warnings.append(
            f"callers may override {count} of the initializers, so no rule takes those for "
            "constants; remove them from the graph's inputs to have them folded"
        )
    model = prepare_model(model, job.options)
    why = why_refused(model) if job.options.opset else ""
    if why and not why_refused(load_model(job.source)):
        warnings.append(f"ONNX Runtime cannot run the model at opset {job.options.opset}: {why}")

    feed = load_inputs(job.inputs, model) if job.inputs else None
    keeper = PromiseKeeper(model) if job.check else None
    journal = Journal() if job.keep_journal else None
    step("rewriting")
    observers = filter(None, [_Ticker(step), keeper, journal])
    report, plan = transform_model(model, job.rules, job.options, *observers)

    verdict = None
    if keeper is not None:
        from rewrite.engine.verify.models import Verifier

        promise = keeper.promise(job.rules.rules, report, job.max_error)
        attach(original := load_model(job.source), job.rules.defined)
        verdict = Verifier(original, promise, feed).verify(model, step)
    return Outcome(job, model, before, take_census(model), report, verdict, warnings, plan, journal)


class _Ticker(Observer):
    """Says now and then how far the run is."""

    def __init__(self, step: Callable[[str], None]) -> None:
        self._step, self._count = step, 0

    def firing(self, firing: Firing) -> None:
        self._count += 1
        if self._count % 16 == 0:
            self._step(f"rewriting: {firing.match.rule.phase}, {self._count:,} rewrites")


def _check_ops_exist(ops: Sequence[str], present: Collection[str]) -> None:
    """A misspelt op would never remain."""
    for op in ops:
        if op not in present and "." not in op and not onnx.defs.has(op):
            known = [*present, *(schema.name for schema in onnx.defs.get_all_schemas())]
            raise RewriteError(f"--forbid: there is no op '{op}'{did_you_mean(op, known)}")
