import pytest

from rewrite.engine.language import read, stored
from rewrite.engine.language.load import load_rules
from rewrite.grammar.errors import RewriteError
from tests.rulekit import rule, run
from tests.support import ops

GRAPH = "g (float[2] x) => (float[2] y) { t = Neg(x) u = Neg(t) y = Relu(u) }"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("REWRITE_CACHE", str(tmp_path / "cache"))
    return save(tmp_path / "mine.yaml", rule("Neg(Neg(x))", "x"))


def save(path, item):
    path.write_text(f"rules:\n{item}")
    return path


def test_a_file_is_parsed_once(path, monkeypatch):
    load_rules([path])
    monkeypatch.delattr(read, "parse_document")
    again = load_rules([path])
    assert str(again.rules[0].span) == f"{path}:2:11"
    assert ops(run(GRAPH, again)[0]) == ["Relu"]


def test_an_edit_a_new_name_or_a_new_release_is_parsed_afresh(path, monkeypatch):
    load_rules([path])
    assert load_rules([save(path, rule("Neg(Neg(x))", "x", "s"))]).rules[0].name == "s"
    moved = path.rename(path.with_name("moved.yaml"))
    assert load_rules([moved]).rules[0].span.source.name == str(moved)
    monkeypatch.setattr(stored, "_makers", lambda: "another")
    load_rules([moved])
    assert len(list(path.with_name("cache").iterdir())) == 4


def test_a_damaged_or_unwritable_cache_changes_nothing(path, monkeypatch):
    load_rules([path])
    (entry,) = path.with_name("cache").iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"Neg", b"Abs"))
    assert ops(run(GRAPH, [path])[0]) == ["Relu"]
    monkeypatch.setenv("REWRITE_CACHE", str(path / "below-a-file"))
    assert ops(run(GRAPH, [path])[0]) == ["Relu"]


def test_a_faulty_file_is_refused_every_time(path):
    save(path, rule("Neg(x)", "unbound"))
    for _ in range(2):
        with pytest.raises(RewriteError, match="unbound"):
            load_rules([path])
