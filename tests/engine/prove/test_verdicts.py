import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from onnx_ir import DataType

import rewrite
from rewrite.engine.fuzz import workers
from rewrite.engine.language.load import load_rules
from rewrite.engine.language.rule import Rewrite
from rewrite.engine.ort import plain_session
from rewrite.engine.prove import attempt, verdicts
from rewrite.engine.prove.logic import floats
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.verdicts import by_solver, prove_rules
from tests.engine.prove.evaluation import Evaluation
from tests.rulekit import rule, rules
from tests.support import ROOT

ROUNDING = {"equivalence": "rounding"}
SLICES = "Slice(Slice(any[_] x, const any[1] a, const any[1] b), const any[1] c, const any[1] d)"
ALL_JOINED = "Concat(*a, *b, *c, *d, *e, axis=0)"
REQUANTIZED = "QuantizeLinear(DequantizeLinear(int8[] x, const float[] s, const any[] z), s, z)"
RIGHT = [
    ("proved", "Not(Less(int32 a, b))", "GreaterOrEqual(a, b)", {}),
    ("proved", "Sub(float a, Neg(b))", "Add(a, b)", {}),
    ("proved", "Sub(Add(int8 a, b), b)", "a", {"where": "fits(b, a)"}),
    ("proved", SLICES, "Slice(x, a + c, min(b, a + d))", {"where": "min(a, b, c, d) >= 0"}),
    ("proved", "Mean(float x)", "x", {}),
    ("proved", "SequenceAt(SequenceConstruct(a, b), (i = -1))", "b", {}),
    ("proved", REQUANTIZED, "x", {"where": "1e-30 < s < 1e30"}),
    ("proved-real", "Mul(Exp(float[N] a), Exp(any[N] b))", "Exp(Add(a, b))", ROUNDING),
    ("proved-real", "Softmax(Add(float[_, _] x, any[] c))", "Softmax(x)", ROUNDING),
    ("proved-real", "Add(Add(float[N] a, any[N] b), any[N] c)", "Add(a, Add(b, c))", ROUNDING),
]
WRONG_SAMPLES = [
    *sorted((ROOT / "tests/data/rule-samples").glob("unsound*.yaml")),
    ROOT / "tests/engine/fuzz/tempting.yaml",
]
# Each is right but for one thing, which the scope of a proof takes in.
WRONG = {
    "NaN": ("Not(Less(float a, b))", "GreaterOrEqual(a, b)", {}),
    "infinity": ("Mul(float16[] x, Sub(x, x))", "Sub(Mul(x, x), Mul(x, x))", {}),
    "signed zero": (
        "Reciprocal(Add(float[] x, (z = 0)))",
        "Reciprocal(x)",
        {"where": "rank(z) == 0"},
    ),
    "rounding": ("Add(Add(float16[] a, any[] b), any[] c)", "Add(a, Add(b, c))", {}),
    "overflow": ("Less(Add(int32[] a, any[] c), Add(any[] b, c))", "Less(a, b)", {}),
    "broadcasting": ("Sub(Add(int8 a, b), b)", "a", {}),
    "a long axis": ("Slice(float[_] x, [0], [70000])", "x", {}),
    "an empty axis": ("Reshape(any[_, N] x, [-1, 1])", "Reshape(x, [size(x), 1, 1])", {}),
    "rank 6": ("Transpose(x, perm=p)", "x", {"where": "p[:4] == sorted(p)[:4]"}),
    "a fourth item": ("Max(int32[] x, *xs)", "Max(x, *xs[:3])", {}),
    "an attribute": ("LeakyRelu(float x, alpha=_)", "LeakyRelu(x)", ROUNDING),
    "a flag that empties a list": (
        "ReduceMax(int32[_] x, keepdims=1, noop_with_empty_axes=_)",
        "x",
        {},
    ),
    "a power that overflows": (
        "Pow(Transpose(int32[N, N] x), Transpose(int32[N, 1] e))",
        "Transpose(Pow(x, e))",
        {},
    ),
    "an optional input": ("Gemm(float a, b, c?)", "MatMul(a, b)", ROUNDING),
    "a division by 0": ("Mul(float[] a, any[] b)", "Div(Mul(Mul(a, b), b), b)", ROUNDING),
    "a sum that starts from 0": (
        "Reciprocal(ReduceSum(float[1] x))",
        "Reciprocal(x)",
        {},
    ),
    "a mean of two": ("Mean(float x, x)", "x", {}),
    "a subnormal scale": (REQUANTIZED, "x", {"where": "-1e30 < s < 1e30"}),
    "a scale that overflows": (REQUANTIZED, "x", {"where": "1e-30 < s < 1e37"}),
    "the logarithm of a negative": ("Relu(float[] x)", "Relu(Exp(Log(x)))", ROUNDING),
    "a shift along the axis": ("Softmax(Add(float[N] x, any[N] c))", "Softmax(x)", ROUNDING),
    "a stretched sum": (
        "ReduceSum(Pow(float[_] x, (two = 2)))",
        "ReduceSumSquare(x)",
        {"where": "rank(two) == 1", **ROUNDING},
    ),
    "a stretched mean": (
        "ReduceMean(Add(float[_] x, any[_] c))",
        "Add(ReduceMean(x), ReduceMean(Slice(c, [0], [1])))",
        ROUNDING,
    ),
    "two sums written alike": (
        "MatMul(float[N, N] a, a)",
        "MatMul(a, Transpose(a))",
        ROUNDING,
    ),
    "an integer sum that wraps": (
        "MatMul(Cast(uint8[1, K] a, to=float), Cast(uint8[K, 1] b, to=float))",
        "Cast(MatMulInteger(a, b), to=float)",
        {"where": "0 < K <= 33026", **ROUNDING},
    ),
    "pads that are not stated": (
        "Conv(float[_, _, _] x, w, pads=[0, 0], **attrs)",
        "Conv(x, w, strides=attrs['strides'], dilations=attrs['dilations'], group=attrs['group'])",
        ROUNDING,
    ),
    "a place in a sequence": ("SequenceAt(SequenceConstruct(a, *_), const i)", "a", {}),
    "a sequence's order": (
        "SequenceInsert(SequenceConstruct(any[N] a), any[N] b)",
        "SequenceConstruct(b, a)",
        {},
    ),
    "wide integers": (
        "DequantizeLinear(int32[] x, float[] s)",
        "Cast(Mul(Cast(x, to=double), Cast(s, to=double)), to=float)",
        {},
    ),
}
IN_BITS = ("rounding", "infinity", "signed zero")  # z3 takes seconds to find their floats


def one(match, action, keys):
    return rules(rule(match, action, **keys)).rules[0]


def solved(each, seconds=60):
    return next(by_solver([each], seconds=seconds))


@pytest.mark.parametrize(("verdict", "match", "action", "keys"), RIGHT)
def test_a_right_rule_is_proved(verdict, match, action, keys):
    proof = solved(one(match, action, keys))
    assert (proof.verdict, proof.reason) == (verdict, "")


@pytest.mark.parametrize(
    "fault", [pytest.param(x, marks=[pytest.mark.slow] * (x in IN_BITS)) for x in WRONG]
)
def test_a_wrong_rule_is_not(fault):
    proof = solved(one(*WRONG[fault]))
    assert proof.verdict == "unknown"
    assert "may" in proof.reason


def test_a_rule_that_is_wrong_in_an_older_opset_is_refuted():
    each = one("Neg(Neg(Relu(float x)))", "Relu(x) if opset(x) >= 13 else x", {})
    assert prove_rules([each])[0].verdict == "refuted"


def test_a_sum_of_bytes_is_proved_as_far_as_it_cannot_wrap():
    match, action, keys = WRONG["an integer sum that wraps"]
    assert solved(one(match, action, keys | {"where": "0 < K <= 33025"})).verdict == "proved-real"


def test_a_small_integer_comes_back_from_a_scale_wherever_that_is_claimed():
    half = floats.SORTS[DataType.FLOAT16]
    n, scale = floats.from_integer(t.apply("n", low=-255, high=255), half), t.apply("s", (), half)
    _, condition = floats.cancelling(floats.divide(floats.multiply(n, scale), scale))
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)[::13]
    claimed = np.array([x for x in every if Evaluation({"s": lambda x=x: x})(condition)])
    whole = np.arange(-255, 256, dtype=np.float16)[:, None]
    assert len(claimed) > 1000
    assert (np.rint(whole * claimed / claimed) == whole).all()


def test_the_reals_serve_only_rules_that_promise_rounding():
    texts = "ReduceSum(Neg(float[_] x))", "Neg(ReduceSum(x))"
    assert solved(one(*texts, ROUNDING)).verdict == "proved-real"
    assert solved(one(*texts, {"equivalence": "{rtol: 0.1}"})).verdict == "unknown"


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
@pytest.mark.parametrize("file", WRONG_SAMPLES, ids=lambda file: file.stem)
def test_no_wrong_sample_is_proved(file):
    """The reals hide overflow, so there the fuzzer has the last word."""
    loaded = [each for each in load_rules([file]).rules if isinstance(each.action, Rewrite)]
    pairs = zip(loaded, by_solver(loaded), strict=True)
    proofs = prove_rules([each for each, proof in pairs if proof.verdict != "unknown"])
    assert {proof.name: proof.verdict for proof in proofs if proof.verdict != "refuted"} == {}


def spin(*_):
    while True:
        pass


def hang(*_):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGVTALRM])  # as native code does
    signal.setitimer(signal.ITIMER_PROF, 0.05)
    spin()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (spin, "it takes over 0.1 seconds"),
        (hang, "the solver was ended"),
        (lambda *_: np.empty(workers.MOST_BYTES + (1 << 30), "B"), "it needs over 4096 MB"),
        (lambda *_: os.kill(os.getpid(), signal.SIGKILL), "the solver was ended"),
    ],
)
def test_a_proof_ends_at_its_limits(monkeypatch, fault, reason):
    monkeypatch.setattr(verdicts, "_proof", fault)
    proof = solved(one(*RIGHT[0][1:]), seconds=0.1)
    assert (proof.verdict, proof.reason[: len(reason)]) == ("unknown", reason)


def test_a_proof_ends_early_if_its_pace_shows_that_it_is_hopeless(monkeypatch):
    monkeypatch.setattr(attempt, "_TRIAL", 0.001)
    joins = one(
        "Concat(*a, Concat(*b, Concat(*c, axis=0), *d, axis=0), *e, axis=0)", ALL_JOINED, {}
    )
    assert solved(joins, seconds=2).reason == "its cases would take over 2 seconds"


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
