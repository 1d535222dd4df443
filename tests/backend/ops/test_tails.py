"""Kernels as users reach them: through their own fusion rules and `Session`."""

from itertools import cycle

import numpy as np
import pytest

import rewrite
from rewrite.engine.ort import plain_session
from tests.backend.ops.support import grid, model_of, sample
from tests.backend.runtime.agreement import agreeing, devices, opened

ACTIVATIONS = (
    "Relu LeakyRelu ThresholdedRelu Elu Selu Celu Gelu Mish Swish HardSwish HardSigmoid Sigmoid "
    "Tanh Softplus Softsign Shrink Erf Clip PRelu"
)
RULE = """
version: 1
rules:
  - name: mine
    match: Any({anchor}(*_, **_), *_, **_)
    fuse: Mine
    equivalence: rounding
"""
ANCHORS = {
    "Conv": ("Conv<pads=[1, 1, 1, 1]>(x, w)", (19, 5, 3, 3)),
    "MatMul": ("MatMul(x, w)", (7, 19)),
}


@pytest.mark.parametrize(("op", "anchor"), [*zip(ACTIVATIONS.split(), cycle(ANCHORS))])
def test_any_activation_is_a_tail_of_a_users_fusion(op, anchor, tmp_path):
    rng, (call, shape) = np.random.default_rng(0), ANCHORS[anchor]
    feeds = {"x": sample(rng, (1, 5, 6, 7))}
    constants = {"w": sample(rng, shape), "k": np.float32(0.3)}
    extra = ", k" * (op in ("Clip", "PRelu"))
    model = model_of(f"c = {call} y = {op}(c{extra})", feeds, constants, opset=24)
    (tmp_path / "mine.yaml").write_text(RULE.format(anchor=anchor))
    fused = rewrite.apply(model, rules=[tmp_path / "mine.yaml"]).model
    assert [node.op_type for node in fused.graph.node] == ["Mine"]
    session = opened(fused)
    (wanted,) = plain_session(model.SerializeToString()).run(None, feeds)
    np.testing.assert_allclose(session.run(None, feeds)[0], wanted, rtol=1e-4, atol=1e-5)
    (dispatch,) = session.dispatches
    assert dispatch.device == "native"
    assert [kind for kind in dispatch.kinds if kind != "transpose"] in (["conv 3x3"], ["matmul"])


@pytest.mark.parametrize(
    "call",
    [
        "Softmax(x)",
        "LayerNormalization(x, g)",
        "ReduceSum(x, a)",
        "ReduceMax(x, a)",
        "Concat<axis=1>(x, x)",
        "Gather<axis=2>(x, a)",
        "QuantizeLinear(x, s, z)",
    ],
)
def test_tensors_that_are_empty_at_run_time(call):
    feeds = {"x": sample(np.random.default_rng(0), (2, 3, 4))}
    constants = {"g": np.ones(4, "f4"), "a": [1]} | grid("", 0.1, 3)
    model = model_of(f"y = {call}", feeds, constants, dynamic=True)
    empty = [{"x": np.zeros(shape, "f4")} for shape in [(0, 3, 4), (2, 0, 4)]]
    assert devices(agreeing(model, *empty, feeds)) == ["native"]


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND"])
@pytest.mark.parametrize("index", [5, -6])
def test_an_index_out_of_range_is_an_error_and_the_session_lives_on(op, index):
    feeds = {"x": np.float32(range(15)).reshape(5, 3), "i": np.int64([[0], [-5]])}
    session = opened(model_of(f"y = {op}(x, i)", feeds))
    with pytest.raises(rewrite.RewriteError, match=r"out of range: it must be in \[-5, 4\]"):
        session.run(None, feeds | {"i": np.int64([[0], [index]])})
    assert session.run(None, feeds)[0].flat[0] == 0
