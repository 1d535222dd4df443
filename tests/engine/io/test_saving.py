"""No save loses or corrupts anything, wherever it is stopped."""

import errno
import itertools
import os
import shutil
import signal
import stat
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

from rewrite.engine.io.atomic import scratch_folder
from rewrite.engine.io.files import load_model, save_model
from rewrite.engine.ort import plain_session
from rewrite.grammar.errors import RewriteError
from tests.support import parse, run_cli

OLD, NEW = 10 + 3, 10 * 5  # mixed, graph and weights give 15 or 30


def write(path, op="Add", weight=3, location=None):
    model = parse(f"g (float x) => (float[300] y) {{ y = {op}(x, w) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(300, weight, "f"), "w"))
    path.parent.mkdir(parents=True, exist_ok=True)
    location = location or f"{path.name}.data"
    onnx.save(model, path, save_as_external_data=True, location=location)
    return path


def answer(path):
    return plain_session(str(path)).run(None, {"x": np.array(10, "f")})[0][-1]


def listing(folder):
    return sorted(str(p.relative_to(folder)) for p in folder.rglob("*") if not p.is_dir())


@pytest.fixture
def new(tmp_path_factory):
    return load_model(write(tmp_path_factory.mktemp("new") / "n.onnx", "Mul", 5))


def in_a_child(work):
    if (child := os.fork()) == 0:
        try:
            os._exit(work())
        finally:
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def stopped_save(model, path, number, stop):
    """Call `stop` before the save's file operation `number`. Returns 1 if it had so many."""
    count = itertools.count()

    def watch(frame, event, function):
        if event == "c_call" and is_file_operation(function) and next(count) == number:
            stop()

    sys.setprofile(watch)
    with suppress(RewriteError, KeyboardInterrupt):
        save_model(model, path)
    return int(next(count) > number)


def is_file_operation(function):
    names = "open", "write", "flush", "fsync", "fchmod", "replace", "symlink", "unlink", "preadv"
    return function.__name__ in names and not isinstance(function.__self__, str | bytes)


def fail():
    raise OSError(errno.ENOSPC, "No space left on device")


STOPS = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "terminate": lambda: signal.raise_signal(signal.SIGTERM),
    "interrupt": lambda: signal.default_int_handler(signal.SIGINT, None),
    "full disk": fail,
}


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.parametrize(
    ("stop", "linked"),
    [
        ("kill", False),
        ("terminate", True),
        *(pytest.param(stop, stop == "kill", marks=pytest.mark.slow) for stop in STOPS),
    ],
)
def test_a_save_that_is_stopped_leaves_one_whole_model(tmp_path, new, stop, linked):
    answers = []
    for number in itertools.count():
        folder = tmp_path / str(number)
        path = target = write(folder / "store/m.onnx")
        if linked:
            for name in ("m.onnx", "m.onnx.data"):
                (folder / name).symlink_to(f"store/{name}")
            path = folder / "m.onnx"
        before = listing(folder)
        code = in_a_child(lambda: stopped_save(new, path, number, STOPS[stop]))  # noqa: B023
        assert code in {"kill": (0, -9), "terminate": (0, -15)}.get(stop, (0, 1))
        answers.append(answer(path))
        assert answer(target) == answers[-1]
        onnx.checker.check_model(target)
        if stop == "terminate" or code == 0 or (stop != "kill" and answers[-1] == OLD):
            assert listing(folder) == before
        if code == 0:
            break
    assert answers == sorted(answers) and set(answers) == {OLD, NEW} and len(answers) > 15


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_termination_removes_a_scratch_folder(tmp_path, monkeypatch):
    def work():
        with scratch_folder() as folder:
            (folder / "weights").touch()
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert in_a_child(work) == -signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_data_goes_beside_the_target_of_a_link(tmp_path, new):
    target, link = tmp_path / "store/v2.onnx", tmp_path / "latest.onnx"
    target.parent.mkdir()
    link.symlink_to("store/v2.onnx")
    save_model(new, link)
    assert link.is_symlink() and answer(link) == answer(target) == NEW
    assert listing(target.parent) == ["v2.onnx", "v2.onnx.data"]
    (tmp_path / "v2.onnx.data").unlink()  # a link, for runtimes that look only there
    save_model(load_model(link), tmp_path / "again.onnx")
    assert answer(tmp_path / "again.onnx") == NEW


@pytest.mark.parametrize("keep", [shutil.copy, shutil.move])
def test_a_backup_keeps_its_weights(tmp_path, new, keep):
    keep(write(tmp_path / "m.onnx"), tmp_path / "backup.onnx")
    for _ in range(2):
        save_model(new, tmp_path / "m.onnx")
    assert (answer(tmp_path / "backup.onnx"), answer(tmp_path / "m.onnx")) == (OLD, NEW)
    assert listing(tmp_path) == ["backup.onnx", "m.onnx", "m.onnx.data", "m.onnx.data1"]


def test_permissions_stay(tmp_path, new):
    path = write(tmp_path / "m.onnx")
    for file in tmp_path.iterdir():
        file.chmod(0o640)
    save_model(new, path)
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o640}


@pytest.mark.parametrize("data", ["m.onnx.data", "sub/weights"])
@pytest.mark.parametrize(
    "line",
    [
        "apply m.onnx -o DATA",
        "apply m.onnx -o alias",
        "apply m.onnx -o o.onnx --report DATA",
        "apply m.onnx -o o.onnx --save-plan DATA -r place",
        "run m.onnx -o DATA",
        "bisect m.onnx -o DATA",
        "quantize m.onnx --calibration x.npz -o DATA",
    ],
)
def test_no_command_writes_over_weights(tmp_path, monkeypatch, capsys, line, data):
    monkeypatch.chdir(tmp_path)
    Path("sub").mkdir()
    Path("alias").symlink_to(data)
    path = write(tmp_path / "m.onnx", location=data)
    outcome = run_cli(capsys, *line.replace("DATA", data).split())
    assert outcome.code == 2 and "holds the weights of m.onnx" in outcome.err
    assert answer(path) == OLD


def test_weights_that_are_named_like_a_model(tmp_path):
    path = write(tmp_path / "m.onnx", location="weights.onnx")
    with pytest.raises(RewriteError, match="holds the weights of"):
        save_model(load_model(path), tmp_path / "weights.onnx")
    assert answer(path) == OLD
