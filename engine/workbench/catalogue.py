"""Rules as users look them up."""

import textwrap
from functools import cache

from rewrite.engine.language.load import BUILT_IN_SETS, USUAL_SETS, load_rules
from rewrite.engine.language.rule import Place, Rule, Tolerance
from rewrite.grammar.errors import Span


@cache
def _rules_of(name: str) -> frozenset[Rule]:
    return frozenset(load_rules([name]).rules)


def sets_up_to(name: str) -> tuple[str, ...]:
    """The built-in sets up to the one that holds the rule `name`; none if it is not built in."""
    for position, each in enumerate(BUILT_IN_SETS):
        if any(rule.name == name for rule in _rules_of(each)):
            return USUAL_SETS[: position + 1] if each in USUAL_SETS else (USUAL_SETS[0], each)
    return ()


def contract_of(rule: Rule) -> str:
    if isinstance(rule.action, Place):
        return f"on {rule.action.device.value}"
    if isinstance(tolerance := rule.equivalence, Tolerance):
        return f"rtol {tolerance.rtol:g}, atol {tolerance.atol:g}"
    return tolerance


def source_of(span: Span) -> str:
    """An item of a YAML list as it is written, without the comments that follow it."""
    text = span.source.text
    lines = text[text.rfind("\n", 0, span.start) + 1 : span.end].splitlines()
    while len(lines) > 1 and (not lines[-1].strip() or lines[-1].lstrip().startswith("#")):
        lines.pop()
    return textwrap.dedent("\n".join(lines))
