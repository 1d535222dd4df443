"""How fast and how sure the fuzzer is.

Usage: python -m benchmarks.fuzzing [--seeds N] [--mend] [--library]

Every right sample must pass and every wrong one be refuted, with default settings. `--mend` also
mends the wrong ones, and `--library` times every built-in rule on two cores. Times are CPU time, of
all processes. Exits 1 on a wrong verdict, or if under half are mended.
"""

import argparse
import os
import statistics
import sys
import time

from rewrite.backend.target import cpu_name
from rewrite.engine.fuzz.campaign import Task
from rewrite.engine.fuzz.mend.drafts import Loader
from rewrite.engine.fuzz.mend.search import mend_rules
from rewrite.engine.fuzz.report import DEFAULT_CASES
from rewrite.engine.fuzz.signatures import warm_up
from rewrite.engine.fuzz.workers import fuzz_rules
from tests.fuzz_samples import RIGHT, WRONG
from tools.sweep import built_in


def cpu_seconds():
    return sum(os.times()[:4])


def timed(rules, verdict, seeds, wrong):
    """The seconds that each campaign takes. Those with another verdict are added to `wrong`."""
    for task in (Task(rule, seed=seed) for rule in rules for seed in range(seeds)):
        start = cpu_seconds()
        (report,) = fuzz_rules([task])
        if report.verdict != verdict:
            wrong.append(report)
            print(f"seed {task.seed}: {report}", file=sys.stderr)
        yield cpu_seconds() - start


def mends():
    start, found = cpu_seconds(), 0
    for rule, mend in zip(WRONG, mend_rules([*map(Task, WRONG)], Loader(), 2), strict=True):
        found += mend.draft is not None
        print(f"{rule.name}: {mend.diff or mend.reason}", file=sys.stderr)
    print(f"| wrong samples that are mended | {found} of {len(WRONG)} |")
    print(f"| searching for a mend, mean | {(cpu_seconds() - start) / len(WRONG):.0f} s |")
    return 2 * found >= len(WRONG)


def library():
    start, wall = cpu_seconds(), time.perf_counter()
    reports = list(fuzz_rules([*map(Task, built_in())], jobs=2))
    passed = [report.cases for report in reports if report.verdict == "passed"]
    print(f"| built-in rules that pass | {len(passed)} of {len(reports)} |")
    print(f"| fewest firing cases among them | {min(passed)} |")
    print(f"| all of them, elapsed on two cores | {time.perf_counter() - wall:.0f} s |")
    print(f"| all of them, CPU time | {cpu_seconds() - start:.0f} s |")
    return len(passed) == len(reports)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", action="store_true")
    parser.add_argument("--mend", action="store_true")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    warm_up()
    wrong = []
    passing = list(timed(RIGHT, "passed", options.seeds, wrong))
    times = list(timed(WRONG, "refuted", options.seeds, wrong))
    rate = DEFAULT_CASES / statistics.median(passing)
    print(f"| on {cpu_name()} | |\n|---|---|")
    print(f"| wrong verdicts | {len(wrong)} of {len(passing) + len(times)} |")
    print(f"| cases a second on one core, median of {len(passing)} | {rate:.0f} |")
    print(f"| refuting and shrinking, median of {len(times)} | {statistics.median(times):.2f} s |")
    print(f"| refuting and shrinking, slowest | {max(times):.2f} s |", flush=True)
    sound = [not wrong, not options.mend or mends(), not options.library or library()]
    sys.exit(not all(sound))


if __name__ == "__main__":
    main()
