"""Generation with a cache that goes from one run to the next."""

import numpy as np
import pytest

import rewrite
from rewrite.engine.ort import plain_session
from tests.backend.runtime.agreement import agreeing, devices, floats, opened, programs
from tests.support import parse

MODEL = """<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
    m (float[B,S,96] x, int64[B,T] mask, float[B,1,P,W] pk, float[B,1,P,W] pv, float[200,8] angles)
    => (float[B,S,64] y, float[B,1,T,W] k, float[B,1,T,W] v) <int64[1] a1 = {1}, int64 one = {1}> {
      count = ReduceSum<keepdims = 0>(mask, a1)  less = Sub(count, a1)  last = Cast<to = 6>(less)
      shape = Shape(mask)  length = Gather(shape, one)  total = Cast<to = 6>(length)
      cos = Cos(angles)  sin = Sin(angles)
      y, k, v = com.microsoft.GroupQueryAttention<
        num_heads = 4, kv_num_heads = 1, do_rotary = 1, local_window_size = 50
      >(x, , , pk, pv, last, total, cos, sin)
    }"""


@pytest.fixture(scope="module")
def sessions():
    model = parse(MODEL)
    return rewrite.Session(model, placement="qualifying"), plain_session(model.SerializeToString())


def feed_of(new, past, total, lengths):
    random, batch = np.random.default_rng(total), len(lengths)
    shapes = {"x": (batch, new, 96), "angles": (200, 8)}
    shapes |= dict.fromkeys(("pk", "pv"), (batch, 1, past, 16))
    feed = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return feed | {"mask": np.int64(np.arange(total) < np.array(lengths)[:, None])}


@pytest.mark.parametrize(
    "sizes",
    [
        pytest.param((130, 0, 130, [130, 41]), id="padded prompts"),
        pytest.param((1, 130, 131, [131, 42]), id="a token for each"),
        pytest.param((37, 90, 127, [127]), id="a second prompt"),
        pytest.param((1, 0, 1, [1]), id="a prompt of one token"),
        pytest.param((1, 64, 9, [9, 3]), id="a cache of fixed size"),
        pytest.param((5, 64, 5, [5]), id="a prompt into a used cache"),
    ],
)
def test_one_native_program_serves_every_step(sessions, sizes):
    ours, theirs = (session.run(None, feed_of(*sizes)) for session in sessions)
    for have, want in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(have, want, 2e-5, 2e-5, strict=True)
    assert {each.device for each in sessions[0].dispatches} == {"native"}
    assert len(sessions[0]._runner.executables) == 1


@pytest.mark.parametrize(
    "sizes",
    [
        pytest.param((2, 5, 9, [9]), id="a mask longer than the cache"),
        pytest.param((3, 5, 7, [7]), id="a mask shorter than the cache"),
        pytest.param((3, 5, 8, [2]), id="a text shorter than its new tokens"),
        pytest.param((3, 0, 3, [3, 0]), id="an empty text"),
        pytest.param((2, 5, 7, [7, 7]), id="second prompts in a batch"),
    ],
)
def test_what_the_runtime_refuses_is_refused(sessions, sizes):
    with pytest.raises(Exception, match="GroupQueryAttention"):
        sessions[1].run(None, feed_of(*sizes))
    with pytest.raises(rewrite.RewriteError):
        sessions[0].run(None, feed_of(*sizes))


def test_a_float16_cache_is_never_widened_in_memory():
    text = """m (float16[1,2,S,16] x, float16[1,2,P,16] pk, float16[1,2,P,16] pv)
        => (float16[1,2,S,16] y, float16[1,2,T,16] k, float16[1,2,T,16] v) {
        k = Concat<axis = 2>(pk, x)  v = Concat<axis = 2>(pv, x)
        t = Transpose<perm = [0, 1, 3, 2]>(k)  p = MatMul(x, t)
        s = Softmax(p)  y = MatMul(s, v) }"""
    session, oracle = opened(text), plain_session(parse(text, 18).SerializeToString())
    for new, past in ((1, 37), (5, 0)):
        lengths = {"x": new, "pk": past, "pv": past}
        feed = {k: np.float16(floats(1, 2, n, 16, seed=ord(k[-1]))) for k, n in lengths.items()}
        (y, *cache), (want, *wanted) = (each.run(None, feed) for each in (session, oracle))
        np.testing.assert_allclose(y, want, atol=4e-3, strict=True)
        np.testing.assert_array_equal(cache, wanted, strict=True)
        steps = [each.kinds for each in session.dispatches[:3]]
        assert steps == [("concat",), ("concat",), ("attention",)]


def test_each_setting_of_a_merged_models_switch_gets_a_native_program():
    def branch(name, op):
        steps = " ".join(f"{name}{n + 1} = {op}({name}{n}, x)" for n in range(20))
        return f"{name} () => (float[N] {name}20) {{ {name}0 = Neg(x) {steps} }}"

    text = f"""m (float[N] x, bool[1] cached) => (float[N] y) {{
        y = If(cached) <then_branch = {branch("a", "Add")},
        else_branch = {branch("b", "Sub")}> }}"""
    feeds = [{"x": floats(n), "cached": np.array([n % 2 == 0])} for n in (3, 4, 5, 6)]
    session = agreeing(text, *feeds)
    assert (set(devices(session)), programs(session)) == ({"native"}, 2)
    with pytest.raises(rewrite.RewriteError, match="cached"):
        session.run(None, {"x": floats(3), "cached": np.array([True, False])})
