"""Models that have each misled some optimiser, and a sample of ONNX's node cases."""

import onnx
import pytest

import rewrite
from rewrite.engine.graph.prepare import without_kernels
from rewrite.engine.io.files import load_model
from tests.judge import judge
from tests.node_cases import passing_cases
from tests.support import HAZARDS

RULE_SETS = [["fold"], ["fold", "fuse"], ["fold", "fuse", "lower"]]
BOUND_TO_THEIR_OPSET = "batchnorm-blank-outputs", "old-op-imagescaler"
CONVERTIBLE = [path for path in HAZARDS if path.stem not in BOUND_TO_THEIR_OPSET]
each_rule_set = pytest.mark.parametrize("rules", RULE_SETS, ids="+".join)
each_hazard = pytest.mark.parametrize("hazard", HAZARDS, ids=lambda path: path.stem)


def verdict(hazard, tmp_path, rules, **options):
    model = rewrite.apply(hazard, rules, **options).model
    onnx.save(model, tmp_path / "out.onnx")
    return judge(hazard, tmp_path / "out.onnx"), model


@each_rule_set
@each_hazard
def test_hazard(hazard, rules, tmp_path):
    assert verdict(hazard, tmp_path, rules)[0] is None


@pytest.mark.parametrize("hazard", CONVERTIBLE, ids=lambda path: path.stem)
def test_hazard_at_a_newer_opset_and_inlined(hazard, tmp_path):
    opset = 21 if without_kernels(load_model(hazard), 23) else 23
    opset = max(opset, load_model(hazard).opset_imports[""])
    reason, model = verdict(hazard, tmp_path, RULE_SETS[-1], opset=opset, inline=True)
    assert reason is None
    assert not model.functions
    imports = {entry.domain: entry.version for entry in model.opset_import}
    assert imports[""] == opset and "rewrite" not in imports


@each_rule_set
def test_a_sample_of_the_node_cases(rules):
    """benchmarks/node_cases.py runs them all."""
    cases = passing_cases(every=23)
    failures = {case.name: case.failure(rewrite.apply(case.model, rules).model) for case in cases}
    assert len(cases) > 50
    assert {name: reason for name, reason in failures.items() if reason} == {}
