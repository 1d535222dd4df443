"""A user's instruction, from its file to the assembly."""

import re

import numpy as np
import pytest

import rewrite
from rewrite.backend.target import cpu_features
from tests.backend.tensorize.declared import PAIRS, rule_file
from tests.support import ROOT, run_cli

MODEL, INPUT = ROOT / "examples/net.int8.onnx", ROOT / "examples/net.npz"


def saved(folder, **changes):
    path = folder / "mine.yaml"
    path.write_text(rule_file(**changes))
    return path


@pytest.mark.skipif("avx512vnni" not in cpu_features(), reason="this CPU lacks avx512vnni")
def test_256_bit_vnni_takes_a_file_and_no_python(tmp_path, capsys):
    path, feeds = saved(tmp_path), dict(np.load(INPUT))
    shown = run_cli(capsys, "run", MODEL, "-r", path, "--placement", "qualifying", "--show", "asm")
    assert set(re.findall(r"vpdpbusd.*%(.)mm\d+$", shown.out, re.MULTILINE)) == {"y"}
    usual, own = (
        rewrite.Session(MODEL, placement="qualifying", rules=rules).run(None, feeds)
        for rules in ([], [path])
    )
    np.testing.assert_array_equal(own, usual)


@pytest.mark.skipif("avx2" not in cpu_features(), reason="this CPU lacks avx2")
def test_vpmaddubsw_passes_only_when_declared_to_saturate(tmp_path, capsys):
    exact = run_cli(capsys, "fuzz", saved(tmp_path, **PAIRS))
    assert exact.code == 1
    assert "refuted" in exact.out
    honest = saved(tmp_path, **PAIRS, saturates="{products: 2, to: int16}")
    assert run_cli(capsys, "fuzz", honest).code == 0


@pytest.mark.parametrize(
    "command", [("lint",), ("fuzz",), ("run", MODEL, "-r")], ids=lambda c: c[0]
)
def test_an_intrinsic_that_would_abort_llvm_is_an_error_with_a_place(tmp_path, capsys, command):
    done = run_cli(capsys, *command, saved(tmp_path, requires="[avx2]"))
    assert done.code in (1, 2)
    assert "mine.yaml:3:11" in done.out + done.err
