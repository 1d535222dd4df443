from rewrite.engine.fuzz.mend.drafts import Draft, Loader
from rewrite.engine.fuzz.mend.search import Mend
from rewrite.engine.prove.mends import checked_mends
from tests.rulekit import rule, rules

(WRONG,) = rules(rule("Equal(Mul(int32[] x, const any[] k), const any[] c)", "Less(x, x)")).rules


def checked(*conditions):
    return checked_mends({WRONG: Mend(Draft((), conditions))}, Loader(), 1)[WRONG]


def test_a_right_mend_is_proved():
    mend, proof = checked("k == 2 and c == 1")
    assert (mend.draft.conditions, proof.verdict) == (("k == 2 and c == 1",), "proved")


def test_a_mend_that_is_wrong_on_one_value_is_withdrawn():
    mend, proof = checked("k == 77 and c == 1000")
    assert (mend.draft, proof.verdict) == (None, "refuted")
    assert "the prover refutes it" in mend.reason
