"""Arithmetic functions, on numbers and element by element on constants."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rewrite.engine.language import operators
from rewrite.engine.language import values as v
from rewrite.engine.language.functions.table import FUNCTIONS, Function, function


def each(ufunc: Callable[..., Any], *operands: Any) -> Any:
    arrays = [v.array(operand) for operand in operands]
    if operands[1:]:
        v.check_elements(np.broadcast(*(x.data for x in arrays)).size, *arrays)
    return v.element(v.result(ufunc(*(x.wide() for x in arrays)), *arrays))


def _enter(name: str, ufunc: Callable[..., Any], whole: bool = False) -> None:
    def run(x: Any) -> Any:
        value = each(ufunc, x)
        return int(value) if whole and isinstance(value, float) else value

    FUNCTIONS[name] = Function(name, run)


for _name in ("abs", "sign", "sqrt", "exp", "log", "log2", "log10", "isfinite", "isinf", "isnan"):
    _enter(_name, getattr(np, _name))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _enter(_name, getattr(np, _name))
    _enter(f"a{_name}", getattr(np, f"arc{_name}"))
_enter("erf", np.vectorize(math.erf, [np.float64]))
for _name in ("floor", "ceil", "round"):
    _enter(_name, getattr(np, _name), whole=True)


@function
def int_(x: Any) -> int:
    return int(v.scalar(x))


@function
def float_(x: Any) -> float:
    return float(v.scalar(x))


@function
def clip(x: Any, low: Any, high: Any) -> Any:
    return each(np.minimum, each(np.maximum, x, low), high)


@function
def where(condition: Any, a: Any, b: Any) -> Any:
    return each(np.where, v.Array(v.array(condition).data, None), a, b)


@function
def atan2(y: Any, x: Any) -> Any:
    return each(np.arctan2, y, x)


@function
def gcd(a: Any, b: Any) -> int:
    return math.gcd(v.integer(a), v.integer(b))


@function
def ceil_div(a: Any, b: Any) -> Any:
    floor = operators.arithmetic("//", operators.arithmetic("-", 0, a), b)
    return operators.arithmetic("-", 0, floor)


@function
def round_up(n: Any, multiple: Any) -> Any:
    return operators.arithmetic("*", ceil_div(n, multiple), multiple)
