"""No rule lands untested: a new or changed one is fuzzed in full, and all others briefly."""

import pytest

from rewrite.engine.fuzz.campaign import Task
from rewrite.engine.fuzz.report import DEFAULT_CASES
from rewrite.engine.fuzz.workers import fuzz_rules
from rewrite.engine.language.load import parse_rules
from rewrite.engine.language.rule import Rule
from rewrite.subjects import fuzz_instruction, load_subjects
from tools.sweep import built_in, changed, fingerprint

RULES = built_in()
CHANGED = set(changed(RULES))
# Past ten changed rules they share what ten would get; `make sweep` then takes each in full.
CHANGED_CASES = max(8, min(DEFAULT_CASES, 10 * DEFAULT_CASES // (len(CHANGED) or 1)))
INSTRUCTIONS = [each for each in load_subjects([]) if not isinstance(each, Rule)]


@pytest.mark.parametrize("rule", RULES, ids=lambda each: each.name)
def test_rule(rule):
    (report,) = fuzz_rules([Task(rule, CHANGED_CASES if rule in CHANGED else 3)])
    assert report.verdict == "passed", str(report)


@pytest.mark.parametrize("instruction", INSTRUCTIONS, ids=lambda each: each.name)
def test_instruction(instruction):
    if (report := fuzz_instruction(instruction, 8, 0)).verdict == "unsupported":
        pytest.skip(report.reason)
    assert report.verdict == "passed", str(report)


FILE = """
ops: {Odd: [Neg, Tanh]}
patterns: {twice(x): Odd(Odd(x))}
expressions: {small(x): rank(x) < 3}
rules: [{name: a, doc: Words., match: twice(x), where: small(x), rewrite: x}]
"""


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("Tanh", "Sin", True),
        ("Odd(x)", "Abs(x)", True),
        ("< 3", "< 4", True),
        ("rewrite: x", "rewrite: Neg(x)", True),
        ("doc: Words.", "equivalence: rounding", True),
        ("Words.", "Other words.", False),
    ],
)
def test_a_change_is_seen_wherever_it_is_written(old, new, counts):
    before, after = (parse_rules(text).rules[0] for text in (FILE, FILE.replace(old, new)))
    assert (fingerprint(before) != fingerprint(after)) == counts
