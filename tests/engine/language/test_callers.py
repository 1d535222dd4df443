import numpy as np
import onnx
import pytest

import rewrite
from rewrite.engine.language.functions.callers import read_functions
from rewrite.grammar.errors import RewriteError
from tests.rulekit import rule
from tests.support import parse, run_cli

GRAPH = "g (float[N, 2] x) => (float[N, 2] y) <float[2] c = {2, 4}> { y = Div(x, c) }"
TEXT = "rules:\n" + rule("Div(x, const c)", "Mul(x, inverse(c))")


def test_a_function_takes_arrays_and_plain_values_and_gives_a_constant(tmp_path):
    seen = []

    def sin(*given, **named):  # the caller's wins over the built-in one
        seen.append((given, named))
        return 1 / given[0]

    (own := tmp_path / "r.yaml").write_text(
        TEXT.replace("inverse(c)", "sin(c, shape(x)[1:], to=dtype(x))")
    )
    (constant,) = rewrite.apply(parse(GRAPH), own, functions={"sin": sin}).model.graph.initializer
    assert onnx.numpy_helper.to_array(constant).tolist() == [0.5, 0.25]
    (c, sizes), named = seen[0]
    assert (c.dtype, c.flags.writeable, sizes, named) == ("float32", False, [2], {"to": "float32"})


@pytest.mark.parametrize("argument", ["x", "shape(x)"])
def test_it_is_not_called_with_anything_unknown(argument):
    own = rewrite.Rules.parse(TEXT.replace("inverse(c)", f"inverse({argument})"))
    assert not rewrite.apply(parse(GRAPH), own, functions={"inverse": pytest.fail}).fired


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (None, "<rules>:6:14: unknown function 'inverse'"),
        ({"inverse": lambda: 1}, r"inverse\(\): too many"),
        ({"inverse": lambda c: [][0]}, r"6:14: inverse\(\) raised IndexError at .*test_callers.py"),
        ({"inverse": lambda c: exit(3)}, "raised SystemExit"),
        ({"inverse": lambda c: {1}}, "returned a set"),
        ({"inverse": 3}, "cannot be called"),
        ({"Inverse": abs}, "only ops start with a capital"),
    ],
)
def test_a_faulty_function_is_named_with_its_place(functions, message):
    with pytest.raises(RewriteError, match=message):
        rewrite.apply(parse(GRAPH), rewrite.Rules.parse(TEXT), functions=functions)


def test_no_cache_outlives_a_function_a_parameter_or_an_import(tmp_path):
    onnx.save(parse(GRAPH), model := tmp_path / "m.onnx")
    (path := tmp_path / "r.yaml").write_text("import: base.yaml\n" + TEXT)

    def factor(rules=path, **options):
        session = rewrite.Session(model, rules=[rules], **options)
        return session.run(None, {"x": np.ones((1, 2), np.float32)})[0][0, 0]

    for k in (3, 5):
        (tmp_path / "base.yaml").write_text(f"params: {{k: {k}}}\nexpressions: {{inverse(c): k}}")
        assert (factor(), factor(params={"k": 7})) == (k, 7)
        assert factor(rewrite.Rules.parse(TEXT.replace("inverse(c)", str(k)))) == k
    (tmp_path / "base.yaml").write_text("ops:")
    assert [factor(functions={"inverse": lambda c, k=k: k}) for k in (2, 9)] == [2, 9]


def test_a_file_gives_its_own_public_functions(tmp_path):
    (path := tmp_path / "f.py").write_text("from math import sin\ndef a(): ...\ndef _b(): ...\n")
    assert list(read_functions(path)) == ["a"]
    path.write_text("from math import sin\n__all__ = ['sin']\n")
    assert list(read_functions(path)) == ["sin"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def inverse(c):\n    return c.nothing\n", "raised AttributeError at f.py:2"),
        ("def inverse(c)\n", "f.py:1: expected ':'"),
        ("\nimport absent\n", "raised ModuleNotFoundError at f.py:2"),
    ],
)
def test_the_command_names_the_line_and_writes_nothing(
    text, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(GRAPH), "m.onnx")
    (tmp_path / "r.yaml").write_text(TEXT)
    (tmp_path / "f.py").write_text(text)
    done = run_cli(capsys, "apply", "m.onnx", "-o", "o.onnx", "-r", "r.yaml", "--functions", "f.py")
    assert (done.code, message in done.err) == (2, True), done.err
    assert not (tmp_path / "o.onnx").exists()
