"""How fast the fuzzer is.

Usage: python -m benchmarks.fuzzing [--library] [--seeds N]

Times are CPU time, of all processes. `--library` adds every built-in rule and instruction with
default settings on two cores, which takes some minutes. Exits 1 on a wrong verdict.
"""

import argparse
import os
import statistics
import sys
import time

from rewrite.backend.target import cpu_name
from rewrite.engine.fuzz.campaign import Task
from rewrite.engine.fuzz.report import DEFAULT_CASES
from rewrite.engine.fuzz.signatures import warm_up
from rewrite.engine.fuzz.workers import fuzz_rules
from rewrite.engine.language.load import load_rules
from rewrite.engine.language.rule import Rule
from rewrite.subjects import fuzz_instruction, load_subjects
from tests.support import ROOT, RULE_SAMPLES

SMALL = ("transpose-transpose", "times-scalar-one", "where-not", "concat-concat")
WRONG = (RULE_SAMPLES / "unsound.yaml", ROOT / "tests/engine/fuzz/tempting.yaml")


def cpu_seconds():
    return sum(os.times()[:4])


def timed(rules, verdict, seeds):
    """The seconds that each campaign takes."""
    for task in (Task(rule, seed=seed) for rule in rules for seed in range(seeds)):
        start = cpu_seconds()
        (report,) = fuzz_rules([task])
        if report.verdict != verdict:
            sys.exit(f"seed {task.seed}: {report}")
        yield cpu_seconds() - start


def library():
    start, wall = cpu_seconds(), time.perf_counter()
    subjects = load_subjects([])
    reports = []
    for report in fuzz_rules([Task(each) for each in subjects if isinstance(each, Rule)], jobs=2):
        reports.append(report)
        if report.verdict != "passed" or report.cases < DEFAULT_CASES:
            print(f"{report.cases} cases: {report}", file=sys.stderr)
    instructions = [
        fuzz_instruction(s, DEFAULT_CASES, 0) for s in subjects if not isinstance(s, Rule)
    ]
    reports += [report for report in instructions if report.verdict != "unsupported"]
    passed = [report.cases for report in reports if report.verdict == "passed"]
    print(f"| built-in rules and instructions that pass | {len(passed)} of {len(reports)} |")
    print(f"| fewest firing cases among them | {min(passed)} |")
    print(f"| all of them, elapsed on two cores | {time.perf_counter() - wall:.0f} s |")
    print(f"| all of them, CPU time | {cpu_seconds() - start:.0f} s |")
    sys.exit(len(passed) < len(reports))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", action="store_true")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    warm_up()
    small = [r for r in load_rules([RULE_SAMPLES / "sound.yaml"]).rules if r.name in SMALL]
    rates = [DEFAULT_CASES / seconds for seconds in timed(small, "passed", options.seeds)]
    times = list(timed(load_rules(WRONG).rules, "refuted", options.seeds))
    print(f"| on {cpu_name()} | |\n|---|---|")
    print(f"| cases a second on one core, small rules | {min(rates):.0f} to {max(rates):.0f} |")
    print(f"| refuting and shrinking, median of {len(times)} | {statistics.median(times):.2f} s |")
    print(f"| refuting and shrinking, slowest | {max(times):.2f} s |", flush=True)
    if options.library:
        library()


if __name__ == "__main__":
    main()
