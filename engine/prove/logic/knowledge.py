"""Hypotheses, and what follows from them. Paths that assume the same share all of this work."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, wraps
from typing import Any, TypeVar

from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.solver import HUGE, solver
from rewrite.engine.prove.logic.terms import INF, INT, REAL, Formula, Term

MAX_VALUES = 16  # that a number may take where Python needs it
_LARGE = 1 << 20  # a number that can be this large is taken to have many values
_QUICK = 100_000  # steps for a question whose answer only saves time

F = TypeVar("F", bound=Callable[..., Any])


def _remembered(method: F) -> F:
    @wraps(method)
    def cached(self: Knowledge, x: Formula = True) -> Any:
        key = method, x.serial if type(x) is Term else (x,)
        if key not in self.answers:
            self.answers[key] = method(self, x)
        return self.answers[key]

    return cached  # type: ignore[return-value]


class Knowledge:
    """It never changes: to assume more is to get another. None stands for a contradiction."""

    def __init__(self, earlier: Knowledge | None = None) -> None:
        self._hypotheses: dict[int, Term] = dict(earlier._hypotheses) if earlier else {}
        self._truths: dict[int, bool] = dict(earlier._truths) if earlier else {}
        self._values: dict[int, Formula] = earlier._values if earlier else {}  # of numbers
        # Puts the values of numbers in.
        self.resolved: t.Substitution = earlier.resolved if earlier else t.Substitution({})
        self.answers: dict[Hashable, Any] = {}

    @cached_property
    def tidy(self) -> t.Substitution:
        """As `resolved`, and without the conditions that are known."""
        return t.Substitution(self._values | self._truths)

    def _known(self, x: Formula) -> Formula:
        if type(x := self.resolved(x)) is not Term:
            return x
        if x.serial in self._truths:
            return self._truths[x.serial]
        if x.head not in ("and", "not"):
            return x
        return t.remade(x, [self._known(each) for each in x.args])

    known = _remembered(_known)

    @_remembered
    def assuming(self, condition: Formula) -> Knowledge | None:
        if type(condition := self._known(condition)) is not Term:
            return self if condition else None
        more = Knowledge(self)
        return more if more._assume(condition) else None

    @_remembered
    def noting(self, fact: Formula) -> Knowledge:
        """With what is true on every path, such as the meaning of an unknown."""
        parts = {x.serial: x for x in t.conjuncts(fact) if type(x) is Term}
        if parts.keys() <= self._hypotheses.keys():
            return self
        more = Knowledge(self)
        more._hypotheses |= parts
        more.tidy = self.tidy
        return more

    @_remembered
    def propagated(self, _: Formula) -> Knowledge | None:
        """With what the hypotheses say once the later ones are put into the earlier."""
        more, before = Knowledge(self), -1
        while before < (before := len(more._values)):
            if not all(more._assume(x) for x in more._current() if _may_bind(x)):
                return None
        return more

    def _assume(self, condition: Formula) -> bool:
        if type(condition := self._known(condition)) is not Term:
            return bool(condition)
        if condition.head == "and":
            return all(map(self._assume, condition.args))
        atom = condition.args[0] if condition.head == "not" else condition
        self._truths[atom.serial] = atom is condition
        self._hypotheses[condition.serial] = condition
        if narrower := _narrowed(atom, atom is condition):
            old, new = narrower
            if type(new) is not Term:
                return self._assume(t.make("=", (old, new), t.BOOL))
            self._set(old, new)
            mention = t.make(
                ">=",
                (t.subtract(new, new.low) if new.low != -INF else t.subtract(new.high, new),),
                t.BOOL,
            )
            self._hypotheses[mention.serial] = mention  # which brings the solver its bounds
        if condition.head != "=" or condition.args[0].sort not in (INT, REAL):
            return True
        a, b = condition.args
        if (rest := _remainder(a, b) or _remainder(b, a)) is not None:
            a, b = rest[0], 0
        if a.head == "mod" and t.same(b, 0) and _is_variable(whole := a.args[0]):
            part = a.args[1]
            if not t.names_of(part) & whole.names and not Knowledge(self).possible(part <= 0):
                times = t.apply(f"times #{a.serial}", low=0 if whole.low >= 0 else -INF)
                return self._bind(whole, t.multiply(part, times))
        for one, other in ((b, a), (a, b)):
            if _is_variable(one) and t.sort_of(other) == INT and not one.names & t.names_of(other):
                return self._bind(one, other)
        if type(b) is not Term:
            self._set(a, b)
        return True

    def _set(self, x: Term, value: Formula) -> None:
        self._values = self._values | {x.serial: value}
        self.resolved = t.Substitution(self._values)

    def _bind(self, variable: Term, value: Formula) -> bool:
        self._set(variable, value)
        low = variable.low < -HUGE or self._assume(t.at_least(value, variable.low))
        return bool(
            low and (variable.high > HUGE or self._assume(t.at_least(variable.high, value)))
        )

    def fixing(self, x: Term, value: Formula) -> Knowledge | None:
        """Assuming that `x` is `value`, which also replaces it."""
        key = x.serial, t.key(value)
        if key not in self.answers:
            more = self.assuming(t.equal(x, value))
            if more is not None and not t.same(x := more.resolved(x), more.resolved(value)):
                more = Knowledge(more)
                same = t.make("=", (x, value), t.BOOL)
                more._hypotheses[same.serial] = same
                more._set(x, value)
            self.answers[key] = more
        return self.answers[key]  # type: ignore[no-any-return]

    def _current(self) -> list[Formula]:
        found = []
        for each in self._hypotheses.values():
            lone = each.args[0] if each.head == "=" else None
            if lone is not None and lone.serial in self._values and not _is_variable(lone):
                found.append(t.equal(self.resolved.below(lone), self.resolved(each.args[1])))
            else:
                found.append(self.resolved(each))
        return [part for each in found for part in t.conjuncts(each) if part is not True]

    @cached_property
    def hypotheses(self) -> list[Formula]:
        return self._current()

    @property
    def as_assumed(self) -> list[Formula]:
        """The hypotheses, with the unknowns that have since been replaced."""
        return list(self._hypotheses.values())

    def around(self, *formulas: Formula) -> list[Formula]:
        """These, and then the hypotheses that bear on them."""
        found, left = [self.resolved(each) for each in formulas], self.hypotheses
        names = set().union(*map(t.names_of, found))
        while near := [x for x in left if x is False or not names.isdisjoint(x.names)]:
            left = [x for x in left if x is not False and names.isdisjoint(x.names)]
            found += near
            names.update(*map(t.names_of, near))
        return found

    def within(self, x: Formula) -> list[Formula]:
        """`x`, and the hypotheses that speak of nothing else."""
        names = t.names_of(x := self.resolved(x))
        return [x, *(each for each in self.hypotheses if t.names_of(each) <= names)]

    @_remembered
    def possible(self, condition: Formula) -> bool:
        """False only if it cannot hold."""
        if type(condition := self._known(condition)) is not Term:
            return bool(condition)
        if len(claims := t.pieces(t.not_(condition))) > 1:
            return any(self.possible(t.not_(claim)) for claim in claims)
        questions = self.within(condition), self.around(condition)
        return all(solver().check(each, _QUICK) is not False for each in questions)

    @_remembered
    def evident(self, claim: Formula) -> bool:
        """True only if it follows from the hypotheses that speak of nothing else."""
        if type(claim := self._known(claim)) is not Term:
            return bool(claim)
        return solver().check(self.within(t.not_(claim)), _QUICK) is False

    def example(self, formulas: Sequence[Formula]) -> list[Formula] | None:
        """Values that they may have together."""
        found = solver().solve(self.around(*formulas)[len(formulas) :], formulas, _QUICK)
        return found or None

    @_remembered
    def values_of(self, x: Term) -> list[int] | None:
        """All that an integer can have, and perhaps more. None if they are too many."""
        few = list(range(x.low, x.high + 1)) if x.high - x.low < MAX_VALUES else None
        if few and _is_variable(x):
            own = [t.Substitution({x.serial: n}) for n in few]
            return [n for n, put in zip(few, own, strict=True) if all(map(put, self.within(x)[1:]))]
        if not few and solver().check(self.around(t.at_least(x, _LARGE)), _QUICK):
            return None
        for context in (self.within(x)[1:], self.around(x)[1:]):
            found: list[int] = []
            while len(found) <= MAX_VALUES and (
                answer := solver().solve([*context, *(x != n for n in found)], [x])
            ):
                found += answer
            if answer is False:
                return sorted(found)
        return few


def _is_variable(x: Formula) -> bool:
    return type(x) is Term and x.head == "apply" and not x.args and x.sort == INT


def _remainder(whole: Formula, other: Formula) -> tuple[Term] | None:
    """What is 0 if the two are equal, where `other` is `whole // part * part`."""
    if _is_variable(whole) and len(parts := list(t.polynomial(other).values())) == 1:
        for each in t.factors_of(parts[0][0]):
            if each.head == "div" and each.args[0] is whole:
                if t.same(other, t.multiply(each, each.args[1])):
                    return (t.modulo(*each.args),)
    return None


def _narrowed(atom: Term, holds: bool) -> tuple[Term, Formula] | None:
    """If it bounds one unknown: that, and the same unknown with the bound."""
    if atom.head == "=" and not holds and t.same(atom.args[1], atom.args[0].low):
        gap, holds = t.subtract(atom.args[0], atom.args[1] + 1), True
    elif atom.head == ">=":
        gap = atom.args[0]
    else:
        return None
    parts = t.polynomial(gap)
    edge = -parts.pop(-1, (1, 0))[1]
    (x, factor), *others = parts.values()
    if others or factor != 1 or gap.sort != INT or x.head != "apply" or Term in map(type, x.args):
        return None
    low, high = (max(edge, x.low), x.high) if holds else (x.low, min(edge - 1, x.high))
    if (low, high) == (x.low, x.high) or low > high:
        return None
    return x, low if low == high else t.apply(x.data[0], x.args, INT, low, high)


def _may_bind(x: Formula) -> bool:
    return x is False or x.head != "not" or x.args[0].head == "and"


NOTHING = Knowledge()
