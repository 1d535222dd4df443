"""Is any slip in a proved rule proved too, though it changes a result?

Usage: python -m benchmarks.proof_mutation [--sample N] [--seed N] [--rule REGEX] [--jobs N]

The solver alone tries each mutant, and the fuzzer then tries those that it proves. Over the reals a
guard against overflow or cancellation is idle, which is why `rewrite prove` fuzzes such a proof
too. Exits 1 if the fuzzer refutes a mutant that is proved in its own types.
"""

import argparse
import re
import sys
from collections import Counter
from dataclasses import replace

from benchmarks.mutants import KINDS
from benchmarks.mutation import chosen
from rewrite.engine.fuzz.campaign import Task
from rewrite.engine.fuzz.workers import fuzz_rules
from rewrite.engine.prove.limits import DEFAULT_SECONDS
from rewrite.engine.prove.verdicts import by_solver
from tools.proofs import recorded

NOT_PROVED, HARMLESS = "not proved", "proved, and passes the fuzzer"
REFUTED = {"proved-real": "proved-real, and refuted", "proved": "proved, and refuted"}


def fates(rules, jobs, seconds, seed):
    # As built-in rules, since a corner of an op would otherwise keep many from being proved.
    rules = [replace(rule, built_in=True) for rule in rules]
    verdicts = [proof.verdict for proof in by_solver(rules, jobs, seconds)]
    proved = [rule for rule, verdict in zip(rules, verdicts, strict=True) if verdict != "unknown"]
    reports = fuzz_rules([Task(rule, seed=seed, shrinks=False) for rule in proved], jobs)
    for verdict in verdicts:
        if verdict == "unknown":
            yield NOT_PROVED
        else:
            yield REFUTED[verdict] if next(reports).verdict == "refuted" else HARMLESS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rule", default="")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=DEFAULT_SECONDS)
    options = parser.parse_args()
    proved = (name for name, entry in recorded().items() if entry["verdict"] != "unknown")
    names = "|".join(name for name in proved if re.search(options.rule, name))
    pairs = chosen(f"^({names})$", None, options.sample, options.seed)
    found = fates([rule for _, rule in pairs], options.jobs, options.seconds, options.seed)
    counts = Counter()
    for (mutant, _), fate in zip(pairs, found, strict=True):
        counts.update([(mutant.kind, fate), ("all", fate)])
        if fate != NOT_PROVED:
            print(f"{fate}: {mutant.original.name}: {mutant.change}", file=sys.stderr)
    columns = NOT_PROVED, HARMLESS, *REFUTED.values()
    print(f"| mutation | {' | '.join(columns)} |\n" + "|---" * (len(columns) + 1) + "|")
    for kind in (*KINDS, "all"):
        print(f"| {kind} | {' | '.join(str(counts[kind, fate]) for fate in columns)} |")
    sys.exit(bool(counts["all", REFUTED["proved"]]))


if __name__ == "__main__":
    main()
