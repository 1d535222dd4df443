"""Outputs, readers, names and conditions: where each rule fires, and the fuzzer's verdict."""

from pathlib import Path

import pytest

import rewrite
from rewrite.engine.fuzz.campaign import Task, fuzz_rule
from rewrite.engine.language.load import load_rules
from rewrite.grammar.errors import RewriteError
from tests.rulekit import rule, rules, run
from tests.support import ops, parse, run_cli

SPLIT = """g (float[6, 2] x) => (float[1, 2] a, float[2, 2] n, float[3, 2] c)
    <int64[3] s = {1, 2, 3}> { t = Neg(x) a, b, c = Split(t, s) n = Neg(b) }"""
DROPOUT = "g (float[2] x) => (float[2] y{}) {{ t, m = Dropout(x) y = Neg(t) }}"
PRODUCTS = """g (float[3, 2] x) => (float[3, 1] a, float[3, 2] b, float[3, 1] c{})
    <float[2, 1] u = {{1, 2}}, float[2, 2] v = {{3, 4, 5, 6}}, float[2, 1] w = {{7, 8}}>
    {{ a = MatMul(x, u) b = MatMul(x, v) c = MatMul(x, w) {} }}"""
SIBLINGS = "*ys = {}(float[_, K] x, MatMul(x, const[K, N] w))"
JOINED = "Split(MatMul(x, concat(w, 1)), N, axis=1)"
NAMED = 'g (float[2] x) => (float[2] y) { ["a/n[0]"] t = Neg(x) ["b/n"] u = Neg(t) y = Neg(u) }'

FORMS = {
    "any Split": (
        rule(
            "*ys = Split(Neg(x), s?, **attrs)",
            "n = none if present(s) else len(ys)\n"
            "*ys = [Neg(p) for p in Split(x, s, num_outputs=n, axis=attrs['axis'])]",
        ),
        SPLIT,
        "Split Neg Neg Neg Neg",
    ),
    "any one output": (
        rule(
            "*before, p, *_ = Split(Neg(x), _?, axis=a, num_outputs=_)\nNeg(p)",
            "start = sum([shape(b)[a] for b in before])\n"
            "Slice(x, [start], [start + shape(p)[a]], [a])",
        ),
        SPLIT,
        "Neg Split Slice",
    ),
    "first and rest": (
        rule(
            "first, *rest = Split(Neg(x), const s, axis=a)",
            "head, *tail = Split(x, s, axis=a)\nfirst = Neg(head)\n*rest = [Neg(p) for p in tail]",
        ),
        SPLIT,
        "Split Neg Neg Neg Neg",
    ),
    "an optional output that is read": (
        rule(
            "y, i? = MaxPool(Relu(float x), **attrs)", "t, i = MaxPool(Max(x, 0), **attrs)\ny = t"
        ),
        """g (float[1, 1, 4] x) => (float[1, 1, 3] y, int64[1, 1, 3] i)
           { r = Relu(x) y, i = MaxPool<kernel_shape = [2]>(r) }""",
        "Max MaxPool",
    ),
    "an optional output that is not": (rule("y, m? = Dropout(x)", "x"), DROPOUT.format(""), "Neg"),
    "no second output": (rule("y, none = Dropout(x)", "x"), DROPOUT.format(""), "Neg"),
    "a named literal": (
        rule("Mul(float x, (c = 2 | 4))", "Div(x, 1 / c)"),
        "g (float[2] x) => (float[2] y) <float k = {4}> { y = Mul(x, k) }",
        "Div",
    ),
    "all readers": (
        rule(SIBLINGS.format("all_readers"), JOINED, when="len(ys) > 1", equivalence="rounding"),
        PRODUCTS.format("", ""),
        "MatMul Split",
    ),
    "the readers that fit": (
        rule(SIBLINGS.format("readers"), JOINED, when="len(ys) > 1", equivalence="rounding"),
        PRODUCTS.format(", float[3, 2] n", "n = Neg(x)"),
        "MatMul Split Neg",
    ),
    "readers of a node": (
        rule(
            "t = Neg(floating x)\n*ys = all_readers(t, Abs(t) | Neg(Abs(t)))",
            "*ys = [Abs(x) if op(y) == 'Abs' else Neg(Abs(x)) for y in ys]",
        ),
        "g (float[2] x) => (float[2] a, float[2] b) { t = Neg(x) a = Abs(t) b = Neg(a) }",
        "Abs Neg",
    ),
    "a node's name": (
        rule('Neg(floating x) @ ["a/?[0]", "z"]', "Mul(x, -1)"),
        NAMED,
        "Mul Neg Neg",
    ),
    "a value's name": (rule('Neg(floating x @ "t*")', "Mul(x, -1)"), NAMED, "Neg Mul Neg"),
    "a name in a guard": (
        rule(
            "y = Neg(x)",
            "Mul(x, -1)",
            where="split(node_name(y), '/')[0] == 'b' and dtype(x) in floating",
        ),
        NAMED,
        "Neg Mul Neg",
    ),
    "reductions and maths": (
        rule(
            "ReduceSum(Mul(float[1, 1] x, const[_, _] c), [0])",
            "Mul(x, mean(c, 0, true) * len(c) * (sin(1) ** 2 + cos(1) ** 2))",
            where="all(max(abs(c), axes=[0]) > 0.5)",
            equivalence="rounding",
        ),
        """g (float[1, 1] x) => (float[1, 2] y) <float[2, 2] c = {1, 2, 3, 4}, int64[1] a = {0}>
           { t = Mul(x, c) y = ReduceSum(t, a) }""",
        "Mul",
    ),
    "text": (
        rule(
            "Einsum(float x, equation=e)",
            "Transpose(x, perm=[index(sides[0], letter) for letter in sides[1]])",
            let="{sides: \"split(e, '->')\"}",
            where="sorted(sides[0]) == sorted(sides[1]) and '.' not in e and len(sides[0]) > 0",
        ),
        'g (float[2, 3] x) => (float[3, 2] y) { y = Einsum<equation = "ij->ji">(x) }',
        "Transpose",
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_fires_and_passes_the_fuzzer(form):
    item, graph, after = FORMS[form]
    loaded = rules(item)
    assert sorted(ops(run(graph, loaded)[0])) == sorted(after.split())
    report = fuzz_rule(Task(loaded.rules[0], cases=20))
    assert (report.verdict, report.reason) == ("passed", "")


@pytest.mark.parametrize(
    ("item", "graph"),
    [
        (rule("y, none = Dropout(x)", "x"), DROPOUT.format(", bool[2] m")),
        (rule("y, m? = Dropout(x)", "x"), DROPOUT.format(", bool[2] m")),
        (rule("a, b, c, d, *_ = Split(x, _)", "a = x"), SPLIT),
        (
            rule(SIBLINGS.format("all_readers"), JOINED),
            PRODUCTS.format(", float[3, 2] n", "n = Neg(x)"),
        ),
        (rule("Neg(x) @ 'a/n0'", "x"), NAMED),
    ],
)
def test_a_form_holds_back(item, graph):
    assert not run(graph, rules(item))[1].fired


SURGERY = load_rules([Path(__file__).with_name("surgery.yaml")]).rules


@pytest.mark.parametrize("job", SURGERY, ids=lambda job: job.name)
def test_a_job_from_a_surgery_script_can_be_said(job):
    report = fuzz_rule(Task(job, cases=5))
    assert report.verdict == "passed", report


@pytest.mark.parametrize("action", ["Max(y, y)", "Max(Neg(x), y)"])
def test_a_rule_that_fires_once_can_put_a_node_beside_its_match(action):
    loaded = rules(rule("y = Neg(x)", action, once="true"))
    after, report = run("g (float[2] x) => (float[2] y) { t = Neg(x) y = Neg(t) }", loaded)
    assert (ops(after), report.fired) == (["Neg", "Max"] * 2, {"r": 2})
    assert not run(after, loaded)[1].fired


DEFINE = """define:
  - op: acme.Conv(x, w, b?, **attrs)
    means: Conv(x, w, b, **attrs)
  - op: acme.Leaky(x, slope=0.0, gain=1.0)
    means: Mul(LeakyRelu(x, alpha=slope), gain)"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("match", "action", "keys", "verdict"),
    [
        (
            "*b, p, *_ = Split(Neg(x), const s, axis=a)\nNeg(p)",
            "Slice(x, [0], [shape(p)[a]], [a])",
            {},
            "refuted",
        ),
        (
            SIBLINGS.format("readers"),
            JOINED.replace("(w,", "(reversed(w),"),
            {"equivalence": "rounding"},
            "refuted",
        ),
        ("y, m? = Dropout(x)", "y = x\nm = Expand(false, Shape(x))", {}, "refuted"),
        ("Neg(x) @ 'a'", "x", {}, "refuted"),
        ("Transpose(x)", "x", {"when": "rank(x) == 1"}, "refuted"),
        ("Transpose(x)", "x", {"assume": "rank(x) == 1"}, "passed"),
        ("Transpose(any[N, 1] x)", "x", {"assume": "N == 1"}, "passed"),
        ("Transpose(any[N, 1] x)", "x", {"assume": "N != 0"}, "refuted"),
        ("Abs(y = Add(int32 _, _))", "y", {"assume": "all(y >= 0)"}, "passed"),
        ("Abs(y = Add(int32 _, _))", "y", {"assume": "any(y >= 0)"}, "refuted"),
        ("Conv(x, w, b?, **attrs)", "acme.Conv(x, w, b, **attrs)", {}, "passed"),
        ("Conv(x, w, b?, **attrs)", "acme.Conv(x, w, **attrs)", {}, "refuted"),
        ("acme.Conv(x, w, b?, **attrs)", "Conv(x, w, b, **attrs)", {}, "passed"),
        ("acme.Conv(x, w, b?, dilations=_, **attrs)", "Conv(x, w, b, **attrs)", {}, "refuted"),
        ("acme.Leaky(float x, slope=s)", "LeakyRelu(x, alpha=s)", {}, "passed"),
        ("acme.Leaky(float x, slope=_)", "Relu(x)", {"equivalence": "rounding"}, "refuted"),
        ("acme.Leaky(float x, gain=_)", "Relu(x)", {"equivalence": "rounding"}, "refuted"),
        ("Relu(x)", "acme.Other(x)", {}, "unsupported"),
    ],
)
def test_the_fuzzer_tells_right_from_wrong(match, action, keys, verdict):
    (loaded,) = rules(rule(match, action, **keys), header=DEFINE).rules
    report = fuzz_rule(Task(loaded, cases=40, shrinks=False))
    assert report.verdict == verdict, report
    assert ("acme.Other has no meaning" in report.reason) == ("acme.Other" in action)


@pytest.mark.parametrize(
    ("match", "message"),
    [
        ("a, b? = Split(x)", "no output of Split is optional"),
        ("*a, *b, *c = Split(x)", "at most two"),
        ("ys = readers(x, Relu(x))", "last line"),
        ("Neg(readers(x, Relu(x)))", "last line"),
        ("*ys = readers(x, Relu(z))", "does not read 'x'"),
        ("Neg(x) @ stem", "a name in quotes"),
        ("Add(x, c=0)", r"to name an input, write \(c = 0\)"),
    ],
)
def test_a_faulty_form_is_refused(match, message):
    with pytest.raises(RewriteError, match=message):
        rules(rule(match, "x"))


DYNAMIC = "g (float[N, 2] x) => (float[N, 2] y) { t = Neg(x) y = Neg(t) }"


@pytest.mark.parametrize(
    ("key", "condition", "fires"),
    [
        ("where", "B != 0", False),
        ("where", "B >= 0 and B + 1 > 0", True),
        ("when", "B != 0", False),
        ("when", "rank(x) == 2", True),
        ("assume", "B != 0", True),
        ("assume", "B != 0 and rank(x) == 3", False),
    ],
)
def test_conditions_on_a_dynamic_size(key, condition, fires):
    loaded = rules(rule("Neg(Neg(any[B, _] x))", "x", **{key: condition}))
    assert bool(run(DYNAMIC, loaded)[1].fired) == fires


def test_an_undecided_guard_and_an_assumption_are_both_told(tmp_path, capsys):
    (model := tmp_path / "m.onnx").write_bytes(parse(DYNAMIC).SerializeToString())
    (path := tmp_path / "r.yaml").write_text(
        "rules:\n" + rule("Neg(Neg(any[B, _] x))", "x", where="B != 0")
    )
    apply = "apply", model, "-o", tmp_path / "o.onnx", "-r", path
    assert "held back at 1 node: a dynamic size leaves `B != 0`" in run_cli(capsys, *apply).out
    why = run_cli(capsys, "explain", model, "-r", path, "--rule", "r").out
    assert "`B != 0` cannot be decided" in why and "move it to 'assume:'" in why
    path.write_text(path.read_text().replace("where", "assume"))
    assert "'r' assumes `B != 0`: taken on trust at 1 node" in run_cli(capsys, *apply).out
    assert rewrite.apply(model, path).assumptions == [
        {"rule": "r", "assume": "B != 0", "on_trust": 1}
    ]


@pytest.mark.parametrize(
    ("action", "keys", "advice"),
    [
        ("Gelu(Mish(HardSwish(x)))", {}, 20),
        ("Mish(x)", {"where": "opset(x) >= 15"}, 18),
        ("Mish(x)", {"where": "opset(x) > 21 and rank(x) == 2"}, 22),
        ("Mish(x)", {"where": "opset(x) < 17"}, None),
        ("Transpose(Unsqueeze(Mish(x), [0]))", {}, None),
    ],
)
def test_the_opset_that_is_advised_is_the_first_at_which_the_rule_fires(action, keys, advice):
    loaded = rules(rule("Neg(Neg(x))", action, **keys))
    assert run(DYNAMIC, loaded, opset=13)[1].needs_opset.get("r") == advice
    if advice:
        assert run(DYNAMIC, loaded, opset=advice, same=False)[1].fired
        assert not run(DYNAMIC, loaded, opset=advice - 1)[1].fired
