"""A file's `params:`, and the values that the caller sets in their place."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.language.dtypes import DTYPES, FAMILIES
from rewrite.engine.language.evaluate import NAMED_CONSTANTS, Scope
from rewrite.engine.language.values import Unknown, describe
from rewrite.grammar import syntax as s
from rewrite.grammar.document import Node, Scalar, Sequence, parse_document
from rewrite.grammar.errors import RewriteError, Source, Span
from rewrite.grammar.parser import parse_expression

Settings = Mapping[str, Any]  # values, or text as `--set` takes it

_KINDS: dict[type, str] = {
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "text",
    ir.DataType: "a type such as float16",
    list: "a list",
}
_TEXTS = "a list, each item text"
_CONSTANTS = NAMED_CONSTANTS.keys() - {*FAMILIES, "none", "None"}


@dataclass(frozen=True)
class Param:
    value: Any
    span: Span = field(compare=False)  # of its default


def checked_settings(settings: object) -> Settings:
    if not isinstance(settings, Mapping) or not all(isinstance(key, str) for key in settings):
        raise RewriteError(f"params are a dict from names to values, not {settings!r}")
    return {name: _plain(name, value) for name, value in settings.items()}


def read_param(name: str, default: Node, settings: Settings) -> Param:
    """A setting must be of the same kind as the default."""
    value = _written(default)
    if name not in settings:
        return Param(value, default.span)
    try:
        return Param(_like(value, settings[name]), default.span)
    except (ValueError, RewriteError):
        kind, given = _kind(value), describe(settings[name])
        raise RewriteError(f"'{name}' is {kind}, so it cannot be {given}", default.span) from None


def literal(value: Any, span: Span) -> s.Syntax:
    """The value of a parameter, as if it were written at `span`."""
    match value:
        case bool() | ir.DataType():
            return s.Name(span, describe(value).lower(), via=span)
        case str():
            return s.String(span, value, via=span)
        case list():
            return s.ListOf(span, tuple(literal(item, span) for item in value), via=span)
    return s.Number(span, value, repr(value), via=span)


def _written(node: Node, as_text: bool = False) -> Any:
    if isinstance(node, Sequence):
        return [_written(item, as_text) for item in node.items]
    if not isinstance(node, Scalar) or not node.span.text:
        kinds = ", ".join(dict.fromkeys(_KINDS.values()))
        raise RewriteError(f"a parameter needs a default, which is one of: {kinds}", node.span)
    return _computed(node) if node.span.text == node.value and not as_text else node.value


def _computed(plain: Scalar) -> Any:
    """Text without quotes is a number, a truth value or a type if it reads as one."""
    try:
        tree = parse_expression(plain)
        if all(part.text in _CONSTANTS for part in s.walk(tree) if isinstance(part, s.Name)):
            if isinstance(value := Scope({}).value(tree), int | float) and not math.isnan(value):
                return value
    except (RewriteError, Unknown, OverflowError):
        pass
    return plain.value


def _like(default: Any, given: Any) -> Any:
    """Raises ValueError if `given` is of another kind."""
    if isinstance(given, str) and not isinstance(default, str):
        bare = isinstance(default, list) and not given.lstrip().startswith("[")
        node = parse_document(Source("--set", f"[{given}]" if bare else given))
        given = _written(node, as_text=isinstance(default, list) and _kind(default) == _TEXTS)
    lists = isinstance(default, list) and isinstance(given, list)
    if _kind(given) != _kind(default) and not (lists and [] in (default, given)):
        raise ValueError
    return given


def _plain(name: str, given: Any) -> Any:
    match given:
        case np.ndarray() | np.generic():
            return _plain(name, given.tolist())
        case np.dtype() if given.name in DTYPES:
            return DTYPES[given.name]
        case list() | tuple():
            return [_plain(name, item) for item in given]
    if type(given) not in _KINDS or given != given:
        raise RewriteError(f"the parameter '{name}' cannot be {given!r}")
    return given


def _kind(value: Any) -> str:
    if isinstance(value, list) and len(kinds := {_kind(item) for item in value}) == 1:
        return f"a list, each item {kinds.pop()}"
    return _KINDS[type(value)]
