from pathlib import Path

import pytest

from tests.rulekit import rule

EXPLAIN = "explain net.onnx -r r.yaml --rule r"


@pytest.mark.parametrize(
    ("match", "action", "keys", "expected"),
    [
        ("MaxPool(x, kernel_shape=k, pads=p)", "fuse: F", {},
         ["MaxPool 'pool': strides is [2, 2]", "r.yaml:4:7", "mend: add strides=s"]),
        ("Gemm(a, b, **_)", "fuse: F", {}, ["the extra input 'fc.b'", "mend: add an optional"]),
        ("Gemm(a, b, c, transB=0)", "fuse: F", {}, ["transB is 1", "mend: bind it"]),
        ("Gemm(a, b, c, **_)", "fuse: F", {"where": "rank(a) == 3"},
         ["`rank(a) == 3` is false, with rank(a) = 2"]),
        ("Add(a, const b)", "fuse: F", {}, ["2 near misses: not a constant", "is computed by"]),
        ("Relu(double x)", "fuse: F", {}, ["5 near misses: another dtype", "is float"]),
        ("Conv(MaxPool(x, **_), w, **_)", "fuse: F", {},
         ["'pool' is also read by Add 'block1.add'", "would run twice"]),
        ("Relu(x)", "Gelu(x)", {}, ["too old an opset", "mend: pass --opset 20"]),
        ("Sigmoid(MaxPool(x, **_))", "fuse: F", {}, ["ends in Sigmoid, and the model has none"]),
        ("MaxPool(Tanh(x), **_)", "fuse: F", {}, ["this is Relu, not Tanh"]),
    ],
)  # fmt: skip
def test_each_cause_is_named(desk, match, action, keys, expected):
    desk.rule(match, action, **keys)
    out = desk.run(EXPLAIN).out
    assert out.startswith("'r' never fired") and len(out.splitlines()) < 20
    assert all(text in out for text in expected), out


def test_every_obstacle_at_a_node_is_told_at_once(desk):
    desk.rule("Gemm(a, b)", "fuse: F")
    out = desk.run(EXPLAIN).out
    assert "the extra input" in out and "transB is 1" in out


def test_a_rule_that_got_there_first(desk):
    desk.rule("BatchNormalization(*_, **_)", "fuse: F")
    out = desk.run(f"{EXPLAIN} -r fold").out
    assert "6 near misses: another rule got there first" in out
    assert "--disable conv-batchnorm" in out and "the phase fold runs before fuse" in out
    assert "fired 6 times" in desk.run(f"{EXPLAIN} -r fold --disable conv-batchnorm").out


def test_a_rule_that_fires_after_others_had_their_turn_has_no_rival(desk):
    desk.rule("Conv(x, w, b?, **_)", "fuse: F")
    for line in (f"{EXPLAIN} -r fold", "explain net.int8.onnx --rule lower-conv"):
        out = desk.run(line).out
        assert "fired 6 times" in out and "near miss" not in out


def test_far_misses_wait_for_all_and_node_narrows(desk):
    desk.rule("Relu(Add(a, b))", "fuse: F", where="rank(a) == 2")
    out = desk.run(EXPLAIN).out
    assert "2 near misses: a guard" in out and "not Add" not in out
    assert "not Add" in desk.run(f"{EXPLAIN} --all").out
    out = desk.run(f"{EXPLAIN} --node block2.add").out
    assert "block2.relu2" in out and "block1" not in out


@pytest.mark.parametrize("model", ["net.onnx", "net.int8.onnx"])
@pytest.mark.parametrize("node", ["block2.add", "pool", "Gemm"])
def test_a_printed_pattern_matches_where_it_came_from(desk, model, node):
    Path("r.yaml").write_text(desk.run(f"explain {model} --node {node}").out)
    assert desk.json(f"apply {model} -o o.onnx -r r.yaml")["fired"]["my-rule"] >= 1


def test_placement_rules_and_instructions(desk):
    assert "matches 1 time" in desk.run("explain net.onnx -r npu.yaml --rule npu-gemm").out
    out = desk.run("explain net.onnx --rule dot-16x4-u8i8-vnni --isa generic --node fc").out
    assert "serves 0 of 1" in out and "at fc" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give --rule NAME"),
        ("--rule conv-batchnrom", "did you mean 'conv-batchnorm'"),
        ("-r r.yaml --rule fuse-conv", "add -r fuse"),
        ("--node stem.rleu", "did you mean 'stem.relu'"),
        ("-r fold --node stem.norm.none --rule conv-batchnorm", "no node has the name"),
    ],
)
def test_bad_names(desk, arguments, message):
    desk.rules(rule("Relu(x)", "x"))
    assert message in desk.run(f"explain net.onnx {arguments}", code=2).err
