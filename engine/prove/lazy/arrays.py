"""An array whose sizes are terms, and whose element at an index of terms is one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from onnx_ir import DataType

from rewrite.engine.prove.lazy import elements, lists
from rewrite.engine.prove.lazy.dtypes import (
    BOOLEAN,
    DOUBLE,
    FRACTION,
    WHOLE,
    Arithmetic,
    Type,
    as_type,
    promoted,
)
from rewrite.engine.prove.lazy.lists import Dims
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unsupported, path
from rewrite.engine.prove.logic.terms import BOOL, INT, Formula, Term

Index = Sequence[Formula]
MAX_LISTED = 4096  # elements of a constant that is written out


def _forward(name: str) -> Any:
    return lambda *operands: ufunc(name, *operands)


def _backward(name: str) -> Any:
    return lambda right, left: ufunc(name, left, right)


class Lazy:
    """It has the methods of numpy's arrays that references use; `numpy_subset` adds more."""

    __array_ufunc__ = None

    def __init__(
        self, dims: Dims | Iterable[Formula], dtype: Type, read: Callable[[Index], Formula]
    ) -> None:
        """`read` takes an index with one item for each of the slots of `dims`, which holds it."""
        self.dims, self.dtype = Dims.of(dims), dtype
        self._read, self._width = read, len(self.dims.slots)
        self._elements: dict[Hashable, Formula] = {}
        self.pool = self  # an array of the same elements, in some order
        self.flat = self  # one of the same elements in the same order
        self.number: Any = None  # the Python number that it was made from

    def at(self, index: Index = ()) -> Formula:
        here = path()
        index = [*[0] * self._width, *map(here.resolved, index)][len(index) :]
        key = here.store(Arithmetic).narrowings, t.keys(index)
        if key not in self._elements:
            self._elements[key] = self._read(index)
        return self._elements[key]

    def spread_at(self, index: Index, dims: Dims) -> Formula:
        """The element that broadcasting to `dims` puts there."""
        columns = zip(*map(reversed, (index, self.dims.slots, dims.slots)), strict=False)
        own = []
        for i, size, whole in ((i, *map(path().tidy, sizes)) for i, *sizes in columns):
            single = path().known(t.equal(size, 1))
            own.append(i if t.same(size, whole) and single is not True else t.ite(single, 0, i))
        return self.at(own[::-1])

    def view(self, dims: Dims | Iterable[Formula], source: Callable[[Index], Index]) -> Lazy:
        return Lazy(dims, self.dtype, lambda index: self.at(source(index)))

    @property
    def shape(self) -> tuple[Formula, ...]:
        return self.dims.sizes()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Formula:
        return t.product(self.pool.dims.padded(0))

    @property
    def itemsize(self) -> int:
        return int(self.dtype.split(lambda each: each.numpy().itemsize))

    def __bool__(self) -> bool:
        return path().decide(self.truth())

    def truth(self) -> Formula:
        path().demand(self.dims.is_single())
        return self.astype(BOOLEAN).at()

    def item(self) -> Any:
        return self.at() if self.dtype.family() in ("bool", "integer") else self.reshape(())

    def tolist(self) -> list[Any]:
        if self.ndim != 1:
            raise Unsupported("only a vector can become a list")
        return [self[n].item() for n in range(self.shape[0])]

    def __iter__(self) -> Iterator[Lazy]:
        return iter([self[n] for n in range(self.shape[0])])

    def astype(self, dtype: Any) -> Lazy:
        if (dtype := as_type(dtype)).is_(self.dtype):
            return self
        if self.number is not None:
            return Lazy((), dtype, lambda _: elements.literal(self.number, dtype))
        convert = elements.conversion(self.dtype, dtype)
        return Lazy(self.dims, dtype, lambda index: convert(self.at(index)))

    def reshape(self, *shape: Any) -> Lazy:
        sizes = list(shape[0] if len(shape) == 1 and not t.is_formula(shape[0]) else shape)
        if free := [n for n, size in enumerate(sizes) if t.same(size, -1)]:
            rest = t.product(size for n, size in enumerate(sizes) if n != free[0])
            path().demand(t.not_(t.equal(rest, 0)))
            sizes[free[0]] = t.floor_divide(self.size, path().resolved(rest))
        path().demand(t.every(t.at_least(size, 0) for size in sizes))
        path().demand(t.equal(t.product(map(path().resolved, sizes)), self.size))
        return self.reshaped(Dims.of(sizes))

    def reshaped(self, dims: Dims) -> Lazy:
        source, new = self.flat, dims.slots
        result = source.view(dims, lambda index: _same_place(index, new, source.dims.slots))
        result.flat, result.pool = source, self.pool
        return result

    def transpose(self, *perm: Any) -> Lazy:
        shape = self.shape
        order = list(perm[0] if len(perm) == 1 and not t.is_formula(perm[0]) else perm)
        order = order if perm else list(reversed(range(len(shape))))
        path().demand(len(order) == len(shape) and lists.is_shuffle(order))

        def source(index: Index) -> Index:
            places = [[t.equal(path().resolved(p), a) for p in order] for a in range(len(shape))]
            return [_first(found, index) for found in places]

        result = self.view([lists.item(shape, axis) for axis in order], source)
        result.pool = self.pool
        return result

    @property
    def T(self) -> Lazy:
        return self.transpose()

    def swapaxes(self, a: int, b: int) -> Lazy:
        order = list(range(self.ndim))
        order[a], order[b] = order[b], order[a]
        return self.transpose(order)

    def take(self, indices: Any, axis: Any) -> Lazy:
        indices, shape = lazy(indices), self.shape
        axis = path().concrete(t.modulo(axis, len(shape)))
        size, end = shape[axis], axis + indices.ndim
        if indices.dtype.family() != "integer":
            raise Unsupported("only integers can pick elements")

        def source(index: Index) -> Index:
            return [*index[:axis], _from_front(indices.at(index[axis:end]), size), *index[end:]]

        return self.view([*shape[:axis], *indices.shape, *shape[axis + 1 :]], source)

    def __getitem__(self, key: Any) -> Lazy:
        keys, shape = list(key) if type(key) is tuple else [key], self.shape
        if len(keys) == 1 and isinstance(key, Lazy | list):
            return self.take(key, 0)
        if keys and all(isinstance(x, Lazy) for x in keys) and len(keys) == len(shape):
            return self._picked(keys)
        if not all(x is None or x is ... or type(x) in (int, Term, slice) for x in keys):
            raise Unsupported("there is no encoding of this way to index an array")
        if (spare := len(shape) - sum(x is not None and x is not ... for x in keys)) < 0:
            path().demand(False)
            raise Unsupported("an array has too few axes for its index")
        gap = next((n for n, x in enumerate(keys) if x is ...), len(keys))
        keys[gap : gap + 1] = [slice(None)] * spare
        sizes: list[Formula] = []
        sources: list[tuple[Formula, int, int]] = []  # first, step, and the result's axis
        for each in keys:
            if each is None:
                sizes.append(1)
            elif type(each) is slice:
                first, step, count = _sliced(each, shape[len(sources)])
                sources.append((first, step, len(sizes)))
                sizes.append(count)
            else:
                size = shape[len(sources)]
                path().demand(t.and_(t.at_least(each, -size), t.less(each, size)))
                sources.append((_from_front(each, size), 0, 0))
        return self.view(
            sizes, lambda i: [a + step * i[n] if step else a for a, step, n in sources]
        )

    def _picked(self, keys: Sequence[Lazy]) -> Lazy:
        """With an array of positions for each axis."""
        if any(each.dtype.family() != "integer" for each in keys):
            raise Unsupported("only integers can pick elements")
        dims, pairs = (
            lists.broadcast(*(x.dims for x in keys)),
            [*zip(keys, self.shape, strict=True)],
        )
        return self.view(dims, lambda i: [_from_front(x.spread_at(i, dims), n) for x, n in pairs])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Unsupported(f"there is no encoding of numpy's {name}")

    __add__, __radd__ = _forward("add"), _backward("add")
    __sub__, __rsub__ = _forward("subtract"), _backward("subtract")
    __mul__, __rmul__ = _forward("multiply"), _backward("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _backward("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _backward("floor_divide")
    __mod__, __rmod__ = _forward("mod"), _backward("mod")
    __pow__, __rpow__ = _forward("power"), _backward("power")
    __and__, __rand__ = _forward("bitwise_and"), _backward("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _backward("bitwise_or")
    __neg__, __abs__, __invert__ = _forward("negative"), _forward("abs"), _forward("invert")
    __eq__, __ne__ = _forward("equal"), _forward("not_equal")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    __hash__ = object.__hash__


def _first(conditions: Sequence[Formula], values: Index) -> Formula:
    """The value of the first condition that holds, of which one does."""
    found = values[-1]
    for condition, value in reversed(list(zip(conditions, values, strict=True))[:-1]):
        found = t.ite(condition, value, found)
    return found


def _from_front(index: Formula, size: Formula) -> Formula:
    return t.ite(t.less(index, 0), t.add(index, size), index)


def _sliced(key: slice, size: Formula) -> tuple[Formula, int, Formula]:
    """The first index, the step and the count, as Python has them."""
    step = 1 if key.step is None else path().concrete(key.step)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def place(bound: Formula, otherwise: Formula) -> Formula:
        if bound is None:
            return otherwise
        return t.ite(t.less(bound, 0), t.maximum(bound + size, low), t.minimum(bound, high))

    ends = (low, high) if step > 0 else (high, low)
    first, last = map(place, (key.start, key.stop), ends)
    span = t.maximum(last - first if step > 0 else first - last, 0)
    return first, step, t.floor_divide(span + abs(step) - 1, abs(step))


def _same_place(index: Index, new: Index, old: Index) -> Index:
    """The index into the shape `old` that has the flat place of `index` in the shape `new`.

    The shapes are cut into runs of axes that are seen to have as many elements, so most of an index
    passes through as it is.
    """
    tidy = path().tidy
    given = [(i, n) for i, n in zip(index, map(tidy, new), strict=True) if not t.same(n, 1)]
    wanted = [(axis, n) for axis, n in enumerate(map(tidy, old)) if not t.same(n, 1)]
    result: list[Formula] = [0] * len(old)
    while wanted:
        spans = {t.key(_span(given[-n:])): n for n in range(len(given), 0, -1)}
        theirs = ((t.key(_span(wanted[-n:])), n) for n in range(1, len(wanted) + 1))
        run = next(((spans[span], n) for span, n in theirs if span in spans), None)
        start, other = (len(given) - run[0], len(wanted) - run[1]) if run else (0, 0)
        flat: Formula = 0
        for i, size in given[start:]:
            flat = _joined(flat, size, i)
        for axis, size in reversed(wanted[other + 1 :]):
            flat, result[axis] = _parted(flat, size)
        result[wanted[other][0]] = flat
        inside = [t.within(i, size) for i, size in given[start:]]
        if run != (1, 1):
            holds = t.every(t.within(result[axis], size) for axis, size in wanted[other:])
            path().note(t.implies(t.every(inside) if run else Dims.of(new).holds(index), holds))
        del given[start:], wanted[other:]
    return result


def _span(axes: Sequence[tuple[Any, Formula]]) -> Formula:
    return t.product(size for _, size in axes)


def _joined(major: Formula, base: Formula, minor: Formula) -> Formula:
    if type(minor) is Term and minor.head == "mod" and t.same(minor.args[1], base):
        if t.same(major, t.floor_divide(*minor.args)):
            return minor.args[0]
    return t.digits(major, base, minor)


def _parted(flat: Formula, base: Formula) -> tuple[Formula, Formula]:
    if type(flat) is Term and flat.head == "digits" and t.same(flat.args[1], base):
        return flat.args[0], flat.args[2]
    return t.floor_divide(flat, base), t.modulo(flat, base)


def lazy(x: Any) -> Lazy:
    """A number, a term, a list of those or numpy's array as a lazy one."""
    if isinstance(x, Lazy):
        return x
    if isinstance(x, np.ndarray | np.generic):
        if x.size > MAX_LISTED:
            raise Unsupported(f"a constant has over {MAX_LISTED} elements")
        dtype, data = as_type(x.dtype), np.ravel(x).tolist()
        dtype.family()
        flat = Lazy(
            [x.size], dtype, lambda i: _picked([elements.literal(n, dtype) for n in data], i)
        )
        return flat.reshaped(Dims.of(x.shape))
    if isinstance(x, list | tuple | range | Dims | lists.Sorted | lists.Vector):
        return stack([lazy(each) for each in x])
    if type(x) is Term:
        return Lazy((), {BOOL: BOOLEAN, INT: WHOLE}.get(x.sort, FRACTION), lambda _: x)
    if isinstance(x, DataType):
        return lazy(int(x))
    if type(x) not in (bool, int, float, Fraction, str):
        raise Unsupported(f"there is no encoding of {x!r} as an array")
    dtype = {bool: BOOLEAN, int: WHOLE, str: as_type(object)}.get(type(x), FRACTION)
    result = Lazy((), dtype, lambda _: elements.literal(x, dtype))
    result.number = x
    return result


def _picked(items: Sequence[Formula], index: Index) -> Formula:
    return _first([t.equal(index[0], n) for n in range(len(items))], items)


def stack(rows: Sequence[Lazy]) -> Lazy:
    if not rows:
        return Lazy([0], WHOLE, lambda _: 0)
    dtype = promoted(*(row.dtype for row in rows))
    rows = [row.astype(dtype) for row in rows]
    path().demand(t.every(row.dims.equals(rows[0].dims) for row in rows[1:]))

    def read(index: Index) -> Formula:
        if type(index[0]) is int and 0 <= index[0] < len(rows):
            return rows[index[0]].at(index[1:])
        return _picked([row.at(index[1:]) for row in rows], index)

    return Lazy([len(rows), *rows[0].shape], dtype, read)


def mapped(function: Callable[..., Formula], dtype: Type, *operands: Lazy) -> Lazy:
    dims = lists.broadcast(*(each.dims for each in operands))
    return Lazy(dims, dtype, lambda index: function(*(x.spread_at(index, dims) for x in operands)))


def ufunc(name: str, *operands: Any) -> Lazy:
    arrays = [lazy(each) for each in operands]
    dtype = promoted(*(each.dtype for each in arrays))
    if name in ("divide", "sqrt", "exp", "log") and dtype.kind != "f":
        dtype = FRACTION if dtype.weak else DOUBLE
    function = elements.function(name, dtype)
    result = BOOLEAN if name in elements.PREDICATES.split() else dtype
    return mapped(function, result, *(each.astype(dtype) for each in arrays))


Term.__truediv__ = lambda a, b: ufunc("divide", a, b)  # type: ignore[operator]
Term.__rtruediv__ = lambda a, b: ufunc("divide", b, a)  # type: ignore[attr-defined]
