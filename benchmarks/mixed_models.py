"""Models of which little, or only a part, has kernels. Each function gives one, and its input."""

import importlib.util
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.models import MODELS, sample_input
from rewrite.engine.ort import plain_session

HEADER = '<ir_version: 10, opset_import: ["" : 18, "ai.onnx.ml" : 3]>'


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def parsed(text, **shapes):
    """With random weights of these shapes, whose last axis is the one that is summed."""
    model = onnx.parser.parse_model(HEADER + text)
    for name, shape in shapes.items():
        scale = np.float32(np.prod(shape[1:] if len(shape) == 4 else shape[-1]) ** -0.5)
        model.graph.initializer.append(numpy_helper.from_array(noise(*shape) * scale, name))
    return model


def one_op(rows):
    text = "g (float[N, 8] x) => (float[N, 8] y) { y = Relu(x) }"
    return parsed(text), {"x": noise(rows, 8)}


def many_ends():
    """Six inputs and three outputs, with next to no work between them."""
    inputs = ", ".join(f"float[N, 4] {name}" for name in "abcdef")
    text = f"""g ({inputs}) => (float[N, 4] x, float[N, 4] y, float[N, 4] z) {{
        x = Add(a, b) y = Mul(c, d) z = Sub(e, f) }}"""
    return parsed(text), {name: noise(2, 4) + n for n, name in enumerate("abcdef")}


def perceptron():
    text = """g (float[N, 16] x) => (float[N, 4] y) {
        h = Gemm<transB = 1>(x, v, b) r = Relu(h) z = Gemm<transB = 1>(r, w) y = Softmax(z) }"""
    return parsed(text, v=(32, 16), b=(32,), w=(4, 32)), {"x": noise(1, 16)}


def tagger(op, steps, batch, width):
    """An embedding, two recurrent layers and a head, as PyTorch exports them."""
    gates, options = {"LSTM": (4, ""), "GRU": (3, ", linear_before_reset = 1")}[op]
    layer = f"{op}<hidden_size = {width}{options}>"
    text = f"""g (int64[B, T] ids) => (float[B, T, 32] y) <int64[1] one = {{1}}> {{
        e = Gather(table, ids) x0 = Transpose<perm = [1, 0, 2]>(e)
        h1 = {layer}(x0, w1, r1) x1 = Squeeze(h1, one)
        h2 = {layer}(x1, w2, r2) x2 = Squeeze(h2, one)
        t = Transpose<perm = [1, 0, 2]>(x2) p = MatMul(t, head)
        z = Add(p, b) y = LogSoftmax(z) }}"""
    cells = dict.fromkeys(["w1", "r1", "w2", "r2"], (1, gates * width, width))
    model = parsed(text, table=(1000, width), head=(width, 32), b=(32,), **cells)
    return model, {"ids": np.random.default_rng(0).integers(0, 1000, (batch, steps))}


def convolutions(source, result, count):
    layer = "{0}c{1} = Conv<pads = [1, 1, 1, 1]>({2}, k{1}, bias) {3} = Relu({0}c{1})"
    names = [source, *(f"{result}{n}" for n in range(count - 1)), result]
    return " ".join(layer.format(result, n, *names[n : n + 2]) for n in range(count))


KERNELS = {"bias": (32,), **{f"k{n}": (32, 32, 3, 3) for n in range(4)}}


def reader():
    """Convolutions and then an LSTM, as in text recognition."""
    text = f"""g (float[1, 32, 16, W] x) => (float[?, 1, 1, 64] y) <int64[1] two = {{2}}> {{
        {convolutions("x", "f", 4)}
        m = ReduceMean<keepdims = 0>(f, two) t = Transpose<perm = [2, 0, 1]>(m)
        y = LSTM<hidden_size = 64>(t, w, r) }}"""
    return parsed(text, w=(1, 256, 32), r=(1, 256, 64), **KERNELS), {"x": noise(1, 32, 16, 96)}


def branches():
    """All the work is inside an If."""
    text = f"""g (float[1, 32, 28, 28] x, bool deep) => (float[1, 32, 28, 28] y) {{ y = If(deep) <
        then_branch = t () => (float[1, 32, 28, 28] a) {{ {convolutions("x", "a", 4)} }},
        else_branch = e () => (float[1, 32, 28, 28] b) {{ b = Neg(x) }}> }}"""
    return parsed(text, **KERNELS), {"x": noise(1, 32, 28, 28), "deep": np.array(True)}


def loop():
    text = """g (float[N, 64] x, int64 trips) => (float[N, 64] y) <bool go = {1}> {
        first = Tanh(x)
        last = Loop(trips, go, first) <body = step (int64 i, bool c, float[N, 64] h)
            => (bool d, float[N, 64] next) {
            d = Identity(c) p = MatMul(h, w) z = Add(p, b) next = Tanh(z) }>
        y = Softmax(last) }"""
    return parsed(text, w=(64, 64), b=(64,)), {"x": noise(2, 64), "trips": np.array(20)}


def scan():
    text = """g (float[T, 1, 64] x, float[1, 64] h0) => (float[T, 1, 64] y) {
        u = MatMul(x, v)
        last, all = Scan(h0, u) <num_scan_inputs = 1, body = step (float[1, 64] h, float[1, 64] e)
            => (float[1, 64] next, float[1, 64] out) {
            z = Gemm<transB = 1>(h, w, e) next = Tanh(z) out = Identity(next) }>
        y = Sigmoid(all) }"""
    return parsed(text, v=(64, 64), w=(64, 64)), {"x": noise(30, 1, 64), "h0": noise(1, 64)}


def forest(rows):
    """Scaled features, 50 trees of depth 6, and a map of each row's scores."""
    text = """g (float[N, 20] x) => (int64[N] label, seq(map(int64, float)) y) {
        c = Sub(x, mean) s = Mul(c, scale)
        label, p = ai.onnx.ml.TreeEnsembleClassifier<classlabels_int64s = [0, 1, 2]>(s)
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1, 2]>(p) }"""
    model, random = parsed(text, mean=(20,), scale=(20,)), np.random.default_rng(0)
    trees, nodes = np.indices((50, 127)).reshape(2, -1)
    inner = nodes < 63
    table = {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_featureids": random.integers(0, 20, len(nodes)),
        "nodes_values": random.standard_normal(len(nodes)) / 5,
        "nodes_modes": np.where(inner, "BRANCH_LEQ", "LEAF"),
        "nodes_truenodeids": inner * (2 * nodes + 1),
        "nodes_falsenodeids": inner * (2 * nodes + 2),
        "class_treeids": trees[~inner],
        "class_nodeids": nodes[~inner],
        "class_ids": nodes[~inner] % 3,
        "class_weights": random.random(50 * 64) / 50,
    }
    attributes = (helper.make_attribute(name, array.tolist()) for name, array in table.items())
    model.graph.node[2].attribute.extend(attributes)
    return model, {"x": noise(rows, 20)}


def chain(width):
    """Twelve times a ReverseSequence, which has no kernel, and then two cheap ops that have."""
    layer = "r{0} = ReverseSequence(v{0}, n) a{0} = Add(r{0}, v{0}) v{1} = Softmax(a{0})"
    text = f"""g (float[8, 4, {width}] v0) => (float[8, 4, {width}] v12)
        <int64[4] n = {{8, 6, 4, 2}}> {{ {" ".join(layer.format(n, n + 1) for n in range(12))} }}"""
    return parsed(text), {"v0": noise(8, 4, width)}


def retriever():
    """Heavy products, and a TopK at the end."""
    text = """g (float[N, 256] x) => (float[N, 5] y, int64[N, 5] at) <int64[1] k = {5}> {
        h = Gemm<transB = 1>(x, v) r = Relu(h) z = Gemm<transB = 1>(r, w) y, at = TopK(z, k) }"""
    return parsed(text, v=(512, 256), w=(2000, 512)), {"x": noise(16, 256)}


def silero_vad():
    """From the package of that name."""
    (folder,) = importlib.util.find_spec("silero_vad").submodule_search_locations
    feeds = {"input": noise(1, 576) / 10, "state": noise(2, 1, 128) / 10, "sr": np.array(16000)}
    return onnx.load(Path(folder, "data/silero_vad.onnx")), feeds


def piper_durations():
    """The flows of the duration predictor, fed with what the text encoder gives them."""
    voice = onnx.shape_inference.infer_shapes(onnx.load(MODELS / "piper.onnx"))
    known = {value.name for value in voice.graph.value_info}
    first = next(n for n in voice.graph.node if n.name.startswith("/dp/") and n.op_type == "Conv")
    last = next(n for n in voice.graph.node if n.op_type == "Exp" and n.name.count("/") == 1)
    assert {first.input[0], last.output[0]} <= known
    extract = onnx.utils.Extractor(voice).extract_model
    feeds = sample_input("piper")
    encoder = extract(list(feeds), [first.input[0]])
    (text,) = plain_session(encoder.SerializeToString()).run(None, feeds)
    feeds[first.input[0]] = text
    return extract(list(feeds), [last.output[0]]), feeds


BUILT = {
    "one-op": partial(one_op, 1),
    "many-ends": many_ends,
    "perceptron": perceptron,
    "lstm-step": partial(tagger, "LSTM", 1, 1, 64),
    "lstm": partial(tagger, "LSTM", 40, 1, 128),
    "gru": partial(tagger, "GRU", 40, 8, 128),
    "conv-lstm": reader,
    "if": branches,
    "loop": loop,
    "scan": scan,
    "forest-row": partial(forest, 1),
    "forest": partial(forest, 500),
    "chain": partial(chain, 256),
    "wide-chain": partial(chain, 8192),
    "top-k": retriever,
}
FETCHED = {"silero-vad": silero_vad, "piper-durations": piper_durations}
