"""What expressions compute with in a proof, as `language.values` has it for one match."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from onnx_ir import DataType

from rewrite.engine.language import values as v
from rewrite.engine.language.values import Unknown
from rewrite.engine.prove.attributes import SINGLE
from rewrite.engine.prove.graph import Value, graph
from rewrite.engine.prove.lazy import arrays, elements, numpy_subset
from rewrite.engine.prove.lazy.arrays import Index, Lazy, lazy
from rewrite.engine.prove.lazy.dtypes import BOOLEAN, DOUBLE, WHOLE, Type, as_type
from rewrite.engine.prove.lazy.lists import Dims, Sorted
from rewrite.engine.prove.logic import floats
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unsupported, path
from rewrite.engine.prove.logic.terms import Formula, Term

LISTS = list, Dims, Sorted
_POSITIONS = {DataType.INT32, DataType.INT64}


@dataclass(frozen=True, eq=False)
class Constant:
    data: Lazy  # perhaps wider than `dtype`
    dtype: Type | None  # None for a literal

    def wide(self) -> Lazy:
        """Integers do not wrap: where they would, the rule does not fire."""
        data = self.data
        match data.dtype.family():
            case "bool":
                return data
            case "integer":
                result = data if data.dtype.weak else Lazy(data.dims, WHOLE, data.at)
            case "real":
                result = data if data.dtype.weak else Lazy(data.dims, DOUBLE, data.at)
            case _:
                result = data.astype(DOUBLE)
        return result

    def rounded(self) -> Lazy:
        if self.dtype is not None and self.dtype.kind == "f":
            return self.data.astype(self.dtype)
        return self.wide()

    def element(self) -> Any:
        """A plain number in place of a scalar that is as good as one."""
        if self.data.dtype.sort() in (*floats.DTYPES, t.REAL):
            return self
        dtype = self.dtype
        plain = dtype is None or dtype.options == _POSITIONS or dtype.options == BOOLEAN.options
        if plain or (dtype is not None and DataType.INT64 in dtype.options):
            if path().split(t.equal(self.data.dims.rank, 0)) and (plain or dtype == DataType.INT64):
                return path().resolved(self.data.at())
        return self

    def rows(self) -> list[Any]:
        if not self.data.ndim:
            raise Unknown("a scalar has no items")
        return [Constant(row, self.dtype).element() for row in self.data]


def constant(value: Any) -> Constant:
    match value:
        case Constant():
            return value
        case Value():
            value.constant = True
            return Constant(value.data(), value.dtype)
        case v.Array():
            typed = value.dtype is not None or value.data.dtype == bool
            data = lazy(value.data) if typed else lazy(value.data.tolist())
            return Constant(data, None if value.dtype is None else as_type(value.dtype))
        case list() | Dims() | Sorted():
            rows = [constant(each) for each in value]
            return Constant(arrays.stack([row.wide() for row in rows]), common_type(*rows))
        case int() | float() | Fraction() | Term():
            return Constant(lazy(value), None)
        case Type():
            return constant(int(value.settle()))
        case None | Unknown():
            raise v.unusable(value)
    raise Unsupported(f"there is no encoding of {value!r} as a constant")


def is_tensor(value: Any) -> bool:
    return isinstance(value, Constant | Value)


def from_attribute(value: Any) -> Any:
    match value:
        case tuple():
            return list(map(from_attribute, value))
        case float():
            return Constant(lazy(value).astype(SINGLE), SINGLE)
        case Lazy():
            return Constant(value, value.dtype)
    return value


def _kind(dtype: Type) -> str:
    return dtype.family().replace("ieee", "real")


def common_type(*operands: Constant) -> Type | None:
    types = [each.dtype for each in operands if each.dtype is not None]
    if all(each.is_(types[0]) for each in types):
        return next(iter(types), None)
    return next((each for each in types if each.kind == "f"), types[0])


def result(data: Lazy, *operands: Constant) -> Constant:
    dtype = common_type(*operands)
    return Constant(
        data, dtype if dtype is not None and _kind(dtype) == _kind(data.dtype) else None
    )


def joined(vectors: list[Any]) -> Constant:
    """`[*a, *b]`, of vectors of positions."""
    parts = [constant(each) for each in vectors]
    if any(x.data.ndim != 1 or x.dtype is None or not x.dtype.options <= _POSITIONS for x in parts):
        raise Unsupported("a list's length, or a place in it, depends on a size")
    return Constant(numpy_subset.concatenate([each.wide() for each in parts]), None)


def items(value: Any) -> list[Any]:
    if isinstance(value, (*LISTS, str)):
        return [path().resolved(x) if type(x) is Term else x for x in value]
    if is_tensor(value) or value is None or isinstance(value, Unknown):
        return constant(value).rows()
    raise Unsupported(f"{value!r} is used as a list")


def scalar(value: Any) -> Lazy:
    """The one element, as an array without axes."""
    data = constant(value).rounded()
    path().demand(data.dims.is_single())
    return data if data.number is not None else data.view((), lambda _: ())


def integer(value: Any) -> Formula:
    if isinstance(value, int) or (type(value) is Term and value.sort != t.REAL):
        return path().resolved(t.number(int(value) if isinstance(value, DataType) else value))
    if (data := scalar(value)).number is not None and data.number % 1 == 0:
        return int(data.number)
    if data.dtype.family() not in ("bool", "integer"):
        raise Unsupported("a float is used as a whole number")
    return path().resolved(t.number(data.at()))


def integers(value: Any) -> list[Formula]:
    return [integer(each) for each in items(value)]


def truth(value: Any) -> Formula:
    if t.is_formula(value):
        return t.truth(value)
    if isinstance(value, (*LISTS, str)):
        raise Unsupported("a list or a text is used as a condition")
    return scalar(value).astype(BOOLEAN).at()


def converted(value: Constant, dtype: Type) -> Lazy:
    """As it is stored. A rule does not fire if that would change an integer, or not be finite."""
    if value.data.dtype.is_(dtype) or (value.data.number is not None and dtype.sort() is None):
        return value.data.astype(dtype)
    source = value.wide()
    if dtype.family() == "integer" and source.dtype.family() != "integer":
        if source.dtype.family() != "bool" and (source.number is None or source.number % 1):
            raise Unsupported("a float constant is stored as an integer")
        source = source.astype(WHOLE)
    data = source if dtype.family() == "integer" else source.astype(dtype)

    def read(index: Index) -> Formula:
        element, inside = data.at(index), data.dims.holds(index)
        if dtype.sort() == t.INT and DataType.INT64 not in dtype.options:
            low, high = dtype.limits()
            path().note(
                t.implies(inside, t.and_(t.at_least(element, low), t.at_least(high, element)))
            )
        elif dtype.sort() == t.REAL:
            path().note(t.implies(inside, elements.if_finite(element)))
            graph().oblige(
                t.implies(inside, elements.defined(element)), "a new constant may not be finite"
            )
        return element

    stored = Lazy(data.dims, dtype, read)
    stored.pool = value.data.pool if value.data.pool.dtype.is_(dtype) else stored
    return stored
