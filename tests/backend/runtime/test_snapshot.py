"""A model that is opened again comes from the cache, unless anything about it has changed."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import rewrite
from rewrite.backend.runtime import opening
from rewrite.engine import cache
from tests.backend.runtime.agreement import floats
from tests.support import ROOT, parse

X = floats(3, 64)
RULE = "version: 1\nrules:\n  - name: mine\n    match: Relu(x)\n    rewrite: {}(x)\n"


@pytest.fixture(autouse=True)
def builds(tmp_path, monkeypatch):
    """The models that have gone through the rules."""
    monkeypatch.setenv("REWRITE_CACHE", str(tmp_path / "cache"))
    seen, optimise = [], opening.optimise
    monkeypatch.setattr(opening, "optimise", lambda *all_: seen.append(all_) or optimise(*all_))
    return seen


def saved(path, seed=0, rows=3, middle="Identity(r)", **options):
    """Writes a model, and returns what it gives for X without `middle`."""
    model = parse(f"""g (float[{rows}, 64] x) => (float[{rows}, 64] y) {{
        p = MatMul(x, w)  r = Relu(p)  m = {middle}  y = MatMul(m, w)
    }}""")
    w = floats(64, 64, seed=seed) / 8
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, path, **options)
    return pytest.approx(np.maximum(X @ w, 0) @ w, abs=1e-4)


def result(path, **options):
    return rewrite.Session(path, **options).run(None, {"x": X})[0]


@pytest.mark.parametrize("rows", [3, "N"])
@pytest.mark.parametrize("middle", ["Identity(r)", 'Einsum<equation = "ij->ij">(r)'])
def test_the_second_session_is_the_first_without_the_work(tmp_path, builds, rows, middle):
    wanted = saved(tmp_path / "m.onnx", rows=rows, middle=middle)
    first, second = (rewrite.Session(tmp_path / "m.onnx") for _ in range(2))
    assert len(builds) == 1
    assert all(session.run(None, {"x": X})[0] == wanted for session in (first, second))
    assert (second.dispatches, second.get_inputs()) == (first.dispatches, first.get_inputs())


def test_another_process_takes_it_over(tmp_path):
    wanted = saved(tmp_path / "m.onnx")
    result(tmp_path / "m.onnx", threads=7)  # kernels that no other test has compiled
    script = f"""from {__name__} import *
opening.optimise = opening.load_rules = None
np.save(sys.argv[2], result(sys.argv[1], threads=7))"""
    command = [sys.executable, "-c", script, tmp_path / "m.onnx", tmp_path / "y.npy"]
    subprocess.run(command, cwd=ROOT, check=True, timeout=120)
    assert np.load(tmp_path / "y.npy") == wanted


def test_a_model_that_changes_but_keeps_its_size_and_time_is_read_again(tmp_path):
    for seed in range(2):
        wanted = saved(tmp_path / "m.onnx", seed)
        os.utime(tmp_path / "m.onnx", (0, 0))
        assert result(tmp_path / "m.onnx") == wanted


def test_external_data_that_changes_behind_a_link_is_read_again(tmp_path, builds):
    link = tmp_path / "weights"
    for seed in range(2):
        link.unlink(missing_ok=True)
        wanted = saved(tmp_path / "m.onnx", seed, save_as_external_data=True, location=link.name)
        link.symlink_to(link.rename(tmp_path / f"blob{seed}"))
        assert result(tmp_path / "m.onnx") == wanted == result(tmp_path / "m.onnx")
    assert len(builds) == 2


def test_a_model_that_is_replaced_while_it_opens_is_not_kept(tmp_path, monkeypatch):
    path, load = tmp_path / "m.onnx", opening.load_model
    saved(path)
    with monkeypatch.context() as patch:
        patch.setattr(opening, "load_model", lambda source: (saved(path, 1), load(source))[1])
        result(path)
    wanted = saved(path)
    assert result(path) == wanted


def test_rules_and_options_count(tmp_path, builds):
    path, rules = tmp_path / "m.onnx", tmp_path / "rules"
    wanted = saved(path)
    rules.mkdir()
    found = [result(path)]
    for op in ("Abs", "Neg"):
        (rules / "mine.yaml").write_text(RULE.format(op))
        found.append(result(path, rules=[rules]))
    assert len({array.tobytes() for array in found}) == 3
    for options in ({"isa": "generic"}, {"threads": 2}, {"placement": "qualifying"}):
        assert result(path, **options) == wanted
    assert len(builds) == 6


@pytest.mark.parametrize("damage", ["empty", "short", "long", "count", "size", "data", "foreign"])
def test_a_bad_entry_is_rebuilt(tmp_path, builds, damage):
    saved(tmp_path / "other.onnx", seed=1)
    result(tmp_path / "other.onnx")
    (foreign,) = cache.folder().glob("*.session")
    wanted = saved(tmp_path / "m.onnx")
    result(tmp_path / "m.onnx")
    (entry,) = set(cache.folder().glob("*.session")) - {foreign}
    good = entry.read_bytes()
    bad = {"empty": b"", "short": good[:-99], "long": good + b".", "foreign": foreign.read_bytes()}
    for name, at in {"count": 7, "size": 9, "data": len(good) - 99}.items():
        bad[name] = good[:at] + bytes([good[at] ^ 0x40]) + good[at + 1 :]
    entry.write_bytes(bad[damage])
    assert result(tmp_path / "m.onnx") == wanted == result(tmp_path / "m.onnx")
    assert len(builds) == 3
