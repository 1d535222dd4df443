"""`rewrite.verify`."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import onnx

from rewrite import arguments
from rewrite.engine.inputs.npz import load_inputs
from rewrite.engine.io.files import load_model
from rewrite.engine.language.load import RuleSource, listed_sources, load_rules
from rewrite.engine.language.rule import Tolerance
from rewrite.engine.resources import reporting_memory
from rewrite.engine.rewriting.meanings import attach
from rewrite.engine.verify.models import Verdict, Verifier
from rewrite.engine.verify.promise import LEVELS, Promise

_MAX_TOLERANCE = 1e30


@dataclass(frozen=True)
class OutputError:
    """On the input where it is worst."""

    passed: bool
    max_abs: float
    relative_l2: float
    allowed_l2: float


@dataclass(frozen=True)
class Comparison:
    """It is true if the models match."""

    passed: bool
    equivalence: str
    bound: float  # the largest relative L2 error that an output was allowed
    outputs: dict[str, OutputError]
    diverges: str | None  # the first inner value that does not match
    failure: str | None  # what is wrong, in words

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        if self.failure is not None:
            return f"<Comparison: failed: {self.failure[:200]}>"
        worst = max((each.relative_l2 for each in self.outputs.values()), default=0.0)
        return f"<Comparison: passed, relative L2 error {worst:.2g} of {self.bound:.2g} allowed>"


@reporting_memory()
def verify(
    a: str | os.PathLike[str] | onnx.ModelProto,
    b: str | os.PathLike[str] | onnx.ModelProto,
    *,
    inputs: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    equivalence: str = "rounding",
    rtol: float = 0.0,
    atol: float = 0.0,
    rules: RuleSource | Iterable[RuleSource] = (),
    params: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Comparison:
    """Whether `b` computes what `a` does, on `inputs` or on generated ones.

    `rules` define the models' own ops. A mismatch is a result; bad input raises `RewriteError`.
    """
    if arguments.text("equivalence", equivalence) not in LEVELS:
        raise arguments.wrong("equivalence", f"one of {', '.join(LEVELS)}", equivalence)
    limits = [arguments.bound(*each, _MAX_TOLERANCE) for each in (("rtol", rtol), ("atol", atol))]
    given, loaded = arguments.inputs(inputs), load_rules(listed_sources(rules), params, functions)
    original, candidate = load_model(a), load_model(b)
    attach(candidate, loaded.defined)
    feed = None if given is None else load_inputs(given, original)
    promise = Promise(equivalence, extra=Tolerance(*limits) if any(limits) else None)
    return comparison(Verifier(original, promise, feed).verify(candidate))


def comparison(verdict: Verdict) -> Comparison:
    outputs = {
        each.name: OutputError(each.matches, each.error.absolute, each.error.l2, each.allowed.l2)
        for each in verdict.outputs
    }
    first = verdict.divergence.difference if verdict.divergence else None
    wrong = next((each for each in verdict.outputs if not each.matches), first)
    failure = verdict.failure
    if wrong and not failure:
        how = wrong.error.problem or f"a relative L2 error of {wrong.error.l2:.2g}"
        failure = f"'{wrong.name}' differs: {how}"
    level, diverges = verdict.promise.level, first.name if first else None
    return Comparison(verdict.matches, level, verdict.bound, outputs, diverges, failure or None)
