"""Arithmetic on single elements: in IEEE 754, in integers that wrap, or over the reals."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from onnx_ir import DataType

from rewrite.engine.prove.lazy.dtypes import EXACTLY, Type
from rewrite.engine.prove.logic import floats
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unsupported, path
from rewrite.engine.prove.logic.terms import BOOL, INT, REAL, Formula, Term

Function = Callable[..., Formula]

# numpy's functions of which only `FUNCTION_FACTS` are known.
UNINTERPRETED = "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh erf"
PREDICATES = "equal not_equal less less_equal greater greater_equal isnan isinf isfinite"


def literal(value: Any, dtype: Type) -> Formula:
    """A Python number as an element."""
    if (sort := dtype.sort()) is None:
        return t.apply(f"{value!r} as {dtype}")
    if sort in floats.DTYPES:
        return floats.constant(value, sort)
    if sort == REAL and not math.isfinite(value):
        raise Unsupported(f"{value} is no real number")
    if sort == REAL:  # as it is written, so that 0.1 is a tenth
        return t.add(Fraction(str(value)) if isinstance(value, float) else value, 0)
    return bool(value) if sort == BOOL else int(value)


def unknown(name: str, args: Any, dtype: Type) -> Formula:
    """An element of which only the type is known."""
    if (sort := dtype.sort()) == INT:
        return t.apply(name, args, INT, *dtype.limits())
    return t.apply(name, args, sort or INT)


# Integers


def wrapped(x: Formula, dtype: Type) -> Formula:
    if dtype.weak:
        return x
    (low, high), (least, most) = dtype.limits(), t.bounds(x)
    if low <= least and most <= high:
        return x
    return t.add(t.modulo(t.subtract(unwrapped(x, dtype), low), high - low + 1), low)


def unwrapped(x: Formula, dtype: Type) -> Formula:
    """A simpler number that wraps to the same."""
    low, high = dtype.limits()

    def plain(y: Formula) -> Formula:
        wraps = type(y) is Term and y.head == "mod" and t.same(y.args[1], high - low + 1)
        return y.args[0] if wraps and not dtype.weak else y

    return t.linear((plain(each), factor) for each, factor in t.polynomial(x).values())


def _truncated_rest(a: Formula, b: Formula) -> Formula:
    return t.ite(t.at_least(a, 0), t.modulo(a, abs(b)), -t.modulo(-a, abs(b)))


def _differ(a: Formula, b: Formula) -> Formula:
    return t.not_(t.equal(a, b))


def _sign(x: Formula) -> Formula:
    return t.ite(t.less(0, x), 1, t.ite(t.less(x, 0), -1, 0))


# Reals. `inverse`, `sqrt`, `log` and `power` are partial; see `defined`.


def inverse(x: Formula) -> Formula:
    if type(x) is not Term:
        return t.add(1 / Fraction(x), 0) if x else t.real_function("inverse", 0)
    if len(parts := list(t.polynomial(x).values())) > 1:
        return t.real_function("inverse", x)
    factors = (
        exp(-each.args[0]) if is_call(each, "exp") else t.real_function("inverse", each)
        for each in t.factors_of(parts[0][0])
    )
    return t.scaled(t.product(factors), 1 / Fraction(parts[0][1]))


def is_call(x: Formula, name: str) -> bool:
    return type(x) is Term and x.head == "apply" and x.data[0] == name


def _times(a: Formula, b: Formula) -> Formula:
    product = t.multiply(a, b)
    if t.names_of(product).isdisjoint(("exp", "inverse")):
        return product
    return t.linear((_shortest(each), factor) for each, factor in t.polynomial(product).values())


@t.remembered
def _shortest(monomial: Formula) -> Formula:
    """With at most one exponential, and no size beside its own inverse."""
    exponent, rest = _exponent_and_rest(monomial)
    factors = t.factors_of(rest)
    for each in factors:
        if is_call(each, "inverse") and t.bounds(each.args[0])[0] > 0:
            if t.key(each.args[0]) in (keys := list(t.keys(factors))):
                gone = keys.index(each.serial), keys.index(t.key(each.args[0]))
                rest = _shortest(t.product(x for at, x in enumerate(factors) if at not in gone))
                break
    return t.multiply(exp(exponent), rest)


def _exponent_and_rest(monomial: Formula) -> tuple[Formula, Formula]:
    factors = t.factors_of(monomial)
    exponent = t.total(each.args[0] for each in factors if is_call(each, "exp"))
    return exponent, t.product(each for each in factors if not is_call(each, "exp"))


def _root(x: Formula) -> Formula:
    return x if t.same(x, 0) or t.same(x, 1) else t.real_function("sqrt", x)


def _power(x: Formula, y: Formula) -> Formula:
    if type(y) is not Term and (2 * y) % 1 == 0 and abs(y) <= 8:
        if y % 2 == 0 and type(x) is Term and x.head == "ite" and t.same(-x.args[1], x.args[2]):
            x = x.args[1]
        whole = t.product([x] * int(abs(y)) + [_root(x)] * bool(y % 1))
        return whole if y >= 0 else inverse(whole)
    return t.real_function("power", x, y)


def exp(x: Formula) -> Formula:
    """The op that took a logarithm has answered for its being defined."""
    for monomial, factor in t.polynomial(x).values():
        if is_call(monomial, "log") and abs(factor) == 1:
            rest = exp(t.subtract(x, t.scaled(monomial, factor)))
            return _times(rest, monomial.args[0] if factor == 1 else inverse(monomial.args[0]))
    return 1 if t.same(x, 0) else t.real_function("exp", x)


def _log(x: Formula) -> Formula:
    """Each of its forms is defined just where the logarithm is."""
    if is_call(x, "inverse"):
        return t.scaled(_log(x.args[0]), -1)
    if any(is_call(each, "exp") for each in t.factors_of(x)):
        exponent, rest = _exponent_and_rest(x)
        return t.add(exponent, _log(rest))
    return 0 if t.same(x, 1) else t.real_function("log", x)


def _nearest(x: Formula) -> Formula:
    up = t.floor(raised := t.add(x, Fraction(1, 2)))
    return t.ite(t.equal(up, raised), t.subtract(up, t.modulo(up, 2)), up)


_DOMAINS: dict[str, Function] = {
    "inverse": lambda x: t.not_(t.equal(x, 0)),
    "sqrt": lambda x: t.at_least(x, 0),
    "log": lambda x: t.less(0, x),
    "power": lambda x, y: t.or_(t.less(0, x), t.and_(t.equal(x, 0), t.less(0, y))),
    "arcsin": lambda x: t.at_least(1, abs(x)),
    "arccos": lambda x: t.at_least(1, abs(x)),
}


@t.remembered
def defined(x: Formula) -> Formula:
    """That no step of computing `x` leaves the reals."""
    if type(x) is not Term or x.names.isdisjoint(_DOMAINS):
        return True
    if x.head == "ite":
        return t.and_(defined(x.args[0]), t.ite(x.args[0], *map(defined, x.args[1:])))
    own = _DOMAINS[x.data[0]](*x.args) if x.head == "apply" and x.data[0] in _DOMAINS else True
    return t.and_(own, *map(defined, x.args))


@t.remembered
def if_finite(x: Formula, may_be_infinite: bool = False) -> Formula:
    """What holds if `x` comes out finite. An infinity on the way can vanish, as in 1 / (1 / 0)."""
    if type(x) is not Term or x.names.isdisjoint(_DOMAINS):
        return True
    if x.head == "ite":
        return t.ite(x.args[0], *(if_finite(each, may_be_infinite) for each in x.args[1:]))
    if x.head in ("+", "*"):
        return t.every(if_finite(each, may_be_infinite) for each in x.args)
    name = x.data[0] if x.head == "apply" else ""
    if name not in ("inverse", "sqrt", "log", "exp"):
        return True
    domain = _DOMAINS.get(name) if not may_be_infinite else _DOMAINS["sqrt"]
    own = domain(*x.args) if domain and (not may_be_infinite or name in ("sqrt", "log")) else True
    return t.and_(own, if_finite(x.args[0], may_be_infinite or name in ("inverse", "exp")))


# IEEE 754


def _extreme(larger: bool) -> Function:
    def pick(a: Term, b: Term) -> Formula:
        low, high = (b, a) if larger else (a, b)
        tie = t.and_(floats.compare("eq", a, b), path().unknown("either zero", BOOL))
        return t.ite(t.or_(floats.is_nan(a), floats.compare("lt", low, high), tie), a, b)

    return pick


def _float_sign(x: Term) -> Formula:
    zero, one = (floats.constant(n, x.sort) for n in (0, 1))
    other = t.ite(
        floats.compare("lt", x, zero), floats.negate(one), t.ite(floats.is_nan(x), x, zero)
    )
    return t.ite(floats.compare("lt", zero, x), one, other)


def _float_nearest(x: Term) -> Formula:
    found = floats.cancelling(x)
    return found[0] if found and path().implied(found[1]) else floats.whole(x, "RNE")


def _is_infinite(x: Term) -> Formula:
    return floats.compare("eq", floats.absolute(x), floats.constant(math.inf, x.sort))


_NUMBERS: dict[str, Function] = {
    "add": t.add,
    "subtract": t.subtract,
    "multiply": t.multiply,
    "negative": lambda x: t.scaled(x, -1),
    "abs": abs,
    "sign": _sign,
    "maximum": t.maximum,
    "minimum": t.minimum,
    "floor": t.floor,
    "ceil": lambda x: -t.floor(-x),
    "equal": t.equal,
    "less": t.less,
    "less_equal": lambda a, b: t.at_least(b, a),
    "isnan": lambda x: False,
    "isinf": lambda x: False,
}
_BOOLEANS: dict[str, Function] = {
    "bitwise_and": t.and_,
    "minimum": t.and_,
    "bitwise_or": t.or_,
    "maximum": t.or_,
    "logical_not": t.not_,
    "invert": t.not_,
    "bitwise_xor": _differ,
    "equal": t.equal,
}
_INTEGERS: dict[str, Function] = {
    **_NUMBERS,
    "floor_divide": t.floor_divide,
    "mod": t.modulo,
    "fmod": _truncated_rest,
    "invert": lambda x: -1 - x,
    "rint": lambda x: x,
}
_REALS: dict[str, Function] = {
    **_NUMBERS,
    **{x: lambda y, name=x: t.real_function(name, y) for x in UNINTERPRETED.split()},
    "multiply": _times,
    "divide": lambda a, b: _times(a, inverse(b)),
    "reciprocal": inverse,
    "sqrt": _root,
    "power": _power,
    "exp": exp,
    "log": _log,
    "rint": _nearest,
}
_FLOATS: dict[str, Function] = {
    "add": floats.add,
    "subtract": lambda a, b: floats.add(a, floats.negate(b)),
    "multiply": floats.multiply,
    "divide": floats.divide,
    "reciprocal": lambda x: floats.divide(floats.constant(1, x.sort), x),
    "sqrt": floats.root,
    "power": floats.power,
    "negative": floats.negate,
    "abs": floats.absolute,
    "sign": _float_sign,
    "maximum": _extreme(larger=True),
    "minimum": _extreme(larger=False),
    "floor": lambda x: floats.whole(x, "RTN"),
    "ceil": lambda x: floats.whole(x, "RTP"),
    "rint": _float_nearest,
    "equal": lambda a, b: floats.compare("eq", a, b),
    "less": lambda a, b: floats.compare("lt", a, b),
    "less_equal": lambda a, b: floats.compare("leq", a, b),
    "isnan": floats.is_nan,
    "isinf": _is_infinite,
}
_FUNCTIONS = {"bool": _BOOLEANS, "integer": _INTEGERS, "real": _REALS, "ieee": _FLOATS}
for _own in _FUNCTIONS.values():
    _own["not_equal"] = lambda a, b, own=_own: t.not_(own["equal"](a, b))
    if "less" in _own:
        _own["greater"] = lambda a, b, own=_own: own["less"](b, a)
        _own["greater_equal"] = lambda a, b, own=_own: own["less_equal"](b, a)
        _own["isfinite"] = lambda x, own=_own: t.not_(t.or_(own["isnan"](x), own["isinf"](x)))

NAMES = frozenset().union(*_FUNCTIONS.values())
_RING = ("add", "subtract", "multiply", "negative", "invert")


def function(name: str, dtype: Type) -> Function:
    """numpy's function of that name, on elements of one type."""
    family = dtype.family()
    if (found := _FUNCTIONS[family].get(name)) is None:
        raise Unsupported(
            f"there is no exact encoding of {name} on {min(dtype.options).name.lower()}"
        )
    if family != "integer" or dtype.weak or name not in (*_RING, "abs", "floor_divide"):
        return found
    dtype.settle()
    if name in _RING:
        return lambda *xs: wrapped(found(*(unwrapped(x, dtype) for x in xs)), dtype)
    return lambda *xs: wrapped(found(*xs), dtype)


def conversion(old: Type, new: Type) -> Function:
    """As `astype`, but a float that is out of an integer's range gives any integer."""
    source, target = old.family(), new.family()
    if target == "bool":
        zero, differs = literal(0, old), function("not_equal", old)
        return lambda x: differs(x, zero)
    if source in ("bool", "integer"):
        if target == "integer":
            new.settle()
            return lambda x: wrapped(t.number(x), new)
        if target == "real":
            return t.number
        if new is EXACTLY:
            raise Unsupported("there is no exact encoding of a 64-bit integer as a float")
        return lambda x: floats.from_integer(t.number(x), floats.SORTS[new.settle()])
    if target == "integer":
        new.settle()
        return lambda x: _truncated(x, new)
    return (lambda x: x) if target == "real" else lambda x: floats.convert(x, str(new.sort()))


def _truncated(x: Formula, dtype: Type) -> Formula:
    finite, real = True, x
    if floats.is_float(x):
        x = floats.convert(x, floats.SORTS[DataType.DOUBLE])
        finite, real = _FUNCTIONS["ieee"]["isfinite"](x), floats.to_real(x)
    whole = t.ite(t.less(real, 0), -t.floor(-real), t.floor(real))
    low, high = dtype.limits()
    fits = t.and_(finite, t.at_least(whole, low), t.at_least(high, whole))
    return t.ite(fits, whole, unknown(f"out of range as {dtype}", [x], dtype))
