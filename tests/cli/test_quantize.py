from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import rewrite
from rewrite.engine.ort import plain_session
from tests.support import ops, parse

QUANTIZE = "quantize net.onnx --calibration net.calib.npz -o q.onnx"


def error(path):
    rows = np.load("net.calib.npz")["x"]
    want, got = (
        np.array([session.run(None, {"x": row[None]}) for row in rows])
        for session in map(plain_session, ("net.onnx", path))
    )
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def test_it_is_as_good_as_the_sample_and_runs_natively(desk):
    summary = desk.json(QUANTIZE)
    onnx.checker.check_model("q.onnx", full_check=True)
    assert summary["quantized"]["Conv"] == 6 and summary["samples"]["calibration"] == 8
    assert summary["outputs"]["y"]["relative_l2"] == pytest.approx(error("q.onnx"), rel=1e-3)
    assert error("q.onnx") <= 1.25 * error("net.int8.onnx")
    assert Path("q.onnx").stat().st_size <= 1.1 * Path("net.int8.onnx").stat().st_size
    session = rewrite.Session("q.onnx", placement="qualifying")
    session.run(None, dict(np.load("net.npz")))
    assert {dispatch.device for dispatch in session.dispatches} == {"native"}
    assert ops(rewrite.apply("q.onnx", ["fuse", "lower"], inline=True).model).count("Conv") == 0


def test_exclude_and_test_samples(desk):
    outcome = desk.run(f"{QUANTIZE} --exclude stem --exclude Gemm --test net.npz")
    assert "5 Conv" in outcome.out and "Gemm" not in outcome.out and not outcome.err
    assert "on 1 of the samples in net.npz" in outcome.out


def test_an_old_export_with_a_mask_and_overridable_weights(desk):
    text = """g (float[B, L, 8] x, float[B, 1, L] mask, float[8, 8] w) => (float[B, L, 8] y)
        <float low = {-3e38}> {
            q = MatMul(x, w)  k = Transpose<perm=[0, 2, 1]>(x)  s = MatMul(q, k)
            m = Mul(mask, low)  t = Add(s, m)  p = Softmax<axis=2>(t)  y = MatMul(p, x)
        }"""
    model, random = parse(text, opset=11), np.random.default_rng(0)
    weights = random.normal(0, 0.1, (8, 8)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    model.metadata_props.add(key="author", value="me")
    onnx.save(model, "m.onnx")
    mask = np.tile(np.float32([0, 0, 0, 1, 1]), (6, 1, 1))
    np.savez("c.npz", x=random.normal(size=(6, 5, 8)).astype(np.float32), mask=mask)
    summary = desk.json("quantize m.onnx --calibration c.npz -o q.onnx")
    assert summary["quantized"] == {"MatMul": 1} and summary["outputs"]["y"]["relative_l2"] < 0.02
    result = onnx.load("q.onnx")
    assert [value.name for value in result.graph.input] == ["x", "mask"]
    assert result.metadata_props == model.metadata_props


def test_weights_and_biases_that_layers_share(desk):
    desk.model("""g (float[1, 2] x) => (float[1, 2] y)
        <float[2, 2] w = {1, 0.02, -3, 0.05}, float[2] b = {0.5, -0.25}>
        { p = Gemm(x, w, b)  q = Gemm<transB=1>(p, w, b)  r = MatMul(q, w)  y = Add(r, b) }""")
    np.savez("c.npz", x=np.random.default_rng(0).normal(size=(16, 2)).astype(np.float32))
    summary = desk.json("quantize m.onnx --calibration c.npz -o q.onnx")
    assert summary["outputs"]["y"]["relative_l2"] < 0.02
    desk.run("apply q.onnx -o o.onnx -r fuse -r lower --check")


def test_poor_samples_get_a_warning(desk):
    np.savez("faint.npz", x=np.load("net.calib.npz")["x"] / 100)
    outcome = desk.run("quantize net.onnx --calibration faint.npz --test net.npz -o q.onnx")
    assert "far from the float model's" in outcome.err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"X": x}, "no input 'X'; did you mean 'x'?"),
        (lambda x: {}, "no array for the input 'x'"),
        (lambda x: {"x": x.astype(np.float64)}, "must be float32, not float64"),
        (lambda x: {"x": x.transpose(0, 2, 3, 1)}, "[samples, 3, 32, 32], not [8, 32, 32, 3]"),
        (lambda x: {"x": x[0]}, "one sample a row"),
        (lambda x: {"x": x[:0]}, "no samples"),
        (lambda x: {"x": x * np.float32("nan")}, "NaN"),
    ],
)
def test_bad_samples(desk, change, message):
    np.savez("bad.npz", **change(np.load("net.calib.npz")["x"]))
    outcome = desk.run("quantize net.onnx --calibration bad.npz -o q.onnx", code=2)
    assert outcome.err.startswith("bad.npz: ") and message in outcome.err
    assert not Path("q.onnx").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("net.int8.onnx", "quantized already"),
        ("net.onnx --exclude stme", "did you mean 'stem'"),
        ("net.onnx --exclude Conv --exclude Gemm", "nothing to quantize"),
    ],
)
def test_bad_models_and_names(desk, arguments, message):
    assert message in desk.run(f"quantize {arguments} --calibration net.npz -o q.onnx", 2).err
