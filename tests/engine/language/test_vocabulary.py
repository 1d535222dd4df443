"""Imports, parameters, named expressions and phases."""

import numpy as np
import pytest

import rewrite
from rewrite.engine.language.load import load_rules
from rewrite.grammar.errors import RewriteError
from tests.rulekit import rule, rules, run
from tests.support import ops, parse

GRAPH = "g (float[2, 3] x) => (float[2, 3] y) { t = Neg(x) y = Neg(t) }"


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Saves each text as NAME.yaml, where `__` in a name is a folder."""
    monkeypatch.chdir(tmp_path)

    def save(**texts):
        for name, text in texts.items():
            (path := tmp_path / f"{name.replace('__', '/')}.yaml").parent.mkdir(exist_ok=True)
            path.write_text(text)

    return save


def guarded(header, guard):
    return f"{header}\nrules:\n" + rule("Neg(Neg(x))", "x", where=f"|\n      {guard}")


def fires(source, **options):
    return bool(rewrite.apply(parse(GRAPH), [source], **options).fired)


def holds(header, guard, **options):
    return fires(rewrite.Rules.parse(guarded(header, guard)), **options)


def test_an_import_brings_names_from_beside_its_file_and_no_rules(files):
    files(
        lib__base="ops: {Flip: [Neg, Not]}\nparams: {most: 2}\nrules:\n"
        + rule("Neg(x)", "x", "no"),
        lib__more="import: base.yaml\npatterns: {twice(x): Flip(Flip(x))}\n"
        "expressions: {low(x): rank(x) <= most}",
        top="import: [lib/more.yaml]\nrules:\n" + rule("twice(x)", "x", where="low(x)"),
    )
    assert rewrite.apply(parse(GRAPH), "top.yaml").fired == {"r": 1}
    assert not fires("top.yaml", params={"most": 1})


def test_a_files_own_names_hide_imported_ones_only_from_itself(files):
    files(
        base="ops: {Flip: [Neg]}\npatterns: {twice(x): Flip(Flip(x))}\n"
        "expressions: {one: 1, two: one + one}",
        top="import: [base.yaml, prelude]\nops: {Flip: [Abs]}\nexpressions: {one: 5, flat: 7}\n"
        "rules:\n" + rule("twice(x)", "x", where="two == 2 and one == 5 and flat == 7"),
    )
    assert fires("top.yaml")


def test_an_importer_changes_a_default_for_what_it_imports_and_set_changes_both(files):
    files(
        base="params: {most: 1}\nexpressions: {low(x): rank(x) <= most}",
        top=guarded("import: base.yaml\nparams: {most: 2}", "low(x)"),
    )
    assert fires("top.yaml")
    assert not fires("top.yaml", params={"most": "1"})


def test_two_imports_may_share_a_third_but_not_disagree(files):
    files(base="expressions: {one: 1}", a="import: base.yaml", b="import: base.yaml")
    files(top=guarded("import: [a.yaml, b.yaml]", "one == 1"))
    assert fires("top.yaml")
    files(b="expressions: {one: 2}")
    with pytest.raises(RewriteError, match=r"top.yaml:1:18: 'one' differs between a.yaml and b"):
        load_rules(["top.yaml"])


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"top": "import: top.yaml"}, "top.yaml:1:9: .* cycle: top.yaml imports top.yaml"),
        (
            {"top": "import: a.yaml", "a": "import: b.yaml", "b": "import: [./a.yaml]"},
            "b.yaml:1:10: .* cycle: a.yaml imports b.yaml imports a.yaml",
        ),
        ({"top": "import: [comon.yaml]", "common": "ops:"}, "1:10: .* did you mean 'common.yaml'"),
        ({"top": "import: [.]"}, "there is no file"),
        ({"top": "import: a.yaml", "a": ""}, "top.yaml:1:9: .* the file is empty"),
        ({"top": "import: a.yaml", "a": "ops: {A: [Rellu]}"}, "a.yaml:1:11: unknown op"),
        (
            {"top": "import: f0.yaml", **{f"f{i}": f"import: f{i + 1}.yaml" for i in range(40)}},
            "over the limit",
        ),
    ],
)
def test_a_faulty_import_is_refused_with_its_place(files, texts, message):
    files(**texts)
    with pytest.raises(RewriteError, match=message):
        load_rules(["top.yaml"])


def test_the_cache_notices_a_changed_import_or_parameter(files):
    files(base="params: {most: 2}", top=guarded("import: base.yaml", "rank(x) <= most"))
    assert fires("top.yaml") and not fires("top.yaml", params={"most": 1})
    files(base="params: {most: 1}")
    assert not fires("top.yaml") and fires("top.yaml", params={"most": 2})


PARAMS = """params:
  n: 4 * 1024
  eps: 1e-5
  on: true
  kind: float16
  mode: edge
  number: "7"
  sizes: [1, 2]
  words: [a, b]"""


@pytest.mark.parametrize(
    ("guard", "params"),
    [
        ("n == 4096 and eps == 1e-5 and on and kind == float16 and sizes == [1, 2]", {}),
        ("mode == 'edge' and number == '7' and words[1] == 'b'", {}),
        ("n == -0.5 and not on and kind == int8", {"n": "-0.5", "on": "false", "kind": "int8"}),
        ("mode == '3' and words == ['1', 'x y']", {"mode": "3", "words": "1, x y"}),
        ("sizes == [3] and words == []", {"sizes": "[3]", "words": ""}),
        ("sizes == [5] and kind == int8", {"sizes": np.array([5]), "kind": np.dtype("int8")}),
    ],
)
def test_parameters_keep_their_kinds(guard, params):
    assert holds(PARAMS, guard, params=params)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n": "big"}, "<rules>:2:6: 'n' is a number, so it cannot be 'big'"),
        ({"n": ""}, "is a number"),
        ({"n": True}, "is a number"),
        ({"on": "2"}, "is true or false"),
        ({"kind": "flot"}, "is a type"),
        ({"sizes": "a,b"}, "each item a number"),
        ({"mode": 3}, "is text"),
        ({"n": object()}, "cannot be <object"),
        ({"size": 1}, "<rules>:8:3: .* no parameter 'size'; did you mean 'sizes'"),
        (["n"], "params are a dict"),
    ],
)
def test_a_wrong_setting_is_refused(params, message):
    with pytest.raises(RewriteError, match=message):
        holds(PARAMS, "true", params=params)


def test_a_parameter_is_a_literal_in_a_pattern():
    graph = "g (float[2, 3] x) => (float[2, 3] y) <float c = {1}> { t = Mul(x, c) y = Softmax(t) }"
    text = "params: {kind: float, n: 3, k: 1, along: -1}\nrules:\n"
    text += rule("Softmax(Mul(kind[_, n] x, k), axis=along)", "Softmax(x, axis=along)")
    own = rewrite.Rules.parse(text)
    assert rewrite.apply(parse(graph), own).fired
    for params in ({"kind": "double"}, {"n": 2}, {"k": 2}, {"along": 0}):
        assert not rewrite.apply(parse(graph), own, params=params).fired
    with pytest.raises(RewriteError, match="'k' is a parameter"):
        rules(rule("Mul(x, const k)", "x"), header="params: {k: 1}")


def test_an_expression_captures_no_name_of_its_caller():
    header = 'expressions:\n  spread(a, n): "[a + i for i in range(n)]"\n  n: 9'
    assert holds(header, "[spread(i, n=2) for i in [10]] == [[10, 11]] and n == 9")


def test_an_expression_makes_each_of_its_arguments_once():
    header = "expressions:\n  swish(x): Mul(x, Sigmoid(x))"
    graph = "g (float[2] x) => (float[2] y) { a = Abs(x) y = Swish(a) }"
    loaded = rules(rule("Swish(Abs(x))", "swish(Relu(x))"), header=header)
    after, _ = run(graph, loaded, opset=24, same=False, disable=["common-subexpressions"])
    assert ops(after) == ["Relu", "Sigmoid", "Mul"]


@pytest.mark.parametrize(
    ("expressions", "message"),
    [
        ("f(a): g(a)\n  g(a): f(a)", "cannot call itself: . calls . calls ."),
        ("f(a): a + b", "unbound variable 'b'"),
        ("f(a, b): a", r"f\(a, b\) takes one argument for each name"),
        ("F(a): a", "only ops start with a capital"),
        ("f(a): Relu(a)", "only in 'rewrite:'"),
        (
            "f(a): f0(a)\n  f40(a): a\n  "
            + "\n  ".join(f"f{i}(a): f{i + 1}(a) + f{i + 1}(a)" for i in range(40)),
            "over the limit",
        ),
    ],
)
def test_a_faulty_expression_is_refused(expressions, message):
    with pytest.raises(RewriteError, match=message):
        rewrite.Rules.parse(guarded(f"expressions:\n  {expressions}", "f(x)"))


def test_phases_of_your_own_run_in_the_stated_order():
    """Each rule would undo the other if they shared a phase."""
    there = rule("Neg(x)", "Mul(x, -1)", "there", phase="spell")
    back = rule("Mul(x, -1)", "Neg(x)", "back", phase="tidy-up")
    graph = "g (float[2] x) => (float[2] y) { y = Neg(x) }"
    assert ops(run(graph, rules(there, back, header="phases: [spell, tidy-up]"))[0]) == ["Neg"]
    assert ops(run(graph, rules(there, back, header="phases: [tidy-up, spell]"))[0]) == ["Mul"]


@pytest.mark.parametrize(
    ("lists", "order"),
    [
        (["[a]"], "fold a fuse late lower place"),
        (["[a, fold, b]"], "a fold b fuse late lower place"),
        (["[b, lower, a]", "[late, b]"], "fold fuse late b lower a place"),
        (["[lower, fold]"], "the phases have no order"),
        (["[a, b]", "[b, a]"], "the phases have no order"),
        (["[place, a]"], "no phase comes after 'place'"),
        (["[a, a]"], "listed twice"),
    ],
)
def test_the_lists_of_all_files_make_one_order(lists, order):
    try:
        texts = (
            f"phases: {x}\nrules:\n{rule('Neg(x)', 'x', f'r{i}')}" for i, x in enumerate(lists)
        )
        found = " ".join(load_rules(list(map(rewrite.Rules.parse, texts))).rules[0].phases)
    except RewriteError as error:
        found = error.message
    assert order in found
