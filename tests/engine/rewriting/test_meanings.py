import json

import numpy as np
import onnx
import pytest

import rewrite
from rewrite.engine.language.load import load_rules
from rewrite.grammar.errors import RewriteError
from tests.rulekit import outputs, rule
from tests.support import ROOT, ops, parse, run_cli

VENDOR = ROOT / "tests/data/toolchain/vendor.yaml"
HEADER = '<ir_version: 10, opset_import: ["" : 18, "acme" : 1]>'


def network(kernel=3):
    model = parse("""g (float[N, 2, 8, 8] x) => (float[N, 4, ?, ?] y)
        { c = Conv<strides = [2, 2]>(x, w) r = Relu(c)
          s = Add(r, r) y = LeakyRelu<alpha = 0.2>(s) }""")
    weights = np.random.default_rng(0).standard_normal((4, 2, kernel, kernel), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def own(*definitions, rules=""):
    items = "".join(f"  - op: {op}\n    means: {json.dumps(means)}\n" for op, means in definitions)
    return rewrite.Rules.parse(f"define:\n{items}rules:\n{rules}")


def test_a_defined_op_stays_bare_with_its_shape_and_is_placed():
    result = rewrite.apply(network(), ["fold", VENDOR], assume_shapes={"x": [1, 2, 8, 8]})
    assert (ops(result.model), len(result.model.functions)) == (["ConvRelu", "AddRelu"], 0)
    (inner,) = (each for each in result.model.graph.value_info if each.name == "r")
    assert [d.dim_value for d in inner.type.tensor_type.shape.dim[1:]] == [4, 3, 3]


def test_the_commands_run_it_from_its_meaning(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(5), "a.onnx")

    def run(*words):
        return run_cli(capsys, *words, "-r", VENDOR)

    assert "acme-conv-relu      0" in run("apply", "a.onnx", "-o", "b.onnx").out
    why = run("explain", "a.onnx", "--rule", "acme-conv-relu").out
    assert "`kernel_fits(w)` is false, where it asks `max(shape(w)[2:]) <= max_kernel`" in why
    assert "shape(w) = [4, 2, 5, 5], max_kernel = 3" in why
    assert run("apply", "a.onnx", "-o", "b.onnx", "--set", "max_kernel=5", "--check").code == 0
    assert ops(onnx.load("b.onnx")) == ["ConvRelu", "AddRelu"]
    assert run("verify", "a.onnx", "b.onnx").code == run("verify", "b.onnx", "a.onnx").code == 0
    assert "under 'define:'" in run_cli(capsys, "verify", "a.onnx", "b.onnx").out
    assert run("apply", "b.onnx", "-o", "c.onnx", "--inline", "--check").code == 0
    inlined = onnx.load("c.onnx")
    assert ops(inlined) == ops(network()) and len(inlined.opset_import) == 1
    assert run("apply", "a.onnx", "-o", "d.onnx", "--set", "max_kernel").code == 2


@pytest.mark.slow
def test_a_wrong_rule_onto_it_fails_the_check_and_is_found(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "a.onnx")
    wrong = rule("LeakyRelu(Add(a, b), alpha=_)", "acme.AddRelu(a, Neg(b))", "wrong")
    (tmp_path / "wrong.yaml").write_text(f"rules:\n{wrong}")
    files = "-r", "wrong.yaml", "-r", VENDOR
    assert run_cli(capsys, "apply", "a.onnx", "-o", "b.onnx", "--check", *files).code == 1
    found = json.loads(run_cli(capsys, "bisect", "a.onnx", "--json", *files).out)
    assert found["culprit"]["rule"] == "wrong" and found["reproducer"]


@pytest.mark.parametrize("rewritten", [False, True])
def test_a_session_runs_it_natively(rewritten):
    model = rewrite.apply(network(), [VENDOR]).model if rewritten else network()
    session = rewrite.Session(model, rules=[VENDOR], placement="qualifying")
    x = np.random.default_rng(0).standard_normal((3, 2, 8, 8)).astype(np.float32)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], outputs(network())[0], atol=1e-5)
    assert [each.device for each in session.dispatches] == ["native"]


def test_its_defaults_are_its_own_and_those_of_the_op_that_takes_its_attributes():
    model = rewrite.apply(network(), [VENDOR]).model
    del model.graph.node[1].attribute[:]
    seen = rule(
        "acme.AddRelu(r = acme.ConvRelu(x, w, dilations=[1, 1], **attrs), r, slope=0)",
        "r",
        where="attrs['group'] == 1 and attrs['strides'] == [2, 2]",
    )
    assert rewrite.apply(model, [VENDOR, rewrite.Rules.parse(f"rules:\n{seen}")]).fired == {"r": 1}


def test_its_cost_is_that_of_its_meaning():
    text = "devices: {npu: {in: 0, out: 0}}\nrules:\n"
    asked = "operations(y) == 2 * 36 * 18 + 36"
    text += rule("y = acme.ConvRelu(*_, **_)", "place: npu", cost=0, where=asked)
    model = rewrite.apply(network(), [VENDOR], input_shapes={"x": [1, 2, 8, 8]}).model
    sources = [VENDOR.with_name("common.yaml"), rewrite.Rules.parse(text)]
    placed = rewrite.apply(model, sources).placement["nodes"].values()
    assert [node["device"] for node in placed] == ["npu", "host"]


def test_a_meaning_computes_nests_and_has_several_outputs():
    rules = own(
        ("acme.Scale(x, k)", "Mul(x, k)"),
        (
            "low, high = acme.Halves(x, by=2)",
            "low, t = Split(x, axis=-1)\nhigh = acme.Scale(t, 1 / by)",
        ),
        rules=rule("acme.Scale(x, 3)", "acme.Scale(acme.Scale(x, 2), 1.5)"),
    )
    graph = """g (float[N, 4] x) => (float[?, ?] a, float[?, ?] c) <float k = {3}>
        { a, b = acme.Halves<by = 4>(x) c = acme.Scale(b, k) }"""
    result = rewrite.apply(parse(HEADER + graph), rules, inline=True)
    assert ops(result.model) == ["Split", "Mul", "Mul", "Mul"]
    x = np.random.default_rng(0).standard_normal((3, 4))
    np.testing.assert_allclose(np.hstack(outputs(result.model)), x * [1, 1, 0.75, 0.75], rtol=1e-6)


def test_a_meaning_that_needs_a_newer_opset_runs_but_is_not_inlined():
    rules = own(("acme.Act(x)", "Gelu(Mish(x))"))
    model = parse(HEADER.replace("18", "13") + "g (float[1] x) => (float[1] y) { y = acme.Act(x) }")
    (y,) = rewrite.Session(model, rules=[rules]).run(None, {"x": np.float32([9])})
    np.testing.assert_allclose(y, [9], rtol=1e-5)
    with pytest.raises(RewriteError, match="pass --opset 20"):
        rewrite.apply(model, rules, inline=True)


def test_it_is_spelt_out_inside_subgraphs_and_functions():
    rules = own(("acme.Twice(x, const k)", "Mul(x, 2 * k)"))
    graph = """g (float[2] x, bool c) => (float[2] y) <float k = {3}> {
        y = If(c) <then_branch = t () => (float[2] a) { a = acme.Twice(x, k) },
                   else_branch = e () => (float[2] b) { b = local.F(x, k) }> }
        <domain: "local", opset_import: ["" : 18, "acme" : 1]>
        F (p, q) => (r) { r = acme.Twice(p, q) }"""
    model = parse(HEADER.replace("]", ', "local" : 1]') + graph)
    session = rewrite.Session(model, rules=[rules])
    for c in (True, False):
        assert session.run(None, {"x": np.float32([1, 2]), "c": np.array(c)})[0].tolist() == [6, 12]


def test_a_node_that_does_not_fit_its_signature_is_named():
    model = parse(HEADER + "g (float[2] x) => (float[2] y) { y = acme.Twice(x, x) }")
    with pytest.raises(RewriteError, match=r"Twice 'y' cannot be spelt out: it does not fit"):
        rewrite.Session(model, rules=[own(("acme.Twice(x, const k)", "Mul(x, 2 * k)"))])


@pytest.mark.parametrize(
    ("definitions", "action", "message"),
    [
        ([("acme.A(x)", "Neg(acme.A(x))")], "x", "<rules>:3:12: .* acme.A means acme.A"),
        ([("acme.A(x)", "acme.B(x)"), ("acme.B(x)", "acme.A(x)")], "x", "cannot mean itself"),
        ([("acme.A(x)", "Neg(x)"), ("acme.A(x)", "Abs(x)")], "x", "already defined at <rules>:2"),
        ([("Relu(x)", "Max(x, 0)")], "x", "not yours to define"),
        ([("acme.A(Relu(x))", "x")], "x", "an op is its name, inputs and attributes"),
        ([("acme.A(x)", "Neg(z)")], "x", "unbound variable 'z'"),
        ([("acme.A(x, k=x)", "x")], "x", "a default is a literal"),
        ([("acme.A(x)", "x")], "acme.A(x, x)", r"do not fit acme.A\(x\)"),
        ([("acme.A(x, slope=1.0)", "x")], "acme.A(x, slop=2)", "did you mean 'slope'"),
        ([("acme.A(x, **a)", "Elu(x, **a)")], "acme.A(x, alfa=2)", "did you mean 'alpha'"),
        ([("acme.A(x, k=_)", "Mul(x, k)")], "acme.A(x)", "needs the attribute 'k'"),
        (
            [(f"acme.A{i}(x)", f"acme.A{i + 1}(acme.A{i + 1}(x))") for i in range(40)],
            "x",
            "over the limit",
        ),
    ],
)
def test_a_faulty_definition_or_use_is_refused(definitions, action, message):
    with pytest.raises(RewriteError, match=message):
        own(*definitions, rules=rule("Neg(x)", action))


def test_the_toolchain_loads_as_a_folder():
    assert len(load_rules([VENDOR.parent]).rules) == 5
