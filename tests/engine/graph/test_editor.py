import numpy as np
import onnx
import onnx_ir as ir
import pytest

from rewrite.engine.graph.editor import MECHANISMS, WIDE
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.ops.call import InvalidNode
from tests.graphs import assert_same_results, edit, finished, floats, named, run, shape_text, tidied
from tests.support import ops, parse

TWICE = """g (float[2] x) => (float[2] y) <float[2] j = {1.0, 2.0}, float[2] k = {1.0, 2.0}>
    { a = Add(x, j) b = Add(x, k) unread = Exp(x) n = Neg(k) c = Mul(a, b) y = Sub(c, n) }"""


@pytest.mark.parametrize(
    ("disabled", "left"),
    [
        ((), "Add Mul Sub"),
        (["constant-folding"], "Add Neg Mul Sub"),
        (["common-subexpressions"], "Add Add Mul Sub"),
        (["dead-code"], "Add Add Exp Neg Mul Sub"),
        (MECHANISMS, "Add Add Exp Neg Mul Sub"),
    ],
)
def test_each_mechanism_can_be_disabled(disabled, left):
    editor = edit(TWICE, disabled=disabled)
    model = finished(editor)
    assert ops(model) == left.split()
    assert set(editor.counts) == set(MECHANISMS) - set(disabled)
    assert_same_results(parse(TWICE), model, x=floats(2))


@pytest.mark.parametrize(
    "pair",
    [
        "a = RandomUniformLike(x) b = RandomUniformLike(x)",
        "a = Dropout(x, half, on) b = Dropout(x, half, on)",
        "a = local.Noise(x) b = local.Noise(x)",
        "a = mine.Op(x) b = mine.Op(x)",
        "a = LeakyRelu<alpha = 0.0>(x) b = LeakyRelu<alpha = -0.0>(x)",
    ],
)
def test_what_may_differ_is_not_merged(pair):
    editor = edit(f"""<ir_version: 8, opset_import: ["" : 17, "local" : 1, "mine" : 1]>
        g (float[2] x) => (float[2] y) <float half = {{0.5}}, bool on = {{1}}>
        {{ {pair} y = Sub(a, b) }}
        <domain: "local", opset_import: ["" : 17]>
        Noise (p) => (q) {{ q = RandomNormalLike(p) }}""")
    editor.tidy()
    assert not editor.counts


@pytest.mark.parametrize("key", ["group", "pin"])
def test_nodes_of_different_groups_or_pins_are_not_merged(key):
    editor = edit("g (float[2] x) => (float[2] y) { a = Exp(x) b = Exp(x) y = Sub(a, b) }")
    named(editor, "a").producer().meta[key] = "npu"
    assert ops(finished(editor)) == ["Exp", "Exp", "Sub"]


def test_large_constants_merge_only_if_every_byte_agrees():
    model = parse("g (float[5000] x) => (float[5000] y) { y = Sum(x, a, b, c, d) }")
    other = np.ones(5000, np.float32)
    other[1] = 2
    for name, array in zip("abcd", [np.ones(5000, np.float32), other] * 2, strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    assert list(tidied(model).graph.node[0].input) == ["x", "a", "b", "a", "b"]


def test_a_removed_subgraph_releases_what_it_captured():
    model = tidied("""g (float[2] x, bool c) => (float[2] y) {
      e = Exp(x)
      unread = If(c) <then_branch = a () => (float[2] t) { t = Neg(e) },
                      else_branch = b () => (float[2] u) { u = Abs(e) }>
      y = Relu(x)
    }""")
    assert ops(model) == ["Relu"]


def test_a_replacement_takes_over_names_and_reports_its_neighbours():
    editor = edit("""g (float[2] x) => (float[2] y)
        { far = Exp(x) near = Abs(far) ["mine"] old = Neg(near)
          reader = Relu(old) y = Sin(reader) }""")
    editor.tidy()
    old = named(editor, "old")
    factor = editor.new_constant(np.array(-1, np.float32))
    node = editor.new_node("", "Mul", [named(editor, "near"), factor], [], 1, old.producer())
    assert editor.replace([old], node.outputs, [node], old.producer())
    assert {touched.op_type for touched in editor.tidy()} == {"Abs", "Mul", "Relu"}
    assert not editor.alive(old.producer())
    mul = finished(editor).graph.node[2]
    assert (mul.op_type, mul.name, list(mul.output)) == ("Mul", "mine", ["old"])


def test_an_output_that_is_an_input_keeps_an_identity():
    editor = edit("g (float[N] x) => (float[M] y) { a = Neg(x) y = Neg(a) }")
    x, y = named(editor, "x"), named(editor, "y")
    assert editor.replace([y], [x], [], y.producer())
    editor.tidy()
    y = named(editor, "y")
    assert not editor.replace([y], [x], [], y.producer())
    model = finished(editor)
    assert ops(model) == ["Identity"]
    assert model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "M"


def test_a_branch_cannot_return_an_outer_value_directly():
    text = """g (float[2] x, bool c) => (float[2] y) {
      e = Exp(x)
      y = If(c) <then_branch = a () => (float[2] t) { n = Neg(e) t = Neg(n) },
                 else_branch = b () => (float[2] u) { u = Abs(e) }>
    }"""
    editor = edit(text)
    t = named(editor, "t")
    editor.replace([t], [named(editor, "e")], [], t.producer())
    assert_same_results(parse(text), finished(editor), x=floats(2), c=np.array(True))


def test_readers_that_precede_the_replacement_are_sorted():
    text = """g (float[4] x) => (float[2] y)
        <int64[1] i0 = {0}, int64[1] i2 = {2}, int64[1] i4 = {4}>
        { a = Slice(x, i0, i2) e = Exp(a) b = Slice(x, i2, i4) y = Add(e, b) }"""
    editor = edit(text)
    a, b = named(editor, "a"), named(editor, "b")
    count = ir.AttrInt64("num_outputs", 2)
    split = editor.new_node("", "Split", [named(editor, "x")], [count], 2, b.producer())
    editor.replace([a, b], split.outputs, [split], b.producer())
    model = finished(editor)
    assert ops(model) == ["Split", "Exp", "Add"]
    assert_same_results(parse(text), model, x=floats(4))


def test_better_facts_reach_readers_and_fold_them():
    editor = edit("""g (float[2,3] x, int64[2] s) => (int64[2] y)
        { r = Reshape(x, s) e = Exp(r) y = Shape(e) }""")
    editor.tidy()
    r = named(editor, "r")
    editor.replace([r], [named(editor, "x")], [], r.producer())
    assert ops(finished(editor)) == ["Constant"]


def test_a_new_op_of_another_domain_inherits_facts_and_is_imported():
    editor = edit("g (float[N,3] x) => (float[N,3] y) { a = Exp(x) y = Neg(a) }")
    old = named(editor, "a")
    node = editor.new_node("mine", "Exp", [named(editor, "x")], [], 1, old.producer())
    assert shape_of(node.outputs[0]) is None
    editor.replace([old], node.outputs, [node], old.producer())
    assert shape_text(editor, "a") == "[N, 3]"
    assert {entry.domain for entry in finished(editor).opset_import} == {"", "mine"}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "reason"),
    [
        ("Gelu", "x", [], "opset 18 has no Gelu"),
        ("Add", "x", [], "cannot take 1 inputs"),
        ("Add", "xi", [], "inconsistent type"),
        ("Add", "xz", [], "Incompatible dimensions"),
        ("Concat", "x", [], "needs the attribute 'axis'"),
        ("Relu", "x", [ir.AttrInt64("axis", 0)], "has no attribute 'axis'"),
    ],
)
def test_an_invalid_node_is_refused_and_leaves_no_use(op, inputs, attributes, reason):
    editor = edit("g (float[2] x, int32[2] i, float[3] z) => (float[2] y) { y = Neg(x) }")
    near = named(editor, "y").producer()
    with pytest.raises(InvalidNode, match=reason):
        editor.new_node("", op, [named(editor, name) for name in inputs], attributes, 1, near)
    assert named(editor, "x").consumers() == (near,)


def test_constants_are_read_only_and_exclude_overridable_initializers():
    editor = edit("""g (float[1] w) => (float[1] y) <float[1] w = {1.0}, float[1] k = {2.0}>
        { y = Add(w, k) }""")
    assert editor.constant(named(editor, "w")) is None
    with pytest.raises(ValueError, match="read-only"):
        editor.constant(named(editor, "k"))[0] = 0


def test_initializers_that_an_annotation_names_stay():
    model = parse("g (float[2] x) => (float[2] y) <float s = {0.5}> { y = Neg(x) }")
    annotation = model.graph.quantization_annotation.add(tensor_name="y")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="s")
    result = tidied(model)
    assert [tensor.name for tensor in result.graph.initializer] == ["s"]
    assert list(result.graph.quantization_annotation) == [annotation]


def test_a_long_chain_needs_no_recursion():
    nodes = [f"v{i + 1} = Neg(v{i})" for i in range(3000)]
    text = f"g (float v0) => (float y) {{ y = Abs(v0) {' '.join(reversed(nodes))} }}"
    assert ops(tidied(text)) == ["Abs"]


def test_a_wide_node_waits_until_the_edits_to_its_inputs_are_over():
    names = [f"a{number}" for number in range(WIDE + 1)]
    body = " ".join(f"{name} = Elu<alpha = {number}.0>(x)" for number, name in enumerate(names))
    editor = edit(f"g (float x) => (float y) {{ {body} s = Sum({', '.join(names)}) y = Neg(s) }}")
    editor.tidy()
    wide = named(editor, "s").producer()
    for value in wide.inputs:
        editor.replace([value], [editor.new_constant(np.float32(2))], [], value.producer())
        assert wide not in editor.tidy(more_to_come=True)
        assert editor.alive(wide)
    assert run(finished(editor), x=floats(1).reshape(())) == [-2 * len(names)]
    assert not editor.alive(wide)
