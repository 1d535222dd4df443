"""A proof by cases. Its function runs once for each path through the choices that it makes.

Ranks, lengths and alternatives are choices. So is an `if` on a term, except inside `merged`, which
runs both ways and joins the results into one formula.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.knowledge import NOTHING, Knowledge
from rewrite.engine.prove.logic.terms import INF, INT, Formula, Term

MAX_WAYS = 300  # through one merged function

T = TypeVar("T")
Sink = Callable[[Formula, str], None]


class Dead(BaseException):
    """No match takes this path."""


class Unsupported(Exception):
    """The prover has no exact encoding of something."""


class Unmergeable(Exception):
    """Two results differ in more than their formulas."""


@dataclass
class _Trail:
    """The choices of one run, each as the options that are left."""

    steps: list[list[int]] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)  # of the options that each had
    position: int = 0

    def take(self, count: int) -> int:
        if not count:
            raise Dead
        if self.position == len(self.steps):
            self.steps.append(list(range(count)))
            self.counts[self.position :] = [count]
        self.position += 1
        return self.steps[self.position - 1][0]

    def advance(self) -> bool:
        while self.steps and len(self.steps[-1]) == 1:
            self.steps.pop()
        if self.steps:
            del self.steps[-1][0]
        self.position = 0
        return bool(self.steps)


class _Ways:
    """The answers that a merged function gets, one run after another.

    They go by the condition, not by its turn: what one run assumes can spare the next a question.
    """

    def __init__(self) -> None:
        self.taken: list[tuple[Term, bool]] = []
        self.pending: list[list[tuple[Term, bool]]] = []

    def answer(self, condition: Term, knowledge: Knowledge) -> bool:
        for earlier, answer in self.taken:
            if knowledge.known(earlier) is condition:
                return answer
        self.pending.append([*self.taken, (condition, False)])
        self.taken.append((condition, True))
        return True

    def advance(self, knowledge: Knowledge) -> bool:
        while self.pending:
            self.taken = self.pending.pop()
            if all(knowledge.known(x) is not (not answer) for x, answer in self.taken):
                return True
        return False


class Path:
    """What is known on one path."""

    def __init__(self, trail: _Trail) -> None:
        self._trail = trail
        self.knowledge = NOTHING
        self._merging: list[_Ways] = []
        self.guards: list[Formula] = []  # the ways that merged functions are taking
        self.frozen = False  # while elements are read, cases may not be split
        self._count = 0
        self._stores: dict[type, Any] = {}
        self._sinks: list[Sink] = [lambda condition, problem: None]

    def progress(self) -> float:
        """The share of all paths that is done after this one, were all options alike."""
        done, weight = 0.0, 1.0
        for left, count in zip(self._trail.steps, self._trail.counts, strict=False):
            weight /= count
            done += weight * (count - len(left))
        return done + weight

    def store(self, kind: type[T]) -> T:
        """This path's one instance of a class."""
        if kind not in self._stores:
            self._stores[kind] = kind()
        return self._stores[kind]  # type: ignore[no-any-return]

    def unknown(self, hint: str, sort: str = INT, low: Any = -INF, high: Any = INF) -> Term:
        self._count += 1
        return t.apply(f"{hint}#{self._count}", (), sort, low, high)

    # Knowledge

    def resolved(self, x: Formula) -> Formula:
        return self.knowledge.resolved(x) if type(x) is Term else x

    def tidy(self, x: Formula) -> Formula:
        return self.knowledge.tidy(x) if type(x) is Term else x

    def known(self, x: Formula) -> Formula:
        return self.knowledge.known(x) if type(x) is Term else x

    def _learn(self, knowledge: Knowledge | None) -> None:
        if knowledge is None:
            raise Dead
        self.knowledge = knowledge

    def assume(self, condition: Formula) -> None:
        if condition is not True:
            self._learn(self.knowledge.assuming(condition))

    def note(self, fact: Formula) -> None:
        if fact is not True:
            self._learn(None if fact is False else self.knowledge.noting(fact))

    def propagate(self) -> None:
        self._learn(self.knowledge.propagated(True))

    def possible(self, condition: Formula) -> bool:
        """False only if it cannot hold."""
        return self.knowledge.possible(condition)

    def implied(self, condition: Formula) -> bool:
        """True only if it must hold."""
        return not self.knowledge.possible(t.not_(condition))

    def replace(self, x: Term, equal: Formula) -> None:
        self._learn(self.knowledge.fixing(x, equal))

    def simplest(self, x: Formula, thorough: bool = True) -> Formula:
        """`x`, or the one of its two branches that it is known to equal, which then replaces it."""
        if type(x := self.resolved(x)) is Term and x.head == "ite":
            for branch in reversed(x.args[1:]):
                if (self.implied if thorough else self.knowledge.evident)(t.equal(x, branch)):
                    self.replace(x, branch)
                    return self.simplest(branch, thorough)
        return x

    def settled(self, conditions: Sequence[Formula]) -> list[Formula]:
        """Each as True or False, if the hypotheses decide them all."""
        conditions = list(map(self.known, conditions))
        if Term in map(type, conditions) and (answers := self.knowledge.example(conditions)):
            if self.implied(claim := t.all_equal(conditions, answers)):
                self.assume(claim)
                return answers
        return list(conditions)

    # What a computation needs

    def demand(self, condition: Formula, problem: str = "") -> None:
        """It fails unless this holds. Without a `problem`, it fails as Python or numpy would."""
        if condition is not True:
            self._sinks[-1](t.implies(self.guard(), condition), problem)

    @contextmanager
    def demanding(self, sink: Sink) -> Iterator[None]:
        self._sinks.append(sink)
        try:
            yield
        finally:
            self._sinks.pop()

    def reworded(self, usual: str) -> AbstractContextManager[None]:
        """Inside, to fail as numpy would is this problem."""
        outer = self._sinks[-1]
        return self.demanding(lambda condition, problem: outer(condition, problem or usual))

    # Choices

    def choose(self, options: Sequence[T]) -> T:
        if self.frozen and len(options) > 1:
            raise Unsupported("an element's formula would split the proof into cases")
        return options[self._trail.take(len(options))]

    def decide(self, condition: Formula) -> bool:
        if type(condition := self.known(condition)) is not Term:
            return bool(condition)
        for guard in self.guards:
            if guard is condition or t.not_(guard) is condition:
                return guard is condition
        if self._merging:
            answer = self._merging[-1].answer(condition, self.knowledge)
            self.guards.append(condition if answer else t.not_(condition))
            return answer
        return self.split(condition)

    def split(self, condition: Formula) -> bool:
        """As `decide`, but never merged."""
        if type(condition := self.known(condition)) is not Term:
            return bool(condition)

        if not self.possible(condition):
            answer = False
        else:
            answer = not self.possible(t.not_(condition)) or self.choose((True, False))
        self.assume(condition if answer else t.not_(condition))
        return answer

    def concrete(self, x: Formula) -> int:
        """Each value that an integer can have is a path."""
        if type(x := self.resolved(x)) is not Term:
            return int(x)
        if (values := self.knowledge.values_of(x)) is None:
            raise Unsupported("a list's length, or a place in it, depends on a size")
        self._learn(self.knowledge.fixing(x, value := self.choose(values)))
        return value

    # Merging

    def guard(self) -> Formula:
        return t.every(self.guards)

    @contextmanager
    def under(self, condition: Formula) -> Iterator[None]:
        self.guards.append(condition)
        depth = len(self.guards)
        try:
            yield
        finally:
            del self.guards[depth - 1]

    @contextmanager
    def apart(self) -> Iterator[None]:
        """For what is made once, and is then the same whichever way a merged function takes."""
        saved, self.guards, self._merging = (self.guards, self._merging), [], []
        try:
            yield
        finally:
            self.guards, self._merging = saved

    def merged(self, function: Callable[[], T]) -> T:
        """`function` may run several times, so it must change nothing that outlives it."""
        depth, ways, outcomes = len(self.guards), _Ways(), list[list[Any]]()
        self._merging.append(ways)
        try:
            for _ in range(MAX_WAYS):
                try:
                    result: Any = function()
                except Exception as error:
                    if not ways.taken:
                        raise
                    result = error
                if not ways.taken:
                    return result  # type: ignore[no-any-return]
                _join(outcomes, t.every(self.guards[depth:]), result)
                del self.guards[depth:]
                if not ways.advance(self.knowledge):
                    break
            else:
                raise Unsupported("an op's entry has too many cases")
        finally:
            self._merging.pop()
            del self.guards[depth:]
        if len(outcomes) > 1:
            guard = self.guard()
            real = [x for x in outcomes if not self.implied(t.not_(t.and_(guard, x[0])))]
            outcomes = real or outcomes[:1]
        result = next((x for way, x in outcomes[:-1] if self.decide(way)), outcomes[-1][1])
        if isinstance(result, Exception):
            raise result
        return result  # type: ignore[no-any-return]


def _join(outcomes: list[list[Any]], way: Formula, result: Any) -> None:
    for outcome in outcomes:
        try:
            outcome[:] = t.or_(outcome[0], way), either(outcome[0], outcome[1], result)
        except Unmergeable:
            continue
        return
    outcomes.append([way, result])


def either(condition: Formula, a: Any, b: Any) -> Any:
    """One value that is `a` or `b`. Raises Unmergeable."""
    if a is b:
        return a
    if t.is_formula(a) and t.is_formula(b):
        return t.ite(condition, a, b)
    if type(a) is type(b):
        if isinstance(a, list | tuple) and len(a) == len(b):
            items = [either(condition, x, y) for x, y in zip(a, b, strict=True)]
            return a._make(items) if hasattr(a, "_make") else type(a)(items)
        if isinstance(a, slice):
            return slice(*either(condition, *((x.start, x.stop, x.step) for x in (a, b))))
        if isinstance(a, str | float) and a == b:
            return a
    raise Unmergeable


_paths: list[Path] = []


def path() -> Path:
    return _paths[-1]


def explore(function: Callable[[], T]) -> Generator[T]:
    """Its result on each path that is not dead, which is current until the next is asked for."""
    trail, more = _Trail(), True
    while more:
        _paths.append(Path(trail))
        try:
            yield function()
        except Dead:
            pass
        finally:
            _paths.pop()
        more = trail.advance()


Term.decide = lambda condition: path().decide(condition)
Term.concrete = lambda x: path().concrete(x)
