"""Unknown integers, as polynomials with integer coefficients."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from numbers import Integral
from typing import TypeAlias

# An expression of more atoms than this becomes one atom, so that long chains stay cheap.
MAX_ATOMS = 48
MAX_SOURCES = 4096  # past this many unknowns behind it, a size is a new unknown

_serials = itertools.count()


@dataclass(frozen=True, order=True)
class Atom:
    """A factor that polynomial arithmetic cannot take apart. Its key identifies it."""

    key: str
    text: str = field(compare=False)
    nonnegative: bool = field(compare=False)
    function: str = field(default="", compare=False)
    operands: tuple[Size, ...] = field(default=(), compare=False)
    weight: int = field(default=1, compare=False)
    # The atoms without operands that it is computed from; none if it is one itself.
    sources: frozenset[Atom] = field(default=frozenset(), compare=False)


_Monomial: TypeAlias = tuple[Atom, ...]


class Symbol:
    """An integer that is known only at run time. `==` compares structure; see `same`."""

    __slots__ = ("_key", "_terms")

    def __init__(self, terms: Mapping[_Monomial, int]) -> None:
        self._terms = dict(sorted(terms.items(), reverse=True))
        self._key = "+".join(
            "*".join([str(factor), *(atom.key for atom in monomial)])
            for monomial, factor in self._terms.items()
        )

    @staticmethod
    def named(name: str, nonnegative: bool = True) -> Symbol:
        """The size that a model's inputs call `name`."""
        return Symbol({(Atom(repr(name), name, nonnegative, "named"),): 1})

    @staticmethod
    def fresh(nonnegative: bool = True) -> Symbol:
        """An unknown that equals no other."""
        return Symbol({(Atom(f"?{next(_serials)}", "?", nonnegative),): 1})

    @property
    def name(self) -> str | None:
        """The name of a size that is exactly one named dimension."""
        atom = _lone_atom(self)
        return atom.text if atom and atom.function == "named" else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbol) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        parts = []
        for monomial, factor in self._terms.items():
            number = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
            product = "*".join(number + [atom.text for atom in monomial])
            parts.append(f"{'-' if factor < 0 else '+'} {product}")
        text = " ".join(parts)
        return text[2:] if text[0] == "+" else "-" + text[2:]

    def __add__(self, other: Size) -> Size:
        return _add(self, other) if isinstance(other, int | Symbol | Integral) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        return (
            _multiply(self, other) if isinstance(other, int | Symbol | Integral) else NotImplemented
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        if exact_quotient(self, other) is not None:
            return 0
        return _apply("mod", (self, other), nonnegative(other))

    def __rmod__(self, other: int) -> Size:
        return _apply("mod", (other, self), nonnegative(self))


Size: TypeAlias = int | Symbol


# Layers repeat, and with them their arithmetic.
@lru_cache(maxsize=1 << 14)
def _add(a: Symbol, b: Size) -> Size:
    return _sum([*a._terms.items(), *terms(b).items()])


@lru_cache(maxsize=1 << 14)
def _multiply(a: Symbol, b: Size) -> Size:
    pairs = itertools.product(a._terms.items(), terms(b).items())
    return _sum((tuple(sorted(m + n)), x * y) for (m, x), (n, y) in pairs)


def nonnegative(size: Size) -> bool:
    """Whether `size` is provably at least 0."""
    if not isinstance(size, Symbol):
        return size >= 0
    return all(
        factor > 0 and all(atom.nonnegative for atom in monomial)
        for monomial, factor in size._terms.items()
    )


def same(a: Size, b: Size) -> bool | None:
    """Whether two sizes are equal on every run, or on none; None if that is unknown."""
    if a == b:
        return True
    difference = a - b
    return False if nonnegative(difference - 1) or nonnegative(-difference - 1) else None


def terms(size: Size) -> Mapping[_Monomial, int]:
    """The factor of each product of atoms."""
    return size._terms if isinstance(size, Symbol) else {(): int(size)}


def unknowns(size: Size) -> frozenset[Atom]:
    """The named and nameless sizes that `size` is computed from."""
    atoms = (atom for monomial in terms(size) for atom in monomial)
    return frozenset().union(*(atom.sources or [atom] for atom in atoms))


def substituted(size: Size, replace: Callable[[Atom], Size | None]) -> Size:
    """`size`, computed anew from what `replace` gives for its atoms, at any depth."""

    def factor(atom: Atom) -> Size:
        if (new := replace(atom)) is not None:
            return new
        if not atom.operands:
            return atom_size(atom)
        return _FUNCTIONS[atom.function](*(substituted(each, replace) for each in atom.operands))

    if not isinstance(size, Symbol):
        return size
    return sum(number * product(map(factor, atoms)) for atoms, number in size._terms.items())


def whole(size: Size) -> Size:
    """The same size as one atom, which arithmetic does not look into."""
    return _apply("", (size,), nonnegative(size)) if isinstance(size, Symbol) else size


def atom_size(atom: Atom) -> Symbol:
    return Symbol({(atom,): 1})


@lru_cache(maxsize=1 << 14)
def exact_quotient(a: Size, b: Size) -> Size | None:
    """`a / b` if `b` provably divides `a`."""
    if b == 0:
        return None
    divisor, factor = max(terms(b).items(), key=lambda term: (len(term[0]), term[0]))
    parts = []
    for monomial, coefficient in terms(a).items():
        rest = list(monomial)
        if coefficient % factor == 0 and all(rest.count(x) >= divisor.count(x) for x in divisor):
            for atom in divisor:
                rest.remove(atom)
            parts.append((tuple(rest), coefficient // factor))
    quotient = _sum(parts)
    return quotient if quotient * b == a else None


def minimum(a: Size, b: Size) -> Size:
    if nonnegative(b - a):
        return a
    if nonnegative(a - b):
        return b
    return _apply("min", _ordered({a, b}), nonnegative(a) and nonnegative(b))


def maximum(a: Size, b: Size) -> Size:
    if nonnegative(b - a):
        return b
    if nonnegative(a - b):
        return a
    return _apply("max", _ordered({a, b}), nonnegative(a) or nonnegative(b))


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def first_nonzero(a: Size, b: Size) -> Size:
    """`a or b`, for sizes that are at least 0."""
    if not isinstance(a, Symbol):
        return a or b
    if nonnegative(a - 1) or b == 0 or _vanishes_with(b, a):
        return a
    return _apply("first_nonzero", (a, b), True)


def _vanishes_with(size: Size, cause: Size) -> bool:
    """Whether `size` is provably 0 wherever `cause` is."""
    if any(_vanishes_with(each, cause) for each in _operands(size, "broadcast")):
        return True
    match list(terms(cause)):
        case [atoms]:
            return all(atom in monomial for atom in atoms for monomial in terms(size))
    return exact_quotient(size, cause) is not None


def broadcast(a: Size, b: Size) -> Size:
    """The size that `a` and `b` broadcast to, given that they do."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    sizes = {*(_operands(a, "broadcast") or [a]), *(_operands(b, "broadcast") or [b])}
    # For k > 1, min(n, k) is 1 only where n is, so it never stretches n.
    for size in list(sizes):
        match _operands(size, "min"):
            case (int(limit), other) if limit > 1 and other in sizes:
                sizes.remove(size)
        # Nor does `n or k`: where the two differ, n is 0, and so is the result if there is one.
        for first in _operands(size, "first_nonzero")[:1]:
            if sizes.issuperset(_operands(first, "broadcast") or [first]):
                sizes.remove(size)
    return sizes.pop() if len(sizes) == 1 else _apply("broadcast", _ordered(sizes), True)


@lru_cache(maxsize=1 << 14)
def _floor_divide(a: Size, b: Size) -> Size:
    if b == 0:
        raise ZeroDivisionError("integer division by zero")
    quotient = exact_quotient(a, b)
    if quotient is not None:
        return quotient
    if isinstance(b, Symbol) or b < 0:
        return _apply("floordiv", (a, b), nonnegative(a) and nonnegative(b))
    offset = terms(a).get((), 0)
    match _operands(a - offset, "floordiv"):
        case (inner, int(divisor)) if divisor > 0:
            return (inner + offset * divisor) // (divisor * b)
    # (b*q + r) // b is q + r // b.
    whole = _sum((m, c // b) for m, c in terms(a).items() if not m or c % b == 0)
    rest = a - whole * b
    return (
        whole if isinstance(rest, int) else whole + _apply("floordiv", (rest, b), nonnegative(rest))
    )


def _apply(function: str, operands: tuple[Size, ...], at_least_zero: bool) -> Size:
    weight = 1 + sum(_weight(terms(operand)) for operand in operands)
    key = f"{function}({','.join(map(_key, operands))})"
    text = f"{function}({', '.join(map(str, operands))})"
    if weight > MAX_ATOMS:
        key, text, weight = "#" + hashlib.sha256(key.encode()).hexdigest()[:32], "?", 1
    sources = frozenset().union(*map(unknowns, operands))
    if len(sources) > MAX_SOURCES:
        return Symbol.fresh(at_least_zero)
    return atom_size(Atom(key, text, at_least_zero, function, operands, weight, sources))


def _sum(parts: Iterable[tuple[_Monomial, int]]) -> Size:
    total: dict[_Monomial, int] = {}
    for monomial, factor in parts:
        total[monomial] = total.get(monomial, 0) + factor
    total = {monomial: factor for monomial, factor in total.items() if factor}
    if not any(total):
        return total.get((), 0)
    symbol = Symbol(total)
    return symbol if _weight(total) <= MAX_ATOMS else _apply("", (symbol,), nonnegative(symbol))


def _weight(monomials: Iterable[_Monomial]) -> int:
    return sum(atom.weight for monomial in monomials for atom in monomial)


def _key(size: Size) -> str:
    return size._key if isinstance(size, Symbol) else str(size)


def _ordered(sizes: Iterable[Size]) -> tuple[Size, ...]:
    return tuple(sorted(sizes, key=lambda size: (isinstance(size, Symbol), _key(size))))


def _lone_atom(size: Size) -> Atom | None:
    match list(terms(size).items()):
        case [((atom,), 1)]:
            return atom
    return None


def _operands(size: Size, function: str) -> tuple[Size, ...]:
    atom = _lone_atom(size)
    return atom.operands if atom and atom.function == function else ()


_FUNCTIONS: dict[str, Callable[..., Size]] = {
    "": lambda size: size,
    "floordiv": lambda a, b: a // b if b != 0 else 0,
    "mod": lambda a, b: a % b if b != 0 else 0,
    "min": minimum,
    "max": maximum,
    "first_nonzero": first_nonzero,
    "broadcast": lambda *sizes: reduce(broadcast, sizes),
}
