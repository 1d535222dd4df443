"""`Session` on a compiled folder."""

import gc
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rewrite
from rewrite.backend.target import is_x86
from tests.backend.export.linking import compiled
from tests.backend.runtime.agreement import assert_same, devices, floats, opened
from tests.support import ROOT

MODEL = """g (float[N, 3] x, int64[M] i, float[3] w) => (float[M, 3] y, int64[2] s, float[M, 3] y)
    <float[3] w = {1, 2, 3}> { p = Mul(x, w)  [pick] y = Gather(p, i)  s = Shape(y) }"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return compiled(MODEL, tmp_path_factory.mktemp("folder"))


def feed(rows, seed=0):
    return {"x": floats(3, rows, seed=seed).T, "i": np.arange(rows)[::-2]}


def test_it_stands_in_for_a_session_on_the_model(folder):
    stored, session = rewrite.Session(str(folder), threads=2), opened(MODEL)
    assert stored.get_inputs() == session.get_inputs()
    assert stored.get_outputs() == session.get_outputs()
    assert stored.get_overridable_initializers() == stored.dispatches == []
    assert stored.get_modelmeta() == session.get_modelmeta()
    assert_same(pickle.loads(pickle.dumps(stored)).run(None, feed(4)), session.run(None, feed(4)))
    feeds = [feed(rows, rows) for rows in (1, 2, 7, 1000) * 5]
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda each: stored.run(None, each), feeds))
    assert_same(stored.run(["s"], feed(5)), [np.int64([3, 3])])
    assert set(devices(stored)) == {"native"}
    stored.close()
    gc.collect()
    assert_same(results, [session.run(None, each) for each in feeds])


def test_a_model_with_no_kernel_to_run(tmp_path):
    text = "g (float[N, 0] x) => (int64[2] y, float[N, 0] x) { y = Shape(x) }"
    x = floats(5, 0)
    assert_same(
        rewrite.Session(compiled(text, tmp_path)).run(None, {"x": x}), [np.int64([5, 0]), x]
    )


def test_errors_of_a_run(folder):
    session = rewrite.Session(folder)
    for wrong, words in (
        ({"i": np.int64([9])}, "node 'pick': .*out of"),
        ({"x": floats(2, 4)}, r"must have the shape \[N, 3\]"),
        ({"x": floats(0, 3)}, "not compiled for these sizes"),
        ({"w": floats(3)}, "no input 'w'"),
    ):
        with pytest.raises(rewrite.RewriteError, match=words):
            session.run(None, feed(2) | wrong)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("model.o", lambda data: data[:-9], "damaged"),
        ("model.weights", lambda data: data[:30], "cut short"),
        ("model.weights", lambda data: data[:-1], "cut short"),
        ("model.weights", lambda data: data.replace(b"prefix", b"prefox"), "damaged"),
        ("model.weights", lambda data: data[:8] + b"\2" + data[9:], "format version 2"),
    ],
)
def test_a_damaged_folder_is_refused(name, change, words, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    with pytest.raises(rewrite.RewriteError, match=words):
        rewrite.Session(copy)


def test_what_a_folder_cannot_do_is_refused(folder, tmp_path):
    with pytest.raises(rewrite.RewriteError, match=r"model\.o: No such file"):
        rewrite.Session(tmp_path)
    with pytest.raises(rewrite.RewriteError, match="it is compiled for"):
        rewrite.Session(folder, isa="generic")
    with pytest.raises(rewrite.RewriteError, match="compiled already"):
        rewrite.Session(folder, rules=["mine.yaml"])


@pytest.mark.skipif(not is_x86(), reason="the stored object is for x86-64")
def test_a_folder_of_version_1_still_opens():
    """It is MODEL for the target `generic`. Never write it again."""
    stored = rewrite.Session(ROOT / "tests/data/compiled-1")
    assert_same(stored.run(None, feed(7)), opened(MODEL).run(None, feed(7)))
