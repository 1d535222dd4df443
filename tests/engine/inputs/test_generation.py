import numpy as np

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
