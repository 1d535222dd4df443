import numpy as np
import pytest

from rewrite.engine.io.files import load_model
from rewrite.engine.workbench.quantize.drift import drifts
from tests.support import parse


@pytest.mark.parametrize(
    ("got", "l2", "same_top", "far_off"),
    [
        ([[3, 4.25]], 0.05, 1, False),
        ([[5.5, 4]], 0.5, 0, True),
        ([[3, np.inf]], None, None, True),
        ([[3, 4, 0]], None, None, True),
    ],
)
def test_an_output_is_far_off_by_its_values_its_shape_or_an_overflow(got, l2, same_top, far_off):
    model = load_model(parse("g (float[1, 2] x) => (float[1, ?] y) { y = Relu(x) }"))
    drift = drifts(model, [[np.float32([[3, 4]])]], [[np.float32(got)]])["y"]
    assert (drift.relative_l2, drift.same_top, drift.far_off) == (l2, same_top, far_off)
