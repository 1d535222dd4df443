"""`verify` and `apply --check`: no wrong model passes, and no right one fails."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rewrite.engine.io.files import load_model
from rewrite.engine.workbench.generate import TRIALS, generate_inputs
from tests.support import HAZARDS, ROOT, parse

CHECK = "apply m.onnx -o o.onnx -r r.yaml --check"


@pytest.mark.parametrize("path", HAZARDS, ids=lambda path: path.stem)
def test_right_rewrites_of_the_hazards_pass(desk, path):
    check = desk.json(f"apply {path} -o o.onnx -r fold -r fuse -r lower --check")["check"]
    assert check["passed"] and check["outputs"]


def test_an_int8_model_may_drift_but_is_checked_layer_by_layer(desk):
    desk.run("apply net.int8.onnx -o o.onnx -r fold -r fuse -r lower --check")


@pytest.mark.parametrize(
    ("file", "model", "right", "wrong"),
    [
        ("fold/convolutions", "net", "sqrt(var + eps)", "sqrt(var + 4 * eps)"),
        ("lower/integer", "net.int8", "along(sx * sw, 1,", "along(sx * sw * 1.001, 1,"),
        ("lower/integer", "net.int8", "* default(sb, 1), 1,", "* default(sb, 1) * 0.99, 1,"),
    ],
)
def test_a_slight_mistake_in_a_built_in_rule_fails(desk, file, model, right, wrong):
    text = (ROOT / f"rules/{file}.yaml").read_text()
    assert right in text
    Path("r.yaml").write_text(text.replace(right, wrong))
    line = f"apply {model}.onnx -o o.onnx -r fold -r fuse -r lower -r r.yaml --check"
    assert desk.json(line, code=1)["check"]["diverges"]
    assert not Path("o.onnx").exists()


@pytest.mark.parametrize(
    ("signature", "body", "match", "rewrite"),
    [
        # Only for negative values.
        ("float[8] x) => (float[8] y", "y = Abs(x)", "Abs(x)", "Identity(x)"),
        # Only for a batch of more than one.
        ("float[N, 4] x) => (float[?, 4] y", "y = Softmax<axis=0>(x)", "Softmax(x, axis=0)",
         "Add(Mul(x, 0), 1)"),
        # Only for large values.
        ("float[64] x) => (float[64] y", "y = Relu(x)", "Relu(x)", "Clip(x, 0, 6)"),
        # Only for indices that count from the end.
        ("float[9] x, int64[16] i) => (float[16] y", "y = Gather(x, i)", "Gather(x, i)",
         "GatherElements(x, Abs(i))"),
        # Only in one element of many.
        ("float[4096] x) => (float[4096] y", "y = Neg(x)", "Neg(x)",
         "Mul(x, concat([expand(-1.0, [4095]), expand(-1.001, [1])]))"),
        # Only in tiny outputs.
        ("float[8] x) => (float[8] y", "k = Constant<value_float=1e-20>()\ny = Mul(x, k)",
         "Mul(x, const k)", "Div(x, 2 / k)"),
        # Only on the inputs for which the original is a number.
        ("float[8] x) => (float[8] y", "y = Sqrt(x)", "Sqrt(x)", "Abs(x)"),
        ("int32[32] x) => (int32[32] y", "k = Constant<value=int32 {2}>()\ny = Mod<fmod=1>(x, k)",
         "Mod(x, k, fmod=1)", "Mod(x, k)"),
    ],
)  # fmt: skip
def test_a_mistake_that_few_inputs_show_fails(desk, signature, body, match, rewrite):
    desk.model(f"g ({signature}) {{ {body} }}")
    desk.rule(match, rewrite, equivalence="rounding")
    summary = desk.json(CHECK, code=1)
    assert summary["fired"] == {"r": 1} and not summary["check"]["passed"]


def test_the_tolerance_comes_from_the_rules_that_fired(desk):
    desk.model("g (float[256] x) => (float[256] y) <float k = {3}> { y = Div(x, k) }")
    desk.rule("Div(x, const k)", "Mul(x, 1 / k)")
    out = desk.run(CHECK, code=1).out
    assert "tolerance: exact" in out and "give it equivalence: rounding" in out
    desk.rule("Div(x, const k)", "Mul(x, 1 / k)", equivalence="rounding")
    assert "tolerance: rounding, from r" in desk.run(CHECK).out
    desk.rule("Div(x, const k)", "Mul(x, 0.333)", equivalence="{rtol: 2e-3, atol: 0}")
    assert "rtol 0.002" in desk.run(CHECK).out
    desk.rule("Div(x, const k)", "Mul(x, 0.33)", equivalence="{rtol: 2e-3, atol: 0}")
    desk.run(CHECK, code=1)


@pytest.mark.parametrize("opset", [7, 11, 18, 23])
def test_a_tolerance_is_found_at_every_opset(desk, opset):
    """The error of one rounding grows a hundredfold, beside a scalar and an empty tensor."""
    text = """g (float[N, 64] x, float s, float[2, 0] e) => (float[N, 64] y, float t, float[2, 0] f)
        { u = Add(x, x)  v = Add(u, x)  w = Mul(v, v)  y = Sin(w)  t = Exp(s)  f = Exp(e) }"""
    desk.model(text, opset=opset)
    desk.rule("Mul(v = Add(Add(x, x), x), v)", "Mul(Mul(x, x), 9)", equivalence="rounding")
    assert desk.json(CHECK)["check"]["outputs"]["y"]["relative_l2"] > 1e-6
    desk.rule("Mul(v = Add(Add(x, x), x), v)", "Mul(Mul(x, x), 9.5)", equivalence="rounding")
    desk.run(CHECK, code=1)


def test_a_tie_may_tip_where_it_is_only_near(desk):
    """Random noise of a few roundings never tips this one, but the error of a long sum may."""
    text = """g (float[2] x) => (uint8[2] y) <float k = {1}, float s = {1}>
        { t = Mul(x, k)  y = QuantizeLinear(t, s) }"""
    desk.model(text, "a.onnx")
    desk.model(text.replace("Mul(x, k)", "Add(x, k)").replace("k = {1}", "k = {1e-5}"), "b.onnx")
    np.savez("near.npz", x=np.float32([0.5 - 5e-6, 200]))
    assert desk.json("verify a.onnx b.onnx --input near.npz")["outputs"]["y"]["max_abs"] == 1
    desk.model(text.replace("Mul(x, k)", "Add(x, k)").replace("k = {1}", "k = {0.02}"), "b.onnx")
    np.savez("far.npz", x=np.float32([0.49, 200]))
    desk.run("verify a.onnx b.onnx --input far.npz", code=1)


def test_verify_names_each_output_and_the_first_value_that_diverges(desk):
    text = """g (float[N, 8] x) => (float[N, 8] y, float[N, 8] z)
        { a = Tanh(x)  b = Sin(a)  c = Neg(b)  y = Exp(c)  z = Abs(a) }"""
    desk.model(text, "a.onnx")
    desk.model(text.replace("Sin", "Cos"), "b.onnx")
    check = desk.json("verify a.onnx b.onnx", code=1)
    assert {name: each["passed"] for name, each in check["outputs"].items()} == {"y": 0, "z": 1}
    assert check["diverges"]["value"] == "b"
    assert "first value that diverges: 'b', from Sin" in desk.run("verify a.onnx b.onnx", 1).out
    desk.run("verify a.onnx b.onnx --atol 10")
    desk.run("verify a.onnx a.onnx --equivalence exact")


def test_verify_sees_one_changed_weight(desk):
    model = onnx.load("net.onnx")
    weights = numpy_helper.to_array(tensor := model.graph.initializer[0]).copy()
    weights.flat[5] += 0.01
    tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
    onnx.save(model, "b.onnx")
    assert desk.json("verify net.onnx b.onnx", code=1)["diverges"]["value"] == "stem"


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("g (float[4] x) => (float[4] z) { z = Relu(x) }", "the outputs differ"),
        ("g (float[4] u) => (float[4] y) { y = Relu(u) }", "the inputs differ"),
        ("g (float[4] x) => (float[?] y) { y = Concat<axis=0>(x, x) }", "became float32[8]"),
        ("g (float[5] x) => (float[5] y) { y = Relu(x) }", "the new model does not run"),
    ],
)
def test_another_interface_is_a_mismatch(desk, other, message):
    desk.model("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    desk.model(other, "b.onnx")
    assert message in desk.run("verify m.onnx b.onnx", code=1).out


def test_an_original_that_is_never_a_number_proves_nothing(desk):
    desk.model("g (float[4] x) => (float[4] y) <float k = {99}> { t = Sub(x, k)  y = Log(t) }")
    desk.rule("Log(x)", "x", equivalence="rounding")
    assert "give real ones with --input" in desk.run(CHECK, code=2).err
    np.savez("x.npz", x=np.float32([100, 101, 102, 103]))
    desk.run(f"{CHECK} --input x.npz", code=1)


def test_generated_inputs_have_both_signs_valid_indices_and_several_sizes():
    text = """g (float[B, L] x, int64[B, L] ids, float[7, 2] table) => (float[B, L, 2] y)
        { y = Gather(table, ids) }"""
    feeds = [generate_inputs(load_model(parse(text)), trial) for trial in range(len(TRIALS))]
    assert all(feed["x"].shape == feed["ids"].shape for feed in feeds)
    assert all(len({feed["x"].shape[axis] for feed in feeds}) >= 3 for axis in (0, 1))
    assert feeds[0]["x"].min() < 0 < feeds[0]["x"].max()
    indices = np.concatenate([feed["ids"] for feed in feeds], axis=None)
    assert indices.min() >= -7 and indices.max() == 6
