"""What can be fuzzed or proved: the rules and the declared instructions of some rule files."""

from collections.abc import Collection, Sequence

from rewrite.backend.tensorize import Intrinsic, builtin_intrinsics, fuzz_intrinsic, read_intrinsics
from rewrite.engine.fuzz.report import Report
from rewrite.engine.language.load import BUILT_IN_SETS, RuleSource, load_rules
from rewrite.engine.language.rule import Phase, Rewrite, Rule
from rewrite.grammar.errors import RewriteError, did_you_mean

Subject = Rule | Intrinsic


def load_subjects(
    sources: Sequence[RuleSource],
    names: Collection[str] = (),
    params: object = None,
    functions: object = None,
) -> list[Subject]:
    """Those with these names, or all. With no sources, everything that is built in."""
    loaded = load_rules(sources or BUILT_IN_SETS, params, functions)
    subjects: list[Subject] = [rule for rule in loaded.rules if rule.phase != Phase.PLACE]
    subjects += read_intrinsics(loaded.intrinsics) if sources else builtin_intrinsics()
    known = [subject.name for subject in subjects]
    for name in (name for name in names if name not in known):
        if any(rule.name == name for rule in loaded.rules):
            raise RewriteError(f"'{name}' is a placement rule, which changes no values")
        raise RewriteError(f"there is no rule named '{name}'{did_you_mean(name, known)}")
    return [subject for subject in subjects if not names or subject.name in names]


def load_rewrites(
    sources: Sequence[RuleSource],
    names: Collection[str] = (),
    params: object = None,
    functions: object = None,
) -> tuple[list[Rule], list[Rule]]:
    """Of those, the rules that have a `rewrite:`, and the fusions."""
    rules = [x for x in load_subjects(sources, names, params, functions) if isinstance(x, Rule)]
    rewrites = [rule for rule in rules if isinstance(rule.action, Rewrite)]
    for name in (name for name in names if all(rule.name != name for rule in rewrites)):
        raise RewriteError(f"'{name}' has no `rewrite:` to prove")
    return rewrites, [rule for rule in rules if rule not in rewrites]


def fuzz_instruction(intrinsic: Intrinsic, cases: int, seed: int) -> Report:
    """It is unsupported only where this CPU lacks it."""
    finding = fuzz_intrinsic(intrinsic, cases, seed)
    return Report(finding.name, finding.verdict, finding.cases, finding.detail)
