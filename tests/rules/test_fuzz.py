"""No rule lands untested: a new or changed one is fuzzed in full, and all others briefly."""

import pytest

from rewrite.engine.fuzz.campaign import Task, fuzz_rule
from rewrite.engine.fuzz.workers import Work, fuzz_rules, in_workers
from rewrite.engine.language.load import parse_rules
from rewrite.engine.language.rule import Rule
from rewrite.subjects import fuzz_instruction, load_subjects
from tools.sweep import built_in, changed, fingerprint

RULES = built_in()
CHANGED = changed(RULES)
RECORDED = [rule for rule in RULES if rule not in CHANGED]
INSTRUCTIONS = [each for each in load_subjects([]) if not isinstance(each, Rule)]
SHARES = 8


@pytest.mark.parametrize("rule", CHANGED or RULES[:1], ids=lambda each: each.name)
def test_a_changed_rule_in_full(rule):
    (report,) = fuzz_rules([Task(rule)])
    assert report.verdict == "passed", str(report)


@pytest.mark.parametrize("cases", [1, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("share", range(SHARES))
def test_recorded_rules_briefly(share, cases):
    """They share a worker, since starting one takes longer than a case."""

    def faults(_, checkpoint, progress):
        reports = (fuzz_rule(Task(rule, cases), checkpoint) for rule in RECORDED[share::SHARES])
        return [str(report) for report in reports if report.verdict != "passed"]

    work = Work(faults, lambda task, done, reason: [reason])
    assert list(in_workers(work, [Task(RULES[0])], 1, lambda _: None)) == [[]]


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
