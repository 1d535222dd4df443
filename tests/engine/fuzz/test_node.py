"""Each op's `draw` makes nodes that run, and give the shapes that it predicts."""

import pytest

from rewrite.engine.fuzz.campaign import Task, fuzz_rule
from rewrite.engine.fuzz.node import drawable_ops, schema_at
from rewrite.engine.fuzz.signatures import opsets
from rewrite.engine.graph.walk import FUSED_DOMAIN
from rewrite.engine.language import patterns
from rewrite.engine.language.load import load_rules
from rewrite.engine.ops.sequences import MAKERS, READERS
from tests.rulekit import rule, rules

# No fusion takes these in, and the built-in rules on them test their entries.
UNFUSED = {"If", *(op for op in drawable_ops() if op.startswith("com.microsoft.QLinear"))}
OPS = sorted(set(drawable_ops()) - {*MAKERS, *READERS, *UNFUSED})
OPS = [op for op in OPS if schema_at(op, opsets()[-1])]  # ONNX has newer ones than the runtime


@pytest.mark.parametrize("op", OPS)
def test_instances_run(op):
    (alone,) = rules(rule(f"{op}(*_, **_)", "fuse: F", equivalence="rounding")).rules
    report = fuzz_rule(Task(alone, cases=3))
    assert report.verdict == "passed", report


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize("reader", READERS)
def test_sequences_run(maker, reader):
    (pair,) = rules(rule(f"{reader}({maker}(*_, **_), *_, **_)", "fuse: F")).rules
    assert fuzz_rule(Task(pair, cases=10)).verdict == "passed"


def test_it_has_every_op_of_the_built_in_rules():
    used = {
        patterns.op_name(op)
        for each in load_rules(["fold", "fuse", "lower"]).rules
        for part in patterns.walk(each.pattern, *each.others)
        if isinstance(part, patterns.Node)
        for op in part.ops
        if not patterns.is_open(op) and op[0] != FUSED_DOMAIN
    }
    assert used <= set(drawable_ops())
