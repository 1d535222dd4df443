import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewrite.backend import ops
from rewrite.backend.body import Body, Value
from rewrite.backend.kernel import Read, Write
from rewrite.backend.layout import Layout
from rewrite.backend.target import target_for
from rewrite.engine.graph.symbols import Symbol
from tests.backend.harness import Fault, Prepared, body_of, prepare, run_body
from tests.backend.ops.support import (
    check,
    grid,
    model_of,
    sample,
    scrambled,
    seeds,
    widths,
)
from tests.isas import drawing

pytestmark = pytest.mark.same_with_vnni

EDGES = [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, 1.5, 2.5, -2.5, 1e-30, 3e9, -3e9, 300, -100]
FLOATS = np.float32([*EDGES, *np.linspace(-12, 12, 85)])
shapes = st.lists(widths, max_size=4).filter(lambda shape: np.prod(shape) < 40_000)


def together(calls):
    """Many calls as one body, which is compiled once."""
    names = [f"y{n}" for n in range(len(calls))]
    text = " ".join(f"{name} = {call}" for name, call in zip(names, calls, strict=True))
    return {"text": text, "outputs": " ".join(names)}


def test_exact_float_functions(isa):
    names = "Abs Neg Floor Ceil Round Sign Relu LeakyRelu ThresholdedRelu Shrink IsNaN IsInf Clip"
    calls = [f"{name}(x)" for name in names.split()] + ["IsInf<detect_negative=0>(x)"]
    calls += [f"Cast<to={code}>(x)" for code in (2, 3, 4, 5, 6, 7, 9, 11)]
    check(**together(calls), feeds={"x": FLOATS}, isa=isa)


def test_rounded_float_functions(isa):
    names = (
        "Exp Log Sqrt Reciprocal Sigmoid Tanh Erf Gelu Softplus Softsign Mish Elu Selu Celu Swish "
        'HardSigmoid HardSwish Gelu<approximate="tanh"> Atan Asinh Celu<alpha=0.3>'
    )
    calls = [f"{name}(x)" for name in names.split()]
    check(**together(calls), feeds={"x": FLOATS}, opset=24, isa=isa, rtol=2e-6, atol=1e-6)


def test_float_pairs(isa):
    x, z = np.float32(np.meshgrid(EDGES, EDGES))
    names = "Add Sub Mul Div Max Min Less LessOrEqual Greater GreaterOrEqual Equal Mod<fmod=1> Mean"
    check(**together([f"{name}(x, z)" for name in names.split()]), feeds={"x": x, "z": z}, isa=isa)
    check(**together(["Pow(x, z)", "PRelu(x, z)"]), feeds={"x": x, "z": z}, isa=isa, rtol=1e-6)
    check("y = Pow(x, half)", {"x": FLOATS}, {"half": np.float32(0.5)}, isa=isa, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8"])
def test_integer_pairs(isa, dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min + 1, limits.max, 1, 2, 7, 9, -1, -2, -7]).astype(dtype)
    x, z = np.meshgrid(values, values)
    names = "Add Sub Mul Div Mod Mod<fmod=1> Max Min Less Equal BitwiseAnd BitwiseXor"
    calls = [f"{name}(x, z)" for name in names.split()]
    calls += ["Abs(x)", "Sign(x)", "BitwiseNot(x)", "Cast<to=1>(x)", "Cast<to=3>(x)"]
    check(**together(calls), feeds={"x": x.ravel(), "z": z.ravel()}, isa=isa)


def test_integer_division_never_traps():
    least = np.int32([np.iinfo("int32").min, 5])
    model = model_of("y = Div(x, z) w = Mod(x, z)", {"x": least, "z": least}, outputs="y w")
    quotient, rest = run_body(model, {"x": least, "z": np.int32([-1, -1])}, ops.lower)
    assert (quotient.tolist(), rest.tolist()) == ([least[0], -5], [0, 0])
    with pytest.raises(Fault, match="division by zero"):
        run_body(model, {"x": least, "z": np.int32([1, 0])}, ops.lower)


@drawing(10)
@given(shape=shapes, rng=seeds, dynamic=st.booleans())
def test_broadcasting_in_any_layout(isa, shape, rng, dynamic):
    def part():
        return [size if rng.random() < 0.6 else 1 for size in shape[rng.integers(len(shape) + 1) :]]

    feeds = {"x": sample(rng, shape), "z": sample(rng, part()), "c": sample(rng, part(), bool)}
    text = "a = Mul(x, k) n = Not(c) y = Where(n, a, z)"
    constants = {"k": sample(rng, part())}
    check(text, feeds, constants, isa=isa, dynamic=dynamic, layouts=scrambled(rng, feeds))


@pytest.mark.parametrize(
    ("dtype", "zero"), [("uint8", 0), ("uint8", 7), ("int8", -3), ("int16", 1)]
)
def test_quantizing_floats_is_exact_on_ties(isa, dtype, zero):
    x = np.float32([*EDGES, *(np.arange(-300, 300) + 0.5) * np.float32(0.1)])
    text = "y = QuantizeLinear(x, s, z) w = DequantizeLinear(y, s, z)"
    check(text, {"x": x}, grid("", 0.1, zero, dtype), outputs="y w", isa=isa)
    check("y = QuantizeLinear(x, s, z)", {"x": x} | grid("", 0.1, zero, dtype), isa=isa)


@pytest.mark.parametrize("powers", [(-60, 60), (-149, 120)])
def test_quantizing_rounds_as_a_division_does_around_every_tie(isa, powers):
    rng = np.random.default_rng(0)
    significands = np.float32([1, 2 - 2**-23, 2 - 2**-22, 1 + 2**-23, *rng.uniform(1, 2, 1000)])
    scales = np.ldexp(significands, rng.integers(*powers, significands.size))
    ties = np.float32(scales[:, None] * (np.arange(-128, 128) + 0.5)).view("i4")
    near = [(ties + ulps * (ties << 1 != 0)).astype("i4").view("f4") for ulps in (-1, 0, 1)]
    x = np.hstack([*near, np.tile(np.float32([*EDGES, 3e38, -3e38]), (scales.size, 1))])
    constants = {"s": scales, "z": np.zeros(scales.size, "i1")}
    check("y = QuantizeLinear<axis=0>(x, s, z)", {"x": x}, constants, isa=isa)


@drawing(6)
@given(shape=shapes.filter(len), rng=seeds)
def test_quantizing_along_an_axis(isa, shape, rng):
    axis = rng.integers(len(shape))
    scales = np.float32(rng.uniform(0.01, 0.1, shape[axis]))
    constants = {"s": scales, "z": sample(rng, shape[axis], "int8") // 4}
    text = f"y = QuantizeLinear<axis={axis}>(x, s, z) w = DequantizeLinear<axis={axis}>(y, s, z)"
    feeds = {"x": sample(rng, shape)}
    check(text, feeds, constants, outputs="y w", isa=isa, layouts=scrambled(rng, feeds))


@pytest.mark.parametrize("shape", [(1, 3, 20, 23), (2, 4, 5, 5)])
def test_an_image_is_quantized_straight_to_channels_last(isa, shape):
    feeds, constants = {"x": sample(np.random.default_rng(0), shape)}, grid("", 0.02, 114)
    text = "y = QuantizeLinear(x, s, z)"
    check(text, feeds, constants, isa=isa)
    (kernel,) = prepare(model_of(text, feeds, constants), feeds, ops.lower, isa=isa).kernels
    (write,) = (arg for arg in kernel.args if isinstance(arg, Write))
    assert write.layout.same(Layout.channels_last(shape))


@drawing(15)
@given(shape=shapes, rng=seeds, dtype=st.sampled_from(["?", "i1", "f2", "f4", "i8"]))
def test_copies(isa, shape, rng, dtype):
    x = sample(rng, shape, dtype)
    named = [Symbol.named(f"size {axis} of 'x'", True) for axis in range(x.ndim)]
    sizes = tuple(each if rng.random() < 0.3 else n for each, n in zip(named, x.shape, strict=True))
    old, new = (Value(x.dtype, sizes, None, name) for name in "xy")
    layouts = {k: Layout(sizes, v.strides) for k, v in scrambled(rng, {"x": x, "y": x}).items()}
    target = target_for(isa, 2)
    kernel = ops.copy(Read(old, layouts["x"]), Write(new, layouts["y"]), target)
    for side in ("start", "end"):
        prepared = Prepared(Body((), (new,)), (kernel,), target, {"x": x}, side)
        prepared.run()
        np.testing.assert_array_equal(prepared.outputs()[0], x)


def test_a_chain_of_any_length():
    text = " ".join(f"v{n + 1} = {'Neg' if n % 2 else 'Abs'}(v{n})" for n in range(1500))
    check(text, {"v0": FLOATS}, outputs="v1500")


def test_what_cannot_be_done_exactly_is_declined():
    feeds = {"x": np.zeros((4, 4), "f4")}
    constants = {"s": np.ones((4, 2), "f4"), "z": np.zeros((4, 2), "u1")}
    body = body_of(model_of("y = QuantizeLinear<block_size=2>(x, s, z)", feeds, constants), feeds)
    refusal = ops.lower(body, {body.inputs[0]: Layout.dense((4, 4))}, target_for())
    assert "not one for each index" in refusal.reason


@pytest.mark.parametrize("width", [33, 41, 4097])
def test_a_narrowing_store_of_one_last_lane_writes_no_more(isa, width):
    feeds = {"x": sample(np.random.default_rng(0), (2, width), "int64") >> 54}
    text = "a = Add(x, k) c = Clip(a, low, high) y = Cast<to=3>(c) w = Cast<to=6>(c)"
    check(text, feeds, {"k": np.arange(width), "low": -128, "high": 127}, outputs="y w", isa=isa)
