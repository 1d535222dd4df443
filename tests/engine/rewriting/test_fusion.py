import pytest

from tests.rulekit import bodies, rule, rules, run
from tests.support import RULE_SAMPLES

SOUND = [RULE_SAMPLES / "sound.yaml"]


def conv(body, outputs="y"):
    declared = ", ".join(f"float[1,1,2,2] {name}" for name in outputs)
    weights = "<float[1,1,1,1] w = {2}>"
    return f"g (float[1,1,2,2] x) => ({declared}) {weights} {{ c = Conv(x, w) {body} }}"


def test_the_longest_tail_becomes_one_function():
    model, report = run(conv("a = Add(x, c) r = Relu(a) y = Tanh(r)"), SOUND)
    assert bodies(model) == ["ConvTail(Conv Add Relu Tanh)"]
    assert report.fired == {"conv-tail": 1}


def test_a_tail_ends_at_a_value_with_another_reader():
    model, _ = run(conv("r = Relu(c) y = Tanh(r) z = Sigmoid(r)", "yz"), SOUND)
    assert bodies(model) == ["ConvTail(Conv Relu)", "Tanh", "Sigmoid"]


def test_equal_bodies_share_a_function():
    model, _ = run(conv("r = Relu(c) d = Conv(r, w) y = Relu(d)"), SOUND)
    assert bodies(model) == ["ConvTail(Conv Relu)"] * 2
    assert len(model.functions) == 1


@pytest.mark.slow
def test_a_tail_of_a_thousand_diamonds_is_one_dispatch():
    steps = " ".join(f"s{i} = Sigmoid(v{i}) v{i + 1} = Mul(v{i}, s{i})" for i in range(1000))
    model, _ = run(conv(f"v0 = Abs(c) {steps} y = Neg(v1000)"), ["fuse"])
    assert [len(function.node) for function in model.functions] == [2003]
    assert len(model.graph.node) == 1


def test_a_fused_node_fuses_again_into_one_flat_body():
    loaded = rules(
        rule("Conv(x, w)", "fuse: Seed", "seed"),
        rule("Relu(rewrite.Seed(*_))", "fuse: _", "grow"),
        rule("Tanh(Any(*_, **_))", "fuse: Last", "last", phase="late"),
    )
    model, _ = run(conv("a = Relu(c) b = Relu(a) y = Tanh(b)"), loaded)
    assert bodies(model) == ["Last(Conv Relu Relu Tanh)"]


def test_lower_rules_see_constants_inside_a_body_and_stay_inside_it():
    loaded = rules(
        rule("Relu(Conv(x, w))", "fuse: F", "fuse"),
        rule("Conv(x, const[1, 1, 1, 1] w)", "Mul(x, w)", "inside", phase="lower"),
        rule("Relu(Relu(x))", "Relu(x)", "across", phase="lower"),
    )
    model, _ = run(conv("a = Relu(c) y = Relu(a)"), loaded)
    assert bodies(model) == ["F(Mul Relu)", "Relu"]


def test_siblings_fuse_into_a_function_with_two_outputs():
    model, _ = run(
        conv("y = Relu(c) z = Tanh(c)", "yz"), rules(rule("a = Relu(v)\nTanh(v)", "fuse: F"))
    )
    assert bodies(model) == ["Conv", "F(Tanh Relu)"]


def test_applying_twice_changes_nothing():
    sets = ["fold", "fuse", "lower"]
    once, _ = run(conv("s = Sigmoid(c) m = Mul(c, s) d = Conv(m, w) y = Relu(d)"), sets)
    twice, report = run(once, sets)
    assert not report.fired
    assert twice == once
