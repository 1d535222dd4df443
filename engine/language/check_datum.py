"""Check the patterns for attributes, shapes and literal constants."""

import math
from collections.abc import Callable
from decimal import Decimal

from onnx.defs import OpSchema

from rewrite.engine.language import patterns as p
from rewrite.engine.language.dtypes import DTYPES
from rewrite.engine.ops.schemas import attribute_kind
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError, Span

# In a pattern these are literals. As names they would match anything.
WORDS: dict[str, int | float] = {"true": 1, "True": 1, "false": 0, "False": 0, "inf": math.inf}

_FITTING: dict[str, tuple[str, tuple[type, ...]]] = {
    "INT": ("a whole number", (int,)),
    "FLOAT": ("a number", (int, float, p.Near)),
    "STRING": ("a string in quotes", (str,)),
    "TENSOR": ("a constant", (int, float, p.Near, tuple)),
}


def datum(tree: s.Syntax, variable: Callable[[s.Name], p.Datum]) -> p.Datum:
    match tree:
        case s.Number() | s.String():
            return tree.value
        case s.Name(text=text) if text in DTYPES:
            return int(DTYPES[text])
        case s.Name(text=text) if text in WORDS:
            return WORDS[text]
        case s.Name():
            return variable(tree)
        case s.Dots():
            return p.BindMany(None)
        case s.Star(value=s.Name() as name) if isinstance(bound := variable(name), p.Bind):
            return p.BindMany(bound.name)
        case s.Call(callee=s.Name(text="near")):
            return near(tree)
        case s.Choice():
            return p.OneOf(tuple(datum(option, variable) for option in tree.options))
        case s.ListOf():
            items = tuple(datum(item, variable) for item in tree.items)
            if sum(isinstance(item, p.BindMany) for item in items) > 1:
                raise RewriteError("a list has at most one '...' or '*name'", tree.span)
            return items
    raise RewriteError("a number, string, list or name is expected here", tree.span)


def near(call: s.Call) -> p.Near:
    match call.arguments:
        case (s.Number(value=value, text=text),) if abs(value) < 1e300 and len(text) < 40:
            exponent = Decimal(text).as_tuple().exponent
            return p.Near(float(value), float(f"0.5e{exponent}"))
    raise RewriteError("near takes one number, as in near(1.41421)", call.span)


def check_attribute_type(formal: OpSchema.Attribute, wanted: p.Datum, span: Span) -> None:
    kind = attribute_kind(formal)
    description, types = _FITTING.get(kind.removesuffix("S"), ("matched with a name only", ()))

    def fits(item: p.Datum, as_list: bool) -> bool:
        match item:
            case p.Bind() | p.BindMany():
                return True
            case p.OneOf():
                return all(fits(option, as_list) for option in item.options)
            case tuple() if as_list:
                return all(fits(element, False) for element in item)
        return not as_list and isinstance(item, types)

    if not fits(wanted, kind.endswith("S")):
        description = f"a list, each item {description}" if kind.endswith("S") else description
        raise RewriteError(f"'{formal.name}' is {description}", span)
