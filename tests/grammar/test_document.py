import json

import pytest

from rewrite.grammar.document import as_scalar, parse_document, read_document
from rewrite.grammar.errors import RewriteError, Source


def document(text):
    return parse_document(Source("f.yaml", text))


def test_scalars_stay_text():
    entries = document("on: 1e-5\nb: no").entries
    assert {key: node.value for key, node in entries.items()} == {"on": "1e-5", "b": "no"}


@pytest.mark.parametrize(
    "text",
    [
        "é: Relu(bad)",
        "k: 'Relu(bad)'",
        'k: "Relu(\\"x\\", bad)"',
        "k: |\n  a = Relu(x)\n\n  Neg(bad)\n",
        "k: >-  # bad\n  a\n  bad\n",
        "k: one\n  two bad\n",
    ],
)
def test_a_part_of_a_scalar_is_found_in_the_file(text):
    (scalar,) = document(text).entries.values()
    at = scalar.value.rindex("bad")
    assert scalar.part(at, at + 3).start == text.rindex("bad")
    assert scalar.part(at, at + 3).text == "bad"


def test_byte_order_mark_and_crlf_change_nothing(tmp_path):
    path = tmp_path / "r.yml"
    path.write_bytes("\ufeff# café\r\n\r\nk: |\r\n  a\r\n  b\r\n".encode())
    scalar = read_document(path).entries["k"]
    assert scalar.value == "a\nb\n"
    assert (scalar.part(2, 3).line, scalar.part(2, 3).column) == (5, 3)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "f.yaml: the file is empty"),
        ("# nothing\n", "f.yaml: the file is empty"),
        ("a: 1\na: 2", "f.yaml:2:1: duplicate key 'a'; the first is on line 1"),
        ("a:\n\tb: 1", "f.yaml:2:1: .*not tabs"),
        ("a:\xa01\nb:\n  c: 2", "f.yaml:1:3: .*U.00A0 is no plain space"),
        ("a: [N, 3] x", "f.yaml:1:11: .*starts with '\\[' needs quotes"),
        ("a: 1\n---\nb: 2", "f.yaml:3:1: a file holds one YAML document"),
        ("a: !x", "write 'not'"),
        ("a: &a [*a]", "no finished anchor"),
        ("é: \x00", "f.yaml:1:4: not YAML"),
        pytest.param("[" * 50 + "]" * 50, "nested over 32 deep", id="deep"),
        pytest.param("[" * 50_000, "nesting depth|nested over", id="deeper"),
        pytest.param(BOMB, "aliases expand past the limit", id="bomb"),
    ],
)
def test_bad_yaml_is_refused_with_its_place(text, message):
    with pytest.raises(RewriteError, match=message):
        document(text)


def test_aliases_and_a_closing_marker_are_read():
    assert document("---\na: &n x\nb: *n\n---\n").entries["b"].value == "x"


def test_a_list_where_text_belongs_asks_for_quotes():
    with pytest.raises(RewriteError, match="put it in quotes"):
        as_scalar(document("k: [1, 2]").entries["k"], "k")


def test_other_encodings_are_named(tmp_path):
    path = tmp_path / "r.yaml"
    path.write_bytes("a: 1\nb: café".encode("latin-1"))
    with pytest.raises(RewriteError, match=r"r.yaml:2: this is not UTF-8"):
        read_document(path)


@pytest.mark.parametrize("style", [{}, {"indent": "\t"}, {"ensure_ascii": False}])
def test_json_is_read_as_it_was_dumped(style):
    names = ["\U0001f600", "a\tb", 'q"\\', "x\u2028 y\x85\x7f", "k" * 2000, "{[,:]}"]
    text = json.dumps({"list": [1.5, {}], "names": {name: name for name in names}}, **style)
    file = parse_document(Source("f.json", text))
    assert {key: x.value for key, x in file.entries["names"].entries.items()} == {
        name: name for name in names
    }
    assert file.entries["list"].items[0].span.text == "1.5"


def test_a_duplicate_key_in_json_is_refused_with_its_place():
    with pytest.raises(RewriteError, match=r"f\.json:2:2: duplicate key 'a'"):
        parse_document(Source("f.json", '{"a": 1,\n "a": 2}'))
