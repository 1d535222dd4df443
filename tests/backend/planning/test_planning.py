"""Views, fills, shape arithmetic, shapes that depend on data, and what is kept between runs."""

import gc
import weakref

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewrite.backend.planning.compiler import Compiler
from rewrite.backend.planning.planner import MAX_NODES
from rewrite.backend.runtime.runner import Runner
from rewrite.backend.target import target_for
from rewrite.engine.io.files import load_model
from rewrite.engine.ort import plain_session
from tests.backend.runtime.agreement import agreeing, assert_same, devices, floats, kinds, programs
from tests.support import parse


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model


def runner_of(model, hosted=()):
    return Runner(
        Compiler(model, target_for(), inspect=bool(hosted)).compiled(hosted), target_for()
    )


def as_written(model, feed):
    """A runner on a model that no rule has touched, after a run that agreed with the oracle."""
    runner = runner_of(load_model(model))
    wanted = plain_session(model.SerializeToString()).run(None, feed)
    for pair in zip(runner.run(None, feed), wanted, strict=True):
        assert_same(*pair)
    return runner


def test_reshapes_and_shape_arithmetic_cost_no_dispatch():
    text = """g (float[B, L, 6] x) => (float[?, ?] y) <int64[1] zero = {0}, int64[1] rest = {-1}> {
        r = Relu(x)  s = Shape(r)  b = Gather(s, zero)  t = Concat<axis = 0>(b, rest)
        u = Unsqueeze(r, zero)  y = Reshape(u, t)
    }"""
    session = agreeing(text, {"x": floats(2, 3, 6)}, {"x": floats(5, 1, 6)})
    assert kinds(session) == ["elementwise"]


@pytest.mark.parametrize("value", ["float[1] {1.5}", "int64[1] {-3}", "uint8[1] {7}"])
def test_a_lone_fill_is_a_splat(value):
    text = f"""g (int64[2] s) => ({value.partition("[")[0]}[?, ?] y) {{
        y = ConstantOfShape<value = {value}>(s)
    }}"""
    session = agreeing(text, {"s": np.array([100, 100])}, threads=2)
    for shape in [(3, 5), (0, 4), (1, 1), (701, 1013)]:
        assert_same(
            session.run(None, {"s": np.array(shape)})[0],
            plain_session(parse(text).SerializeToString()).run(None, {"s": np.array(shape)})[0],
        )
    assert kinds(session) == ["splat"]


@st.composite
def view_chains(draw):
    shape, lines = [2, 3, 4], []
    constants = []

    def ints(values):
        constants.append(f"int64[{len(values)}] c{len(constants)} = {{{str(list(values))[1:-1]}}}")
        return f"c{len(constants) - 1}"

    for n in range(draw(st.integers(1, 4))):
        axis = draw(st.integers(0, len(shape) - 1))
        match draw(st.sampled_from(["Transpose", "Slice", "Reshape", "Expand", "Gather", "Split"])):
            case "Transpose":
                perm = draw(st.permutations(range(len(shape))))
                line, shape = f"Transpose<perm = {list(perm)}>(v{n})", [shape[a] for a in perm]
            case "Slice":
                start, end = draw(st.integers(-5, 4)), draw(st.integers(-5, 6))
                step = draw(st.sampled_from([1, 2, 3, 9]))
                arguments = ", ".join(ints([v]) for v in (start, end, axis - len(shape), step))
                line = f"Slice(v{n}, {arguments})"
                shape[axis] = len(range(shape[axis])[start:end:step])
            case "Reshape" if 0 not in shape:
                shape = [int(np.prod(shape[:axis])), *shape[axis:]]
                line = f"Reshape(v{n}, {ints(shape)})"
            case "Gather" if shape[axis]:
                index = draw(st.integers(-shape[axis], shape[axis] - 1))
                line, shape[axis] = f"Gather<axis = {axis}>(v{n}, {ints([index])})", 1
            case "Split" if shape[axis] > 1:
                lines.append(
                    f"u{n}, v{n + 1} = Split<axis = {axis}>(v{n}, {ints([1, shape[axis] - 1])})"
                )
                shape[axis] -= 1
                continue
            case _:
                shape = [2, *shape]
                line = f"Expand(v{n}, {ints(shape)})"
        lines.append(f"v{n + 1} = {line}")
    last = f"v{len(lines)}"
    declared = f"<{', '.join(constants)}>" if constants else ""
    result = f"float{shape}"
    return f"""g (float[2, 3, 4] v0) => ({result} {last}, {result} y) {declared} {{
        {" ".join(lines)}  y = Neg({last})
    }}"""


@settings(max_examples=60)
@given(view_chains())
def test_chains_of_views_agree_with_the_oracle(text):
    as_written(parse(text), {"v0": floats(2, 3, 4)})


def test_a_body_with_two_anchors_and_a_host_op_is_split():
    model = with_weights(
        """<ir_version: 10, opset_import: ["" : 18, "rewrite" : 1]>
        g (float[3, 8] x) => (float[3, 8] y, float[3, 8] z) { y, z = rewrite.Block(x, w) }
        <domain: "rewrite", opset_import: ["" : 18]>
        Block (x, w) => (y, b) {
            a = Abs(x)  b = MatMul(a, w)  t = Transpose(b)  u = Transpose(t)  c = MatMul(u, w)
            d = Einsum<equation = "ij->ij">(c)  y = Add(d, b)
        }""",
        w=floats(8, 8),
    )
    steps = [step.dispatch for step in as_written(model, {"x": floats(3, 8)}).steps]
    assert [step.device for step in steps] == ["native", "host", "native"]
    assert steps[0].kinds.count("matmul") == 2
    assert steps[1].kinds == ("Einsum",)


def test_a_residual_that_is_still_needed_is_not_overwritten():
    text = """g (float[1, 16, 5, 5] x) => (float[1, 16, 5, 5] y, float[1, 16, 5, 5] b) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w)  c = Conv<pads = [1, 1, 1, 1]>(a, w)  b = Add(c, a)
        d = Conv<pads = [1, 1, 1, 1]>(b, w)  e = Add(d, a)  f = Conv<pads = [1, 1, 1, 1]>(e, w)
        y = Add(f, b)
    }"""
    agreeing(with_weights(text, w=floats(16, 16, 3, 3) / 30), {"x": floats(1, 16, 5, 5)})


DURATIONS = """g (float[1, 4, N] x, float[N] lengths) => (float[1, 4, ?] y)
    <int64 zero = {0}, int64 one = {1}, int64[1] last = {1}> {
    rounded = Ceil(lengths)  total = ReduceSum<keepdims = 0>(rounded)  frames = Cast<to = 7>(total)
    steps = Range(zero, frames, one)  times = Cast<to = 1>(steps)  column = Unsqueeze(lengths, last)
    path = Mul(column, times)  waves = Tanh(path)  stretched = MatMul(x, waves)
    filtered = Conv<pads = [1, 1]>(stretched, w)  y = LeakyRelu(filtered)
}"""


def test_lengths_that_depend_on_data_run_natively_in_one_program():
    model = with_weights(DURATIONS, w=floats(4, 4, 3))
    feeds = [{"x": floats(1, 4, n), "lengths": np.full(n, n + 0.5, "f")} for n in (3, 1, 2, 40, 7)]
    session = agreeing(model, *feeds)
    assert set(devices(session)) == {"native"}
    assert programs(session) == 1


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Gather<axis = 1>(x, first)  y = Gemm(t, w)",
        "t = Gather<axis = 1>(x, first)  y = Softmax(t)",
        "t = Transpose<perm = [1, 0, 2]>(x)  y = MatMul(t, w)",
        "y = Concat<axis = 1>(token, x)",
    ],
)
def test_a_length_that_shows_only_in_a_stride_compiles_nothing(nodes):
    text = f"g (float[2, S, 24] x) => (float[] y) {{ {nodes} }}"
    model = with_weights(text, first=np.array(0), w=floats(24, 8), token=floats(2, 1, 24))
    session = agreeing(model, *({"x": floats(2, length, 24)} for length in (20, 1, 34)))
    assert (programs(session), set(devices(session))) == (1, {"native"})


@pytest.mark.parametrize(
    ("finding", "wanted"),
    [("NonZero(r)", ["native"] * 3), ("Unique(r)", ["native", "host", "native"])],
)
def test_a_result_decides_a_shape_between_native_dispatches(finding, wanted):
    text = f"""g (float[N] x) => (float[] y) {{
        r = Relu(x)  found = {finding}  f = Cast<to = 11>(found)  g = Cast<to = 1>(f)  y = Sqrt(g)
    }}"""
    feeds = [{"x": floats(9, seed=seed)} for seed in range(4)]
    assert devices(agreeing(text, {"x": -np.ones(3, "f")}, *feeds)) == wanted


def test_all_row_counts_share_the_packed_weights():
    model = with_weights(
        "g (float[N, 64] x) => (float[N, 96] y) { y = MatMul(x, w) }", w=floats(64, 96)
    )
    session = agreeing(model, *({"x": floats(rows, 64)} for rows in (40, 1, 7, 128)))
    (executable,) = session._runner.executables
    assert sum(slab.nbytes for slab in executable.weights) < 1.2 * 64 * 96 * 4


@pytest.mark.parametrize("rows", ["4", "N"])
def test_weights_are_let_go_once_packed(rows):
    text = f"g (float[{rows}, 512] x) => (float[{rows}, 512] y) {{ y = MatMul(x, w) }}"
    weights = floats(512, 512)
    model = load_model(with_weights(text, w=weights))
    original = weakref.ref(model.graph.initializers["w"].const_value.numpy())
    assert original() is not None
    runner = runner_of(model)
    for count in (4, 4 if rows == "4" else 9):
        x = floats(count, 512)
        np.testing.assert_allclose(runner.run(None, {"x": x})[0], x @ weights, atol=1e-3)
    gc.collect()
    assert original() is None


def test_a_node_placed_on_the_host_runs_there():
    model = load_model(
        parse("g (float[4] x) => (float[4] y) { a = Relu(x) b = Neg(a) y = Abs(b) }")
    )
    runner = runner_of(model, [model.graph[1]])
    assert runner.run(None, {"x": np.float32([1, -1, 2, -2])})[0].tolist() == [1, 0, 2, 0]
    timed = runner.profile({"x": floats(4)}, runs=1)
    assert [step.dispatch.device for step, _ in timed] == ["native", "host", "native"]
    assert all(seconds > 0 for _, seconds in timed)


def test_a_very_long_body_is_cut_into_kernels_of_bounded_size():
    steps = " ".join(f"v{n + 1} = {('Abs', 'Neg')[n % 2]}(v{n})" for n in range(3 * MAX_NODES))
    model = parse(f"""<ir_version: 10, opset_import: ["" : 18, "rewrite" : 1]>
        g (float[9] x) => (float[9] y) {{ y = rewrite.Long(x) }}
        <domain: "rewrite", opset_import: ["" : 18]>
        Long (v0) => (v{3 * MAX_NODES}) {{ {steps} }}""")
    (step,) = as_written(model, {"x": floats(9)}).steps
    assert step.dispatch.kinds == ("elementwise",) * 3


def test_a_body_is_not_cut_between_a_dequantized_operand_and_its_reader():
    model = with_weights(
        """<ir_version: 10, opset_import: ["" : 18, "rewrite" : 1]>
        g (uint8[1, 8, 5, 5] x, float[1, 8, 1, 1] p) => (float[1, 8, 5, 5] y) {
            y = rewrite.Excite(x, p, w, s)
        }
        <domain: "rewrite", opset_import: ["" : 18]>
        Excite (x, p, w, s) => (y) {
            big = DequantizeLinear(x, s)  c = Conv(p, w)  gate = Sigmoid(c)  y = Mul(big, gate)
        }""",
        w=floats(8, 8, 1, 1),
        s=np.array(0.1, "f"),
    )
    feed = {"x": np.arange(200, dtype="B").reshape(1, 8, 5, 5), "p": floats(1, 8, 1, 1)}
    (step,) = as_written(model, feed).steps
    assert step.dispatch.kinds == ("conv 1x1", "elementwise")


@pytest.mark.parametrize("threads", [1, 2])
def test_large_results_are_the_callers_to_keep(threads):
    """`a` and `d` are read again, `b` shares memory with `a`, and `c` is a part of `e`."""
    text = """g (float[200, 200] x) => (float[200, 200] a, float[40000] b, float[100, 200] c,
                                        float[200, 200] d, float[200, 200] f)
        <int64[1] flat = {-1}, int64[1] from = {100}, int64[1] to = {200}> {
        a = Softmax(x)  b = Reshape(a, flat)  d = MatMul(a, x)  e = Softmax(d)
        c = Slice(e, from, to)  f = Add(e, d)
    }"""
    feeds = [{"x": floats(200, 200, seed=seed)} for seed in range(3)]
    session, oracle = (
        agreeing(text, threads=threads),
        plain_session(parse(text).SerializeToString()),
    )
    results = [session.run(None, feed) for feed in feeds]
    for feed, outputs in zip(feeds, results, strict=True):
        for have, want in zip(outputs, oracle.run(None, feed), strict=True):
            assert_same(have, want)
            assert have.flags.c_contiguous
            have[...] = np.nan


@pytest.mark.parametrize("step", [1, -1])
def test_bounds_of_a_slice_that_are_inputs_may_be_the_extremes_of_int64(step):
    text = f"""g (float[5] x, int64[1] a, int64[1] b) => (float[] y)
        <int64[1] axis = {{0}}, int64[1] step = {{{step}}}> {{ y = Slice(x, a, b, axis, step) }}"""
    bounds = np.int64([2**63 - 1, 2**31 - 1, -(2**63), -2, 3])[:, None]
    feeds = ({"x": floats(5), "a": a, "b": b} for a in bounds for b in bounds)
    assert devices(agreeing(text, *feeds)) != ["host"]


@pytest.mark.parametrize(("kind", "to", "factor"), [("int32", 6, 2 * 10**9), ("int64", 7, 2**62)])
def test_arithmetic_on_sizes_wraps_round(kind, to, factor):
    text = f"""g (float[N] x) => ({kind}[1] y) <{kind} k = {{{factor}}}, {kind} d = {{7}}> {{
        s = Shape(x)  n = Cast<to = {to}>(s)  p = Mul(n, k)  y = Div(p, d) }}"""
    agreeing(text, {"x": floats(3)})


def test_a_float16_product_that_overflows_is_seen_to_be_infinite():
    text = "g (float16[2] x) => (bool[2] y) { p = Mul(x, x)  y = IsInf(p) }"
    assert devices(agreeing(text, {"x": np.float16([200, 300])}, opset=20)) == ["native"]


@pytest.mark.parametrize(
    ("opset", "node"),
    [(9, "Softmax(x)"), (9, "Upsample(x, s)"), (10, "Resize(x, s)")],
)
def test_an_old_form_of_an_op_is_converted_for_its_kernel(opset, node):
    text = f"g (float[1, 2, 3, 4] x) => (float[] y) <float[4] s = {{1, 1, 2, 2}}> {{ y = {node} }}"
    assert set(devices(agreeing(text, {"x": floats(1, 2, 3, 4)}, opset=opset))) == {"native"}


def test_causal_attention_over_a_past_takes_a_mask_of_any_length():
    text = """g (float[1,1,2,4] q, bool[2,T] mask, float[1,1,P,4] past)
        => (float[] y, float[] k, float[] v)
        { y, k, v = Attention<is_causal = 1>(q, q, q, mask, past, past) }"""
    given = {"q": floats(1, 1, 2, 4), "past": floats(1, 1, 3, 4, seed=1)}
    feeds = (given | {"mask": floats(2, keys) > -1} for keys in (4, 5))
    assert set(devices(agreeing(text, *feeds, opset=25))) == {"native"}
