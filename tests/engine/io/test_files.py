import codecs
import contextlib
import copy
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from rewrite.engine.graph.editor import Editor
from rewrite.engine.io import saving
from rewrite.engine.io.files import load_model, save_model, to_proto
from rewrite.engine.io.storage import MAX_HELD_FILES
from rewrite.grammar.errors import RewriteError
from tests.graphs import assert_same_results, floats
from tests.support import HAZARDS, ops, parse

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


def weighty(size=100):
    """Large weights as an initializer, in a branch and in a Constant node."""
    model = parse(f"""g (float[1,{size}] x, bool c) => (float[1,{size}] y) <float k = {{2.0}}> {{
      a = MatMul(x, w)
      u = Constant<value_float = 0.0>()
      b = MatMul(a, u)
      y = If(c) <then_branch = t () => (float[1,{size}] p) {{ p = MatMul(b, v) }},
                 else_branch = e () => (float[1,{size}] q) {{ q = Mul(b, k) }}>
    }}""")
    w, v, u = map(numpy_helper.from_array, floats(3, size, size), "wvu")
    w.doc_string = "the first"
    w.metadata_props.add(key="trained", value="yes")
    model.graph.initializer.append(w)
    model.graph.node[3].attribute[0].g.initializer.append(v)
    model.graph.node[1].attribute[0].CopyFrom(helper.make_attribute("value", u))
    return model


def save_external(model, path, location="weights.bin"):
    onnx.save(model, path, save_as_external_data=True, location=location, convert_attribute=True)
    return path


def assert_weighty(path):
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path)
    assert_same_results(weighty(), model, x=floats(1, 100), c=np.array(True))
    (w,) = (tensor for tensor in model.graph.initializer if tensor.name == "w")
    assert (w.doc_string, len(w.metadata_props)) == ("the first", 1)


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


def refusal(source):
    with pytest.raises(RewriteError) as caught:
        load_model(source)
    return str(caught.value)


def test_a_round_trip_keeps_weights_and_metadata(tmp_path):
    model = weighty()
    model.doc_string, model.producer_name, model.model_version = "about", "someone", 7
    model.graph.doc_string = model.graph.node[0].doc_string = model.graph.input[0].doc_string = "é"
    model.graph.node[0].metadata_props.add(key="layer", value="1")
    model.graph.input[0].type.denotation = "IMAGE"
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    onnx.save(model, tmp_path / "in.onnx")
    loaded = load_model(tmp_path / "in.onnx")
    Editor(loaded).finish()
    save_model(loaded, tmp_path / "out.onnx")
    assert_weighty(tmp_path / "out.onnx")
    saved = onnx.load(tmp_path / "out.onnx")
    assert (saved.doc_string, saved.producer_name, saved.model_version) == ("about", "someone", 7)
    assert list(saved.graph.input) == list(model.graph.input)
    assert (saved.graph.doc_string, saved.graph.node[0].doc_string) == ("é", "é")
    assert saved.graph.node[0].metadata_props == model.graph.node[0].metadata_props
    assert listing(tmp_path) == ["in.onnx", "out.onnx"]


def test_inner_values_are_saved_without_the_names_of_their_sizes():
    model = load_model(parse("g (float[N,3] x) => (float[N,3] y) { t = Neg(x) y = Exp(t) }"))
    Editor(model)
    graph = to_proto(model).graph
    assert list(graph.value_info) == [helper.make_tensor_value_info("t", 1, [None, 3])]
    assert list(graph.output) == [helper.make_tensor_value_info("y", 1, ["N", 3])]


def test_a_proto_is_left_unchanged():
    model = weighty()
    before = model.SerializeToString()
    loaded = load_model(model)
    loaded.graph.initializers["w"].name = "renamed"
    to_proto(loaded)
    assert model.SerializeToString() == before


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(
    "kind", ["INT4", "BFLOAT16", "BOOL", "FLOAT8E4M3FN", "COMPLEX64", "STRING"]
)
def test_unusual_dtypes_round_trip(tmp_path, kind, external):
    dtype = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(kind))
    array = (np.arange(40_001) % 3).astype(str if kind == "STRING" else dtype)
    model = parse(f"g () => ({kind.lower()}[40001] w) {{}}", 21)
    model.graph.initializer.append(numpy_helper.from_array(array, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external, location="data")
    save_model(load_model(tmp_path / "m.onnx"), tmp_path / "out.onnx")
    saved = numpy_helper.to_array(onnx.load(tmp_path / "out.onnx").graph.initializer[0])
    assert saved.tolist() == array.tolist()


def test_external_data_moves_with_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other").mkdir()
    model = load_model(save_external(weighty(), "in.onnx"))
    save_model(model, tmp_path / "other/out.onnx")
    (tmp_path / "weights.bin").unlink()
    assert listing(tmp_path / "other") == ["out.onnx", "out.onnx.data"]
    assert (tmp_path / "other/out.onnx").stat().st_size < 2000
    assert_weighty(tmp_path / "other/out.onnx")
    assert to_proto(model).ByteSize() > 120_000


@pytest.mark.parametrize("location", ["m.onnx.data", "m.onnx_data"])
def test_saving_onto_the_models_own_files(tmp_path, location):
    path = save_external(weighty(), tmp_path / "m.onnx", location)
    model = load_model(path)
    for _ in range(2):
        save_model(model, path)
        assert_weighty(path)
    assert listing(tmp_path) == ["m.onnx", location]


def test_a_file_for_each_of_many_tensors(tmp_path):
    count, path = 5 * MAX_HELD_FILES, tmp_path / "m.onnx"
    names = [f"w{number}" for number in range(count)]
    original = parse(f"g (float[300] x) => (float[300] y) {{ y = Sum(x, {', '.join(names)}) }}")
    original.graph.initializer.extend(map(numpy_helper.from_array, floats(count, 300), names))
    onnx.save(copy.copy(original), path, save_as_external_data=True, all_tensors_to_one_file=False)
    before = len(list(Path("/dev/fd").iterdir()))
    model = load_model(path)
    assert len(list(Path("/dev/fd").iterdir())) <= before + MAX_HELD_FILES
    save_model(model, path)
    assert_same_results(original, onnx.load(path), x=floats(300))
    (tmp_path / names[-1]).unlink()
    with pytest.raises(RewriteError, match=f"{names[-1]}: cannot read: No such file"):
        to_proto(model)


def test_the_inputs_data_file_is_not_overwritten_for_another_model(tmp_path):
    path = save_external(weighty(), tmp_path / "in.onnx", "out.onnx.data")
    save_model(load_model(path), tmp_path / "out.onnx")
    assert_weighty(path)
    assert_weighty(tmp_path / "out.onnx")


def test_a_model_past_the_size_limit_gets_a_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MAX_FILE_BYTES", 100_000)
    save_model(load_model(weighty()), tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx.data").stat().st_size >= 120_000
    assert_weighty(tmp_path / "out.onnx")


def test_unread_external_weights_are_streamed(tmp_path):
    model = parse("g (float x) => (float[?] y) { y = Sum(x, a, b) }")
    for name in "ab":
        model.graph.initializer.append(numpy_helper.from_array(np.ones(8 << 20, "f"), name))
    path = save_external(model, tmp_path / "m.onnx")
    tracemalloc.start()
    editor = Editor(load_model(path))
    editor.tidy()
    editor.finish()
    save_model(editor.model, tmp_path / "out.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 << 20
    assert (tmp_path / "out.onnx.data").stat().st_size == 64 << 20


def test_data_that_changes_after_loading_fails_the_save_and_loses_nothing(tmp_path):
    model = load_model(save_external(weighty(), tmp_path / "m.onnx"))
    (tmp_path / "out.onnx").write_text("before")
    (tmp_path / "weights.bin").write_bytes(bytes(200_000))
    with pytest.raises(RewriteError, match="changed after the model was loaded"):
        save_model(model, tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_text() == "before"
    assert listing(tmp_path) == ["m.onnx", "out.onnx", "weights.bin"]


@pytest.mark.parametrize("how", ["parent", "absolute", "link"])
def test_data_outside_the_folder_is_refused(tmp_path, how):
    model = onnx.load(save_external(weighty(), tmp_path / "m.onnx"), load_external_data=False)
    inner = tmp_path / "inner"
    inner.mkdir()
    (inner / "weights.bin").symlink_to(tmp_path / "weights.bin")
    locations = {"parent": "../weights.bin", "absolute": str(tmp_path / "weights.bin")}
    model.graph.initializer[1].external_data[0].value = locations.get(how, "weights.bin")
    (inner / "m.onnx").write_bytes(model.SerializeToString())
    assert "'w'" in refusal(inner / "m.onnx")
    assert "outside the model's folder" in refusal(inner / "m.onnx")


@pytest.mark.parametrize(
    ("model", "data"),
    [("store/1", "store/2"), ("repo/blobs/1", "blobs/2a/2a5f"), (None, "repo/blobs/2")],
)
def test_files_may_be_links_into_a_cache(tmp_path, model, data):
    snapshot = tmp_path / "repo/snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    save_external(weighty(), snapshot / "m.onnx")
    for link, blob in {snapshot / "m.onnx": model, snapshot / "weights.bin": data}.items():
        if blob:
            (tmp_path / blob).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(link.rename(tmp_path / blob))
    save_model(load_model(snapshot / "m.onnx"), tmp_path / "out.onnx")
    assert_weighty(tmp_path / "out.onnx")


@pytest.mark.parametrize("key", ["offset", "length"])
@pytest.mark.parametrize("value", ["-8", "", "1.5", "abc", "99999999", "9" * 30])
def test_a_wrong_offset_or_length(tmp_path, key, value):
    model = onnx.load(save_external(weighty(), tmp_path / "m.onnx"), load_external_data=False)
    next(e for e in model.graph.initializer[1].external_data if e.key == key).value = value
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert all(p in refusal(tmp_path / "m.onnx") for p in ("m.onnx", "weights.bin", "'w'", key))


@pytest.mark.parametrize(
    ("data", "cause"), [(None, "No such file"), (LFS, "Git LFS pointer"), (b"1234", "cut short")]
)
def test_bad_external_data(tmp_path, data, cause):
    path = save_external(weighty(), tmp_path / "m.onnx")
    (tmp_path / "weights.bin").unlink()
    if data:
        (tmp_path / "weights.bin").write_bytes(data)
    assert all(part in refusal(path) for part in (str(path), "weights.bin", cause))


def test_a_proto_whose_external_data_is_not_loaded(tmp_path):
    model = onnx.load(save_external(weighty(), tmp_path / "m.onnx"), load_external_data=False)
    assert "pass the model's path" in refusal(model)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("m.onnx", b"", "the file is empty"),
        ("m.onnx", LFS, "Git LFS pointer"),
        ("m.onnxtxt", LFS, "Git LFS pointer"),
        ("m.onnx", weighty().SerializeToString()[:50_000], "truncated"),
        ("m.onnx", b"<!DOCTYPE html><html>Sign in</html>", "not an ONNX model"),
        ("m.onnx", b"PK\x03\x04" + bytes(100), "not an ONNX model"),
        ("m.onnx", b"\x08\x08", "holds no graph"),
        ("m.onnxtxt", RELU.encode("utf-16"), "not UTF-8"),
        ("m.onnxtxt", "# é\ng (float x) => (float y) {\n y = Neg(x }".encode(), ":3:12: not valid"),
    ],
    ids=range(9),
)
def test_files_that_are_no_model(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    assert refusal(tmp_path / name).startswith(str(tmp_path / name))
    assert cause in refusal(tmp_path / name)


def test_a_folder_or_a_missing_file(tmp_path):
    assert refusal(tmp_path) == f"{tmp_path}: cannot read: it is a folder"
    assert "No such file" in refusal(tmp_path / "m.onnx")
    for path in (tmp_path, tmp_path / "missing/out.onnx"):
        with pytest.raises(RewriteError, match="cannot write"):
            save_model(load_model(parse(RELU)), path)


def test_every_truncation_is_refused(tmp_path):
    data = weighty(2).SerializeToString()
    for length in range(len(data)):
        (tmp_path / "m.onnx").write_bytes(data[:length])
        assert refusal(tmp_path / "m.onnx")


@settings(max_examples=300)
@given(st.sampled_from(HAZARDS), st.randoms(use_true_random=False))
def test_a_damaged_file_is_refused_or_handled(tmp_path_factory, hazard, random):
    data = bytearray(parse(hazard.read_text()).SerializeToString())
    for _ in range(2):
        data[random.randrange(len(data))] = random.randrange(256)
    path = tmp_path_factory.getbasetemp() / "damaged.onnx"
    path.write_bytes(data)
    try:
        editor = Editor(load_model(path))
    except RewriteError as error:
        assert str(error).startswith(str(path))
        return
    editor.tidy()
    editor.finish()
    with contextlib.suppress(RewriteError):
        assert to_proto(editor.model).HasField("graph")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(x, y) y = Relu(a)", "has a cycle"),
        ("y = Add(x, y)", "has a cycle"),
        (
            "y = If(x) <then_branch = a () => (float t) { t = Neg(y) }, "
            "else_branch = b () => (float e) { e = Neg(x) }>",
            "has a cycle",
        ),
        ("y = Add(x, ghost)", "reads 'ghost', which nothing produces"),
        ("z = Relu(x)", "produces the output 'y'"),
        ("y = Relu(x) y = Neg(x)", "'y' is defined twice"),
        ("y = mine.Op(x)", "'mine' is not imported"),
        ("y = Conv(x)", "cannot take 1 inputs"),
        ('y = Softmax<axis = "last">(x)', "needs 'axis' as INT"),
    ],
)
def test_invalid_graphs(body, cause):
    assert cause in refusal(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"))


def test_a_fused_node_without_its_function():
    header = '<ir_version: 10, opset_import: ["" : 18, "rewrite" : 1]>'
    model = parse(header + RELU.replace("Relu", "rewrite.Foo"))
    assert "Foo node that makes 'y' is invalid: the model lacks the fused" in refusal(model)


def test_a_recursive_function():
    assert "'F' calls itself" in refusal(
        parse("""<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
        g (float x) => (float y) { y = local.F(x) }
        <domain: "local", opset_import: ["local" : 1]> F (p) => (q) { q = local.F(p) }""")
    )


def test_a_tensor_with_too_little_data():
    model = weighty()
    model.graph.initializer[1].raw_data = bytes(8)
    assert "'w' is invalid: it holds 8 bytes" in refusal(model)


def test_unsorted_nodes_and_the_long_name_of_the_standard_domain():
    model = parse("""<ir_version: 8, opset_import: ["ai.onnx" : 17]>
        g (float x) => (float y) { y = ai.onnx.Neg(a) a = Relu(x) }""")
    result = to_proto(load_model(model))
    assert ops(result) == ["Relu", "Neg"]
    onnx.checker.check_model(result)


def test_text_as_editors_save_it(tmp_path):
    text = '# café\n<ir_version: 8, opset_import: ["" : 17]> # why\n' + RELU + "\n# the end"
    (tmp_path / "M.ONNXTXT").write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    assert ops(to_proto(load_model(tmp_path / "M.ONNXTXT"))) == ["Relu"]


def test_saving_as_text_is_exact(tmp_path):
    save_model(load_model(weighty(5)), tmp_path / "m.onnxtxt")
    again = to_proto(load_model(tmp_path / "m.onnxtxt"))
    assert_same_results(weighty(5), again, x=floats(1, 5), c=np.array(True))
