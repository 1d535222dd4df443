import pytest

import rewrite
from rewrite.engine.fuzz.mend.drafts import Draft, Loader, diff, file_text, namings
from rewrite.engine.language.load import load_rules
from tools.sweep import built_in, fingerprint

SHARED = "patterns:\n  twice(x): Neg(Neg(x))\n"
MINE = """\
import: shared.yaml
phase: lower
params: {most: 3, word: "7"}
rules:
  - name: é
    match: |
      t = twice(x)  # a comment
      Pad(Mul(t, 2), _, mode="edge" | "wrap", **_)
    where: rank(x) < most and word == "7"
    rewrite: x
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "shared.yaml").write_text(SHARED)
    (tmp_path / "mine.yaml").write_bytes(b"\xef\xbb\xbf" + MINE.replace("\n", "\r\n").encode())
    return load_rules([tmp_path / "mine.yaml"]).rules[0]


def test_a_rule_is_written_for_another_folder_with_all_that_it_needs(mine, tmp_path):
    (out := tmp_path / "deeper" / "out.yaml").parent.mkdir()
    out.write_text(file_text([(mine, Draft())], out.parent), "utf-8")
    (again,) = load_rules([out]).rules
    assert (again.name, again.phase, fingerprint(again)) == ("é", "lower", fingerprint(mine))


@pytest.mark.slow
@pytest.mark.slow
def test_built_in_rules_are_written_as_they_are():
    for rule in built_in()[::40]:
        assert fingerprint(Loader().load(rule, Draft())) == fingerprint(rule)


def test_every_nameless_part_can_get_a_name(mine):
    edits = tuple(edit for naming in namings(mine) for edit in naming.edits)
    added = Loader().load(mine, Draft(edits)).variables.keys() - mine.variables.keys()
    assert added == {"inner", "literal", "operand", "its_mode", "others", "result"}


def test_the_diff_shows_only_what_changes(mine):
    lines = diff(mine, Draft(conditions=("size(x) > 0",))).splitlines()[3:]
    assert [line for line in lines if line[0] in "+-"] == [
        '-  where: rank(x) < most and word == "7"',
        "+  where:",
        '+    - rank(x) < most and word == "7"',
        "+    - size(x) > 0",
    ]


def test_files_that_mean_different_things_by_a_name_are_not_merged(tmp_path):
    text = "params: {most: %d}\nrules: [{name: r%d, match: Neg(x), rewrite: x}]"
    both = load_rules([rewrite.Rules.parse(text % (n, n), name=f"{n}.yaml") for n in (1, 2)])
    with pytest.raises(rewrite.RewriteError, match="differ about 'most'"):
        file_text([(rule, Draft()) for rule in both.rules], tmp_path)
