import numpy as np
import pytest

from rewrite.engine.inputs.generation import TRIALS, generate_inputs
from rewrite.engine.io.files import load_model
from tests.support import parse


def test_generated_inputs_have_both_signs_valid_indices_and_several_sizes():
    text = """g (float[B, L] x, int64[B, L] ids, float[7, 2] table) => (float[B, L, 2] y)
        { y = Gather(table, ids) }"""
    feeds = [generate_inputs(load_model(parse(text)), trial) for trial in range(len(TRIALS))]
    assert all(feed["x"].shape == feed["ids"].shape for feed in feeds)
    assert all(len({feed["x"].shape[axis] for feed in feeds}) >= 3 for axis in (0, 1))
    assert feeds[0]["x"].min() < 0 < feeds[0]["x"].max()
    indices = np.concatenate([feed["ids"] for feed in feeds], axis=None)
    assert indices.min() >= -7 and indices.max() == 6


@pytest.mark.parametrize(
    ("sizes", "weights", "node", "axis", "wanted"),
    [
        ("N, C, 4", "6, 3, 1", "Conv<group = 2>", 1, 6),
        ("N, C, 4", "6, 3, 1", "ConvTranspose", 1, 6),
        ("N, L, C", "7, 2", "MatMul", 2, 7),
        ("C, N", "2, 7", "Gemm<transA = 1, transB = 1>", 0, 7),
    ],
)
def test_a_dynamic_size_is_what_the_weights_demand(sizes, weights, node, axis, wanted):
    head = f"g (float[{sizes}] x, float[{weights}] w) => (float y)"
    model = load_model(parse(f"{head} {{ t = Neg(x)  y = {node}(t, w) }}"))
    assert generate_inputs(model)["x"].shape[axis] == wanted


def test_indices_into_a_quantized_table_are_valid():
    text = """<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        g (uint8[5, 16] table, int64[64] ids, float[5, 1] s) => (float y)
        { y = com.microsoft.GatherBlockQuantized<block_size = 32>(table, ids, s) }"""
    assert set(generate_inputs(load_model(parse(text)))["ids"]) == set(range(5))
