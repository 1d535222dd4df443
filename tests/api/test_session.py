import numpy as np
import onnx
import pytest

import rewrite
from rewrite.backend import target
from rewrite.engine.ort import plain_session
from rewrite.grammar.errors import RewriteError
from tests.backend.runtime.agreement import (
    agreeing,
    devices,
    floats,
    hazard_mismatch,
    named_if_it_runs,
    opened,
)
from tests.isas import TESTED
from tests.node_cases import passing_cases
from tests.support import HAZARDS, parse

PAIR = """g (float[N, 3] x, float[N, 3] other, float[3] bias) => (float[N, 3] y, float[N, 3] r)
    <float[3] bias = {1, 2, 3}> {
    r = Relu(x)  s = Add(r, other)  y = Add(s, bias)
}"""
FEED = {"x": floats(2, 3), "other": floats(2, 3, seed=1)}


@pytest.mark.parametrize("path", HAZARDS, ids=lambda path: path.stem)
def test_a_hazard_agrees_with_the_oracle(isa, path):
    assert hazard_mismatch(path, isa) is None


@pytest.mark.slow
@pytest.mark.parametrize("path", HAZARDS, ids=lambda path: path.stem)
def test_a_hazard_agrees_with_its_sizes_named(isa, path):
    assert hazard_mismatch(path, isa, named=True) is None


def test_a_sample_of_the_node_cases_passes(isa):
    """`benchmarks/conformance.py` runs them all."""
    cases = passing_cases(every=19)[TESTED.index(isa) :: len(TESTED)]
    models = [named_if_it_runs(c) if n % 2 else c.model for n, c in enumerate(cases)]
    runs = [opened(m, isa=isa).run(None, c.feed) for m, c in zip(models, cases, strict=True)]
    found = {case.name: case.mismatch(run) for case, run in zip(cases, runs, strict=True)}
    assert len(found) > 70 / len(TESTED)
    assert {name: why for name, why in found.items() if why} == {}


@pytest.mark.parametrize("declared", ["N, 3", "?, ?", "rows, width"])
def test_it_describes_itself_as_onnx_runtime_does(declared):
    text = PAIR.replace("float[N, 3] y", f"float[{declared}] y")
    ours, theirs = opened(text), plain_session(parse(text).SerializeToString())
    for getter in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        have, want = (
            [(a.name, a.type, a.shape) for a in getattr(s, getter)()] for s in (ours, theirs)
        )
        assert have == want


def test_outputs_are_named_by_any_iterable_and_never_share_memory():
    first, second = opened(PAIR).run(np.array(["r", "r"]), FEED)
    assert np.array_equal(first, second) and not np.shares_memory(first, second)


def test_a_model_is_a_path_a_proto_or_bytes(tmp_path):
    model = parse(PAIR)
    before = model.SerializeToString()
    onnx.save(model, tmp_path / "m.onnx")
    for source in (model, before, tmp_path / "m.onnx", str(tmp_path / "m.onnx")):
        (r,) = rewrite.Session(source).run(["r"], FEED)
        assert (r == np.maximum(FEED["x"], 0)).all()
    assert model.SerializeToString() == before


def test_an_initializer_that_is_an_input_can_be_overridden():
    agreeing(PAIR, FEED, FEED | {"bias": floats(3)}, FEED)


def test_empty_inputs_and_lists_work():
    session = agreeing(PAIR, {"x": floats(0, 3), "other": floats(0, 3)})
    assert session.run(["y"], {"x": [[1, -1, 0]], "other": [[0, 0, 1]]})[0].tolist() == [[2, 2, 4]]


@pytest.mark.parametrize("rows", [4, 20_000])
def test_arrays_of_any_layout_work_and_are_left_as_they_were(rows):
    wide = floats(2 * rows, 6)
    unaligned = np.frombuffer(b"." + wide.tobytes(), "f", 3 * rows, offset=1).reshape(rows, 3)
    arrays = [
        wide[::2, ::2],
        wide[:rows, :3].copy(),
        wide[rows:, 3:][::-1],
        np.asfortranarray(wide[:rows, :3]),
        np.broadcast_to(wide[0, :3], (rows, 3)),
        unaligned,
    ]
    session = opened(PAIR)
    for array in arrays:
        before = array.copy()
        (y,) = session.run(["y"], {"x": array, "other": array})
        np.testing.assert_allclose(y, np.maximum(before, 0) + before + [1, 2, 3], atol=1e-5)
        assert (array == before).all()


def test_results_belong_to_the_caller():
    text = """g (float[2] x) => (float[2] y, float[2] x, float[2] c, int64[1] s)
        <float[2] c = {5, 6}> { y = Neg(x)  s = Shape(x) }"""
    session, x = opened(text), np.float32([1, 2])
    kept = session.run(None, {"x": x})
    for result in session.run(None, {"x": x}):
        result[...] = 9
    session.run(None, {"x": x + 7})
    for results in (kept, session.run(None, {"x": x})):
        assert [result.tolist() for result in results] == [[-1, -2], [1, 2], [5, 6], [2]]


def test_a_users_fusion_rule_gets_one_native_dispatch(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "version: 1\nrules:\n  - name: product-softmax\n"
        "    match: Softmax(MatMul(x, const w), axis=_)\n    fuse: ProductSoftmax\n"
    )
    text = """g (float[3, 2] x) => (float[3, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
        p = MatMul(x, w)  y = Softmax(p)
    }"""
    assert devices(agreeing(text, {"x": floats(3, 2)})) == ["native", "native"]
    assert devices(agreeing(text, {"x": floats(3, 2)}, rules=[tmp_path / "mine.yaml"])) == [
        "native"
    ]


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, FEED | {"othre": FEED["x"]}, "no input 'othre'; did you mean 'other'"),
        (None, {"x": FEED["x"]}, "input 'other' is missing"),
        (None, FEED | {"x": FEED["x"].astype("d")}, "input 'x' must be float32, not float64"),
        (None, FEED | {"x": FEED["x"].astype(">f")}, "input 'x' must be float32, not >f4"),
        (None, FEED | {"x": floats(2, 4)}, r"'x' must have the shape \[N, 3\], not \[2, 4\]"),
        (None, FEED | {"x": floats(3)}, r"'x' must have the shape \[N, 3\], not \[3\]"),
        (None, FEED | {"x": floats(5, 3)}, "'other' has N = 2, but input 'x' has 5"),
        (None, FEED | {"x": None}, "'x' must be a numpy array, not NoneType"),
        (None, FEED | {"x": [[1], [1, 2]]}, "'x' is not an array of float32"),
        (None, [FEED["x"]], "a dict of arrays by name, not list"),
        (["z"], FEED, "no output 'z'; it has 'y', 'r'"),
        ("y", FEED, "output names are a list or None"),
    ],
)
def test_a_bad_call_is_explained(names, feed, message):
    with pytest.raises(RewriteError, match=message):
        opened(PAIR).run(names, feed)


@pytest.mark.parametrize(
    ("node", "a", "b"),
    [
        ("Add(a, b)", (2, 3), (2, 4)),
        ("MatMul(a, b)", (2, 3), (4, 5)),
        ("Gemm(a, b)", (2, 3), (4, 5)),
        ("Concat<axis = 0>(a, b)", (2, 3), (2, 4)),
        ("LayerNormalization(a, b)", (2, 3), (1, 2)),
        ("Reshape(a, seven)", (2, 3), (1, 1)),
    ],
)
def test_shapes_that_do_not_fit_inside_the_model_name_the_node(node, a, b):
    text = f"""g (float[?, ?] a, float[?, ?] b) => (float[?, ?] y) <int64[2] seven = {{7, 7}}> {{
        [culprit] y = {node}
    }}"""
    with pytest.raises(RewriteError, match="node 'culprit'") as caught:
        opened(text).run(None, {"a": floats(*a), "b": floats(*b)})
    assert ".cc:" not in str(caught.value) and ".h:" not in str(caught.value)


@pytest.mark.parametrize("index", [5, -6, 2**40, -(2**63)])
def test_an_index_out_of_range_is_an_error(index):
    session = opened("g (float[5, 2] t, int64[2] i) => (float[2, 2] y) { [pick] y = Gather(t, i) }")
    with pytest.raises(RewriteError, match=r"node 'pick'.*out of"):
        session.run(None, {"t": floats(5, 2), "i": np.array([0, index])})


def test_a_result_too_large_for_memory_is_an_error():
    session = opened("g (int64[2] s) => (float[?, ?] y) { y = ConstantOfShape(s) }")
    for size in (2**24, 2**31, 2**40):
        with pytest.raises(RewriteError, match="memory"):
            session.run(None, {"s": np.array([size, size])})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"isa": "avx512"}, "unknown instruction set 'avx512'"),
        ({"threads": 0}, "threads must be"),
        ({"threads": "2"}, "threads must be"),
        ({"placement": "best"}, "unknown placement 'best'"),
        ({"rules": ["missing.yaml"]}, "missing.yaml"),
        ({"rules": 3}, "rules are a list of files or folders, not 3"),
    ],
)
def test_a_bad_option_is_explained(options, message):
    with pytest.raises(RewriteError, match=message):
        opened(PAIR, **options)


def test_an_instruction_set_that_the_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setattr(target, "cpu_features", lambda: target.ISAS["avx2"])
    assert target.target_for().isa == "avx2"
    with pytest.raises(RewriteError, match=r"cannot run avx512vnni: it lacks avx512bw.*try avx2"):
        opened(PAIR, isa="avx512vnni")
