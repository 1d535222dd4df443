import pytest

from rewrite.engine.io.files import load_model
from rewrite.engine.language.load import load_rules
from rewrite.engine.language.rule import RuleSet
from rewrite.engine.pipeline import Options
from rewrite.engine.workbench.explain.explanation import explain
from tests.rulekit import rule, rules
from tests.support import EXAMPLES


def explained(text, *sets, node=None, disable=()):
    (mine,) = rules(text).rules
    loaded = RuleSet((*load_rules(sets).rules, mine))
    return explain(load_model(EXAMPLES / "net.onnx"), loaded, Options(disable), mine, node)


def words(groups):
    told = (f"{o.node}: {o.reason}" for group in groups for o in group.obstacles)
    return "\n".join(
        [*(f"{len(g.obstacles)} {g.cause} at {g.span}: {g.mend}" for g in groups), *told]
    )


@pytest.mark.parametrize(
    ("match", "action", "keys", "expected"),
    [
        ("MaxPool(x, kernel_shape=k, pads=p)", "fuse: F", {},
         ["MaxPool 'pool': strides is [2, 2]", "add strides=s"]),
        ("Gemm(a, b)", "fuse: F", {},
         ["the extra input 'fc.b'", "add an optional", "transB is 1"]),
        ("Gemm(a, b, c, transB=0)", "fuse: F", {}, ["transB is 1", "bind it"]),
        ("Gemm(a, b, c, **_)", "fuse: F", {"where": "rank(a) == 3"},
         ["`rank(a) == 3` is false, with rank(a) = 2"]),
        ("Add(a, const b)", "fuse: F", {}, ["2 not a constant", "is computed by"]),
        ("Relu(double x)", "fuse: F", {}, ["5 another dtype", "is float"]),
        ("Conv(MaxPool(x, **_), w, **_)", "fuse: F", {},
         ["'pool' is also read by Add 'block1.add'", "would run twice"]),
        ("Relu(x)", "Gelu(x)", {}, ["too old an opset", "pass --opset 20"]),
        ("Relu(x)", "Abs(x)", {"where": "opset(x) >= 22"}, ["pass --opset 22"]),
        ("Sigmoid(MaxPool(x, **_))", "fuse: F", {}, ["ends in Sigmoid, and the model has none"]),
        ("MaxPool(Tanh(x), **_)", "fuse: F", {}, ["this is Relu, not Tanh"]),
    ],
)  # fmt: skip
def test_each_cause_is_named(match, action, keys, expected):
    found = explained(rule(match, action, **keys))
    told = found.note or words(found.near)
    assert not found.fired and all(text in told for text in expected), told


def test_a_rule_that_got_there_first():
    mine = rule("BatchNormalization(*_, **_)", "fuse: F")
    told = words(explained(mine, "fold").near)
    assert "6 another rule got there first" in told
    assert "--disable conv-batchnorm" in told and "the phase fold runs before fuse" in told
    assert len(explained(mine, "fold", disable=["conv-batchnorm"]).fired) == 6


def test_a_rule_that_fires_after_others_had_their_turn_has_no_rival():
    found = explained(rule("Conv(x, w, b?, **_)", "fuse: F"), "fold")
    assert len(found.fired) == 6 and not found.near


def test_misses_with_other_ops_are_far_and_a_node_narrows():
    mine = rule("Relu(Add(a, b))", "fuse: F", where="rank(a) == 2")
    found = explained(mine)
    assert "2 a guard" in words(found.near) and "not Add" not in words(found.near)
    assert "not Add" in words(found.far)
    told = words(explained(mine, node="block2.add").near)
    assert "block2.relu2" in told and "block1" not in told
