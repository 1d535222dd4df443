import numpy as np
import onnx
import pytest

from rewrite.engine.graph.constants import tensor_from
from rewrite.engine.graph.folding import Folder
from rewrite.engine.language.load import load_rules
from rewrite.engine.pipeline import Options
from rewrite.engine.workbench.apply_job import Job, run_job
from rewrite.engine.workbench.bisect.search import bisect
from tests.rulekit import rule, rules
from tests.support import EXAMPLES, ROOT, ops, parse

WRONG = rules(rule("Relu(Add(a, b))", "Add(Relu(a), Relu(b))", name="distribute"))


@pytest.fixture
def search(tmp_path):
    """Bisects, and makes sure that the small model fails through the rule that is blamed."""

    def run(source, loaded, inputs=None):
        if isinstance(source, str):
            onnx.save(parse(source), source := tmp_path / "m.onnx")
        found = bisect(source, loaded, Options(), inputs, None, print)
        if small := found.culprit and found.culprit.reproducer:
            onnx.save(small.model, path := tmp_path / "small.onnx")
            np.savez(arrays := tmp_path / "small.npz", **small.feed or {})
            job = Job(path, loaded, Options(small.disable), True, small.feed and arrays)
            outcome = run_job(job, print)
            assert not outcome.passed and outcome.report.fired[found.culprit.rule.name]
        return found

    return run


@pytest.mark.slow
def test_it_looks_inside_fused_int8_nodes(search, tmp_path):
    text = (ROOT / "rules/lower/integer.yaml").read_text()
    (tmp_path / "r.yaml").write_text(text.replace("along(sx * sw, 1,", "along(sx * sw * 1.01, 1,"))
    loaded = load_rules(["fuse", tmp_path / "r.yaml"])
    culprit = search(EXAMPLES / "net.int8.onnx", loaded, EXAMPLES / "net.npz").culprit
    assert culprit.rule.name == "lower-conv"
    assert set(ops(culprit.reproducer.model)) == {"DequantizeLinear", "Conv"}


@pytest.mark.parametrize(
    "body",
    [
        """y = If(c) <then_branch = t () => (float[8] u) { s = Add(x, z)  u = Relu(s) },
                      else_branch = e () => (float[8] v) { v = Neg(x) }>""",
        """w = If(c) <then_branch = t () => (float[8] u) { u = Sin(x) },
                      else_branch = e () => (float[8] v) { v = Neg(x) }>
           s = Add(w, z)  y = Relu(s)""",
    ],
    ids=["inside", "after"],
)
@pytest.mark.slow
def test_subgraphs(search, body):
    found = search(f"g (bool c, float[8] x, float[8] z) => (float[8] y) {{ {body} }}", WRONG)
    assert ops(found.culprit.reproducer.model) == ["Add", "Relu"]


def test_a_rewrite_that_stops_the_model_from_running(search):
    text = "g (float[N] x) => (float[N] y) { t = Neg(x)  y = Relu(t) }"
    found = search(text, rules(rule("Relu(x)", "Max(Reshape(x, [1]), 0)")))
    assert "does not run" in found.verdict.failure and found.culprit.reproducer


def test_no_rule_is_blamed_for_what_the_engine_does(search, monkeypatch):
    text = """g (float[1] x) => (float[1] y) <float[1] k = {2}>
        { e = Exp(k)  t = Add(x, e)  y = Identity(t) }"""
    monkeypatch.setattr(Folder, "from_constants", lambda *_: [tensor_from(np.float32([1]))])
    found = search(text, load_rules(["fold"]))
    assert not found.verdict.matches and found.culprit is None
