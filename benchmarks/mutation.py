"""Does the fuzzer refute slips in the built-in rules?

Usage: python -m benchmarks.mutation [--sample N] [--seed N] [--rule REGEX] [--kind K] [--jobs N]

`--sample 0` takes every mutant. One that passes counts as missed, unless harmless_mutants.yaml
says why it changes no result. Exits 1 if under 98% are refuted, or a "harmless" one is.
"""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path
from random import Random

import yaml

from benchmarks.mutants import KINDS, mutants
from rewrite.engine.fuzz.campaign import Task
from rewrite.engine.fuzz.workers import fuzz_rules
from rewrite.engine.language.load import load_rules

HARMLESS = yaml.safe_load(Path(__file__).with_name("harmless_mutants.yaml").read_text("utf-8"))
FATES = ("refuted", "missed", "harmless", "never fires")


def fate(mutant, report):
    if report.verdict == "refuted":
        return "refuted"
    if report.verdict != "passed":
        return "never fires"
    return "harmless" if is_harmless(mutant) else "missed"


def is_harmless(mutant):
    return mutant.change in HARMLESS.get(mutant.original.name, {})


def chosen(pattern, kind, sample, seed):
    """Mutants that load, each with its rule."""
    rules = load_rules(["fold", "fuse", "lower"]).rules
    everything = [m for rule in rules if re.search(pattern, rule.name) for m in mutants(rule)]
    everything = [mutant for mutant in everything if kind in (None, mutant.kind)]
    # A mutant's place depends on its own text, so a new rule leaves most of a sample as it was.
    everything.sort(key=lambda m: Random(f"{seed} {m.original.name} {m.change}").random())
    loaded = ((mutant, rule) for mutant in everything if (rule := mutant.load()))
    return [pair for pair, _ in zip(loaded, range(sample or len(everything)), strict=False)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rule", default="")
    parser.add_argument("--kind", choices=KINDS)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    pairs = chosen(options.rule, options.kind, options.sample, options.seed)
    tasks = [Task(rule, seed=options.seed, shrinks=False) for _, rule in pairs]
    counts, wrongly_excused = Counter(), False
    for (mutant, _), report in zip(pairs, fuzz_rules(tasks, options.jobs), strict=True):
        counts[mutant.kind, outcome := fate(mutant, report)] += 1
        counts["all", outcome] += 1
        if outcome == "refuted" and is_harmless(mutant):
            outcome, wrongly_excused = "refuted, though listed as harmless", True
        if outcome not in ("refuted", "harmless"):
            print(f"{outcome}: {mutant.original.name}: {mutant.change}", file=sys.stderr)

    def share(kind):
        return counts[kind, "refuted"] / (counts[kind, "refuted"] + counts[kind, "missed"] or 1)

    print(f"| mutation | {' | '.join(FATES)} | refuted, of those that change a result |")
    print("|---" * (len(FATES) + 2) + "|")
    for kind in (*KINDS, "all"):
        print(f"| {kind} | {' | '.join(str(counts[kind, f]) for f in FATES)} | {share(kind):.1%} |")
    sys.exit(share("all") < 0.98 or wrongly_excused)


if __name__ == "__main__":
    main()
