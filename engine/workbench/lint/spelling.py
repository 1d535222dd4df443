"""Ops and attributes that ONNX Runtime's domain lacks, and texts that `op(x)` never gives.

They are no errors, since a model may come from a later release than the installed one.
"""

from collections.abc import Iterator

from rewrite.engine.language import patterns as p
from rewrite.engine.language.rule import Rewrite, Rule
from rewrite.engine.language.schemas import standard_ops
from rewrite.engine.ops.schemas import (
    CONTRIB_DOMAIN,
    attributes_of,
    contrib_ops,
    described,
    split_op,
)
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError, Span, did_you_mean


def misspelt_names(rule: Rule) -> Iterator[RewriteError]:
    for node in p.walk(rule.pattern, *rule.others):
        if isinstance(node, p.Node):
            for op in node.ops:
                yield from _unknown(op, node.span, node.attribute_spans)
    for line in rule.action.lines if isinstance(rule.action, Rewrite) else ():
        for call in (part for part in s.walk(line) if isinstance(part, s.Call)):
            given = {a.name.text: a.span for a in call.arguments if isinstance(a, s.Keyword)}
            yield from _unknown(split_op(call.callee.text), call.span, given)
    for part in (part for tree in rule.expressions for part in s.walk(tree)):
        for text in _texts_for_an_op(part):
            if "." in text.value:
                yield from _unknown(split_op(text.value), text.span, {})
            elif text.value and text.value not in standard_ops():
                hint = did_you_mean(text.value, standard_ops())
                yield RewriteError(f"there is no op '{text.value}'{hint}", text.span)


def _texts_for_an_op(tree: s.Syntax) -> list[s.String]:
    match tree:
        case s.Compare(operators=(symbol,), operands=(s.Call(callee=s.Name(text="op")), other)):
            items = other.items if isinstance(other, s.ListOf) else (other,) * ("=" in symbol)
            return [item for item in items if isinstance(item, s.String)]
    return []


def _unknown(op: p.Op, span: Span, attributes: dict[str, Span]) -> Iterator[RewriteError]:
    domain, name = op
    if domain != CONTRIB_DOMAIN or name == "Any":
        return
    if (schema := described(op)) is None:
        hint = did_you_mean(name, contrib_ops())
        yield RewriteError(f"the installed ONNX Runtime has no op '{name}'{hint}", span)
        return
    known = attributes_of(schema)
    for key, place in attributes.items():
        if key not in known:
            yield RewriteError(f"{name} has no attribute '{key}'{did_you_mean(key, known)}", place)
