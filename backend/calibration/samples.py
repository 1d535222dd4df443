"""A probe under a few plans, and the time that each takes."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from rewrite.backend.calibration.formulas import Amounts, Formulas
from rewrite.backend.calibration.probes import Probe
from rewrite.backend.runtime.runner import Runner, native_check
from rewrite.backend.target import Target
from rewrite.engine.graph.files import load_model
from rewrite.engine.pipeline import optimise
from rewrite.engine.placement.survey import Survey

_BURST_SECONDS = 0.004


@dataclass
class Sample:
    amounts: Amounts
    run: Callable[[], object]
    seconds: float = math.inf  # the least so far, since other work on the machine only adds time

    def measure(self, clock: Callable[[], float]) -> None:
        self.run()  # brings its weights back into the caches
        start = now = clock()
        while now - start < _BURST_SECONDS:
            before = now
            self.run()
            now = clock()
            self.seconds = min(self.seconds, now - before)


def clock_for(target: Target) -> Callable[[], float]:
    """One thread's own clock stands still while another process has its core."""
    return time.thread_time if target.threads == 1 else time.perf_counter


def samples(probe: Probe, formulas: Formulas, target: Target) -> Iterator[Sample]:
    network, output = probe.build()
    model = optimise(load_model(network.model(output)))
    survey = Survey(model, formulas.rulebook, native_check(model))
    nodes = range(len(survey.nodes))
    forced = {node for node in nodes if formulas.native not in survey.alone[node]}
    plans = [set(nodes)]
    if len(forced) < len(nodes):
        plans.append(forced)
    if probe.alternates:
        plans.append(forced.union(nodes[::2]))
    for hosted in plans:
        copy = model.clone()  # a runner takes the weights
        runner = Runner(copy, target, {node for n, node in enumerate(copy.graph) if n in hosted})
        yield Sample(formulas.amounts(survey, hosted), partial(runner.run, None, network.feeds))
