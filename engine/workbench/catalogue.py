"""Rules as users look them up."""

from functools import cache

from rewrite.engine.language.load import BUILT_IN_SETS, load_rules
from rewrite.engine.language.rule import Rule


def is_built_in(rule: Rule) -> bool:
    folder, _, rest = rule.span.source.name.partition("/")
    name = rest.partition("/")[0]
    return folder == "rules" and name in BUILT_IN_SETS and rule in _rules_of(name)


@cache
def _rules_of(name: str) -> frozenset[Rule]:
    return frozenset(load_rules([name]).rules)
