import json
import random

import numpy as np
import onnx
import pytest

import rewrite
from rewrite.engine.ort import plain_session
from tests.engine.placement.kit import device_file, graph
from tests.graphs import floats, run
from tests.support import EXAMPLES, ROOT, ops

VENDOR = ROOT / "tests/data/toolchain/vendor.yaml"


def parts_of(model, rules, folder, feed, original=None, **options):
    """Each part's device and model, once they are seen to give the original's outputs."""
    result = rewrite.apply(model, rules, partitions=folder, placement="qualifying", **options)
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest == result.partitions and manifest["version"] == 1
    values = dict(feed)
    for part in manifest["parts"]:
        edge = (graph := onnx.load(path := str(folder / part["file"])).graph).input
        kinds = [v.type.tensor_type for v in (*edge, *graph.output) if v.type.tensor_type.elem_type]
        if all(kind.HasField("shape") for kind in kinds):  # ONNX's checker wants each rank
            onnx.checker.check_model(path, full_check=True)
        results = plain_session(path).run(part["outputs"], {n: values[n] for n in part["inputs"]})
        values.update(zip(part["outputs"], results, strict=True))
    made = {name for part in manifest["parts"] for name in part["outputs"]}
    original = original or model
    for output, want in zip(original.graph.output, run(original, **feed), strict=True):
        assert output.name in made
        np.testing.assert_allclose(values[output.name], want, rtol=1e-4, atol=1e-5)
    return [(part["device"], onnx.load(folder / part["file"])) for part in manifest["parts"]]


@pytest.mark.parametrize("inline", [False, True])
def test_parts_with_a_vendors_ops_run_in_onnx_runtime(tmp_path, inline):
    model, feed = onnx.load(EXAMPLES / "net.onnx"), {"x": floats(1, 3, 32, 32)}
    parts = parts_of(model, ["fold", VENDOR], tmp_path / "p", feed, inline=inline)
    assert [device for device, _ in parts] == ["npu", "host", "npu", "host"]
    assert ops(parts[2][1]).count("ConvRelu") == (0 if inline else 2)


def test_a_meaning_that_computes_with_constants_or_reads_a_value_twice(tmp_path):
    rules = rewrite.Rules.parse("""
define:
  - op: my.Scaled(a, b, const k)
    means: Mul(Add(a, b), 1 / k)
rules:
  - {name: s, match: "Div(Add(a, b), const k)", rewrite: "my.Scaled(a, b, k)"}""")
    body = "a = Add(x, x)  b = Div(a, j)  c = Add(b, x)  y = Div(c, k)"
    model = graph(f"g (float[2] x) => (float[2] y) {{ {body} }}", j=(2,), k=(2,))
    device = device_file(tmp_path, ("my.Scaled(*xs)", 0))
    ((_, part),) = parts_of(model, [rules, device], tmp_path / "p", {"x": floats(2)})
    assert ops(part) == ["Scaled", "Scaled"]


def test_subgraphs_sequences_defaults_and_outputs_that_no_node_computes(tmp_path):
    model = graph("""g (float[N] x, bool c, float[1] w) => (float[N] y, float[N] x, float[1] k,
        float[N] a) <float[1] w = {3}, float[1] k = {2}> {
        a = Mul(x, k)  s = SequenceConstruct(a, x)  at = Constant<value_int = 1>()
        b = SequenceAt(s, at)
        i = If(c) <then_branch = t () => (float[N] p) { p = Add(a, b) },
                   else_branch = e () => (float[N] q) { q = Sub(b, k) }>
        y = Mul(i, w) }""")
    rules = device_file(tmp_path, ("Mul(a, b) | SequenceAt(a, b)", 0))
    feed = {"x": floats(3), "c": np.array(True)}
    parts = parts_of(model, rules, tmp_path / "p", feed, disable=["constant-folding"])
    assert [device for device, _ in parts] == ["acc", "host", "acc", "host", "acc"]
    assert "w" in [value.name for value in parts[-1][1].graph.input]


def test_nodes_that_a_rule_takes_together_stay_in_one_part(tmp_path):
    body = "a = Neg(x)  b = Sin(x)  c = Neg(b)  d = Sin(c)  y = Add(a, d)"
    rules = device_file(tmp_path, ("Add(Neg(a), b)", 0), ("Neg(Sin(x))", 0))
    model = graph(f"g (float[2] x) => (float[2] y) {{ {body} }}")
    parts = parts_of(model, rules, tmp_path / "p", {"x": floats(2)})
    assert [ops(part) for _, part in parts] == [["Sin", "Neg"], ["Sin"], ["Neg", "Add"]]


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_on_three_devices(tmp_path, seed):
    draw, lines = random.Random(seed), []
    for at in range(1, 25):
        op = draw.choice(["Add", "Sub", "Max", "Min"])
        lines.append(f"v{at} = {op}(v{at - 1}, v{draw.randrange(at)})")
    model = graph(f"g (float[3] v0) => (float[3] v24, float[3] v9) {{ {' '.join(lines)} }}")
    one = device_file(tmp_path, ("Add(a, b)", 0), ("Min(Sub(a, b), c)", 0))
    other = device_file(tmp_path, ("Max(a, b)", 0), ("Add(Sub(a, b), c)", 0), name="dsp")
    parts = parts_of(model, [one, other], tmp_path / "p", {"v0": floats(3)})
    for device, part in parts:
        marks = {p.value for n in part.graph.node for p in n.metadata_props if "device" in p.key}
        assert marks == {device}


def test_external_data_stays_external_and_earlier_parts_go(tmp_path):
    text = "g (float[1,40] x) => (float[1,40] y) { a = MatMul(x, w)  b = Sin(a)  y = MatMul(b, w) }"
    model, folder, feed = graph(text, w=(40, 40)), tmp_path / "p", {"x": floats(1, 40)}
    onnx.save(graph(text, w=(40, 40)), path := tmp_path / "m.onnx", save_as_external_data=True)
    parts_of(path, device_file(tmp_path, ("MatMul(a, b)", 0)), folder, feed, model)
    assert (folder / "2.onnx.data").stat().st_size == 40 * 40 * 4
    (folder / "notes.txt").touch()
    parts_of(model, device_file(tmp_path, ("Cos(a)", 0)), folder, feed)
    assert sorted(each.name for each in folder.iterdir()) == [
        "0.onnx",
        "manifest.json",
        "notes.txt",
    ]


@pytest.mark.parametrize("name", ["manifest.json", "0.onnx"])
def test_a_file_that_is_no_earlier_part_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(rewrite.RewriteError, match=f"its {name} is not of earlier parts"):
        rewrite.apply(EXAMPLES / "net.onnx", VENDOR, partitions=tmp_path)
    assert (tmp_path / name).read_text() == "{}"
