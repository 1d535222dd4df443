import pytest

from rewrite.engine.language.load import load_rules, parse_rules
from rewrite.engine.language.rule import Phase, Tolerance
from rewrite.grammar.errors import ManyErrors, RewriteError
from tests.rulekit import rule, rules
from tests.support import RULE_SAMPLES


def test_every_sample_loads_as_written():
    assert len(load_rules([RULE_SAMPLES]).rules) == 48


def test_an_error_shows_file_line_column_and_source():
    text = "rules:\n  - name: a\n    match: Conv(x, w, stride=s)\n    rewrite: x\n"
    with pytest.raises(RewriteError) as caught:
        parse_rules(text, "mine.yaml")
    assert str(caught.value) == (
        "mine.yaml:3:23: Conv has no attribute 'stride'; did you mean 'strides'?\n"
        "    match: Conv(x, w, stride=s)\n"
        "                      ^^^^^^"
    )


@pytest.mark.parametrize(
    ("match", "action", "keys", "message"),
    [
        ("Rellu(x)", "x", {}, "unknown op 'Rellu'; did you mean 'Relu'"),
        ("relu(x)", "x", {}, "unknown op or pattern 'relu'; did you mean 'Relu'"),
        ("Relu(x)", "Sigmod(x)", {}, "did you mean 'Sigmoid'"),
        ("Neg(Constant())", "0", {}, "match it as 'const c'"),
        ("Relu(x)", "x", {"where": "x.shape[0] > 1"}, "write shape.x."),
        ("Clip(x, b?)", "x", {"where": "b is None"}, "write present.b."),
        ("Clip(x, const b?)", "Max(x, b or -inf)", {}, r"write default\(b, 0\)"),
        ("Clip(x, a?, b?)", "Max(x, a or b)", {}, r"write default\(b, 0\)"),
        ("Relu(x)", "CastLike(x, float)", {}, "'float' is a type"),
        ("Add(x, -y)", "x", {}, "a pattern does not compute"),
        ("Relu(const inf)", "0", {}, "'inf' is a reserved word"),
        ("Relu(x)", "x", {"where": "true & false"}, "write 'and'"),
        ("Relu(x)", "y", {}, "unbound variable 'y'"),
        ("Relu(x)", "x", {"where": "rnk(x) > 1"}, "unknown function 'rnk'; did you mean 'rank'"),
        ("Relu(x)", "x", {"where": "rank(x, 1)"}, r"rank\(x\): too many"),
        ("Relu(x)", "x", {"where": "rank(x) = 1"}, "write '=='"),
        ("Relu(x)", "x", {"where": "Relu(x)"}, "only in 'rewrite:'"),
        ("Relu(x)", "x", {"were": "1"}, "unknown key 'were' in a rule; did you mean 'where'"),
        ("Relu(x)", "x", {"fuse": "F"}, "exactly one of"),
        ("Relu(x)", "x", {"equivalence": "close"}, "unknown equivalence"),
        ("Relu(x)", "x", {"equivalence": "{rtol: -1}"}, "finite number"),
        ("Relu(x)", "x", {"let": "{x: 1}"}, "already bound"),
        ("Relu(x)", "x", {"let": "{a: b, b: 1}"}, "unbound variable 'b'"),
        ("Relu(x)", "x * 2", {}, r"'x' is not const; to make a node, write Mul\(a, b\)"),
        ("Relu(x)", "Cast(x)", {}, "Cast needs the attribute 'to'"),
        ("Relu(x)", "t = Neg(x)", {}, "replaces nothing"),
        ("Relu(x)", "fuse: a b", {}, "names a function"),
        ("Relu(x)", "place: npu", {}, "needs 'cost:'"),
        ("Relu(x, y)", "x", {}, r"Relu takes the inputs \(X\), not 2"),
        ("Relu(x", "x", {}, "never closed"),
        ("Relu(flaot x)", "x", {}, "'flaot' is not a type; did you mean 'float'"),
        ("Relu(float const x)", "x", {}, "the order is"),
        ("ReduceMean(x, axes=a)", "x", {}, "today it is input 2"),
        ("Transpose(x, perm=1)", "x", {}, "'perm' is a list"),
        ("Transpose(x, perm=x)", "x", {}, "'x' is an attribute or a size here, but a value"),
        ("x", "x", {}, "matches no node"),
        ("a = Neg(z)\nRelu(x)", "x", {}, "shares no value"),
        ("Neg(a)\na = Relu(x)", "x", {}, "already in use"),
        ("a, b = Relu(x)", "x", {}, "at most 1 output"),
        pytest.param("Relu(" * 50_000 + "x" + ")" * 50_000, "x", {}, "nested over", id="deep"),
        pytest.param("Relu(x)", "x", {"where": "1" + " + 1" * 5000}, "nested over", id="long sum"),
        pytest.param("Relu(x)", "x", {"where": "not " * 5000 + "1"}, "nested over", id="nots"),
        pytest.param(
            "\n".join(f"v{i + 1} = Relu(v{i})" for i in range(500)), "v0", {}, "limit", id="lines"
        ),
    ],
)
def test_a_faulty_rule_is_refused_at_load(match, action, keys, message):
    with pytest.raises(RewriteError, match=message) as caught:
        rules(rule(match, action, **keys))
    assert caught.value.span.line > 2


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ("p(a): p(a) | Relu(a)", "calls itself before it matches any op"),
        ("p(a): a | Relu(p(Neg(a)))", "pass on its parameters unchanged"),
        ("p(a, b): Relu(a)", "is given 1 argument"),
        (
            "p(a): p0(a)\n  p30(a): a\n  "
            + "\n  ".join(f"p{i}(a): Add(p{i + 1}(Neg(a)), p{i + 1}(Abs(a)))" for i in range(30)),
            "over",
        ),
    ],
)
def test_a_faulty_named_pattern_is_refused(patterns, message):
    with pytest.raises(RewriteError, match=message):
        rules(rule("p(x)", "x"), header=f"patterns:\n  {patterns}")


def test_all_faulty_rules_are_reported_together():
    with pytest.raises(ManyErrors) as caught:
        rules(rule("Rellu(x)", "x", "a"), rule("Relu(x)", "y", "b"), rule("Relu(x)", "x", "c"))
    assert len(caught.value.errors) == 2


def test_a_newer_version_is_refused():
    with pytest.raises(RewriteError, match="of version 1, not '2'"):
        parse_rules("version: 2\nsomething: new")


def test_phases_and_equivalence():
    loaded = rules(
        rule("Relu(x)", "x", "a", equivalence="{rtol: 1e-3, atol: 0.5}"),
        rule("Relu(x)", "x", "b", phase="fold"),
        rule("Relu(x)", "fuse: F", "c"),
        rule("Relu(x)", "place: npu", "d", cost="1"),
        header="phase: lower",
    ).rules
    assert [each.phase for each in loaded] == [Phase.LOWER, Phase.FOLD, Phase.FUSE, Phase.PLACE]
    assert loaded[0].equivalence == Tolerance(1e-3, 0.5)


def test_a_folder_gives_its_files_in_order_and_a_file_counts_once(tmp_path):
    for name in ("b.yml", "a.yaml", "sub/c.YAML", "._a.yaml", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("rules:\n" + rule("Relu(x)", "x", name))
    names = [each.name for each in load_rules([tmp_path, tmp_path / "a.yaml"]).rules]
    assert names == ["a.yaml", "b.yml", "sub/c.YAML"]


def test_names_are_unique_but_a_users_rule_replaces_a_built_in_one(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text("rules:\n" + rule("Relu(x)", "x", "fuse-conv"))
    (own,) = (r for r in load_rules(["fuse", tmp_path / "a.yaml"]).rules if r.name == "fuse-conv")
    assert own.span.source.name.endswith("a.yaml")
    with pytest.raises(RewriteError, match=r"b.yaml:2:11: a rule named 'fuse-conv' is already at"):
        load_rules([tmp_path])


def test_a_misspelt_set_is_named():
    with pytest.raises(RewriteError, match="did you mean 'fuse'"):
        load_rules(["fusee"])
