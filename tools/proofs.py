"""The record of the prover's verdict on each built-in rule, which the catalogue shows.

Each is stored with its rule's fingerprint, so the tests see a stale one without proving anything.
"""

import json
from pathlib import Path

from rewrite.cli.output import progress
from rewrite.engine.prove.limits import DEFAULT_SECONDS
from rewrite.engine.prove.verdicts import by_solver
from rewrite.subjects import load_rewrites
from tools.sweep import fingerprint

RECORD = Path(__file__).parent.parent / "tests" / "rules" / "proofs.json"


def recorded():
    return json.loads(RECORD.read_text("utf-8"))


def rewrites():
    return load_rewrites([])[0]


def changed(rules):
    record = recorded()
    return [x for x in rules if record.get(x.name, {}).get("fingerprint") != fingerprint(x)]


def renew(rules, jobs):
    """Prove these, and forget the rules that are gone. A slow machine undoes no proof."""
    record, stale = recorded(), changed(rules)
    with progress() as display:
        bar = display.add_task("proving", total=len(rules))
        proofs = by_solver(rules, jobs, on_progress=lambda n: display.update(bar, completed=n))
        for rule, proof in zip(rules, proofs, strict=True):
            if (before := record.get(rule.name, {}).get("verdict")) != proof.verdict:
                print(f"{rule.name}: {before or 'new'} -> {proof.verdict} {proof.reason}".rstrip())
            if rule in stale or not proof.reason.endswith(f"over {DEFAULT_SECONDS:g} seconds"):
                record[rule.name] = {"verdict": proof.verdict, "fingerprint": fingerprint(rule)}
    names = sorted(rule.name for rule in rewrites())
    lines = (f"{json.dumps(name)}: {json.dumps(record[name])}" for name in names)
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
