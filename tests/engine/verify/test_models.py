"""No wrong model passes a check, and no right one fails."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rewrite.engine.io.files import load_model
from rewrite.engine.language.load import load_rules
from rewrite.engine.language.rule import Tolerance
from rewrite.engine.pipeline import Options, rewrite_model
from rewrite.engine.verify import models
from rewrite.engine.verify.models import Verifier
from rewrite.engine.verify.promise import Promise, PromiseKeeper
from rewrite.grammar.errors import RewriteError
from tests.rulekit import rule, rules
from tests.support import EXAMPLES, HAZARDS, ROOT, parse

ALL = ["fold", "fuse", "lower"]


def check(source, loaded, feed=None, max_error=None):
    source = parse(source) if isinstance(source, str) else source
    keeper = PromiseKeeper(model := load_model(source))
    report = rewrite_model(model, loaded, Options(), keeper)
    promise = keeper.promise(loaded.rules, report, max_error)
    return Verifier(load_model(source), promise, feed).verify(model)


def one(match, rewrite, equivalence="rounding"):
    return rules(rule(match, rewrite, equivalence=equivalence))


def compare(a, b, feed=None, opset=18, **promise):
    a, b = (load_model(parse(each, opset) if isinstance(each, str) else each) for each in (a, b))
    return Verifier(a, Promise(**promise), feed).verify(b)


@pytest.mark.parametrize("path", HAZARDS, ids=lambda path: path.stem)
def test_right_rewrites_of_the_hazards_pass(path):
    verdict = check(path, load_rules(ALL))
    assert verdict.matches and verdict.outputs


def test_an_int8_model_may_drift():
    assert check(EXAMPLES / "net.int8.onnx", load_rules(ALL)).matches


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "model", "right", "wrong"),
    [
        ("fold/convolutions", "net", "sqrt(var + eps)", "sqrt(var + 4 * eps)"),
        ("lower/integer", "net.int8", "along(sx * sw, 1,", "along(sx * sw * 1.001, 1,"),
        ("lower/integer", "net.int8", "* default(sb, 1), 1,", "* default(sb, 1) * 0.99, 1,"),
    ],
)
def test_a_slight_mistake_in_a_built_in_rule_fails(tmp_path, file, model, right, wrong):
    text = (ROOT / f"rules/{file}.yaml").read_text()
    assert right in text
    (tmp_path / "r.yaml").write_text(text.replace(right, wrong))
    verdict = check(EXAMPLES / f"{model}.onnx", load_rules([*ALL, tmp_path / "r.yaml"]))
    assert not verdict.matches and verdict.divergence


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
        # Only where two sizes of one name differ.
        ("float[N, N] x) => (float[?, ?] y", "t = Transpose(x) s = Shape(t) y = Reshape(x, s)",
         "Reshape(x, _)", "x"),
        ("int32[32] x) => (int32[32] y", "k = Constant<value=int32 {2}>()\ny = Mod<fmod=1>(x, k)",
         "Mod(x, k, fmod=1)", "Mod(x, k)"),
    ],
)  # fmt: skip
def test_a_mistake_that_few_inputs_show_fails(signature, body, match, rewrite):
    assert not check(f"g ({signature}) {{ {body} }}", one(match, rewrite)).matches


def test_unnamed_sizes_are_tried_apart():
    text = "g (float[?] x, float[?] z) => (int64[1] y) { y = Shape(z) }"
    assert not compare(text, text.replace("(z)", "(x)")).matches


@pytest.mark.parametrize(
    ("body", "passes"),
    [
        ("s = Shape(b)  n = Shape(a)  d = Sub(s, n)  y = Cast<to = 1>(d)", False),
        ("s = Shape(b)  t = Expand(a, s)  y = Relu(t)", False),  # silently, for a size of 1
        ("t = Add(a, b)  s = Shape(t)  y = Reshape(t, s)", True),
        ("y = Concat<axis = 0>(a, b)", True),
    ],
)
def test_a_result_may_not_rely_on_equal_sizes_where_the_original_does_not(body, passes):
    text = f"g (float[N] a, float[N] b) => (float[?] y) {{ {body} }}"
    verdict = check(text, load_rules(["fold"]))
    assert verdict.matches == passes and ("sizes of one name" in verdict.failure) != passes
    assert check(text, load_rules(["fold"]), dict.fromkeys("ab", np.ones(3, "f"))).matches


def test_a_result_may_refuse_a_size_that_the_original_only_broadcasts():
    def with_a_reshape(op):
        head = "g (float[N] a, float[N] b) => (float[?] y)"
        strict = f"{head} {{ s = Shape(a)  t = Reshape(b, s)  y = {op}(a, t) }}"
        return compare(f"{head} {{ y = {op}(a, b) }}", strict)

    assert with_a_reshape("Add").matches
    assert "does not run" in with_a_reshape("Concat<axis = 0>").failure


@pytest.mark.parametrize(
    ("factor", "equivalence", "passes"),
    [
        ("1 / k", "exact", False),
        ("1 / k", "rounding", True),
        ("0.333", "{rtol: 2e-3, atol: 0}", True),
        ("0.33", "{rtol: 2e-3, atol: 0}", False),
    ],
)
def test_the_tolerance_comes_from_the_rules_that_fired(factor, equivalence, passes):
    text = "g (float[256] x) => (float[256] y) <float k = {3}> { y = Div(x, k) }"
    assert check(text, one("Div(x, const k)", f"Mul(x, {factor})", equivalence)).matches == passes


def test_tolerances_add_up_only_to_the_bound():
    body = " ".join(f"v{i + 1} = Abs(v{i})" for i in range(12))
    text = f"g (float[64] v0) => (float[64] v12) {{ {body} }}"
    lax = one("Abs(x)", "Mul(Max(x, Neg(x)), 1.019)", "{rtol: 0.02, atol: 0}")
    verdict = check(text, lax)
    assert not verdict.matches and verdict.bound == 0.05 and "--max-error" in verdict.failure
    verdict = check(text, lax, max_error=0.3)
    assert verdict.matches and verdict.bound == 0.3 and verdict.outputs[0].error.l2 > 0.25


@pytest.mark.slow
@pytest.mark.parametrize("opset", [7, 11, 18, 23])
def test_a_tolerance_is_found_at_every_opset(opset):
    """The error of one rounding grows a hundredfold, beside a scalar and an empty tensor."""
    text = """g (float[N, 64] x, float s, float[2, 0] e) => (float[N, 64] y, float t, float[2, 0] f)
        { u = Add(x, x)  v = Add(u, x)  w = Mul(v, v)  y = Sin(w)  t = Exp(s)  f = Exp(e) }"""
    model, match = parse(text, opset), "Mul(v = Add(Add(x, x), x), v)"
    verdict = check(model, one(match, "Mul(Mul(x, x), 9)"))
    assert verdict.matches and verdict.outputs[0].error.l2 > 1e-6
    assert not check(model, one(match, "Mul(Mul(x, x), 9.5)")).matches


@pytest.mark.slow
def test_roundings_gather_in_a_loop():
    text = """g (float[64] x) => (float[64] y) <int64 n = {80}, float k = {1.007}> {
        y = Loop(n, , x) <body = b (int64 i, bool go, float[64] a) => (bool on, float[64] z)
            { on = Identity(go)  z = Div(a, k) }> }"""
    verdict = check(text, one("Div(x, const k)", "Mul(x, 1 / k)"))
    assert verdict.matches and verdict.outputs[0].error.l2 > 1e-6
    assert not check(
        text, one("Div(x, const k)", "Mul(x, 1.00001 / k)"), {"x": np.linspace(1, 2, 64, dtype="f")}
    ).matches


def test_random_ops_draw_the_same_numbers_in_both_models():
    text = """g (float[64] x) => (float[64] y) <float k = {3}>
        { r = RandomNormalLike(x)  s = Add(r, x)  y = Div(s, k) }"""
    assert check(text, one("Div(x, const k)", "Mul(x, 1 / k)")).matches
    assert not check(text, one("Div(x, const k)", "Mul(x, 1.001 / k)")).matches


def test_a_tie_may_tip_where_it_is_only_near():
    """Random errors of a few roundings never tip this one, but the error of a long sum may."""
    text = """g (float[2] x) => (uint8[2] y) <float k = {1}, float s = {1}>
        { t = Mul(x, k)  y = QuantizeLinear(t, s) }"""

    def shifted(by, x):
        other = text.replace("Mul(x, k)", "Add(x, k)").replace("k = {1}", f"k = {{{by}}}")
        return compare(text, other, {"x": np.float32([x, 200])})

    near = shifted(1e-5, 0.5 - 5e-6)
    assert near.matches and near.outputs[0].error.absolute == 1
    assert not shifted(0.02, 0.49).matches


def test_each_output_is_judged_and_the_first_value_that_diverges_is_found():
    text = """g (float[N, 8] x) => (float[N, 8] y, float[N, 8] z)
        { a = Tanh(x)  b = Sin(a)  c = Neg(b)  y = Exp(c)  z = Abs(a) }"""
    verdict = compare(text, text.replace("Sin", "Cos"))
    assert {each.name: each.matches for each in verdict.outputs} == {"y": False, "z": True}
    assert (verdict.divergence.difference.name, verdict.divergence.new.op_type) == ("b", "Cos")
    assert compare(text, text.replace("Sin", "Cos"), extra=Tolerance(0, 10)).matches
    assert compare(text, text, level="exact").matches


@pytest.mark.slow
def test_past_their_budget_some_inner_values_are_compared(monkeypatch):
    body = " ".join(f"v{i + 1} = Sin(v{i})" for i in range(100))
    text = f"g (float[64] v0) => (float[64] v100) {{ {body} }}"
    monkeypatch.setattr(models, "MAX_INNER_BYTES", 40 * 256)
    verdict = compare(text, text.replace("v50 = Sin", "v50 = Cos"))
    assert 20 <= verdict.inner_values <= 40 and verdict.divergence.difference.name == "v53"


def test_one_changed_weight_is_seen():
    model = onnx.load(EXAMPLES / "net.onnx")
    weights = numpy_helper.to_array(tensor := model.graph.initializer[0]).copy()
    weights.flat[5] += 0.01
    tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
    assert compare(EXAMPLES / "net.onnx", model).divergence.difference.name == "stem"


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("g (float[4] x) => (float[4] z) { z = Relu(x) }", "the outputs differ"),
        ("g (float[4] u) => (float[4] y) { y = Relu(u) }", "the inputs differ"),
        ("g (float[4] x) => (float[?] y) { y = Concat<axis=0>(x, x) }", "became float32[8]"),
        ("g (float[5] x) => (float[5] y) { y = Relu(x) }", "the new model does not run"),
    ],
)
def test_another_interface_is_a_mismatch(other, message):
    verdict = compare("g (float[4] x) => (float[4] y) { y = Relu(x) }", other)
    assert not verdict.matches and message in (verdict.failure or verdict.outputs[0].error.problem)


def test_an_original_that_is_never_a_number_proves_nothing():
    text = "g (float[4] x) => (float[4] y) <float k = {99}> { t = Sub(x, k)  y = Log(t) }"
    with pytest.raises(RewriteError, match="give real ones with --input"):
        check(text, one("Log(x)", "x"))
    assert not check(text, one("Log(x)", "x"), {"x": np.float32([100, 101, 102, 103])}).matches
