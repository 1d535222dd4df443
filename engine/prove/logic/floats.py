"""IEEE 754 floats as terms, and a rough view of them that knows only their order."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np
from onnx_ir import DataType

from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.terms import BOOL, REAL, Formula, Term

finfo: Any = ml_dtypes.finfo
FLOATS = DataType.FLOAT, DataType.DOUBLE, DataType.FLOAT16, DataType.BFLOAT16
_LIMITS = {each: finfo(each.numpy()) for each in FLOATS}
SORTS = {each: f"(_ FloatingPoint {x.nexp} {x.nmant + 1})" for each, x in _LIMITS.items()}
DTYPES = {sort: each for each, sort in SORTS.items()}
_DOUBLE = SORTS[DataType.DOUBLE]
_ENDLESS = 2**1024  # stands for infinity in the rough view
_ROUNDS_ALIKE = ("fp.add RNE", "fp.mul RNE", "fp.div RNE", "fp.sqrt RNE")


def is_float(x: Formula) -> bool:
    return type(x) is Term and x.sort in DTYPES


def constant(value: Any, sort: str) -> Term:
    with np.errstate(all="ignore"):
        rounded = np.array(float(value)).astype(DTYPES[sort].numpy())
    return t.make("float", (), sort, float(rounded).hex())


def value_of(x: Formula) -> float | None:
    return float.fromhex(x.data) if type(x) is Term and x.head == "float" else None


def literal(x: Term) -> str:
    """A constant in SMT-LIB."""
    data = np.array(value_of(x), DTYPES[x.sort].numpy())
    return f"({_to(x.sort)} #x{data.tobytes()[::-1].hex()})"


def _to(sort: str) -> str:
    return sort.replace("FloatingPoint", "to_fp")


def _op(name: str, *args: Formula, sort: str = "") -> Term:
    return t.make("fp", args, sort or args[0].sort, name)


def _is(x: Formula, name: str) -> bool:
    return type(x) is Term and x.head == "fp" and x.data == name


def negate(x: Term) -> Term:
    if (value := value_of(x)) is not None:
        return constant(-value, x.sort)
    return x.args[0] if _is(x, "fp.neg") else _op("fp.neg", x)


def absolute(x: Term) -> Term:
    return _op("fp.abs", x.args[0] if _is(x, "fp.neg") else x)


def _whole_number(x: Term, sort: str) -> Formula:
    """The integer that it is made from, if `sort` holds that exactly too; else None."""
    if (value := value_of(x)) is not None:
        found = int(value) if value.is_integer() else None
    else:
        found = x.args[0] if _is(x, "of integer") else None
    return found if found is not None and _holds(x.sort, found) and _holds(sort, found) else None


def _holds(sort: str, whole: Formula) -> bool:
    return bool(max(map(abs, t.bounds(whole))) <= 2 / float(_LIMITS[DTYPES[sort]].eps))


def add(a: Term, b: Term) -> Term:
    for one, other in ((a, b), (b, a)):  # the first is not -0, so a sum of 0 is not either
        sign = -1 if _is(other, "fp.neg") else 1
        parts = [_whole_number(x, a.sort) for x in (one, other if sign > 0 else other.args[0])]
        if _is(one, "of integer") and not any(each is None for each in parts):
            if _holds(a.sort, total := t.linear(zip(parts, (1, sign), strict=True))):
                return from_integer(total, a.sort)
    return _op("fp.add RNE", *sorted((a, b), key=lambda each: each.serial))


def multiply(a: Term, b: Term) -> Term:
    for one, other in ((a, b), (b, a)):
        if value_of(one) in (1, -1):
            return other if value_of(one) == 1 else negate(other)
    return _op("fp.mul RNE", *sorted((a, b), key=lambda each: each.serial))


def divide(a: Term, b: Term) -> Term:
    if b.head == "ite" and 1 in map(value_of, b.args[1:]):
        return t.ite(b.args[0], *(divide(a, each) for each in b.args[1:]))  # type: ignore[no-any-return]
    return a if value_of(b) == 1 else _op("fp.div RNE", a, b)


def power(a: Term, b: Term) -> Term:
    return a if value_of(b) == 1 else t.apply("power of floats", (a, b), a.sort)


def root(x: Term) -> Term:
    return _op("fp.sqrt RNE", x)


def whole(x: Term, mode: str) -> Term:
    if (value := value_of(x)) is not None and value.is_integer():
        return x
    return _op(f"fp.roundToIntegral {mode}", x)


def cancelling(x: Term) -> tuple[Term, Formula] | None:
    """If it is `n * s / s` for a small integer: `n`, and when it rounds to that.

    While the product is a normal number, the two roundings move `n` by under half of 1.
    """
    if not _is(x, "fp.div RNE") or not _is(product := x.args[0], "fp.mul RNE"):
        return None
    for n, scale in (product.args, product.args[::-1]):
        if scale is x.args[1] and _is(n, "of integer") and _holds(x.sort, t.scaled(n.args[0], 8)):
            limits, most = _LIMITS[DTYPES[x.sort]], max(1, *map(abs, t.bounds(n.args[0])))
            low, high = (constant(e, x.sort) for e in (limits.tiny, float(limits.max) / 2 / most))
            size = absolute(scale)
            return n, t.and_(compare("leq", low, size), compare("leq", size, high))
    return None


def is_nan(x: Term) -> Formula:
    return _op("fp.isNaN", x, sort=BOOL)


def compare(name: str, a: Term, b: Term) -> Formula:
    """`name` is eq, lt or leq."""
    for own in (a, b):
        if _is(own, "widen") and None not in (pair := [_from(x, own.args[0].sort) for x in (a, b)]):
            return _op(f"fp.{name}", *pair, sort=BOOL)
    return _op(f"fp.{name}", a, b, sort=BOOL)


def alike(a: Term, b: Term) -> Formula:
    """As `exact` has it: the sign of zero may differ."""
    return a is b or t.or_(t.and_(is_nan(a), is_nan(b)), compare("eq", a, b))


def _from(x: Term, sort: str) -> Any:
    """The float of a narrower sort that has the value of `x`, if one is at hand."""
    if (value := value_of(x)) is not None:
        narrow = constant(value, sort)
        return narrow if narrow.data == x.data else None
    if (whole := _whole_number(x, sort)) is not None:
        return from_integer(whole, sort)
    return x.args[0] if _is(x, "widen") and x.args[0].sort == sort else None


def convert(x: Term, sort: str) -> Any:
    if x.sort == sort:
        return x
    if (value := value_of(x)) is not None:
        return constant(value, sort)
    if _is(x, "widen"):
        return convert(x.args[0], sort)
    if (whole := _whole_number(x, sort)) is not None:
        return from_integer(whole, sort)
    if x.head == "ite":
        return t.ite(x.args[0], convert(x.args[1], sort), convert(x.args[2], sort))
    if _is(x, "fp.neg"):
        return negate(convert(x.args[0], sort))
    old, new = _LIMITS[DTYPES[x.sort]], _LIMITS[DTYPES[sort]]
    if new.nexp >= old.nexp and new.nmant >= old.nmant:
        return _op("widen", x, sort=sort)
    # A double has over twice the digits of the others, so one operation in it rounds as they do.
    if x.sort == _DOUBLE and x.head == "fp" and x.data in _ROUNDS_ALIKE:
        narrow = [_from(each, sort) for each in x.args]
        if not any(each is None for each in narrow):
            return _remade(x, narrow)
    return _op("narrow", x, sort=sort)


def from_integer(x: Formula, sort: str) -> Term:
    if type(x) is not Term and abs(x) <= 2**24:
        return constant(x, sort)
    if type(x) is Term and x.head == "ite":
        return t.ite(x.args[0], *(from_integer(each, sort) for each in x.args[1:]))  # type: ignore[no-any-return]
    return _op("of integer", x, sort=sort)


def to_real(x: Term) -> Term:
    """Of a finite float."""
    return _op("fp.to_real", x, sort=REAL)


def is_conversion(x: Formula) -> bool:
    """Between floats and other numbers. z3 may work on one for ever, whatever its limits."""
    return _is(x, "of integer") or _is(x, "fp.to_real")


def spelt(x: Term, args: Sequence[str]) -> str:
    """An operation in SMT-LIB."""
    if x.data == "of integer":
        return f"({_to(x.sort)} RNE (to_real {args[0]}))"
    name = f"{_to(x.sort)} RNE" if x.data in ("widen", "narrow") else x.data
    return f"({name} {' '.join(args)})"


def _remade(x: Term, args: Sequence[Formula]) -> Formula:
    if x.data in ("fp.add RNE", "fp.mul RNE"):
        return (add if x.data == "fp.add RNE" else multiply)(*args)
    return _op(x.data, *args, sort=args[0].sort if x.data in _ROUNDS_ALIKE else x.sort)


t.REMAKE["fp"] = _remade


@t.remembered
def rough(x: Formula) -> Any:
    """A formula without floats that holds wherever `x` does. Their arithmetic is left unknown.

    A float becomes three formulas: whether it is NaN, its value, and its sign bit.
    """
    if type(x) is not Term:
        return x
    if (value := value_of(x)) is not None:
        size = Fraction(value) if np.isfinite(value) else _ENDLESS if value > 0 else -_ENDLESS
        return bool(np.isnan(value)), t.add(size, 0), bool(np.signbit(value))
    args = [rough(each) for each in x.args]
    if not is_float(x) and not any(map(is_float, x.args)):
        return t.remade(x, args)
    match x.data if x.head == "fp" else x.head:
        case "ite":
            return tuple(t.ite(args[0], *pair) for pair in zip(*args[1:], strict=True))
        case "widen":
            return args[0]
        case "fp.neg":
            return args[0][0], t.scaled(args[0][1], -1), t.not_(args[0][2])
        case "fp.abs":
            return args[0][0], abs(args[0][1]), False
        case "fp.isNaN":
            return args[0][0]
        case "fp.to_real":
            return args[0][1]
        case "of integer" if _holds(x.sort, x.args[0]):
            return False, args[0], t.less(args[0], 0)
        case "fp.eq" | "fp.lt" | "fp.leq":
            (a_nan, a, _), (b_nan, b, _) = args
            order = {"fp.eq": t.equal(a, b), "fp.lt": t.less(a, b), "fp.leq": t.at_least(b, a)}
            return t.and_(t.not_(a_nan), t.not_(b_nan), order[x.data])
        case "=":
            (a_nan, a, a_sign), (b_nan, b, b_sign) = args
            bits = t.and_(t.equal(a, b), t.implies(t.equal(a, 0), t.equal(a_sign, b_sign)))
            return t.ite(a_nan, b_nan, t.and_(t.not_(b_nan), bits))
    name = f"{x.data[0] if x.head == 'apply' else x.data} {[*map(t.sort_of, x.args), x.sort]}"
    flat = [part for each in args for part in (each if type(each) is tuple else [each])]
    if not is_float(x):
        return t.apply(name, flat, x.sort, x.low, x.high)
    unknown = t.apply(name, flat, REAL, -_ENDLESS, _ENDLESS)
    return t.apply(f"{name} nan", flat, BOOL), unknown, t.apply(f"{name} sign", flat, BOOL)
