import re

import pytest

from rewrite.engine.graph.editor import Editor
from rewrite.engine.io.files import load_model
from rewrite.engine.language.functions import FUNCTIONS
from rewrite.engine.language.values import Unknown
from rewrite.engine.rewriting.matcher import Matcher
from tests.rulekit import rule, rules
from tests.support import ROOT, parse

GRAPH = """
g (float[N, 3, L] x) => (float[?, ?, ?] y, int64[3] s)
<float[2, 2] m = {1, -2.5, 3, 4}>
{ r = Relu(x) t = Transpose<perm = [2, 0, 1]>(r) s = Shape(t) y = other.Op(r, t, s, m) }
"""


def holds(text):
    (loaded,) = rules(rule("other.Op(r, t, s, m)", "t", where=f"|\n      {text}")).rules
    model = load_model(parse('<ir_version: 10, opset_import: ["" : 18, "other" : 1]>' + GRAPH))
    (match,) = Matcher(Editor(model), loaded).matches(model.graph[-1])
    return match.scope().holds(loaded.guards[0])


def test_the_manual_lists_every_function_with_its_arguments():
    manual = (ROOT / "docs/language.md").read_text(encoding="utf-8")
    section = manual.partition("### Functions")[2].partition("\n## ")[0]
    cells = " ".join(re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE))
    assert sorted(re.findall(r"`(.*?)`", cells)) == sorted(f.usage for f in FUNCTIONS.values())


@pytest.mark.parametrize(
    "text",
    [
        "elements(s) == shape(t) and bytes(m) == 16 and matched() == 1",
        "op(r) == 'Relu' and op(m) == '' and opset(r) == 18",
        "[op(x) for x in inputs(t)] == ['Relu'] and inputs(m) == []",
        "readers(r) == 2 and readers(s) == 2 and readers(m) == 1",
        "broadcast(shape(r), [3, 1]) == shape(r) and broadcast([2, 1], [5]) == [2, 5]",
        "fits([3, 1], r) and not fits([2], r) and not fits([1, 1, 1, 1], r)",
        "reshaping(r, [shape(r)[0], 1, shape(r)[2], 3]) == [0, 1, 0, 3]",
        "reshaping(r, [size(r) // 3, 3]) == [-1, 3]",
        "op(earliest(t, shape(t)[1:])) == '' and axes_of(r, shape(t)[:1]) == [2]",
        "floor(2.5) == 2 and ceil(2.5) == 3 and round(2.5) == 2 and int(m[0, 1]) == -2",
        "log2(8) == 3 and log(exp(0)) == tanh(0) and sign(-4) == -1 and sqrt(9) == 3",
        "all(isfinite(m)) and not any(isnan(m)) and not isfinite(inf)",
        "min(m) == -2.5 and sum(max(m, 0)) == 8 and sum(clip(m, 0, 1)) == 3 and prod(m) == -30",
        "list(sum(m, [0])) == [4, 1.5] and sum(where(m > 0, 1, 0)) == 3",
        "reversed([1, 2]) == [2, 1] and enumerate([7]) == [[0, 7]] and sorted([2, 1]) == [1, 2]",
        "unique([3, 1, 3]) == [3, 1] and index([3, 1, 3], 1) == 1",
        "transpose(m)[0, 1] == 3 and shape(concat([m, m], 1)) == [2, 4]",
        "shape(expand(m, [3, 1, 1])) == [3, 2, 2] and reshape(m, [-1])[2] == 3",
        "cast(m, int8)[0, 1] == -2 and dtype(cast(m, float16)) == float16",
        "lowest(int8) == -128 and highest(float16) == 65504 and roundoff(float) == 2 ** -24",
        "underflows(cast(m, float16), m * 1e-6) and not underflows(cast(m, float16), m * 1e-4)",
        "not underflows(m, m * 1e-6) and not underflows(cast(m, float16), m * 0)",
        "not underflows(cast(m, float16), m * 1e-6, [1, 1])",
        "underflows(cast(m, float16), m * 1e-6, [1, 0])",
        "holds(float, int16) and holds(int16, uint8) and holds(float, bfloat16)",
        "not holds(float, int32) and not holds(uint16, int8) and not holds(bfloat16, float16)",
    ],
)
def test_true(text):
    assert holds(text)


@pytest.mark.parametrize(
    "text",
    [
        "len(reshaping(r, [shape(r)[0], 3 * shape(r)[2]])) == 2",
        "len(axes_of(r, shape(t)[:2])) == 2",
        "size(cast(m, uint8)) == 4",
        "lowest(bool) == 0",
        "operations(t) > 0",
    ],
)
def test_undecided(text):
    with pytest.raises(Unknown):
        holds(text)
