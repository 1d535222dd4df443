"""Equations between what a rule can name: unknowns, lists of them, tensors and plain values."""

from functools import partial
from typing import Any

import numpy as np

from rewrite.engine.fuzz.dtypes import carrier
from rewrite.engine.fuzz.sketch import Row, Sketch, Value
from rewrite.engine.fuzz.solver import Conflict, Variable, check
from rewrite.engine.fuzz.traits import Bound
from rewrite.engine.language import values as v
from rewrite.engine.language.dtypes import DTYPES
from rewrite.engine.ops.drawing import ABSENT
from rewrite.engine.verify.oracle import Array


def is_absent(term: Any) -> bool:
    match term:
        case Variable():
            return term.get() is ABSENT
        case Row():
            return term.length.get() is ABSENT
    return term is None


def equate(sketch: Sketch, left: Any, right: Any) -> None:
    """Make two terms equal as a whole."""
    match left, right:
        case Row(), Row():
            left.length.set(right.length)
            sketch.solver.post(lambda: None if is_absent(left) else left.set(right.variables()))
        case Value(), Value():
            left.like(right)
            if left.listed and right.listed:
                sketch.solver.post(lambda: equate(sketch, left.items(), right.items()))
            elif left is not right:
                sketch.solver.post(lambda: same_contents(left, right))
        case (Value() as value, Row() | list() as other) | (
            Row() | list() as other,
            Value() as value,
        ):
            if value.listed:
                return equate(sketch, value.vector(), other)
            items = other.variables() if isinstance(other, Row) else other
            value.has(len(items))
            fill(value, [_plain(i.get() if isinstance(i, Variable) else i) for i in items])
        case (Row() as row, list() as items) | (list() as items, Row() as row):
            row.length.set(len(items))
            equate(sketch, row.variables(), items)
        case list(), list():
            check(len(left) == len(right))
            for pair in zip(left, right, strict=True):
                equate(sketch, *pair)
        case dict(), dict():
            check(left.keys() == right.keys())
            equate(sketch, [*left.values()], [right[name] for name in left])
        case (Value() as value, other) | (other, Value() as value):
            return _equate_contents(value, other)
        case (Row() as row, other) | (other, Row() as row):
            check(other is None or isinstance(other, v.Array))
            equate(sketch, row.length if other is None else row, other and v.items(other))
        case (Variable() as variable, other) | (other, Variable() as variable):
            named_type = isinstance(other, str) and variable.key[-1] == "dtype"
            variable.set(DTYPES.get(other, other) if named_type else _plain(other))
        case _:
            check(_plain(left) == _plain(right))
    return None


def _plain(term: Any) -> Any:
    check(not isinstance(term, list | dict))
    number = v.scalar(term) if isinstance(term, v.Array) else ABSENT if term is None else term
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _equate_contents(value: Value, other: Any) -> None:
    check(other is not None and not isinstance(other, str | dict))
    if isinstance(other, v.Array) and other.data.ndim:
        value.has(*other.data.shape)
        return fill(value, other.data)
    single(value)
    if isinstance(other, Variable) and value.listed:
        return value.item(0).set(other)
    return fill(value, other.get() if isinstance(other, Variable) else _plain(other))


def single(value: Value) -> None:
    """It has one element, at any rank."""
    value.sketch.solver.post(lambda: value.has(*[1] * value.rank.get()))


def broadcasts_to(sketch: Sketch, small: Row | list[Any], big: Row | list[Any]) -> None:
    """The first shape broadcasts to the second without enlarging it."""

    def axis(own: Any, target: Any) -> None:
        size, wanted = (n.peek() if isinstance(n, Variable) else n for n in (own, target))
        if size not in (None, 1):
            equate(sketch, target, size)
        elif size is None:
            if wanted is not None:
                own.within((1, wanted))
            own.get()

    if isinstance(small, Row):
        most = big.length.peek() if isinstance(big, Row) else len(big)
        if most is not None:
            small.length.within(range(most + 1))
    owns = small.variables() if isinstance(small, Row) else small
    if isinstance(big, Row):
        big.length.within(Bound(">=", len(owns)))
    targets = big.variables() if isinstance(big, Row) else big
    check(len(owns) <= len(targets))
    for own, target in zip(reversed(owns), reversed(targets), strict=False):
        sketch.solver.post(partial(axis, own, target))


def same_contents(left: Value, right: Value) -> None:
    """Equal element by element, after broadcasting. Whichever is known first gives the other."""
    if right.data.peek() is not None or right.listed or right.size() < left.size():
        left, right = right, left
    fill(right, left.array())


def fill(value: Value, contents: Any) -> None:
    """Give `value` these elements, or this one everywhere."""
    wanted = _conformed(np.asarray(contents), value)
    if value.listed:
        for item, number in zip(value.items(), wanted.ravel().tolist(), strict=True):
            item.set(_plain(number))
    elif value.data.peek() is None:
        value.data.set(wanted)
    else:
        check(np.array_equal(value.array(), wanted))


def _conformed(contents: Array, value: Value) -> Array:
    shape, dtype = value.shape(), value.numpy_dtype()
    check(value.size() <= value.sketch.most_elements and dtype.kind != "O")
    contents = contents.astype(carrier(contents.dtype), copy=False)
    check(contents.dtype.kind in "biuf")
    if contents.size and (contents == contents.flat[0]).all():
        contents = np.asarray(contents.flat[0])
    try:
        with np.errstate(all="ignore"):
            wanted = np.broadcast_to(contents, shape).astype(dtype)
    except ValueError:
        raise Conflict from None
    held = wanted.astype(carrier(dtype), copy=False)
    if held.dtype.kind == "f":  # rounded, but neither to zero nor to infinity
        check(((held != 0) == (contents != 0)).all())
        check((np.isfinite(held) == np.isfinite(contents)).all())
    else:
        check((held == contents).all())
    return wanted
