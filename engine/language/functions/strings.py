"""Functions on text, such as a name or an Einsum's equation."""

from typing import Any

from rewrite.engine.graph.sizes import Symbol
from rewrite.engine.language import values as v
from rewrite.engine.language.functions.table import function
from rewrite.engine.language.patterns import fits_name
from rewrite.engine.language.values import Array, Ref, Unknown


def _text(value: Any) -> str:
    if isinstance(value, Ref) and not value.editor.is_constant(value.value):
        raise TypeError(f"{value} is a value, not text; for its name, write name(x)")
    if isinstance(value, Array | Ref) and isinstance(item := v.scalar(value), str | bytes):
        return item if isinstance(item, str) else item.decode()
    if not isinstance(value, str):
        raise v.unusable(value)
    return value


@function
def str_(x: Any) -> str:
    if isinstance(x, list):
        return f"[{', '.join(map(str_, x))}]"
    if isinstance(x, Array | Ref):
        return str(v.scalar(x)) if v.kind(v.array(x).data.dtype) else _text(x)
    if x is None or isinstance(x, Symbol | Unknown):
        raise v.unusable(x)
    return x if isinstance(x, str) else v.describe(x)


@function
def matches(text: Any, wanted: Any) -> bool:
    options = wanted if isinstance(wanted, list) else [wanted]
    return fits_name(_text(text), [*map(_text, options)])


@function
def split(text: Any, separator: Any) -> list[str]:
    return _text(text).split(_text(separator))


@function
def join(parts: Any, separator: Any = "") -> str:
    texts, between = [*map(_text, v.items(parts))], _text(separator)
    v.check_items(sum(map(len, texts)) + len(texts) * len(between))
    return between.join(texts)


@function
def replace(text: Any, old: Any, new: Any) -> str:
    return join(split(text, old), new)


@function
def lower(text: Any) -> str:
    return _text(text).lower()


@function
def upper(text: Any) -> str:
    return _text(text).upper()
