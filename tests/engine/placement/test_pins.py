"""Pins, saved plans and the exports, through the command line."""

import json
import re

import numpy as np
import onnx
import pytest

import rewrite
from rewrite.engine.ort import ort, plain_options
from tests.engine.placement.kit import NPU, device_file, graph, plan, sandwich, where, written
from tests.support import ROOT, ops, parse, run_cli

NET = ROOT / "examples/net.onnx"


@pytest.fixture
def apply(tmp_path, capsys):
    def run(model, *arguments):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, tmp_path / "in.onnx")
            model = tmp_path / "in.onnx"
        return run_cli(capsys, "apply", model, "-o", tmp_path / "out.onnx", *arguments)

    return run


def metadata(node):
    return {entry.key: entry.value for entry in node.metadata_props}


@pytest.mark.parametrize(
    ("name", "text", "hosted"),
    [
        ("p.yaml", "nodes: {m: host}", "m"),
        ("p.json", '{\n\t"ops": {"Mul": "host"}\n}', "m"),
        ("p.yml", "\ufeffnodes:\r\n  # née\r\n  m: {device: host}\r\n", "m"),
        ("p.yaml", "ops: {MatMul: host}\nnodes: {y: npu}", "am"),
        ("p.yaml", "nodes: {'*': host, a: npu}", "my"),
        ("p.yaml", "MatMul: host\ny: npu", "am"),
        ("p.json", '{"m": "host"}', "m"),
        ("p.json", '{"m": {"device": "host", "reason": "\\ud83d\\ude00"}}', "m"),
    ],
)
def test_pins_hold(tmp_path, name, text, hosted):
    placed = plan(sandwich(), pin=written(tmp_path, name, text))
    assert where(placed) == {node: "host" if node in hosted else "npu" for node in "amy"}
    assert any(about["reason"].startswith("pinned by") for about in placed["nodes"].values())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nodes: {stem: gpu}", "p.yaml:1:15: unknown device 'gpu'"),
        ("nodes: {stemm: npu}", "the pin of 'stemm' matches no node; did you mean 'stem'"),
        ("ops: {LSTM: host}", "the pin of 'LSTM' matches no node"),
        ("nodes: {Conv: host}", "put it under 'ops:'"),
        ("ops: {Shape: npu}", "pinned to npu, which cannot run it: no rule puts Shape on npu"),
        ("node: {stem: npu}", "did you mean 'nodes'"),
        ("nodes: {stem: [npu]}", "a pin names one device"),
        ("stemm: npu", "the pin of 'stemm' matches no node; did you mean 'stem'"),
        ("stem: cpu", "unknown device 'cpu'; the devices are host, npu"),
        ("npu: [stem]", "a pin file is lines of 'NODE: DEVICE'"),
        ("- {node: stem, device: npu}", "a pin file is lines of 'NODE: DEVICE'"),
        ('{"fired": {}, "placement": {}}', "--save-plan writes a plan as pins"),
        ("version: 2", "version 1, not '2'"),
    ],
)
def test_a_bad_pin_is_an_error_and_writes_nothing(tmp_path, apply, text, message):
    outcome = apply(NET, "-r", NPU, "--pin", written(tmp_path, "p.yaml", text))
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert not (tmp_path / "out.onnx").exists()


def test_pins_that_split_a_group_are_refused(tmp_path):
    model = graph("g (float[8] x) => (float[8] y) { a = Neg(x) y = Relu(a) }")
    pins = written(tmp_path, "p.yaml", "nodes: {a: acc, y: host}")
    with pytest.raises(rewrite.RewriteError, match=r"only together with .*'y'.* pinned to host"):
        plan(model, device_file(tmp_path, ("Relu(Neg(x))", "0")), pin=pins)


def test_no_rewrite_merges_across_a_pin_now_or_later(tmp_path):
    pins = written(tmp_path, "p.yaml", "nodes: {m: host}")
    assert "Mul" not in ops(rewrite.apply(sandwich(), ["fold", "fuse", NPU]).model)
    result = rewrite.apply(sandwich(), ["fold", "fuse", NPU], pin=pins)
    assert where(result.placement) == {"a": "npu", "m": "host", "y": "npu"}
    assert ops(result.model) == ["MatMul", "Mul", "MatMul"]
    assert ops(rewrite.apply(result.model, ["fold", "fuse"]).model) == ops(result.model)
    assert where(plan(result.model))["m"] == "host"


def test_equal_nodes_pinned_apart_stay_two(tmp_path):
    model = graph("g (float[8] x) => (float[8] y) { a = Relu(x) b = Relu(x) y = Add(a, b) }")
    pins = written(tmp_path, "p.yaml", "nodes: {a: npu, b: host}")
    assert where(plan(model, ["fold", NPU], pin=pins)) == {"a": "npu", "b": "host", "y": "host"}


@pytest.mark.parametrize("sets", [(), ("fold",), ("fold", "fuse")], ids=str)
@pytest.mark.parametrize("name", ["plan.yaml", "plan.json"])
def test_a_saved_plan_can_be_edited_and_fed_back(tmp_path, apply, sets, name):
    flags = [*(part for each in (*sets, NPU) for part in ("-r", each)), "--json"]
    saved = tmp_path / name
    first = json.loads(apply(NET, *flags, "--save-plan", saved).out)["placement"]
    again = json.loads(apply(NET, *flags, "--pin", saved, "--placement", "qualifying").out)
    assert where(again["placement"]) == where(first)
    assert again["placement"]["seconds"] == pytest.approx(first["seconds"])

    assert where(first)["block1.conv2"] == "npu"
    saved.write_text(re.sub(r'(block1\.conv2"?: "?)npu', r"\1host", saved.read_text()))
    edited = json.loads(apply(NET, *flags, "--pin", saved).out)["placement"]
    assert where(edited) == where(first) | {"block1.conv2": "host"}


def test_names_that_look_like_yaml_or_patterns_survive_a_saved_plan(tmp_path, apply):
    names = ["a*", "ab", "1e3", "null", "x: #y", "é\n😀", "[q]?"]
    body = " ".join(f"v{n + 1} = Relu(v{n})" for n in range(len(names)))
    model = graph(f"g (float[8] v0) => (float[8] v{len(names)}) {{ {body} }}")
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    for saved in (tmp_path / "p.yaml", tmp_path / "p.json"):
        apply(model, "-r", NPU, "--placement", "qualifying", "--save-plan", saved)
        assert where(plan(model, pin=saved)) == dict.fromkeys(names, "npu")


def test_the_report_gives_nodes_transfers_and_all_totals(apply):
    out = apply(sandwich(), "-r", NPU).out
    assert re.search(r"qualifying [\d.]+ us, faster [\d.]+ us, optimal [\d.]+ us", out)
    assert re.search(r"npu +assumed +3", out)
    assert re.search(r"m +Mul +npu +[\d.]+ us +5.05 us +host would save .* of transfers", out)
    assert re.search(r"y +npu +host +65,536 +18.4 us", out)


def test_onnx_runtime_reads_the_annotations_with_the_session_option():
    result = rewrite.apply(sandwich(), NPU, placement="faster")
    assert [metadata(node)["layer_ann"] for node in result.model.graph.node] == [
        "npu",
        "host",
        "npu",
    ]
    ((key, value),) = result.placement["onnxruntime"].items()
    assert (key, value) == ("session.layer_assignment_settings", "npu(=npu); cpu(=host)")
    options = plain_options()
    options.add_session_config_entry(key, value)
    session = ort.InferenceSession(result.model.SerializeToString(), options)
    assert session.run(None, {"x": np.ones((4, 4096), np.float32)})[0].shape == (4, 4096)


def test_onnx_mlir_gets_one_entry_that_matches_each_node_alone(tmp_path, apply):
    model = sandwich()
    for node, name in zip(model.graph.node, ["fc.1", "fc+1", "fcx1"], strict=True):
        node.name = name
    apply(model, "-r", NPU, "--placement", "faster", "--onnx-mlir", tmp_path / "m.json")
    entries = json.loads((tmp_path / "m.json").read_text())["nnpa_ops_config"]
    found = [
        [
            pattern["rewrite"]["device"]
            for pattern in (entry["pattern"] for entry in entries)
            if re.fullmatch(pattern["match"]["onnx_node_name"], node.name)
            and re.fullmatch(pattern["match"]["node_type"], f"onnx.{node.op_type}")
        ]
        for node in model.graph.node
    ]
    assert found == [["nnpa"], ["cpu"], ["nnpa"]]


@pytest.mark.parametrize(("opset", "mean"), [(13, "ReduceMeanV13"), (18, "ReduceMean")])
def test_onnx_mlir_gets_the_names_that_its_import_gives(tmp_path, apply, opset, mean):
    text = """g (float[1,2,4] x, float[2] k) => (float[1,1,1] y) {
        a = MaxPool<kernel_shape = [2]>(x)  b = BatchNormalization(a, k, k, k, k)  y = ReduceMean(b)
    }"""
    apply(parse(text, opset), "-r", NPU, "--onnx-mlir", tmp_path / "m.json")
    entries = json.loads((tmp_path / "m.json").read_text())["nnpa_ops_config"]
    names = "MaxPoolSingleOut", "BatchNormalizationInferenceMode", mean
    for entry, name in zip(entries, names, strict=True):
        assert re.fullmatch(entry["pattern"]["match"]["node_type"], f"onnx.{name}")


def test_onnx_mlir_needs_fused_nodes_inlined(tmp_path, apply):
    flags = "-r", "fuse", "-r", NPU, "--onnx-mlir", tmp_path / "m.json"
    assert "add --inline" in apply(sandwich(), *flags).err
    assert not (tmp_path / "out.onnx").exists()
    assert apply(sandwich(), *flags, "--inline").code == 0
    assert len(json.loads((tmp_path / "m.json").read_text())["nnpa_ops_config"]) == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--placement", "optimum"], "did you mean 'optimal'"),
        (["--save-plan", "p.yaml"], "there is no plan to write"),
        (["--pin", "missing.yaml"], "missing.yaml"),
        (["-r", NPU, "--assume-shape", "x:2,2"], "cannot assume that 'x' is [2, 2]"),
        (["-r", NPU, "--time-limit", "-1"], "a time limit is 0 or more"),
        (["-r", NPU, "--save-plan", NPU], "already uses that file"),
    ],
)
def test_bad_flags(apply, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    outcome = apply(NET, *flags)
    assert outcome.code == 2
    assert message in outcome.err
