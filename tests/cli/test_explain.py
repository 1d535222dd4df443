from pathlib import Path

import pytest

from tests.rulekit import rule

EXPLAIN = "explain net.onnx -r r.yaml --rule r"


def test_far_misses_wait_for_all_and_node_narrows(desk):
    desk.rule("Relu(Add(a, b))", "fuse: F", where="rank(a) == 2")
    out = desk.run(EXPLAIN).out
    assert out.startswith("'r' never fired") and "r.yaml:6:12" in out and "mend: " in out
    assert "2 near misses: a guard" in out and "not Add" not in out
    assert "not Add" in desk.run(f"{EXPLAIN} --all").out
    assert "block1" not in desk.run(f"{EXPLAIN} --node block2.add").out


def test_a_built_in_rule_needs_no_rule_set(desk):
    out = desk.run("explain net.int8.onnx --rule lower-conv").out
    assert "fired 6 times" in out and "near miss" not in out


def test_a_printed_pattern_is_a_rule_file(desk):
    Path("r.yaml").write_text(desk.run("explain net.onnx --node pool").out)
    assert desk.json("apply net.onnx -o o.onnx -r r.yaml")["fired"] == {"my-rule": 1}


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
