import pytest

from benchmarks.mutants import mutants
from benchmarks.mutation import HARMLESS, chosen, is_harmless
from rewrite.engine.fuzz.campaign import Task
from rewrite.engine.fuzz.workers import fuzz_rules
from rewrite.engine.language.load import load_rules
from tests.support import RULE_SAMPLES


@pytest.mark.parametrize(
    "name",
    ["where-not", "conv-batchnorm", pytest.param("relu-before-quantize", marks=pytest.mark.slow)],
)
def test_slips_in_the_samples_are_refuted(name):
    (rule,) = (r for r in load_rules([RULE_SAMPLES / "sound.yaml"]).rules if r.name == name)
    # Without its guard a batch norm is still folded rightly: the engine refuses what is not finite.
    slips = [m for m in mutants(rule) if "var + eps > 0" not in m.change]
    reports = fuzz_rules([Task(mutant.load(), shrinks=False) for mutant in slips])
    assert slips
    assert [m.change for m, r in zip(slips, reports, strict=True) if r.verdict == "passed"] == []


def test_built_in_rules_without_a_guard_are_refuted():
    names = "add-zero|cast-same-type|pad-conv|clip-chain|lower-qlinear-conv"
    pairs = chosen(f"^({names})$", "drop a guard", 0, 0)
    tasks = [Task(rule, shrinks=False) for mutant, rule in pairs if not is_harmless(mutant)]
    assert {report.verdict for report in fuzz_rules(tasks)} == {"refuted"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_guard_against_one_empty_size_is_missed_by_no_seed(seed):
    pairs = chosen("^layer-norm-moments$", "drop a guard", 0, 0)
    (rule,) = (rule for mutant, rule in pairs if mutant.change == "without N > 0")
    (report,) = fuzz_rules([Task(rule, seed=seed, shrinks=False)])
    assert report.verdict == "refuted"


def test_every_excuse_is_for_a_mutant_that_exists():
    rules = load_rules(["fold", "fuse", "lower"]).rules
    existing = {(rule.name, mutant.change) for rule in rules for mutant in mutants(rule)}
    assert {(name, change) for name in HARMLESS for change in HARMLESS[name]} <= existing
