from pathlib import Path

import numpy as np
import pytest

from rewrite.engine.ort import plain_session

QUANTIZE = "quantize net.onnx --calibration net.calib.npz -o q.onnx"


def test_it_reports_the_error_of_the_model_that_it_writes(desk):
    summary = desk.json(QUANTIZE)
    assert summary["quantized"]["Conv"] == 6 and summary["samples"]["calibration"] == 8
    want, got = (
        np.array([session.run(None, {"x": row[None]}) for row in np.load("net.calib.npz")["x"]])
        for session in map(plain_session, ("net.onnx", "q.onnx"))
    )
    error = np.linalg.norm(got - want) / np.linalg.norm(want)
    assert summary["outputs"]["y"]["relative_l2"] == pytest.approx(error, rel=1e-3)


def test_exclude_and_test_samples(desk):
    outcome = desk.run(f"{QUANTIZE} --exclude stem --exclude Gemm --test net.npz")
    assert "5 Conv" in outcome.out and "Gemm" not in outcome.out and not outcome.err
    assert "on 1 of the samples in net.npz" in outcome.out


def test_poor_samples_get_a_warning(desk):
    np.savez("faint.npz", x=np.load("net.calib.npz")["x"] / 100)
    outcome = desk.run("quantize net.onnx --calibration faint.npz --test net.npz -o q.onnx")
    assert "far from the float model's" in outcome.err


def test_bad_samples_leave_no_model(desk):
    np.savez("bad.npz", X=np.zeros(1))
    outcome = desk.run("quantize net.onnx --calibration bad.npz -o q.onnx", code=2)
    assert outcome.err.startswith("bad.npz: ") and not Path("q.onnx").exists()
