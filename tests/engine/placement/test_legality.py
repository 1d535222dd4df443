import pytest

import rewrite
from tests.engine.placement.kit import device_file, graph, where, written

CONV = "g (float[1,2,8,8] x) => (float[?,?,?,?] y) {{ {} }}"


def misfits(model, rules, **options):
    with pytest.raises(rewrite.CheckFailed, match="cannot go to acc") as failure:
        rewrite.apply(model, rules, require="acc", **options)
    return failure.value.result.placement["misfits"]


def test_nodes_are_listed_by_the_clause_or_attribute_that_fails(tmp_path):
    body = """a = Conv(x, big)  b = Conv<strides = [2, 2]>(a, small)  c = Sin(b)
        d = Conv(c, small)  e = Conv<strides = [3, 3]>(d, small)  y = Sin(e)"""
    model = graph(CONV.format(body), big=(2, 2, 3, 3), small=(2, 2, 1, 1))
    rules = device_file(tmp_path, ("Conv(x, const[_, _, K, _] w)", 1, "where: K < 2"))
    guard, attribute, op = misfits(model, rules)
    assert [each["nodes"] for each in (guard, attribute, op)] == [["a"], ["b", "e"], ["c", "y"]]
    assert "`K < 2`" in guard["cause"] and "K = 3" in guard["details"][0]
    assert guard["where"].endswith("acc.yaml:10:12")
    assert attribute["details"][1].startswith("strides is [3, 3]")
    assert (op["op"], op["cause"]) == ("Sin", "no rule puts Sin on acc")


def test_a_rule_of_several_nodes_gives_its_clause(tmp_path):
    model = graph(CONV.format("a = Conv(x, w)  y = Relu(a)"), w=(2, 2, 3, 3))
    rules = device_file(tmp_path, ("Relu(Conv(x, w))", 1, "where: size(w) < 9"))
    assert [each["op"] for each in misfits(model, rules) if "`size(w) < 9`" in each["cause"]] == [
        "Conv",
        "Relu",
    ]


def test_rules_that_overlap_do_not_cover_a_graph(tmp_path):
    model = graph(CONV.format("a = Neg(x)  b = Abs(a)  y = Sin(b)"))
    rules = device_file(tmp_path, ("Abs(Neg(x))", 1), ("Sin(Abs(x))", 1))
    assert "overlap" in misfits(model, rules)[0]["cause"]


def test_subgraphs_fused_bodies_and_pins_count(tmp_path):
    model = graph("""g (float[2] x, bool c) => (float[2] y) { a = Neg(x)  b = Cos(a)  n = Neg(b)
        y = If(c) <then_branch = t () => (float[2] p) { p = Neg(n) },
                   else_branch = e () => (float[2] q) { q = Sin(n) }> }""")
    fusion = rewrite.Rules.parse("rules: [{name: f, match: Cos(Neg(x)), fuse: Pair}]")
    rules = [fusion, device_file(tmp_path, ("Neg(x) | If(x, **_)", 1))]
    found = misfits(model, rules, pin=written(tmp_path, "pins.yaml", "n: host"))
    assert [each["op"] for each in found] == ["rewrite.Pair", "Neg", "Sin"]
    assert "its body holds Cos" in found[0]["cause"] and "pinned to host" in found[1]["cause"]


def test_all_that_fits_goes_there_whatever_it_costs(tmp_path):
    model = graph(
        "g (float[2] x) => (float[2] y, int64 k) {y = Neg(x) k = Constant<value_int=1>()}"
    )
    rules = device_file(tmp_path, ("Neg(x)", 100))
    assert where(rewrite.apply(model, rules).placement)["y"] == "host"
    assert where(rewrite.apply(model, rules, require="acc").placement)["y"] == "acc"
    with pytest.raises(rewrite.RewriteError, match="require 'npu'; the devices are host, acc"):
        rewrite.apply(model, rules, require="npu")
