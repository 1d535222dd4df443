"""Test rules with pytest and Hypothesis."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import onnx
from hypothesis import strategies as st
from numpy.typing import NDArray

from rewrite.engine.fuzz import strategies
from rewrite.engine.fuzz.campaign import Task
from rewrite.engine.fuzz.report import DEFAULT_CASES, replay_command
from rewrite.engine.fuzz.samples import real_samples
from rewrite.engine.fuzz.untestable import untestable, without_meaning
from rewrite.engine.fuzz.workers import fuzz_rules
from rewrite.engine.io.files import load_model
from rewrite.engine.language.load import RuleSource
from rewrite.engine.language.read import as_wanted
from rewrite.engine.language.rule import Rule
from rewrite.grammar.errors import RewriteError
from rewrite.subjects import Subject, fuzz_instruction, load_subjects

__all__ = ["fuzz_tests", "matches"]

_Path = str | os.PathLike[str]


def fuzz_tests(
    *rules: RuleSource,
    cases: int = DEFAULT_CASES,
    seed: int = 0,
    model: _Path | None = None,
    params: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Callable[..., None]:
    """A pytest test with a case for each rule and instruction: `test_rules = fuzz_tests("a.yaml")`.

    The arguments are those of `rewrite fuzz`, with `model` for `--from`. A case fails unless its
    verdict is `passed`; an instruction that this CPU lacks is skipped.
    """
    import pytest  # no dependency of the package

    if cases < 1 or seed < 0:
        raise RewriteError("cases must be at least 1, and seed at least 0")
    subjects = load_subjects(rules, (), params, functions)
    if not subjects:
        raise RewriteError("there is no rewrite rule, fusion rule or intrinsic to test")

    @pytest.mark.parametrize("rule", subjects, ids=[subject.name for subject in subjects])
    def test(rule: Subject) -> None:
        if isinstance(rule, Rule):
            samples = real_samples(load_model(model), [rule])[rule.name] if model else ()
            (report,) = fuzz_rules([Task(rule, cases, seed, samples)])
        elif (report := fuzz_instruction(rule, cases, seed)).verdict == "unsupported":
            pytest.skip(report.reason)
        if report.verdict != "passed":
            given = (f"--set={name}={value}" for name, value in (params or {}).items())
            replay = replay_command([*rules, *given], rule.name, cases, seed, model)
            pytest.fail(f"{report}\n  replay: {replay}", pytrace=False)

    return test


def matches(
    *rules: RuleSource,
    rule: str,
    params: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> st.SearchStrategy[tuple[onnx.ModelProto, dict[str, NDArray[Any]]]]:
    """A Hypothesis strategy for a model in which the named rule fires, and inputs for it."""
    subject, *_ = load_subjects(rules, [rule], params, functions)
    if not isinstance(subject, Rule):
        raise RewriteError(f"'{rule}' is an instruction, which matches no graph")
    if missing := without_meaning(subject, subject.defined) or untestable(subject):
        raise RewriteError(f"no graphs can be made for '{rule}': {missing}", subject.span)
    return strategies.cases(as_wanted(subject)).map(lambda case: (case.model, dict(case.feeds[0])))
