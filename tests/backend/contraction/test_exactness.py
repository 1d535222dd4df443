"""Random contractions against exact arithmetic, between guard pages, on every instruction set."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewrite.backend.layout import Layout
from rewrite.backend.target import target_for
from tests.backend.contraction.cases import (
    BALANCED,
    BYTES,
    LOAD_BOUND,
    SEEDS,
    convolutions,
    convolve,
    full_range,
    model_of,
    products,
    run,
    whole_floats,
)
from tests.backend.harness import prepare
from tests.isas import drawing


def draw_target(data, isa):
    """Tiny caches cut even these small shapes into several bands."""
    target = target_for(isa, threads=data.draw(st.sampled_from([1, 2])))
    target = replace(target, core=data.draw(st.sampled_from([BALANCED, LOAD_BOUND])))
    return replace(target, l1=2048, l2=8192) if data.draw(st.booleans()) else target


def draw_zero_points(data, random, x, w, channels, feeds, constants, weights_may_vary):
    """Returns both as numbers, and files them as feeds or constants."""
    kind = data.draw(st.sampled_from(["least", "zero", "constant", "fed"]))
    x_zero = {"least": np.iinfo(x.dtype).min, "zero": 0}.get(kind, full_range(random, x.dtype, ()))
    (feeds if kind == "fed" else constants)["xz"] = np.array(x_zero, x.dtype)
    kind = data.draw(st.sampled_from(["middle", "middle", "scalar", "channel"]))
    w_zero = full_range(random, w.dtype, (channels,) if kind == "channel" else ())
    if kind == "middle":
        w_zero = np.array(128 if w.dtype == np.uint8 else 0, w.dtype)
    (feeds if weights_may_vary and data.draw(st.booleans()) else constants)["wz"] = w_zero
    return int(x_zero), w_zero.astype(np.int64)


def conv_options(data, isa, shape):
    layout = data.draw(st.sampled_from([Layout.dense, Layout.channels_last]))(shape)
    dynamic = {"x": data.draw(st.sampled_from([(), (0,), (0, 2)]))}
    return {"target": draw_target(data, isa), "layouts": {"x": layout}, "dynamic": dynamic}


@drawing(24)
@given(convolutions(), BYTES, BYTES, st.sampled_from([None, 64]), SEEDS, st.data())
def test_integer_convolution(isa, case, x_type, w_type, limit, seed, data):
    x_shape, w_shape, attrs = case
    random = np.random.default_rng(seed)
    x, w = full_range(random, x_type, x_shape), full_range(random, w_type, w_shape, limit)
    bias = random.integers(-(2**20), 2**20, (len(w),) + (1,) * (x.ndim - 2), np.int32)
    feeds, constants = {"x": x}, {"w": w, "bias": bias}
    x_zero, w_zero = draw_zero_points(data, random, x, w, len(w), feeds, constants, False)
    nodes = [("ConvInteger", ["x", "w", "xz", "wz"], "c", attrs), ("Add", ["c", "bias"], "y", {})]
    actual = run(nodes, feeds, constants, **conv_options(data, isa, x_shape))
    centred = w - w_zero.reshape(-1, *[1] * (w.ndim - 1))
    np.testing.assert_array_equal(actual, convolve(x.astype(int) - x_zero, centred, **attrs) + bias)


@drawing(12)
@given(convolutions(), SEEDS, st.data())
def test_float_convolution(isa, case, seed, data):
    x_shape, w_shape, attrs = case
    random = np.random.default_rng(seed)
    x, w, bias = (whole_floats(random, shape) for shape in (x_shape, w_shape, w_shape[:1]))
    nodes = [("Conv", ["x", "w", "bias"], "c", attrs), ("Relu", ["c"], "y", {})]
    feeds, constants = {"x": x}, {"w": w, "bias": bias}
    if attrs["group"] == 1:
        for name in data.draw(st.sampled_from([(), ("w", "bias"), (), ("w",), ("bias",)])):
            feeds[name] = constants.pop(name)
    actual = run(nodes, feeds, constants, **conv_options(data, isa, x_shape))
    expected = convolve(x, w, **attrs) + bias.reshape(-1, *[1] * (x.ndim - 2))
    np.testing.assert_array_equal(actual, np.maximum(expected, 0))


@pytest.mark.parametrize(("size", "stride"), [((5, 31), 1), ((6, 29), 2), ((45,), 3)])
def test_a_pointwise_convolution_reads_planes_in_place(isa, size, stride):
    random, rank = np.random.default_rng(0), len(size)
    x, w = whole_floats(random, (2, 37, *size)), whole_floats(random, (40, 37, *[1] * rank))
    attrs = {"strides": [stride] * rank, "dilations": [1] * rank, "pads": [0, 0] * rank, "group": 1}
    nodes, feeds = [("Conv", ["x", "w"], "y", attrs)], {"x": x}
    target = replace(target_for(isa), core=BALANCED)
    (kernel,) = prepare(model_of(nodes, feeds), feeds, constants={"w": w}, target=target).kernels
    assert kernel.args[0].layout.is_row_major
    actual = run(nodes, feeds, {"w": w}, {"x": (0,)}, target=target)
    np.testing.assert_array_equal(actual, convolve(x, w, **attrs))


def product_options(data, isa, feeds):
    orders = {name: data.draw(st.permutations(range(x.ndim))) for name, x in feeds.items()}
    layouts = {name: Layout.dense(feeds[name].shape, order) for name, order in orders.items()}
    dynamic = {
        name: data.draw(st.sampled_from([(), range(x.ndim - 1), range(x.ndim)]))
        for name, x in feeds.items()
    }
    return {"target": draw_target(data, isa), "layouts": layouts, "dynamic": dynamic}


@drawing(12)
@given(products(), BYTES, BYTES, st.sampled_from([None, 64]), SEEDS, st.data())
def test_integer_product(isa, shapes, x_type, w_type, limit, seed, data):
    random = np.random.default_rng(seed)
    x, w = full_range(random, x_type, shapes[0]), full_range(random, w_type, shapes[1], limit)
    feeds, constants = {"x": x}, {}
    (feeds if data.draw(st.booleans()) else constants)["w"] = w
    channels = w.shape[-1] if w.ndim == 2 else 1
    x_zero, w_zero = draw_zero_points(data, random, x, w, channels, feeds, constants, True)
    nodes = [("MatMulInteger", ["x", "w", "xz", "wz"], "y", {})]
    actual = run(nodes, feeds, constants, **product_options(data, isa, feeds))
    np.testing.assert_array_equal(actual, (x.astype(int) - x_zero) @ (w - w_zero))


@drawing(6)
@given(products(), SEEDS, st.data())
def test_float_product(isa, shapes, seed, data):
    random = np.random.default_rng(seed)
    x, w = (whole_floats(random, shape) for shape in shapes)
    feeds, constants = {"x": x}, {}
    (feeds if data.draw(st.booleans()) else constants)["w"] = w
    nodes = [("MatMul", ["x", "w"], "y", {})]
    actual = run(nodes, feeds, constants, **product_options(data, isa, feeds))
    np.testing.assert_array_equal(actual, x @ w)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_product_of_varying_sizes_is_compiled_once(dtype):
    nodes = [("MatMul" if dtype == np.float32 else "MatMulInteger", ["x", "w"], "y", {})]
    dynamic, keys = {"x": (0, 1), "w": (0, 1)}, set()
    for m, k, n in [(5, 3, 2), (40, 301, 77), (17, 64, 500)]:
        random = np.random.default_rng(k)
        x, w = (whole_floats(random, shape).astype(dtype) for shape in ((m, k), (k, n)))
        feeds = {"x": x, "w": w}
        np.testing.assert_array_equal(run(nodes, feeds, {}, dynamic), x.astype(int) @ w)
        keys |= {kernel.key for kernel in prepare(model_of(nodes, feeds, dynamic), feeds).kernels}
    assert len(keys) == (3 if dtype == np.float32 else 2)  # packing, tiles, and a few rows


@drawing(4)
@given(st.sampled_from([np.uint8, np.float32, np.int8]), BYTES, SEEDS, st.data())
def test_winograd(isa, x_type, w_type, seed, data):
    random = np.random.default_rng(seed)
    inputs, outputs, height, width = (int(random.integers(n, n + 20)) for n in (64, 64, 24, 24))
    x_shape, w_shape = (2, inputs, height, width), (outputs, inputs, 3, 3)
    pads = random.integers(0, 3, 4).tolist()
    attrs = {"strides": [1, 1], "dilations": [1, 1], "pads": pads, "group": 1}
    if x_type == np.float32:
        x, w = whole_floats(random, x_shape), whole_floats(random, w_shape)
        feeds, constants, expected = {"x": x}, {"w": w}, convolve(x, w, **attrs)
        nodes = [("Conv", ["x", "w"], "y", attrs)]
    else:
        x, w = full_range(random, x_type, x_shape), full_range(random, w_type, w_shape)
        feeds, constants = {"x": x}, {"w": w}
        x_zero, w_zero = draw_zero_points(data, random, x, w, outputs, feeds, constants, False)
        expected = convolve(x.astype(int) - x_zero, w - w_zero.reshape(-1, 1, 1, 1), **attrs)
        nodes = [("ConvInteger", ["x", "w", "xz", "wz"], "y", attrs)]
    actual = run(nodes, feeds, constants, **conv_options(data, isa, x_shape))
    np.testing.assert_array_equal(actual, expected)
