"""Lists of a known length whose items, and the positions that are asked for, are terms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, combinations, pairwise
from typing import Any

from rewrite.engine.prove.lazy.dtypes import Arithmetic
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unmergeable, either, path
from rewrite.engine.prove.logic.terms import INT, Formula, Term

MAX_RANK = 6


@dataclass(eq=False)
class Dims:
    """A shape whose rank stays open until something depends on it.

    Its sizes are the last `rank` of `slots`, and the slots before them are 1. That is how
    broadcasting sees a shape, so elementwise ops never need the rank.
    """

    slots: tuple[Formula, ...]
    rank: Formula
    count: Formula = None  # of its elements, where that is simpler than the product of its sizes

    @staticmethod
    def of(sizes: Dims | Iterable[Formula]) -> Dims:
        if type(sizes) is Vector and sizes.is_open():
            return Dims(tuple(map(sizes.from_end, reversed(range(MAX_RANK)))), sizes.length)
        return sizes if isinstance(sizes, Dims) else Dims(slots := tuple(sizes), len(slots))

    @staticmethod
    def unknown(name: str) -> Dims:
        slots, rank, ones = _unknown_shape(name)
        path().note(ones)
        return Dims(slots, rank)

    def sizes(self) -> tuple[Formula, ...]:
        here = path()
        if not t.same(self.rank, len(self.slots)):
            spare = len(self.slots) - here.concrete(self.rank)
            if spare < 0:
                here.assume(False)
            here.assume(t.every(t.equal(size, 1) for size in self.slots[:spare]))
            self.slots, self.rank = self.slots[spare:], len(self.slots) - spare
        return tuple(map(here.resolved, self.slots))

    def padded(self, count: int) -> list[Formula]:
        return [1] * (count - len(self.slots)) + list(map(path().resolved, self.slots))

    def columns(self, other: Dims) -> Iterator[tuple[Formula, Formula]]:
        count = max(len(self.slots), len(other.slots))
        return zip(self.padded(count), other.padded(count), strict=True)

    def equals(self, other: Dims) -> Formula:
        if (ranks := path().known(t.equal(self.rank, other.rank))) is False:
            return False
        return t.every([ranks, *(t.equal(a, b) for a, b in self.columns(other))])

    def fits(self, whole: Dims) -> Formula:
        """Whether broadcasting it against `whole` leaves that as it is."""
        each = (t.or_(t.equal(a, 1), t.equal(a, b)) for a, b in self.columns(whole))
        return t.every([t.at_least(whole.rank, self.rank), *each])

    def is_single(self) -> Formula:
        return t.every(t.equal(size, 1) for size in self.slots)

    def holds(self, index: Sequence[Formula]) -> Formula:
        pairs = zip(reversed(index), reversed(self.slots), strict=False)
        return t.every(t.within(i, size) for i, size in pairs)

    def __eq__(self, other: object) -> Formula:
        return self.equals(Dims.of(other)) if isinstance(other, Dims | tuple) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.sizes())

    def __len__(self) -> int:
        return len(self.sizes())

    def __iter__(self) -> Iterator[Formula]:
        return iter(self.sizes())

    def __getitem__(self, at: Any) -> Any:
        """A branch that may not be taken leaves the rank open."""
        if type(at) is int and at >= 0 and path().guards and self.is_open():
            path().demand(t.less(at, self.rank))
            return item(self.padded(0), t.add(len(self.slots) + at, t.scaled(self.rank, -1)))
        return item(self.sizes(), at)

    def is_open(self) -> bool:
        return type(path().resolved(self.rank)) is Term

    def last(self, count: Formula) -> Dims:
        """`sizes[-count:]`, which for a count of 0 is all."""
        whole, ends = t.equal(count, 0), enumerate(reversed(self.slots))
        slots = [t.ite(t.or_(whole, t.less(n, count)), size, 1) for n, size in ends]
        return Dims(tuple(slots[::-1]), t.ite(whole, self.rank, t.minimum(count, self.rank)))


@dataclass(eq=False)
class Vector:
    """A list whose length stays open until its items are asked for."""

    length: Formula
    read: Callable[[int], Formula]
    short: bool = False  # whether the length is known to be at most MAX_RANK

    def is_open(self) -> bool:
        """Whether it can stand for a shape with no path for each length."""
        if type(path().resolved(self.length)) is not Term:
            return False
        return self.short or path().implied(t.at_least(MAX_RANK, self.length))

    def from_end(self, place: int) -> Formula:
        """The item that many before the last, or 1 where there is none."""
        found: Formula = 1
        for n in range(MAX_RANK - place):
            found = t.ite(t.equal(self.length, n + place + 1), self.read(n), found)
        return found

    def __len__(self) -> int:
        return path().concrete(self.length)

    def __iter__(self) -> Iterator[Formula]:
        return iter([path().resolved(self.read(n)) for n in range(len(self))])

    def __getitem__(self, at: Any) -> Any:
        return item(list(self), at)


@cache
def _unknown_shape(name: str) -> tuple[tuple[Formula, ...], Formula, Formula]:
    rank = t.apply(f"{name}: rank", (), INT, 0, MAX_RANK)
    slots = [t.apply(f"{name}: size {-n}", (), INT, 0, 2**63 - 1) for n in range(MAX_RANK, 0, -1)]
    ones = (t.or_(t.less(n, rank), t.equal(size, 1)) for n, size in enumerate(reversed(slots)))
    return tuple(slots), rank, t.every(ones)


def stretched(a: Formula, b: Formula, problem: str = "") -> Formula:
    """The size that two broadcast to."""
    path().demand(t.or_(t.equal(a, b), t.equal(a, 1), t.equal(b, 1)), problem)
    if t.same(b, 1) or (type(b) is not Term and type(a) is Term):
        return a if t.same(b, 1) else b
    size = t.ite(t.equal(a, 1), b, a)
    return path().simplest(size, thorough=False) if path().store(Arithmetic).simplifies else size


def broadcast(*shapes: Dims | Iterable[Formula], problem: str = "") -> Dims:
    found, *others = map(Dims.of, shapes or [()])
    for other in others:
        slots = tuple(stretched(a, b, problem) for a, b in found.columns(other))
        found = Dims(slots, path().resolved(t.maximum(found.rank, other.rank)))
    return found


def item(items: Sequence[Any], at: Any) -> Any:
    """`items[at]`"""
    if type(at) is not Term or type(at := path().resolved(at)) is not Term or not items:
        return items[at]
    count = len(items)
    path().demand(t.and_(t.at_least(at, -count), t.less(at, count)))
    found = items[-1]
    if type(found) is Term and found.head == "ite":
        if found.args[0] is is_place(at, count - 1, count):
            found = found.args[1]
    try:
        for place in reversed(range(count - 1)):
            found = either(is_place(at, place, count), items[place], found)
    except Unmergeable:
        return items[path().concrete(t.modulo(at, count))]
    return found


def is_place(at: Formula, place: int, count: int) -> Formula:
    """Whether `at`, which may count from the end, is `place`."""
    if t.bounds(at)[0] >= 0 or path().known(t.less(at, 0)) is False:
        return t.equal(at, place)
    return t.or_(t.equal(at, place), t.equal(at, place - count))


def with_item(items: Sequence[Formula], at: Formula, new: Formula) -> list[Formula]:
    if type(at := path().resolved(at)) is Term:
        with suppress(Unmergeable):
            return [either(is_place(at, n, len(items)), new, old) for n, old in enumerate(items)]
    at = path().concrete(at)
    return [new if at in (n, n - len(items)) else old for n, old in enumerate(items)]


def elements_in(sizes: Iterable[Formula]) -> Formula:
    """Their product, which needs no rank."""
    if type(sizes) is not Dims:
        return t.product(sizes)
    return t.product(sizes.padded(0)) if sizes.count is None else path().resolved(sizes.count)


def position(found: Sequence[Formula]) -> Formula:
    """Of the first that is true."""
    path().demand(t.some(found))
    place: Formula = len(found) - 1
    for n in reversed(range(len(found) - 1)):
        place = t.ite(found[n], n, place)
    return place


def kept(
    items: Sequence[Any], conditions: Sequence[Formula], count: int | None = None
) -> list[Any]:
    """Those whose conditions hold. Each number of them is a path."""
    here = path()
    pairs = [
        (x, c) for x, c in zip(items, map(here.known, conditions), strict=True) if c is not False
    ]
    if not all(t.is_formula(x) for x, _ in pairs):
        return [x for x, condition in pairs if here.split(condition)]
    *places, last = accumulate((t.number(c) for _, c in pairs), t.add, initial=0)
    result = []
    for wanted in range(here.concrete(last) if count is None else count):
        found = pairs[-1][0]
        for (each, condition), place in reversed(list(zip(pairs, places, strict=True))[:-1]):
            found = t.ite(t.and_(condition, t.equal(place, wanted)), each, found)
        result.append(found)
    return result


def distinct(items: Sequence[Formula]) -> Formula:
    lows, highs = zip(*map(t.bounds, items), strict=True) if items else ([0], [0])
    if all(t.sort_of(x) == INT for x in items) and len(items) > max(highs) - min(lows) + 1:
        return False
    return t.every(t.not_(t.equal(a, b)) for a, b in combinations(items, 2))


def _unknowns(what: str, items: Sequence[Formula], low: Any, high: Any) -> list[Formula]:
    return [
        t.apply(f"{what} {n} of {t.keys(items)}", (), INT, low, high) for n in range(len(items))
    ]


def _cover(first: Sequence[Formula], second: Sequence[Formula]) -> Formula:
    return t.every(t.some(t.equal(a, b) for b in second) for a in first)


def ascending(items: Iterable[Formula]) -> list[Formula]:
    """`sorted`, of integers. How often an item repeats is left unknown."""
    items = list(map(path().resolved, items))
    if len(items) < 2 or Term not in map(type, items):
        return sorted(items)
    if path().implied(is_shuffle(items)):
        return list(range(len(items)))
    lows, highs = zip(*map(t.bounds, items), strict=True)
    result = _unknowns("item", items, min(lows), max(highs))
    strictly = t.every(t.less(a, b) for a, b in pairwise(result))
    path().note(t.every(t.at_least(b, a) for a, b in pairwise(result)))
    path().note(t.and_(_cover(items, result), _cover(result, items)))
    path().note(t.equal(distinct(items), strictly))
    return result


def order(items: Iterable[Formula]) -> list[Formula]:
    """`argsort`, of integers. The order of equal items is left unknown."""
    items = list(map(path().resolved, items))
    count = len(items)
    if count < 2 or Term not in map(type, items):
        return sorted(range(count), key=lambda n: 0 if count < 2 else items[n])
    result = _unknowns("place", items, 0, count - 1)
    path().note(t.and_(distinct(result), _cover(range(count), result)))
    shuffles = path().implied(is_shuffle(items))
    for place, value in zip(result, range(count) if shuffles else ascending(items), strict=True):
        for n, each in enumerate(items):
            link = t.equal if shuffles else t.implies
            path().note(link(t.equal(place, n), t.equal(each, value)))
    return result


def is_shuffle(items: Sequence[Formula]) -> Formula:
    """Whether they are 0 to n - 1, in some order."""
    return t.every([distinct(items), *(t.within(each, len(items)) for each in items)])


@dataclass(eq=False)
class Sorted:
    """`sorted(items)`, which is far simpler to compare with a range than to compute."""

    items: list[Formula]

    def equals(self, other: Sequence[Formula]) -> Formula:
        if len(other) != len(self.items):
            return False
        if t.keys(other) == t.keys(range(len(other))):
            claim = is_shuffle(self.items)
            if not any(map(t.branches, self.items)):  # the solver is slow to find this itself
                path().note(t.implies(claim, _cover(other, self.items)))
            return claim
        if t.keys(other) == t.keys(self.items) and not path().implied(is_shuffle(other)):
            return t.every(t.at_least(b, a) for a, b in pairwise(other))
        return t.all_equal(self, other)

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Formula]:
        return iter(ascending(self.items))

    def __getitem__(self, at: Any) -> Any:
        return item(list(self), at)
