import numpy as np
import pytest
from scipy import special

from rewrite.backend import ops
from tests.backend.harness import run_body
from tests.backend.ops.support import model_of

pytestmark = pytest.mark.same_with_vnni

SPREAD = np.geomspace(1e-37, 3e38, 20_000)
X = np.float32([*SPREAD, *-SPREAD, *np.linspace(-110, 110, 50_000), *np.linspace(-7, 7, 50_000)])


def evaluate(op, isa):
    return run_body(model_of(f"y = {op}(x)", {"x": X}), {"x": X}, ops.lower, isa=isa)[0]


@pytest.mark.parametrize(
    ("op", "exact", "ulps"),
    [
        ("Exp", np.exp, 3),
        ("Log", np.log, 3),
        ("Sigmoid", special.expit, 4),
        ("Tanh", np.tanh, 7),
        ("Erf", special.erf, 7),
        ("Sin", np.sin, 3),
        ("Cos", np.cos, 3),
        ("Softplus", lambda x: np.logaddexp(x, 0), 5),
    ],
)
def test_error_in_units_of_the_last_place(isa, op, exact, ulps):
    found = evaluate(op, isa)
    with np.errstate(all="ignore"):
        wanted = exact(X.astype(float))
        rounded = wanted.astype("f4")
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    unit = np.maximum(np.spacing(abs(rounded[finite])), np.finfo("f4").tiny)
    assert (abs(found[finite] - wanted[finite]) / unit).max() <= ulps


def test_gelu_is_as_good_as_its_formula_in_float32(isa):
    found, x = evaluate("Gelu", isa), X.astype(float)
    assert (abs(found - x * special.ndtr(x)) / abs(x)).max() <= 3e-7
    np.testing.assert_array_equal(found[abs(x) > 8], np.maximum(X, 0)[abs(x) > 8])


@pytest.mark.parametrize("op", ["Tanh", "Erf"])
def test_saturation_is_exact(isa, op):
    np.testing.assert_array_equal(evaluate(op, isa)[abs(X) > 12], np.sign(X[abs(X) > 12]))
