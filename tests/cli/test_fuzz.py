import json
import shlex

import onnx
import pytest

from rewrite.engine.fuzz.mend import search
from tests.support import RULE_SAMPLES, parse, run_cli

SOUND, UNSOUND = RULE_SAMPLES / "sound.yaml", RULE_SAMPLES / "unsound.yaml"
HEADER = '<ir_version: 10, opset_import: ["" : 18, "ai.onnx.ml" : 1]>\n'
SWAPPED = f"""{HEADER} g (float[2, 2] x) => (float[2, 2] y) {{
    t = Transpose<perm = [1, 0]>(x) y = ai.onnx.ml.Binarizer(t) }}"""
RIGHT, WRONG = "Transpose(ai.onnx.ml.Binarizer(x))", "ai.onnx.ml.Binarizer(x)"


@pytest.fixture
def fuzz(capsys, tmp_path):
    def run(text, *options):
        (path := tmp_path / "mine.yaml").write_text(f"version: 1\n{text}")
        outcome = run_cli(capsys, "fuzz", path, "--json", "--cases", 10, *options)
        return outcome.code, outcome.err if outcome.code == 2 else json.loads(outcome.out)["rules"][
            0
        ]

    return run


def ml_rule(result, **examples):
    return (
        "rules:\n- name: ml\n  match: ai.onnx.ml.Binarizer(Transpose(x, perm=[1, 0]))\n"
        f"  rewrite: {result}\n  equivalence: exact\n  examples: {json.dumps(examples)}\n"
    )


def test_json_has_a_verdict_and_a_count(capsys):
    outcome = run_cli(capsys, "fuzz", SOUND, "--rule", "where-not", "--cases", 7, "--json")
    (entry,) = json.loads(outcome.out)["rules"]
    assert (outcome.code, entry["name"], entry["verdict"]) == (0, "where-not", "passed")
    assert entry["cases"] == 7


def test_a_refutation_is_shown_and_replays(capsys):
    first = run_cli(capsys, "fuzz", UNSOUND, "--rule", "transposes-composed-backwards", "--seed", 9)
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
        (["--sizes", "3,many"], "a size is a whole number"),
        (["--dtypes", "half"], "unknown type 'half'"),
        (["--values", "5"], "two finite numbers"),
        (["--values", "nobody=0:1"], "no rule has a value 'nobody'"),
        (["--mend", SOUND], "already uses that file"),
    ],
)
def test_bad_options_exit_2(capsys, options, message):
    outcome = run_cli(capsys, "fuzz", SOUND, *options)
    assert outcome.code == 2
    assert message in outcome.err


def test_steering_is_heeded_and_replayed(capsys):
    words = "--rule", "tiny-addend", "--dtypes", "float", "--values", "x=-1e-9:1e-9", "--sizes", "9"
    first = run_cli(capsys, "fuzz", UNSOUND, *words)
    command = shlex.split(first.out.partition("replay: ")[2].splitlines()[0])
    assert "--sizes=9" in command
    assert run_cli(capsys, *command[1:]) == first


def test_mend_writes_the_rules_that_it_mends_and_names_the_others(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "DEFAULT_CASES", 40)
    (draft := tmp_path / "draft.yaml").write_text(
        "rules:\n- {name: hopeless, match: Not(x), rewrite: x}\n"
        "- {name: right, match: Not(Not(x)), rewrite: x}\n"
        "- {name: times-one, match: 'Mul(float x, 1)', rewrite: x}\n"
    )
    out = tmp_path / "out.yaml"
    outcome = run_cli(capsys, "fuzz", draft, "--cases", 40, "--mend", out, "--json")
    mends = [entry.get("mend", {}).get("mended") for entry in json.loads(outcome.out)["rules"]]
    assert (outcome.code, mends) == (1, [False, None, True])
    again = run_cli(capsys, "fuzz", out, "--cases", 30, "--seed", 77, "--json")
    assert (again.code, [x["name"] for x in json.loads(again.out)["rules"]]) == (0, ["times-one"])


@pytest.mark.parametrize(("result", "verdict"), [(RIGHT, "passed"), (WRONG, "refuted")])
def test_an_op_without_an_entry_needs_a_model_or_an_example(fuzz, tmp_path, result, verdict):
    code, entry = fuzz(ml_rule(result))
    assert (code, entry["verdict"]) == (1, "unsupported")
    onnx.save(parse(SWAPPED), tmp_path / "ml.onnx")
    assert fuzz(ml_rule(result), "--from", tmp_path / "ml.onnx")[1]["verdict"] == verdict
    assert fuzz(ml_rule(result, match=[SWAPPED]))[1]["verdict"] == verdict


def test_examples_must_match_and_must_not(fuzz):
    other = HEADER + "g (float[2, 2] x) => (float[2, 2] y) { y = ai.onnx.ml.Binarizer(x) }"
    assert fuzz(ml_rule(RIGHT, match=[SWAPPED], reject=[other]))[0] == 0
    assert "must reject" in fuzz(ml_rule(RIGHT, reject=[SWAPPED]))[1]["reason"]
    assert "does not fire" in fuzz(ml_rule(RIGHT, match=[other]))[1]["reason"]
    code, message = fuzz(ml_rule(RIGHT, match=["g ("]))
    assert code == 2
    assert "mine.yaml:7" in message


@pytest.mark.parametrize(("emit", "verdict"), [("a, b", "passed"), ("a, a", "refuted")])
def test_instructions_are_run(fuzz, emit, verdict):
    _, entry = fuzz(
        "intrinsics:\n- name: mine\n  operands: float[4] acc, float[4] a, float[4] b\n"
        f"  computes: acc[i] += a[i] * b[i]\n  emit: llvm.fmuladd.v4f32({emit}, acc)\n"
    )
    assert entry["verdict"] == verdict
