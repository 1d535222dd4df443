"""Shows that formulas hold on a path, and that two elements are equal.

The solver never sees a sum. Sums over the same ranges are joined and compared term by term, and
what is not linear in them is matched up part by part, from the inside out.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from rewrite.engine.prove.graph import graph
from rewrite.engine.prove.lazy import elements
from rewrite.engine.prove.lazy.reductions import Fold, Reductions
from rewrite.engine.prove.logic import floats, small
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import path
from rewrite.engine.prove.logic.solver import solver
from rewrite.engine.prove.logic.terms import BOOL, INT, REAL, Formula, Term

_GUESS = 200_000  # steps for matching up two parts, which may well differ
_MOST_CASES = 4  # conditions, one after another
_BEYOND_ROUGH = ("*", "div", "mod", "digits", "fp")


@dataclass
class Prover:
    given: tuple[Formula, ...] = ()  # that the indices of enclosing sums are in range
    depth: int = 0
    guessing: bool = False
    hasty: bool = False  # only the rough solver is asked
    failures: list[tuple[Formula, ...]] = field(default_factory=list)  # that may hold together
    gave_up: list[bool] = field(default_factory=list)
    _parts: dict[Hashable, list[Term]] = field(default_factory=dict)
    _matched: dict[int, Formula] = field(default_factory=dict)

    def holds(self, claim: Formula) -> bool:
        here = path()
        if (claim := here.known(here.tidy(claim))) is True:
            return True
        if self.has_folds(claim) and (claim := self._matched_up(claim)) is True:
            return True
        here.store(Reductions).apply_claims()
        return all(map(self._solved, t.pieces(claim)))

    def _solved(self, claim: Formula) -> bool:
        knowledge, steps = path().knowledge, _GUESS if self.guessing else 0
        if t.branches(claim):
            if solver().check(knowledge.within(t.not_(claim)), steps) is False:
                return True
        modelled = (corner.condition for corner in graph().corners)
        against = (t.not_(claim), *self.given, *modelled)
        question = knowledge.around(*against)
        answer = solver().check(question, steps)
        if answer is None and not self.guessing:
            answer = small.by_values(question, solver().check)
        if (
            answer is not False
            and not self.hasty
            and is_thorough(question)
            and (not self.guessing or (_has_reals(claim) and graph().precision.real))
        ):
            if any(x.head in _BEYOND_ROUGH or x.sort == REAL for x in t.subterms(*question)):
                rough = "reshapes" in graph().loose  # it may well fail, and is then tried again
                answer = solver(exact=True).check(question, _GUESS if rough else steps)
        if answer is not False and not self.guessing:
            self.failures.append(against)
            self.gave_up.append(answer is None)
        return answer is False

    def meet(self, x: Formula) -> None:
        """What is known of its parts will then serve for those that equal them."""
        self._matched_up(path().tidy(x))

    def alike(self, a: Formula, b: Formula) -> bool:
        """As the contract `exact` has it."""
        a, b = path().tidy(a), path().tidy(b)
        if t.same(a, b):
            return True
        if floats.is_float(a):
            return self.holds(floats.alike(self._matched_up(a), self._matched_up(b)))
        return self.equal(a, b)

    def equal(self, a: Formula, b: Formula) -> bool:
        if t.same(a := path().tidy(a), b := path().tidy(b)):
            return True
        if t.sort_of(a) not in (INT, REAL) or t.sort_of(b) not in (INT, REAL):
            return self.holds(t.equal(self._matched_up(a), self._matched_up(b)))
        if (
            type(a) is type(b) is Term
            and a.head == b.head == "apply"
            and a.data == b.data
            and a.args
        ):
            if replace(self, failures=[], gave_up=[])._same_part(a, b):
                return True
        gap = self._opened(t.subtract(a, b))
        if any(self._sum_in(monomial) is not None for monomial, _ in t.polynomial(gap).values()):
            groups: dict[Hashable, tuple[list[Formula], list[Formula]]] = {}
            for indices, ranges, term in self._spelt_out(gap, {}):
                groups.setdefault(frozenset(indices), (ranges, []))[1].append(term)
            return all(self._inside(ranges)._is_zero(t.total(x)) for ranges, x in groups.values())
        return self._is_zero(gap)

    def _is_zero(self, gap: Formula) -> bool:
        if _has_reals(gap) or self.has_folds(gap) or _is_nested(gap):
            gap = self._matched_up(path().tidy(gap))
        return self._by_cases(gap, _MOST_CASES)

    def _by_cases(self, gap: Formula, depth: int) -> bool:
        """The rough solver cannot multiply out a choice between elements, so that is done here."""
        products = (x.args for x, _ in t.polynomial(gap).values() if len(t.factors_of(x)) > 1)
        choices = (x for factors in products for x in factors if x.head == "ite")
        choice = next((x.args[0] for x in choices if not _is_index(x) or self.depth), None)
        if choice is None or not depth:
            return self.holds(t.equal(gap, 0))
        return replace(self, guessing=True, hasty=True).holds(t.equal(gap, 0)) or all(
            replace(self, given=(*self.given, way))._by_cases(
                t.Substitution({choice.serial: way is choice})(gap), depth - 1
            )
            for way in (choice, t.not_(choice))
        )

    def _inside(self, ranges: Sequence[Formula]) -> Prover:
        parts = {head: list(each) for head, each in self._parts.items()}
        given = (*self.given, *ranges)
        return replace(
            self, given=given, depth=self.depth + 1, _parts=parts, _matched=dict(self._matched)
        )

    # Sums

    def _fold(self, x: Formula) -> Fold | None:
        named = type(x) is Term and x.head == "apply"
        return path().store(Reductions).folds.get(x.data[0]) if named else None

    def has_folds(self, x: Formula) -> bool:
        return not t.names_of(x).isdisjoint(path().store(Reductions).folds)

    def _height(self, x: Formula) -> int:
        """How deep its folds nest. Only parts of one height are compared, so that this ends."""
        folds = path().store(Reductions).folds
        inner = (folds[name] for name in sorted(t.names_of(x)) if name in folds)
        return max((1 + self._height(fold.sample) for fold in inner), default=0)

    def _sum_in(self, monomial: Formula) -> Term | None:
        """The one sum that it is a multiple of."""
        sums = [x for x in t.factors_of(monomial) if (fold := self._fold(x)) and fold.join == "add"]
        return sums[0] if len(sums) == 1 else None

    def _opened(self, x: Formula) -> Formula:
        """A sum that counts only under a condition becomes that sum, times 1 or 0."""
        if not self.has_folds(x):
            return x
        parts = []
        for monomial, weight in t.polynomial(x).values():
            factors = list(t.factors_of(monomial))
            for at, each in enumerate(factors):
                if each.head == "ite" and t.same(each.args[2], 0) and self._fold(each.args[1]):
                    factors[at] = t.multiply(t.number(each.args[0]), each.args[1])
            parts.append((t.product(factors), weight))
        return t.linear(parts)

    def _spelt_out(
        self, x: Formula, indices: dict[str, Formula]
    ) -> Iterator[tuple[list[str], list[Formula], Formula]]:
        """The terms of `x`, each with the indices that it is summed over, and their ranges."""
        for monomial, factor in t.polynomial(x).values():
            if (found := self._sum_in(monomial)) is None:
                yield list(indices), list(indices.values()), t.scaled(monomial, factor)
                continue
            others = t.monomial(each for each in t.factors_of(monomial) if each is not found)
            inner = dict(indices)
            body = self._opened(self._body(found, inner))
            yield from self._spelt_out(t.multiply(t.scaled(others, factor), body), inner)

    def _body(self, folded: Term, indices: dict[str, Formula]) -> Formula:
        """At indices that are named after their ranges, which sums over the same ones share."""
        fold, place = self._fold(folded), []
        assert fold is not None
        for axis, extent in enumerate(map(path().tidy, fold.extents)):
            flat: Formula = 0
            for size in map(self._size, self._digits(fold, axis, extent)):
                if not t.same(size, 1):
                    stem = f"index {self.depth} below {t.key(size)}"
                    name = f"{stem} {sum(each.startswith(stem + ' ') for each in indices)}"
                    index = t.apply(name, (), INT, 0)
                    indices[name], flat = t.less(index, size), t.digits(flat, size, index)
            place.append(flat)
        return path().tidy(fold.body(place))

    def _digits(self, fold: Fold, axis: int, extent: Formula) -> list[Formula]:
        """The factors of an extent, in the order in which the body takes its index apart."""
        left, found = list(t.factors_of(extent)), list[Formula]()
        if len(left) < 2 or any(t.bounds(size)[0] < 0 for size in left):
            return [extent]
        index = fold.place[axis]
        parts = [x for x in t.subterms(path().tidy(fold.sample)) if x.head == "mod"]
        while bases := [
            n
            for x in parts
            for n, size in enumerate(left)
            if x.args[0] is index and x.args[1] is size
        ]:
            found.insert(0, left.pop(bases[0]))
            index = t.floor_divide(index, found[0])
        return [*left, *found]

    def _size(self, size: Formula) -> Formula:
        """The first of the extents so far that is known to equal this one."""
        known = path().store(_Extents)
        if not any(t.same(size, other) for other in known):
            for other in known:
                # Hypotheses that make two unknowns equal have replaced one by the other.
                plain = all(type(x) is not Term or x.head == "apply" for x in (size, other))
                if type(size) is Term and not plain and path().implied(t.equal(size, other)):
                    return other
            known.append(size)
        return size

    # Matching up

    def _matched_up(self, x: Formula) -> Formula:
        """`x`, in which each part that equals an earlier one is replaced by that."""
        if type(x) is not Term:
            return x
        if x.serial not in self._matched:
            found = x
            if self._fold(x) or (x.head == "apply" and x.args):
                found = self._first_like(x)
            elif x.args and not _is_index(x):
                found = t.remade(x, [self._matched_up(each) for each in x.args])
                if (
                    x.head in (">=", "mod", "to_int")
                    and type(found) is Term
                    and self.has_folds(found)
                ):
                    found = self._first_like(found)
            self._matched[x.serial] = found
        return self._matched[x.serial]

    def _first_like(self, x: Term) -> Formula:
        fold = self._fold(x)
        if not fold and not all(map(_is_index, x.args)):
            self._matched_up(t.make("all", x.args, BOOL))
        kind = (fold.join, x.sort) if fold else (x.head, x.data, x.sort)
        others = self._parts.setdefault((kind, self._height(x)), [])
        for other in others:
            if other is x or replace(self, guessing=True)._same_part(x, other):
                if other is not x:
                    path().note(t.implies(t.every(self.given), t.equal(x, other)))
                return other
        others.append(x)
        if fold and fold.join == "add" and x.sort == REAL:
            some = t.every(t.less(0, n) for n in fold.extents)
            if path().known(some) is not True:
                path().note(t.or_(some, t.equal(x, 0)))
            if elements.is_call(fold.sample, "exp"):
                path().note(t.implies(some, t.less(0, x)))
            elif "power" in t.names_of(fold.sample):
                if replace(self, guessing=True)._solved(t.at_least(fold.sample, 0)):
                    path().note(t.at_least(x, 0))
        return x

    def _same_part(self, a: Term, b: Term) -> bool:
        if (fold := self._fold(a)) is None:
            if all(map(_is_index, (*a.args, *b.args))):
                return self.holds(t.all_equal(a.args, b.args))
            return all(self.equal(*pair) for pair in zip(a.args, b.args, strict=True))
        ours: dict[str, Formula] = {}
        theirs: dict[str, Formula] = {}
        bodies = self._body(a, ours), self._body(b, theirs)
        if ours.keys() == theirs.keys():
            return self._inside(list(ours.values())).equal(*bodies)
        return fold.join == "add" and self.equal(a, b)


def is_thorough(question: Sequence[Formula]) -> bool:
    """Floats are slow to solve exactly, and that is wasted while their ops are left unknown."""
    whole = graph()
    parts = list(t.subterms(*question))
    hasty = "formulas" in whole.loose and any(map(floats.is_float, parts))
    return whole.precision.thorough and not hasty and not any(map(floats.is_conversion, parts))


class _Extents(list[Formula]):
    def __init__(self) -> None:
        super().__init__([1])


@t.remembered
def _has_reals(x: Formula) -> bool:
    return type(x) is Term and (x.sort not in (INT, BOOL) or any(map(_has_reals, x.args)))


def _is_index(x: Formula) -> bool:
    """Whether it has no element of data in it, as far as can be seen."""
    return not _has_reals(x) and not any(
        name.startswith(("(", "add#", "multiply#", "maximum#", "minimum#"))
        for name in t.names_of(x)
    )


def _is_nested(x: Formula) -> bool:
    return not _is_index(x)
