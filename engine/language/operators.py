"""Arithmetic, comparison and indexing, where a result may be unknown."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rewrite.engine.graph.sizes import Symbol, same
from rewrite.engine.graph.symbols import nonnegative
from rewrite.engine.language import values as v
from rewrite.engine.language.dtypes import DTYPES
from rewrite.engine.language.values import Array, Dynamic, Overflow, Ref, Unknown

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}
_ORDER: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MAX_BITS = 1024
_TENSORS = (Array, Ref)


def arithmetic(symbol: str, left: Any, right: Any) -> Any:
    if symbol == "@":
        return _product(v.array(left), v.array(right))
    if type(left) in _TENSORS and type(right) in _TENSORS:
        return _elementwise(symbol, v.array(left), v.array(right))
    if isinstance(left, list | str) or isinstance(right, list | str):
        if symbol == "+" and any(isinstance(left, t) and isinstance(right, t) for t in (list, str)):
            v.check_items(len(left) + len(right))
            return left + right
        items, count = (left, right) if isinstance(left, list | str) else (right, left)
        if symbol == "*" and isinstance(count, int):
            v.check_items(len(items) * count)
            return items * count
    if isinstance(left, Symbol) or isinstance(right, Symbol):
        if symbol in ("/", "**"):
            raise v.unusable(left if isinstance(left, Symbol) else right)
        sizes = (each if isinstance(each, Symbol) else v.integer(each) for each in (left, right))
        return _ARITHMETIC[symbol](*sizes)
    if isinstance(left, Array | Ref) or isinstance(right, Array | Ref):
        return _elementwise(symbol, v.array(left), v.array(right))
    for operand in (left, right):
        if not isinstance(operand, int | float):
            raise v.unusable(operand)
    if symbol == "**" and abs(left) > 1 and right * math.log2(abs(left)) > _MAX_BITS:
        raise Overflow("a power is too large")
    number = _ARITHMETIC[symbol](left, right)
    if isinstance(number, complex) or (isinstance(number, int) and number.bit_length() > _MAX_BITS):
        raise Overflow("a result is out of range")
    return number


def _elementwise(symbol: str, left: Array, right: Array) -> Array:
    b = right.wide()
    # numpy widens the weights of `w * k` a piece at a time, which spares a copy of them.
    a = left.data if left.data.dtype == np.float32 and b.dtype == np.float64 else left.wide()
    if a.size * b.size > v.MAX_ELEMENTS:
        v.check_elements(np.broadcast(a, b).size, left, right)
    if a.dtype.kind == "b" or b.dtype.kind == "b":
        a, b = (each.astype(np.int64) if each.dtype == bool else each for each in (a, b))
    if symbol in ("//", "%") and b.dtype == np.int64 and not b.all():
        raise ZeroDivisionError("division by zero")
    data = _ARITHMETIC[symbol](a, b)
    # numpy's integers wrap silently, so the same sum is done in floats to see it.
    if data.dtype.kind == "i" and (symbol == "**" or not (_is_small(left) and _is_small(right))):
        if (abs(_ARITHMETIC[symbol](a * 1.0, b) - data) > 2.0**62).any():
            raise Overflow("a computed integer is over 63 bits")
    return v.result(data, left, right)


def _is_small(whole: Array) -> bool:
    """Whether its integers are known, at a glance, to have at most 31 bits."""
    data = whole.data
    return data.itemsize < 4 or (data.size == 1 and abs(int(data.item())) < 2**31)


def _product(left: Array, right: Array) -> Array:
    a, b = left.wide(), right.wide()
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    v.check_elements(math.prod((*batch, *a.shape[-2:-1], *b.shape[1:][-1:])), left, right)
    return v.result(a @ b, left, right)


def beside(literal: Any, other: Any) -> Any:
    """A literal in the precision of the float constant `other`, if that type can hold it."""
    if not isinstance(other, Array | Ref) or not isinstance(literal, int | float):
        return literal
    return _as_precise(np.asarray(float(literal)), v.array(other).dtype, literal)


def _as_precise(data: NDArray[Any], dtype: np.dtype[Any] | None, otherwise: Any) -> Any:
    if dtype is None or v.kind(dtype) != "f" or not v.kind(data.dtype):
        return otherwise
    rounded = data.astype(dtype).astype(np.float64)
    holds = np.isfinite(rounded) & ((rounded != 0) | (data == 0))
    return Array(np.where(holds, rounded, data), None)


def compare(symbol: str, left: Any, right: Any) -> Any:
    """A bool, or an array of them if either side is a constant."""
    if symbol in ("in", "not in"):
        return _contains(right, left) == (symbol == "in")
    for operand in (left, right):
        if isinstance(operand, Unknown):
            raise operand
    if symbol in ("==", "!=") and (answer := _equal(left, right)) is not None:
        return answer == (symbol == "==")
    if Symbol in (type(left), type(right)) and {type(left), type(right)} <= {Symbol, int}:
        return _ordered(symbol, left, right)
    if isinstance(left, str) and isinstance(right, str):
        return _ORDER[symbol](left, right)
    if isinstance(left, Array | Ref) or isinstance(right, Array | Ref):
        a, b = v.array(left), v.array(right)
        v.check_elements(np.broadcast(a.data, b.data).size, a, b)
        a = a if a.dtype is not None else _as_precise(a.data, b.dtype, a)
        b = b if b.dtype is not None else _as_precise(b.data, a.dtype, b)
        return v.element(v.stored(np.asarray(_ORDER[symbol](_comparable(a), _comparable(b)))))
    for operand in (left, right):
        if not isinstance(operand, int | float):
            raise v.unusable(operand)
    return _ORDER[symbol](left, right)


def _ordered(symbol: str, left: Any, right: Any) -> bool:
    """No size is negative, which decides some comparisons whatever it is."""
    margin = (left - right if ">" in symbol else right - left) - ("=" not in symbol)
    if nonnegative(margin) or nonnegative(-margin - 1):
        return nonnegative(margin)
    raise v.unusable(left if isinstance(left, Symbol) else right)


def _comparable(value: Array) -> NDArray[Any]:
    data = value.rounded()
    return data.astype(np.float32) if data.itemsize < 4 and v.kind(data.dtype) == "f" else data


def _equal(left: Any, right: Any) -> bool | None:
    """Whether two things are equal, or None where they are to be compared element by element."""
    match left, right:
        case (None, _) | (_, None):
            return left is right
        case Ref(), Ref() if left.value is right.value and not left.editor.is_constant(left.value):
            return True
        case (Symbol(), Symbol() | int() | Array() | Ref()) | (int() | Array() | Ref(), Symbol()):
            a, b = (x if isinstance(x, Symbol) else v.integer(x) for x in (left, right))
            if (answer := same(a, b)) is None:
                raise Dynamic(f"the sizes {a} and {b} may or may not be equal")
            return answer
        case (Array() | Ref(), _) | (_, Array() | Ref()):
            return None
        case list(), list():
            pairs = zip(left, right, strict=False)
            return len(left) == len(right) and every(attempt(equal, *pair) for pair in pairs)
        case dict(), dict():
            return every(attempt(equal, left[key], right[key]) for key in left | right)
        case (ir.DataType() as dtype, str() as name) | (str() as name, ir.DataType() as dtype):
            if name not in DTYPES:
                raise TypeError(f"'{name}' is not a type")
            return DTYPES[name] == dtype
    return bool(left == right)


def equal(left: Any, right: Any) -> bool:
    """Whether two things are equal as a whole."""
    if isinstance(answer := compare("==", left, right), bool):
        return answer
    return v.array(left).data.shape == v.array(right).data.shape and bool(answer.data.all())


def _contains(container: Any, item: Any) -> bool:
    if isinstance(container, str):
        if not isinstance(item, str):
            raise v.unusable(item)
        return item in container
    return some(attempt(equal, item, other) for other in v.items(container))


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result, or its Unknown as a value."""
    try:
        return function(*arguments)
    except Unknown as unknown:
        return unknown


def every(answers: Iterable[Any]) -> bool:
    """One false answer decides; otherwise an unknown one leaves the whole unknown."""
    return not _decides(answers, False)


def some(answers: Iterable[Any]) -> bool:
    return _decides(answers, True)


def _decides(answers: Iterable[Any], deciding: bool) -> bool:
    unknown = None
    for answer in answers:
        if isinstance(answer := attempt(v.truth, answer), Unknown):
            unknown = unknown or answer
        elif answer == deciding:
            return True
    if unknown:
        raise unknown
    return False


def index(value: Any, subscripts: list[Any]) -> Any:
    if isinstance(value, dict):
        return value[subscripts[0]]
    if isinstance(value, list | str) and len(subscripts) == 1:
        return value[key if isinstance(key := subscripts[0], slice) else v.integer(key)]
    if isinstance(value, int | float | str):
        raise TypeError(f"{v.describe(value)} cannot be indexed so")
    whole = v.array(value)
    keys = tuple(
        key if key is None or key is ... or isinstance(key, slice | int) else v.array(key).wide()
        for key in subscripts
    )
    picks = math.prod(key.size for key in keys if isinstance(key, np.ndarray))
    v.check_elements(picks * whole.data.size // max(1, min(whole.data.shape, default=1)), whole)
    return v.element(Array(np.asarray(whole.data[keys]), whole.dtype))
