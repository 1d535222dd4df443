import onnx
import pytest

from rewrite.engine.language.load import load_rules
from rewrite.engine.pipeline import Options
from rewrite.engine.workbench.apply_job import Job, run_job
from tests.support import EXAMPLES, parse

NET = EXAMPLES / "net.onnx"


@pytest.fixture
def apply(tmp_path):
    def run(source, sets=("fold",), opset_of_text=18, forbid=(), **options):
        if isinstance(source, str):
            onnx.save(parse(source, opset_of_text), source := tmp_path / "m.onnx")
        job = Job(source, load_rules(sets), Options(**options), check=not forbid, forbid=forbid)
        return run_job(job, print)

    return run


def test_weights_that_callers_may_override_get_a_warning(apply):
    outcome = apply(
        "g (float[1] x, float[1] w) => (float[1] y) <float[1] w = {1}> { y = Mul(x, w) }"
    )
    assert "may override 1 of the initializers" in outcome.warnings[0]
    assert outcome.passed and outcome.after.ops == {"Mul": 1}


def test_inline_lets_rules_see_the_constants_that_a_function_takes(apply):
    text = """<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
        g (float[2] x) => (float[2] y) <float one = {1}> { y = my.Scaled(x, one) }
        <domain: "my", opset_import: ["" : 18]>
        Scaled (a, k) => (b) { t = Mul(a, k)  b = Relu(t) }"""
    outcome = apply(text, inline=True)
    assert outcome.passed and outcome.after.ops == {"Relu": 1}


@pytest.mark.parametrize("count", [0, 3])
def test_stop_after(apply, count):
    outcome = apply(NET, stop_after=count)
    assert outcome.passed and outcome.report.fired.total() == count


def test_a_forbidden_op_is_found_inside_a_fused_node(apply):
    outcome = apply(NET, ["fold", "fuse"], forbid=["Relu", "BatchNormalization"])
    assert outcome.remaining == {"Relu": 5} and not outcome.passed
