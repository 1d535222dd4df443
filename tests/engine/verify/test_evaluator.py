"""Node by node, a model gives what a whole session does."""

import numpy as np
import onnx
import pytest

from rewrite.engine.inputs.generation import generate_inputs
from rewrite.engine.io.files import load_model
from rewrite.engine.verify.contracts import Float64
from rewrite.engine.verify.distance import measure
from rewrite.engine.verify.evaluator import Evaluator
from rewrite.engine.verify.oracle import Oracle, seeded_alike
from tests.support import HAZARDS, parse

LOOP = """y, rows = Loop({}, x) <body = b (int64 i, bool go, float[3, 2] a)
    => (bool on, float[3, 2] z, float[3, 2] r) {{ on = Less(i, n)  z = {}  r = Sin(z) }}>"""
SCAN = """y, rows = Scan(x, x) <num_scan_inputs = 1, {} body = b (float[3, 2] a, float[2] row)
    => (float[3, 2] z, float[2] r) {{ z = Add(a, row)  r = Neg(row) }}>"""
BODIES = {
    "counted loop": LOOP.format("n, ", "Add(a, x)"),
    "while loop": LOOP.format('"", yes', "Add(a, x)"),
    "loop of no iteration": LOOP.format("n, no", "Add(a, x)"),
    "random loop": LOOP.format("n, ", "RandomNormalLike(a)"),
    "scan": SCAN.format(""),
    "backward scan": SCAN.format("scan_input_directions = [1],"),
    "bfloat16": "h = Cast<to = 16>(x)  t = Transpose(h)  y = Cast<to = 1>(t)  rows = Neg(y)",
    "int4": """s = Constant<value = float {0.5}>()  q = QuantizeLinear<output_dtype = 22>(x, s)
        y = DequantizeLinear(q, s)  rows = Neg(y)""",
    "strings": """w = Constant<value = string[2] {"1.5", "2"}>()  y = Cast<to = 1>(w)
        t = Cast<to = 8>(n)  rows = Cast<to = 1>(t)""",
    "sequence": """e = SequenceEmpty()  s = SequenceInsert(e, x)
        y = ConcatFromSequence<axis = 0>(s)  rows = Neg(y)""",
}


def agrees(model):
    oracle = Oracle(seeded_alike(model, model)[0])
    feed = generate_inputs(model, 5)
    error = measure(oracle.run(feed), Evaluator(oracle).run(feed))
    assert not error.problem and error.l2 < (1e-3 if "float16" in str(model).lower() else 1e-6)


@pytest.mark.parametrize("name", BODIES)
def test_control_flow_and_types_that_numpy_lacks(name):
    constants = "<int64 n = {3}, bool yes = {1}, bool no = {0}>"
    model = parse(f"g (float[3, 2] x) => (y, rows) {constants} {{ {BODIES[name]} }}", 21)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    agrees(load_model(model))


@pytest.mark.parametrize("path", HAZARDS, ids=lambda path: path.stem)
def test_the_hazards(path):
    agrees(load_model(path))


def test_packed_weights_take_the_kernel_that_a_session_does():
    model = parse("""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        g (float[2, 256] x) => (float[2, 256] y) { y = com.microsoft.MatMulNBits
            <K = 256, N = 256, bits = 4, block_size = 32, accuracy_level = 4>(x, w, s) }""")
    weights = np.random.default_rng(0).integers(0, 256, (256, 8, 16), np.uint8)
    for name, data in {"w": weights, "s": np.ones(2048, np.float32)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(data, name))
    agrees(load_model(model))


def test_float64_keeps_what_float32_loses():
    text = "g (float x) => (float y) <float big = {1e9}> { t = Add(x, big)  y = Sub(t, big) }"
    evaluator, feed = Evaluator(Oracle(parse(text))), {"x": np.array(0.5, np.float32)}
    assert evaluator.run(feed) == [0] and evaluator.run(feed, Float64()) == [0.5]
