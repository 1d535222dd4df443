"""Ops that reach the kernels through `lower` rules stay one native dispatch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewrite.backend import jit
from rewrite.backend.runtime.opening import open_model
from tests.backend.ops.support import grid, model_of, sample, seeds
from tests.backend.runtime.agreement import agreeing, devices, kinds, opened

LIMITS = np.int32([-(2**31), 2**31 - 1, 0, 1, -7, 50_000])
INPUTS = {
    "float": sample(np.random.default_rng(0), (2, 19, 5, 6)),
    "bool": sample(np.random.default_rng(0), (19, 3), bool),
    "int32": np.stack(np.meshgrid(LIMITS, LIMITS), -1),
}


@pytest.mark.parametrize(
    ("dtype", "call", "kernels"),
    [
        ("float", "ReduceL1(x, a)", 1),
        ("float", "ReduceL2<keepdims=0>(x, a)", 1),
        ("float", "ReduceLogSumExp(x, a)", 2),
        ("float", "Hardmax<axis=1>(x)", 2),
        ("float", "LpPool<kernel_shape=[2, 3], pads=[1, 0, 0, 2], p=3>(x)", 3),
        ("float", "GlobalLpPool(x)", 1),
        ("float", "LRN<size=5, alpha=0.3>(x)", 2),
        ("bool", "ReduceMax<keepdims=0>(x, a)", 1),
        *(("int32", f"Reduce{op}(x, a)", 1) for op in ("Sum", "Mean", "Prod", "L2")),
    ],
)
def test_one_native_dispatch(dtype, call, kernels):
    feeds = {"x": INPUTS[dtype]}
    session = agreeing(model_of(f"y = {call}", feeds, {"a": [-1]}, opset=21), feeds)
    assert devices(session) == ["native"]
    assert len(kinds(session)) == kernels


@pytest.mark.parametrize("keep", [0, 1])
def test_log_sum_exp_does_not_overflow(keep):
    x = np.float32([[1e4, 1e4], [-1e4, -np.inf], [-np.inf] * 2, [np.inf, 1], [1, np.nan]])
    model = model_of(f"y = ReduceLogSumExp<keepdims={keep}>(x, a)", {"x": x}, {"a": [1]})
    (found,) = opened(model).run(None, {"x": x})
    np.testing.assert_allclose(found.ravel(), [1e4 + np.log(2), -1e4, -np.inf, np.inf, np.nan])


@settings(max_examples=6)
@given(rng=seeds, sizes=st.tuples(*[st.integers(1, 20)] * 3))
def test_gemm(rng, sizes):
    (m, k, n), (left, right) = sizes, rng.integers(0, 2, 2)
    alpha, beta = rng.choice([1.0, -0.5, 0.0], 2)
    shapes = {"w": (n, k) if right else (k, n), "c": [(n,), (), (m, 1), (m, n)][rng.integers(4)]}
    feeds, constants = {"x": sample(rng, (k, m) if left else (m, k))}, {}
    for name, shape in shapes.items():
        (feeds if rng.random() < 0.5 else constants)[name] = sample(rng, shape)
    text = f"y = Gemm<transA={left}, transB={right}, alpha={alpha}, beta={beta}>(x, w, c)"
    assert devices(agreeing(model_of(text, feeds, constants), feeds)) == ["native"]


def test_max_pooling_on_one_grid_stays_in_bytes():
    feeds = {"q": np.zeros((1, 64, 8, 8), "u1")}
    text = """x = DequantizeLinear(q, s, z)  r = MaxPool<kernel_shape=[3, 3]>(x)
              y = QuantizeLinear(r, s, z)"""
    model = model_of(text, feeds, grid("", 0.1, 9))
    runner = open_model(model, placement="qualifying", inspect=True)
    runner.run(None, feeds)
    assembly = "".join(jit.assembly(kernel, runner.target) for kernel in runner.steps[0].kernels)
    assert "max" in assembly
    assert "cvt" not in assembly
