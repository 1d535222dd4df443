"""Models from before opset 7. ONNX Runtime lacks most of their ops, so numpy says what is right."""

import numpy as np
import pytest

import rewrite
from rewrite.engine.ort import plain_session
from tests.support import parse, run_cli

X = np.random.default_rng(0).standard_normal((2, 3, 2, 3)).astype(np.float32)
K = np.float32([1, 2, 3])
COLUMN = K.reshape(3, 1, 1)
CASES = [
    (6, "y = Add<broadcast = 1, axis = 1>(x, k)", X + COLUMN),
    (6, "y = Div<broadcast = 1>(x, k)", X / K),
    (
        1,
        "r = Relu<consumed_inputs = [0]>(x) y = Pow<broadcast = 1, axis = 1>(r, k)",
        X.clip(0) ** COLUMN,
    ),
    (6, "y = PRelu(x, k)", np.where(X < 0, X * COLUMN, X)),
    (
        6,
        "y = BatchNormalization<is_test = 1, epsilon = 0.0>(x, k, k, k, k)",
        (X - COLUMN) * COLUMN**0.5 + COLUMN,
    ),
    (6, "y, mask = Dropout<is_test = 1>(x)", X),
    (
        6,
        "f = Flatten<axis = 3>(x) y = Gemm<broadcast = 1, transB = 1>(f, f, two)",
        X.reshape(-1, 3) @ X.reshape(-1, 3).T + 2,
    ),
    (
        1,
        "r = Reshape<shape = [0, 3, 6]>(x) y = Mul<broadcast = 1, axis = 1>(r, k)",
        (X * COLUMN).reshape(2, 3, 6),
    ),
    (
        1,
        "c = Concat(x, x) a, b = Split<axis = 1, split = [3, 3]>(c) "
        "y = Sub<broadcast = 1, axis = 1>(b, k)",
        X - COLUMN,
    ),
    (1, 'd = Cast<to = "DOUBLE">(x) y = Cast<to = "FLOAT">(d)', X),
    (
        1,
        "y = Pad<paddings = [0, 0, 1, 0, 0, 0, 0, 2]>(x)",
        np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)]),
    ),
    (1, "y = Tile(x, two, two)", np.tile(X, (1, 1, 2, 1))),
    (1, "y = GlobalLpPool<p = 1.0>(x)", abs(X).sum((2, 3), keepdims=True)),
    (1, "y = Upsample<height_scale = 2.0, width_scale = 1.0>(x)", X.repeat(2, 2)),
    (5, "y = Selu(x)", 1.0507 * np.where(X > 0, X, 1.6732 * np.expm1(X))),
]


def early(body, opset, rank=4):
    return parse(f"""<ir_version: 3, opset_import: ["" : {opset}]>
    g (float[2, 3, 2, 3] x, float[3] k, float[1] two) => (float[{", ".join("?" * rank)}] y)
    <float[3] k = {{1, 2, 3}}, float[1] two = {{2}}> {{ {body} }}""")


@pytest.mark.parametrize("target", [None, 18])
@pytest.mark.parametrize(("opset", "body", "want"), CASES, ids=[case[1] for case in CASES])
def test_an_early_model_is_upgraded(opset, body, want, target):
    after = rewrite.apply(early(body, opset, want.ndim), opset=target).model
    assert after.opset_import[0].version == (target or 7)
    (have,) = plain_session(after.SerializeToString()).run(None, {"x": X})
    np.testing.assert_allclose(have, want, rtol=1e-5, atol=1e-6)


def test_it_can_be_checked_and_run():
    model = early(CASES[0][1], 6)
    assert rewrite.apply(model, check=True).model.opset_import[0].version == 7
    np.testing.assert_array_equal(rewrite.Session(model).run(None, {"x": X})[0], X + COLUMN)


def test_one_for_training_is_refused(tmp_path, capsys):
    path = tmp_path / "old.onnx"
    path.write_bytes(early("y = Dropout<is_test = 0>(x)", 6).SerializeToString())
    outcome = run_cli(capsys, "apply", path, "-o", tmp_path / "out.onnx")
    assert outcome.code == 2 and "old.onnx" in outcome.err and "training mode" in outcome.err
