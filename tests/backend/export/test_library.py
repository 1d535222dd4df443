"""The C interface, called from C under AddressSanitizer."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.backend.export.linking import HERE, SANITIZED, STRICT, compiled, symbols
from tests.support import parse

CALLER = Path(__file__).with_name("caller.c")
CASES = re.findall(r"^    TEST\((\w+)\);", CALLER.read_text(), re.MULTILINE)


def two_folders(folder, **options):
    model = parse("""g (int64[N] ids, float[N, 1] scale, float[P, 64] past)
        => (float[T, 64] present, int64[1, K] places, int16[3] fixed, int64[N] ids)
        <int16[3] fixed = {1, 2, -3}> {
        rows = Gather(table, ids)  same = MatMul(rows, eye)  new = Mul(same, scale)
        present = Concat<axis = 0>(past, new)  places = NonZero(ids)
    }""")
    table = np.arange(10, dtype="f")[:, None].repeat(64, 1)
    for name, array in {"table": table, "eye": np.eye(64, dtype="f")}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    other = "g (float[A] a, float[B] b) => (float[C] y) { y = Add(a, b) }"
    compiled(other, folder / "other", prefix="other", **options)
    return compiled(model, folder, threads=3, **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return two_folders(tmp_path_factory.mktemp("library"))


@pytest.fixture(scope="module")
def caller(folder):
    return HERE.link(folder, [CALLER, "model.o", "other/model.o"], [*STRICT, *SANITIZED], "caller")


@pytest.mark.parametrize("case", CASES)
def test_from_c(case, caller):
    done = caller.call(case)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_object_has_no_state_and_shows_only_its_interface(folder):
    found = symbols(folder)
    declared = re.findall(r"\b(model_\w+)\(", (folder / "model.h").read_text())
    assert {name for name, kind in found.items() if kind == "T"} == set(declared)
    assert set(found.values()) <= set("TtUr")


def test_it_links_without_the_compilers_library_and_as_a_shared_one(folder):
    flags = "-shared", "-nostdlib", "-Wl,--no-undefined,-z,text,--fatal-warnings"
    HERE.link(folder, ["model.o", "-lc"], flags, "libmodel.so")


def test_weights_that_are_cut_short_or_damaged_are_refused(folder):
    program, whole = HERE.link(folder), (folder / "model.weights").read_bytes()
    for content, words in (
        (b"", "not a file of compiled weights"),
        (whole[:20], "cut short"),
        (whole[:-1], f"cut short: {len(whole) - 1} bytes of {len(whole)}"),
        (whole[:-99] + bytes(99), "damaged"),
        (whole + b"\n", "damaged"),
    ):
        (folder / "bad").write_bytes(content)
        done = program.call("bad", *["x.npy"] * 7)
        assert done.returncode == 2
        assert done.stderr.startswith("bad: ") and words in done.stderr


def test_the_same_graph_with_other_weights_is_another_object(tmp_path):
    text = "g (float[2] x) => (float[2] y) <float[2] w = {1, %d}> { y = Mul(x, w) }"
    one, again, two = (compiled(text % n, tmp_path / f"{at}") for at, n in enumerate((5, 5, 6)))
    for path in one.iterdir():
        assert path.read_bytes() == (again / path.name).read_bytes()
    done = HERE.link(one).call(two / "model.weights", "x.npy", "y.npy")
    assert "belong to another object" in done.stderr
