"""Arithmetic functions, on numbers and element by element on constants."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from rewrite.engine.language import operators
from rewrite.engine.language import values as v
from rewrite.engine.language.functions.table import FUNCTIONS, Function, function


def _each(ufunc: Callable[..., Any], *operands: Any) -> Any:
    arrays = [v.array(operand) for operand in operands]
    v.check_elements(np.broadcast(*(each.data for each in arrays)).size, *arrays)
    return v.element(v.result(ufunc(*(each.wide() for each in arrays)), *arrays))


def _enter(name: str, ufunc: Callable[..., Any], whole: bool = False) -> None:
    def run(x: Any) -> Any:
        value = _each(ufunc, x)
        return int(value) if whole and isinstance(value, float) else value

    FUNCTIONS[name] = Function(name, run)


for _name in ("abs", "sqrt", "exp", "log", "log2", "tanh", "sign", "isfinite", "isnan"):
    _enter(_name, getattr(np, _name))
for _name in ("floor", "ceil", "round"):
    _enter(_name, getattr(np, _name), whole=True)


@function
def int_(x: Any) -> int:
    return int(v.scalar(x))


@function
def float_(x: Any) -> float:
    return float(v.scalar(x))


@function
def min_(first: Any, *others: Any) -> Any:
    return reduce(partial(_each, np.minimum), others, first) if others else _each(np.min, first)


@function
def max_(first: Any, *others: Any) -> Any:
    return reduce(partial(_each, np.maximum), others, first) if others else _each(np.max, first)


@function
def clip(x: Any, low: Any, high: Any) -> Any:
    return min_(max_(x, low), high)


@function
def where(condition: Any, a: Any, b: Any) -> Any:
    return _each(np.where, v.Array(v.array(condition).data, None), a, b)


@function
def sum_(items: Any, axes: Any = None) -> Any:
    if isinstance(items, list) and axes is None:
        return reduce(partial(operators.arithmetic, "+"), items) if items else 0
    over = axes if axes is None or isinstance(axes, int) else tuple(v.integers(axes))
    return _each(partial(np.sum, axis=over), items)


@function
def prod(items: Any) -> Any:
    factors = items if isinstance(items, list) else v.items(_each(np.ravel, items))
    return reduce(partial(operators.arithmetic, "*"), factors, 1)


@function
def ceil_div(a: Any, b: Any) -> Any:
    floor = operators.arithmetic("//", operators.arithmetic("-", 0, a), b)
    return operators.arithmetic("-", 0, floor)


@function
def round_up(n: Any, multiple: Any) -> Any:
    return operators.arithmetic("*", ceil_div(n, multiple), multiple)
