import numpy as np
import pytest

from rewrite.backend.contraction.bands import band_size
from rewrite.backend.layout import Layout
from rewrite.backend.target import target_for
from tests.backend.contraction.cases import model_of
from tests.backend.harness import prepare


@pytest.mark.parametrize("blocks", [1, 3])
@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_bands_fit_the_cache_and_divide_among_the_threads(blocks, threads):
    size = band_size(112, 25, blocks, threads)
    tasks = [min(size, 112 - start) for start in range(0, 112, size) for _ in range(blocks)]
    longest = max(map(sum, np.array_split(tasks, threads)))
    assert 10 < size <= 25
    assert longest <= 1.05 * 112 * blocks / threads


@pytest.mark.parametrize("dynamic", [(), (0,)])
@pytest.mark.parametrize("taps", [1, 3])
def test_a_small_layer_has_work_for_every_thread(dynamic, taps):
    feeds = {"x": np.zeros((1, 64, 32, 32), np.uint8)}
    nodes = [("ConvInteger", ["x", "w"], "y", {"pads": [taps // 2] * 4})]
    prepared = prepare(
        model_of(nodes, feeds, {"x": dynamic}),
        feeds,
        constants={"w": np.ones((64, 64, taps, taps), np.int8)},
        target=target_for("avx512vnni", threads=8),
        layouts={"x": Layout.channels_last(feeds["x"].shape)},
    )
    assert prepared.number(prepared.kernels[0].tasks) >= 8
