"""Skipping the zeros in the data changes no result."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given

from rewrite.backend.contraction import sparse_plan
from rewrite.backend.layout import Layout
from rewrite.backend.target import target_for
from tests.backend.contraction.cases import (
    BALANCED,
    LOAD_BOUND,
    SEEDS,
    convolve,
    full_range,
    model_of,
    run,
    whole_floats,
)
from tests.backend.harness import prepare
from tests.isas import drawing

at_any_size = patch.multiple(sparse_plan, MIN_WORK=0, MIN_INTEGER_PRODUCTS=0)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int8])
@drawing(2)
@given(SEEDS)
def test_sparse_convolution(isa, dtype, seed):
    random, integer = np.random.default_rng(seed), dtype != np.float32
    rank = int(random.choice([2, 2, 1]))
    inputs = int(random.choice([64, 65, 100, 128])) * (4 if integer else 1)
    outputs = int(random.choice([61, 64, 128, 250]))
    taps, strides, dilations = random.integers(1, [[4], [3], [3]], (3, rank)).tolist()
    pads = random.integers(0, 3, 2 * rank).tolist()
    if seed % 3 == 1:
        taps, strides, pads = [1] * rank, [1] * rank, [0] * 2 * rank
    attrs = {"strides": strides, "dilations": dilations, "pads": pads, "group": 1}
    size = random.integers(12, 16, 2) if rank == 2 else random.integers(40, 200, 1)
    x_shape = 2, inputs, *size.tolist()
    w_shape = outputs, inputs, *taps
    if integer:
        x, w = full_range(random, np.uint8, x_shape), full_range(random, np.int8, w_shape, 64)
    else:
        x, w = whole_floats(random, x_shape), whole_floats(random, w_shape)
    x *= random.random(x_shape) < 0.1
    expected = convolve(x, w, **attrs)
    z = whole_floats(random, expected.shape).astype(np.int32 if integer else np.float32)
    nodes, constants = [("Conv", ["x", "w"], "c", attrs), ("Add", ["c", "z"], "y", {})], {"w": w}
    if integer:
        nodes[0] = "ConvInteger", ["x", "w", "zero"], "c", attrs
        constants["zero"] = np.array(np.iinfo(dtype).min, dtype)
        x = (x.astype(int) + constants["zero"]).astype(dtype)
    feeds = {"x": x, "z": z}
    options = {
        "dynamic": dict.fromkeys(feeds, (0, 2) if seed % 2 else ()),
        "target": target_for(isa, int(random.integers(1, 4))),
        "layouts": {"x": Layout.channels_last(x_shape)},
    }
    with at_any_size:
        np.testing.assert_array_equal(run(nodes, feeds, constants, **options), expected + z)


@pytest.mark.parametrize("core", [BALANCED, LOAD_BOUND])
@pytest.mark.parametrize("outputs", [320, 512, 2048])
def test_the_tile_leaves_room_for_skipping(core, outputs):
    nodes, feeds = [("MatMul", ["x", "w"], "y", {})], {"x": np.ones((49, 2048), np.float32)}
    constants = {"w": np.full((2048, outputs), 0.1, np.float32)}
    target = replace(target_for("avx512vnni"), core=core)
    (kernel,) = prepare(model_of(nodes, feeds), feeds, constants=constants, target=target).kernels
    assert "if not zero" in kernel.loops()


def product(share):
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in ((256, 256), (256, 256)))
    x *= random.random(x.shape) < share
    x[x == 0] = 0  # not -0
    return [("MatMul", ["x", "w"], "y", {})], {"x": x}, {"w": w}


def test_both_ways_round_alike():
    nodes, feeds, constants = case = product(0.3)
    feeds["x"][3, 5], feeds["x"][9, 70] = np.nan, np.inf
    (kernel,) = prepare(model_of(nodes, feeds), feeds, constants=constants).kernels
    assert "if not zero" in kernel.loops()
    with patch.object(sparse_plan, "MIN_WORK", np.inf):
        dense = run(*case)
    np.testing.assert_array_equal(run(*case), dense)


@pytest.mark.parametrize(("share", "skipped"), [(0.3, True), (0.9, False)])
def test_zeros_are_skipped_if_they_are_many_and_the_weights_finite(share, skipped):
    _, feeds, constants = case = product(share)
    feeds["x"][:, 7], constants["w"][7] = 0, np.inf
    assert np.isnan(run(*case)).all()
    with patch.object(sparse_plan, "_is_finite", lambda found: True):
        assert (np.isfinite(run(*case)) == skipped).all()
