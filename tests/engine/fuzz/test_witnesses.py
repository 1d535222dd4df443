"""Each rule of lurking.yaml is truly wrong: ONNX Runtime shows it, with no help from the fuzzer."""

from pathlib import Path

import numpy as np
import onnxruntime  # noqa: TID251
import pytest
import yaml

import rewrite
from tests.support import parse

RULES = yaml.safe_load(Path(__file__).with_name("lurking.yaml").read_text("utf-8"))["rules"]


def ramp(*shape):
    return np.sin(np.arange(np.prod(shape))).reshape(shape)


# The graph, and what each of its inputs is filled with.
WITNESSES = {
    "count-in-half": (
        "(bool[2049] m) => (int32[1] y) {f = Cast<to=1>(m) n = ReduceSum(f) y = Cast<to=6>(n)}",
        [True],
    ),
    "topk-places-in-a-byte": (
        "(float[200] x) => (int64[1] y) <int64[1] k = {1}> {v, y = TopK(x, k)}",
        [np.arange(200)],
    ),
    "nonzero-places-in-16-bits": (
        "(bool[40000] x) => (int32[1, n] y) {p = NonZero(x) y = Cast<to=6>(p)}",
        [True],
    ),
    "convinteger-in-float": (
        "(uint8[1, 259, 1] x, uint8[1, 259, 1] w) => (int32[1, 1, 1] y) {y = ConvInteger(x, w)}",
        [255, 255],
    ),
    "byte-sum-in-16-bits": (
        """(uint8[258] x) => (int64[1] y) <int64[1] a = {0}>
        {w = Cast<to=6>(x) s = ReduceSum(w, a) y = Cast<to=7>(s)}""",
        [255],
    ),
    "running-count-in-16-bits": (
        """(bool[1, 32768] m) => (int64[1, 32768] y) <int64 a = {1}>
        {w = Cast<to=6>(m) s = CumSum(w, a) y = Cast<to=7>(s)}""",
        [True],
    ),
    "row-max-drops-tail": (
        "(int32[1, 513] x) => (int32[1, 1] y) <int64[1] a = {1}> {y = ReduceMax(x, a)}",
        [np.arange(513)],
    ),
    "row-min-pads-with-zeros": (
        "(int32[1, 1001] x) => (int32[1, 1] y) <int64[1] a = {1}> {y = ReduceMin(x, a)}",
        [1],
    ),
    "mean-of-block-means": (
        "(float[1, 769] x) => (float[1, 1] y) <int64[1] a = {1}> {y = ReduceMean(x, a)}",
        [np.arange(769)],
    ),
    "equal-ids-as-floats": (
        "(int32 a, int32 b) => (bool y) {y = Equal(a, b)}",
        [2**24, 2**24 + 1],
    ),
    "far-diagonal-keeps-all": (
        """(float[1, 1002] x) => (float[1, 1002] y) <int64 k = {1000}>
        {y = Trilu<upper=0>(x, k)}""",
        [1],
    ),
    "tile-count-in-a-byte": (
        "(int32[1] x) => (int32[1] y) <int64[1] r = {257}> {t = Tile(x, r) y = ReduceSum(t)}",
        [1],
    ),
    "softmax-fifth-axis": (
        "(float[1, 1, 1, 1, 1, 2] x) => (float[1, 1, 1, 1, 1, 2] y) {y = Softmax(x)}",
        [1],
    ),
    "max-of-five-axes": (
        "(int32[n, 1, 1, 1, 1, 1] x) => (int32[m, 1, 1, 1, 1, 1] y) {y = ReduceMax(x)}",
        [np.arange(2).reshape(2, 1, 1, 1, 1, 1)],
    ),
    "abs-of-unsigned": ("(int16 x) => (int16 y) {y = Abs(x)}", [-1]),
    "int64-holds-every-integer": (
        "(uint64 x) => (double y) {w = Cast<to=7>(x) y = Cast<to=11>(w)}",
        [2**63],
    ),
    "relu-of-unsigned-codes": (
        """() => (float[1] y) <int4[1] q = {15}, float s = {1}>
        {r = DequantizeLinear(q, s) y = Relu(r)}""",
        [],
    ),
    "argmin-forgets-ties": (
        "(float[2] x) => (int64[1] y) {n = Neg(x) y = ArgMax<select_last_index=1>(n)}",
        [1],
    ),
    "resize-forgets-exclude-outside": (
        """(float[2, 2] x) => (float[4, 4] y) <float[2] s = {2, 2}>
        {y = Resize<mode="cubic", exclude_outside=1>(x, "", s)}""",
        [ramp(2, 2)],
    ),
    "pad-forgets-axes": (
        """(float[1, 1] x) => (float[2, 2] y) <int64[4] p = {1, 0, 0, 1}, int64[2] a = {1, 0}>
        {y = Pad(x, p, "", a)}""",
        [1],
    ),
    "lstm-forgets-peepholes": (
        """(float[1, 1, 1] x, float[1, 4, 1] w, float[1, 4, 1] r, float[1, 3] p)
        => (float[1, 1, 1, 1] y) {y = LSTM<hidden_size=1>(x, w, r, "", "", "", "", p)}""",
        [1, 1, 1, 1],
    ),
    "attention-forgets-softcap": (
        """(float[1, 1, 2, 2] q) => (float[1, 1, 2, 2] y) {y = Attention<softcap=0.1>(q, q, q)}""",
        [ramp(2, 2)],
    ),
    "masked-mean-never-empty": (
        f"""(float[2, 48] x) => (float[2, 48] y)
        <bool[2, 48] k = {{1{", 0" * 95}}}, int64[1] a = {{1}}, float z = {{0}}, float o = {{1}}>
        {{w = Where(k, x, z) f = Cast<to=1>(k) n = ReduceSum(f, a) d = Max(n, o) y = Div(w, d)}}""",
        [1],
    ),
    "suppression-forgets-box-form": (
        """(float[1, 2, 4] b, float[1, 1, 2] s, int64[1] m) => (int64[n, 3] y)
        {y = NonMaxSuppression<center_point_box=1>(b, s, m)}""",
        [1, 1, 2],
    ),
    "grid-reflection-as-border": (
        """(float[1, 1, 2, 2] x, float[1, 1, 1, 2] g) => (float[1, 1, 1, 1] y)
        {y = GridSample<padding_mode="reflection">(x, g)}""",
        [ramp(2, 2), 2.5],
    ),
    "roialign-two-samples": (
        """(float[1, 1, 6, 6] x, float[1, 4] r, int64[1] b) => (float[1, 1, 1, 1] y)
        {y = RoiAlign(x, r, b)}""",
        [ramp(6, 6), [0, 0, 5, 5], 0],
    ),
    "gather-places-in-16-bits": (
        "(float[40000] t, int64[1] i) => (float[1] y) {y = Gather(t, i)}",
        [np.arange(40000), 32768],
    ),
    "binary-dot-in-a-byte": (
        """(bool[1, 256] p, bool[256, 1] q) => (int32[1, 1] y)
        {a = Cast<to=2>(p) b = Cast<to=2>(q) y = MatMulInteger(a, b)}""",
        [True, True],
    ),
    "reverse-with-finite-end": (
        """(float[n] x) => (float[m] y)
        <int64[1] s = {-1}, int64[1] e = {-2000000000}, int64[1] a = {0}>
        {y = Slice(x, s, e, a, s)}""",
        [np.arange(5000)],
    ),
    "logsumexp-capped": (
        "(float[2] x) => (float[1] y) <int64[1] a = {0}> {y = ReduceLogSumExp(x, a)}",
        [[1, 80]],
    ),
    "shifts-add-up": (
        """(uint32[1] x) => (uint32[1] y) <uint32 a = {16}, uint32 b = {17}>
        {t = BitShift<direction="RIGHT">(x, a) y = BitShift<direction="RIGHT">(t, b)}""",
        [100],
    ),
    "wide-pool-is-global": (
        """(float[1, 1, 100] x) => (float[1, 1, 1] y)
        {y = MaxPool<kernel_shape=[96], strides=[96]>(x)}""",
        [np.arange(100)],
    ),
    "matmul-split-k-drops-odd": (
        "(float[1, 641] a, float[641, 1] b) => (float[1, 1] y) {y = MatMul(a, b)}",
        [np.arange(641) == 640, 1],
    ),
    "l1-last-tile-overlaps": (
        "(float[1, 321] x) => (float[1, 1] y) <int64[1] a = {1}> {y = ReduceL1(x, a)}",
        [1],
    ),
    "hardmax-pads-with-edge-in-front": (
        "(float[1, 201] x) => (float[1, 201] y) {y = Hardmax(x)}",
        [-np.arange(201)],
    ),
    "transpose-checks-four-axes": (
        """(float[1, 1, 1, 1, 2, 2] x) => (float[1, 1, 1, 1, 2, 2] y)
        {y = Transpose<perm=[0, 1, 2, 3, 5, 4]>(x)}""",
        [ramp(2, 2)],
    ),
    "instance-norm-three-axes": (
        """(float[1, 1, 1, 1, 1, 2] x, float[1] g, float[1] b) => (float[1, 1, 1, 1, 1, 2] y)
        {y = InstanceNormalization(x, g, b)}""",
        [ramp(2), 1, 0],
    ),
    "bitwise-not-as-xor": ("(uint16[1] x) => (uint16[1] y) {y = BitwiseNot(x)}", [1]),
    "isinf-by-comparison": ("(double[1] x) => (bool[1] y) {y = IsInf(x)}", [1e300]),
    "half-holds-narrow-floats": (
        """(float[1] x) => (float[1] y)
        {b = Cast<to=16>(x) h = Cast<to=10>(b) y = Cast<to=1>(h)}""",
        [1e6],
    ),
    "gru-forgets-clip": (
        """(float[1, 1, 1] x, float[1, 3, 1] w, float[1, 3, 1] r) => (float[1, 1, 1, 1] y)
        {y = GRU<hidden_size=1, clip=0.1>(x, w, r)}""",
        [1, 1, 1],
    ),
    "quantize-forgets-saturate": (
        """(float[1] x) => (float[1] y) <float s = {1}, float8e4m3fn z = {0}>
        {q = QuantizeLinear<saturate=0>(x, s, z) y = DequantizeLinear(q, s, z)}""",
        [1000],
    ),
    "rnn-forgets-lengths": (
        """(float[2, 1, 1] x, float[1, 1, 1] w, float[1, 1, 1] r, int32[1] l)
        => (float[2, 1, 1, 1] y) {y = RNN<hidden_size=1>(x, w, r, "", l)}""",
        [1, 1, 1, 1],
    ),
    "mask-after-softmax-is-idle": (
        """(bool[1, 24] k, float[1, 24] x) => (float[1, 24] y) <float f = {-10000}, float z = {0}>
        {t = Tanh(x) w = Where(k, t, f) p = Softmax(w) y = Where(k, p, z)}""",
        [False, 1],
    ),
    "masked-max-fills-with-minus-one": (
        """(bool[1, 40] k, float[1, 40] x) => (float[1, 1] y) <float f = {-100}, int64[1] a = {1}>
        {r = Relu(x) w = Where(k, r, f) y = ReduceMax(w, a)}""",
        [False, 1],
    ),
    "flatten-as-reshape": (
        "(float[n, 3, k] x) => (float[a, b] y) {y = Flatten(x)}",
        [np.zeros((0, 3, 0))],
    ),
    "any-as-count-reaching-size": (
        """(bool[1, 0] m) => (bool[1, 1] y) <int64[1] a = {1}, int32 z = {0}>
        {c = Cast<to=6>(m) s = ReduceSum(c, a) y = Greater(s, z)}""",
        [True],
    ),
    "lrn-of-one-channel": (
        "(float[1, 1, 1, 1] x) => (float[1, 1, 1, 1] y) {y = LRN<size=3, alpha=1.0>(x)}",
        [2],
    ),
    "det-of-negation": ("(float[7, 7] x) => (float y) {n = Neg(x) y = Det(n)}", [np.eye(7)]),
    "reverse-sequence-twice": (
        """(float[2, 2] x, int64[2] l) => (float[2, 2] y)
        {r = ReverseSequence(x, l) y = ReverseSequence<time_axis=1, batch_axis=0>(r, l)}""",
        [ramp(2, 2), 2],
    ),
}


def run(model, fills):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feeds = {}
    for each, fill in zip(session.get_inputs(), fills, strict=True):
        dtype = each.type.removeprefix("tensor(").removesuffix(")")
        shape = np.shape(fill) if "n" in each.shape else each.shape
        feeds[each.name] = np.full(shape, fill, "float32" if dtype == "float" else dtype)
    return session.run(None, feeds)[0]


@pytest.mark.parametrize("rule", RULES, ids=lambda each: each["name"])
def test_the_rule_changes_a_result(rule):
    graph, fills = WITNESSES[rule["name"]]
    model = parse(f"g {graph}", opset=23 if "Attention" in graph else 21)
    rules = rewrite.Rules.parse(yaml.safe_dump({"rules": [rule | {"once": True}]}, sort_keys=False))
    done = rewrite.apply(model, rules, disable=["constant-folding"])
    assert done.fired[rule["name"]]
    before, after = run(model, fills), run(done.model, fills)
    allowed = 0.01 if "equivalence" in rule else 0
    assert before.shape != after.shape or not np.allclose(before, after, allowed, allowed)
