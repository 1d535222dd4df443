"""Read a rule's `fuzz:`, and the options of `rewrite fuzz` that say the same."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import onnx_ir as ir

from rewrite.engine.language import values as v
from rewrite.engine.language.dtypes import DTYPES
from rewrite.engine.language.evaluate import Scope
from rewrite.engine.language.expand import Expander
from rewrite.engine.language.rule import Steering
from rewrite.grammar.document import Mapping, Node, Scalar, Sequence, as_scalar
from rewrite.grammar.errors import RewriteError, Source, Span, did_you_mean
from rewrite.grammar.parser import parse_expression

LONGEST_STEERED = 1 << 24

_Number = Callable[[Scalar], Any]


def read_steering(section: Mapping, names: Collection[str], expander: Expander) -> Steering:
    """`names` are those of the rule's values."""

    def number(text: Scalar) -> Any:
        return _computed(expander.expression(parse_expression(text)))

    section.allow(("sizes", "dtypes", "values"), "fuzz")
    ranges = section.entries.get("values")
    named = ranges.entries if isinstance(ranges, Mapping) else {"": ranges} if ranges else {}
    for name, key in ranges.keys.items() if isinstance(ranges, Mapping) else ():
        if name not in names:
            raise RewriteError(
                f"'match:' has no value '{name}'{did_you_mean(name, names)}", key.span
            )
    return Steering(
        tuple(_size(each, number) for each in section.one_or_more("sizes", "a size")),
        tuple(map(_dtype, section.one_or_more("dtypes", "a type"))),
        tuple((name, *_range(node, number)) for name, node in named.items()),
    )


def steering_of_options(sizes: list[str], dtypes: list[str], values: list[str]) -> Steering:
    """Each is a list with commas; a range is LOW:HIGH, or NAME=LOW:HIGH."""

    def number(text: Scalar) -> Any:
        return _computed(parse_expression(text))

    def items(option: str, texts: list[str], separator: str = ",") -> list[Scalar]:
        parts = (part.strip() for text in texts for part in text.split(separator))
        return [Scalar(part, Span(Source(option, part), 0, len(part))) for part in parts]

    ranges = []
    for each in items("--values", values):
        name, _, ends = each.value.rpartition("=")
        pair = Sequence(tuple(items("--values", [ends], ":")), each.span)
        ranges.append((name.strip(), *_range(pair, number)))
    return Steering(
        tuple(_size(each, number) for each in items("--sizes", sizes)),
        tuple(map(_dtype, items("--dtypes", dtypes))),
        tuple(ranges),
    )


def _computed(tree: Any) -> Any:
    with suppress(v.Unknown, TypeError):
        return v.scalar(Scope({}).value(tree))
    return None


def _size(text: Scalar, number: _Number) -> int:
    size = number(text)
    if type(size) is not int or not 0 <= size <= LONGEST_STEERED:
        raise RewriteError(f"a size is a whole number from 0 to {LONGEST_STEERED:,}", text.span)
    return size


def _dtype(text: Scalar) -> ir.DataType:
    if text.value not in DTYPES:
        hint = did_you_mean(text.value, DTYPES)
        raise RewriteError(f"unknown type '{text.value}'{hint}", text.span)
    return DTYPES[text.value]


def _range(node: Node, number: _Number) -> tuple[float, float]:
    ends = [number(as_scalar(end, "a number")) for end in getattr(node, "items", ())]
    finite = all(isinstance(end, int | float) and math.isfinite(end) for end in ends)
    if len(ends) != 2 or not finite or ends[0] > ends[1]:
        raise RewriteError("a range of values is two finite numbers, the lower first", node.span)
    return float(ends[0]), float(ends[1])
