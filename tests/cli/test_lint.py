import re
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


@pytest.mark.parametrize(
    ("match", "action", "keys", "code", "message"),
    [
        ("Softmax(x, axis=a)", "x", {"where": "a[0] == 1"}, 2, "cannot be indexed"),
        ("Pad(x, _, mode=m)", "x", {"where": "m + 1 == 2"}, 2, "cannot be used here"),
        ("Pad(x, _, mode=m)", "x", {"where": "m[0, 1] == 'c'"}, 2, "cannot be indexed"),
        ("Relu(x)", "x", {"where": "shape(x)"}, 2, "neither true nor false"),
        ("Relu(x)", "x", {"when": "rank(x) < 99 or len(rank(x)) == 1"}, 2, "is not a list"),
        ("Relu(x)", "x if rank(x) < 99 else Mul(x, op(3))", {}, 2, "3 cannot be used"),
        ("Relu(x)", "Transpose(x, perm=1)", {}, 2, "1 is not a list"),
        ("other.Op(x, k=k)", "x", {"where": "k[0] == 'a' and op(x) < 3"}, 2, "'' cannot be used"),
        ("Relu(x)", "place: host", {"cost": "shape(x)"}, 2, "not a number of seconds"),
        ("Relu(any[_, _] x)", "x", {"where": "shape(x)[2] > 0"}, 1, "index out of range"),
        ("Conv(x, w, **a)", "Conv(x, w, group=a['grup'] + 1)", {}, 1, "is absent"),
        ("Relu(float x)", "Not(x)", {}, 1, "cannot take float"),
        ("other.Op(x, k=k)", "x", {"where": "k[0] == 'a'"}, 0, "0 errors"),
        ("Relu(x)", "x", {"where": "shape(x)[4] > 1"}, 0, "0 errors"),
    ],
)
def test_an_expression_that_can_only_fail_is_found(desk, match, action, keys, code, message):
    desk.rule(match, action, **keys)
    outcome = desk.run("lint r.yaml", code)
    assert re.search(message, outcome.out + outcome.err)


def test_a_price_that_can_only_fail_is_found(desk):
    Path("d.yaml").write_text(
        "params: {rate: fast}\ndevices:\n  npu: {in: bytes(t) / rate, out: 0}"
    )
    assert "d.yaml:3:13: cannot compute" in desk.run("lint d.yaml", 2).err
