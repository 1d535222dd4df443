import json
import subprocess
import sys

import numpy as np
import pytest

from rewrite.backend import peers
from rewrite.backend.runtime.runner import Runner
from tests.support import ROOT, run_cli

MODEL = """<ir_version: 10, opset_import: ["" : 18]>
g (float[N, 2] x) => (float[N, 2] file, float[M] top) <float[2, 2] w = {1, 2, 3, 4}> {
    [product] p = MatMul(x, w)  file = Relu(p)
    [largest] top = Unique(file)
}"""


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnxtxt").write_text(MODEL)
    np.savez("x.npz", x=np.float32([[1, 1], [1, -1]]))


def test_run_saves_the_outputs(capsys):
    outcome = run_cli(capsys, "run", "m.onnxtxt", "--input", "x.npz", "-o", "y.npz")
    assert outcome.code == 0
    assert "1 native" in outcome.out and "1 on the host" in outcome.out
    assert np.load("y.npz")["file"].tolist() == [[4, 6], [0, 0]]


def test_the_profile_shows_where_each_dispatch_ran(capsys):
    lines = run_cli(capsys, "run", "m.onnxtxt", "--profile").out.splitlines()
    rows = [line.split() for line in lines if line[:1].isdigit()]
    assert [row[2:4] for row in rows] == [["native", "matmul"], ["host", "Unique"]]


@pytest.mark.parametrize(
    ("listing", "text"), [("loops", "for "), ("ir", "define i32 @kernel"), ("asm", "kernel:")]
)
def test_a_dispatch_can_be_printed(capsys, listing, text):
    assert text in run_cli(capsys, "run", "m.onnxtxt", "--show", listing, "--dispatch", "0").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--isa", "neon"], "unknown instruction set"),
        (["run", "--input", "wrong.npz"], "x"),
        (["run", "--input", "absent.npz"], "absent.npz"),
        (["run", "--dispatch", "largets"], "did you mean 'largest'"),
        (["bench", "--against", "tensorrt"], "unknown runtime 'tensorrt'"),
        (["bench", "--seconds", "0"], "must be positive"),
    ],
)
def test_bad_input_exits_with_2_and_keeps_the_old_output(capsys, tmp_path, arguments, message):
    np.savez("wrong.npz", x=np.zeros((2, 3), "f"))
    (tmp_path / "y.npz").write_text("old")
    output = ["-o", "y.npz"] if arguments[0] == "run" else []
    outcome = run_cli(capsys, *arguments, "m.onnxtxt", *output)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert (tmp_path / "y.npz").read_text() == "old"


def test_the_outputs_never_replace_the_model(capsys, tmp_path):
    outcome = run_cli(capsys, "run", "m.onnxtxt", "-o", tmp_path / "m.onnxtxt")
    assert outcome.code == 2 and "already uses that file" in outcome.err
    assert (tmp_path / "m.onnxtxt").read_text() == MODEL


@pytest.mark.skipif("openvino" not in peers.installed_peers(), reason="no OpenVINO here")
def test_bench_keeps_openvino_from_loading_its_telemetry(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was loaded')")
    script = "import pathlib, rewrite.backend.peers as p\n"
    script += "p.open_openvino(pathlib.Path('m.onnxtxt'), 1)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_bench_reports_each_runtime(capsys):
    outcome = run_cli(capsys, "bench", "m.onnxtxt", "--seconds", "0.01", "--json")
    report = json.loads(outcome.out)
    assert (outcome.code, report["passed"]) == (0, True)
    assert report["dispatches"] == {"native": 1, "host": 1}
    ours, peer = report["runtimes"]["rewrite"], report["runtimes"]["onnxruntime"]
    assert peer["speedup"] == pytest.approx(peer["seconds"] / ours["seconds"])
    assert 0 < report["peak_share"] < 1


def test_bench_fails_when_the_outputs_are_wrong(capsys, monkeypatch):
    run = Runner.run
    monkeypatch.setattr(Runner, "run", lambda *given: [y * 1.01 for y in run(*given)])
    arguments = ["--input", "x.npz", "--against", "onnxruntime", "--seconds", "0.01"]
    outcome = run_cli(capsys, "bench", "m.onnxtxt", *arguments)
    assert outcome.code == 1
    assert "measured peak" in outcome.out and "off by 0.01" in outcome.err


def test_bench_compares_maps(capsys):
    path = ROOT / "tests/data/hazards/zipmap-output.onnxtxt"
    flags = "--against", "none", "--seconds", 0.01, "--placement", "qualifying"
    assert run_cli(capsys, "bench", path, *flags).code == 0
