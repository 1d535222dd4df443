"""Each rule of the `fold` set on its golden cases, and on what it must leave alone."""

import ast
import re

import numpy as np
import onnx
import pytest

import rewrite
from rewrite.engine.language.load import load_rules
from rewrite.engine.ort import plain_session
from tests.judge import judge
from tests.rulekit import outputs, run
from tests.rules import fold_cases as c
from tests.support import ROOT, ops, parse

SHRINKING = sorted((ROOT / "tests/data/simplify").glob("*.onnxtxt"))
FOLD = load_rules(["fold"])
INPUTS = re.compile(r"(?<=[\w>])\((.*?)\)", re.DOTALL)
LITERAL = re.compile(r"\{.*?\}|\[\[.*?\]\]|\[.*?\]|(?<!\w)-?\d[\d.e]*u?")


def model(text, opset=18):
    """The model that a case of `fold_cases` describes."""
    rng, constants = np.random.default_rng(0), []

    def constant(found):
        if (word := found[0]).startswith("{"):
            data = rng.uniform(0.5, 2, ast.literal_eval(f"[{word[1:-1]}]")).astype(np.float32)
        else:
            dtype = np.uint8 if "u" in word else np.float32 if "." in word else np.int64
            data = np.array(ast.literal_eval(word.rstrip("u")), dtype)
        constants.append(onnx.numpy_helper.from_array(data, f"c{len(constants)}"))
        return constants[-1].name

    inputs, body = text.split(":", 1)
    body = INPUTS.sub(lambda found: LITERAL.sub(constant, found[0]), body)
    made = parse(f"g ({inputs}) => (y) {{ {body} }}", opset)
    made.graph.initializer.extend(constants)
    (y,) = outputs(made)
    dtype = onnx.helper.np_dtype_to_tensor_dtype(y.dtype)
    made.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", dtype, [None] * y.ndim))
    return made


@pytest.mark.parametrize("case", c.CASES, ids=lambda case: case[0])
def test_golden(case):
    name, text, left, *opset = case
    after, report = run(model(text, *opset), FOLD)
    assert report.fired[name]
    assert ops(after) == left.split()
    assert not run(after, FOLD, same=False)[1].fired


@pytest.mark.parametrize("path", SHRINKING, ids=lambda path: path.stem)
def test_a_model_shrinks_to_the_count_on_its_first_line(path, tmp_path):
    after = rewrite.apply(path).model
    onnx.save(after, tmp_path / "out.onnx")
    assert judge(path, tmp_path / "out.onnx") is None
    assert sum(op != "Constant" for op in ops(after)) <= int(path.read_text().split()[3])


def test_every_rule_has_a_doc_and_a_golden_case():
    assert {rule.name for rule in FOLD.rules} == {case[0] for case in c.CASES}
    assert all(rule.doc for rule in FOLD.rules)


LAYER_NORM = f"""{c.TOKENS} m = ReduceMean<axes = [-1]>(x) c = Sub(x, m) p = Pow(c, 2.0)
  v = ReduceMean<axes = [-1]>(p) e = Add(v, 0.01) r = Sqrt(e) n = Div(c, r) g = Mul(n, {{4}})
  b = Add(g, {{4}})"""


@pytest.mark.parametrize(
    ("text", "opset"),
    [
        # ONNX Runtime fuses these by itself, but only while they are whole.
        (f"{LAYER_NORM} o = MatMul(b, {{4, 2}}) y = Add(o, {{2}})", 16),
        (f"{c.TOKENS} {c.CURVE} p = Mul(x, a) h = Mul(p, 0.5) y = MatMul(h, {{4, 2}})", 18),
        # Its Attention refuses what is empty.
        (
            f"""float[1,2,3,4] k, float[1,2,3,4] v: q = Slice(k, [0], [0], [2]) {c.SCORES}
            s = Mul(p, 0.5) {c.WEIGH}""",
            23,
        ),
        # Regrouping two scores and a mask would never end.
        (
            f"""{c.HEADS}, float[S,T] m: {c.SCORES} e = Exp(q) o = MatMul(e, t) h = Mul(o, 0.5)
            a = Add(p, h) s = Add(a, m) {c.WEIGH}""",
            18,
        ),
        (
            f"""{c.IMAGE} n = BatchNormalization(x, {c.STATISTICS})
            {c.CONV.replace("(x", "(n")} y = Relu(c)""",
            18,
        ),
        # An Einsum that would take two nodes, or that may stretch a size of 1.
        (f'{c.HEADS}: y = Einsum<equation = "bhid,bhjd->bhij">(q, k)', 18),
        ('float[2,K] a, float[L,3] b: y = Einsum<equation = "ik,kj->ij">(a, b)', 18),
        ("float[2,2] x, float[2,2] u: y = ScatterND(x, [[1], [0]], u)", 18),
        # A Transpose here would part the product from its DequantizeLinear.
        (
            f"""{c.CUBE} t = Transpose<perm = [0, 2, 1]>(x) q = QuantizeLinear(t, 0.1)
            d = DequantizeLinear(q, 0.1) y = MatMul(d, x)""",
            18,
        ),
        (f"uint8[2,3] x: {c.GRID} t = Transpose(r) y = QuantizeLinear(t, 0.1, 8u)", 18),
    ],
)
def test_left_alone(text, opset):
    assert not run(model(text, opset), FOLD)[1].fired


QUANTIZED = f"""{c.IMAGE} t = Transpose<perm = [0, 2, 3, 1]>(x) q = QuantizeLinear(t, 0.1, 7u)
  d = DequantizeLinear(q, 0.1, 7u) again = QuantizeLinear(d, 0.1, 7u)
  e = DequantizeLinear(again, 0.1, 7u) twin = DequantizeLinear(again, 0.1, 7u)
  m = Max(e, twin) i = Identity(m) b = Transpose<perm = [0, 3, 1, 2]>(i)
  s = QuantizeLinear({{3, 2, 1, 1}}, 0.1) w = DequantizeLinear(s, 0.1) y = Conv(b, w)"""


def test_disabled_ops_are_not_matched_moved_folded_or_merged():
    before, pair = model(QUANTIZED), ("QuantizeLinear", "DequantizeLinear")

    def grid(made):
        return [(n.op_type, *n.input[:1], *n.output) for n in made.graph.node if n.op_type in pair]

    kept, report = run(before, FOLD, disable=pair)
    assert grid(kept) == grid(before) and report.fired["identity"]
    assert ops(run(before, FOLD)[0]) == [*pair, "Max", "DequantizeLinear", "Conv"]


def test_attention_is_not_left_with_no_heads_of_keys():
    text = """float[0,1,1,1] q, float[0,0,1,1] k: u = Unsqueeze(k, [2]) e = Expand(u, [2, 1, 1])
    r = Reshape(e, [0, 1, 1, 1]) y = Attention(q, r, r)"""
    assert not run(model(text, 26), FOLD)[1].fired["attention-shared-heads"]


def test_a_batch_row_of_padding_keeps_its_result():
    before = model(
        f"""{c.HEADS}, float[B,1,1,T] keep: {c.SCORES} h = Sub(1.0, keep) m = Mul(h, -3.4028235e38)
        s = Add(p, m) {c.WEIGH}""",
        23,
    )
    after, _ = run(before, FOLD, same=False)
    assert "Attention" in ops(after)
    rng = np.random.default_rng(0)
    feed = {name: rng.standard_normal((2, 2, 3, 4), np.float32) for name in "qkv"}
    feed["keep"] = np.float32([[1, 1, 0], [0, 0, 0]]).reshape(2, 1, 1, 3)
    (want,), (got,) = (
        plain_session(m.SerializeToString()).run(None, feed) for m in (before, after)
    )
    np.testing.assert_allclose(got, want, atol=1e-6)
    np.testing.assert_allclose(got[1, :, 0], feed["v"][1].mean(axis=1), atol=1e-6)


@pytest.mark.parametrize(("opset", "size", "fires"), [(10, "n", 0), (10, 7, 1), (11, "n", 1)])
def test_no_new_slice_cuts_a_dynamic_size_in_opset_10(opset, size, fires):
    text = f"""g (float[N, {size}] x) => (float[?, ?] y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] end = {{4}}>
        {{a = Slice(x, zero, one, one) b = Slice(x, one, end, one) y = Concat<axis = 1>(a, b)}}"""
    assert rewrite.apply(parse(text, opset=opset)).fired.get("concat-of-slices", 0) == fires


def test_a_computed_size_of_0_still_copies_the_size_in_its_place():
    model = parse("""g (float[4, n] x) => (float[?, ?] y) <int64[1] k = {1}, int64[1] rest = {-1}> {
        s = Shape(x) size = Gather(s, k) target = Concat<axis = 0>(size, rest)
        t = Reshape(x, target) y = Transpose<perm = [0, 1]>(t)}""")
    result = rewrite.apply(model, disable="transpose-nothing").model
    (y,) = plain_session(result.SerializeToString()).run(None, {"x": np.zeros((4, 0), "f")})
    assert y.shape == (4, 0)
