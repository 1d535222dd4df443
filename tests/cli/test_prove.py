import json

import numpy as np
import pytest

import rewrite
from rewrite.engine.ort import plain_session
from tests.rulekit import rule
from tests.support import run_cli


@pytest.fixture
def file(tmp_path):
    items = [
        rule("Neg(Neg(float x))", "x", name="right"),
        rule("Abs(float[] x)", "x", name="../wrong"),
        rule("Relu(Neg(x))", "fuse: F", name="fusion"),
    ]
    (path := tmp_path / "rules.yaml").write_text("rules:\n" + "".join(items))
    return path


def test_verdicts_as_json_with_a_witness(capsys, file, tmp_path):
    done = run_cli(capsys, "prove", file, "--json", "--witnesses", tmp_path / "out")
    found = json.loads(done.out)
    right, wrong = found["rules"]
    assert (done.code, right["verdict"], wrong["verdict"]) == (1, "proved", "refuted")
    assert "ranks up to 6" in right["scope"]
    assert "Abs" in wrong["counterexample"]["original"]
    assert found["skipped"] == ["fusion"]
    model, inputs = str(tmp_path / "out/..%2Fwrong.onnx"), np.load(tmp_path / "out/..%2Fwrong.npz")
    assert plain_session(model).run(None, dict(inputs))[0] != inputs["x"]


def test_a_built_in_rule(capsys):
    done = run_cli(capsys, "prove", "--rule", "where-not")
    assert (done.code, done.out.split()[:2]) == (0, ["where-not", "proved"])


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--rule", "fusion"], "has no `rewrite:`"),
        (["--rule", "rihgt"], "did you mean 'right'"),
        (["--seconds", "nan"], "--seconds takes"),
    ],
)
def test_bad_arguments(capsys, file, words, complaint):
    done = run_cli(capsys, "prove", file, *words)
    assert (done.code, complaint in done.err) == (2, True)


@pytest.mark.parametrize("arguments", [{"seconds": 0}, {"jobs": 0}, {"rule": 3}])
def test_bad_arguments_in_python(file, arguments):
    with pytest.raises(rewrite.RewriteError):
        rewrite.prove(file, **arguments)
