import pytest

from rewrite.engine.graph.editor import Editor
from rewrite.engine.io.files import load_model
from rewrite.engine.language.values import Unknown
from rewrite.engine.rewriting.matcher import Matcher
from rewrite.grammar.errors import RewriteError
from tests.rulekit import rule, rules
from tests.support import parse

GRAPH = """
g (float[N, 3, ?, ?] x) => (float[?, ?, ?, ?] y)
<float c = {0.1}, float[3] v = {1, -2, 4}, uint8 z = {200}, int64[2] big = {9223372036854775807, 1}>
{ y = other.Op<alpha = 0.2, perm = [1, 0], mode = "edge">(x, c, v, z, big) }
"""
MATCH = "other.Op(x, const c, const v, const z, const big, b?, alpha=alpha, **attrs)"


def holds(text):
    (loaded,) = rules(rule(MATCH, "x", where=f"|\n      {text}")).rules
    model = load_model(parse('<ir_version: 10, opset_import: ["" : 18, "other" : 1]>' + GRAPH))
    (match,) = Matcher(Editor(model), loaded).matches(model.graph[0])
    return match.scope().holds(loaded.guards[0])


@pytest.mark.parametrize(
    "text",
    [
        "1 + 2 * 3 == 7 and -2 ** 2 == -4 and 7 // 2 == 3 and 1 / 2 == 0.5 and -1 % 4 == 3",
        "0 <= 1 < 2 and not 2 < 1 and 3 not in [1, 2] and 2 in (1, 2)",
        "[1] + [2] == [1, 2] and [0] * 2 == [0, 0] and [1, 2, 3][::-1][0] == 3",
        "[a * b for a, b in zip([1, 2], [3, 4]) if a > 1] == [8]",
        "all(i < 3 for i in range(3)) and argsort([2, 0, 1]) == [1, 2, 0]",
        "c == 0.1 and c - 0.1 == 0 and alpha == 0.2 and not c > 0.1",
        "z + 100 == 300 and z - 255 < 0",
        "all(abs(v) >= 1) and any(v < 0) and max(v) == 4 and sum(v) == 3 and v[-1] == 4",
        "all(-2 <= v <= 4) and list(v) == [1, -2, 4] and len(v) == 3",
        "shape(along(v, 1, 3)) == [1, 3, 1] and bytes(v) == 12 and v @ v == 21",
        "dtype(x) == float and dtype(z) == 'uint8' and dtype(x) in floating and dtype(v / 2) == 1",
        "rank(x) == 4 and shape(x)[1] == 3 and shape(x)[0] == shape(x)[0]",
        "shape(x)[0] * 2 == shape(x)[0] + shape(x)[0] and shape(x) != [1]",
        "shape(x)[0] == 1 or rank(x) == 4",
        "not (shape(x)[0] == 1 and rank(x) == 5)",
        "not static(shape(x)) and not same(shape(x)[2], shape(x)[3]) and not known(x > 0)",
        "not present(b) and b == none and default(b, 5) == 5",
        "attrs['perm'] == [1, 0] and 'mode' in attrs and attrs['mode'] == 'edge'",
        "round_up(33, 32) == 64 and ceil_div(5, 2) == 3 and highest(int8) == 127",
    ],
)
def test_true(text):
    assert holds(text)


@pytest.mark.parametrize(
    "text",
    [
        "shape(x)[0] == 1",
        "not shape(x)[0] == 1",
        "shape(x)[0] != 1",
        "shape(x)[2] == shape(x)[3]",
        "not size(x) > 10",
        "1 not in shape(x)",
        "not all(d == 3 for d in shape(x))",
        "not x == 0",
        "v == 1",
        "b + 1 == 1",
        "shape(x)[7] == 1",
        "1 / 0 == 1",
        "big[0:1] + 1 < 0",
        "len(range(10 ** 12)) > 0",
        "10 ** 10 ** 10 > 0",
        "len([0] * 10 ** 10) > 0",
        "size(expand(c, [10 ** 6, 10 ** 6])) > 0",
    ],
)
def test_undecided(text):
    with pytest.raises(Unknown):
        holds(text)


@pytest.mark.parametrize("text", ["'a' + 1 == 2", "shape(x)", "dtype(x) == 'flot'", "len(3) == 1"])
def test_ill_typed(text):
    with pytest.raises(RewriteError, match=r"rules.yaml:\d+:\d+: cannot compute"):
        holds(text)
