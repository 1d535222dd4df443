"""Reductions over axes of any length. Each result is an unknown that remembers what it reduces."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from rewrite.engine.prove.lazy import elements, lists
from rewrite.engine.prove.lazy.arrays import Index, Lazy, lazy
from rewrite.engine.prove.lazy.dtypes import BOOLEAN, Type
from rewrite.engine.prove.lazy.lists import MAX_RANK, Dims
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unsupported, path
from rewrite.engine.prove.logic.terms import BOOL, Formula

MAX_UNROLLED = 16  # elements that are reduced one by one


@dataclass(eq=False)
class Fold:
    """`body` at each index below `extents`, joined by numpy's function `join`."""

    join: str
    extents: Sequence[Formula]
    body: Callable[[Index], Formula]
    sample: Formula = None  # the body at some index


@dataclass(eq=False)
class _Claim:
    """Something that is true of every element of an array."""

    array: Lazy
    of: Callable[[Formula], Formula]
    sources: frozenset[str]
    applied: set[Hashable] = field(default_factory=set)


class Reductions:
    """Those of one path."""

    def __init__(self) -> None:
        self.folds: dict[str, Fold] = {}  # by the name of the unknown
        self.reads: dict[str, dict[Hashable, Index]] = {}  # where each free tensor has been read
        self._claims: list[_Claim] = []
        self._applying = False

    def note_read(self, name: str, index: Index) -> None:
        if not self._applying:
            self.reads.setdefault(name, {})[t.keys(index)] = index

    def claim(self, array: Lazy, of: Callable[[Formula], Formula]) -> tuple[Formula, Formula]:
        """Returns a new index's being inside the array, and the element there."""
        index = any_index(array.dims)
        element = array.at(index)
        self._claims.append(_Claim(array, of, t.names_of(element)))
        return array.dims.holds(index), element

    def apply_claims(self) -> None:
        """Say each claim of the elements at which its tensors have been read."""
        self._applying = True
        for claim in list(self._claims):
            found = (self.reads.get(name, {}).items() for name in sorted(claim.sources))
            for key, index in [((), [0] * MAX_RANK), *itertools.chain(*found)]:
                if key not in claim.applied:
                    claim.applied.add(key)
                    index = [*[0] * len(claim.array.dims.slots), *index]
                    fact = claim.of(claim.array.at(index))
                    path().note(t.implies(claim.array.dims.holds(index), fact))
        self._applying = False


def free(name: str, dims: Dims, dtype: Type) -> Lazy:
    """An array that may hold anything."""

    def read(index: Index) -> Formula:
        index = [*[0] * (MAX_RANK - len(index)), *index]
        path().store(Reductions).note_read(name, index)
        return elements.unknown(name, index, dtype)

    return Lazy(dims, dtype, read)


def any_index(dims: Dims) -> list[Formula]:
    return [0 if t.same(n, 1) else path().unknown("index", low=0) for n in dims.padded(0)]


def _few(sizes: Sequence[Formula]) -> list[tuple[int, ...]] | None:
    """Every index, if there are few."""
    if all(type(size) is int for size in sizes) and t.product(sizes) <= MAX_UNROLLED:
        return list(itertools.product(*map(range, sizes)))
    return None


def everywhere(mask: Any) -> Formula:
    """Whether all elements are true."""
    mask = lazy(mask).astype(BOOLEAN)
    if (indices := _few(mask.dims.padded(0))) is not None:
        return t.every(map(mask.at, indices))
    answer = path().unknown("all", BOOL)
    inside, element = path().store(Reductions).claim(mask, lambda x: t.implies(answer, x))
    path().note(t.or_(answer, t.and_(inside, t.not_(element))))
    return answer


def somewhere(mask: Any) -> Formula:
    return t.not_(everywhere(~lazy(mask).astype(BOOLEAN)))


def extreme(join: str, x: Lazy) -> Lazy:
    """The maximum or minimum of all elements, of which there must be some."""
    family, some = x.dtype.family(), t.not_(t.equal(x.size, 0))
    path().demand(some)
    if indices := _few(x.dims.padded(0)):
        return _scalar(reduce(elements.function(join, x.dtype), map(x.at, indices)), x.dtype)
    if family not in ("integer", "real"):
        raise Unsupported(f"there is no exact encoding of the {join} of a tensor of any size")
    answer, beats = _unknown(join, x.dtype), t.at_least if join == "maximum" else _at_most
    inside, element = path().store(Reductions).claim(x, lambda other: beats(answer, other))
    path().note(t.implies(some, t.and_(inside, t.equal(element, answer))))
    return _scalar(answer, x.dtype)


def _at_most(a: Formula, b: Formula) -> Formula:
    return t.at_least(b, a)


def _scalar(element: Formula, dtype: Type) -> Lazy:
    return Lazy((), dtype, lambda _: element)


def _unknown(hint: str, dtype: Type) -> Formula:
    return path().unknown(hint, str(dtype.sort()))


def folded(
    join: str,
    dims: Dims | Sequence[Formula],
    dtype: Type,
    extents: Sequence[Formula],
    body: Callable[[Index, Index], Formula],
) -> Lazy:
    """The array that at each index joins `body(index, other)` over all `other` below `extents`."""
    family = dtype.family()
    if family == "ieee" and join in ("add", "multiply"):
        raise Unsupported("the order of a sum of floats is not known")
    elements.function(join, dtype)  # settles an integer's type
    wraps = family == "integer" and join in ("add", "multiply")

    def read(index: Index) -> Formula:
        sizes = list(map(path().tidy, extents))
        if all(t.same(size, 1) for size in sizes):
            return body(index, [0] * len(sizes))

        def inner(other: Index) -> Formula:
            return elements.unwrapped(body(index, other), dtype) if wraps else body(index, other)

        answer = _unknown(join, dtype)
        path().store(Reductions).folds[answer.data[0]] = Fold(join, sizes, inner)
        return elements.wrapped(answer, dtype) if wraps else answer

    return Lazy(dims, dtype, read)


def reduced(join: str, x: Any, axes: Any = None, keepdims: Any = False) -> Lazy:
    x = lazy(x)
    shape, axes = x.shape, listed_axes(x, axes)
    gone = [path().settled(t.some(t.equal(a, n) for a in axes)) for n in range(len(shape))]
    places = [n for n, each in enumerate(gone) if each is not False]
    extents = [t.ite(gone[n], shape[n], 1) for n in places]
    if len(axes) == 1:
        extents = [lists.item(shape, axes[0]) if len(places) > 1 else shape[places[0]]]

    def body(index: Index, other: Index) -> Formula:
        own = dict(zip(places, itertools.cycle(other), strict=False))
        return x.at([t.ite(gone[n], own.get(n, 0), i) for n, i in enumerate(index)])

    sizes = [t.ite(each, 1, size) for each, size in zip(gone, shape, strict=True)]
    result = folded(join, sizes, x.dtype, extents, body)
    if keepdims:
        return result
    stay = lists.kept(shape, list(map(t.not_, gone)), len(shape) - len(axes))
    return result.reshaped(Dims.of(stay))


def listed_axes(x: Lazy, axes: Any) -> list[Formula]:
    """Counted from the front."""
    given = range(x.ndim) if axes is None else [axes] if t.is_formula(axes) else list(axes)
    path().demand(t.every(t.and_(t.at_least(a, -x.ndim), t.less(a, x.ndim)) for a in given))
    found = [path().resolved(t.modulo(axis, x.ndim)) for axis in given]
    path().demand(lists.distinct(found))
    return found


def mean(x: Any, axes: Any = None, keepdims: Any = False) -> Lazy:
    x = lazy(x)
    x = x if x.dtype.kind == "f" else x.astype(float)
    total, axes = reduced("add", x, axes, keepdims), listed_axes(x, axes)
    gone = (path().settled(t.some(t.equal(a, n) for a in axes)) for n in range(x.ndim))
    count = t.product(t.ite(each, size, 1) for each, size in zip(gone, x.shape, strict=True))
    return total / lazy(count)  # type: ignore[no-any-return]
