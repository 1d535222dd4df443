"""The sets that are off by default."""

import numpy as np
import pytest

import rewrite
from rewrite.engine.language.load import load_rules
from tests.rulekit import outputs, run
from tests.support import ops, parse

UNROLL = load_rules(["fold", "unroll"])


def loop(body, head='trips, "", x', trips=3, extra=""):
    return f"""g (float[2] x) => (float[2] y)
    <int64 trips = {{{trips}}}, bool go = {{1}}, int64 one = {{1}}, int64 two = {{2}}> {{
      y = Loop({head}) <body = b (int64 i, bool on, float[2] v) => (bool again, float[2] next)
        {extra} {{ {body} }}> }}"""


INNER = """next = Loop(two, go, v)
  <body = c (int64 j, bool up, float[2] w) => (bool more, float[2] z)
  { more = Identity(up)  z = Sin(w) }>"""
BRANCH = """first = Less(i, one)  next = If(first) <
  then_branch = t () => (float[2] a) { a = Mul(v, k) },
  else_branch = e () => (float[2] c) { c = Cos(v) }>"""
BY_DATA = """s = ReduceSum<keepdims = 0>(v)  c = Cast<to = 9>(s)  next = If(c) <
  then_branch = t () => (float[2] a) { a = Mul(v, k) },
  else_branch = e () => (float[2] d) { d = Cos(x) }>"""
OWN, ON = "<float[2] k = {2, 3}>", "again = Identity(on)"


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (loop(f"{ON} next = Sin(v)"), "Sin Sin Sin"),
        (loop("again = Less(i, one) next = Sin(v)", "trips, go, x", 99), "Sin Sin"),
        (loop("again = Less(i, two) next = Sin(v)", '"", go, x'), "Sin Sin Sin"),
        (loop(f"{ON} {INNER}", trips=2), "Sin Sin Sin Sin"),
        (loop(f"{ON} {BRANCH}", extra=OWN), "Mul Cos Cos"),
        (loop(f"{ON} {BY_DATA}", trips=2, extra=OWN), "ReduceSum Cast If ReduceSum Cast If"),
        (
            """g (float[3, 2] x) => (float[3, 2] y) <int64 n = {3}, bool go = {1}> {
              none = SequenceEmpty()
              all = Loop(n, go, none)
              <body = b (int64 i, bool on, seq(float) s) => (bool again, seq(float) t) {
                again = Identity(on)  row = Gather(x, i)  e = Exp(row)  t = SequenceInsert(s, e) }>
              y = ConcatFromSequence<axis = 0, new_axis = 1>(all) }""",
            "Gather Exp Gather Exp Gather Exp Concat Reshape",
        ),
        (
            """g (float[2] start, float[2, 2] x) => (float[2] y, float[2, 2] each) {
              y, each = Scan(start, x) <num_scan_inputs = 1, scan_output_directions = [1],
                body = b (float[2] s, float[2] item) => (float[2] t, float[2] row) {
                  t = Add(s, item)  row = Neg(t) }> }""",
            "Gather Add Neg Gather Add Neg Concat Reshape",
        ),
    ],
    ids=["counted", "ended", "while", "nested", "decided", "branching", "sequence", "scan"],
)
def test_a_loop_of_known_length_is_unrolled_only_when_asked(text, left):
    assert ops(run(text, UNROLL)[0]) == left.split()
    assert {"Loop", "Scan"} & set(ops(run(text, ["fold"])[0]))


@pytest.mark.parametrize(
    "text",
    [
        loop(f"{ON} next = Sin(v)", trips=2**62),
        loop(f"{ON} next = Sin(v)", '"", go, x'),
        loop(
            "s = ReduceSum<keepdims = 0>(v) again = Cast<to = 9>(s) next = Sin(v)", "trips, go, x"
        ),
        loop("again = Less(i, one) next = Sin(v)"),
    ],
    ids=["too long", "endless", "ended by its data", "ended though it has no condition"],
)
def test_other_loops_stay(text):
    done = rewrite.apply(parse(text), ["fold", "unroll"], params={"max_unrolled_nodes": 200})
    assert ops(done.model) == ["Loop"]


def test_a_random_loop_is_no_constant():
    text = loop(f"{ON} r = RandomUniformLike(v) next = Add(v, r)", 'trips, "", k')
    assert ops(
        rewrite.apply(
            parse(text.replace("<int64 trips", "<float[2] k = {1, 2}, int64 trips"))
        ).model
    ) == ["Loop"]


HALVES = """g (float[N, 4] x) => (float[4, N] y) {
  a = Exp(x)  h = Cast<to = 10>(a)  w = Cast<to = 1>(h)  b = Sqrt(w)
  k = Cast<to = 10>(b)  t = Transpose(k)  y = Cast<to = 1>(t) }"""


def test_float16_pairs_are_dropped_only_when_asked():
    before = parse(HALVES)
    assert ops(rewrite.apply(before).model).count("Cast") == 4
    after = rewrite.apply(before, ["fold", "drop-casts"], check=True).model
    assert ops(after) == ["Exp", "Sqrt", "Transpose"]
    np.testing.assert_allclose(outputs(after)[0], outputs(before)[0], rtol=1e-3)
