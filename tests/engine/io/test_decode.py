"""A model that ONNX Runtime runs is accepted, and does the same afterwards."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import rewrite
from rewrite.engine.io.files import load_model, save_model
from rewrite.engine.ort import plain_session
from tests.backend.runtime.agreement import agreeing, assert_same, floats
from tests.graphs import run
from tests.support import ops, parse

ML, LOCAL = '"" : 19, "ai.onnx.ml" : 2', '"" : 20, "l" : 1'
STATISTICS = "<float[3] g={1,2,3}, float[3] b={0,1,0}, float[3] m={0,1,0}, float[3] v={1,2,3}>"


def model(body, imports='"" : 19', y="float[2,3] y", x="float[2,3] x", held="", then=""):
    return parse(
        f"<ir_version: 10, opset_import: [{imports}]> g ({x}) => ({y}) {held} {{{body}}} {then}"
    )


def function(body, imports='"" : 20', domain="l", name="F"):
    return f'<domain: "{domain}", opset_import: [{imports}]> {name} (a) => (b) {{ {body} }}'


def either(condition, first, second, second_type="float[2,3]"):
    return f"""If({condition}) <then_branch = one () => (float[2,3] t) {{ {first} }},
                                else_branch = two () => ({second_type} e) {{ {second} }}>"""


def assert_accepted(original, x=None):
    """Returns the lowered model."""
    feed = {"x": floats(2, 3) if x is None else x}
    agreeing(original, feed)
    result = rewrite.apply(original, ["fold", "fuse", "lower"]).model
    assert_same(run(result, **feed), run(original, **feed))
    return result


POSITIVE = "s = ReduceSum<keepdims=0>(x)  z = Constant<value_float=0.0>()  c = Less(z, s)"
TEXT = 'Constant<value_strings = ["café", "日本"]>()'
MENDED = {
    "no import of ai.onnx.ml": model("y = ai.onnx.ml.Binarizer(x)"),
    "no standard import": model("y = Softmax<axis=0>(x)", '"com.microsoft" : 1'),
    "no import for a branch": model(
        f"{POSITIVE} y = {either('c', 't = com.microsoft.Gelu(x)', 'e = com.microsoft.Gelu(x)')}"
    ),
    "imported twice": model("y = Softmax<axis=0>(x)", '"" : 13, "ai.onnx" : 11'),
    "ai.onnx on some nodes": model("n = ai.onnx.Neg(x) y = Abs(n)"),
    "function of another opset": model(
        "y = l.F(x)", LOCAL, then=function("b = Softmax<axis=0>(a)", '"" : 11')
    ),
    "function named as an op": model(
        "y = Relu(x)", '"" : 20', then=function("b = Neg(a)", domain="", name="Relu")
    ),
    "invalid unused function": model("y = Neg(x)", LOCAL, then=function("b = Neg<to=1>(a)")),
    "initializer twice": model("y = Mul(x, k)", held="<float k = {3}, float k = {2}>"),
    "default twice": model(
        "y = Mul(x, k)", x="float[2,3] x, float k", held="<float k = {3}, float k = {2}>"
    ),
    "constant twice": model(
        "k = Constant<value_float=3.0>() k = Constant<value_float=2.0>() y = Mul(x, k)"
    ),
    "constant and initializer": model(
        "k = Constant<value_float=3.0>() y = Mul(x, k)", held="<float k = {2}>"
    ),
    "constant of two values": model("k = Constant<value_float=3.0, value_int=2>() y = Mul(x, k)"),
    "constant before its opset": model("k = Constant<value_float=3.0>() y = Mul(x, k)", '"" : 9'),
    "blank statistics": model(
        'y, mean, var, "", "" = BatchNormalization(x, g, b, m, v)', '"" : 7', held=STATISTICS
    ),
    "statistics equal to weights": model(
        "y, mean, var = BatchNormalization<training_mode=1>(x, g, b, m, v)", held=STATISTICS
    ),
    "blank mask": model('y, "" = Dropout(x)'),
    "false size": model("y = Relu(x)", y="float[5,3] y"),
    "false rank in a branch": model(
        f"""{POSITIVE}  n = Size(x)  six = Constant<value_int=6>()  known = Equal(n, six)
        y = If(c) <else_branch = flat () => (float q) {{ q = Neg(s) }},
            then_branch = outer () => (float p) {{
                p = {either("known", "t = Neg(x)", "e = Abs(s)", second_type="float")} }}>""",
        y="float y",
    ),
    "text": model(f"y = {TEXT}", y="string[2] y"),
    "one text": model('y = Constant<value_string = "café">()', y="string y"),
    "text in a function": model(
        "y = l.F(x)", LOCAL, y="string[2] y", then=function(f"c = {TEXT} b = StringConcat(c, c)")
    ),
    "text as a default": model(
        "y = Identity(k)",
        y="string[1] y",
        x="float[2,3] x, string[1] k",
        held='<string[1] k={"é"}>',
    ),
}


@pytest.mark.parametrize("name", MENDED)
def test_what_only_onnx_runtime_takes_comes_out_valid(name):
    onnx.checker.check_model(assert_accepted(MENDED[name]), full_check=True)


@pytest.mark.parametrize(
    ("call", "opset"),
    [
        ("Affine<alpha=2.0, beta=1.0>(i)", 8),
        ("ThresholdedRelu<alpha=0.5>(i)", 8),
        ("LayerNormalization<axis=-1>(i, g)", 11),
        ("SimplifiedLayerNormalization<axis=-1>(i, g)", 17),
    ],
)
def test_ops_that_only_onnx_runtime_has_are_kept(call, opset):
    original = model(f"i = Identity(x) y = {call}", f'"" : {opset}', held=STATISTICS)
    assert ops(assert_accepted(original)) == [call.partition("<")[0]]


def test_blank_outputs_that_count():
    result = rewrite.apply(model('y, "" = Split(x)', '"" : 13', y="float[1,3] y")).model
    assert_same(run(result, x=floats(2, 3)), [floats(2, 3)[:1]])


def test_maps_go_in_and_come_out():
    original = model(
        """v = ai.onnx.ml.DictVectorizer<int64_vocabulary = [1, 3]>(x)  p = Softmax(v)
        y = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "é"]>(p)""",
        ML,
        x="map(int64, float) x",
        y="seq(map(string, float)) y",
    )
    result = assert_accepted(original, {1: 2.0, 3: -1.0})
    assert (result.graph.input, result.graph.output) == (
        original.graph.input,
        original.graph.output,
    )
    ours, theirs = rewrite.Session(original), plain_session(original.SerializeToString())
    for side in ("get_inputs", "get_outputs"):
        assert getattr(ours, side)()[0].type == getattr(theirs, side)()[0].type


def sparse(indices, dims=(2, 3)):
    values = numpy_helper.from_array(np.float32([1, 2]), "k")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), dims)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors_stay_sparse(indices):
    held, made = model("y = Add(x, k)"), model("k = Constant<value_int=0>() y = Add(x, k)")
    held.graph.sparse_initializer.append(tensor := sparse(indices))
    made.graph.node[0].attribute[0].CopyFrom(helper.make_attribute("sparse_value", tensor))
    assert list(assert_accepted(held).graph.sparse_initializer) == [tensor]
    assert assert_accepted(made).graph.node[0].attribute == made.graph.node[0].attribute


def test_folding_does_not_fill_in_a_large_sparse_tensor(tmp_path):
    original = model("n = Neg(k) y = Pow(x, n)", x="float x", y="float[1000,1000] y")
    original.graph.sparse_initializer.append(sparse([1, 5], (1000, 1000)))
    save_model(load_model(rewrite.apply(original).model), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < 1000
    with pytest.raises(rewrite.RewriteError, match="text cannot express"):
        save_model(load_model(original), tmp_path / "m.onnxtxt")
    original.graph.sparse_initializer[0].dims[:] = [2, 2]
    with pytest.raises(rewrite.RewriteError, match="sparse tensor 'k' is invalid"):
        load_model(original)


def test_text_that_is_not_utf8():
    original = model(
        """[QQQ] QQQ = Constant<value_strings = ["QQQ", "b"]>()
        y = ai.onnx.ml.LabelEncoder<keys_strings = ["QQQ"], values_int64s = [3]>(QQQ)""",
        ML,
        y="int64[2] y",
    )
    original.doc_string = original.graph.name = original.graph.node[1].doc_string = "QQQ"
    for value in ("first", "QQQ"):
        original.metadata_props.add(key="twice", value=value)
    original.graph.initializer.append(numpy_helper.from_array(floats(2)))  # with no name
    original.ParseFromString(original.SerializeToString().replace(b"QQQ", b"t\xe9a"))
    result = assert_accepted(original)
    assert result.doc_string == result.metadata_props[0].value == r"t\xe9a"
    assert result.graph.node[0].attribute[0].strings == [b"t\xe9a"]


def test_device_configurations_are_kept():
    original = model("i = Identity(x) y = Relu(i)")
    original.configuration.add(name="pair", num_devices=2)
    shards = original.graph.node[1].device_configurations.add(configuration_id="pair").sharding_spec
    shards.add(tensor_name="i"), shards.add(tensor_name="y", device=[0, 1])
    result = assert_accepted(original)
    assert result.configuration == original.configuration
    assert list(result.graph.node[0].device_configurations[0].sharding_spec) == [shards[1]]


def test_training_info_is_kept_while_it_stays_true():
    def trained(body):
        original = model(body, held="<float k = {2}>")
        original.training_info.add().update_binding.add(key="k", value="new_k")
        return original

    kept = trained("i = Identity(x) y = Mul(i, k)")
    assert assert_accepted(kept).training_info == kept.training_info
    folded = trained("e = Exp(k) y = Mul(x, e)")
    agreeing(folded, {"x": floats(2, 3)})
    with pytest.raises(rewrite.RewriteError, match="training_info relies on 'k'"):
        rewrite.apply(folded)
