"""What a verdict says that it covered, and what an author can add to that."""

import pytest

import rewrite
from rewrite.engine.fuzz.campaign import Task, fuzz_rule
from rewrite.engine.language.load import parse_rules


def report(text, cases=40):
    (rule,) = parse_rules("rules:\n- name: mine\n  " + text.replace("\n", "\n  ")).rules
    return fuzz_rule(Task(rule, cases, shrinks=False))


def test_it_says_what_it_reached_and_what_not():
    found = report(
        "match: Softmax(Neg(Neg(floating x)) | Abs(int8 x), axis=a)\n"
        "where: rank(x) < 3 and dtype(x) != double and size(x) < 50\n"
        "rewrite: Softmax(x if rank(x) < 9 else Neg(x), axis=a)"
    )
    covered, unreached = found.covered, found.unreached
    assert (covered.ranks["x"], unreached.ranks["x"]) == ([1, 2], [0, 3, 4, 5, 6])
    assert "float" in covered.dtypes["x"]
    assert "double" in unreached.dtypes["x"]
    assert unreached.sizes["x"][-1] == [covered.sizes["x"][0][1] + 1, None]
    assert {-1, 0, 1} <= set(covered.attributes["Softmax.axis"]) <= {-2, -1, 0, 1}
    assert unreached.branches == ["`Abs(int8 x)` matches", "`rank(x) < 9` is false"]
    assert "never reached:\n  x: rank 0, 3 to 6; sizes" in found.coverage()


def test_an_attribute_that_a_guard_holds_still_is_unreached():
    found = report("match: Gelu(x, approximate=how)\nwhere: how == 'none'\nfuse: F", 10)
    assert found.unreached.attributes == {"Gelu.approximate": ["tanh"]}


def test_a_rare_branch_is_aimed_at():
    found = report(
        "match: Neg(Neg(float[A, B, C] x))\nrewrite: Abs(x) if [A, B, C] == [4, 1, 6] else x",
        200,
    )
    assert found.verdict == "refuted"


def test_an_author_steers_sizes_and_types():
    found = report(
        "match: Identity(x)\nrewrite: x\nfuzz: {sizes: [777, 3 * 5], dtypes: float8e5m2}"
    )
    assert (found.verdict, found.notes) == ("passed", ())
    assert "float8e5m2" in found.covered.dtypes["x"]


def test_an_author_steers_values_past_what_the_contract_covers():
    text = "match: Relu(float x)\nrewrite: Clip(x, 0, 1e5)\nequivalence: rounding\n"
    assert report(text).verdict == "passed"
    assert report(text + "fuzz: {values: {x: [0, 1e6]}}").verdict == "refuted"


def test_what_was_asked_for_in_vain_is_noted():
    found = report("match: Neg(Neg(float[2] x))\nrewrite: x\nfuzz: {sizes: 9, dtypes: int8}", 10)
    assert ["size 9" in found.notes[0], "type int8" in found.notes[1]] == [True, True]


@pytest.mark.parametrize(
    ("steering", "message"),
    [
        ("{sizes: [-1]}", "a size is a whole number"),
        ("{sizes: 2 ** 30}", "a size is a whole number"),
        ("{dtypes: [flaot]}", "did you mean 'float'"),
        ("{values: [2, 1]}", "the lower first"),
        ("{values: {y: [1, 2]}}", "no value 'y'"),
        ("{size: 3}", "did you mean 'sizes'"),
    ],
)
def test_bad_steering_is_refused(steering, message):
    with pytest.raises(rewrite.RewriteError, match=message):
        report(f"match: Neg(x)\nrewrite: x\nfuzz: {steering}")
