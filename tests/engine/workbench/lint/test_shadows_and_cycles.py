from rewrite.engine.language.load import load_rules
from rewrite.engine.workbench.lint.shadows_and_cycles import shadows_and_cycles
from tests.rulekit import rule, rules


def warnings(*items, sets=()):
    mine, cycles = rules(*items).rules, set()
    everything = [*load_rules(sets).rules, *mine]
    return [w.message for each in mine for w in shadows_and_cycles(each, everything, cycles)]


def test_a_shadowed_rule():
    general = rule("Neg(Neg(x))", "x", name="general")
    special = rule("Neg(Neg(float x))", "Identity(x)", name="special")
    (message,) = warnings(general, special)
    assert message.startswith("'special' is shadowed: 'general'")
    assert not warnings(special, general)


def test_a_rule_for_dynamic_sizes_is_not_shadowed_by_one_for_static_sizes():
    static = rule("Neg(Neg(x))", "x", name="static", where="static(shape(x))")
    assert not warnings(static, rule("Neg(Neg(x))", "Identity(x)", name="any"))


def test_ops_that_the_fuzzer_does_not_know():
    assert not warnings(rule("rewrite.Any(my.Op(x))", "fuse: _"))
    there, back = rule("my.A(x)", "my.B(x)", name="a"), rule("my.B(x)", "my.A(x)", name="b")
    assert "undo each other" in warnings(there, back)[0]


def test_a_rule_that_a_built_in_one_shadows():
    late = rule("Relu(MaxPool(float x, **_))", "fuse: F", phase="late")
    (message,) = warnings(late, sets=["fuse"])
    assert "'r' is shadowed: 'fuse-pool'" in message


def test_rules_that_undo_each_other_unless_guards_part_them():
    there = rule("Sub(x, y)", "Add(x, Neg(y))", name="there", where="rank(x) > 1")
    back = ("Add(x, Neg(y))", "Sub(x, y)", "back")
    (message,) = warnings(there, rule(*back))
    assert "'there'" in message and "'back'" in message and "undo each other" in message
    assert not warnings(there, rule(*back, where="rank(x) <= 1"))


def test_a_rule_that_grows_the_graph():
    assert "grows the graph for ever" in warnings(rule("Relu(x)", "Relu(Abs(x))"))[0]
