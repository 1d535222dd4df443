"""Would Hypothesis's engine serve the fuzzer as well as its own source of choices and shrinker?

Usage: python -m benchmarks.fuzz_engines [--seeds N]

Both drive the same construction and the same trial, in turns, in one process. Hypothesis gets one
draw for each decision and one seed for all the arrays, which is the least that lets it shrink, and
is given `target` on whether the rule fired. Times are CPU time.
"""

import argparse
import time
from bisect import bisect
from collections import Counter
from contextlib import suppress
from itertools import accumulate
from random import Random

import hypothesis
from hypothesis import strategies as st

from rewrite.backend.target import cpu_name
from rewrite.engine.fuzz.campaign import Task, fuzz_rule
from rewrite.engine.fuzz.cases import write_case
from rewrite.engine.fuzz.choices import Choices
from rewrite.engine.fuzz.construction import NoInstance, construct
from rewrite.engine.fuzz.signatures import warm_up
from rewrite.engine.fuzz.trial import Counted, Refuted, trial
from rewrite.engine.language.load import load_rules
from tests.support import RULE_SAMPLES

CASES = 100
GRAIN = st.integers(0, 99)


class Drawn(Choices):
    def __init__(self, data):
        super().__init__(Random(data.draw(st.integers(0, 1 << 32))))
        self.data = data

    def index(self, weights):
        ends = list(accumulate(weights))
        return bisect(ends, ends[-1] * self.data.draw(GRAIN) / 100)


class Enough(BaseException):
    pass


def with_hypothesis(rule, seed):
    """The verdict, once CASES different cases have counted or a failure is shrunk."""
    counted, failed = set(), []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=4 * CASES,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.target, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(st.data())
    def holds(data):
        try:
            case = write_case(construct(rule, Drawn(data), 20))
        except NoInstance:
            hypothesis.reject()
        outcome = trial(rule, case)
        hypothesis.target(float(isinstance(outcome, Counted)))
        if isinstance(outcome, Refuted):
            failed.append(case)
            raise AssertionError
        if isinstance(outcome, Counted) and not failed:
            inputs = (array.tobytes() for array in case.feeds[0].values())
            counted.add((case.model.SerializeToString(), *inputs))
            if len(counted) == CASES:
                raise Enough

    with suppress(Enough, AssertionError):
        holds()
    return "refuted" if failed else "passed"


def with_its_own(rule, seed):
    return fuzz_rule(Task(rule, CASES, seed)).verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    seeds = range(parser.parse_args().seeds)
    warm_up()
    print(f"| on {cpu_name()} | its own | Hypothesis | ratio |\n|---|---|---|---|")
    for name, verdict in (("sound", "passed"), ("unsound", "refuted")):
        seconds, right = Counter(), Counter()
        rules = load_rules([RULE_SAMPLES / f"{name}.yaml"]).rules
        for rule, seed in ((rule, seed) for rule in rules for seed in seeds):
            for engine in (with_its_own, with_hypothesis):
                start = time.process_time()
                right[engine] += engine(rule, seed) == verdict
                seconds[engine] += time.process_time() - start
        cells = [f"{seconds[each]:.1f} s, {right[each]} {verdict}" for each in seconds]
        ratio = seconds[with_hypothesis] / seconds[with_its_own]
        print(f"| {len(rules) * len(seeds)} {name} | {' | '.join(cells)} | {ratio:.1f} |")


if __name__ == "__main__":
    main()
