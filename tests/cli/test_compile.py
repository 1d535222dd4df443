"""`rewrite compile`."""

import json

import numpy as np
import onnx
import pytest

import rewrite
from tests.support import parse, run_cli

HEADER = '<ir_version: 10, opset_import: ["" : 18]>\n'
RELU = HEADER + "g (float[N, 3] x) => (float[N, 3] y) { y = Relu(x) }"
FILES = ["model.h", "model.o", "model.weights", "run.c"]


@pytest.fixture
def compile_(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(text, *flags):
        (tmp_path / "m.onnxtxt").write_text(text)
        return run_cli(capsys, "compile", "m.onnxtxt", *flags)

    return call


def test_it_writes_four_files_and_says_what_they_take(compile_, tmp_path):
    done = compile_(RELU, "-o", "new/out", "--target", "generic")
    assert done.code == 0 and "float32[?, 3]" in done.out and "cc new/out/run.c" in done.out
    done = compile_(RELU, "-o", "new/out", "--input-shape", "x:5,3", "--json")
    report = json.loads(done.out)
    assert report["outputs"] == [{"name": "y", "type": "float32", "shape": [5, 3]}]
    written = {path.name: path.stat().st_size for path in (tmp_path / "new/out").iterdir()}
    assert written == report["files"] and sorted(written) == FILES


def test_nodes_without_kernels_are_listed_by_cause(compile_, tmp_path):
    text = """g (float[3, 3] x, bool c) => (float a, float b, float[3, 3] d, float[3, 3] e) {
        [one] a = Det(x)  n = Neg(x)  [two] b = Det(n)
        [branch] d = If(c) <then_branch = t () => (float[3, 3] p) { p = Abs(x) },
                            else_branch = f () => (float[3, 3] q) { q = Exp(x) }>
        [seeded] e = RandomNormalLike<seed = 1.0>(x)
    }"""
    done = compile_(HEADER + text, "-o", "out", "--json")
    assert done.code == 1 and "node 'two' (Det)" in done.err
    causes = json.loads(done.out)["causes"]
    assert causes.pop("Det has no kernel") == ["node 'one' (Det)", "node 'two' (Det)"]
    assert causes.pop("control flow has no kernel") == ["node 'branch' (If)"]
    ((cause, places),) = causes.items()
    assert "seed" in cause and places == ["node 'seeded' (RandomNormalLike)"]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("g (string[2] x) => (string[2] x) {}", "do not take string\n    input 'x'"),
        ("g (float[] x) => (float[] y) { y = Relu(x) }", "--input-shape gives it one"),
        ("g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x) }", "no sequences"),
        ("g (float[2] x) => (bfloat16[2] y) { y = Cast<to = 16>(x) }", "do not take bfloat16"),
    ],
)
def test_what_c_cannot_be_given_is_refused(text, words, tmp_path):
    with pytest.raises(rewrite.RewriteError, match=words):
        rewrite.compile(parse(text), tmp_path)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-o m.onnxtxt", "is not a folder"),
        ("-o m.onnxtxt/below", "is not a folder"),
        ("-o out --prefix 1st", "a prefix is"),
        ("-o out --prefix a(){}", "a prefix is"),
        ("-o out --target avx3", "avx2"),
        ("-o out --threads 0", "from 1 to 1024"),
    ],
)
def test_bad_arguments(flags, words, compile_, tmp_path):
    done = compile_(RELU, *flags.split())
    assert done.code == 2 and words in done.err
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnxtxt"]


@pytest.mark.parametrize(("model", "data"), [("m.onnx", "model.weights"), ("model.o", "m.data")])
def test_no_file_of_the_model_is_replaced(model, data, tmp_path):
    proto = parse("g (float[3] x) => (float[3] y) { y = Mul(x, w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    onnx.save(proto, tmp_path / model, save_as_external_data=True, location=data, size_threshold=0)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(rewrite.RewriteError, match=r"holds the weights of|is the model"):
        rewrite.compile(tmp_path / model, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
