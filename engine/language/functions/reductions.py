"""Functions that reduce a list or a constant, whole or along some axes."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from rewrite.engine.language import operators
from rewrite.engine.language import values as v
from rewrite.engine.language.functions.numbers import each
from rewrite.engine.language.functions.table import function
from rewrite.engine.language.values import Overflow


def _along(reduction: Callable[..., Any], items: Any, axes: Any, keepdims: Any) -> Any:
    listed = None if axes is None else tuple(v.integers(each(np.ravel, axes)))
    return each(partial(reduction, axis=listed, keepdims=v.truth(keepdims)), items)


def _unwrapped(reduction: Callable[..., Any]) -> Callable[..., Any]:
    """numpy's integers wrap silently, so the same is done in floats to see it."""

    def run(data: Any, **options: Any) -> Any:
        if data.dtype == np.int64 and np.any(abs(reduction(data * 1.0, **options)) > 2.0**63):
            raise Overflow("a computed integer is over 63 bits")
        return reduction(data, **options)

    return run


@function
def sum_(items: Any, axes: Any = None, keepdims: Any = False) -> Any:
    if isinstance(items, list) and axes is None:
        return reduce(partial(operators.arithmetic, "+"), items) if items else 0
    return _along(_unwrapped(np.sum), items, axes, keepdims)


@function
def prod(items: Any, axes: Any = None, keepdims: Any = False) -> Any:
    if isinstance(items, list) and axes is None:
        return reduce(partial(operators.arithmetic, "*"), items, 1)
    return _along(_unwrapped(np.prod), items, axes, keepdims)


@function
def mean(items: Any, axes: Any = None, keepdims: Any = False) -> Any:
    if not v.array(items).data.size:
        raise ValueError("there is no mean of nothing")
    return _along(np.mean, items, axes, keepdims)


@function
def min_(first: Any, *others: Any, axes: Any = None, keepdims: Any = False) -> Any:
    least = reduce(partial(each, np.minimum), others, first)
    return least if others and axes is None else _along(np.min, least, axes, keepdims)


@function
def max_(first: Any, *others: Any, axes: Any = None, keepdims: Any = False) -> Any:
    most = reduce(partial(each, np.maximum), others, first)
    return most if others and axes is None else _along(np.max, most, axes, keepdims)


@function
def all_(items: Any, axes: Any = None, keepdims: Any = False) -> Any:
    if isinstance(items, list) and axes is None:
        return operators.every(operators.attempt(all_, item) for item in items)
    return _along(np.all, items, axes, keepdims)


@function
def any_(items: Any, axes: Any = None, keepdims: Any = False) -> Any:
    if isinstance(items, list) and axes is None:
        return operators.some(operators.attempt(any_, item) for item in items)
    return _along(np.any, items, axes, keepdims)


def _position(reduction: Callable[..., Any], items: Any, axis: Any) -> Any:
    found = reduction(v.array(items).wide(), None if axis is None else v.integer(axis))
    return v.element(v.Array(np.asarray(found), None))


@function
def argmin(items: Any, axis: Any = None) -> Any:
    return _position(np.argmin, items, axis)


@function
def argmax(items: Any, axis: Any = None) -> Any:
    return _position(np.argmax, items, axis)


@function
def cumsum(items: Any, axis: Any = 0) -> Any:
    if isinstance(items, list) and not v.integer(axis):
        return list(accumulate(items, partial(operators.arithmetic, "+")))
    return each(partial(_unwrapped(np.cumsum), axis=v.integer(axis)), items)
