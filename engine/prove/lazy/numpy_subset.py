"""The part of numpy that references use, on lazy arrays. The lifted entries get it as `np`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any

import numpy as np

from rewrite.engine.prove.lazy import elements, lists, reductions
from rewrite.engine.prove.lazy.arrays import Index, Lazy, lazy, mapped, ufunc
from rewrite.engine.prove.lazy.dtypes import BOOLEAN, WHOLE, as_type, promoted
from rewrite.engine.prove.lazy.lists import Dims
from rewrite.engine.prove.lazy.reductions import folded, mean, reduced
from rewrite.engine.prove.logic import floats
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unsupported, path
from rewrite.engine.prove.logic.terms import Formula


def __getattr__(name: str) -> Any:
    """Types and constants are numpy's own. A function that is missing fails only when called."""
    if name in elements.NAMES:
        return partial(ufunc, name)
    if name.startswith("_"):
        raise AttributeError(name)
    if isinstance(real := getattr(np, name), type | float | np.generic) and name != "ndindex":
        return real

    def missing(*_: Any, **__: Any) -> Any:
        raise Unsupported(f"there is no encoding of numpy's {name}")

    return missing


def finfo(dtype: Any) -> Any:
    limits = floats.finfo(as_type(dtype).settle().numpy())
    return type("Limits", (), {name: float(getattr(limits, name)) for name in ("min", "max")})


def iinfo(dtype: Any) -> Any:
    return np.iinfo(as_type(dtype).settle().numpy())


# Making arrays


def array(x: Any, dtype: Any = None) -> Lazy:
    return lazy(x) if dtype is None else lazy(x).astype(dtype)


asarray = array


def broadcast_to(x: Any, shape: Any) -> Lazy:
    x, dims = lazy(x), Dims.of([shape] if t.is_formula(shape) else shape)
    return Lazy(dims, x.dtype, lambda index: x.spread_at(index, dims))


def full(shape: Any, value: Any, dtype: Any = None) -> Lazy:
    return broadcast_to(array(value, dtype), shape)


def zeros(shape: Any, dtype: Any = float) -> Lazy:
    return full(shape, 0, dtype)


def ones_like(x: Lazy) -> Lazy:
    return full(x.dims, 1, x.dtype)


def arange(count: Formula, dtype: Any = WHOLE) -> Lazy:
    return Lazy([count], WHOLE, lambda index: index[0]).astype(dtype)


def indices(shape: Sequence[Formula]) -> list[Lazy]:
    return [Lazy(shape, WHOLE, lambda index, n=n: index[n]) for n in range(len(shape))]  # type: ignore[misc]


# Element by element


def where(condition: Any, a: Any, b: Any) -> Lazy:
    dtype = promoted(lazy(a).dtype, lazy(b).dtype)
    return mapped(t.ite, dtype, array(condition, BOOLEAN), array(a, dtype), array(b, dtype))


def clip(x: Any, low: Any, high: Any) -> Lazy:
    return ufunc("minimum", ufunc("maximum", x, low), high)


def square(x: Any) -> Lazy:
    return ufunc("multiply", x, x)


def expm1(x: Any) -> Any:
    return ufunc("exp", x) - 1


def log1p(x: Any) -> Lazy:
    return ufunc("log", lazy(x) + 1)


def logaddexp(a: Any, b: Any) -> Lazy:
    return ufunc("log", ufunc("exp", a) + ufunc("exp", b))


def isclose(a: Any, b: Any, rtol: float, atol: float) -> Any:
    return abs(lazy(a) - b) <= atol + rtol * abs(lazy(b))


def expit(x: Any) -> Any:
    return 1 / (1 + ufunc("exp", -lazy(x)))


def ndtr(x: Any) -> Any:
    return (1 + ufunc("erf", lazy(x) / ufunc("sqrt", 2))) / 2


def tril(x: Lazy, k: Formula) -> Lazy:
    *_, rows, columns = indices(x.shape)
    return where(columns <= rows + k, x, 0)


def triu(x: Lazy, k: Formula) -> Lazy:
    *_, rows, columns = indices(x.shape)
    return where(columns >= rows + k, x, 0)


# Moving elements


def reshape(x: Any, shape: Any) -> Lazy:
    return lazy(x).reshape(shape)


take = Lazy.take


def concatenate(parts: Sequence[Any], axis: Formula = 0) -> Lazy:
    dtype = promoted(*(lazy(part).dtype for part in parts))
    arrays = [array(part, dtype) for part in parts]
    shape = arrays[0].shape
    path().demand(t.every(t.equal(each.dims.rank, len(shape)) for each in arrays))
    if not shape or any(each.ndim != len(shape) for each in arrays):
        path().demand(False)
        raise Unsupported("arrays of different ranks are joined")
    (axis,) = reductions.listed_axes(arrays[0], axis)
    for each in arrays[1:]:
        path().demand(t.all_equal(*(lists.with_item(x, axis, 0) for x in (shape, each.shape))))
    *starts, end = itertools.accumulate((lists.item(x.shape, axis) for x in arrays), initial=0)

    def read(index: Index) -> Formula:
        place = lists.item(index, axis)
        moved = (lists.with_item(index, axis, place - start) for start in starts)
        *firsts, found = (each.at(own) for each, own in zip(arrays, moved, strict=True))
        for element, stop in reversed(list(zip(firsts, starts[1:], strict=True))):
            found = t.ite(t.less(place, stop), element, found)
        return found

    return Lazy(lists.with_item(shape, axis, end), dtype, read)


def stack(parts: Sequence[Lazy], axis: Formula) -> Lazy:
    at = path().concrete(axis)
    path().demand(t.every(x.dims.equals(parts[0].dims) for x in parts))
    return concatenate([x.reshaped(Dims.of([*x.shape[:at], 1, *x.shape[at:]])) for x in parts], at)


def cumsum(items: Any, dtype: Any = None) -> list[Formula]:
    if not isinstance(items, list):
        raise Unsupported("there is no encoding of numpy's cumsum")
    return list(itertools.accumulate(items))


def split(x: Lazy, places: Sequence[Formula], axis: Formula) -> list[Lazy]:
    """`places` ascend, and lie inside."""
    if t.is_formula(places):
        raise Unsupported("there is no encoding of a split into any number of parts")
    shape = x.shape

    def part(start: Formula, stop: Formula) -> Lazy:
        def source(index: Index) -> Index:
            return lists.with_item(index, axis, lists.item(index, axis) + start)

        return x.view(lists.with_item(shape, axis, stop - start), source)

    return list(itertools.starmap(part, itertools.pairwise([0, *places, lists.item(shape, axis)])))


def tile(x: Any, repeats: Sequence[Formula]) -> Lazy:
    array = lazy(x)
    shape, counts = zip(*Dims.of(array.shape).columns(Dims.of(repeats)), strict=True) or ((), ())
    path().demand(t.every(t.at_least(count, 0) for count in counts))

    def source(index: Index) -> Index:
        columns = zip(index, shape, counts, strict=True)
        return [i if t.same(count, 1) else t.modulo(i, size) for i, size, count in columns]

    return array.view(map(t.multiply, shape, counts), source)


def repeat(x: Lazy, count: Formula, axis: Formula) -> Lazy:
    shape, axis = x.shape, path().concrete(*reductions.listed_axes(x, axis))
    path().demand(t.at_least(count, 0))
    copies = x.view(
        [*shape[: axis + 1], count, *shape[axis + 1 :]], lambda i: [*i[: axis + 1], *i[axis + 2 :]]
    )
    return copies.reshaped(Dims.of(lists.with_item(shape, axis, shape[axis] * count)))


def _reflected(i: Formula, size: Formula) -> Formula:
    turn = t.modulo(i, 2 * size - 2)
    return t.ite(t.equal(size, 1), 0, t.ite(t.less(turn, size), turn, 2 * size - 2 - turn))


_BORDERS: dict[str, Callable[[Formula, Formula], Formula]] = {
    "constant": lambda i, size: i,
    "edge": lambda i, size: t.maximum(t.minimum(i, size - 1), 0),
    "wrap": t.modulo,
    "reflect": _reflected,
}


def pad(x: Lazy, widths: Any, mode: str = "constant", constant_values: Any = 0) -> Lazy:
    shape, widths = x.shape, [tuple(pair) for pair in widths]
    fill = array(constant_values, x.dtype)
    path().demand(t.every(t.at_least(width, 0) for pair in widths for width in pair))

    def read(index: Index) -> Formula:
        own, inside = list(index), []
        for axis, pair in enumerate(widths):
            if t.keys(map(path().tidy, pair)) != t.keys([0, 0]):
                inside.append(t.within(index[axis] - pair[0], shape[axis]))
                own[axis] = _BORDERS[mode](index[axis] - pair[0], shape[axis])
        return t.ite(t.every(inside), x.at(own), fill.at()) if mode == "constant" else x.at(own)

    return Lazy([n + a + b for n, (a, b) in zip(shape, widths, strict=True)], x.dtype, read)


# Sums

sum = partial(reduced, "add")
prod = partial(reduced, "multiply")


def _extreme(
    join: str, x: Any, axis: Any = None, keepdims: Any = False, initial: Any = None
) -> Lazy:
    if initial is not None and abs(initial) != math.inf:
        raise Unsupported(f"there is no encoding of a {join} that starts from {initial}")
    return reductions.extreme(join, x) if axis is None else reduced(join, x, axis, keepdims)


max = partial(_extreme, "maximum")
min = partial(_extreme, "minimum")


def _norm(x: Lazy, order: Formula, axis: Formula, keepdims: bool) -> Lazy:
    if path().concrete(order) == 1:
        return reduced("add", abs(x), axis, keepdims)
    return ufunc("sqrt", reduced("add", square(x), axis, keepdims))


linalg = SimpleNamespace(norm=_norm)  # of order 1 or 2


def einsum(*arguments: Any) -> Lazy:
    if isinstance(arguments[0], str):
        given, _, wanted = arguments[0].replace("...", ".").partition("->")
        operands = [lazy(each) for each in arguments[1:]]
        pairs = list(zip(operands, given.split(","), strict=True))
        spare = next((x.ndim - len(term) + 1 for x, term in pairs if "." in term), 0)
        *labels, result = (
            term.replace(".", "0123456789"[:spare]) for term in (*given.split(","), wanted)
        )
    else:
        operands, labels, result = list(arguments[:-1:2]), list(arguments[1::2]), arguments[-1]
    sizes: dict[Any, Formula] = {}
    for x, own in zip(operands, labels, strict=True):
        sizes = dict(zip(own, x.shape, strict=True)) | sizes
    summed = [label for label in sizes if label not in result]
    dtype = promoted(*(x.dtype for x in operands))
    operands, times = [x.astype(dtype) for x in operands], elements.function("multiply", dtype)

    def body(index: Index, other: Index) -> Formula:
        at = dict(zip([*result, *summed], [*index, *other], strict=True))
        pairs = zip(operands, labels, strict=True)
        return reduce(times, (x.at([at[label] for label in own]) for x, own in pairs))

    return folded("add", [sizes[n] for n in result], dtype, [sizes[n] for n in summed], body)


def matmul(a: Any, b: Any) -> Lazy:
    dtype = promoted(lazy(a).dtype, lazy(b).dtype)
    a, b, times = array(a, dtype), array(b, dtype), elements.function("multiply", dtype)
    if not a.ndim or not b.ndim:
        path().demand(False)
        raise Unsupported("a scalar is multiplied as a matrix")
    rows, columns, depth = a.shape[-2:-1], b.shape[1:][-1:], a.shape[-1]
    path().demand(t.equal(depth, b.shape[-2:][0]))
    batch = lists.broadcast(a.shape[:-2], b.shape[:-2]).slots
    left, right = Dims.of([*batch, *rows, depth]), Dims.of([*batch, *b.shape[-2:]])

    def body(index: Index, other: Index) -> Formula:
        lead, middle = index[: len(batch)], len(batch) + len(rows)
        first = a.spread_at([*index[:middle], *other], left)
        return times(first, b.spread_at([*lead, *other, *index[middle:]], right))

    return folded("add", [*batch, *rows, *columns], dtype, [depth], body)


for _name, _method in {
    "sum": sum,
    "max": max,
    "min": min,
    "mean": mean,
    "all": reductions.everywhere,
    "any": reductions.somewhere,
    "__matmul__": matmul,
}.items():
    setattr(Lazy, _name, lambda *args, method=_method, **options: method(*args, **options))


# In place of `ops.taps`


def strided(x: Lazy, runs: Sequence[tuple[Formula, Formula, Formula]]) -> Lazy:
    lead = x.ndim - len(runs)

    def source(index: Index) -> Index:
        steps = zip(runs, index[lead:], strict=True)
        return [*index[:lead], *(first + step * i for (first, step, _), i in steps)]

    return x.view([*x.shape[:lead], *(count for _, _, count in runs)], source)


def scattered(x: Lazy, runs: Sequence[tuple[Formula, ...]], sizes: Sequence[Formula]) -> Lazy:
    lead, zero = x.ndim - len(runs), array(0, x.dtype)

    def read(index: Index) -> Formula:
        own, met = list(index[:lead]), []
        for (first, step, count), i in zip(runs, index[lead:], strict=True):
            own.append(t.floor_divide(i - first, step))
            met += [t.equal(t.modulo(i - first, step), 0), t.within(own[-1], count)]
        return t.ite(t.every(met), x.at(own), zero.at())

    return Lazy([*x.shape[:lead], *sizes], x.dtype, read)


def over_indices(join: Any, sizes: Sequence[Formula], part: Callable[[Any], Lazy]) -> Lazy:
    first = part((0,) * len(sizes))
    return folded(join.args[0], first.dims, first.dtype, sizes, lambda i, k: part(tuple(k)).at(i))
