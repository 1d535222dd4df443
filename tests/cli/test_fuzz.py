import json
import shlex

import onnx
import pytest

from tests.support import RULE_SAMPLES, parse, run_cli

SOUND, UNSOUND = RULE_SAMPLES / "sound.yaml", RULE_SAMPLES / "unsound.yaml"
DET = "g (float[2, 2] x) => (float y) { t = Transpose<perm = [1, 0]>(x) y = Det(t) }"


@pytest.fixture
def fuzz(capsys, tmp_path):
    def run(text, *options):
        (path := tmp_path / "mine.yaml").write_text(f"version: 1\n{text}")
        outcome = run_cli(capsys, "fuzz", path, "--json", "--cases", 10, *options)
        return outcome.code, outcome.err if outcome.code == 2 else json.loads(outcome.out)["rules"][
            0
        ]

    return run


def det_rule(result, **examples):
    return (
        "rules:\n- name: det\n  match: Det(Transpose(x, perm=[1, 0]))\n"
        f"  rewrite: {result}\n  equivalence: rounding\n  examples: {json.dumps(examples)}\n"
    )


def test_json_has_a_verdict_and_a_count(capsys):
    outcome = run_cli(capsys, "fuzz", SOUND, "--rule", "where-not", "--cases", 7, "--json")
    (entry,) = json.loads(outcome.out)["rules"]
    assert (outcome.code, entry["name"], entry["verdict"]) == (0, "where-not", "passed")
    assert entry["cases"] == 7


def test_a_refutation_is_shown_and_replays(capsys):
    first = run_cli(capsys, "fuzz", UNSOUND, "--rule", "tiny-addend", "--seed", 9)
    assert first.code == 1
    for part in ("original:", "rewritten:", "inputs:", "original gives:", "rewritten gives:"):
        assert part in first.out
    command = shlex.split(first.out.partition("replay: ")[2].splitlines()[0])
    assert run_cli(capsys, *command[1:]) == first


def test_shards_share_the_rules_out(capsys):
    def names(shard):
        outcome = run_cli(capsys, "fuzz", SOUND, "--cases", 1, "--shard", shard, "--json")
        return [entry["name"] for entry in json.loads(outcome.out)["rules"]]

    shares = names("1/2") + names("2/2")
    assert len(shares) == len(set(shares)) == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--shard", "3/2"], "K from 1 to N"),
        (["--rule", "where-nut"], "did you mean 'where-not'"),
        (["--from", "missing.onnx"], "missing.onnx"),
        (["--cases", "0"], "--cases"),
    ],
)
def test_bad_options_exit_2(capsys, options, message):
    outcome = run_cli(capsys, "fuzz", SOUND, *options)
    assert outcome.code == 2
    assert message in outcome.err


@pytest.mark.parametrize(("result", "verdict"), [("Det(x)", "passed"), ("Neg(Det(x))", "refuted")])
def test_an_op_outside_the_table_needs_a_model_or_an_example(fuzz, tmp_path, result, verdict):
    code, entry = fuzz(det_rule(result))
    assert (code, entry["verdict"]) == (1, "unsupported")
    onnx.save(parse(DET), tmp_path / "det.onnx")
    assert fuzz(det_rule(result), "--from", tmp_path / "det.onnx")[1]["verdict"] == verdict
    assert fuzz(det_rule(result, match=[DET]))[1]["verdict"] == verdict


def test_examples_must_match_and_must_not(fuzz):
    other = "g (float[2, 2] x) => (float y) { y = Det(x) }"
    assert fuzz(det_rule("Det(x)", match=[DET], reject=[other]))[0] == 0
    assert "must reject" in fuzz(det_rule("Det(x)", reject=[DET]))[1]["reason"]
    assert "does not fire" in fuzz(det_rule("Det(x)", match=[other]))[1]["reason"]
    code, message = fuzz(det_rule("Det(x)", match=["g ("]))
    assert code == 2
    assert "mine.yaml:7" in message


@pytest.mark.parametrize(("emit", "verdict"), [("a, b", "passed"), ("a, a", "refuted")])
def test_instructions_are_run(fuzz, emit, verdict):
    _, entry = fuzz(
        "intrinsics:\n- name: mine\n  operands: float[4] acc, float[4] a, float[4] b\n"
        f"  computes: acc[i] += a[i] * b[i]\n  emit: llvm.fmuladd.v4f32({emit}, acc)\n"
    )
    assert entry["verdict"] == verdict
