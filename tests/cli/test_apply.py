import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from rewrite.engine.ort import plain_session
from tests.support import ops


def test_it_folds_checks_and_says_what_changed(desk):
    lines = [line.split() for line in desk.run("apply net.onnx -o o.onnx --check").out.splitlines()]
    assert ["BatchNormalization", "6", "0"] in lines and ["conv-batchnorm", "6"] in lines
    assert ["check", "passed"] in lines
    assert "BatchNormalization" not in ops(onnx.load("o.onnx"))


def test_fused_output_is_valid_and_runs_in_onnx_runtime(desk):
    summary = desk.json("apply net.onnx -o o.onnx -r fold -r fuse --input net.npz")
    onnx.checker.check_model("o.onnx", full_check=True)
    feed = dict(np.load("net.npz"))
    want, got = (plain_session(path).run(None, feed)[0] for path in ("net.onnx", "o.onnx"))
    np.testing.assert_allclose(got, want, atol=1e-5)
    assert summary["nodes"] == {"before": 27, "after": len(onnx.load("o.onnx").graph.node)}
    assert summary["check"]["passed"] and summary["check"]["inputs"] == 1


def test_new_nodes_keep_their_origin(desk):
    desk.run("apply net.onnx -o o.onnx -r fold -r fuse")
    notes = {each.key: each.value for each in onnx.load("o.onnx").graph.node[0].metadata_props}
    assert notes["rewrite.origin"].split() == ["stem", "stem.norm", "stem.relu"]
    assert notes["rewrite.rules"].split() == ["conv-batchnorm", "fuse-conv"]


def test_inline_leaves_no_function(desk):
    desk.run("apply net.onnx -o o.onnx -r fuse --inline")
    assert not onnx.load("o.onnx").functions


def test_a_forbidden_op_fails_the_run(desk):
    outcome = desk.run("apply net.onnx -o bad.onnx -r fold -r fuse --forbid Relu", code=1)
    assert "5 Relu remain" in outcome.err and not Path("bad.onnx").exists()


def test_a_rule_that_never_fires_is_named(desk):
    desk.rule("Tanh(x)", "x", name="idle")
    assert "--rule idle" in desk.run("apply net.onnx -o o.onnx -r r.yaml").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cut.onnx", "cut.onnx: not an ONNX model, or truncated"),
        ("missing.onnx", "missing.onnx: cannot read"),
        ("net.onnx -r typo.yaml", "typo.yaml:3:12: "),
        ("net.onnx -r flod", "did you mean 'fold'"),
        ("net.onnx --disable conv-batchnrom", "did you mean 'conv-batchnorm'"),
        ("net.onnx --forbid Rleu", "did you mean 'Relu'"),
        ("net.onnx --input-shape x:1,2.5", "takes NAME:1,3,224,224"),
        ("net.onnx --input net.onnx", "not an .npz file"),
        ("net.onnx --input net.calib.npz", "must have the shape [1, 3, 32, 32]"),
        ("net.onnx --report net.onnx", "already uses that file"),
        ("net.onnx --report nowhere/r.html", "there is no folder"),
    ],
)
def test_bad_input_gives_one_error_and_keeps_the_output(desk, arguments, message):
    Path("cut.onnx").write_bytes(Path("net.onnx").read_bytes()[:40_000])
    Path("typo.yaml").write_text("rules:\n  - name: r\n    match: Rleu(x)\n    rewrite: x\n")
    Path("o.onnx").write_text("kept")
    outcome = desk.run(f"apply {arguments} -o o.onnx --json", code=2)
    assert message in outcome.err.splitlines()[0]
    assert message in json.loads(outcome.out)["error"]
    assert Path("o.onnx").read_text() == "kept"


def test_surgery_flags(desk):
    cuts = "--cut-input pool --cut-output block1.relu2 --rename pool=in --rename block1.relu2=out"
    desk.run(f"apply net.onnx -o o.onnx {cuts} --input-shape in:n,_,?,9 --freeze --check")
    graph = onnx.load("o.onnx").graph
    assert [value.name for value in (*graph.input, *graph.output)] == ["in", "out"]
    dims = graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == ["n", 16, 0, 9]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--cut-input block1.relu1", "net.onnx: the cut leaves the output 'y' without its input"),
        ("--rename x", "--rename takes OLD=NEW"),
        ("--rename x=a --rename x=b", "gives 'x' two names"),
        ("--input-shape x:-1,3,32,32", "or NAME:batch,3,_,224"),
        ("--input-shape x:1,4,32,32", "Conv 'stem' prevents it"),
        ("--require npu", "no loaded rule file declares it"),
        ("--partitions parts", "--partitions: there is no plan to write"),
        ("-r npu.yaml --partitions net.npz", "it is a file"),
        ("-r npu.yaml --partitions o.onnx", "already uses o.onnx"),
    ],
)
def test_a_toolchain_flag_that_cannot_be_followed_writes_nothing(desk, flags, cause):
    before = set(Path().iterdir())
    assert cause in desk.run(f"apply net.onnx -o o.onnx {flags}", code=2).err
    assert set(Path().iterdir()) == before


def test_a_failed_requirement_writes_neither_model_nor_parts(desk):
    desk.model("g (float[4] x) => (float[4] y) { a = Relu(x)  y = Sin(a) }")
    line = "apply m.onnx -o o.onnx -r npu.yaml --require npu --partitions parts"
    assert "1 Sin: no rule puts Sin on npu\n  y\n" in desk.run(line, code=1).out
    assert not Path("o.onnx").exists() and not Path("parts").exists()
    (part,) = desk.json(f"{line} --cut-output a")["partitions"]["parts"]
    assert part == {"file": "0.onnx", "device": "npu", "inputs": ["x"], "outputs": ["a"]}
