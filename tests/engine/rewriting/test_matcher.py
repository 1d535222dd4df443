import pytest

from rewrite.engine.graph.editor import Editor
from rewrite.engine.io.files import load_model
from rewrite.engine.rewriting.matcher import Matcher
from rewrite.engine.rewriting.miss import Cause
from tests.rulekit import rule, rules
from tests.support import parse

HEADER = """
ops:
  Unary: [Relu, Neg]
patterns:
  tail(a): a | Unary(tail(a))
  scaled(a): Mul(a, const k)
"""
CONSTANTS = """<
  float one = {1}, float[3] ones = {1, 1, 1}, float root = {1.4142135}, float two = {2},
  float[1,2,1,1] w = {1, 2}, float[1] b = {3}, int64[1] last = {-1}, int64[2] flat = {0, -1}>"""


def matches(pattern, body, opset=18, lenient=False):
    text = f"g (float[N,2,3,3] x, float[N,2,3,3] u, int32[3] i) => (y) {CONSTANTS} {{ {body} }}"
    model = load_model(parse(text.replace("=> (y)", "=> (float[?] y)"), opset))
    (loaded,) = rules(rule(pattern, "fuse: F"), header=HEADER).rules
    return Matcher(Editor(model), loaded, lenient).matches(model.graph[-1])


FITS = [
    ("Mul(const c, a)", "y = Mul(x, one)"),
    ("Mul(a, 1)", "y = Mul(ones, x)"),
    ("Div(a, near(1.41421))", "y = Div(x, root)"),
    ("Div(a, near(1.4142135623))", "y = Div(x, root)"),
    ("Add(a, c)", "y = Add(x, x)"),
    ("Add(a, a)", "y = Add(x, x)"),
    ("Add(floating[N, 2, ...] a, float[N, *rest] c)", "y = Add(x, u)"),
    ("Mul(a, const any[] c)", "y = Mul(x, two)"),
    ("Neg(integer)", "y = Neg(i)"),
    ("Conv(a, const k, const c?)", "y = Conv(x, w)"),
    ("Conv(a, k, c?)", "y = Conv<dilations = [1, 1], kernel_shape = [1, 1]>(x, w, b)"),
    ("Conv(a, k, strides=[1, 1], pads=[0, ...], group=1)", "y = Conv(x, w)"),
    ("Conv(a, k, **attrs)", "y = Conv<strides = [2, 2]>(x, w)"),
    ("Transpose(a, perm=[3, 2, 1, 0])", "y = Transpose(x)"),
    ("Softmax(a)", "y = Softmax<axis = 3>(x)"),
    ("Softmax(a, axis=1)", "y = Softmax<axis = -3>(x)"),
    ("LeakyRelu(a, alpha=0.1 | 0.2)", "y = LeakyRelu<alpha = 0.2>(x)"),
    ("Cast(a, to=float)", "y = Cast<to = 1>(i)"),
    ("Reshape(a, [0, -1])", "y = Reshape(x, flat)"),
    ("Clip(a, none, high)", 'y = Clip(x, "", one)'),
    ("Sum(*_, Relu(a), *_)", "r = Relu(x) y = Sum(u, u, u, u, r, u)"),
    ("Any(*xs, **_)", "y = Softmax<axis = 1>(x)"),
    ("Relu(a) | Neg(a)", "y = Neg(x)"),
    ("Relu(c = Neg(a))", "n = Neg(x) y = Relu(n)"),
    ("c = Neg(a)\nMul(c, Sigmoid(c))", "n = Neg(x) s = Sigmoid(n) y = Mul(s, n)"),
    ("scaled(scaled(a))", "m = Mul(x, one) y = Mul(m, two)"),
    (
        "p, q = Split(a, axis=1)\nSub(q, p)",
        "p, q = Split<axis = 1, num_outputs = 2>(x) y = Sub(q, p)",
    ),
    (
        "*ps = Split(a, axis=k)\nConcat(*ps, axis=k)",
        "p, q = Split<axis = 1, num_outputs = 2>(x) y = Concat<axis = 1>(p, q)",
    ),
    ("n = Neg(a)\nRelu(a)", "n = Neg(x) y = Relu(x)"),
]

MISSES = [
    ("Sub(const c, a)", "y = Sub(x, one)", Cause.CONSTANT),
    ("Mul(a, 1)", "y = Mul(x, two)", Cause.LITERAL),
    ("Div(a, 1.41421)", "y = Div(x, root)", Cause.LITERAL),
    ("Div(a, near(1.41422))", "y = Div(x, root)", Cause.LITERAL),
    ("Add(a, a)", "y = Add(x, u)", Cause.CONFLICT),
    ("Neg(floating a)", "y = Neg(i)", Cause.DTYPE),
    ("Neg(float[1, ...] a)", "y = Neg(x)", Cause.SHAPE),
    ("Neg(float[N, N, ...] a)", "y = Neg(x)", Cause.SHAPE),
    ("Conv(a, k)", "y = Conv(x, w, b)", Cause.INPUTS),
    ("Conv(a, k, c)", "y = Conv(x, w)", Cause.INPUTS),
    ("Clip(a, none, high)", "y = Clip(x, one, two)", Cause.INPUTS),
    ("Conv(a, k)", "y = Conv<strides = [2, 2]>(x, w)", Cause.UNMENTIONED),
    ("Softmax(a, axis=1)", "y = Softmax(x)", Cause.ATTRIBUTE),
    ("Relu(Neg(a))", "n = Abs(x) y = Relu(n)", Cause.OP),
    (
        "Neg(Split(a, axis=1))",
        "p, q = Split<axis = 1, num_outputs = 2>(x) y = Neg(p)",
        Cause.OUTPUTS,
    ),
    (
        "*ps = Split(a, axis=k)\nConcat(*ps, axis=k)",
        "p, q = Split<axis = 1, num_outputs = 2>(x) y = Concat<axis = 1>(p, p)",
        Cause.CONFLICT,
    ),
]


@pytest.mark.parametrize(("pattern", "body"), FITS)
def test_fits(pattern, body):
    assert matches(pattern, body)


@pytest.mark.parametrize(("pattern", "body", "cause"), MISSES)
def test_misses_and_says_why(pattern, body, cause):
    assert not matches(pattern, body)
    assert [miss.cause for miss in matches(pattern, body, lenient=True)[0].misses] == [cause]


@pytest.mark.parametrize(
    ("pattern", "body", "opset", "fits"),
    [
        ("ReduceMean(a, [-1])", "y = ReduceMean<axes = [-1]>(x)", 11, True),
        ("ReduceMean(a)", "y = ReduceMean<axes = [-1]>(x)", 11, False),
        ("Clip(a, 0, 6)", "y = Clip<min = 0.0, max = 6.0>(x)", 7, True),
        ("Slice(a, [0], [1], [1])", "y = Slice<starts = [0], ends = [1], axes = [1]>(x)", 9, True),
        ("Softmax(a, axis=_)", "y = Softmax<axis = 3>(x)", 11, True),
        ("Softmax(a, axis=_)", "y = Softmax(x)", 11, False),
        (
            "BatchNormalization(a, *_, **_)",
            "y = BatchNormalization<spatial = 0>(x, b, b, b, b)",
            7,
            False,
        ),
    ],
)
def test_older_opsets_are_seen_in_todays_form(pattern, body, opset, fits):
    assert bool(matches(pattern, body, opset)) == fits


def test_the_longest_match_comes_first():
    body = "a = Neg(x) c = Relu(a) d = Neg(c) y = Relu(d)"
    assert [len(match.nodes) for match in matches("tail(Neg(v))", body)] == [4, 2]
