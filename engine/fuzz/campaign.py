"""Fuzz one rule: make cases until enough have counted, or one refutes it."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from random import Random

from rewrite.engine.fuzz.cases import Case, write_case
from rewrite.engine.fuzz.choices import Choices, Decisions, Experience
from rewrite.engine.fuzz.construction import LONG, NoInstance, construct
from rewrite.engine.fuzz.coverage import Arm, Tally
from rewrite.engine.fuzz.meanings import runnable
from rewrite.engine.fuzz.probes import Hit, Probes, hit_of
from rewrite.engine.fuzz.report import DEFAULT_CASES, Report, counterexample
from rewrite.engine.fuzz.samples import Sample, example_model, fires_on
from rewrite.engine.fuzz.shrinking import Failure, Test, shrink, weight
from rewrite.engine.fuzz.traits import traits
from rewrite.engine.fuzz.trial import CRASHES, Checkpoint, Counted, Outcome, Refuted, Skipped, trial
from rewrite.engine.fuzz.unfolding import NotDrawable, Unfolding
from rewrite.engine.fuzz.untestable import untestable, without_meaning
from rewrite.engine.fuzz.values import Numbers
from rewrite.engine.io.files import to_proto
from rewrite.engine.language.rule import Rule
from rewrite.engine.verify.contracts import LARGEST, SMALLEST, lopsided
from rewrite.grammar import syntax as s

SECONDS_A_CASE = 1.5  # of CPU time, on average over at least the default number
OUT_OF_TIME = "it was stopped at its limit of time"
_DROUGHT = 400  # attempts in a row without a case that counts, after which the search ends
_UNAIMED = 8  # cases before the first probe
_AIMS = 8  # attempts at a branch that no case has taken
_FEWEST = 20  # constructed cases on which a rule may pass
# Drift is looked into at the first chance, and refutes a rule at the second.
_SUSPECT, _CONVINCING = 0.05, 1e-5


@dataclass(frozen=True)
class Task:
    rule: Rule
    cases: int = DEFAULT_CASES
    seed: int = 0
    samples: Sequence[Sample] = ()  # matches from a real model
    shrinks: bool = True


def fuzz_rule(
    task: Task,
    checkpoint: Checkpoint = lambda: True,
    on_case: Callable[[int], object] = lambda _: None,
) -> Report:
    """The same task always gives the same report. `on_case` is told how many have counted."""
    return Campaign(task, checkpoint, on_case).run()


class Campaign:
    def __init__(
        self, task: Task, checkpoint: Checkpoint, on_case: Callable[[int], object] = lambda _: None
    ) -> None:
        self.task = task
        self.rule = task.rule
        self.checkpoint = checkpoint
        self.on_case = on_case
        self.random = Random(f"{task.seed} {task.rule.name}")
        self.experience = Experience()
        self.hits: list[Hit] = []  # of those that were no probes
        self.probes = Probes(traits(self.rule), self.random, self.hits, self._feasible)
        self.tally = Tally(self.rule)
        self.aimed = Counter[Arm]()
        self.aimed_at = cache(self._demanding)
        self.deadline = time.process_time() + SECONDS_A_CASE * max(task.cases, DEFAULT_CASES)
        self.counted = 0
        self.sampled = 0
        self.attempts = self.drought = 0
        self.fresh = Counter[bool]()  # attempts that built on no earlier hit, by success
        self.stretched = False
        self.obstacles = Counter[str]()
        self.notes: dict[str, str] = {}  # one of each kind
        self.drifts: dict[bool, list[Failure]] = {True: [], False: []}  # by "upwards"

    def run(self) -> Report:
        report = self._report()
        if not self.counted:
            return report
        return replace(report, covered=self.tally.covered(), unreached=self.tally.unreached())

    def _report(self) -> Report:
        if complaint := self._wrong_example():
            return Report(self.rule.name, "refuted", 0, complaint)
        if missing := without_meaning(self.rule, self.rule.defined):
            return Report(self.rule.name, "unsupported", 0, missing)
        failure = next(self.failures(), None)
        if failure is None:
            return self.verdict()
        if failure.refuted.reason:
            return self._refutation(failure, self.refutes)
        return self._refutation_by_drift()

    def failures(self, held: Callable[[Case], object] = lambda _: None) -> Iterator[Failure]:
        """One that has no reason is the last, and stands for a drift. `held` sees the others."""
        for case, decisions, outcome in self._trials():
            match outcome:
                case Refuted():
                    yield Failure(case, outcome, decisions)
                case Skipped(reason, noteworthy):
                    self.obstacles[reason] += 1
                    if noteworthy:
                        self.notes.setdefault(reason.partition(":")[0], reason)
                case Counted(drift):
                    held(case)
                    if drift and (moved := self._moved(outcome)):
                        self.drifts[drift > 0].append(failure := Failure(case, moved, decisions))
                        if self._drift_chance() < _CONVINCING:
                            yield failure
                            return

    def _wrong_example(self) -> str:
        for wanted, texts in ((True, self.rule.examples.match), (False, self.rule.examples.reject)):
            for text in texts:
                fires, why = fires_on(self.rule, text)
                if fires and not wanted:
                    return f"it fires on the example at {text.span}, which it must reject"
                if wanted and not fires:
                    return f"it does not fire on the example at {text.span}: {why}"
        return ""

    def _wanted(self) -> bool:
        """More cases than asked for are made while a drift is neither shown nor ruled out."""
        most = self.task.cases * (5 if self._drift_chance() < _SUSPECT else 1)
        patient = self.attempts < _DROUGHT + 40 * most
        if time.process_time() > self.deadline:
            self.notes[OUT_OF_TIME] = OUT_OF_TIME
            return False
        return self.counted < most and self.drought < _DROUGHT and patient

    def _trials(self) -> Iterator[tuple[Case, Decisions, Outcome]]:
        examples = [Sample(to_proto(example_model(text))) for text in self.rule.examples.match]
        samples = [*examples, *self.task.samples]
        for sample in samples[: self.task.cases]:
            yield self._sampled(sample, as_given=True)
        missing = untestable(self.rule)
        while self._wanted() and (self.hits or not missing or self.attempts < 100):
            if missing and samples and self.random.random() < 0.5:
                yield self._sampled(self.random.choice(samples), as_given=False)
            else:
                yield from self._constructed()
        self.drought = 0
        while samples and self._wanted():
            yield self._sampled(self.random.choice(samples), self.random.random() < 0.5)

    def _sampled(self, sample: Sample, as_given: bool) -> tuple[Case, Decisions, Outcome]:
        bounded = self.rule.equivalence != "exact"
        case = sample.case(Numbers(self.random, traits(self.rule).literals, bounded), as_given)
        outcome = self._trial(case, None)
        self.sampled += isinstance(outcome, Counted)
        self.drought = 0 if isinstance(outcome, Counted) else self.drought + 10
        return case, {}, outcome

    def _trial(self, case: Case, graph: Unfolding | None) -> Outcome:
        arms: list[Arm] = []
        outcome = trial(
            self.rule, case, self.checkpoint, lambda m: arms.extend(self.tally.arms_of(m))
        )
        if isinstance(outcome, Counted):
            self.counted += 1
            self.on_case(self.counted)
            self.tally.note(graph, arms)
        return outcome

    def _constructed(self) -> Iterator[tuple[Case, Decisions, Outcome]]:
        probe = self.probes.next() if self.counted >= _UNAIMED else {}
        rule = self.rule if probe else self._aimed()
        preferred = probe or self._from_a_hit()
        self.stretched |= not self.hits and self.drought > self._patience()
        self.attempts += 1
        hit = False
        if graph := self._graph(rule, preferred, probing=bool(probe)):
            # Surroundings may rightly keep the rule from firing; then it gets the bare match.
            bare = bool(probe.get(LONG)) and self.random.random() < 0.7
            for plain in (bare, True):
                case, made = write_case(graph, plain), graph.choices.made
                hit = isinstance(outcome := self._trial(case, graph), Counted)
                if not probe:
                    self.experience.note(made, hit)
                    self.hits += [hit_of(graph)] if hit else []
                yield case, dict(made), outcome
                if hit or case.plain:
                    break
        self.drought = 0 if hit else self.drought + 1
        if not preferred:
            self.fresh[hit] += 1

    def _graph(self, rule: Rule, preferred: Decisions, probing: bool) -> Unfolding | None:
        choices = Choices(Random(self.random.random()), preferred, self.experience)
        graph = None
        try:
            if self.checkpoint():
                graph = construct(rule, choices, 40 if probing else self._budget(), self.stretched)
        except NotDrawable:
            pass
        except NoInstance as failure:
            if failure.costly and probing:
                self.probes.keep_below(preferred.get(LONG, 0))
            if failure.place and not probing and rule is self.rule:
                self.obstacles[f"nothing satisfies `{failure.place.words}`"] += 1
        if probing:
            self.probes.made = choices.made if graph else {}
        elif not graph:
            self.experience.note(choices.made if rule is self.rule else {}, False)
        return graph

    def _feasible(self, preferred: Decisions) -> None:
        self._graph(self.rule, preferred, probing=True)

    def _aimed(self) -> Rule:
        """At times, the rule with one more guard: that of a branch which few cases have taken."""
        if not self.tally.conditions or self.counted < 20 or self.random.random() > 0.2:
            return self.rule
        arms = [(each, outcome) for each in self.tally.conditions for outcome in (True, False)]
        taken = self.tally.arms
        rare = [
            x for x in arms if taken[x] < self.counted / 10 and self.aimed[x] < _AIMS + taken[x]
        ]
        if not rare:
            return self.rule
        self.aimed[arm := self.random.choice(rare)] += 1
        return self.aimed_at(*arm)

    def _demanding(self, condition: s.Syntax, outcome: bool) -> Rule:
        wanted = condition if outcome else s.Unary(condition.span, "not", condition)
        return replace(self.rule, guards=(*self.rule.guards, wanted))

    def _budget(self) -> int:
        """Conflicts for the solver. Few cases need over 20, and starting afresh is cheaper."""
        return min(20 + 10 * self.drought, 50 + 2 * self.drought)

    def _patience(self) -> int:
        """Attempts after which a guard is taken to need a constant that no contract covers."""
        sizes = [abs(number) for number in traits(self.rule).literals if number]
        return _DROUGHT // (4 if all(SMALLEST <= size <= LARGEST for size in sizes) else 16)

    def _from_a_hit(self) -> Decisions:
        """Some decisions of an earlier case: the more often, the harder new ones are to find."""
        hard = self.fresh[False] / (self.fresh.total() + 1)
        if not self.hits or self.random.random() > 0.1 + 0.75 * hard:
            return {}
        kept = self.random.choice([0.4, 0.7, 0.9])
        return {
            key: value
            for key, value in self.random.choice(self.hits).decisions.items()
            if self.random.random() < (kept if key[-1] != "data" else 0.2)
        }

    def verdict(self) -> Report:
        name, missing = self.rule.name, untestable(self.rule)
        if missing and not self.sampled:
            mend = "take cases from a model with --from, or give the rule examples"
            return Report(name, "unsupported", self.counted, f"{missing}; {mend}")
        if OUT_OF_TIME in self.notes and self.counted < min(self.task.cases, _FEWEST):
            return Report(name, "unsupported", self.counted, OUT_OF_TIME)
        obstacle = "".join(f"; most often, {why}" for why, _ in self.obstacles.most_common(1))
        if not self.counted:
            return Report(name, "vacuous", 0, f"no graph was found on which it fires{obstacle}")
        if self.counted < min(self.task.cases, _FEWEST):
            return Report(name, "unsupported", self.counted, f"too few cases were found{obstacle}")
        notes = [*self.notes.values(), *self.tally.unheeded()]
        if not self.hits:
            notes.append("only the given examples and matches were tried, with varied values")
        return Report(name, "passed", self.counted, notes=tuple(notes))

    def refutes(self, case: Case) -> Refuted | None:
        outcome = trial(self.rule, case, self.checkpoint)
        return outcome if isinstance(outcome, Refuted) and outcome.reason != CRASHES else None

    def _refutation(self, failure: Failure, test: Test, reason: str = "") -> Report:
        if self.task.shrinks and failure.refuted.reason != CRASHES:
            failure = shrink(self.rule, failure, test, self.random, self.stretched)
        refuted = failure.refuted
        shown = counterexample(
            runnable(self.rule, failure.case.model),
            refuted.rewritten,
            refuted.feed,
            run=refuted.reason != CRASHES,
        )
        return Report(self.rule.name, "refuted", self.counted + 1, reason or refuted.reason, shown)

    @staticmethod
    def _moved(outcome: Counted) -> Refuted | None:
        return None if outcome.feed is None else Refuted("", outcome.feed, outcome.rewritten)

    def _drift_chance(self) -> float:
        """Cases are counted, not values: those of one case move together."""
        up, down = len(self.drifts[True]), len(self.drifts[False])
        return lopsided(up, down) if max(up, down) > 2 * min(up, down) else 1.0

    def _refutation_by_drift(self) -> Report:
        up, down = len(self.drifts[True]), len(self.drifts[False])

        def drifts_alike(case: Case) -> Refuted | None:
            outcome = trial(self.rule, case, self.checkpoint)
            alike = isinstance(outcome, Counted) and outcome.drift * (up - down) > 0
            return self._moved(outcome) if isinstance(outcome, Counted) and alike else None

        lightest = min(self.drifts[up > down], key=lambda failure: weight(failure.case))
        reason = f"quantized values drift: a step up in {up} cases and down in {down}"
        return self._refutation(lightest, drifts_alike, reason)
