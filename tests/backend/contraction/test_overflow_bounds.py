"""Where the byte instruction saturates, every way through a chunk still gives the exact sums."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewrite.backend.layout import Layout
from rewrite.backend.target import target_for
from tests.backend.contraction.cases import BYTES, SEEDS, convolve, full_range, model_of, run
from tests.backend.emulation import cpu_with
from tests.backend.harness import prepare
from tests.isas import drawing

each_isa = pytest.mark.parametrize("level", ["avx2", "avx512bw"])


def patchy(random, shape, zero):
    """Bytes about `zero` whose spread changes from pixel to pixel, so that every way is taken."""
    spread = random.choice(
        [0, 3, 30, 60, 90, 1000], (*shape[:-1], 1), p=[0.2, 0.5, 0.1, 0.1, 0.05, 0.05]
    )
    return np.clip(np.rint(zero + spread * random.standard_normal(shape)), 0, 255).astype(np.uint8)


def checked(x, w, zero, attrs, dynamic, level, constant_zero=True):
    """`x` is channels-last."""
    x = np.moveaxis(x, -1, 1)
    zeros = {"z": np.array(zero, x.dtype)}
    feeds, constants = (
        ({"x": x}, {"w": w} | zeros) if constant_zero else ({"x": x} | zeros, {"w": w})
    )
    nodes = [("ConvInteger", ["x", "w", "z"], "y", attrs)]
    wanted = convolve(
        x.astype(int) - zero, w, attrs["strides"], attrs["dilations"], attrs["pads"], 1
    )
    with cpu_with(level):
        options = {"target": target_for(level, 2), "layouts": {"x": Layout.channels_last(x.shape)}}
        model = model_of(nodes, feeds, {"x": dynamic})
        (kernel,) = prepare(model, feeds, constants=constants, **options).kernels
        assert "guarded" in kernel.loops()
        np.testing.assert_array_equal(
            run(nodes, feeds, constants, {"x": dynamic}, **options), wanted
        )


@each_isa
@drawing(12)
@given(seed=SEEDS, dtype=BYTES, zero=st.sampled_from([0, 0, 9, 128, 255]), data=st.data())
def test_convolutions_are_exact(level, seed, dtype, zero, data):
    random = np.random.default_rng(seed)
    taps, stride, dilation = data.draw(
        st.sampled_from([(1, 1, 1), (1, 2, 1), (3, 2, 1), (2, 1, 2)])
    )
    inputs, outputs = 32 * int(random.integers(1, 5)), int(random.integers(2, 80))
    w = full_range(random, np.int8, (outputs, inputs, taps, taps), 64 if zero > 9 else None)
    w //= random.choice([1, 1, 4, 16], (1, inputs // 32, 1, 1)).repeat(32, 1).astype(np.int8)
    x = patchy(random, (int(random.integers(1, 3)), *random.integers(3, 14, 2), inputs), zero)
    constant_zero = zero <= 9 or data.draw(st.booleans())
    if dtype == np.int8:
        x, zero = (x ^ 0x80).view(np.int8), zero - 128
    attrs = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [taps // 2] * 4}
    checked(x, w, zero, attrs, data.draw(st.sampled_from([(), (0, 2, 3)])), level, constant_zero)


@each_isa
@pytest.mark.parametrize(("zero", "weight"), [(0, 127), (0, -128), (0, 9), (128, 64), (128, -64)])
def test_sums_on_both_sides_of_each_bound(level, zero, weight):
    """Equal weights meet equal data, where the Cauchy-Schwarz inequality has no slack."""
    x = np.zeros((1, 256, 16, 64), np.uint8) + np.uint8(zero)
    x[0, :, :, :32] = np.arange(256)[:, None, None]
    x[0, :, :, 32], x[0, :, :, 33] = 128, np.arange(256)[:, None]
    w = np.full((16, 64, 1, 1), weight, np.int8)
    attrs = {"strides": [1, 1], "dilations": [1, 1], "pads": [0] * 4}
    checked(x, w, zero, attrs, (), level)


@each_isa
def test_large_weights_on_centred_data_are_widened(level):
    nodes = [("MatMulInteger", ["x", "w", "z"], "y", {})]
    feeds, w = {"x": np.zeros((64, 64), np.uint8)}, np.full((64, 64), 127, np.int8)
    for zero, saturates in ((0, True), (128, False)):
        constants = {"w": w, "z": np.uint8(zero)}
        prepared = prepare(model_of(nodes, feeds), feeds, constants=constants, isa=level)
        assert ("vpmaddubsw" in prepared.assembly()) == saturates
