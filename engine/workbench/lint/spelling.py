"""Ops and attributes in ONNX Runtime's domain that it does not have.

They are no errors, since a model may come from a later release than the installed one.
"""

from collections.abc import Iterator

from rewrite.engine.language import patterns as p
from rewrite.engine.language.rule import Rewrite, Rule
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
