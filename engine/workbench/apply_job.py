"""One run of `rewrite apply`, up to the point where its model is saved."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx
import onnx_ir as ir

from rewrite.engine.inputs.npz import load_inputs
from rewrite.engine.interface.input_shapes import Changes
from rewrite.engine.interface.surgery import operate
from rewrite.engine.io.files import load_model
from rewrite.engine.language.rule import Phase, RuleSet
from rewrite.engine.pipeline import Options, convert_model, transform_model
from rewrite.engine.placement.plan import Misfits, Plan
from rewrite.engine.rewriting.attempt import Firing
from rewrite.engine.rewriting.driver import Observer, Report
from rewrite.engine.rewriting.meanings import attach
from rewrite.engine.verify.opset_guard import OpsetGuard, runs_any_model_at
from rewrite.engine.verify.promise import PromiseKeeper
from rewrite.engine.workbench.census import Census, take_census
from rewrite.engine.workbench.report.journal import Journal
from rewrite.grammar.errors import RewriteError, did_you_mean

if TYPE_CHECKING:
    from rewrite.engine.verify.models import Verdict


@dataclass(frozen=True)
class Job:
    source: str | os.PathLike[str] | onnx.ModelProto
    rules: RuleSet
    options: Options
    check: bool = False
    inputs: Path | Mapping[str, Any] | None = None
    max_error: float | None = None
    forbid: Sequence[str] = ()
    keep_journal: bool = False
    force_opset: bool = False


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
    mended: dict[str, str] = field(default_factory=dict)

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
    def misfits(self) -> list[Misfits]:
        """The nodes that the required device cannot take."""
        return self.plan.misfits if self.plan else []

    @property
    def passed(self) -> bool:
        return not self.failures()

    def failures(self) -> list[str]:
        found = [f"{n} {op} remain{'s' * (n == 1)}" for op, n in self.remaining.items()]
        if self.verdict is not None and not self.verdict.matches:
            found.insert(0, "check failed (rewrite bisect finds the rewrite to blame)")
        if count := sum(len(each.nodes) for each in self.misfits):
            device = self.job.options.placement.require
            found.append(f"{count:,} node{'s' * (count != 1)} cannot go to {device}")
        return found


def run_job(job: Job, step: Callable[[str], None]) -> Outcome:
    """`step` is told what is going on."""
    model, options = load_model(job.source), job.options
    before = take_census(model)
    _check_ops_exist(job.forbid, {*before.ops, *before.calls})
    attach(model, job.rules.defined)
    changes = _operate(job, model)
    warnings = list(changes.warnings)
    if count := sum(value.is_initializer() for value in model.graph.inputs):
        warnings.append(
            f"callers may override {count} of the initializers, so no rule takes those for "
            "constants; --freeze has them folded"
        )
    original = model.clone() if job.check or options.opset else model
    model = convert_model(model, options)
    guard = OpsetGuard(original, model) if options.opset else None

    feed = None if job.inputs is None else load_inputs(job.inputs, model)
    keeper = PromiseKeeper(model) if job.check else None
    journal = Journal() if job.keep_journal else None
    step("rewriting")
    observers = filter(None, [_Ticker(step), keeper, journal])
    report, plan = transform_model(model, job.rules, options, *observers)
    if guard and (objection := guard.objection(model)):
        if not job.force_opset and runs_any_model_at(model.opset_imports[""]):
            raise RewriteError(
                f"{objection}; the newest opset at which it runs is {guard.newest_that_runs()}"
                " (for another runtime, add --force-opset)"
            )
        warnings.append(objection)

    verdict = None
    if keeper is not None:
        from rewrite.engine.verify.models import Verifier

        promise = keeper.promise(job.rules.rules, report, job.max_error)
        verdict = Verifier(original, promise, feed).verify(model, step)
    after = take_census(model)
    return Outcome(
        job, model, before, after, report, verdict, warnings, plan, journal, changes.mended
    )


def _operate(job: Job, model: ir.Model) -> Changes:
    try:
        return operate(model, job.options.surgery)
    except RewriteError as error:
        if error.span or isinstance(job.source, onnx.ModelProto):
            raise
        raise RewriteError(f"{os.fspath(job.source)}: {error}") from error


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
