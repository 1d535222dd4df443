"""When the backend's model gets a newer opset."""

import numpy as np
import pytest

import rewrite
from rewrite.engine.io.files import load_model, to_proto
from rewrite.engine.pipeline import optimise
from tests.graphs import floats, run
from tests.rulekit import bodies
from tests.support import parse

HEAD = "g (float[1, 2, 4, 4] x, bool[4, 4] hide) => (float[1, 2, 4, 4] y)"
CONSTANTS = "<float one = {1}, float half = {0.5}, float root = {1.4142135}, float low = {-3e38}>"
GELU = "d = Div(v, root)  e = Erf(d)  s = Add(e, one)  m = Mul(v, s)  y = Mul(m, half)"
MASKED = "s = MatMul(v, v)  m = Where(hide, low, s)  p = Softmax<axis = 3>(m)  y = MatMul(p, v)"
BRANCH = """c = ReduceMax<keepdims = 0>(x)  b = Greater(c, one)  v = If(b) <
    then_branch = t () => (float[1, 2, 4, 4] p) { p = RandomUniformLike<low = 1.0>(x) },
    else_branch = e () => (float[1, 2, 4, 4] q) { q = Neg(x) }>"""


@pytest.mark.parametrize(
    ("opset", "first", "rest", "raised", "made"),
    [
        (13, "v = Neg(x)", "y = Softmax(v)", 13, "Softmax"),  # no rule asks
        (13, "v = Neg(x)", GELU, 23, "Gelu"),
        (17, "v = Neg(x)", MASKED, 23, "Attention"),  # only a guard asks
        (13, "v = RandomUniformLike<low = 1.0>(x)", GELU, 21, "Gelu"),  # no kernel from 22 on
        (15, "z = Sub(x, x)  v = Bernoulli(z)", GELU, 21, "Gelu"),  # nor for what it stands for
        (13, BRANCH, GELU, 21, "Gelu"),
        (9, "v = ImageScaler<scale = 0.5, bias = [1.0, 2.0]>(x)", GELU, 9, "Erf"),
        (9, "v = Affine<alpha = 2.0, beta = 1.0>(x)", GELU, 9, "Erf"),
        (11, "t, k = Dropout(x)  v = Where(k, t, x)", GELU, 11, "Erf"),  # another mask from 12 on
    ],
)
def test_the_opset_is_raised_where_a_rule_needs_it_and_every_node_survives(
    opset, first, rest, raised, made
):
    model = parse(f"{HEAD} {CONSTANTS} {{ {first} {rest} }}", opset)
    result = to_proto(optimise(load_model(model)))
    assert {each.domain: each.version for each in result.opset_import}[""] == raised
    assert made in " ".join(bodies(result))
    feed = {"x": floats(1, 2, 4, 4), "hide": np.eye(4, dtype=bool)}
    np.testing.assert_allclose(run(result, **feed), run(model, **feed), atol=1e-5)


def test_apply_keeps_the_opset():
    model = parse(f"{HEAD} {CONSTANTS} {{ v = Neg(x) {GELU} }}", 13)
    assert rewrite.apply(model).model.opset_import == model.opset_import
