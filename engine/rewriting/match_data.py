"""Whether attributes, shapes and constants fit their patterns, and whether two bindings agree."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewrite.engine.language import operators
from rewrite.engine.language import patterns as p
from rewrite.engine.language import values as v
from rewrite.engine.language.values import Array, Ref, Unknown

Bindings = dict[str, Any]


def agree(a: Any, b: Any) -> bool:
    """Whether one name may stand for both. Constants of equal type and bits are the same value."""
    if a is b:
        return True
    if isinstance(a, Ref) and isinstance(b, Ref):
        if a.value is b.value:
            return True
        if a.value.shape != b.value.shape or not a.editor.is_constant(a.value):
            return False
        return b.editor.is_constant(b.value) and agree(v.array(a), v.array(b))
    if isinstance(a, Array) and isinstance(b, Array):
        alike = a.dtype == b.dtype and a.data.shape == b.data.shape
        return alike and a.data.tobytes() == b.data.tobytes()
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(agree, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        with suppress(Unknown):  # a default may be
            return all(agree(a[key], b[key]) for key in a | b)
        return False
    return bool(a == b)


def fit(wanted: p.Datum, actual: Any, bindings: Bindings) -> bool:
    """Match `actual`, adding to `bindings`, which a failure leaves of no use."""
    match wanted:
        case p.Bind(name=name) | p.BindMany(name=name):
            return name is None or agree(bindings.setdefault(name, actual), actual)
        case p.OneOf():
            for option in wanted.options:
                if fit(option, actual, trial := dict(bindings)):
                    bindings.update(trial)
                    return True
            return False
        case tuple():
            if isinstance(actual, Array) and actual.data.ndim == 1:
                actual = operators.attempt(v.items, actual)
            return isinstance(actual, list) and _fit_list(wanted, actual, bindings)
        case int() | float() | p.Near() if isinstance(actual, Array):
            return is_filled_with(actual.data, wanted)
        case p.Near():
            return isinstance(actual, int) and abs(actual - wanted.value) <= wanted.tolerance
    return bool(wanted == actual)


def _fit_list(wanted: tuple[p.Datum, ...], actual: list[Any], bindings: Bindings) -> bool:
    gap = next((at for at, item in enumerate(wanted) if isinstance(item, p.BindMany)), None)
    if gap is not None and len(actual) >= len(wanted) - 1:
        end = len(actual) - (len(wanted) - gap - 1)
        actual = [*actual[:gap], actual[gap:end], *actual[end:]]
    elif len(actual) != len(wanted):
        return False
    return all(fit(*pair, bindings) for pair in zip(wanted, actual, strict=True))


def is_filled_with(data: NDArray[Any], number: int | float | p.Near) -> bool:
    """Whether there are elements, and each is `number` in the precision of `data`."""
    if not data.size or not v.kind(data.dtype):
        return False
    # Most constants differ at once, and large ones are then not read through.
    return _all_equal(data.reshape(-1)[:1], number) and (data.size == 1 or _all_equal(data, number))


def _all_equal(data: NDArray[Any], number: int | float | p.Near) -> bool:
    exact = number.value if isinstance(number, p.Near) else number
    try:
        with np.errstate(all="ignore"):
            wide = v.stored(data).wide()
            equal = wide == exact
            if data.itemsize > 1 and (isinstance(exact, float) or isinstance(number, p.Near)):
                equal |= wide == v.array(operators.beside(exact, v.stored(data))).data
            if isinstance(number, p.Near):
                equal |= np.abs(wide - exact) <= number.tolerance
    except (Unknown, OverflowError):
        return False
    return bool(equal.all())
