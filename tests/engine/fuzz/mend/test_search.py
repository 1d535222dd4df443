"""`make test-fuzzer` mends every wrong sample; these are the quick ones."""

import pytest

from rewrite.engine.fuzz.campaign import Task
from rewrite.engine.fuzz.mend import search
from rewrite.engine.fuzz.mend.drafts import Loader
from tests.fuzz_samples import WRONG
from tests.rulekit import rule, rules


@pytest.fixture
def mend(monkeypatch):
    monkeypatch.setattr(search, "DEFAULT_CASES", 60)
    monkeypatch.setattr(search, "FRESH_SEEDS", 1)
    return lambda wrong: next(search.mend_rules([Task(wrong, cases=1)], Loader()))


def sample(name):
    return next(each for each in WRONG if each.name == name)


@pytest.mark.slow
def test_a_bound_is_found_to_the_element(mend):
    assert mend(sample("argmax-labels-in-a-byte")).draft.conditions == ("shape(x)[a] <= 256",)


@pytest.mark.slow
def test_a_wrong_alternative_is_struck_out(mend):
    found = mend(sample("einsum-implicit-output"))
    assert '+  match: Einsum(float a, b, equation="ij,jk->ik" | "ij,jk")\n' in found.diff


def test_a_rule_that_is_right_only_on_empty_tensors_has_no_mend(mend):
    (wrong,) = rules(rule("Not(x)", "x")).rules
    found = mend(wrong)
    assert (found.draft, found.reason[:18]) == (None, "no short condition")
