"""How `rewrite fuzz` words its verdicts and its mends."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from textwrap import indent
from typing import TYPE_CHECKING, Any

from rewrite.cli.output import say

if TYPE_CHECKING:
    from rewrite.engine.fuzz.mend.search import Mend
    from rewrite.engine.fuzz.report import Report
    from rewrite.engine.prove.verdicts import Proof

_STYLES = {"passed": "green", "refuted": "red", "vacuous": "yellow", "unsupported": "yellow"}


def print_reports(
    reports: list[Report], absent: list[Report], replays: Mapping[str, str], brief: Collection[str]
) -> None:
    """The coverage of the rules that are `brief` is only summed up in their lines."""
    width = max((len(report.name) for report in (*reports, *absent)), default=0)
    for report in reports:
        line = f"{report.name:{width}}  {report.verdict:11}  {report.cases} case"
        say(line + "s" * (report.cases != 1) + _reach(report), _STYLES[report.verdict])
    for report in absent:
        say(f"{report.name:{width}}  skipped      {report.reason}")
    for report in reports:
        coverage = "" if report.verdict == "refuted" or report.name in brief else report.coverage()
        if report.verdict != "passed" or report.notes or coverage:
            say(f"\n{report}")
        if coverage:
            say(indent(coverage, "  "))
        if report.name in replays:
            say(f"  replay: {replays[report.name]}")
    counts = Counter(report.verdict for report in reports)
    summary = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    say(
        f"\n{summary}" if summary else "There is no rewrite rule, fusion rule or intrinsic to test."
    )


def _reach(report: Report) -> str:
    covered = report.covered
    if report.verdict != "passed" or not covered.ranks:
        return ""
    rank = max(max(ranks) for ranks in covered.ranks.values())
    size = max((spans[-1][-1] or 0 for spans in covered.sizes.values()), default=0)
    types = len({dtype for dtypes in covered.dtypes.values() for dtype in dtypes})
    return f", up to rank {rank} and size {size}, in {types} type{'s' * (types != 1)}"


def print_mends(mends: Mapping[str, tuple[Mend, Proof | None]], path: object) -> None:
    for name, (mend, proof) in mends.items():
        if not mend.draft:
            say(f"\n{name}: not mended: {mend.reason}", "yellow")
            continue
        say(f"\n{name}: mended")
        for line in mend.diff.splitlines():
            say(f"  {line}", {"+": "green", "-": "red"}.get(line[0], ""))
        say(f"  it passes on the seeds {', '.join(map(str, mend.seeds))}")
        say(f"  it still fires on {mend.share:.0%} of the cases in which it was right")
        if proof and proof.verdict == "unknown":
            say(f"  it is not proved: {proof.reason}")
        elif proof:
            say(f"  it is {proof.verdict}: {proof.scope}")
    mended = sum(mend.draft is not None for mend, _ in mends.values())
    say(f"\nwrote {path}, with {mended} of {len(mends)} refuted rules")


def mend_json(mend: Mend, proof: Proof | None) -> dict[str, Any]:
    return {
        "mended": mend.draft is not None,
        "conditions": list(mend.draft.conditions) if mend.draft else [],
        **{key: getattr(mend, key) for key in ("diff", "reason", "seeds", "share")},
        "proof": proof and {key: getattr(proof, key) for key in ("verdict", "scope", "reason")},
    }
