"""The language's operators on terms, as `language.operators` has them for one match."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx_ir import DataType

from rewrite.engine.language import operators as plain
from rewrite.engine.language import values as v
from rewrite.engine.language.dtypes import DTYPES
from rewrite.engine.language.values import Unknown
from rewrite.engine.prove import constants as c
from rewrite.engine.prove.attributes import Others
from rewrite.engine.prove.constants import LISTS, Constant, constant, is_tensor
from rewrite.engine.prove.graph import Value
from rewrite.engine.prove.lazy import lists, numpy_subset, python_subset
from rewrite.engine.prove.lazy.arrays import Lazy, ufunc
from rewrite.engine.prove.lazy.dtypes import BOOLEAN, WHOLE, Arithmetic, Type
from rewrite.engine.prove.lazy.lists import MAX_RANK, Dims, Sorted
from rewrite.engine.prove.lazy.reductions import everywhere
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unsupported, path
from rewrite.engine.prove.logic.terms import Formula, Term

_UFUNCS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "**": "power",
    "//": "floor_divide",
    "%": "mod",
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


def is_plain(value: Any) -> bool:
    """Whether the engine's own functions can compute with it."""
    if type(value) is list:
        return all(map(is_plain, value))
    return value is None or isinstance(value, int | float | str)


def computed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """By the engine's own function. Only here does an error of Python's mean "unknown"."""
    try:
        found = function(*arguments, **keywords)
    except TypeError as error:
        raise Unsupported(f"an expression cannot be computed: {error}") from None
    except (ArithmeticError, LookupError, ValueError) as error:
        raise Unknown(str(error)) from None
    return _from_engine(found)


def _from_engine(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_from_engine, value))
    return constant(value) if isinstance(value, v.Array) else value


def arithmetic(symbol: str, left: Any, right: Any) -> Any:
    exactly = symbol == "/" and path().store(Arithmetic).real
    if is_plain(left) and is_plain(right) and not (exactly and right):
        return computed(plain.arithmetic, symbol, left, right)
    if symbol == "+" and isinstance(left, LISTS) and isinstance(right, LISTS):
        return _joined(left, right)
    if symbol == "*" and not is_tensor(left) and not is_tensor(right):
        for items, count in ((left, right), (right, left)):
            if isinstance(items, LISTS):
                return _repeated(list(items), c.integer(count))
    a, b = constant(left), constant(right)
    x, y = (
        each.astype(WHOLE) if each.dtype is BOOLEAN or each.dtype.sort() == t.BOOL else each
        for each in (a.wide(), b.wide())
    )
    if symbol in ("//", "%") and y.dtype.family() == "integer":
        path().demand(everywhere(y != 0))
    found = c.result(
        numpy_subset.matmul(x, y) if symbol == "@" else ufunc(_UFUNCS[symbol], x, y), a, b
    )
    return found if is_tensor(left) or is_tensor(right) or symbol == "@" else found.element()


def _repeated(items: list[Any], count: Formula) -> Any:
    """Ones stand before a shape to give it a rank, which can stay open."""
    if type(count) is Term and count.high <= MAX_RANK and len(items) == 1:
        if type(items[0]) is int and items[0] == 1:
            return Dims((1,) * MAX_RANK, t.maximum(count, 0))
    return items * path().concrete(count)


def _joined(left: Any, right: Any) -> Any:
    if type(left) is Dims and left.is_open() and all(t.same(size, 1) for size in left.slots):
        if type(right) is Dims or all(t.sort_of(x) == t.INT for x in right):
            rank = t.add(left.rank, (sizes := Dims.of(right)).rank)
            if path().knowledge.evident(t.at_least(MAX_RANK, rank)):
                return Dims(tuple(sizes.padded(MAX_RANK)), rank)
    return [*left, *right]


def beside(literal: Any, other: Any) -> Any:
    """A literal in the precision of the float constant `other`, if that type can hold it."""
    if not is_tensor(other) or not isinstance(literal, int | float):
        return literal
    dtype = constant(other).dtype
    if dtype is None or dtype.family() != "ieee":
        return literal
    stand_in = v.stored(np.zeros((), dtype.settle().numpy()))
    return float(plain.beside(literal, stand_in).data)


def compare(symbol: str, left: Any, right: Any) -> Any:
    if is_plain(left) and is_plain(right):
        return computed(plain.compare, symbol, left, right)
    if symbol in ("in", "not in"):
        found = contains(right, left)
        return found if symbol == "in" else t.not_(found)
    for operand in (left, right):
        if isinstance(operand, Unknown):
            raise operand
    if symbol in ("==", "!=") and (answer := _whole_equal(left, right)) is not None:
        return answer if symbol == "==" else t.not_(answer)
    if (
        not is_tensor(left)
        and not is_tensor(right)
        and any(isinstance(x, LISTS) for x in (left, right))
    ):
        raise Unsupported("lists are compared by order")
    a, b = constant(left), constant(right)
    x, y = _comparable(a, b), _comparable(b, a)
    return Constant(ufunc(_UFUNCS[symbol], x, y), BOOLEAN).element()


def _comparable(own: Constant, other: Constant) -> Lazy:
    """Widened, which keeps the order. A literal first takes the precision of the other side."""
    if own.dtype is None and other.dtype is not None and other.dtype.family() == "ieee":
        if own.data.number is None:
            raise Unsupported("a computed number is compared with a float constant")
        own = constant(beside(own.data.number, other))
    data = Constant(own.rounded(), None).wide()
    return data.astype(WHOLE) if data.dtype.family() == "bool" else data


def _whole_equal(left: Any, right: Any) -> Formula | None:
    """None where the two are compared element by element."""
    if left is None or right is None:
        return left is right
    if (
        isinstance(left, Value)
        and isinstance(right, Value)
        and not (left.constant and right.constant)
    ):
        raise Unsupported("two values are compared, which may be one")
    if is_tensor(left) or is_tensor(right):
        return None
    if isinstance(left, LISTS) and isinstance(right, LISTS):
        if Dims in (type(left), type(right)) or Sorted in (type(left), type(right)):
            sides = (x if type(x) is not list else c.integers(x) for x in (left, right))
            return python_subset.equal(*sides)
        return len(left) == len(right) and t.every(map(equal, left, right))
    for dtype, other in ((left, right), (right, left)):
        if isinstance(dtype, Type) and isinstance(other, Type | int | str):
            if isinstance(other, str) and other not in DTYPES:
                raise Unsupported(f"'{other}' is not a type")
            return dtype == (DTYPES[other] if isinstance(other, str) else other)
    if all(isinstance(x, int | float | Term | Type) for x in (left, right)):
        return None
    if any(isinstance(x, Others) for x in (left, right)):
        raise Unsupported("there is no encoding of a comparison of `**attrs`")
    return bool(left == right) if type(left) is not Term and type(right) is not Term else False


def equal(left: Any, right: Any) -> Formula:
    """Whether two things are equal as a whole."""
    if not isinstance(answer := compare("==", left, right), Constant):
        return answer
    return t.and_(
        constant(left).data.dims.equals(constant(right).data.dims), everywhere(answer.data)
    )


def contains(container: Any, item: Any) -> Formula:
    if isinstance(container, str):
        raise Unsupported("there is no encoding of `in` on text")
    members = c.items(container)
    if isinstance(item, Type) and all(isinstance(each, DataType) for each in members):
        return item.split(members.__contains__)
    if isinstance(item, list) and is_plain(members) and not path().guards:  # far simpler one by one
        return any(path().split(equal(item, other)) for other in members)
    if any(isinstance(each, Unknown) for each in members):
        raise Unsupported("an item of a list is unknown")
    return t.some(equal(item, other) for other in members)


def index(value: Any, subscripts: list[Any]) -> Any:
    if isinstance(value, Others):
        return c.from_attribute(value.source.value(subscripts[0]))
    match subscripts:
        case [slice(start=start, stop=None, step=None)] if type(value) is Dims:
            if start is not None and t.bounds(start)[1] <= 0:
                return value.last(t.scaled(start, -1))
    if isinstance(value, (*LISTS, str)) and len(subscripts) == 1:
        key = subscripts[0] if isinstance(subscripts[0], slice) else c.integer(subscripts[0])
        members = value if isinstance(value, str) else c.items(value)
        if (type(key) is int and not -len(members) <= key < len(members)) or (
            type(key) is Term and not members
        ):
            raise Unknown("an index is out of range")
        return lists.item(members, key)
    whole = constant(value)
    keys = [
        x if x is None or x is ... or isinstance(x, slice | int | Term) else constant(x).wide()
        for x in subscripts
    ]
    if len(keys) == 1 and isinstance(keys[0], Lazy) and whole.data.ndim:
        size = whole.data.shape[0]
        path().demand(everywhere((keys[0] >= -size) & (keys[0] < size)))
    if any(type(x) is bool or t.sort_of(x) == t.BOOL for x in keys):
        raise Unsupported("an array is indexed by a condition")
    return Constant(whole.data[keys[0] if len(keys) == 1 else tuple(keys)], whole.dtype).element()
