import numpy as np
import onnx
import pytest

from rewrite.engine.rewriting import runaway
from rewrite.grammar.errors import RewriteError
from tests.rulekit import rule, rules, run
from tests.support import RULE_SAMPLES, ops, parse

SOUND = [RULE_SAMPLES / "sound.yaml"]
NO_FUSION = {"disable": ["conv-tail"]}
CONV_NORM = """
g (float[1,1,2,2] x) => (float[1,1,2,2] y%s)
<float[1,1,1,1] w = {2}, float[1] k = {3}>
{ c = Conv(x, w) y = BatchNormalization(c, k, k, k, k) %s }
"""


def constants(model):
    return [onnx.numpy_helper.to_array(each) for each in model.graph.initializer]


def test_an_absent_input_is_left_out_and_constants_are_computed():
    model, report = run(CONV_NORM % ("", ""), SOUND, **NO_FUSION)
    assert ops(model) == ["Conv"]
    assert report.fired == {"conv-batchnorm": 1}
    metadata = {entry.key: entry.value for entry in model.graph.node[0].metadata_props}
    assert metadata["rewrite.rules"] == "conv-batchnorm"


@pytest.mark.parametrize(
    "extra", [(", float[1,1,2,2] c", ""), (", float[1,1,2,2] z", "z = Neg(c)")]
)
def test_another_reader_blocks_a_match_that_would_repeat_work(extra):
    assert not run(CONV_NORM % extra, SOUND, **NO_FUSION)[1].fired


def test_another_reader_keeps_its_value_where_no_work_is_repeated():
    graph = """g (float[2,3,4] x) => (float[3,2,4] t, float[4,2,3] y)
    { t = Transpose<perm = [1, 0, 2]>(x) y = Transpose<perm = [2, 1, 0]>(t) }"""
    model, _ = run(graph, SOUND)
    assert [list(node.input) for node in model.graph.node] == [["x"], ["x"]]


@pytest.mark.parametrize("dtype", ["float16", "double", "int32"])
def test_a_computed_constant_takes_the_type_that_its_op_needs(dtype):
    graph = f"g ({dtype}[2] x) => ({dtype}[2] y) {{ y = Add(x, x) }}"
    model, _ = run(graph, rules(rule("Add(x, x)", "Mul(x, 1 + 1)")))
    assert model.graph.initializer[0].data_type == model.graph.input[0].type.tensor_type.elem_type


def test_arithmetic_is_wide_and_rounded_once():
    graph = "g (float16[1] x) => (float16[1] y) <float16 c = {24576}> { y = Mul(x, c) }"  # 512
    model, report = run(graph, rules(rule("Mul(x, const c)", "Div(x, c / (c * c))")))
    assert report.fired
    assert constants(model) == [np.float16(1 / 512)]


@pytest.mark.parametrize(
    ("dtype", "value", "result"),
    [
        ("float", 0, "1 / c"),
        ("float", 1e30, "c * c"),
        ("int8", 100, "c * 2"),
        ("int32", 3, "c / 2"),
    ],
)
def test_a_constant_that_does_not_fit_skips_the_rule(dtype, value, result):
    graph = f"g ({dtype}[1] x) => ({dtype}[1] y) <{dtype} c = {{{value}}}> {{ y = Div(x, c) }}"
    assert not run(graph, rules(rule("Div(x, const c)", f"Mul(x, {result})")))[1].fired


@pytest.mark.parametrize("slope", ["1 / c", "float(1 / c)"])
@pytest.mark.parametrize(("value", "fires"), [(0, False), (1e-40, False), (2, True)])
def test_an_attribute_that_does_not_fit_skips_the_rule(slope, value, fires):
    graph = "g (float[1] x) => (float[1] y) <float c = {0}> { y = Div(x, c) }"
    model = parse(graph)
    model.graph.initializer[0].float_data[0] = value
    written = rules(rule("Div(x, const c)", f"LeakyRelu(x, alpha={slope})"))
    assert bool(run(model, written, same=False)[1].fired) == fires


def test_an_infinite_attribute_is_passed_on():
    graph = "g (float[1] x) => (float[1] y) { y = LeakyRelu<alpha = inf>(x) }"
    written = rules(rule("LeakyRelu(x, **attrs)", "Elu(x, **attrs)"))
    assert run(graph, written, same=False)[1].fired


@pytest.mark.parametrize("action", ["x", "Cast(Add(x, c), to=double)", "Add(x, [1, 2])"])
def test_a_result_of_another_shape_or_dtype_is_refused(action):
    graph = "g (float[3] x) => (float[1,3] y) <float[1,1] c = {1}> { y = Mul(x, c) }"
    assert not run(graph, rules(rule("Mul(x, const c)", action)))[1].fired


@pytest.mark.parametrize("opset", [7, 10, 11, 13, 18, 23])
def test_one_rule_serves_every_opset(opset):
    graph = "g (float[1,2,3] x) => (float[1,2,1] y) { r = Relu(x) y = GlobalAveragePool(r) }"
    action = "Unsqueeze(ReduceMean(Clip(x, 0), [-1], keepdims=0), [-1])"
    model, _ = run(graph, rules(rule("GlobalAveragePool(Relu(x))", action)), opset)
    assert ops(model) == ["Clip", "ReduceMean", "Unsqueeze"]


def test_a_rule_that_needs_a_newer_opset_says_which():
    graph = "g (float[3] x) => (float[3] y) { s = Softplus(x) t = Tanh(s) y = Mul(x, t) }"
    mish = rules(rule("Mul(x, Tanh(Softplus(x)))", "Mish(x)"))
    _, report = run(graph, mish, 13)
    assert (report.fired, report.needs_opset) == ({}, {"r": 18})
    assert ops(run(graph, mish, 18)[0]) == ["Mish"]


def test_an_op_from_a_list_is_made_again():
    graph = "g (float[2,3] x) => (float[3,2] y) { t = Transpose(x) y = Elu<alpha = 2.0>(t) }"
    sink = rule("Unary(Transpose(x, perm=p), **a)", "Transpose(Unary(x, **a), perm=p)")
    model, _ = run(graph, rules(sink, header="ops: {Unary: [Relu, Elu]}"))
    assert ops(model) == ["Elu", "Transpose"]


SIBLINGS = rule(
    "q = MatMul(x, const[K, N] a)\nk = MatMul(x, const[K, M] b)",
    "q, k = Split(MatMul(x, concat([a, b], 1)), [N, M], axis=-1)",
)


def test_a_rewrite_that_assigns_names_replaces_several_values():
    graph = """g (float[3,2] x) => (float[3,1] r, float[3,2] k)
    <float[2,1] a = {1, 2}, float[2,2] b = {3, 4, 5, 6}>
    { q = MatMul(x, a) r = Relu(q) k = MatMul(x, b) }"""
    assert ops(run(graph, rules(SIBLINGS))[0]) == ["MatMul", "Split", "Relu"]


def test_several_results_never_make_a_cycle():
    graph = """g (float[2,2] x, float[2,2] a) => (float[2,2] k)
    { q = MatMul(x, a) b = Relu(q) k = MatMul(x, b) }"""
    join = rule(
        "q = MatMul(x, a)\nk = MatMul(x, b)",
        "q, k = Split(MatMul(x, Concat(a, b, axis=1)), axis=1)",
    )
    assert not run(graph, rules(join))[1].fired


def test_named_outputs_of_the_root_are_replaced_together():
    graph = "g (float[4] x) => (float[2] a, float[2] b) { a, b = Split<num_outputs = 2>(x) }"
    halves = rule("a, b = Split(any[4] x)", "a = Slice(x, [0], [2])\nb = Slice(x, [2], [4])")
    assert ops(run(graph, rules(halves))[0]) == ["Slice", "Slice"]


def test_rules_apply_in_subgraphs_and_local_functions():
    graph = """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
    g (float[2] x, bool c) => (float[2] y, float[2] z) {
      y = If(c) <then_branch = a () => (float[2] t) { t = Add(x, x) },
                 else_branch = b () => (float[2] e) { e = Neg(x) }>
      z = local.F(x)
    }
    <domain: "local", opset_import: ["" : 18]> F (p) => (q) { q = Add(p, p) }"""
    _, report = run(graph, rules(rule("Add(x, x)", "Mul(x, 2)")))
    assert report.fired == {"r": 2}


def test_another_domain_is_imported_with_its_first_node():
    graph = "g (float[3] x) => (float[3] y) { s = Sigmoid(x) y = Mul(x, s) }"
    model, _ = run(
        graph, rules(rule("Mul(x, Sigmoid(x))", "com.microsoft.QuickGelu(x, alpha=1.0)"))
    )
    assert [node.domain for node in model.graph.node] == ["com.microsoft"]


def test_the_larger_pattern_goes_first_then_file_order():
    graph = (
        "g (float[3] x) => (float[3] y, float[3] z) { n = Neg(x) y = Neg(n) a = Abs(x) z = Neg(a) }"
    )
    loaded = rules(
        rule("Neg(x)", "Mul(x, -1)", "first"),
        rule("Neg(x)", "Sub(0, x)", "second"),
        rule("Neg(Neg(x))", "x", "large"),
    )
    assert run(graph, loaded)[1].fired == {"large": 1, "first": 1}


def test_stop_after_and_disable():
    graph = "g (float[3] x) => (float[3] y) { a = Neg(x) b = Neg(a) y = Neg(b) }"
    loaded = rules(rule("Neg(x)", "Mul(x, -1)"))
    model, report = run(graph, loaded, stop_after=2)
    assert (ops(model), report.stopped_early) == (["Mul", "Mul", "Neg"], True)
    assert not run(graph, loaded, disable=["r"])[1].fired
    with pytest.raises(RewriteError, match="did you mean 'dead-code'"):
        run(graph, loaded, disable=["deadcode"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("items", "message"),
    [
        (
            [rule("Neg(x)", "Mul(x, -1)", "there"), rule("Mul(x, -1)", "Neg(x)", "back")],
            "('there', 'back'|'back', 'there') never ends: it is a cycle",
        ),
        ([rule("Sum(a, b)", "Sum(b, a)", "swap")], "'swap' never ends: it is a cycle"),
        ([rule("Neg(x)", "Neg(Neg(Neg(x)))", "more")], "'more' never ends: the graph grows"),
        ([rule("Neg(x)", "Abs(Neg(x))", "wrap")], "'wrap' never ends: the graph grows"),
        ([rule("y = Neg(x)", "Abs(y)", "own")], "'own' never ends"),
        ([rule("Sum(*xs)", "Sum(*xs, *xs)", "wide")], "'wide' grows a node"),
    ],
)
def test_a_run_that_would_never_end_names_its_rules(items, message):
    graph = "g (float[3] x) => (float[3] y) { n = Neg(x) y = Sum(n, x) }"
    with pytest.raises(RewriteError, match=message):
        run(graph, rules(*items))


def test_a_long_run_that_makes_progress_is_no_cycle(monkeypatch):
    monkeypatch.setattr(runaway, "SPARE_REWRITES", 10)
    graph = (
        f"g (int32[3] x) => (float[3] y) {{ f = Cast<to = 1>(x) y = Sum({', '.join('f' * 100)}) }}"
    )
    loaded = rules(rule("Sum(a, b, *rest)", "Sum(Add(a, b), *rest) if len(rest) else Add(a, b)"))
    assert run(graph, loaded)[1].fired == {"r": 99}


@pytest.mark.parametrize("dtype", ["float16", "float", "double", "int32"])
@pytest.mark.parametrize(
    ("new", "nodes"),
    [
        ("Expand(0, Shape(x))", ["Shape", "Expand"]),
        ("ConstantOfShape(Shape(x), value=0)", ["Shape", "ConstantOfShape"]),
        ("Mul(x, Expand(Identity(0), Shape(x)))", ["Shape", "Expand", "Mul"]),
    ],
)
def test_a_node_of_literals_takes_the_type_of_what_it_meets(dtype, new, nodes):
    graph = f"g ({dtype}[N] x) => ({dtype}[N] y) {{ y = Sub(x, x) }}"
    model, _ = run(graph, rules(rule("Sub(x, x)", new)))
    assert ops(model) == nodes


@pytest.mark.parametrize(
    ("match", "line", "fits", "other"),
    [
        ("Min(x, inf)", "y = Min(x, c)", "inf", "1"),
        ("Max(x, -inf)", "y = Max(x, c)", "-inf", "inf"),
        ("Where(true, x, _)", "k = Cast<to=9>(c)\nn = Neg(x)\ny = Where(k, x, n)", "1", "0"),
    ],
)
def test_words_in_a_pattern_are_literals(match, line, fits, other):
    for value, count in ((fits, 1), (other, 0)):
        text = f"g (float[3] x) => (float[3] y) <float c = {{{value}}}> {{ {line} }}"
        assert run(text, rules(rule(match, "x")))[1].fired["r"] == count


@pytest.mark.parametrize(("word", "count"), [("true", 1), ("False", 0)])
def test_a_flag_may_be_required_by_a_word(word, count):
    text = "g (float[1] x) => (float[1] y) { y = ReduceMax(x) }"
    assert run(text, rules(rule(f"ReduceMax(x, keepdims={word})", "x")))[1].fired["r"] == count


def test_one_value_replaces_the_one_named_output_and_a_call_gives_its_first():
    text = "g (float[2,3] x) => (float[2,1] y) <int64[1] k = {1}> { y, i = TopK(x, k) }"
    model, _ = run(text, rules(rule("v, _ = TopK(x, 1)", "ReduceMax(x, [-1])")))
    assert [node.op_type for node in model.graph.node] == ["ReduceMax"]
    model, _ = run(model, rules(rule("ReduceMax(x, [-1])", "TopK(x, [1])")))
    assert [node.op_type for node in model.graph.node] == ["TopK"]


def test_onnx_runtimes_ops_have_their_attribute_types_and_defaults():
    text = "g (float[3] x) => (float[3] y) { s = Sigmoid(x)\ny = Mul(x, s) }"
    model, _ = run(text, rules(rule("Mul(x, Sigmoid(x))", "com.microsoft.QuickGelu(x, alpha=1)")))
    assert model.graph.node[0].attribute[0].f == 1.0
    del model.graph.node[0].attribute[:]
    spelt = rule("com.microsoft.QuickGelu(x, alpha=a)", "Mul(x, Sigmoid(Mul(x, a)))")
    assert run(model, rules(spelt))[1].fired == {"r": 1}


@pytest.mark.parametrize(("guard", "count"), [("== -1", 1), ("!= -1", 0)])
def test_the_other_attributes_have_their_defaults(guard, count):
    text = "g (float[3] x) => (float[3] y) { y = Softmax(x) }"
    spelt = rule("Softmax(x, **attrs)", "Exp(LogSoftmax(x))", where=f'attrs["axis"] {guard}')
    assert run(text, rules(spelt))[1].fired["r"] == count


@pytest.mark.parametrize(("axis", "count"), [(-1, 1), (0, 0)])
def test_a_stated_default_agrees_with_an_unstated_one(axis, count):
    text = f"""g (float[2,3] x, float[2,3] z) => (float[2,3] y) {{
        a = Softmax(x)
        b = Softmax<axis = {axis}>(z)
        y = Add(a, b)
    }}"""
    both = rule("Add(Softmax(_, **attrs), Softmax(_, **attrs))", "fuse: F")
    assert run(text, rules(both))[1].fired["r"] == count


def test_max_does_not_broadcast_before_opset_8():
    text = "g (float[3] x) => (float[3] y) { y = Relu(x) }"
    assert run(text, rules(rule("Relu(x)", "Max(x, 0)")), opset=7)[1].needs_opset == {"r": 8}


def test_no_call_is_made_of_a_fused_function_that_does_not_exist():
    text = "g (float[3] x) => (float[3] y) { y = Relu(x) }"
    assert not run(text, rules(rule("Relu(x)", "rewrite.Mine(x)")))[1].fired


def test_an_old_squeeze_gets_its_axes_in_order():
    text = "g (float[1,1,3] x) => (float[3] y) { y = ReduceSum<axes = [1, 0], keepdims = 0>(x) }"
    squeeze = rule("ReduceSum(any[1, 1, _] x, const axes, keepdims=0)", "Squeeze(x, axes)")
    assert run(text, rules(squeeze), opset=9)[1].fired == {"r": 1}


def test_lists_within_lists_count_towards_the_limit():
    text = "g (float[3] x) => (float[3] y) { y = Relu(x) }"
    for size, count in ((10, 1), (1000, 0)):
        guard = f"len([[[1] * {size}] * {size}] * {size}) > 0"
        assert run(text, rules(rule("Relu(x)", "Max(x, 0)", where=guard)))[1].fired["r"] == count
