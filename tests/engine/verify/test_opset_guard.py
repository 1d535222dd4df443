import numpy as np
import pytest

import rewrite
from rewrite.engine.io.files import load_model, to_proto
from tests.graphs import floats, run
from tests.support import ROOT, parse

IMAGE_SCALER = ROOT / "tests/data/hazards/old-op-imagescaler.onnxtxt"
BRANCH = """c = Constant<value = bool {1}>()  y = If(c) <
    then_branch = t () => (float[1,1,2] a) { a = RandomNormalLike(x) },
    else_branch = e () => (float[1,1,2] b) { b = Neg(x) }>"""


def model(body, opset=15):
    return parse(f"g (float[1,1,2] x) => (float[1,1,?] y) {{ {body} }}", opset)


@pytest.mark.parametrize(
    ("body", "opset", "cause", "newest"),
    [
        ("y = RandomNormalLike(x)", 15, "no RandomNormalLike there, for the .* makes 'y'", 21),
        ("y = GlobalLpPool(x)", 11, "no GlobalLpPool there", 21),
        (BRANCH, 15, "no RandomNormalLike there", 21),
        ("z = Sub(x, x)  y = Bernoulli(z)", 15, "RandomUniformLike", 21),  # what it stands for
        ("y = Affine<alpha = 2.0, beta = 1.0>(x)", 8, "no Affine there", 9),
    ],
)
def test_an_opset_at_which_the_model_stops_loading_is_refused(body, opset, cause, newest):
    with pytest.raises(rewrite.RewriteError, match=f"opset 23: .*{cause}.* runs is {newest} "):
        rewrite.apply(model(body, opset), [], opset=23)
    assert run(rewrite.apply(model(body, opset), [], opset=newest).model, x=floats(1, 1, 2))
    forced = rewrite.apply(model(body, opset), [], opset=23, force_opset=True)
    assert "cannot run the model at opset 23" in forced.warnings[0]


def test_an_op_that_the_rules_remove_is_no_objection():
    result = rewrite.apply(model("unused = RandomNormalLike(x)  y = Neg(x)"), opset=23, check=True)
    assert not result.warnings


def test_a_retired_op_keeps_its_opset():
    with pytest.raises(rewrite.RewriteError, match="no ImageScaler there"):
        rewrite.apply(IMAGE_SCALER, opset=23)
    feed = {"x": floats(1, 2, 3, 3)}
    want = run(to_proto(load_model(IMAGE_SCALER)), **feed)
    np.testing.assert_allclose(rewrite.Session(IMAGE_SCALER).run(None, feed), want, rtol=1e-5)


def test_a_plugins_op_is_no_objection_and_hides_none():
    text = """<ir_version: 8, opset_import: ["" : 15, "my" : 1]>
        g (float[2] x) => (float[2] y) { t = my.Op(x)  y = LAST(t) }"""
    assert not rewrite.apply(parse(text.replace("LAST", "Neg")), opset=23).warnings
    with pytest.raises(rewrite.RewriteError, match=r"no RandomUniformLike there.* runs is 21 "):
        rewrite.apply(parse(text.replace("LAST", "RandomUniformLike")), opset=23)
