import pytest

from rewrite.engine.graph.editor import Editor
from rewrite.engine.io.files import load_model
from rewrite.engine.language.load import load_rules
from rewrite.engine.rewriting.index import RuleIndex, anchored
from rewrite.engine.rewriting.matcher import Matcher
from rewrite.engine.rewriting.prechecks import MAX_WIDTH
from rewrite.engine.rewriting.view import op_of
from tests.engine.rewriting.test_matcher import CONSTANTS, FITS, HEADER
from tests.rulekit import rule, rules
from tests.support import HAZARDS, ROOT, parse


def verdicts(pattern, body, opset=18):
    """Whether the pattern matches at the last node, and whether the index offers it there."""
    text = f"g (float[N,2,3,3] x, float[N,2,3,3] u, int32[3] i) => (float[?] y) {CONSTANTS}"
    model = load_model(parse(f"{text} {{ {body} }}", opset))
    (loaded,) = rules(rule(pattern, "fuse: F"), header=HEADER).rules
    matches = Matcher(Editor(model), loaded).matches(model.graph[-1])
    index = RuleIndex([loaded], set(map(op_of, model.graph)))
    return bool(matches), bool(list(index.candidates(model.graph[-1])))


@pytest.mark.parametrize(
    "case",
    [
        *FITS,
        ("Clip(a, 0, 6)", "y = Clip<min = 0.0, max = 6.0>(x)", 10),
        ("Unsqueeze(a, [0])", "y = Unsqueeze<axes = [0]>(x)", 11),
        ("Softmax(a, axis=-1)", "y = Softmax<axis = 3>(x)"),
        ("LeakyRelu(a, alpha=0.01)", "y = LeakyRelu(x)"),
        ("Transpose(a, perm=[3, 2, 1, 0])", "y = Transpose(x)"),
        ("Conv(a, k, group=1, strides=[1, 1])", "y = Conv(x, w)"),
        ("Neg(any[..., 3] a)", "y = Neg(x)"),
        ("Neg(Mul(a, 2) | Add(a, 1))", "t = Add(one, x) y = Neg(t)"),
        ("Mul(a, 0.1)", "h = Constant<value = float16[1] {11878}>() y = Mul(h, h)"),
        ("Concat(Neg(a), *_, axis=0)", f"t = Neg(x) y = Concat<axis = 0>(t{', x' * MAX_WIDTH})"),
    ],
)
def test_what_matches_is_offered(case):
    assert verdicts(*case) == (True, True)


@pytest.mark.parametrize(
    "case",
    [
        ("Neg(Relu(Neg(a)))", "t = Relu(x) y = Neg(t)"),
        ("Mul(a, const c)", "y = Mul(x, u)"),
        ("Neg(Mul(a, 3) | Add(a, 4))", "t = Mul(x, two) y = Neg(t)"),
        ("Reshape(a, [0, 7])", "y = Reshape(x, flat)"),
        ("Neg(int8 a)", "y = Neg(x)"),
        ("Relu(Conv(a, const[7, ...] k))", "t = Conv(x, w) y = Relu(t)"),
        ("Conv(a, k, group=7)", "y = Conv(x, w)"),
        ("LeakyRelu(a, alpha=0.3)", "y = LeakyRelu<alpha = 0.2>(x)"),
    ],
)
def test_what_shows_the_wrong_signs_is_not_tried(case):
    assert verdicts(*case) == (False, False)


def test_a_recursion_is_tried_only_where_it_leads_back_to_its_anchor():
    body = "a = Neg(x) b = Softmax(a) c = Neg(b) d = Add(a, c) e = Transpose(d) y = Neg(e)"
    nodes = list(load_model(parse(f"g (float[2,2] x) => (float[2,2] y) {{ {body} }}")).graph)
    (fusion,) = (each for each in load_rules(["fuse"]).rules if each.name == "fuse-normalise")
    assert [node.outputs[0].name for node in anchored(fusion, nodes)] == ["b", "c", "d"]


def test_no_match_of_a_built_in_rule_is_withheld():
    built_in, found = load_rules(["fold", "fuse", "lower"]).rules, 0
    for path in [*HAZARDS, *(ROOT / "examples").glob("*.onnx")]:
        editor = Editor(load_model(path))
        nodes = list(editor.nodes())
        index = RuleIndex(built_in, set(map(op_of, nodes)))
        offered = {node: set(index.candidates(node)) for node in nodes}
        for number, each in enumerate(built_in):
            matcher = Matcher(editor, each)
            matched = [node for node in nodes if matcher.matches(node)]
            assert all(number in offered[node] for node in matched), (path.name, each.name)
            assert set(anchored(each, nodes)).issuperset(matched), (path.name, each.name)
            found += len(matched)
    assert found > 100
