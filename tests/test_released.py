"""What release 0.1.0 offered, and the files that it read and wrote, still work."""

import json

import numpy as np
import onnx
import pytest

import rewrite
from rewrite.engine.ort import plain_session
from tests import judge, surface
from tests.support import run_cli
from tests.surface import RELEASED

NET, NPU, LOWERED = (RELEASED / name for name in ("net.onnx", "npu.yaml", "lowered.onnx"))


def devices(result):
    return {name: node["device"] for name, node in result.placement["nodes"].items()}


def assert_runs_as_in_onnx_runtime(path, tolerance, **options):
    feed = judge._feed(onnx.load(path), 0)
    session = rewrite.Session(path, placement="qualifying", **options)
    (have,), (want,) = session.run(None, feed), plain_session(str(path)).run(None, feed)
    assert np.linalg.norm(have - want) <= tolerance * np.linalg.norm(want)
    assert {dispatch.device for dispatch in session.dispatches} == {"native"}


@pytest.mark.parametrize("part", surface.PARTS)
def test_nothing_is_gone_from_the_public_surface(part):
    released = set(json.loads((RELEASED / "surface.json").read_text())[part])
    assert released and not released - set(surface.PARTS[part]())


def test_its_rule_library_loads_and_rewrites(tmp_path):
    result = rewrite.apply(NET, [RELEASED / "rules"])
    assert {"conv-batchnorm", "fuse-conv"} <= result.fired.keys()
    assert "native" in devices(result).values()
    onnx.save(result.model, tmp_path / "out.onnx")
    assert judge.judge(NET, tmp_path / "out.onnx") is None


def test_its_instructions_compile(capsys):
    assert run_cli(capsys, "lint", RELEASED / "rules/intrinsics").code == 0
    assert run_cli(capsys, "fuzz", RELEASED / "instruction.yaml", "--cases", 20).code == 0


def test_its_calibrated_costs_place_nodes():
    result = rewrite.apply(NET, ["fold", "fuse", "lower", RELEASED / "calibrated.yaml"])
    assert "native" in devices(result).values()


@pytest.mark.parametrize("pins", ["pins.yaml", "pins.json"])
def test_its_pin_files_hold(pins):
    nodes = rewrite.apply(NET, ["fold", NPU], pin=RELEASED / pins).placement["nodes"]
    assert (nodes["stem"]["device"], nodes["stem"]["pinned"]) == ("npu", True)


def test_the_pins_in_its_output_hold():
    nodes = rewrite.apply(RELEASED / "placed.onnx", ["fold", NPU]).placement["nodes"]
    assert (nodes["stem"]["device"], nodes["stem"]["pinned"]) == ("npu", True)


@pytest.mark.parametrize("plan", ["plan.yaml", "plan.json"])
def test_its_saved_plan_is_followed(plan):
    saved = json.loads((RELEASED / "plan.json").read_text())["nodes"]
    assert devices(rewrite.apply(NET, ["fold", NPU], pin=RELEASED / plan)) == saved


def test_its_lowered_model_runs_natively_and_can_be_rewritten(tmp_path):
    assert_runs_as_in_onnx_runtime(LOWERED, 1e-2, rules=[RELEASED / "instruction.yaml"])
    onnx.save(rewrite.apply(LOWERED, ["fold", "fuse", "lower"]).model, tmp_path / "again.onnx")
    assert judge.judge(LOWERED, tmp_path / "again.onnx") is None
