"""Reductions over axes of any length. Each result is an unknown that remembers what it reduces."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from rewrite.engine.prove.lazy import elements, lists
from rewrite.engine.prove.lazy.arrays import Index, Lazy, lazy
from rewrite.engine.prove.lazy.dtypes import BOOLEAN, Arithmetic, Type
from rewrite.engine.prove.lazy.lists import MAX_RANK, Dims
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unsupported, path
from rewrite.engine.prove.logic.solver import solver
from rewrite.engine.prove.logic.terms import BOOL, Formula, Term

MAX_UNROLLED = 16  # elements that are reduced one by one


@dataclass(eq=False)
class Fold:
    """`body` at each index below `extents`, joined by numpy's function `join`."""

    join: str
    extents: Sequence[Formula]
    body: Callable[[Index], Formula]
    place: Index  # an index that stands for any
    sample: Formula  # the body there
    outer: frozenset[str]  # the names in the index at which it is read, which its unknown hides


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
        self.shapes: dict[str, Dims] = {}  # of the free tensors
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
            found = (self._places(claim, name) for name in sorted(claim.sources))
            for index in [[0] * MAX_RANK, *itertools.chain(*found)]:
                if (key := t.keys(index)) not in claim.applied:
                    claim.applied.add(key)
                    index = [*[0] * len(claim.array.dims.slots), *index]
                    fact = claim.of(claim.array.at(index))
                    path().note(t.implies(claim.array.dims.holds(index), fact))
        self._applying = False

    def _places(self, claim: _Claim, name: str) -> list[Index]:
        """The claim's array is laid out as the tensor is, or is all of it in one row."""
        indices, slots = list(self.reads.get(name, {}).values()), claim.array.dims.slots
        if indices and len(slots) == 1:
            sizes = self.shapes[name].padded(MAX_RANK)
            flattened = sum(not t.same(size, 1) for size in sizes) > 1
            if flattened and t.same(path().resolved(slots[0]), t.product(sizes)):
                inside = (x for x in indices if path().implied(Dims.of(sizes).holds(x)))
                return [_same_flat_place(index, sizes) for index in inside]
        return indices


def _same_flat_place(index: Index, sizes: Sequence[Formula]) -> Index:
    flat: Formula = 0
    for i, size in zip(index, sizes, strict=False):
        flat = flat if t.same(size, 1) else t.digits(flat, size, i)
    path().note(t.implies(Dims.of(sizes).holds(index), t.within(flat, t.product(sizes))))
    return [flat]


def free(name: str, dims: Dims, dtype: Type) -> Lazy:
    """An array that may hold anything."""
    path().store(Reductions).shapes[name] = dims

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
    bounds = t.bounds(x.at(_any_place([], len(x.dims.slots))))
    answer = path().unknown(join, str(x.dtype.sort()), *bounds)
    beats = t.at_least if join == "maximum" else _at_most
    inside, element = path().store(Reductions).claim(x, lambda other: beats(answer, other))
    path().note(t.implies(some, t.and_(inside, t.equal(element, answer))))
    return _scalar(answer, x.dtype)


def _at_most(a: Formula, b: Formula) -> Formula:
    return t.at_least(b, a)


def _scalar(element: Formula, dtype: Type) -> Lazy:
    return Lazy((), dtype, lambda _: element)


def folded(
    join: str,
    dims: Dims | Sequence[Formula],
    dtype: Type,
    extents: Sequence[Formula],
    body: Callable[[Index, Index], Formula],
) -> Lazy:
    """The array that at each index joins `body(index, other)` over all `other` below `extents`."""
    family = dtype.family()
    if family == "ieee" and path().implied(t.every(t.equal(size, 1) for size in extents)):
        extents = [1] * len(extents)
    elif family == "ieee" and join in ("add", "multiply"):
        raise Unsupported("the order of a sum of floats is not known")
    elements.function(join, dtype)  # settles an integer's type
    wraps = family == "integer" and join in ("add", "multiply")

    def read(index: Index) -> Formula:
        sizes = {n: x for n, x in enumerate(map(path().tidy, extents)) if not t.same(x, 1)}
        if not sizes:
            return body(index, [0] * len(extents))

        def inner(other: Index) -> Formula:
            own = dict(zip(sizes, other, strict=True))
            found = path().tidy(body(index, [own.get(n, 0) for n in range(len(extents))]))
            return elements.unwrapped(found, dtype) if wraps else found

        place, outer = _any_place(index, len(sizes)), _names_in(index)
        fold = Fold(join, list(sizes.values()), inner, place, inner(place), outer)
        if join == "add" and family == "real":
            return _real_sum(fold, index, dtype)
        answer = _named(fold, dtype)
        if not wraps or (join == "add" and not dtype.weak and _sum_fits(fold, dtype)):
            return answer
        return elements.wrapped(answer, dtype)

    return Lazy(dims, dtype, read)


def _names_in(index: Index) -> frozenset[str]:
    names, folds = frozenset().union(*map(t.names_of, index)), path().store(Reductions).folds
    return names.union(*(folds[name].outer for name in names if name in folds))


def _any_place(others: Index, count: int) -> list[Formula]:
    """An index that has nothing to do with `others`."""
    taken = _names_in(others)
    for depth in itertools.count():
        names = [f"any index {depth} {axis}" for axis in range(count)]
        if taken.isdisjoint(names):
            break
    return [t.apply(name) for name in names]


def _named(fold: Fold, dtype: Type) -> Formula:
    """Folds that are written alike have one unknown."""
    name = f"{fold.join}#{t.keys([fold.sample, *fold.extents, *fold.place])}"
    known = path().store(Reductions).folds.setdefault(name, fold)
    known.outer |= fold.outer
    return t.apply(name, (), str(dtype.sort()))


def _sum_fits(fold: Fold, dtype: Type) -> bool:
    count, (low, high) = t.product(fold.extents), dtype.limits()
    least, most = t.bounds(fold.sample)
    if t.INF in (-least, most) or (least < 0 and not low):
        return False
    return path().implied(t.at_least(high // max(-least, most, 1), count))


def _only_term(fold: Fold) -> Formula:
    """The number that each term is, as in a count of the places in a window; else None."""
    if type(sample := fold.sample) is not Term:
        return sample
    if sample.head != "ite" or type(sample.args[1]) is Term:
        return None
    inside, differs = Dims.of(fold.extents).holds(fold.place), t.not_(t.equal(*sample.args[1:]))
    ways = map(t.not_, t.conjuncts(sample.args[0]))
    doubts = (path().knowledge.around(inside, differs, way) for way in ways)
    always = all(solver().check([*each, *_multiples(each)]) is False for each in doubts)
    return sample.args[1] if always else None


def _multiples(formulas: Sequence[Formula]) -> Iterator[Formula]:
    """If `n <= a // step` then `n * step <= a`, which the rough solver does not know."""
    parts = list(t.subterms(*formulas))
    for quotient, product in itertools.product((x for x in parts if x.head == "div"), parts):
        whole, step = quotient.args
        if product.head == "*" and len(product.args) == 2:
            for n, other in (product.args, product.args[::-1]):
                if other is step:
                    fits = t.and_(t.less(0, step), t.at_least(quotient, n))
                    yield t.implies(fits, t.at_least(whole, product))


def _real_sum(fold: Fold, index: Index, dtype: Type) -> Formula:
    """What all the exponents of a sum of exponentials share comes before it, as in a softmax."""
    if (term := _only_term(fold)) is not None:
        return t.scaled(t.product(fold.extents), term)
    if not elements.is_call(fold.sample, "exp"):
        return _named(fold, dtype)
    other = fold.body(_any_place([*index, *fold.place], len(fold.place)))
    ours, theirs = (
        t.polynomial(x.args[0] if elements.is_call(x, "exp") else 0) for x in (fold.sample, other)
    )
    shared = t.linear(part for serial, part in ours.items() if serial in theirs)
    times, over = elements.function("multiply", dtype), elements.exp(t.scaled(shared, -1))

    def rest(place: Index) -> Formula:
        return times(fold.body(place), over)

    left = replace(fold, body=rest, sample=rest(fold.place))
    return times(elements.exp(shared), _named(left, dtype))


def _reduced_axes(count: int, axes: Sequence[Formula]) -> list[Formula]:
    """Whether each is among `axes`."""
    here, arithmetic = path(), path().store(Arithmetic)
    gone = [t.some(t.equal(a, n) for a in axes) for n in range(count)]
    gone = list(map(here.split, gone)) if arithmetic.splits_axes else here.settled(gone)
    arithmetic.has_open_axes |= Term in map(type, gone)
    return gone


def reduced(join: str, x: Any, axes: Any = None, keepdims: Any = False) -> Lazy:
    x = lazy(x)
    shape, axes = x.shape, listed_axes(x, axes)
    gone = _reduced_axes(len(shape), axes)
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
    gone = _reduced_axes(x.ndim, listed_axes(x, axes))
    if x.dtype.family() == "real":
        x = _without_copies(x, [axis for axis, each in enumerate(gone) if each is True])
    total = reduced("add", x, axes, keepdims)
    if x.dtype.family() == "ieee":  # `folded` has found that there is one term
        return total
    count = t.product(t.ite(each, size, 1) for each, size in zip(gone, x.shape, strict=True))
    return total / lazy(count)  # type: ignore[no-any-return]


def _without_copies(x: Lazy, axes: Sequence[int]) -> Lazy:
    """Where broadcasting has stretched an axis with one element, the mean is that of the one."""
    sizes, single = list(x.shape), {}
    for axis in axes:
        while type(size := sizes[axis]) is Term and size.head == "ite":
            condition, stretched, own = size.args
            if condition is not t.equal(own, 1) or not path().implied(t.less(0, stretched)):
                break
            place = _any_place([], x.ndim)
            here, first = x.at(place), x.at([*place[:axis], 0, *place[axis + 1 :]])
            then = t.Substitution({condition.serial: True})
            if not t.same(then(here), then(first)):
                break
            sizes[axis], single[axis] = own, condition

    def read(index: Index) -> Formula:
        stretched = ((t.ite(single[n], 0, index[n]), index[n]) for n in single)
        plain = {old.serial: new for old, new in stretched if type(old) is Term and old is not new}
        return t.Substitution(plain)(x.at(index))

    return Lazy(sizes, x.dtype, read) if single else x
