import numpy as np
import onnx
import pytest

from tests.graphs import assert_same_results, edit, finished, floats, run, tidied
from tests.support import ops, parse


def with_weights(text, opset=18, **arrays):
    model = parse(text, opset)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, k) for k, a in arrays.items())
    return model


def test_a_chain_folds_to_one_named_initializer():
    text = """g (float[2] x) => (float[2] y)
        { k = Constant<value_floats = [1.0, 4.0]>() r = Sqrt(k) e = Exp(r) y = Add(x, e) }"""
    editor = edit(text)
    model = finished(editor)
    assert ops(model) == ["Add"]
    assert [tensor.name for tensor in model.graph.initializer] == ["e"]
    assert editor.counts["constant-folding"] == 2
    assert_same_results(parse(text), model, x=floats(2))


def test_integer_division_truncates():
    model = tidied("""g () => (int8[4] y) <int8[4] a = {-7, 7, -7, -128},
        int8[4] b = {2, -2, -2, 3}>
        { y = Div(a, b) }""")
    assert ops(model) == ["Constant"]
    assert run(model)[0].tolist() == [-3, -3, 3, -42]


@pytest.mark.parametrize(
    ("kind", "constants", "node"),
    [
        ("int32", "int32 a = {1}, int32 b = {0}", "Div(a, b)"),
        ("int32", "int32 a = {1}, int32 b = {0}", "Mod(a, b)"),
        ("int32", "int32 a = {-2147483648}, int32 b = {-1}", "Div(a, b)"),
        ("int32", "float a = {1e20}", "Cast<to = 6>(a)"),
        ("float", "float a = {1e30}", "Mul(a, a)"),
        ("float", "float a = {-1.0}", "Sqrt(a)"),
        ("float16", "float a = {70000.0}", "Cast<to = 10>(a)"),
        ("float", "float[2] a = {1.0, 2.0}, int64 i = {5}", "Gather(a, i)"),
        ("float", "uint8 q = {3}, float s = {0.5}", "DequantizeLinear(q, s)"),
        ("float", "float p = {0.5}", "Bernoulli(p)"),
    ],
)
def test_what_is_undefined_infinite_quantized_or_random_stays(kind, constants, node):
    editor = edit(f"g () => ({kind} y) <{constants}> {{ y = {node} }}")
    editor.tidy()
    assert not editor.counts


def test_an_infinity_that_was_there_may_be_moved():
    model = tidied("g () => (float[1] y) <float[1] a = {inf}> { y = Neg(a) }")
    assert ops(model) == ["Constant"]


def test_a_half_precision_chain_rounds_once():
    text = "g () => (float16 y) { s = Add(big, one) y = Sub(s, big) }"
    model = tidied(with_weights(text, big=np.array(2048, "e"), one=np.array(1, "e")))
    assert ops(model) == ["Constant"]
    assert run(model) == [1]


def test_a_cast_to_half_precision_still_rounds():
    model = tidied("""g () => (float y) <float a = {2049.0}>
        { h = Cast<to = 10>(a) y = Cast<to = 1>(h) }""")
    assert run(model) == [2048]


def test_quantized_weights_stay_quantized():
    text = "g (float[1,4] x) => (float[1,4] y) { f = Cast<to = 1>(w) y = MatMul(x, f) }"
    assert ops(tidied(with_weights(text, w=np.ones((4, 4), np.int8)))) == ["Cast", "MatMul"]


@pytest.mark.parametrize(("length", "folds"), [(1024, True), (2**20, False), (2**40, False)])
@pytest.mark.parametrize("fill", ["ConstantOfShape(n)", "Expand(k, n)", "Tile(k, n)"])
def test_only_small_fills_become_dense(fill, length, folds):
    model = tidied(f"""g (float x) => (float[?] y) <int64[1] n = {{{length}}}, float[1] k = {{2.0}}>
        {{ f = {fill} y = Add(x, f) }}""")
    assert (ops(model) == ["Add"]) == folds


def test_many_small_fills_share_one_budget():
    fills = [f"f{i} = ConstantOfShape<value = float[1] {{{i}}}>(n)" for i in range(100)]
    total = f"y = Sum(x, {', '.join(f'f{i}' for i in range(100))})"
    model = tidied(f"""g (float x) => (float[?] y) <int64[1] n = {{16000}}>
        {{ {" ".join(fills)} {total} }}""")
    assert 64_000 < model.ByteSize() < 600_000


def test_a_large_weight_folds_if_it_does_not_grow():
    text = "g (float[1,700] x) => (float[900,700] y) { t = Transpose(w) y = Add(x, t) }"
    original = with_weights(text, w=floats(700, 900))
    model = tidied(original)
    assert ops(model) == ["Add"]
    assert_same_results(original, model, x=floats(1, 700))


def test_a_range_of_one_element_vectors():
    text = """g (float[3,2] x) => (float[?] y) <float a = {0.0}, float step = {1.0}>
        { s = Shape<end = 1>(x) f = Cast<to = 1>(s) n = Abs(f) y = Range(a, n, step) }"""
    assert_same_results(parse(text), tidied(text), x=floats(3, 2))


def test_a_decided_if_becomes_its_branch():
    text = """g (float[N,1] x) => (float[N,1] y, float[N,1] z, float k) <int64[1] one = {1}> {
      last = Shape<start = 1>(x)
      c = Equal(last, one)
      y, z, k = If(c) <
        then_branch = a () => (float[N,1] t, float[N,1] u, float v) <float w = {2.0}>
          { m = Mul(x, w) t = Neg(m) u = Identity(x) v = Identity(w) },
        else_branch = b () => (float[N,1] t, float[N,1] u, float v)
          { t = Abs(x) u = Exp(x) v = Constant<value_float = 0.0>() }>
    }"""
    editor = edit(text)
    editor.tidy()
    node = editor.model.graph[-1]
    assert editor.constant(node.inputs[0]).tolist() == [True]
    editor.inline_branch(node, node.attributes["then_branch"].value)
    model = finished(editor)
    assert sorted(ops(model)) == ["Constant", "Identity", "Mul", "Neg"]
    assert_same_results(parse(text), model, x=floats(3, 1))


def test_folding_inside_a_function_makes_constant_nodes():
    text = """<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
        g (float[2] x) => (float[2] y) { y = local.F<slope = 3.0>(x) }
        <domain: "local", opset_import: ["" : 17]>
        F <slope> (p) => (q) {
          k = Constant<value_float = 2.0>()
          n = Neg(k)
          leaky = LeakyRelu<alpha: float = @slope>(n)
          q = Mul(p, leaky)
        }"""
    model = tidied(text)
    assert [node.op_type for node in model.functions[0].node] == ["Constant", "LeakyRelu", "Mul"]
    assert_same_results(parse(text), model, x=floats(2))


@pytest.mark.parametrize("opset", [8, 18])
def test_constant_outputs(opset):
    text = "g (float[2,3] x) => (int64[2] a, int64[2] b) { a = Shape(x) b = Shape(x) }"
    model = tidied(text, opset)
    assert "Shape" not in ops(model)
    assert_same_results(parse(text, opset), model, x=floats(2, 3))
    assert tidied(model) == model
