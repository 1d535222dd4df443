import subprocess
import sys

import onnx
import pytest

import rewrite
from tests.support import ROOT, ops

NET = ROOT / "examples/net.onnx"


def test_a_model_in_memory_is_left_unchanged():
    model = onnx.load(NET)
    result = rewrite.apply(model)
    assert model == onnx.load(NET)
    assert result.fired["conv-batchnorm"] == 6
    assert "BatchNormalization" not in ops(result.model)
    assert result.model == rewrite.apply(NET, rules=["fold"]).model


def test_inline_leaves_standard_ops_only():
    fused = rewrite.apply(NET, ["fold", "fuse"]).model
    flat = rewrite.apply(NET, ["fold", "fuse"], inline=True).model
    assert fused.functions
    assert not flat.functions
    assert sorted(ops(flat)) == sorted(ops(rewrite.apply(NET).model))


def test_bad_input_raises_the_one_error_type():
    with pytest.raises(rewrite.RewriteError, match=r"missing\.yaml: cannot read"):
        rewrite.apply(NET, "missing.yaml")


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, rewrite; print({'numpy', 'onnx', 'llvmlite'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    "call",
    [
        lambda model: rewrite.apply("m\0.onnx"),
        lambda model: rewrite.apply(model, ["r\0.yaml"]),
        lambda model: rewrite.apply(model, pin="p\0.yaml"),
        lambda model: rewrite.Session("m\0.onnx"),
        lambda model: rewrite.Session(model, rules=["r\0.yaml"]),
    ],
)
def test_a_nul_in_a_path(call):
    with pytest.raises(rewrite.RewriteError, match=r"\\x00\..*NUL"):
        call(ROOT / "examples/net.onnx")


def test_a_placement_needs_devices():
    with pytest.raises(rewrite.RewriteError, match="device file"):
        rewrite.apply(ROOT / "examples/net.onnx", placement="faster")
