from pathlib import Path

import pytest

from tests.rulekit import rule
from tests.support import RULE_SAMPLES


def test_all_errors_come_at_once_with_their_lines(desk):
    desk.rules(
        rule("Rleu(x)", "x", name="a"),
        rule("Conv(x, w, stride=s)", "x", name="b"),
        rule("Relu(x)", "Relu(y)", name="c"),
        rule("Mul(x, unread)", "x", name="d"),
    )
    Path("s.yml").write_text("rules: [\n")
    outcome = desk.run("lint r.yaml s.yml missing.yaml", code=2)
    for text in ("r.yaml:4:7: ", "      Rleu(x)\n      ^^^^", "'strides'", "r.yaml:16:12: "):
        assert text in outcome.err
    assert "s.yml:" in outcome.err and "missing.yaml" in outcome.err
    assert "warning: 'unread' is never used" in outcome.out and "5 errors" in outcome.out


def test_every_kind_of_warning_is_told_and_exits_1(desk):
    desk.rules(rule("Relu(x)", "Relu(Abs(x))"), rule("com.microsoft.QuikGelu(x, b)", "x", name="s"))
    told = " ".join(each["message"] for each in desk.json("lint r.yaml", code=1)["warnings"])
    assert all(text in told for text in ("for ever", "QuickGelu", "'b' is never used"))


def test_an_unknown_device(desk):
    desk.rule("Relu(x)", "place: tpu", cost="1")
    assert "tpu" in desk.run("lint r.yaml", code=2).err


@pytest.mark.parametrize("source", [RULE_SAMPLES / "sound.yaml", "npu.yaml"])
def test_good_files_are_clean(desk, source):
    assert desk.json(f"lint {source}") == {"errors": [], "warnings": []}
