"""The language's functions on terms. One that is missing here is computed only on plain values."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from typing import Any

from rewrite.engine.language.functions import FUNCTIONS
from rewrite.engine.language.functions.types import as_type as named_type
from rewrite.engine.language.patterns import op_name
from rewrite.engine.language.values import Unknown
from rewrite.engine.ops.call import Trait
from rewrite.engine.prove import constants as c
from rewrite.engine.prove import operators
from rewrite.engine.prove.constants import LISTS, Constant, constant
from rewrite.engine.prove.graph import Value
from rewrite.engine.prove.lazy import lists, numpy_subset, reductions
from rewrite.engine.prove.lazy.arrays import Lazy, ufunc
from rewrite.engine.prove.lazy.dtypes import BOOLEAN, INT64, WHOLE, Type, as_type, promoted
from rewrite.engine.prove.lazy.lists import Dims, Sorted
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unsupported, path
from rewrite.engine.prove.logic.terms import BOOL, Formula
from rewrite.engine.prove.nodes import leaf

ON_TERMS: dict[str, Callable[..., Any]] = {}
# Their answers depend on what is known of dynamic sizes, which a number in a proof may stand for.
NEVER_PLAIN = {"same", "fits", "static", "known", "reshaping"}


def on_terms(run: Callable[..., Any]) -> Callable[..., Any]:
    ON_TERMS[run.__name__.rstrip("_")] = run
    return run


def _if_known(condition: Formula) -> Formula:
    """It is false also where it holds, but the engine cannot tell."""
    return t.and_(condition, path().unknown("known", BOOL))


# About a value


def _dims(x: Any) -> Dims:
    return x.dims if isinstance(x, Value) else constant(x).data.dims


def _sizes(x: Any) -> Dims:
    """A list is a shape already."""
    return (
        x if isinstance(x, Dims) else Dims.of(c.integers(x)) if isinstance(x, LISTS) else _dims(x)
    )


ON_TERMS |= {
    "shape": _dims,
    "rank": lambda x: path().resolved(_dims(x).rank),
    "size": lambda x: t.product(_dims(x).padded(0)),
    "present": lambda x: x is not None,
    "default": lambda x, otherwise: otherwise if x is None else x,
    "known": lambda x: _if_known(not isinstance(x, Unknown)),
    "static": lambda x: _if_known(True),
    "fits": lambda small, big: _if_known(_sizes(small).fits(_sizes(big))),
    "list": c.items,
    "reversed": lambda items: c.items(items)[::-1],
    "enumerate": lambda items: [list(pair) for pair in enumerate(c.items(items))],
    "sorted": lambda items: Sorted(_whole_numbers(items)),
    "argsort": lambda items: lists.order(c.integers(items)),
}


@on_terms
def bytes_(x: Any) -> Formula:
    return (ON_TERMS["size"](x) * dtype(x).split(lambda each: each.bitwidth) + 7) // 8


@on_terms
def dtype(x: Any) -> Any:
    if not isinstance(x, Value) and (x := constant(x)).dtype is None:
        return x.data.dtype.settle()
    return x.dtype


@on_terms
def elements(x: Any) -> list[Any]:
    if not isinstance(x, Value):
        return c.items(x)
    path().demand(t.at_least(1, x.dims.rank))
    if x.dtype.family() not in ("bool", "integer"):
        raise Unknown("only integers are followed")
    return [t.number(x.data().at([n])) for n in range(path().concrete(x.dims.padded(1)[-1]))]


@on_terms
def same(a: Any, b: Any) -> Formula:
    try:
        with path().demanding(lambda condition, problem: None):
            return _if_known(operators.equal(a, b))
    except Unknown:
        return False


@on_terms
def op(x: Any) -> str:
    if x is None:
        raise Unknown("it is absent")
    if not isinstance(x, Value) or x.node is None:
        raise Unsupported("the op before the match may be any")
    return op_name(x.node.op)


@on_terms
def inputs(x: Any) -> list[Value]:
    if not isinstance(x, Value) or x.node is None or not x.node.matched:
        raise Unsupported("the op before the match may be any")
    if Trait.COMMUTATIVE in x.node.call.traits:
        raise Unsupported(f"the inputs of {x.node.op[1]} may be in any order")
    return [each for each in x.node.inputs if each is not None]


# Shapes


@on_terms
def broadcast(*shapes: Any) -> Dims:
    return lists.broadcast(*(x if isinstance(x, Dims) else c.integers(x) for x in shapes))


@on_terms
def reshaping(old: Any, new: Any) -> Value:
    """It is taken at its word: with it, Reshape turns the one shape into the other."""

    def refuse() -> Lazy:
        raise Unsupported("only Reshape can take the result of `reshaping`")

    target = Value("reshaping", INT64, Dims.of([_sizes(new).rank]), refuse)
    target.reshaping = _sizes(old), _sizes(new)
    return target


@on_terms
def earliest(x: Any, sizes: Any = None) -> Value:
    found = leaf(path().unknown("earliest").data[0])
    if sizes is None:
        path().assume(found.dims.equals(_dims(x)))
    return found


@on_terms
def axes_of(x: Any, sizes: Any) -> list[Formula]:
    shape, wanted = list(_dims(x)), c.integers(sizes)
    if not shape or len(wanted) > len(shape):
        raise Unknown("it has too few axes")
    start = path().unknown("start", low=0, high=len(shape) - len(wanted))
    axes = [start + n for n in range(len(wanted))]
    path().demand(t.all_equal((lists.item(shape, axis) for axis in axes), wanted))
    return axes


# Lists


def _whole_numbers(items: Any) -> list[Formula]:
    if not all(map(t.is_formula, found := c.items(items))):
        raise Unsupported("there is no encoding of the order of constants")
    return found


@on_terms
def len_(items: Any) -> Formula:
    if c.is_tensor(items):
        return operators.index(_dims(items), [0])
    return path().resolved(items.rank) if isinstance(items, Dims) else len(c.items(items))


@on_terms
def range_(first: Any, stop: Any = None, step: Any = 1) -> Any:
    bounds = (0, first, step) if stop is None else (first, stop, step)
    return operators.computed(
        FUNCTIONS["range"].run, *(path().concrete(c.integer(x)) for x in bounds)
    )


@on_terms
def unique(items: Any) -> list[Formula]:
    if path().split(lists.distinct(found := _whole_numbers(items))):
        return found
    firsts = [t.not_(t.some(t.equal(x, y) for y in found[:n])) for n, x in enumerate(found)]
    return lists.kept(found, firsts)


@on_terms
def zip_(*columns: Any) -> list[Any]:
    return operators.computed(FUNCTIONS["zip"].run, *map(c.items, columns))  # type: ignore[no-any-return]


@on_terms
def index(items: Any, item: Any) -> Formula:
    if not (members := c.items(items)):
        raise Unknown("the list is empty")
    return lists.position([operators.equal(item, other) for other in members])


# Numbers


def each(function: Callable[..., Lazy], *operands: Any) -> Any:
    arrays = [constant(operand) for operand in operands]
    return c.result(function(*(x.wide() for x in arrays)), *arrays).element()


for _name in ("abs", "sign", "sqrt", "exp", "log", "isfinite", "isinf", "isnan", "tanh", "erf"):
    ON_TERMS[_name] = partial(each, partial(ufunc, _name))


@on_terms
def int_(x: Any) -> Formula:
    return c.integer(x)


@on_terms
def float_(x: Any) -> Constant:
    return Constant(Constant(c.scalar(x), None).wide().astype(float), None)


@on_terms
def clip(x: Any, low: Any, high: Any) -> Any:
    return each(numpy_subset.clip, x, low, high)


@on_terms
def where(condition: Any, a: Any, b: Any) -> Any:
    return each(numpy_subset.where, Constant(constant(condition).data, None), a, b)


@on_terms
def ceil_div(a: Any, b: Any) -> Any:
    floor = operators.arithmetic("//", operators.arithmetic("-", 0, a), b)
    return operators.arithmetic("-", 0, floor)


@on_terms
def round_up(n: Any, multiple: Any) -> Any:
    return operators.arithmetic("*", ceil_div(n, multiple), multiple)


# Reductions


def _along(reduction: Callable[..., Lazy], items: Any, axes: Any, keepdims: Any) -> Any:
    listed = (
        axes
        if axes is None
        else c.integers(axes if isinstance(axes, LISTS) else reshape(axes, [-1]))
    )
    keep = path().split(c.truth(keepdims))
    return each(
        lambda x: reduction(x.astype(WHOLE) if x.dtype.family() == "bool" else x, listed, keep),
        items,
    )


def _joined(symbol: str, join: str, items: Any, axes: Any = None, keepdims: Any = False) -> Any:
    if isinstance(items, LISTS) and axes is None:
        return reduce(partial(operators.arithmetic, symbol), c.items(items), int(symbol == "*"))
    return _along(partial(reductions.reduced, join), items, axes, keepdims)


def _extreme(join: str, first: Any, *others: Any, axes: Any = None, keepdims: Any = False) -> Any:
    if axes is not None or keepdims:
        raise Unsupported(f"there is no encoding of a {join} along axes")
    if others:
        return reduce(partial(each, partial(ufunc, join)), others, first)
    return each(partial(reductions.extreme, join), first)


def _quantified(every: bool, items: Any, axes: Any = None, keepdims: Any = False) -> Formula:
    if axes is not None or keepdims:
        raise Unsupported("there is no encoding of `all` or `any` along axes")
    if not isinstance(items, LISTS):
        return (reductions.everywhere if every else reductions.somewhere)(constant(items).wide())
    answers = (
        path().unknown("item", BOOL) if isinstance(x, Unknown) else _quantified(every, x)
        for x in items
    )
    return (t.every if every else t.some)(answers)


ON_TERMS |= {
    "sum": partial(_joined, "+", "add"),
    "prod": partial(_joined, "*", "multiply"),
    "min": partial(_extreme, "minimum"),
    "max": partial(_extreme, "maximum"),
    "all": partial(_quantified, True),
    "any": partial(_quantified, False),
}


@on_terms
def mean(items: Any, axes: Any = None, keepdims: Any = False) -> Any:
    path().demand(t.less(0, constant(items).data.size))
    return _along(reductions.mean, items, axes, keepdims)


@on_terms
def cumsum(items: Any, axis: Any = 0) -> list[Any]:
    if not isinstance(items, LISTS) or not t.same(axis, 0):
        raise Unsupported("there is no encoding of `cumsum` on a constant")
    return list(accumulate(items, partial(operators.arithmetic, "+")))


# Constants


@on_terms
def reshape(x: Any, shape: Any) -> Constant:
    whole = constant(x)
    if isinstance(shape, Dims):
        if path().implied(t.every(t.equal(*pair) for pair in shape.columns(whole.data.dims))):
            only_rank = Dims(tuple(whole.data.dims.padded(len(shape.slots))), shape.rank)
            return Constant(whole.data.view(only_rank, lambda index: index), whole.dtype)
        path().demand(t.equal(t.product(shape.padded(0)), whole.data.size))
        return Constant(whole.data.reshaped(shape), whole.dtype)
    sizes = c.integers(shape)
    if not path().implied(t.every(t.at_least(n, 0) for n in sizes if not t.same(n, -1))):
        raise Unsupported("a size for `reshape` may be negative")
    return Constant(whole.data.reshape(sizes), whole.dtype)


@on_terms
def along(vector: Any, axis: Any, rank: Any) -> Constant:
    whole, count, axis = constant(vector), path().concrete(c.integer(rank)), c.integer(axis)
    path().demand(t.and_(t.at_least(axis, -count), t.less(axis, count)))
    sizes = lists.with_item([1] * count, axis, whole.data.size)
    return Constant(whole.data.reshaped(Dims.of(sizes)), whole.dtype)


@on_terms
def transpose(x: Any, perm: Any = None) -> Constant:
    whole = constant(x)
    if perm is None:
        return Constant(whole.data.transpose(), whole.dtype)
    if len(order := c.integers(perm)) != whole.data.ndim:
        raise Unknown("the axes do not match")
    return Constant(whole.data.transpose(reductions.listed_axes(whole.data, order)), whole.dtype)


@on_terms
def expand(x: Any, shape: Any) -> Constant:
    whole = constant(x)
    return Constant(
        numpy_subset.broadcast_to(whole.data, broadcast(whole.data.dims, shape)), whole.dtype
    )


@on_terms
def concat(parts: Any, axis: Any = 0) -> Constant:
    if not (arrays := [constant(part) for part in c.items(parts)]):
        raise Unknown("there is nothing to join")
    alike = all(x.data.dtype.is_(arrays[0].data.dtype) for x in arrays)
    joined = numpy_subset.concatenate(
        [x.data if alike else x.wide() for x in arrays], c.integer(axis)
    )
    return (
        Constant(joined, arrays[0].dtype)
        if alike and arrays[0].dtype
        else c.result(joined, *arrays)
    )


@on_terms
def tile(x: Any, repeats: Any) -> Constant:
    return Constant(
        numpy_subset.tile((whole := constant(x)).data, c.integers(repeats)), whole.dtype
    )


@on_terms
def repeat(x: Any, count: Any, axis: Any = 0) -> Constant:
    whole = constant(x)
    return Constant(numpy_subset.repeat(whole.data, c.integer(count), c.integer(axis)), whole.dtype)


@on_terms
def pad(x: Any, pads: Any, value: Any = 0) -> Constant:
    whole, widths, fill = constant(x), c.integers(pads), c.scalar(value)
    if len(widths) != 2 * whole.data.ndim:
        raise Unknown("the pads do not match")
    data = whole.wide().astype(promoted(whole.wide().dtype, Constant(fill, None).wide().dtype))
    pairs = zip(widths, widths[whole.data.ndim :], strict=False)
    return c.result(numpy_subset.pad(data, pairs, constant_values=fill), whole)


@on_terms
def cast(x: Any, type: Any) -> Constant:
    target = type if isinstance(type, Type) else as_type(named_type(type))
    if target == BOOLEAN:
        return Constant(constant(x).wide().astype(BOOLEAN), BOOLEAN)
    return Constant(c.converted(constant(x), target), target)
