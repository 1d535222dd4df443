"""Transposed convolution against its definition, between guard pages."""

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

import rewrite
from rewrite.backend.target import target_for
from tests.backend.contraction.cases import (
    SEEDS,
    convolutions,
    convolve,
    run,
    whole_floats,
)
from tests.isas import drawing
from tests.support import parse


def scatter(x, w, strides, dilations, pads, output_padding, group):
    """Every tap adds its products to a strided part of the result, which is then cropped."""
    sizes, rank = np.array(x.shape[2:]), x.ndim - 2
    spans = (sizes - 1) * strides + 1
    full = spans + (np.array(w.shape[2:]) - 1) * dilations + output_padding
    result = np.zeros((len(x), group, w.shape[1], *full))
    x, w = x.reshape(len(x), group, -1, *sizes), w.reshape(group, -1, *w.shape[1:])
    for tap in np.ndindex(w.shape[3:]):
        first = np.multiply(tap, dilations)
        part = map(slice, first, first + spans, strides)
        result[..., *part] += np.einsum("ngc...,gco->ngo...", x, w[..., *tap])
    cropped = map(slice, pads[:rank], np.maximum(full - pads[rank:], 0))
    return result.reshape(len(x), -1, *full)[..., *cropped]


@drawing(6)
@given(st.booleans(), SEEDS)
def test_transposed_convolution(isa, dynamic, seed):
    random = np.random.default_rng(seed)
    rank = int(random.integers(1, 3))
    group, inputs, outputs = random.choice(
        [(1, 9, 3), (1, 5, 70), (3, 2, 6), (21, 1, 1), (1, 4, 1)]
    )
    strides = random.integers(1, 5, rank)
    attrs = {
        "strides": strides.tolist(),
        "dilations": random.choice([1, 1, 2, 3], rank).tolist(),
        "pads": random.integers(0, 3, 2 * rank).tolist(),
        "output_padding": random.integers(0, strides).tolist(),
        "group": int(group),
    }
    x = whole_floats(
        random, (2, group * inputs, *random.integers(1, 200 if rank == 1 else 9, rank))
    )
    w = whole_floats(random, (group * inputs, outputs, *random.integers(1, 6, rank)))
    x.flat[random.integers(x.size)] = np.nan  # must reach only the pixels that its taps land on
    bias = whole_floats(random, group * outputs)
    expected = scatter(x, w, **attrs) + bias.reshape(-1, *[1] * rank)
    assume(expected.size)
    feeds = {"x": x, "z": whole_floats(random, expected.shape)}
    nodes = [("ConvTranspose", ["x", "w", "bias"], "c", attrs), ("Add", ["c", "z"], "y", {})]
    varying = dict.fromkeys(feeds, (0, 2)) if dynamic else None
    actual = run(nodes, feeds, {"w": w, "bias": bias}, varying, target=target_for(isa, 2))
    np.testing.assert_array_equal(actual, expected + feeds["z"])


@drawing(12)
@given(convolutions(), st.integers(1, 4), st.booleans(), SEEDS)
def test_a_convolution_onto_few_channels(case, outputs, dynamic, seed):
    (batch, _, *size), (_, _, *taps), attrs = case
    assume(1 < np.prod(taps) <= 33)
    attrs |= {"strides": [1] * len(size), "group": 1}
    random = np.random.default_rng(seed)
    x, w = whole_floats(random, (batch, 33, *size)), whole_floats(random, (outputs, 33, *taps))
    bias = whole_floats(random, outputs)
    nodes, varying = [("Conv", ["x", "w", "bias"], "y", attrs)], {"x": (0, 2)} if dynamic else None
    actual = run(nodes, {"x": x}, {"w": w, "bias": bias}, varying)
    expected = convolve(x, w, **attrs) + bias.reshape(-1, *[1] * len(size))
    np.testing.assert_array_equal(actual, expected)


def test_a_session_runs_it_natively_at_any_length():
    model = parse("""
        g (float[1, 2, n] x) => (float[1, 1, m] y) <float[2, 1, 4] w = {1, 2, 3, 4, 5, 6, 7, 8}> {
            y = ConvTranspose<strides=[2], pads=[1, 1]>(x, w)
        }""")
    session = rewrite.Session(model, placement="qualifying")
    w = np.arange(1.0, 9).reshape(2, 1, 4)
    for length in (1, 7, 300):
        x = whole_floats(np.random.default_rng(length), (1, 2, length))
        (actual,) = session.run(None, {"x": x})
        np.testing.assert_array_equal(actual, scatter(x, w, [2], [1], [1, 1], [0], 1))
        assert [dispatch.device for dispatch in session.dispatches] == ["native"]
