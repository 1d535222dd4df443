"""`Session` in the place of ONNX Runtime's `InferenceSession`."""

import copy
import json
import pickle
import queue
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

import rewrite
from rewrite.engine.ort import ort, plain_session
from rewrite.engine.resources import physical_cores
from rewrite.grammar.errors import RewriteError
from tests.backend.runtime.agreement import devices, floats
from tests.support import parse

CPU = "CPUExecutionProvider"
X = floats(2, 3)
WANT = np.maximum(X, 0) + np.float32([1, 2, 3])


def shifted():
    text = """g (float[N, 3] x) => (float[N, 3] y) <float[3] w = {1, 2, 3}> {
        r = Relu(x)  y = Add(r, w) }"""
    return parse(text)


def options(**attributes):
    made = ort.SessionOptions()
    for name, value in attributes.items():
        setattr(made, name, value)
    return made


def assert_runs(session, device="native", want=WANT):
    np.testing.assert_allclose(session.run(None, {"x": X})[0], want, 1e-6)
    assert set(devices(session)) == {device}


@pytest.fixture
def path(tmp_path):
    onnx.save(shifted(), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.filterwarnings("error")
def test_it_is_made_as_an_inference_session_is(path):
    for session in (
        rewrite.Session(path, options(), [CPU], [{}]),
        rewrite.Session(path_or_bytes=str(path), providers=[(CPU, {})], sess_options=None),
        rewrite.Session(path.read_bytes(), providers=ort.get_available_providers()),
        rewrite.Session(model=shifted(), disabled_optimizers=["MatMulAddFusion"]),
    ):
        assert_runs(session)
        assert isinstance(session, ort.InferenceSession)
        assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {}})
        assert (session.end_profiling(), session.get_profiling_start_time_ns()) == ("", 0)
        session.disable_fallback()
        session.enable_fallback()


def test_the_host_still_works_once_it_has_been_replaced(monkeypatch):
    monkeypatch.setattr("onnxruntime.InferenceSession", rewrite.Session)
    session = ort.InferenceSession(parse("g (float[N, 3] x) => (float y) { y = Det(x) }"))
    assert session.run(None, {"x": np.eye(3, dtype="f") * 2}) == [8]


def test_what_cannot_be_honoured_gets_a_warning():
    with pytest.warns(UserWarning, match="'CUDAExecutionProvider' is not in available"):
        session = rewrite.Session(shifted(), providers=["CUDAExecutionProvider", CPU])
    with pytest.warns(UserWarning, match="'OpenVINOExecutionProvider' is not in available"):
        session.set_providers(["OpenVINOExecutionProvider"])
    assert session.get_providers() == [CPU]
    assert_runs(session)
    with pytest.warns(UserWarning, match="'thread' is ignored; did you mean 'threads'") as seen:
        rewrite.Session(shifted(), thread=2)
    assert seen[0].filename == __file__


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sess_options": 2}, "sess_options are SessionOptions, not int"),
        ({"providers": [CPU], "provider_options": []}, "the same length"),
        ({"providers": [3]}, "either strings or"),
    ],
)
def test_a_bad_argument_is_explained(given, message):
    with pytest.raises(RewriteError, match=message):
        rewrite.Session(shifted(), **given)


@pytest.mark.parametrize("data", [b"", b"\x08\xff\xff", b"not a model at all"])
def test_a_damaged_file_is_explained_with_options_too(tmp_path, data):
    (tmp_path / "m.onnx").write_bytes(data)
    for source in (tmp_path / "m.onnx", tmp_path / "none.onnx", data):
        with pytest.raises(RewriteError):
            rewrite.Session(source, options())


def test_threads_come_from_the_keyword_or_else_the_options():
    def threads(*given, **named):
        return rewrite.Session(shifted(), *given, **named)._runner.target.threads

    three = options(intra_op_num_threads=3)
    assert [threads(), threads(three), threads(three, threads=1)] == [1, 3, 1]
    assert threads(options()) == physical_cores()
    assert rewrite.Session(shifted(), three).get_session_options().intra_op_num_threads == 3
    assert rewrite.Session(shifted(), threads=2).get_session_options().intra_op_num_threads == 2


@pytest.mark.parametrize("described", [False, True])
def test_its_metadata_is_onnx_runtimes(tmp_path, described):
    model = shifted()
    if described:
        model.producer_name, model.domain, model.model_version = "me", "org.mine", 7
        model.doc_string, model.graph.doc_string = "über", "g"
        model.metadata_props.add(key="character", value="a\nb")
    onnx.save(model, tmp_path / "m.onnx")
    theirs = plain_session(model.SerializeToString()).get_modelmeta()
    want = {name: getattr(theirs, name) for name in dir(theirs) if not name.startswith("_")}
    for _ in ("cold", "from the cache"):
        assert vars(rewrite.Session(tmp_path / "m.onnx").get_modelmeta()) == want


@pytest.mark.parametrize("by", ["name", "denotation"])
def test_a_free_dimension_is_overridden(tmp_path, by):
    model = shifted()
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    onnx.save(model, path := tmp_path / "m.onnx")
    assert rewrite.Session(path, options()).get_inputs()[0].shape == ["N", 3]
    fixed = options()
    getattr(fixed, f"add_free_dimension_override_by_{by}")("N" if by == "name" else "DATA_BATCH", 2)
    for session in (made := rewrite.Session(path, fixed), copy.deepcopy(made)):
        assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 3]
        assert_runs(session)
        with pytest.raises(RewriteError, match=r"must have the shape \[2, 3\]"):
            session.run(None, {"x": floats(4, 3)})


@pytest.mark.parametrize("external", [False, True])
def test_weights_in_the_options_are_used(external):
    model, given = shifted(), options()
    weights = ort.OrtValue.ortvalue_from_numpy(np.float32([2, 3, 4]))
    if external:
        model.graph.initializer[0].ClearField("float_data")
        model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
        model.graph.initializer[0].external_data.add(key="location", value="elsewhere")
        given.add_external_initializers(["w"], [weights])
    else:
        given.add_initializer("w", weights)
    with pytest.warns(UserWarning, match="the whole model runs in ONNX Runtime"):
        session = rewrite.Session(model.SerializeToString(), given)
    assert_runs(session, "host", WANT + 1)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(session)
    with pytest.raises(RewriteError, match="rules cannot be applied"):
        rewrite.Session(model, given, rules=["fold"])


def test_a_profile_and_an_optimised_model_are_onnx_runtimes_own(path, tmp_path):
    saved = str(tmp_path / "m.ort")
    profiled = options(enable_profiling=True, profile_file_prefix=str(tmp_path / "profile"))
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        rewrite.Session(path, options(optimized_model_filepath=saved, log_severity_level=4))
        assert_runs(rewrite.Session(saved), "host")
        assert_runs(session := rewrite.Session(path, profiled), "host")
    assert len(seen) == 3
    events = json.loads(Path(session.end_profiling()).read_text())
    assert "model_run" in {event["name"] for event in events}


def test_run_options_end_a_run_or_bring_an_adapter(tmp_path):
    model, asked = shifted(), ort.RunOptions()
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [3]))
    session = rewrite.Session(model)
    np.testing.assert_allclose(session.run(None, {"x": X}, asked)[0], WANT)
    assert "_sess" not in vars(session)
    written = ort.AdapterFormat()
    written.set_parameters({"w": ort.OrtValue.ortvalue_from_numpy(w := np.float32([2, 3, 4]))})
    written.export_adapter(str(tmp_path / "adapter"))
    (adapter := ort.LoraAdapter()).Load(str(tmp_path / "adapter"))
    asked.add_active_adapter(adapter)
    asked.log_severity_level = 4
    np.testing.assert_allclose(session.run(None, {"x": X}, asked)[0], np.maximum(X, 0) + w)
    asked.terminate = True
    with pytest.raises(RewriteError, match="terminate"):
        session.run(None, {"x": X}, run_options=asked)


def test_ort_values_go_in_and_out():
    session, x = rewrite.Session(shifted()), ort.OrtValue.ortvalue_from_numpy(X)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], WANT)
    np.testing.assert_allclose(session.run_with_ort_values(["y"], {"x": x})[0].numpy(), WANT)
    texts = rewrite.Session(parse("g (float[N, 3] x) => (string[N, 3] y) { y = Cast<to = 8>(x) }"))
    assert texts.run_with_ort_values(None, {"x": x})[0].data_type() == "tensor(string)"


def test_a_binding_reads_and_fills_the_callers_memory():
    session, x, y = rewrite.Session(shifted()), np.zeros_like(X), np.zeros_like(X)
    x_value, y_value = map(ort.OrtValue.ortvalue_from_numpy, (x, y))
    ways = [
        (("cpu_input", x), ("output", "cpu", 0, np.float32, y.shape, y.ctypes.data)),
        (("input", "cpu", 0, 1, x.shape, x.ctypes.data), ("ortvalue_output", y_value)),
        (("ortvalue_input", x_value), ("output",)),
    ]
    for (how_in, *given), (how_out, *place) in ways:
        binding, x[...], y[...] = session.io_binding(), 0, 0
        getattr(binding, f"bind_{how_in}")("x", *given)
        getattr(binding, f"bind_{how_out}")("y", *place)
        x[...] = X
        session.run_with_iobinding(binding)
        (value,), (array,) = binding.get_outputs(), binding.copy_outputs_to_cpu()
        np.testing.assert_allclose([value.numpy(), array, y if place else array], [WANT] * 3)
        assert len(binding.get_outputs_as_ortvaluevector()) == 1
    assert set(devices(session)) == {"native"}


def test_a_bad_binding_is_explained():
    session = rewrite.Session(shifted())
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    small = ort.OrtValue.ortvalue_from_numpy(floats(1, 3))
    for act, message in [
        (lambda: session.run_with_iobinding(binding), "no output is bound"),
        (lambda: binding.bind_cpu_input("z", X), "no input 'z'"),
        (lambda: binding.bind_output("y", "cuda"), "runs on the CPU"),
        (lambda: binding.bind_output("y", buffer_ptr=64), "needs an element type and a shape"),
        (lambda: binding.bind_input("x", "cpu", 0, np.float32, [2, 3], 0), "null pointer"),
        (lambda: rewrite.Session(shifted()).run_with_iobinding(binding), "another session"),
    ]:
        with pytest.raises(RewriteError, match=message):
            act()
    binding.bind_ortvalue_output("y", small)
    with pytest.raises(RewriteError, match=r"is float32\[2, 3\], but is bound to memory for"):
        session.run_with_iobinding(binding)


def test_what_is_inherited_runs_in_onnx_runtime():
    session = rewrite.Session(shifted())
    binding = ort.IOBinding(session)
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(binding.copy_outputs_to_cpu()[0], WANT)
    assert [info.name for info in session.get_input_memory_infos()] == ["Cpu"]


def test_an_asynchronous_run_calls_back():
    session, calls = rewrite.Session(shifted()), queue.Queue()
    session.run_async(None, {"x": X}, lambda *given: calls.put(given), "first")
    (y,), *rest = calls.get(timeout=60)
    assert np.allclose(y, WANT) and rest == ["first", ""]
    session.run_async(None, {}, lambda *given: calls.put(given), None)
    assert calls.get(timeout=60) == ([], None, "input 'x' is missing")


class Labelled(rewrite.Session):
    def __init__(self, path, label):
        super().__init__(path, options(intra_op_num_threads=2), isa="generic")
        self.label = label


@pytest.mark.parametrize("fate", ["kept", "removed", "replaced"])
def test_a_pickle_holds_the_model_and_how_it_was_opened(path, fate):
    session = Labelled(path, "mine")
    if fate != "kept":
        path.unlink()
    if fate == "replaced":
        onnx.save(parse("g (float[N, 3] x) => (float[N, 3] y) { y = Neg(x) }"), path)
    again = pickle.loads(pickle.dumps(session))
    assert_runs(again)
    assert_runs(copy.copy(again))
    target = again._runner.target
    assert (type(again), again.label, target.threads, target.isa) == (
        Labelled,
        "mine",
        2,
        "generic",
    )
    assert again._model_path == (str(path) if fate == "kept" else None)


def test_a_pickle_finds_its_rules_and_external_data_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = shifted()
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, size_threshold=0)
    Path("r.yaml").write_text("rules: [{name: r, match: Relu(x), rewrite: Abs(x)}]")
    data = pickle.dumps(rewrite.Session("m.onnx", rules=["r.yaml"]))
    monkeypatch.chdir("/")
    assert_runs(pickle.loads(data), want=np.abs(X) + np.float32([1, 2, 3]))
