"""Quantized models are valid, and near the float ones in every runtime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import rewrite
from rewrite.engine.inputs.npz import load_samples
from rewrite.engine.interface.surgery import freeze
from rewrite.engine.io.files import load_model, to_proto
from rewrite.engine.language.load import load_rules
from rewrite.engine.ort import ort, plain_session
from rewrite.engine.pipeline import Options
from rewrite.engine.workbench.quantize.quantizing import quantize
from rewrite.grammar.errors import RewriteError
from tests.support import EXAMPLES, ROOT, ops, parse

TRAPS = sorted((ROOT / "tests/data/quantize").glob("*.onnxtxt"))
MAP, ROWS = "1, 4, 5, 5", "3, 4"
WEIGHTS = {
    "w": (4, 4, 1, 1), "u": (4, 4, 1, 1), "grouped": (4, 2, 2, 2), "single": (4, 1, 2, 2),
    "m": (4, 4), "other": (4, 4), "stack": (2, 4, 4), "b": (4,), "row": (1, 4),
    "column": (3, 1), "whole": (3, 4), "one": (1,), "scalar": (),
}  # fmt: skip
NUMBERS = "float up = {0.3}, float top = {2}, float down = {-0.3}, float bottom = {-2}, \
    float tiny = {1e-12}, float[4, 1, 1, 1] dead = {0, 1, 1, 1}, int64 n = {2}, \
    int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}, float[4] twice = {1, 1, 2, 2}"


def between(middle):
    return MAP, f"c = Conv(x, w, b)  k = {middle}  y = Conv(k, u)"


def branches(then, otherwise, condition="Greater(s, bottom)"):
    return (
        MAP,
        f"""c = Conv(x, w)  r = Relu(c)  s = ReduceMax<keepdims = 0>(r)  go = {condition}
        y = If(go) <then_branch = t () => (p) {{ p = {then} }},
                    else_branch = e () => (q) {{ q = {otherwise} }}>""",
    )


SIBLINGS = [
    *(between(f"Clip(c, {bounds})") for bounds in ("up, top", "bottom, down", "up", '"", down')),
    *map(between, ("Max(c, up)", "LeakyRelu(c)", "HardSigmoid(c)", "Add(c, top)", "Mul(c, c)")),
    between("Pad(c, pads, top)"),
    between('Resize<mode = "cubic">(c, "", twice)'),
    between("MaxPool<kernel_shape = [2, 2]>(c)"),
    (MAP, "c = Conv(x, w)  r = Relu(c)  y = Sub(r, c)"),
    (MAP, "c = Conv(x, w)  r = Relu(c)  k = Clip(r, up, top)  y = Concat<axis = 1>(k, c)"),
    (MAP, "v = Mul(w, tiny)  y = Conv(x, v, b)"),
    (MAP, "v = Mul(w, dead)  y = Conv(x, v, b)"),
    (MAP, "y = ConvTranspose<group = 2>(x, grouped, b)"),
    (MAP, "y = ConvTranspose<group = 4>(x, single, b)"),
    (MAP, "c = Conv(x, w, b)  y = ConvTranspose(c, w, b)"),
    (MAP, "x_scale = Conv(x, w, b)  w_quantized = Conv(x_scale, u, b)  y = Relu(w_quantized)"),
    branches("Conv(c, u, b)", "Conv(r, u, b)"),
    branches("Identity(c)", "Conv(r, u, b)", "Less(s, bottom)"),
    (MAP, """y = Loop(n, "", x) <body = l (int64 i, bool go, float[1, 4, 5, 5] a) => (bool on, z)
        { on = Identity(go)  c = Conv(a, w, b)  z = Relu(c) }>"""),
    *((ROWS, f"y = Gemm(x, m, {c})") for c in ("row", "column", "whole", "one", "scalar", "x")),
    *((ROWS, f"p = Gemm<{a}>(x, m, b)  y = MatMul(p, other)")
      for a in ("alpha = 0.5", "beta = 0.0", "alpha = 2.0, beta = -1.0, transB = 1")),
    ("4, 3", "y = Gemm<transA = 1>(x, m, b)"),
    (ROWS, "p = Gemm(x, m, b)  q = Gemm<transB = 1>(p, m, b)  y = MatMul(q, stack)"),
    (ROWS, "y = MatMul(x, b)"),
]  # fmt: skip


def built(shape, body, opset=17):
    model = parse(f"g (float[{shape}] x) => (y) <{NUMBERS}> {{ {body} }}", opset)
    random = np.random.default_rng(1)
    for name, sizes in WEIGHTS.items():
        data = np.asarray(random.uniform(-1, 1, sizes), np.float32)
        model.graph.initializer.append(numpy_helper.from_array(data, name))
    return onnx.shape_inference.infer_shapes(model)


def quantized(source, samples=None, exclude=()):
    freeze(model := load_model(source))
    shape = (16, *model.graph.inputs[0].shape)
    samples = samples or [{"x": x} for x in np.random.default_rng(0).normal(size=shape).astype("f")]
    nodes = quantize(model, load_rules(["fold"]), Options(), samples, exclude, lambda _: None)
    return to_proto(model), samples, [node.op_type for node in nodes]


def error(session, source, samples):
    """Of the worst output."""
    theirs = plain_session(to_proto(load_model(source)).SerializeToString())
    want, got = (
        zip(*[each.run(None, f) for f in samples], strict=True) for each in (theirs, session)
    )
    pairs = zip(map(np.array, want), map(np.array, got), strict=True)
    return max(np.linalg.norm(a - b) / np.linalg.norm(a) for a, b in pairs)


def optimised(model, path=""):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.optimized_model_filepath = str(path)
    return ort.InferenceSession(model.SerializeToString(), options)


def stays_near(source, native=False):
    result, samples, _ = quantized(source)
    onnx.checker.check_model(result, full_check=True)
    sessions = [plain_session(result.SerializeToString()), optimised(result)]
    sessions += [rewrite.Session(result, placement="qualifying")] if native else []
    for session in sessions:
        assert 0 < error(session, source, samples) < 0.03


@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_the_traps(path):
    stays_near(path, native=True)


@pytest.mark.parametrize(
    ("shape", "body"), SIBLINGS, ids=[" ".join(b.split()) for _, b in SIBLINGS]
)
def test_their_siblings(shape, body):
    stays_near(built(shape, body))


@pytest.mark.parametrize("opset", [7, 10, 11, 13, 19, 21, 23])
def test_other_opsets(opset):
    stays_near(built(*between("Clip(c, up, top)" if opset > 10 else "Clip<min = 0.3>(c)"), opset))


def test_a_branch_is_quantized_only_if_a_sample_takes_it():
    shape, body = branches("Conv(c, u)", "Conv(t, w)")
    assert quantized(built(shape, body.replace("q =", "t = Neg(r)  q =")))[2].count("Conv") == 2


def test_it_is_as_good_as_the_sample_and_runs_in_8_bits(tmp_path):
    source, theirs = EXAMPLES / "net.onnx", EXAMPLES / "net.int8.onnx"
    samples = load_samples(EXAMPLES / "net.calib.npz", load_model(source))
    result, _, nodes = quantized(source, samples)
    session = rewrite.Session(result, placement="qualifying")
    assert error(session, source, samples) <= 1.25 * error(
        plain_session(str(theirs)), source, samples
    )
    assert result.ByteSize() <= 1.1 * theirs.stat().st_size and nodes.count("Conv") == 6
    assert {dispatch.device for dispatch in session.dispatches} == {"native"}
    assert "Conv" not in ops(rewrite.apply(result, ["fuse", "lower"], inline=True).model)
    optimised(result, tmp_path / "fused.onnx")
    assert ops(onnx.load(tmp_path / "fused.onnx")).count("QLinearConv") == 6


def test_an_old_export_with_a_mask_and_overridable_weights():
    text = """g (float[B, L, 8] x, float[B, 1, L] mask, float[8, 8] w) => (float[B, L, 8] y)
        <float low = {-3e38}> {
            q = MatMul(x, w)  k = Transpose<perm=[0, 2, 1]>(x)  s = MatMul(q, k)
            m = Mul(mask, low)  t = Add(s, m)  p = Softmax<axis=2>(t)  y = MatMul(p, x)
        }"""
    model, random = parse(text, opset=11), np.random.default_rng(0)
    weights = random.normal(0, 0.1, (8, 8)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    model.metadata_props.add(key="author", value="me")
    mask = np.float32([[[0, 0, 0, 1, 1]]])
    samples = [{"x": x, "mask": mask} for x in random.normal(size=(6, 1, 5, 8)).astype("f")]
    result, _, nodes = quantized(model, samples)
    assert nodes == ["MatMul"] and error(optimised(result), model, samples) < 0.02
    assert [value.name for value in result.graph.input] == ["x", "mask"]
    assert result.metadata_props == model.metadata_props


@pytest.mark.parametrize(
    ("name", "exclude", "message"),
    [
        ("net.int8", [], "quantized already"),
        ("net", ["stme"], "did you mean 'stem'"),
        ("net", ["Conv", "Gemm"], "nothing to quantize"),
    ],
)
def test_bad_models_and_names(name, exclude, message):
    with pytest.raises(RewriteError, match=message):
        quantized(EXAMPLES / f"{name}.onnx", exclude=exclude)
