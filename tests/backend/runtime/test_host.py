"""What has no kernel runs in ONNX Runtime, between native dispatches."""

import numpy as np
import pytest

from rewrite.backend.planning import host_models
from rewrite.backend.planning.compiler import native_check
from rewrite.engine.graph.annotate import infer_shapes
from rewrite.engine.io.files import load_model
from rewrite.grammar.errors import RewriteError
from tests.backend.runtime.agreement import agreeing, devices, floats, opened
from tests.support import parse


def test_control_flow_reads_native_results():
    text = """g (float[3] x, bool c) => (float[3] y) {
        r = Relu(x)
        i = If(c) <then_branch = t () => (float[3] a) { a = Neg(r) },
                   else_branch = e () => (float[3] b) { b = Add(r, x) }>
        y = Exp(i)
    }"""
    session = agreeing(text, *({"x": floats(3), "c": np.array(c)} for c in (True, False)))
    assert devices(session) == ["native", "host", "native"]


def test_a_sequence_crosses_a_native_dispatch():
    text = """g (float[N, 2] x) => (seq(float[?, 2]) y) {
        s = SplitToSequence(x)  joined = ConcatFromSequence<axis = 0>(s)
        r = Relu(joined)  y = SequenceInsert(s, r)
    }"""
    assert devices(agreeing(text, {"x": floats(4, 2)})) == ["host", "native", "host"]


def test_strings_go_in_and_out():
    text = """g (string[2] s, float[2] x) => (string[2] t, float[2] y) <string[1] end = {"é"}> {
        n = Cast<to = 1>(s)  y = Add(n, x)  t = StringConcat(s, end)
    }"""
    agreeing(text, {"s": np.array(["1.5", "-2"], object), "x": floats(2)}, opset=20)


@pytest.mark.parametrize("narrow", [10, 16, 17], ids=["float16", "bfloat16", "float8"])
def test_narrow_floats_survive_a_native_op_between_their_uses(narrow):
    text = f"""g (float[5] x) => (float[5] y, float[5] r) {{
        n = Cast<to = {narrow}>(x)  r = Relu(x)  w = Cast<to = 1>(n)  y = Mul(w, r)
    }}"""
    session = agreeing(text, {"x": floats(5)}, opset=21)
    assert session._runner.profile({"x": floats(5)}, runs=1)


def test_weights_too_large_to_embed_are_fed(monkeypatch):
    monkeypatch.setattr(host_models, "MAX_EMBEDDED_BYTES", 0)
    text = """g (float[2, 2] x) => (float[2, 2] y) <int64[2] w = {2, 1}> {
        y = ReverseSequence(x, w)
    }"""
    assert devices(agreeing(text, {"x": floats(2, 2)})) == ["host"]


def test_a_random_op_varies_between_runs():
    session = opened("g (float[64] x) => (float[64] y) { n = RandomNormalLike(x)  y = Add(n, x) }")
    first, second = (session.run(None, {"x": floats(64)})[0] for _ in range(2))
    assert (first != second).all()


def test_an_unknown_op_is_named():
    text = """<ir_version: 10, opset_import: ["" : 18, "mine" : 1]>
        g (float[2] x) => (float[2] y) { [odd] y = mine.Strange(x) }"""
    with pytest.raises(RewriteError, match=r"'odd'.*Strange"):
        opened(text).run(None, {"x": floats(2)})


def test_the_native_check_matches_what_runs():
    text = """g (float[N, 4] x) => (float[?, ?] y, float16[N, 4] h) {
        r = Relu(x)  m = Einsum<equation = "ij->ij">(r)
        s = Shape(x)  y = Reshape(m, s)  h = Cast<to = 10>(x)
    }"""
    model = load_model(parse(text))
    infer_shapes(model)
    assert list(map(native_check(model), model.graph)) == [True, False, True, True, True]


@pytest.mark.parametrize("placement", ["qualifying", "optimal"])
@pytest.mark.parametrize("height", ["2", "H"])
def test_a_pool_whose_window_exceeds_its_image_is_not_laid_out(height, placement):
    """ONNX Runtime's blocked layout would divide by the whole window."""
    text = f"""g (float[1, 32, {height}, 6] x) => (float[] y) {{
        y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], count_include_pad = 1>(x) }}"""
    agreeing(text, {"x": floats(1, 32, 2, 6)}, opset=22, placement=placement)
