"""`rewrite.fuzz`."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from rewrite import arguments
from rewrite.engine.fuzz.campaign import Task
from rewrite.engine.fuzz.report import DEFAULT_CASES, Report, Verdict
from rewrite.engine.fuzz.samples import real_samples
from rewrite.engine.fuzz.workers import fuzz_rules
from rewrite.engine.io.files import load_model
from rewrite.engine.language.load import RuleSource, listed_sources
from rewrite.engine.language.rule import Rule
from rewrite.engine.resources import reporting_memory, usable_cores
from rewrite.grammar.errors import RewriteError
from rewrite.subjects import fuzz_instruction, load_subjects


@dataclass(frozen=True)
class RuleVerdict:
    name: str
    verdict: Verdict
    cases: int  # in which the rule fired and was judged
    reason: str
    counterexample: str | None  # both models, the inputs and the results, as text
    notes: tuple[str, ...]  # what a pass does not cover
    coverage: str  # the ranks, sizes, types, attributes and branches that it reached, and not

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    def __repr__(self) -> str:
        return f"<{self.name}: {self.verdict}, {self.reason[:120] or f'{self.cases} cases'}>"


class Verdicts(list[RuleVerdict]):
    @property
    def passed(self) -> bool:
        return all(each.passed for each in self)

    def __repr__(self) -> str:
        counts = (f"{n} {verdict}" for verdict, n in Counter(x.verdict for x in self).items())
        first = next((f"; {each!r}" for each in self if not each.passed), "")
        return f"[{', '.join(counts)}{first}]"


@reporting_memory()
def fuzz(
    rules: RuleSource | Iterable[RuleSource],
    *,
    rule: str | Sequence[str] = (),
    cases: int = DEFAULT_CASES,
    seed: int = 0,
    model: str | os.PathLike[str] | onnx.ModelProto | None = None,
    jobs: int | None = None,
    params: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Verdicts:
    """A list with a verdict for each rule and instruction, whose `passed` speaks for them all.

    The arguments are those of `rewrite fuzz`, with `model` for `--from`.
    """
    cases, seed = arguments.whole("cases", cases, 1), arguments.whole("seed", seed)
    jobs = usable_cores() if jobs is None else arguments.whole("jobs", jobs, 1)
    sources, names = listed_sources(rules), arguments.texts("rule", rule)
    if not (subjects := load_subjects(sources, names, params, functions) if sources else []):
        raise RewriteError("there is no rewrite rule, fusion rule or intrinsic to test")
    chosen = [each for each in subjects if isinstance(each, Rule)]
    samples = {} if model is None else real_samples(load_model(model), chosen)
    reports = [*fuzz_rules([Task(r, cases, seed, samples.get(r.name, ())) for r in chosen], jobs)]
    reports += [fuzz_instruction(s, cases, seed) for s in subjects if not isinstance(s, Rule)]
    return Verdicts(map(_verdict, reports))


def _verdict(report: Report) -> RuleVerdict:
    example = None if report.counterexample is None else str(report.counterexample)
    return RuleVerdict(
        report.name,
        report.verdict,
        report.cases,
        report.reason,
        example,
        report.notes,
        report.coverage(),
    )
