"""Shapes past an op that only the model's declarations speak of."""

import pytest

import rewrite
from rewrite.engine.graph.annotate import ANNOTATED, infer_shapes
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.io.files import load_model
from tests.support import ops, parse


def with_plugin(given, inner, declared, op="acme.Plugin", rest="y = Relu(p)"):
    return parse(f"""<ir_version: 10, opset_import: ["" : 18, "acme" : 1, "com.microsoft" : 1]>
    g (float[{given}] x) => (float[?, ?] y) <float[{inner}] r, float[{declared}] p> {{
      r = Relu(x)  p = {op}(r)  {rest} }}""")


@pytest.mark.parametrize(
    ("shapes", "known"),
    [
        (("2, 3", "2, 3", "2, 8"), [2, 8]),
        (("N, 3", "N, 3", "N, 8"), ["N", 8]),
        (("N, 3", "N, 3", "N, found"), ["N", None]),
        (("N, 3", "?, 3", "1, 8"), [None, 8]),
        # Someone has edited the input, and left the rest.
        (("2, 5", "2, 3", "2, 8"), [None, None]),
        (("N, 3", "1, 3", "1, 8"), [None, None]),
    ],
)
def test_a_declared_shape_is_believed_unless_it_looks_stale(shapes, known):
    model = load_model(with_plugin(*shapes))
    for _ in range(2):
        model.meta[ANNOTATED] = False
        infer_shapes(model)
        sizes = shape_of(model.graph.outputs[0])
        assert [size if isinstance(size, int) else size.name for size in sizes] == known


def test_an_op_that_onnx_runtime_runs_is_no_plugin():
    model = load_model(with_plugin("2, 3", "2, 3", "2, 8", "com.microsoft.Inverse"))
    infer_shapes(model)
    assert shape_of(model.graph.outputs[0]) is None


def test_rules_use_the_shape_and_it_follows_the_inputs():
    model = with_plugin("N, 3", "N, 3", "N, 8", rest="s = Shape(p) y = ConstantOfShape(s)")
    assert ops(rewrite.apply(model).model) == ["Relu", "Plugin", "Shape", "ConstantOfShape"]
    assert ops(rewrite.apply(model, input_shapes={"x": [4, 3]}).model) == ["Constant"]
    same = with_plugin("N, 3", "N, 3", "N, 8", rest="f = Flatten(p) y = Neg(f)")
    assert ops(rewrite.apply(same).model) == ["Relu", "Plugin", "Neg"]
