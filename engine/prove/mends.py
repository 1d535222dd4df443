"""Holds the fuzzer's mends to the prover, which may know of a case that no seed drew."""

from collections.abc import Mapping

from rewrite.engine.fuzz.mend.drafts import Loader
from rewrite.engine.fuzz.mend.search import Mend
from rewrite.engine.language.rule import Rewrite, Rule
from rewrite.engine.prove.verdicts import Proof, prove_rules


def checked_mends(
    mends: Mapping[Rule, Mend], loader: Loader, jobs: int
) -> dict[Rule, tuple[Mend, Proof | None]]:
    """Each with the verdict on its mended `rewrite:`. One that is refuted is withdrawn."""
    mended = {
        rule: loader.load(rule, mend.draft)
        for rule, mend in mends.items()
        if mend.draft and isinstance(rule.action, Rewrite)
    }
    proofs = dict(zip(mended, prove_rules([*mended.values()], jobs, fuzzed=True), strict=True))
    return {rule: _judged(mend, proofs.get(rule)) for rule, mend in mends.items()}


def _judged(mend: Mend, proof: Proof | None) -> tuple[Mend, Proof | None]:
    if mend.draft and proof and proof.verdict == "refuted":
        condition = " and ".join(mend.draft.conditions) or "the mend"
        reason = f"`{condition}` passes the fuzzer, but the prover refutes it: {proof.reason}"
        return Mend(reason=reason), proof
    return mend, proof
