"""Fill in the page. It loads nothing, and its policy lets no script run but its own."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

import jinja2

from rewrite.engine.placement.plan import Plan, duration
from rewrite.engine.workbench.apply_job import Outcome
from rewrite.engine.workbench.catalogue import contract_of, source_of


def render(outcome: Outcome, title: str, tolerance: str) -> bytes:
    """`tolerance` words what the check allowed, if there was one."""
    template, style, *scripts = (
        files("rewrite.engine.workbench.report").joinpath(name).read_text("utf-8")
        for name in ("page.html", "page.css", "page.js", "placement.js")
    )
    script = "\n".join(scripts)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["duration"] = duration
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.from_string(template).render(
        outcome=outcome,
        title=title,
        tolerance=tolerance,
        ops=outcome.ops(),
        data={"rules": _rules(outcome), "plan": _plan(outcome.plan)},
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace")


def _rules(outcome: Outcome) -> list[dict[str, Any]]:
    by_name = {rule.name: rule for rule in outcome.job.rules.rules}
    entries = outcome.journal.entries if outcome.journal else {}
    counts = [*outcome.report.fired.most_common(), *((name, 0) for name in outcome.idle_rules())]
    return [
        {
            "name": name,
            "fired": count,
            "about": f"{(rule := by_name[name]).phase}, {contract_of(rule)}, {rule.span}",
            "doc": rule.doc,
            "source": source_of(rule.written.span),
            "firings": entries.get(name, []),
        }
        for name, count in counts
    ]


def _plan(plan: Plan | None) -> dict[str, list[Any]] | None:
    """The rows of two tables, and what the drawing needs besides."""
    if plan is None:
        return None
    devices = [device.name for device in plan.devices]
    moved = {each.tensor: row for row, each in enumerate(plan.transfers)}
    refused = {name for each in plan.misfits for name in each.nodes}
    return {
        "devices": devices,
        "flows": [[*flow, moved.get(flow.tensor)] for flow in plan.flows],
        "misfits": [row for row, each in enumerate(plan.decisions) if each.name in refused],
        "nodes": [
            [name, op, on, *(duration(costs[d]) if d in costs else "-" for d in devices), reason]
            for name, op, on, reason, _, costs in plan.decisions
        ],
        "transfers": [
            [tensor, source, ", ".join(targets), f"{size:,}", duration(seconds)]
            for tensor, source, targets, size, seconds in plan.transfers
        ],
    }
