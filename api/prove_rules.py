"""`rewrite.prove`."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from rewrite import arguments
from rewrite.engine.language.load import RuleSource, listed_sources
from rewrite.engine.prove.limits import DEFAULT_SECONDS, MOST_SECONDS
from rewrite.engine.prove.verdicts import Proof, Verdict, prove_rules
from rewrite.engine.resources import reporting_memory, usable_cores
from rewrite.engine.verify.oracle import Feed
from rewrite.grammar.errors import RewriteError
from rewrite.subjects import load_rewrites


@dataclass(frozen=True)
class RuleProof:
    name: str
    verdict: Verdict
    scope: str  # what the verdict covers
    reason: str  # why it is refuted or unknown
    counterexample: str | None  # both models, the inputs and the results, as text
    model: onnx.ModelProto | None  # in which a refuted rule is wrong, on `inputs`
    inputs: Feed

    @property
    def proved(self) -> bool:
        """In its own types, or over the reals."""
        return self.verdict in ("proved", "proved-real")

    def __repr__(self) -> str:
        return f"<{self.name}: {self.verdict}, {self.reason[:120] or self.scope}>"


class Proofs(list[RuleProof]):
    @property
    def proved(self) -> bool:
        return all(each.proved for each in self)

    def __repr__(self) -> str:
        counts = (f"{n} {verdict}" for verdict, n in Counter(x.verdict for x in self).items())
        first = next((f"; {each!r}" for each in self if not each.proved), "")
        return f"[{', '.join(counts)}{first}]"


@reporting_memory()
def prove(
    rules: RuleSource | Iterable[RuleSource],
    *,
    rule: str | Sequence[str] = (),
    seconds: float = DEFAULT_SECONDS,
    jobs: int | None = None,
    params: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Proofs:
    """A list with a verdict for each rule with a `rewrite:`, whose `proved` speaks for them all.

    The arguments are those of `rewrite prove`.
    """
    if not 0 < arguments.bound("seconds", seconds) <= MOST_SECONDS:
        raise arguments.wrong("seconds", f"a number above 0 and up to {MOST_SECONDS:g}", seconds)
    jobs = usable_cores() if jobs is None else arguments.whole("jobs", jobs, 1)
    sources, names = listed_sources(rules), arguments.texts("rule", rule)
    if not (chosen := load_rewrites(sources, names, params, functions)[0] if sources else []):
        raise RewriteError("there is no rule with a `rewrite:` to prove")
    return Proofs(map(_public, prove_rules(chosen, jobs, float(seconds))))


def _public(proof: Proof) -> RuleProof:
    example = None if proof.counterexample is None else str(proof.counterexample)
    return RuleProof(
        proof.name, proof.verdict, proof.scope, proof.reason, example, proof.model, proof.inputs
    )
