import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import rewrite
from rewrite.engine.fuzz import workers
from rewrite.engine.language.load import load_rules
from rewrite.engine.language.rule import Rewrite
from rewrite.engine.ort import plain_session
from rewrite.engine.prove import verdicts
from rewrite.engine.prove.verdicts import by_solver, prove_rules
from tests.rulekit import rule, rules
from tests.support import ROOT

ROUNDING = {"equivalence": "rounding"}
SLICES = "Slice(Slice(any[_] x, const any[1] a, const any[1] b), const any[1] c, const any[1] d)"
RIGHT = [
    ("proved", "Not(Less(int32 a, b))", "GreaterOrEqual(a, b)", {}),
    ("proved", "Sub(float a, Neg(b))", "Add(a, b)", {}),
    ("proved", "Sub(Add(int8 a, b), b)", "a", {"where": "fits(b, a)"}),
    ("proved", SLICES, "Slice(x, a + c, min(b, a + d))", {"where": "min(a, b, c, d) >= 0"}),
    ("proved-real", "Add(Add(float[N] a, any[N] b), any[N] c)", "Add(a, Add(b, c))", ROUNDING),
]
# Each is right but for one thing, which the scope of a proof takes in.
WRONG = {
    "NaN": ("Not(Less(float a, b))", "GreaterOrEqual(a, b)", {}),
    "infinity": ("Mul(float[] x, Sub(x, x))", "Sub(Mul(x, x), Mul(x, x))", {}),
    "signed zero": (
        "Reciprocal(Add(float[] x, (z = 0)))",
        "Reciprocal(x)",
        {"where": "rank(z) == 0"},
    ),
    "rounding": ("Add(Add(float[] a, any[] b), any[] c)", "Add(a, Add(b, c))", {}),
    "overflow": ("Less(Add(int32[] a, any[] c), Add(any[] b, c))", "Less(a, b)", {}),
    "broadcasting": ("Sub(Add(int8 a, b), b)", "a", {}),
    "a long axis": ("Slice(float[_] x, [0], [70000])", "x", {}),
    "an empty axis": ("Reshape(any[_, N] x, [-1, 1])", "Reshape(x, [size(x), 1, 1])", {}),
    "rank 6": ("Transpose(x, perm=p)", "x", {"where": "p[:4] == sorted(p)[:4]"}),
    "a fourth item": ("Max(int32[] x, *xs)", "Max(x, *xs[:3])", {}),
    "an attribute": ("LeakyRelu(float x, alpha=_)", "LeakyRelu(x)", ROUNDING),
    "an optional input": ("Gemm(float a, b, c?)", "MatMul(a, b)", ROUNDING),
    "a division by 0": ("Mul(float[] a, any[] b)", "Div(Mul(Mul(a, b), b), b)", ROUNDING),
    "wide integers": (
        "DequantizeLinear(int32[] x, float[] s)",
        "Cast(Mul(Cast(x, to=double), Cast(s, to=double)), to=float)",
        {},
    ),
}


def one(match, action, keys):
    return rules(rule(match, action, **keys)).rules[0]


def solved(each, seconds=60):
    return next(by_solver([each], seconds=seconds))


@pytest.mark.parametrize(("verdict", "match", "action", "keys"), RIGHT)
def test_a_right_rule_is_proved(verdict, match, action, keys):
    proof = solved(one(match, action, keys))
    assert (proof.verdict, proof.reason) == (verdict, "")


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_rule_is_not(fault):
    proof = solved(one(*WRONG[fault]))
    assert proof.verdict == "unknown"
    assert "may" in proof.reason


def test_the_reals_serve_only_rules_that_promise_rounding():
    match, action, _ = WRONG["rounding"]
    assert solved(one(match, action, {"equivalence": "{rtol: 0.1}"})).verdict == "unknown"


def test_a_corner_that_no_entry_models_narrows_the_scope():
    match = "Slice(Neg(float[_] x), const any[1] a, any[1] b, [0], const any[1] step)"
    action = "Neg(Slice(x, a, b, [0], step))"
    assert "does not model" in solved(one(match, action, {})).reason
    assert solved(one(match, action, {"where": "step > 0"})).verdict == "proved"


def test_the_solver_finds_the_one_wrong_value_and_the_runtime_confirms_it():
    text = "rules:\n" + rule(
        "Equal(Mul(int32[] x, (k = 77)), (c = 1000))", "Less(x, x)", where="rank(k) + rank(c) == 0"
    )
    (proof,) = rewrite.prove(loaded := rewrite.Rules.parse(text))
    assert proof.verdict == "refuted"
    assert int(proof.inputs["x"]) * 77 % 2**32 == 1000
    models = proof.model, rewrite.apply(proof.model, loaded).model
    sessions = (plain_session(each.SerializeToString()) for each in models)
    assert [bool(each.run(None, proof.inputs)[0]) for each in sessions] == [True, False]


def test_a_rule_that_holds_only_over_the_reals_is_refuted():
    cancels = one("Relu(float[N] x)", "Sub(Add(Relu(x), 1e9), 1e9)", ROUNDING)
    assert solved(cancels).verdict == "proved-real"
    assert prove_rules([cancels])[0].verdict == "refuted"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unsound.yaml", "unsound-at-scale.yaml"])
def test_no_wrong_sample_is_proved(name):
    loaded = load_rules([ROOT / "tests/data/rule-samples" / name]).rules
    proofs = prove_rules([each for each in loaded if isinstance(each.action, Rewrite)])
    assert {proof.name: proof.verdict for proof in proofs if proof.verdict != "refuted"} == {}


def spin(_):
    while True:
        pass


def hang(_):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGVTALRM])  # as native code does
    signal.setitimer(signal.ITIMER_PROF, 0.05)
    spin(_)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (spin, "it takes over 0.1 seconds"),
        (hang, "the solver was ended"),
        (lambda _: np.empty(workers.MOST_BYTES + (1 << 30), "B"), "it needs over 4096 MB"),
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), "the solver was ended"),
    ],
)
def test_a_proof_ends_at_its_limits(monkeypatch, fault, reason):
    monkeypatch.setattr(verdicts, "_proof", fault)
    proof = solved(one(*RIGHT[0][1:]), seconds=0.1)
    assert (proof.verdict, proof.reason[: len(reason)]) == ("unknown", reason)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_command(ending):
    program = "from rewrite.cli.main import main; main()"
    words = ["prove", "--rule=concat-chain", "--rule=split-of-concat", "--seconds=900", "--jobs=2"]
    with subprocess.Popen(
        [sys.executable, "-c", program, *words], stderr=subprocess.PIPE
    ) as command:
        children = Path(f"/proc/{command.pid}/task/{command.pid}/children")
        while len(started := children.read_text().split()) < 2:
            assert command.poll() is None
            time.sleep(0.05)
        command.send_signal(ending)
        assert b"Traceback" not in command.communicate(timeout=60)[1]  # workers share the pipe
    if ending == signal.SIGINT:
        assert command.returncode == 130
        assert not any(Path(f"/proc/{pid}").exists() for pid in started)
