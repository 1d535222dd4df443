"""Guess a condition from the cases so far, fuzz the rule under it, and learn from what fails."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from rewrite.engine.fuzz.campaign import Campaign, Task
from rewrite.engine.fuzz.cases import Case
from rewrite.engine.fuzz.mend.drafts import Draft, Edit, Loader, Naming, diff, namings
from rewrite.engine.fuzz.mend.evidence import Condition, Evidence, parsed
from rewrite.engine.fuzz.report import DEFAULT_CASES
from rewrite.engine.fuzz.samples import example_model
from rewrite.engine.fuzz.shrinking import at_its_onset
from rewrite.engine.fuzz.trial import CRASHES, Checkpoint
from rewrite.engine.fuzz.workers import Progress, Work, in_workers
from rewrite.engine.io.files import to_proto
from rewrite.engine.language.evaluate import Scope
from rewrite.engine.language.rule import Rule
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError

MOST_GUESSES = 16
FRESH_SEEDS = 3  # on which a mend must pass
_FIRST_FAILURES, _FAILURES = 60, 8  # that are gathered before the first guess, and each other
_HELD = 150  # cases that a condition's worth is judged by


@dataclass(frozen=True)
class Mend:
    """`draft` is None if none was found, and `reason` then says why."""

    draft: Draft | None = None
    reason: str = ""
    diff: str = ""
    share: float = 0.0  # of the cases in which the rule was right, those on which it still fires
    seeds: tuple[int, ...] = ()  # on which it passed


def mend_rules(
    tasks: Sequence[Task], loader: Loader, jobs: int = 1, on_progress: Progress = lambda _: None
) -> Iterator[Mend]:
    """A mend for each task's rule, in order."""
    work = Work(partial(_mend, loader), lambda task, cases, reason: Mend(reason=reason))
    return in_workers(work, tasks, jobs, on_progress)


def _mend(loader: Loader, task: Task, checkpoint: Checkpoint, on_progress: Progress) -> Mend:
    return _Search(loader, replace(task, cases=max(task.cases, DEFAULT_CASES)), checkpoint).run()


class _Search:
    def __init__(self, loader: Loader, task: Task, checkpoint: Checkpoint) -> None:
        self.loader, self.task, self.checkpoint = loader, task, checkpoint
        self.seed = task.seed
        self.namings, named = self._named()
        self.evidence = Evidence(named, checkpoint)

    def _named(self) -> tuple[list[Naming], Rule]:
        """With as many of the new names as the language allows there."""
        rule, kept = self.task.rule, list[Naming]()
        named = rule
        for naming in namings(rule):
            edits = tuple(edit for each in (*kept, naming) for edit in each.edits)
            among = (f"{x.name} in [{', '.join(x.options)}]" for x in (*kept, naming) if x.options)
            with suppress(RewriteError):
                named = self.loader.load(rule, Draft(edits, tuple(among)))
                kept.append(naming)
        return kept, named

    def run(self) -> Mend:
        evidence, tried = self.evidence, set[tuple[str, ...]]()
        for text in self.task.rule.examples.match:
            evidence.add(Case(to_proto(example_model(text)), ()), failed=False, needed=True)
        self._passes(self.task.rule, _FIRST_FAILURES)
        if not evidence.failed:
            return Mend(reason="what refutes it is not a match that a condition could rule out")
        for _ in range(MOST_GUESSES):
            if (condition := evidence.best(tried)) is None:
                return Mend(reason="no short condition rules out all the cases that refute it")
            tried.add(condition.parts)
            draft = self._draft(condition)
            with suppress(RewriteError):
                rule, first = self.loader.load(self.task.rule, draft), self.seed + 1
                if all(self._passes(rule, _FAILURES, fresh=True) for _ in range(FRESH_SEEDS)):
                    seeds = tuple(range(first, self.seed + 1))
                    return Mend(
                        draft, "", diff(self.task.rule, draft), evidence.share(condition), seeds
                    )
            evidence.overshot.update(condition.bounded)
        return Mend(reason=f"none of the {MOST_GUESSES} conditions that were tried makes it pass")

    def _passes(self, rule: Rule, enough: int, fresh: bool = False) -> bool:
        """Fuzz it, and keep its first failures as evidence."""
        self.seed += fresh
        campaign = Campaign(replace(self.task, rule=rule, seed=self.seed), self.checkpoint)
        failures = 0
        for failure in islice(
            campaign.failures(self._held if not fresh else lambda _: None), enough
        ):
            failures += 1
            if failure.refuted.reason:
                self.evidence.add(failure.case, failed=True)
            if failures <= 2 and failure.decisions and failure.refuted.reason not in ("", CRASHES):
                first = at_its_onset(rule, failure, campaign.refutes, campaign.random)
                if first is not failure:
                    self.evidence.add(first.case, failed=True)
        return not failures and campaign.verdict().verdict == "passed"

    def _held(self, case: Case) -> None:
        if self.evidence.held.bit_count() < _HELD:
            self.evidence.add(case, failed=False)

    def _draft(self, condition: Condition) -> Draft:
        """With only the names that it needs. An alternative that it rules out is struck out."""
        parts, edits = list(condition.parts), list[Edit]()
        for naming in self.namings:
            own = [x for x in parts if naming.options and x.startswith(naming.name + " ")]
            own = [x for x in own if _names(x) == {naming.name}]
            parts = [part for part in parts if part not in own]
            left = [x for x in naming.options if all(_holds(part, naming.name, x) for part in own)]
            if any(naming.name in _names(part) for part in parts):
                edits += naming.edits
                parts += [f"{naming.name} in [{', '.join(left)}]"] * bool(left)
            elif own:
                edits.append((*naming.edits[0][:2], " | ".join(left)))
        return Draft(tuple(edits), tuple(parts))


def _names(text: str) -> set[str]:
    return {part.text for part in s.walk(parsed(text)) if isinstance(part, s.Name)}


def _holds(text: str, name: str, value: str) -> bool:
    return Scope({}, {name: parsed(value)}).holds(parsed(text))
