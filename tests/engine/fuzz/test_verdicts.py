import onnx
import pytest

from rewrite.engine.fuzz.campaign import Task
from rewrite.engine.fuzz.workers import fuzz_rules
from rewrite.engine.language.load import load_rules
from tests.fuzz_samples import RIGHT, WRONG_AT_SCALE, WRONG_WHEN_SMALL
from tests.rulekit import rule, rules
from tests.support import RULE_SAMPLES


def fuzz(match, action, cases=30, **keys):
    (report,) = fuzz_rules([Task(rules(rule(match, action, **keys)).rules[0], cases)])
    return report


def mostly_slow(samples, every):
    return [
        pytest.param(each, id=each.name, marks=[pytest.mark.slow] * bool(at % every))
        for at, each in enumerate(samples)
    ]


@pytest.mark.parametrize("right", mostly_slow(RIGHT, 4))
def test_right_rules_pass(right):
    (report,) = fuzz_rules([Task(right, cases=8)])
    assert report.verdict == "passed", str(report)


@pytest.mark.parametrize("wrong", mostly_slow(WRONG_AT_SCALE, 8))
def test_rules_that_are_wrong_only_at_scale_are_refuted(wrong):
    (report,) = fuzz_rules([Task(wrong, shrinks=False)])
    assert report.verdict == "refuted"


def test_a_long_axis_is_shrunk_to_where_the_fault_begins():
    (wrong,) = (each for each in WRONG_AT_SCALE if each.name == "argmax-labels-in-a-byte")
    (report,) = fuzz_rules([Task(wrong)])
    assert "257]" in report.counterexample.original or "[257," in report.counterexample.original


@pytest.mark.parametrize(
    "most", ["K <= 259", pytest.param("K * 255 * 255 < 2 ** 24 + 70000", marks=pytest.mark.slow)]
)
def test_a_bound_that_is_one_too_wide_is_refuted(most):
    match = "MatMulInteger(uint8[_, K] a, uint8[K, _] b)"
    in_float = "Cast(MatMul(Cast(a, to=float), Cast(b, to=float)), to=int32)"
    (wrong,) = rules(rule(match, in_float, where=most)).rules
    (report,) = fuzz_rules([Task(wrong, shrinks=False)])
    assert report.verdict == "refuted"


@pytest.mark.parametrize(
    ("match", "result", "verdict"),
    [
        ("Neg(Neg(d = Dropout(float x, const r, true)))", "d", "passed"),
        pytest.param(
            "Dropout(Transpose(float[_, _] x), const r, true)",
            "Transpose(Dropout(x, r, true))",
            "passed",
            marks=pytest.mark.slow,
        ),
        ("Dropout(float x, const r, true)", "x", "refuted"),
        ("Dropout(float x, const r, true)", "Dropout(x, r / 4, true)", "refuted"),
    ],
)
def test_random_results_are_judged_by_their_distribution(match, result, verdict):
    (each,) = rules(rule(match, result)).rules
    (report,) = fuzz_rules([Task(each, cases=12, shrinks=False)])
    assert report.verdict == verdict, str(report)


@pytest.mark.parametrize("wrong", mostly_slow(WRONG_WHEN_SMALL, 9))
def test_wrong_rules_get_a_small_counterexample(wrong):
    (report,) = fuzz_rules([Task(wrong)])
    assert report.verdict == "refuted"
    model = onnx.parser.parse_model(report.counterexample.original)
    onnx.checker.check_model(model, full_check=True)
    shapes = [[d.dim_value for d in v.type.tensor_type.shape.dim] for v in model.graph.input]
    assert max(map(sum, shapes), default=0) <= (110 if "wide" in wrong.name else 8)


def test_a_rule_that_nothing_matches_is_vacuous():
    (report,) = fuzz_rules([Task(load_rules([RULE_SAMPLES / "vacuous.yaml"]).rules[0])])
    assert (report.verdict, report.cases) == ("vacuous", 0)
    assert "rank(x) > 2 and rank(x) < 2" in report.reason


def test_a_seed_gives_one_report():
    tasks = [Task(WRONG_WHEN_SMALL[0], seed=seed, shrinks=False) for seed in (3, 3, 4)]
    first, second, other = fuzz_rules(tasks, jobs=2)
    assert first == second != other


def test_an_output_that_the_rule_has_no_name_for_may_go_unread():
    twice = "best, found = TopK(Neg(Neg(x)), k, **attrs)\nplaces = found"
    assert fuzz("_, places = TopK(float x, const k, **attrs)", twice, 5).verdict == "passed"


def test_another_dtype_refutes():
    assert (
        "was float64 and becomes float32" in fuzz("Neg(double x)", "Cast(Neg(x), to=float)").reason
    )


@pytest.mark.parametrize(
    "guard",
    ["static(x)", "readers(t) > 1", "not static(shape(x))", "size(x) == 0", "opset(x) < 11"],
)
def test_surroundings_vary(guard):
    assert fuzz("Neg(t = Neg(x))", "x", cases=5, where=guard).verdict == "passed"


@pytest.mark.parametrize(
    ("match", "guard"),
    [
        ("Add(x, const c)", "fits(c, x) and not static(x)"),
        ("Add(y = MatMul(_, _), const c)", "fits(c, y) and rank(c) == 2"),
        ("Relu(Pad(x, const p))", "all(p >= 0) and all(p[[0, 1]] == 0) and rank(x) == 4"),
        ("Relu(Concat(*xs, axis=a))", "any(shape(x)[a] == 0 for x in xs)"),
        ("Relu(Add(float x, const float[] c))", "c < -1e30"),
        ("Relu(Conv(float[_, C, _, _] x, w, group=C))", "C > 32 and C % 8 == 0"),
        ("Relu(rewrite.ConvTail(*_))", "true"),
    ],
)
def test_hard_guards_are_solved(match, guard):
    assert fuzz(match, "fuse: F", 10, where=guard, equivalence="rounding").verdict == "passed"


@pytest.mark.parametrize(
    ("match", "reason"),
    [
        ("Neg(acme.Thing(x))", "acme.Thing is an op that cannot be generated"),
        ("Identity(complex64 x)", "no complex64 tensors"),
    ],
)
def test_what_cannot_be_made_is_unsupported(match, reason):
    report = fuzz(match, "fuse: F")
    assert report.verdict == "unsupported"
    assert reason in report.reason


def test_a_result_that_fails_on_empty_tensors_is_refuted():
    report = fuzz(
        "Flatten(float[N, K] x)", "Reshape(x, [-1, K])", cases=200, where="N == 0 or K == 0"
    )
    assert report.verdict == "refuted"
