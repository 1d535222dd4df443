"""What the kernels make of the forms that `lower` rules give them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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


@settings(max_examples=10)
@given(
    rng=seeds,
    dtype=st.sampled_from(["uint8", "int8"]),
    activation=st.sampled_from(
        ["Identity(t)", "Relu(t)", "Clip(t, low, high)", "Clip(t, high, low)"]
    ),
    join=st.sampled_from(["Add", "Sub", "Mul"]),
)
def test_requantizing_is_exact_where_floats_are(rng, dtype, activation, join):
    constants = {"low": np.float32(-1.5), "high": np.float32(6)}
    for name in "abmy":
        scale = 2.0 ** rng.integers(-5, 0) * rng.choice([1, 1, 1, -1])
        constants |= grid(name, scale, rng.choice([0, sample(rng, (), dtype)]), dtype)
    text = f"""
        u = DequantizeLinear(a, as, az)  q = QuantizeLinear(u, ms, mz)
        v = DequantizeLinear(q, ms, mz)  w = DequantizeLinear(b, bs, bz)
        t = {join}(v, w)  r = {activation}  y = QuantizeLinear(r, ys, yz)"""
    feeds = {name: sample(rng, 999, dtype) for name in "ab"}
    agreeing(model_of(text, feeds, constants), feeds)


def last_step(text):
    """The operations that end the kernel, without its loads."""
    feeds = {name: np.zeros((1, 16, 8, 8), "u1") for name in "qp"}
    constants = grid("", 0.1, 9) | grid("y", 0.3, 5) | {"w": np.ones((16, 16, 1, 1), "u1")}
    text = f"x = DequantizeLinear(q, s, z) r = DequantizeLinear(p, s, yz) {text}"
    runner = open_model(model_of(text, feeds, constants), placement="qualifying", inspect=True)
    runner.run(None, feeds)
    (kernel,) = (each for each in runner.steps[-1].kernels if each.name != "transpose")
    return kernel.loops().splitlines()[-1].strip().replace("load, ", "")


def test_max_pooling_on_one_grid_stays_in_bytes():
    assert last_step("m = MaxPool<kernel_shape=[3, 3]>(x) y = QuantizeLinear(m, s, z)") == "store"


def test_a_residual_takes_one_multiply_add_a_term():
    text = """v = DequantizeLinear(w, s) c = Conv(x, v) k = QuantizeLinear(c, s, z)
              d = DequantizeLinear(k, s, z) a = Add(r, d) y = QuantizeLinear(a, ys, yz)"""
    assert last_step(text).endswith("roundeven, cast, fma, fma, quantize, store")
