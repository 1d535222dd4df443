"""Formulas over booleans, integers and reals. Equal ones are one object.

A constant is a plain `bool`, `int` or `Fraction`. Sums and products are kept as sorted polynomials,
so most identities hold before the solver sees them. Compare terms with `same`: `==` makes a term.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import reduce, wraps
from typing import Any, ClassVar, TypeAlias, TypeVar

BOOL, INT, REAL = "Bool", "Int", "Real"
INF = math.inf
_FEW_BRANCHES = 8
_MOST_PRODUCTS = 24  # a product of sums of integers with more is not multiplied out

Formula: TypeAlias = Any  # a Term or a constant
Polynomial: TypeAlias = dict[int, tuple[Formula, Any]]  # monomials and factors, by serial
F = TypeVar("F", bound=Callable[..., Any])


class Term:
    """`low` and `high` bound a number. Python's `if` on a term splits the proof into cases."""

    __slots__ = ("args", "data", "head", "high", "low", "names", "serial", "sort")
    __array_ufunc__ = None

    decide: ClassVar[Callable[[Formula], bool]]  # `paths` supplies these two
    concrete: ClassVar[Callable[[Formula], int]]

    __add__: ClassVar[Callable[[Term, Formula], Formula]]  # it and its like are set below

    head: str
    args: tuple[Formula, ...]
    data: Any
    sort: str
    serial: int
    low: Any
    high: Any
    names: frozenset[str]  # of its unknowns and functions

    def __repr__(self) -> str:
        name = self.data[0] if self.head == "apply" else f"{self.head}{self.data or ''}"
        return f"{name}({', '.join(map(repr, self.args))})" if self.args else str(name)

    def __bool__(self) -> bool:
        return Term.decide(truth(self))

    def __index__(self) -> int:
        return Term.concrete(number(self))

    def __hash__(self) -> int:
        return hash(self.__index__())

    def bit_count(self) -> int:
        return self.__index__().bit_count()

    def __neg__(self) -> Formula:
        return scaled(number(self), -1)

    def __abs__(self) -> Formula:
        if type(found := ite(at_least(self, 0), self, -self)) is Term:
            found.low = max(found.low, 0)
        return found

    def __eq__(self, other: object) -> Formula:
        return equal(self, other) if is_formula(other) else NotImplemented

    def __ne__(self, other: object) -> Formula:
        return not_(equal(self, other)) if is_formula(other) else NotImplemented

    def __pow__(self, power: int) -> Formula:
        return product([self] * power) if type(power) is int and power >= 0 else NotImplemented


_TERMS: dict[Hashable, Term] = {}
# How to make a term of each head from other arguments.
REMAKE: dict[str, Callable[[Term, Sequence[Formula]], Formula]] = {}


def is_formula(x: object) -> bool:
    return type(x) in (Term, int, bool, Fraction)


def key(x: Formula) -> Hashable:
    return x.serial if type(x) is Term else (x,)


def keys(formulas: Iterable[Formula]) -> tuple[Hashable, ...]:
    return tuple([x.serial if type(x) is Term else (x,) for x in formulas])


def same(a: Formula, b: Formula) -> bool:
    """Whether two formulas are written alike."""
    return a is b or (type(a) is not Term and type(b) is not Term and a == b)


def sort_of(x: Formula) -> str:
    return x.sort if type(x) is Term else {bool: BOOL, int: INT}.get(type(x), REAL)


def bounds(x: Formula) -> tuple[Any, Any]:
    return (x.low, x.high) if type(x) is Term else (x, x)


def names_of(x: Formula) -> frozenset[str]:
    return x.names if type(x) is Term else frozenset()


def make(
    head: str,
    args: Sequence[Formula],
    sort: str,
    data: Hashable = None,
    low: Any = -INF,
    high: Any = INF,
) -> Term:
    identity = head, data, sort, keys(args)
    if (term := _TERMS.get(identity)) is None:
        term = Term()
        term.head, term.args, term.data, term.sort = head, tuple(args), data, sort
        term.serial, term.low, term.high = len(_TERMS), low, high
        term.names = frozenset([data[0]] if head == "apply" else ()).union(  # type: ignore[index]
            *(each.names for each in args if type(each) is Term)
        )
        _TERMS[identity] = term
    return term


def remembered(function: F) -> F:
    """For a function of formulas alone."""
    results: dict[Hashable, Any] = {}

    @wraps(function)
    def cached(*args: Formula) -> Any:
        identity: Any = tuple([x.serial if type(x) is Term else (x, type(x)) for x in args])
        try:
            return results[identity]
        except KeyError:
            pass
        found = results[identity] = function(*args)
        return found

    return cached  # type: ignore[return-value]


def apply(
    name: str, args: Sequence[Formula] = (), sort: str = INT, low: Any = -INF, high: Any = INF
) -> Term:
    """An unknown, or a function of which only its bounds are known."""
    return make("apply", args, sort, (name, low, high, tuple(map(sort_of, args))), low, high)


def real_function(name: str, *args: Formula, low: Any = -INF) -> Term:
    return make("apply", args, REAL, (name, low, INF, (REAL,) * len(args)), low)


# Logic


def truth(x: Formula) -> Formula:
    return x if sort_of(x) == BOOL else not_(equal(x, 0))


def number(x: Formula) -> Formula:
    return ite(x, 1, 0) if sort_of(x) == BOOL else x


def not_(x: Formula) -> Formula:
    if type(x) is not Term:
        return not x
    return x.args[0] if x.head == "not" else make("not", (x,), BOOL)


def conjuncts(x: Formula) -> tuple[Formula, ...]:
    return x.args if type(x) is Term and x.head == "and" else (x,)


def every(parts: Iterable[Formula]) -> Formula:
    found: dict[int, Term] = {}
    for part in parts:
        if type(part) is Term:
            found.update((each.serial, each) for each in conjuncts(part))
        elif not part:
            return False
    if any(x.head == "not" and x.args[0].serial in found for x in found.values()):
        return False
    args = [found[serial] for serial in sorted(found)]
    return make("and", args, BOOL) if len(args) > 1 else args[0] if args else True


def some(parts: Iterable[Formula]) -> Formula:
    return not_(every(map(not_, parts)))


@remembered
def and_(*parts: Formula) -> Formula:
    return every(parts)


@remembered
def or_(*parts: Formula) -> Formula:
    return some(parts)


@remembered
def implies(condition: Formula, consequence: Formula) -> Formula:
    return not_(every([condition, not_(consequence)]))


def ite(condition: Formula, a: Formula, b: Formula) -> Formula:
    if type(condition) is not Term:
        return a if condition else b
    return _ite(condition, a, b)


@remembered
def _ite(condition: Term, a: Formula, b: Formula) -> Formula:
    if condition.head == "not":
        condition, a, b = condition.args[0], b, a
    if type(a) is Term and a.head == "ite" and a.args[0] is condition:
        a = a.args[1]
    if type(b) is Term and b.head == "ite" and b.args[0] is condition:
        b = b.args[2]
    if same(a, b):
        return a
    if condition.head == "=" and sort_of(a) == sort_of(b) == condition.args[0].sort == INT:
        gap, other = subtract(*condition.args), subtract(a, b)
        if same(gap, other) or same(gap, scaled(other, -1)):
            return b
    sorts = {sort_of(a), sort_of(b)}
    if sorts == {BOOL}:
        a, b = True if a is condition else a, False if b is condition else b
        if type(a) is not Term or type(b) is not Term:
            if type(a) is Term:
                return or_(not_(condition), a) if b else and_(condition, a)
            return or_(condition, b) if a else and_(not_(condition), b)
    elif BOOL in sorts:
        return ite(condition, number(a), number(b))
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    sort = REAL if REAL in sorts else sorts.pop()
    return make("ite", (condition, a, b), sort, None, min(a_low, b_low), max(a_high, b_high))


# Arithmetic


def _plain(x: Any) -> Any:
    return int(x) if type(x) is not int and x.denominator == 1 else x


def polynomial(x: Formula) -> Polynomial:
    """The constant is under -1, with the monomial 1."""
    if type(x) is not Term:
        return {-1: (1, _plain(x))} if x else {}
    if x.head != "+":
        x = number(x)
        return {x.serial: (x, 1)}
    found = {m.serial: (m, factor) for m, factor in zip(x.args, x.data[1], strict=True)}
    return found | {-1: (1, x.data[0])} if x.data[0] else found


def linear(parts: Iterable[tuple[Formula, Any]]) -> Formula:
    """The sum of formulas, each times a constant."""
    total: Polynomial = {}
    for part, weight in parts:
        for serial, (monomial, factor) in polynomial(part).items():
            total[serial] = monomial, total.get(serial, (0, 0))[1] + factor * weight
    low = high = constant = _plain(total.pop(-1, (1, 0))[1])
    pairs = [(total[s][0], _plain(total[s][1])) for s in sorted(total) if total[s][1]]
    if not pairs:
        return constant
    args, factors = zip(*pairs, strict=True)
    if factors == (1,) and not constant:
        return args[0]
    if any(x.sort == REAL for x in args) or Fraction in map(type, (constant, *factors)):
        return make("+", args, REAL, (constant, factors))
    for monomial, factor in pairs:
        ends = _times(monomial.low, factor), _times(monomial.high, factor)
        low, high = _plus(low, min(ends)), _plus(high, max(ends))
    return make("+", args, INT, (constant, factors), low, high)


def _plus(a: Any, b: Any) -> Any:
    return a if type(a) is float else b if type(b) is float else a + b


def _times(a: Any, b: Any) -> Any:
    if a and b and float in (type(a), type(b)):
        return INF if (a > 0) == (b > 0) else -INF
    return a * b if a and b else 0


@remembered
def add(a: Formula, b: Formula) -> Formula:
    return linear([(a, 1), (b, 1)])


@remembered
def subtract(a: Formula, b: Formula) -> Formula:
    return linear([(a, 1), (b, -1)])


@remembered
def scaled(x: Formula, factor: Any) -> Formula:
    return linear([(x, factor)])


def factors_of(x: Formula) -> tuple[Formula, ...]:
    return x.args if type(x) is Term and x.head == "*" else () if same(x, 1) else (x,)


def monomial(factors: Iterable[Term]) -> Formula:
    args = sorted(factors, key=lambda each: each.serial)
    if len(args) < 2:
        return args[0] if args else 1
    low = high = 1
    for each in args:
        ends = [_times(a, b) for a in (low, high) for b in (each.low, each.high)]
        low, high = min(ends), max(ends)
    return make("*", args, REAL if any(x.sort == REAL for x in args) else INT, None, low, high)


@remembered
def multiply(a: Formula, b: Formula) -> Formula:
    left, right = polynomial(a).values(), polynomial(b).values()
    many = len(left) * len(right) > _MOST_PRODUCTS and min(len(left), len(right)) > 1
    if many and sort_of(a) == sort_of(b) == INT:
        return monomial([*factors_of(a), *factors_of(b)])
    found = linear(
        (monomial([*factors_of(m), *factors_of(n)]), x * y) for m, x in left for n, y in right
    )
    if type(found) is Term and found.head == "+" and sort_of(a) == sort_of(b) == INT:
        ends = [_times(x, y) for x in bounds(a) for y in bounds(b)]  # closer than its parts give
        found.low, found.high = max(found.low, min(ends)), min(found.high, max(ends))
    return found


def total(parts: Iterable[Formula]) -> Formula:
    return linear((part, 1) for part in parts)


def product(parts: Iterable[Formula]) -> Formula:
    return reduce(multiply, parts, 1)


def _quotient(a: Formula, b: Formula) -> Formula | None:
    """`a / b`, if `b` is a monomial that each of the monomials of `a` has."""
    if len(divisor := list(polynomial(b).values())) != 1:
        return None
    parts = []
    for each, factor in polynomial(a).values():
        rest = list(factors_of(each))
        for wanted in factors_of(divisor[0][0]):
            if (at := next((at for at, x in enumerate(rest) if x is wanted), None)) is None:
                return None
            del rest[at]
        if factor % divisor[0][1]:
            return None
        parts.append((monomial(rest), factor // divisor[0][1]))
    return linear(parts)


@remembered
def floor_divide(a: Formula, b: Formula) -> Formula:
    """As in Python. What it gives for a divisor of 0 means nothing."""
    if type(a) is not Term and type(b) is not Term:
        return a // b if b else 0
    if (exact := _quotient(a, b)) is not None:
        return exact
    low, high = bounds(a)
    if type(b) is int and b > 0:
        low, high = (end if type(end) is float else end // b for end in (low, high))
        return low if low == high else make("div", (a, b), INT, None, low, high)
    return make("div", (a, b), INT)


@remembered
def modulo(a: Formula, b: Formula) -> Formula:
    if type(a) is not Term and type(b) is not Term:
        return a % b if b else 0
    if _quotient(a, b) is not None:
        return 0
    if type(b) is int and b > 0:
        low, high = bounds(a)
        return a if 0 <= low <= high < b else make("mod", (a, b), INT, None, 0, b - 1)
    return make("mod", (a, b), INT)


def digits(major: Formula, base: Formula, minor: Formula) -> Formula:
    """`major * base + minor`, where `minor` is below `base`: a flat index, kept in its parts."""
    if type(base) is not Term or same(major, 0):
        return add(multiply(major, base), minor)
    return make("digits", (major, base, minor), INT)


def floor(x: Formula) -> Formula:
    if type(x) is not Term:
        return math.floor(x)
    return x if x.sort == INT else make("to_int", (x,), INT)


def minimum(a: Formula, b: Formula) -> Formula:
    return b if bounds(b)[1] <= bounds(a)[0] else ite(at_least(b, a), a, b)


def maximum(a: Formula, b: Formula) -> Formula:
    return b if bounds(b)[0] >= bounds(a)[1] else ite(at_least(a, b), a, b)


# Comparisons


def _leads_negative(x: Term) -> bool:
    return x.head == "+" and x.data[1][0] < 0


@remembered
def at_least(a: Formula, b: Formula) -> Formula:
    gap = subtract(a, b)
    low, high = bounds(gap)
    if low >= 0 or high < 0:
        return low >= 0
    if gap.sort == INT:
        if _leads_negative(gap):
            return not_(at_least(-1, gap))
        if low == -1 and gap.head == "+" and gap.data == (-1, (1,)):
            return not_(equal(gap.args[0], 0))
    return make(">=", (gap,), BOOL)


def less(a: Formula, b: Formula) -> Formula:
    return not_(at_least(a, b))


@remembered
def within(index: Formula, size: Formula) -> Formula:
    return and_(at_least(index, 0), less(index, size))


def _cancelled(gap: Formula) -> Formula:
    """Over the positive factors that all its monomials have."""
    if type(gap) is Term and gap.head == "+" and gap.sort == INT and not gap.data[0]:
        for factor in factors_of(gap.args[0]):
            if factor.low > 0 and (rest := _quotient(gap, factor)) is not None:
                return _cancelled(rest)
    return gap


@remembered
def equal(a: Formula, b: Formula) -> Formula:
    if same(a, b):
        return True
    if sort_of(a) == sort_of(b) == BOOL:
        return ite(a, b, not_(b))
    if sort_of(a) not in (BOOL, INT, REAL):
        return make("=", sorted((a, b), key=lambda each: each.serial), BOOL)
    gap = _cancelled(subtract(a, b))
    low, high = bounds(gap)
    if low > 0 or high < 0 or low == high:
        return low == high == 0
    gap = scaled(gap, -1) if _leads_negative(gap) else gap
    parts = polynomial(gap)
    wanted = -parts.pop(-1, (1, 0))[1]
    if len(parts) == 1:
        ((lone, factor),) = parts.values()
        wanted = _plain(Fraction(wanted) / factor)
        if lone.sort == INT and type(wanted) is not int:
            return False
        if lone.head == "ite":
            return ite(lone.args[0], equal(lone.args[1], wanted), equal(lone.args[2], wanted))
        if lone.head == "*" and wanted == 0:
            return some(equal(each, 0) for each in lone.args)
        if (
            lone.head == "*"
            and wanted == 1
            and all(x.sort == INT and x.low >= 0 for x in lone.args)
        ):
            return every(equal(each, 1) for each in lone.args)
        return make("=", (lone, wanted), BOOL)
    sides = [[(m, abs(f)) for m, f in polynomial(gap).values() if f * s > 0] for s in (1, -1)]
    return make("=", tuple(map(linear, sides)), BOOL)


def all_equal(first: Iterable[Formula], second: Iterable[Formula]) -> Formula:
    return every(equal(a, b) for a, b in zip(first, second, strict=True))


# Walking


def remade(term: Term, args: Sequence[Formula]) -> Formula:
    if all(map(operator.is_, args, term.args)):
        return term
    return _remade(term, *args)


@remembered
def _remade(term: Term, *args: Formula) -> Formula:
    if term.head in REMAKE:
        return REMAKE[term.head](term, args)
    return make(term.head, args, term.sort, term.data, term.low, term.high)


class Substitution:
    """Replaces terms, by serial, wherever they stand."""

    def __init__(self, replacements: dict[int, Formula]) -> None:
        self._replacements = replacements
        self._done: dict[int, Formula] = {}

    def __call__(self, x: Formula) -> Formula:
        if type(x) is not Term:
            return x
        if (result := self._done.get(x.serial)) is None:
            result = x if x.serial in self._replacements else self.below(x)
            if type(result) is Term and result.serial in self._replacements:
                result = self(self._replacements[result.serial])
            self._done[x.serial] = result
        return result

    def below(self, x: Term) -> Formula:
        return remade(x, [*map(self.__call__, x.args)]) if x.args else x


def subterms(*roots: Formula) -> Iterator[Term]:
    """Each once, after its arguments."""
    seen: set[int] = set()

    def visit(x: Formula) -> Iterator[Term]:
        if type(x) is Term and x.serial not in seen:
            seen.add(x.serial)
            for each in x.args:
                yield from visit(each)
            yield x

    for root in roots:
        yield from visit(root)


@remembered
def branches(x: Formula) -> int:
    return sum(each.head == "ite" for each in subterms(x))


def pieces(claim: Formula) -> list[Formula]:
    """Claims that together are `claim`. The solver is much faster on large ones one at a time."""
    large = [part for part in conjuncts(claim) if branches(part) > _FEW_BRANCHES]
    small = every(part for part in conjuncts(claim) if branches(part) <= _FEW_BRANCHES)
    return large if small is True else [small, *large]


REMAKE |= {
    "not": lambda _, args: not_(*args),
    "and": lambda _, args: every(args),
    "ite": lambda _, args: ite(*args),
    "+": lambda x, args: linear([(1, x.data[0]), *zip(args, x.data[1], strict=True)]),
    "*": lambda _, args: product(args),
    "div": lambda _, args: floor_divide(*args),
    "mod": lambda _, args: modulo(*args),
    "digits": lambda _, args: digits(*args),
    "to_int": lambda _, args: floor(*args),
    ">=": lambda _, args: at_least(args[0], 0),
    "=": lambda _, args: equal(*args),
}


def _operator(name: str, function: Callable[[Any, Any], Any], reflected: str) -> None:
    def forward(a: Term, b: Any) -> Formula:
        return function(a, b) if is_formula(b) else NotImplemented

    def backward(a: Term, b: Any) -> Formula:
        return function(b, a) if is_formula(b) else NotImplemented

    setattr(Term, f"__{name}__", forward)
    setattr(Term, f"__{reflected}__", backward)


_operator("add", add, "radd")
_operator("sub", subtract, "rsub")
_operator("mul", multiply, "rmul")
_operator("floordiv", floor_divide, "rfloordiv")
_operator("mod", modulo, "rmod")
_operator("ge", at_least, "le")
_operator("lt", less, "gt")
