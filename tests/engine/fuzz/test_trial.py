import numpy as np

from rewrite.engine.fuzz.cases import Case
from rewrite.engine.fuzz.trial import Refuted, Skipped, trial
from tests.rulekit import rule, rules
from tests.support import parse


def test_an_input_that_only_onnx_runtime_accepts_refutes_nothing():
    (wrong,) = rules(rule("Abs(x)", "Neg(x)")).rules
    model = parse(
        "g (float[1,N] a, float[1,0] b) => (float[?,?] y) { t = Concat<axis = 0>(a, b) y = Abs(t) }"
    )
    clashing = {"a": np.ones((1, 3), np.float32), "b": np.ones((1, 0), np.float32)}
    outcome = trial(wrong, Case(model, (clashing,)))
    assert isinstance(outcome, Skipped)
    assert outcome.reason.startswith("the original is invalid")


def test_an_input_that_suits_the_dynamic_sizes_refutes():
    (wrong,) = rules(rule("Abs(x)", "Neg(x)")).rules
    model = parse("g (float[N] x) => (float[N] y) { y = Abs(x) }")
    assert isinstance(trial(wrong, Case(model, ({"x": np.ones(3, np.float32)},))), Refuted)
