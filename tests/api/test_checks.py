"""`verify`, `fuzz` and `check=`, and what all public functions make of bad arguments."""

import numpy as np
import pytest

import rewrite
from tests.support import EXAMPLES, ops, parse

MODEL = parse("g (float[2] x) => (float[2] y) { a = Relu(x)  y = Exp(a) }")
RULES = rewrite.Rules.parse("""rules:
  - {name: wrong, match: Relu(float x), rewrite: Abs(x)}
  - {name: right, match: Neg(Neg(float x)), rewrite: x}""")


def test_a_failed_check_raises_with_the_result():
    with pytest.raises(rewrite.CheckFailed, match="'y' differs") as failure:
        rewrite.apply(MODEL, RULES, check=True)
    result = failure.value.result
    assert ops(result.model) == ["Abs", "Exp"] and result.check.diverges == "a"
    assert rewrite.apply(MODEL, RULES, inputs={"x": np.float32([1, 2])}).check.passed
    with pytest.raises(rewrite.CheckFailed, match="1 Exp remains"):
        rewrite.apply(MODEL, forbid="Exp")


def test_verify_is_true_where_the_models_match():
    wrong = rewrite.apply(MODEL, RULES).model
    assert rewrite.verify(MODEL, MODEL, equivalence="exact")
    comparison = rewrite.verify(MODEL, wrong, inputs={"x": np.float32([-1, 0])})
    assert not comparison and comparison.outputs["y"].max_abs == pytest.approx(np.e - 1)
    assert rewrite.verify(MODEL, wrong, inputs={"x": np.float32([-1, 0])}, atol=2)
    assert len(repr(comparison)) < 100


def test_fuzz_gives_a_verdict_for_each_rule():
    wrong, right = verdicts = rewrite.fuzz(RULES, cases=10, jobs=1)
    assert (wrong.verdict, right.verdict, verdicts.passed) == ("refuted", "passed", False)
    assert "Abs" in wrong.counterexample and len(repr(verdicts)) < 250


def test_a_result_prints_briefly():
    result = rewrite.apply(EXAMPLES / "net.onnx", ["fold", EXAMPLES / "npu.yaml"], check=True)
    assert repr(result).endswith("rewrites, placed, check passed>") and len(str(result)) < 80


WRONG_FOR_APPLY = {
    "rules": [None, 3, [3]],
    "disable": [3, [None]],
    "opset": ["21", 21.0, True, -1],
    "input_shapes": ["x:1", {"x": 2}, {"x": "2"}, {"x": [2.0]}, {1: [2]}],
    "cut_inputs": [1, [b"x"]],
    "rename": ["x=y", {"x": 1}],
    "freeze": ["no"],
    "placement": [None, "best"],
    "pin": [3],
    "assume_shapes": [{"x": ["n"]}, [1]],
    "require": [True, "npu", ""],
    "partitions": [3, "parts"],
    "params": ["a=1"],
    "functions": [{"f": 1}, len],
    "check": ["yes"],
    "inputs": [[1], {"x": [1, 2]}, {"z": np.ones(2)}, {"x": np.ones(2)}],
    "max_error": ["1", -1, float("nan")],
    "forbid": [1, "Rleu"],
}
WRONG = [
    *((rewrite.apply, [MODEL], {k: x}) for k, values in WRONG_FOR_APPLY.items() for x in values),
    (rewrite.apply, [None], {}),
    (rewrite.find, [MODEL, None], {}),
    (rewrite.find, [3, "Relu(x)"], {}),
    (rewrite.find, [MODEL, "Relu(x)"], {"where": 1}),
    (rewrite.verify, [MODEL, None], {}),
    (rewrite.verify, [MODEL, MODEL], {"equivalence": "close"}),
    (rewrite.verify, [MODEL, MODEL], {"rtol": float("inf")}),
    (rewrite.fuzz, [[]], {}),
    (rewrite.fuzz, [None], {}),
    (rewrite.fuzz, [RULES], {"cases": 0}),
    (rewrite.fuzz, [RULES], {"seed": "1"}),
    (rewrite.fuzz, [RULES], {"rule": "other"}),
]


@pytest.mark.parametrize(("function", "arguments", "keywords"), WRONG)
def test_a_bad_argument_raises_the_one_error_type(function, arguments, keywords):
    with pytest.raises(rewrite.RewriteError) as error:
        function(*arguments, **keywords)
    assert not isinstance(error.value, rewrite.CheckFailed)
