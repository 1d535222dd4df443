"""One golden case or more for each rule of the `fuse` and `lower` sets."""

import onnx
import pytest

from rewrite.engine.language.load import load_rules
from tests.judge import judge
from tests.rulekit import bodies, run
from tests.rules import decoder_cases
from tests.support import parse

HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
CONSTANTS = """<
  float s = {0.05}, uint8 z = {120}, float t = {0.11}, uint8 zt = {7}, float half = {0.5},
  float odd = {0.7317}, float step = {0.00390625},
  int8[2,2,1,1] w = {-57, 72, 116, 100}, int8[2,2] m = {3, -90, 41, 127}, int8 zw = {0},
  float[2] sw = {0.01, 0.02}, int8[2] zws = {0, 0}, int8[2] apart = {3, -2},
  int32[2] b = {250, -180}, float[2] sb = {0.0005, 0.001},
  float[2,2,1,1] fw = {1, -2, 3, 0.5}, float[2,2] fm = {1, -2, 3, 0.5}, float[2] g = {1, 2},
  int64[8] pads = {0, 0, 1, 1, 0, 0, 0, 0}, int64[1] last = {-1}
>"""
IMAGE = "float[1,2,2,2] x", "float[1,2,?,?] y"
BYTES = "uint8[1,2,2,2] x", "uint8[1,?,?,?] y"
ROWS = "uint8[3,2] x", "uint8[3,2] y"
DYNAMIC = "float[N,2] x", "float[?,2] y"
DQ = "f = DequantizeLinear(x, s, z)"
QDQ_CONV = f"""{DQ} wf = DequantizeLinear<axis = 0>(w, sw, zws)
  bf = DequantizeLinear<axis = 0>(b, sb)
  c = Conv(f, wf, bf)"""
TO_BYTES = "y = QuantizeLinear(c, t, zt)"
ANY_LENGTH = "uint8[N,2] x", "uint8[?,2] y"
WEIGHTED_SUM = f"""{DQ} k = Transpose(f) e = MatMul(f, k) p = Softmax(e)
  q = QuantizeLinear(p, step, zt) d = DequantizeLinear(q, step, zt) c = MatMul(d, f) {TO_BYTES}"""
SCORES = "DQ, Transpose, MatMulTail(DQ MatMul)"

FUSE = [
    (
        "fuse-weighted-sum",
        ANY_LENGTH,
        WEIGHTED_SUM,
        f"{SCORES}, MatMulTail_1(Softmax Q DQ DQ MatMul Q)",
    ),
    (
        "fuse-conv",
        IMAGE,
        "c = Conv(x, fw) e = Sigmoid(c) y = Mul(c, e)",
        "ConvTail(Conv Sigmoid Mul)",
    ),
    (
        "fuse-conv",
        IMAGE,
        "c = Conv(x, fw) h = Mul(c, half) d = Div(c, t) e = Erf(d) a = Add(e, s) y = Mul(h, a)",
        "ConvTail(Conv Mul Div Erf Add Mul)",
    ),
    (
        "fuse-conv",
        BYTES,
        f"""{QDQ_CONV} q = QuantizeLinear(c, t, z) d = DequantizeLinear(q, t, z) a = Add(d, f)
        y = QuantizeLinear(a, t, zt)""",
        "ConvTail(DQ DQ DQ Conv Q DQ Add Q)",
    ),
    ("fuse-conv", IMAGE, "c = ConvTranspose(x, fw) y = Relu(c)", "ConvTail(ConvTranspose Relu)"),
    ("fuse-matmul", DYNAMIC, "p = Gemm(x, fm, g) y = Relu(p)", "MatMulTail(Gemm Relu)"),
    (
        "fuse-matmul",
        DYNAMIC,
        """q, qs, qz = DynamicQuantizeLinear(x) k = Mul(qs, sw) p = MatMulInteger(q, m, qz, zws)
        c = Cast<to = 1>(p) y = Mul(c, k)""",
        "DynamicQ, MatMulTail(MatMulInteger Cast Mul Mul)",
    ),
    (
        "fuse-normalise",
        DYNAMIC,
        "a = Add(x, g) n = LayerNormalization(a, g) y = Relu(n)",
        "NormaliseTail(Add LayerNormalization Relu)",
    ),
    (
        "fuse-pool",
        BYTES,
        f"{DQ} c = GlobalAveragePool(f) {TO_BYTES}",
        "PoolTail(DQ GlobalAveragePool Q)",
    ),
    (
        "fuse-reduce",
        IMAGE,
        "a = Abs(x) r = ReduceSum(a, last) y = Sqrt(r)",
        "ReduceTail(Abs ReduceSum Sqrt)",
    ),
    (
        "fuse-elementwise",
        DYNAMIC,
        "a = Exp(x) c = Neg(x) y = Add(a, c)",
        "Elementwise(Exp Neg Add)",
    ),
    (
        "fuse-qlinear",
        ROWS,
        "y = QLinearMatMul(x, s, z, m, s, zw, t, zt)",
        "QLinearMatMul(QLinearMatMul)",
    ),
    (
        "quantize-joins-concat",
        BYTES,
        f"{DQ} c = Concat<axis = 1>(f, f) {TO_BYTES}",
        "ConcatTail(DQ Concat Q)",
    ),
    (
        "dequantize-joins-consumer",
        BYTES,
        f"{DQ} h = DequantizeLinear(x, t, z) c = Concat<axis = 1>(f, h) {TO_BYTES}",
        "ConcatTail(DQ DQ Concat Q)",
    ),
    (
        "dequantize-joins-producer",
        IMAGE,
        "c = Conv(x, fw) q = QuantizeLinear(c, t, z) y = DequantizeLinear(q, t, z)",
        "ConvTail(Conv Q DQ)",
    ),
    (
        "fill-joins-consumer",
        DYNAMIC,
        "n = Shape(x) k = Expand(half, n) p = MatMul(x, fm) y = Max(p, k)",
        "Shape, MatMulTail(MatMul Expand Max)",
    ),
    (
        "pad-joins-consumer",
        IMAGE,
        "p = Pad(x, pads) y = MaxPool<kernel_shape = [2, 2]>(p)",
        "MaxPool(Pad MaxPool)",
    ),
    (
        "fill-to-splat",
        DYNAMIC,
        "n = Shape(x) y = ConstantOfShape(n)",
        "Shape, Splat(ConstantOfShape)",
    ),
    (
        "qlinear-add",
        BYTES,
        "y = com.microsoft.QLinearAdd(x, s, z, x, t, zt, t, z)",
        "Elementwise(DQ DQ Add Q)",
    ),
    (
        "qlinear-mul",
        BYTES,
        "y = com.microsoft.QLinearMul(x, s, z, x, t, zt, odd, z)",
        "Elementwise(DQ DQ Mul Q)",
    ),
    (
        "qlinear-sigmoid",
        BYTES,
        "y = com.microsoft.QLinearSigmoid(x, s, z, t, zt)",
        "Elementwise(DQ Sigmoid Q)",
    ),
    (
        "qlinear-leaky-relu",
        BYTES,
        "y = com.microsoft.QLinearLeakyRelu<alpha = 0.3>(x, s, z, t, z)",
        "Elementwise(DQ LeakyRelu Q)",
    ),
    (
        "qlinear-global-average-pool",
        BYTES,
        "y = com.microsoft.QLinearGlobalAveragePool<channels_last = 0>(x, s, z, t, z)",
        "PoolTail(DQ GlobalAveragePool Q)",
    ),
    (
        "qlinear-average-pool",
        BYTES,
        "y = com.microsoft.QLinearAveragePool<kernel_shape = [2, 1]>(x, s, z, odd, z)",
        "PoolTail(DQ AveragePool Q)",
    ),
    (
        "qlinear-softmax",
        ROWS,
        "y = com.microsoft.QLinearSoftmax<axis = 1, opset = 13>(x, s, z, step, zt)",
        "NormaliseTail(DQ Softmax Q)",
    ),
    (
        "qlinear-concat",
        BYTES,
        "y = com.microsoft.QLinearConcat<axis = 1>(t, z, x, s, z, x, t, zt)",
        "ConcatTail(DQ DQ Concat Q)",
    ),
    (
        "qgemm",
        ROWS,
        "y = com.microsoft.QGemm<transB = 1, alpha = 0.5>(x, s, z, m, sw, zws, b, t, z)",
        "MatMulTail(DQ DQ DQ Gemm Q)",
    ),
]

LOWER = [
    (
        "lower-weighted-sum",
        ANY_LENGTH,
        WEIGHTED_SUM,
        f"{SCORES}, MatMulTail_1(Softmax Q MatMulInteger Cast Mul Q)",
    ),
    ("lower-conv", BYTES, f"{QDQ_CONV} {TO_BYTES}", "ConvTail(ConvInteger Cast Mul Add Q)"),
    (
        "lower-matmul",
        ROWS,
        f"{DQ} mf = DequantizeLinear(m, sw, zws) c = MatMul(f, mf) {TO_BYTES}",
        "MatMulTail(MatMulInteger Cast Mul Q)",
    ),
    (
        "lower-gemm",
        ROWS,
        f"""{DQ} mf = DequantizeLinear<axis = 0>(m, sw, zws)
        c = Gemm<transB = 1, alpha = 2.0, beta = 3.0>(f, mf, g) {TO_BYTES}""",
        "MatMulTail(MatMulInteger Cast Mul Add Q)",
    ),
    (
        "lower-qlinear-conv",
        BYTES,
        "y = QLinearConv(x, s, z, w, sw, zws, t, zt, b)",
        "QLinearConv(ConvInteger Add Cast Mul Q)",
    ),
    (
        "lower-qlinear-matmul",
        ROWS,
        "y = QLinearMatMul(x, s, z, m, sw, zws, t, zt)",
        "QLinearMatMul(MatMulInteger Cast Mul Q)",
    ),
    (
        "shift-weights",
        ROWS,
        f"{DQ} mf = DequantizeLinear(m, s) c = MatMul(f, mf) {TO_BYTES}",
        "MatMulTail(MatMulInteger Cast Mul Q)",
    ),
    (
        "centre-weights",
        BYTES,
        f"{DQ} wf = DequantizeLinear<axis = 0>(w, sw, apart) c = Conv(f, wf) {TO_BYTES}",
        "ConvTail(ConvInteger Cast Mul Q)",
    ),
    (
        "max-pool-bytes",
        ("uint8[1,2,2,2] x", "float[1,2,?,?] y"),
        f"{DQ} y = MaxPool<kernel_shape = [2, 1]>(f)",
        "PoolTail(MaxPool DQ)",
    ),
    (
        "requantize-nothing",
        BYTES,
        f"{DQ} c = MaxPool<kernel_shape = [2, 1]>(f) y = QuantizeLinear(c, s, z)",
        "PoolTail(MaxPool)",
    ),
    (
        "saturation-clamps",
        ("float[3,2] x", "uint8[3,2] y"),
        "k = Constant<value = uint8 {0}>() c = Relu(x) y = QuantizeLinear(c, s, k)",
        "Elementwise(Q)",
    ),
    (
        "requantize-sum",
        BYTES,
        f"""{QDQ_CONV} q = QuantizeLinear(c, odd, z) d = DequantizeLinear(q, odd, z) a = Add(f, d)
        r = Relu(a) y = QuantizeLinear(r, t, zt)""",
        "ConvTail(DQ ConvInteger Cast Mul Add Q DQ Add Relu Q)",
    ),
    (
        "requantize-product",
        BYTES,
        f"{DQ} h = DequantizeLinear(x, odd, zt) c = Mul(f, h) {TO_BYTES}",
        "Elementwise(DQ DQ Mul Q)",
    ),
    (
        "requantize-parts",
        BYTES,
        f"{DQ} h = DequantizeLinear(x, t, zt) c = Concat<axis = 1>(f, h) {TO_BYTES}",
        "ConcatTail(DQ Q Concat)",
    ),
    ("fuse-to-spell-out", DYNAMIC, "y = Gemm<transB = 1>(x, fm, g)", "Gemm(MatMul Add)"),
    (
        "lower-float-gemm",
        ("float[N,2] x", "float[2,2] y"),
        "p = Gemm<transA = 1, alpha = 2.0, beta = 3.0>(x, x, g) y = Relu(p)",
        "MatMulTail(Transpose MatMul Mul Add Relu)",
    ),
    ("lower-norm", IMAGE, "y = ReduceL2(x, last)", "ReduceL2(Mul ReduceSum Sqrt)"),
    ("lower-log-sum", IMAGE, "y = ReduceLogSum(x, last)", "ReduceLogSum(ReduceSum Log)"),
    (
        "lower-log-sum-exp",
        IMAGE,
        "y = ReduceLogSumExp(x, last)",
        "ReduceLogSumExp(ReduceMax Clip Sub Exp ReduceSum Log Add)",
    ),
    (
        "lower-int32-reduction",
        ("int32[N,2] x", "int32[?,1] y"),
        "y = ReduceMean(x, last)",
        "ReduceMean(Cast ReduceMean Max Min Cast)",
    ),
    (
        "lower-any-and-all",
        ("bool[N,2] x", "bool[?,1] y"),
        "y = ReduceMin(x, last)",
        "ReduceMin(Cast ReduceMin Cast)",
    ),
    (
        "lower-float-range",
        ("float x", "float[?] y"),
        "zero = Constant<value_float = 0.0>() one = Constant<value_float = 1.0>()"
        " y = Range(zero, x, one)",
        "Ceil, Cast, Range, Cast",
    ),
    (
        "lower-trilu",
        DYNAMIC,
        "y = Trilu<upper = 0>(x)",
        "Shape, Gather, Range, Unsqueeze, Sub, LessOrEqual, Where",
    ),
    ("lower-hardmax", DYNAMIC, "y = Hardmax(x)", "Hardmax(ArgMax Equal Cast)"),
    (
        "lower-lp-pool",
        IMAGE,
        "y = LpPool<kernel_shape = [2, 2], pads = [1, 0, 0, 0]>(x)",
        "LpPool(Abs Pow AveragePool Mul Pow)",
    ),
    (
        "lower-global-lp-pool",
        IMAGE,
        "y = GlobalLpPool<p = 3>(x)",
        "GlobalLpPool(Abs Pow ReduceSum Pow)",
    ),
    (
        "lower-lrn",
        IMAGE,
        "y = LRN<size = 3, alpha = 0.4>(x)",
        "LRN(Mul Pad Slice Slice Slice Sum Mul Add Log Mul Exp Mul)",
    ),
    (
        "lower-group-norm",
        IMAGE,
        "y = GroupNormalization<num_groups = 1>(x, g, sw)",
        "GroupNormalization(Reshape InstanceNormalization Reshape Mul Add)",
    ),
]


@pytest.mark.parametrize(
    ("sets", "name", "interface", "body", "expected"),
    [pytest.param(["fuse"], *case, id=case[0]) for case in FUSE]
    + [pytest.param(["fuse", "lower"], *case, id=case[0]) for case in LOWER],
)
def test_golden(sets, name, interface, body, expected, tmp_path):
    before = parse(f"{HEADER} g ({interface[0]}) => ({interface[1]}) {CONSTANTS} {{ {body} }}")
    after, report = run(before, sets, same=False)
    assert name in report.fired
    found = (
        ", ".join(bodies(after)).replace("DequantizeLinear", "DQ").replace("QuantizeLinear", "Q")
    )
    assert found == expected
    onnx.save(before, tmp_path / "before.onnx")
    onnx.save(after, tmp_path / "after.onnx")
    assert judge(tmp_path / "before.onnx", tmp_path / "after.onnx") is None


@pytest.mark.parametrize("case", decoder_cases.CASES, ids=lambda case: case[0])
def test_golden_of_decoders(case):
    name, interface, nodes, expected = case
    after, report = run(decoder_cases.model_of(interface, nodes), ["fold", "fuse", "lower"])
    assert name in report.fired
    free = (
        "Reshape",
        "Transpose",
        "Split",
        "Slice",
        "Squeeze",
        "Unsqueeze",
        "Shape",
        "Range",
        "Constant",
        "Sub",
    )
    assert ", ".join(body for body in bodies(after) if body not in free) == expected


@pytest.mark.parametrize(
    ("name", "cases"), [("fuse", FUSE), ("lower", LOWER + decoder_cases.CASES)]
)
def test_every_rule_has_a_doc_and_a_golden_case(name, cases):
    loaded = load_rules([name]).rules
    assert {rule.name for rule in loaded} == {case[0] for case in cases}
    assert all(rule.doc for rule in loaded)
