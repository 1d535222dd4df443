import numpy as np
import onnx
import pytest

import rewrite
from tests.graphs import floats, run
from tests.support import ops, parse

BLOCK = """g (float[N,4] x, float[4] w, bool c) => (float[N,4] y, float[N,2] z)
<float[4] w = {1, 2, 3, 4}, float[4] k = {4, 3, 2, 1}> {
  [first] a = Mul(x, w)  b = Relu(a)  d = Add(b, k)  [join] e = Add(d, a)
  p, q = Split<axis = 1, num_outputs = 2>(e)  z = Sub(p, q)
  y = If(c) <then_branch = t () => (float[N,4] inner) { inner = Neg(e) },
             else_branch = f () => (float[N,4] other) { other = Abs(b) }>
}"""
X, YES = floats(3, 4), np.array(True)
A = X * np.float32([1, 2, 3, 4])
E = np.maximum(A, 0) + np.float32([4, 3, 2, 1]) + A


def operated(**surgery):
    model = rewrite.apply(parse(BLOCK), [], check=True, **surgery).model
    onnx.checker.check_model(model, full_check=True)
    return model


def names(values):
    return [value.name for value in values]


def test_outputs_are_the_only_ones_and_what_they_do_not_need_goes():
    model = operated(cut_outputs=["b", "a", "b"], disable=["dead-code"])
    assert (names(model.graph.input), names(model.graph.output)) == (["x", "w"], ["b", "a"])
    assert ops(model) == ["Mul", "Relu"] and names(model.graph.initializer) == ["w"]
    assert model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "N"
    np.testing.assert_array_equal(run(model, x=X)[1], A)


def test_a_subgraph_reads_the_new_inputs():
    model = operated(cut_inputs=["e", "b", "c"])
    assert names(model.graph.input) == ["e", "b", "c"] and not model.graph.initializer
    np.testing.assert_array_equal(run(model, e=X, b=A, c=YES)[0], -X)
    np.testing.assert_array_equal(run(model, e=X, b=A, c=np.array(False))[0], abs(A))


def test_a_node_stays_for_the_result_that_is_not_cut():
    model = operated(cut_inputs=["p", "x"], cut_outputs=["z"])
    np.testing.assert_allclose(run(model, p=A[:, :2], x=X)[0], A[:, :2] - E[:, 2:])


def test_a_weight_can_become_an_input():
    model = operated(cut_inputs=["b", "k"], cut_outputs="d")
    np.testing.assert_array_equal(run(model, b=X, k=A[0])[0], X + A[0])


@pytest.mark.parametrize("name", ["x", "a", "in"])
def test_a_shape_may_name_an_input_that_is_cut_away_or_made_or_renamed(name):
    model = operated(
        cut_inputs="a", cut_outputs="e", rename={"a": "in"}, input_shapes={name: [5, "_"]}
    )
    for value in (*model.graph.input, *model.graph.output):
        assert [dim.dim_value for dim in value.type.tensor_type.shape.dim] == [5, 4]
    assert names(model.graph.input) == ["in"]


def test_freezing_and_swapping_names():
    model = operated(freeze=True, rename={"y": "z", "z": "y", "x": "é x", "w": "weights"})
    assert (names(model.graph.input), names(model.graph.output)) == (["é x", "c"], ["z", "y"])
    np.testing.assert_allclose(run(model, **{"é x": X, "c": YES})[0], -E)


@pytest.mark.parametrize(
    ("surgery", "cause"),
    [
        (
            {"cut_inputs": ["b"], "cut_outputs": ["z"]},
            "leaves the output 'z' without its input 'x', which reaches Add node 'join'; "
            "also cut at 'a'$",
        ),
        ({"cut_inputs": ["a"]}, "output 'y' without its input 'c'.* also cut at 'c'"),
        ({"cut_inputs": ["d"], "cut_outputs": ["b"]}, "output 'b' without its input 'x'; cut at"),
        ({"cut_inputs": ["e", "d"], "cut_outputs": ["z"]}, "at 'd': no output would depend"),
        ({"cut_outputs": ["inner"]}, "'inner': it is inside the If node"),
        ({"cut_outputs": ["first"]}, "a node, not a value; it makes 'a'"),
        ({"cut_inputs": ["X"]}, "no value of that name; did you mean 'x'"),
        ({"cut_outputs": [""]}, "no value of that name"),
        ({"rename": {"x": "a"}}, "'x' to 'a': another value has that name"),
        ({"rename": {"x": "inner"}}, "another value has that name"),
        ({"rename": {"y": "o", "z": "o"}}, "'z' to 'o': another value"),
        ({"rename": {"y": ""}}, "one line of text"),
        ({"rename": {"nothing": "n"}}, "cannot rename 'nothing'"),
    ],
)
def test_what_cannot_be_done(surgery, cause):
    with pytest.raises(rewrite.RewriteError, match=cause):
        operated(**surgery)


def test_after_an_unknown_op_a_cut_takes_the_declared_type():
    text = """<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
        g (float[2] x) => (float[2] y) DECLARED { t = my.Op(x)  y = Neg(t) }"""
    model = rewrite.apply(parse(text.replace("DECLARED", "<float[2] t>")), cut_inputs="t").model
    np.testing.assert_array_equal(run(model, t=X[0, :2])[0], -X[0, :2])
    with pytest.raises(rewrite.RewriteError, match=r"the type that the Op node .* is not known"):
        rewrite.apply(parse(text.replace("DECLARED", "")), cut_inputs="t")
