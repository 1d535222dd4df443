"""Integer products are exact in ONNX Runtime, also on a CPU where uint8 by int8 saturates."""

import numpy as np
import onnx
import pytest

import rewrite
from rewrite.engine import ort
from rewrite.engine.exact_products import without_saturation
from rewrite.engine.placement.pins import PIN_KEY
from tests.backend.runtime.agreement import agreeing, devices
from tests.support import ops, parse

HEADER = '<ir_version: 10, opset_import: ["" : 13, "com.microsoft" : 1, "local" : 1]>'
CONSTANTS = f"""<int8[4,4] w = {{{", ".join(["127"] * 16)}}}, int8 zw = {{-1}}, uint8 z = {{0}},
  float one = {{1}}, float[4] ones = {{1, 1, 1, 1}}, float step = {{1024}},
  int64[3] image = {{1, 4, 4}}, int64[3] filters = {{4, 4, 1}}>"""
X = {"x": np.full((4, 4), 255, np.uint8)}
SUM, CENTRED = 4 * 255 * 127, 4 * 255 * 128
IMAGES = "i = Reshape(x, image) f = Reshape(w, filters)"
LOCAL = """<domain: "local", opset_import: ["" : 13]>
  Product (a, b) => (c) { c = MatMulInteger(a, b) }"""
BRANCH = "g () => (int32[4,4] c) { c = MatMulInteger(x, w) }"


def model_of(body, dtype="int32", functions=""):
    signature = f"g (uint8[4,4] x) => ({dtype}[] y)"
    return parse(f"{HEADER} {signature} {CONSTANTS} {{ {body} }} {functions}")


@pytest.fixture(autouse=True)
def _on_any_cpu(monkeypatch):
    monkeypatch.setattr(ort, "saturates", lambda: True)


@pytest.mark.parametrize(
    ("body", "dtype", "wanted"),
    [
        ("y = MatMulInteger(x, w)", "int32", SUM),
        ("t = Transpose(w) y = MatMulInteger(x, t, z, zw)", "int32", CENTRED),
        ("i = Reshape(w, image) f = Reshape(x, filters) y = ConvInteger(i, f)", "int32", SUM),
        ("y = QLinearMatMul(x, one, z, w, one, zw, step, z)", "uint8", 128),
        (f"{IMAGES} y = QLinearConv(i, one, z, f, one, zw, step, z)", "uint8", 128),
        ("y = com.microsoft.QGemm(x, one, z, w, one, zw)", "float", CENTRED),
        ("y = com.microsoft.MatMulIntegerToFloat(x, w, one, ones)", "float", SUM),
        ("f = Cast<to = 1>(x) y = com.microsoft.DynamicQuantizeMatMul(f, w, ones)", "float", SUM),
        (
            """i = Reshape(x, image) t = Concat<axis = 1>(w, w, w) n = Sub(ones, ones)
            b = Concat<axis = 0>(n, n, n)
            y = com.microsoft.QAttention<num_heads = 1>(i, t, b, one, one)""",
            "float",
            SUM,
        ),
        ("y = local.Product(x, w)", "int32", SUM),
        (
            f"b = Cast<to = 9>(one) y = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(b)",
            "int32",
            SUM,
        ),
    ],
)
def test_the_oracle_is_exact(body, dtype, wanted):
    serialized = model_of(body, dtype, LOCAL).SerializeToString()
    assert without_saturation(without_saturation(serialized)) is None
    (y,) = ort.plain_session(serialized).run(None, X)
    assert np.unique(y).tolist() == [wanted]


def test_a_quantized_lstm_is_exact():
    """The weights' scale makes the input of every gate 1."""
    model = parse(f"""{HEADER} g (float[1,1,4] x) => (float[] y)
        <int8[1,4,4] w = {{{", ".join(["127"] * 16)}}}, int8[1,1,4] r = {{0, 0, 0, 0}},
         float[1] s = {{{1 / SUM}}}, int8[1] z = {{0}}>
        {{ y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 1>(x, w, r, , , , , , s, z, s, z)
        }}""")
    (y,) = ort.plain_session(model.SerializeToString()).run(
        None, {"x": np.full((1, 1, 4), 255, "f")}
    )
    gate = 1 / (1 + np.exp(-1))
    assert y.item() == pytest.approx(gate * np.tanh(gate * np.tanh(1)), 1e-5)


def test_external_weights_are_found(tmp_path):
    model = model_of("y = MatMulInteger(x, w)")
    weights = model.graph.initializer[0]
    weights.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    (y,) = ort.plain_session(str(tmp_path / "m.onnx")).run(None, X)
    assert (y == SUM).all()


def test_the_host_is_exact():
    model = model_of("y = MatMulInteger(x, w, z)")
    model.graph.node[0].metadata_props.add(key=PIN_KEY, value="host")
    session = rewrite.Session(model)
    assert (session.run(None, X)[0] == SUM).all()
    assert devices(session) == ["host"]


def test_folding_is_exact():
    body = "a = Constant<value = uint8[1,4] {255, 255, 255, 255}>() y = MatMulInteger(a, w)"
    folded = rewrite.apply(model_of(body)).model
    assert "MatMulInteger" not in ops(folded)
    assert (ort.plain_session(folded.SerializeToString()).run(None, X)[0] == SUM).all()


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize(("a", "b"), [("uint8", "int8"), ("int8", "uint8")])
@pytest.mark.parametrize(("op", "shape"), [("MatMul", "4,4"), ("Gemm", "4,4"), ("Conv", "4,4,1")])
def test_lowering_brings_in_no_product_that_saturates(op, shape, a, b, constant):
    data = np.full([int(size) for size in shape.split(",")], 127)
    weights = f"{b}[{shape}] w"
    stored = f", {weights} = {{{', '.join(['127'] * 16)}}}" if constant else ""
    model = parse(f"""g ({a}[{shape}] x {"" if constant else f", {weights}"}) => (float[{shape}] y)
        <float s = {{0.5}} {stored}>
        {{ f = DequantizeLinear(x, s) g = DequantizeLinear(w, s) y = {op}(f, g) }}""")
    result = rewrite.apply(model, rules=["fuse", "lower"])
    assert without_saturation(result.model.SerializeToString()) is None
    feed = {"x": data.astype(a)} | ({} if constant else {"w": data.astype(b)})
    session = agreeing(model, feed)
    if constant or op == "MatMul":
        assert f"lower-{op.lower()}" in result.fired
        assert devices(session) == ["native"]
