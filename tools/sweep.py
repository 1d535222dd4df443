"""Fuzz built-in rules in full on several seeds, and record those that pass.

Usage: python -m tools.sweep [--all] [--seeds N] [--first SEED] [--jobs N]

The tests fuzz a rule in full unless its present text is recorded. Without `--all`, only such rules
are swept. Exits 1 if one does not pass.
"""

import argparse
import hashlib
import json
import sys
from pathlib import Path

from rewrite.cli.output import progress
from rewrite.engine.fuzz.campaign import Task
from rewrite.engine.fuzz.report import DEFAULT_CASES
from rewrite.engine.fuzz.workers import fuzz_rules
from rewrite.engine.language import patterns
from rewrite.engine.language.rule import Rule
from rewrite.engine.resources import usable_cores
from rewrite.grammar import syntax
from rewrite.subjects import load_subjects

RECORD = Path(__file__).parent.parent / "tests" / "rules" / "swept.json"


def fingerprint(rule):
    """It changes with all that the fuzzer reads, named patterns and expressions included."""
    parts = list(patterns.walk(rule.pattern, *rule.others))
    matched = [(part.span.words, getattr(part, "ops", ())) for part in parts]
    computed = rule.guards, rule.assumptions, tuple(rule.lets.values()), rule.statements
    said = matched, syntax.structure(computed), [*rule.lets], rule.equivalence, rule.steering
    return hashlib.sha256(repr(said).encode()).hexdigest()[:12]


def recorded():
    return json.loads(RECORD.read_text("utf-8"))


def built_in():
    return [each for each in load_subjects([]) if isinstance(each, Rule)]


def changed(rules):
    record = recorded()
    return [rule for rule in rules if record.get(rule.name) != fingerprint(rule)]


def record(passed, failed=()):
    known = {rule.name for rule in built_in()}.difference(rule.name for rule in failed)
    entries = recorded() | {rule.name: fingerprint(rule) for rule in passed}
    kept = {name: entries[name] for name in sorted(known & entries.keys())}
    RECORD.write_text(json.dumps(kept, indent=0) + "\n", "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=usable_cores())
    options = parser.parse_args()
    rules = built_in() if options.all else changed(built_in())
    seeds = range(options.first, options.first + options.seeds)
    tasks, failed = [Task(rule, seed=seed) for seed in seeds for rule in rules], set()
    with progress() as display:
        bar = display.add_task("fuzzing", total=len(tasks) * DEFAULT_CASES)
        reports = fuzz_rules(tasks, options.jobs, lambda n: display.update(bar, completed=n))
        for task, report in zip(tasks, reports, strict=True):
            if report.verdict != "passed":
                failed.add(task.rule)
                print(f"seed {task.seed}: {report}", flush=True)
            if task.rule is rules[-1]:
                print(f"seed {task.seed} is done; {len(failed)} have failed so far", flush=True)
    record(rules, failed)
    print(f"{len(rules) - len(failed)} of {len(rules)} rules pass on {len(seeds)} seeds")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
