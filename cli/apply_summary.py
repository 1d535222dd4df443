"""What `rewrite apply` says about a run: as text, as JSON and as a page."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from rewrite.cli import verdicts
from rewrite.cli.output import print_table, say
from rewrite.engine.io.atomic import atomic_write

if TYPE_CHECKING:
    from rewrite.engine.verify.models import Verdict
    from rewrite.engine.workbench.apply_job import Outcome

MAX_IDLE_RULES = 20
MAX_MENDED = 12


def print_summary(outcome: "Outcome") -> None:
    from rewrite.engine.verify.opset_guard import lost_kernels

    before, after, report = outcome.before, outcome.after, outcome.report
    _print_mended(outcome.mended)
    rows = outcome.ops()
    rows.append(("all ops", before.ops.total(), after.ops.total()))
    rows.append(("dispatches", before.dispatches, after.dispatches))
    print_table(("op", "before", "after"), rows)
    say()
    acted = [*report.fired.most_common(), *(+report.mechanisms).items()]
    idle = [(name, 0) for name in outcome.idle_rules()[:MAX_IDLE_RULES]]
    if acted or idle:
        print_table(("rule", "fired"), [*acted, *idle])
    else:
        say("no rule fired")
    if idle:
        say(f"to see why a rule did not fire: rewrite explain MODEL -r RULES --rule {idle[0][0]}")
    for opset in sorted(set(report.needs_opset.values())):
        names = [name for name, needed in report.needs_opset.items() if needed == opset]
        lost = lost_kernels(outcome.model, outcome.model.opset_imports.get("", opset), opset)
        but = f", but ONNX Runtime has no {' or '.join(lost)} there" * bool(lost)
        say(f"--opset {opset} would enable {', '.join(names)}{but}")
    for each in report.assumptions(outcome.job.rules.rules):
        count = each["on_trust"]
        how = f"taken on trust at {_nodes(count)}" if count else "known to hold wherever it fired"
        say(f"'{each['rule']}' assumes `{each['assume']}`" + f": {how}" * (count is not None))
    for (name, guard), count in list(report.undecided.items())[:MAX_IDLE_RULES]:
        why = f"a dynamic size leaves `{guard}` undecided"
        say(f"'{name}' was held back at {_nodes(count)}: {why}; 'assume:' takes it on trust")
    if report.stopped_early:
        say(f"stopped after {report.fired.total()} rewrites, with more to do")
    say()
    if outcome.verdict is not None:
        verdicts.print_verdict(outcome.verdict, generated=outcome.job.inputs is None)
        if outcome.verdict.matches:
            say("check passed", "green")
        elif _only_roundings(outcome.verdict):
            say("if the rule is right but for roundings, give it equivalence: rounding")


def _print_mended(mended: dict[str, str]) -> None:
    if mended:
        say(f"mended {_nodes(len(mended))} for the new input sizes:")
        for node, words in list(mended.items())[:MAX_MENDED]:
            say(f"  {node}: {words}")
        if len(mended) > MAX_MENDED:
            say(f"  and {len(mended) - MAX_MENDED:,} more; --json gives all")
        say()


def _nodes(count: int) -> str:
    return f"{count} node{'s' * (count != 1)}"


def _only_roundings(verdict: "Verdict") -> bool:
    errors = [each.error for each in verdict.outputs]
    small = bool(errors) and all(error.l2 < 1e-5 and not error.problem for error in errors)
    return small and verdict.promise.level == "exact"


def write_report(outcome: "Outcome", title: str, path: Path) -> None:
    from rewrite.engine.workbench.report.page import render

    verdict = outcome.verdict
    words = (
        (verdicts.tolerance_text(verdict.promise), verdicts.bound_text(verdict)) if verdict else ()
    )
    with atomic_write(path) as file:
        file.write(render(outcome, title, "; ".join(words)))


def as_json(outcome: "Outcome") -> dict[str, Any]:
    before, after, report = outcome.before, outcome.after, outcome.report
    document = {
        "nodes": {"before": before.nodes, "after": after.nodes},
        "dispatches": {"before": before.dispatches, "after": after.dispatches},
        "ops": {"before": dict(before.ops), "after": dict(after.ops)},
        "fired": dict(report.fired),
        "mechanisms": dict(+report.mechanisms),
        "mended": outcome.mended,
        "needs_opset": report.needs_opset,
        "assumptions": report.assumptions(outcome.job.rules.rules),
        "undecided": [
            {"rule": rule, "guard": guard, "nodes": count}
            for (rule, guard), count in report.undecided.items()
        ],
    }
    if outcome.verdict is not None:
        document["check"] = verdicts.verdict_json(outcome.verdict)
    if outcome.plan is not None:
        document["placement"] = outcome.plan.as_json()
    if outcome.job.forbid:
        document["remaining"] = outcome.remaining
    return document
