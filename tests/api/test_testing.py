import onnx
import pytest
from hypothesis import find, given, settings

import rewrite
from rewrite.engine.ort import plain_session
from rewrite.testing import fuzz_tests, matches
from tests.support import RULE_SAMPLES, ops

SOUND = RULE_SAMPLES / "sound.yaml"


def parameters(test):
    (mark,) = test.pytestmark
    return dict(zip(mark.kwargs["ids"], mark.args[1], strict=True))


def test_a_wrong_rule_fails_its_case_with_the_counterexample():
    test = fuzz_tests(RULE_SAMPLES / "unsound.yaml", seed=5)
    assert len(parameters(test)) == 8
    with pytest.raises(pytest.fail.Exception, match=r"(?s)Mul \(.*--rule times-one --seed 5"):
        test(parameters(test)["times-one"])


@pytest.mark.parametrize(
    "call",
    [
        lambda: fuzz_tests("place"),
        lambda: fuzz_tests(SOUND, cases=0),
        lambda: fuzz_tests("missing.yaml"),
        lambda: matches(SOUND, rule="missing"),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(rewrite.RewriteError):
        call()


@settings(max_examples=15)
@given(matches(SOUND, rule="conv-batchnorm"))
def test_matches_are_valid_models_in_which_the_rule_fires(match):
    model, inputs = match
    onnx.checker.check_model(model, full_check=True)
    assert plain_session(model.SerializeToString()).run(None, inputs)
    assert rewrite.apply(model, SOUND, disable="constant-folding").fired["conv-batchnorm"] == 1


@pytest.mark.slow
def test_hypothesis_shrinks_a_match():
    model, _ = find(matches(SOUND, rule="where-not"), lambda match: len(ops(match[0])) > 2)
    assert len(ops(model)) == 3
