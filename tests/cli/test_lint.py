from pathlib import Path

import pytest

from rewrite.engine.language.load import BUILT_IN_SETS, load_rules
from rewrite.engine.workbench.lint.unused import unused_names
from tests.rulekit import rule
from tests.support import RULE_SAMPLES


def warnings(desk, *items, sets=""):
    desk.rules(*items)
    return [each["message"] for each in desk.json(f"lint {sets} r.yaml", code=1)["warnings"]]


def test_all_errors_come_at_once_with_their_lines(desk):
    desk.rules(
        rule("Rleu(x)", "x", name="a"),
        rule("Conv(x, w, stride=s)", "x", name="b"),
        rule("Relu(x)", "Relu(y)", name="c"),
        rule("Mul(x, unread)", "x", name="d"),
    )
    Path("s.yml").write_text("rules: [\n")
    outcome = desk.run("lint r.yaml s.yml missing.yaml", code=2)
    for text in ("r.yaml:4:7: ", "      Rleu(x)\n      ^^^^", "'strides'", "r.yaml:16:12: "):
        assert text in outcome.err
    assert "s.yml:" in outcome.err and "missing.yaml" in outcome.err
    assert "warning: 'unread' is never used" in outcome.out and "5 errors" in outcome.out


def test_unused_names(desk):
    found = warnings(desk, rule("Conv(x, w, b?, **attrs)", "ConvTranspose(x, w)", let="{k: 2}"))
    assert [message.split("'")[1] for message in found] == ["b", "attrs", "k"]


def test_a_shadowed_rule(desk):
    general = rule("Neg(Neg(x))", "x", name="general")
    special = rule("Neg(Neg(float x))", "Identity(x)", name="special")
    (message,) = warnings(desk, general, special)
    assert message.startswith("'special' is shadowed: 'general'")
    desk.rules(special, general)
    desk.run("lint r.yaml")


def test_a_rule_for_dynamic_sizes_is_not_shadowed_by_one_for_static_sizes(desk):
    static = rule("Neg(Neg(x))", "x", name="static", where="static(shape(x))")
    desk.rules(static, rule("Neg(Neg(x))", "Identity(x)", name="any"))
    desk.run("lint r.yaml")


def test_ops_that_the_fuzzer_does_not_know(desk):
    desk.rules(rule("rewrite.Any(my.Op(x))", "fuse: _"))
    desk.run("lint r.yaml")
    there, back = rule("my.A(x)", "my.B(x)", name="a"), rule("my.B(x)", "my.A(x)", name="b")
    assert "undo each other" in warnings(desk, there, back)[0]


def test_a_rule_that_a_built_in_one_shadows(desk):
    late = rule("Relu(MaxPool(float x, **_))", "fuse: F", phase="late")
    (message,) = warnings(desk, late, sets="fuse")
    assert "'r' is shadowed: 'fuse-pool'" in message


def test_rules_that_undo_each_other_unless_guards_part_them(desk):
    there = rule("Sub(x, y)", "Add(x, Neg(y))", name="there", where="rank(x) > 1")
    back = ("Add(x, Neg(y))", "Sub(x, y)", "back")
    (message,) = warnings(desk, there, rule(*back))
    assert "'there'" in message and "'back'" in message and "undo each other" in message
    desk.rules(there, rule(*back, where="rank(x) <= 1"))
    desk.run("lint r.yaml")


def test_a_rule_that_grows_the_graph(desk):
    assert "grows the graph for ever" in warnings(desk, rule("Relu(x)", "Relu(Abs(x))"))[0]


def test_no_built_in_rule_has_an_unused_name():
    rules = load_rules(BUILT_IN_SETS).rules
    assert [str(warning) for each in rules for warning in unused_names(each)] == []


def test_an_unknown_device(desk):
    desk.rule("Relu(x)", "place: tpu", cost="1")
    assert "tpu" in desk.run("lint r.yaml", code=2).err


@pytest.mark.parametrize("source", [RULE_SAMPLES / "sound.yaml", "npu.yaml"])
def test_good_files_are_clean(desk, source):
    assert desk.json(f"lint {source}") == {"errors": [], "warnings": []}


def test_misspelt_names_in_onnx_runtimes_domain(desk):
    op, attribute = warnings(
        desk, rule("com.microsoft.QuikGelu(x)", "com.microsoft.QuickGelu(x, alfa=1)")
    )
    assert op.endswith("no op 'QuikGelu'; did you mean 'QuickGelu'?")
    assert attribute == "QuickGelu has no attribute 'alfa'; did you mean 'alpha'?"
