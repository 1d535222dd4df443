"""The built-in rules do the same inside subgraphs and local functions, and at every opset."""

import numpy as np
import onnx
import pytest

import rewrite
from rewrite.engine.graph.prepare import convert_opset, without_kernels
from rewrite.engine.io.files import load_model, to_proto
from tests.enclosures import in_function, in_if, in_loop, in_scan
from tests.judge import _feed, _session, judge
from tests.rulekit import outputs
from tests.support import HAZARDS, ROOT, ops, parse

RULES = ["fold", "fuse", "lower"]
NETS = [ROOT / "examples/net.onnx", ROOT / "examples/net.int8.onnx"]
NEWEST_THAT_RUNS = 28


def can_be_enclosed(model):
    """A Loop stacks its results, which must be tensors."""
    return model.opset_imports[""] >= 11 and all(value.dtype for value in model.graph.outputs)


def in_all(model):
    return in_function(in_loop(in_function(in_scan(in_if(model)))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "enclose"),
    [
        *((path, way) for path in NETS for way in (in_if, in_loop, in_scan, in_function)),
        *((path, in_all) for path in HAZARDS if can_be_enclosed(load_model(path))),
    ],
    ids=lambda each: getattr(each, "stem", None) or each.__name__,
)
def test_rules_reach_inside(path, enclose, tmp_path):
    model = to_proto(load_model(path))
    try:
        _session(enclose(model)).run(None, _feed(model, 0))
    except Exception as error:
        assert "Loop" in str(error)
        pytest.skip("ONNX Runtime stacks results in the shape that ONNX infers, which is wrong")
    flat, inside = rewrite.apply(model, RULES), rewrite.apply(enclose(model), RULES)
    assert flat.fired.keys() <= inside.fired.keys()
    onnx.save(enclose(flat.model), tmp_path / "flat.onnx")
    onnx.save(inside.model, tmp_path / "inside.onnx")
    assert judge(tmp_path / "flat.onnx", tmp_path / "inside.onnx") is None


# In opset 7, pads, bounds, axes and ratios are all attributes.
OLD = """g (float[N,2,6,6] x) => (float[N,3] y) <
    float[3,2,3,3] w = {WEIGHTS}, float[3] k = {1, 2, 3}, float[3] b = {0.5, -1, 2}> {
  p = Pad<pads = [0, 0, 1, 1, 0, 0, 1, 1]>(x)
  c = Conv(p, w)
  n = BatchNormalization(c, k, b, b, k)
  r = Relu(n)
  l = Clip<min = -1.0, max = 6.0>(r)
  d = Dropout<ratio = 0.3>(l)
  s = Slice<starts = [1], ends = [6], axes = [2]>(d)
  t = Slice<starts = [0], ends = [4], axes = [3]>(s)
  u = Unsqueeze<axes = [0]>(t)
  v = Squeeze<axes = [0]>(u)
  m = ReduceMean<axes = [2, 3], keepdims = 0>(v)
  y = Softmax(m)
}"""


@pytest.mark.parametrize("opset", range(7, onnx.defs.onnx_opset_version() + 1))
def test_one_rule_serves_every_opset(opset):
    weights = ", ".join(map(str, np.random.default_rng(0).normal(0, 0.2, 54)))
    old = parse(OLD.replace("WEIGHTS", weights), 7)
    model = convert_opset(load_model(old), opset)
    after = rewrite.apply(to_proto(model)).model
    onnx.checker.check_model(after, full_check=True)
    assert ops(after) == ["Conv", "Clip", "Slice", "ReduceMean", "Softmax"]
    assert after.opset_import[0].version == opset
    if opset <= NEWEST_THAT_RUNS and not without_kernels(load_model(after), opset):
        np.testing.assert_allclose(outputs(after)[0], outputs(old)[0], rtol=1e-5)
