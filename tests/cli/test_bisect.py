from pathlib import Path

import numpy as np
import onnx
import pytest

from rewrite.engine.ort import plain_session
from tests.rulekit import rule
from tests.support import ops

WRONG = rule("Relu(Add(a, b))", "Add(Relu(a), Relu(b))", name="distribute")


def replay(desk, found):
    """The command that bisect prints must fail, and through the rule that it blames."""
    summary = desk.json(found["reproducer"]["command"].removeprefix("rewrite "), code=1)
    assert summary["fired"][found["culprit"]["rule"]]


@pytest.mark.slow
def test_it_names_the_wrong_rule_among_the_built_in_ones(desk):
    desk.rules(WRONG)
    rules = "-r fold -r fuse -r r.yaml"
    found = desk.json(f"bisect net.onnx {rules}", code=1)
    assert found["culprit"]["rule"] == "distribute"
    assert found["culprit"]["nodes"] == ["Add 'block1.add'", "Relu 'block1.relu2'"]
    assert ops(onnx.load("repro.onnx")) == ["Add", "Relu"]
    replay(desk, found)
    number = found["culprit"]["rewrite"]
    desk.run(f"apply net.onnx -o o.onnx {rules} --check --stop-after {number - 1}")
    desk.run(f"apply net.onnx -o o.onnx {rules} --check --stop-after {number}", code=1)


def test_it_blames_the_firing_that_is_wrong_and_saves_the_real_values(desk):
    desk.model("""g (float[8] x) => (float[8] y) <float k = {50}>
        { p = Exp(x)  a = Abs(p)  file = Sub(a, k)  b = Abs(file)  q = Exp(b)  y = Abs(q) }""")
    desk.rule("Abs(x)", "x")
    np.savez("x.npz", x=np.zeros(8, np.float32))
    Path("repro.onnx").write_text("kept")
    out = desk.run("bisect m.onnx -r r.yaml --input x.npz", code=1).out
    assert "rewrite 2 of 3 is the first to change the outputs: rule 'r'" in out
    assert "r.yaml:2:11" in out and "its nodes: Abs 'b'" in out
    assert Path("repro.onnx").read_text() == "kept"
    assert plain_session("repro2.onnx").run(None, dict(np.load("repro2.npz")))[0][0] == 49


def test_right_rules_are_cleared(desk):
    assert "no rewrite changes the outputs" in desk.run("bisect net.onnx").out
    assert not Path("repro.onnx").exists()


def test_it_does_not_write_over_its_inputs(desk):
    outcome = desk.run("bisect net.int8.onnx --input net.npz -o net.onnx", code=2)
    assert "net.npz: cannot write" in outcome.err
