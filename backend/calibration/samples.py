"""A probe under a few plans, and the time that each takes."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from rewrite.backend.calibration.formulas import Amounts, Formulas
from rewrite.backend.calibration.probes import Probe
from rewrite.backend.planning.compiler import Compiler
from rewrite.backend.planning.host_models import whole_model
from rewrite.backend.runtime.executable import Executable
from rewrite.backend.runtime.runner import Planned, Runner
from rewrite.backend.runtime.signature import Signature
from rewrite.backend.target import Target
from rewrite.engine.io.files import load_model
from rewrite.engine.pipeline import optimise
from rewrite.engine.placement.survey import Survey

_BURST_SECONDS = 0.004


@dataclass
class Sample:
    amounts: Amounts
    run: Callable[[], object]
    seconds: float = math.inf  # in its quickest burst, since other work only ever adds time

    def measure(self) -> None:
        self.run()  # brings its weights back into the caches
        marks = [time.perf_counter()]
        while marks[-1] - marks[0] < _BURST_SECONDS:
            self.run()
            marks.append(time.perf_counter())
        self.seconds = min(self.seconds, float(np.median(np.diff(marks))))


def samples(probe: Probe, formulas: Formulas, target: Target) -> Iterator[Sample]:
    network, output = probe.build()
    model = optimise(load_model(network.model(output)))
    survey = Survey(model, formulas.rulebook, Compiler(model, target).native_check())
    nodes = range(len(survey.nodes))
    forced = {node for node in nodes if formulas.native not in survey.alone[node]}
    plans = [set(nodes)]
    if len(forced) < len(nodes):
        plans.append(forced)
    if probe.alternates:
        plans.append(forced.union(nodes[::2]))
    for hosted in plans:
        copy = model.clone()  # a runner takes the weights
        if len(hosted) == len(nodes):
            planned = Planned(Executable(Signature.of(copy), whole=whole_model(copy, math.inf)))
        else:
            chosen = {node for n, node in enumerate(copy.graph) if n in hosted}
            planned = Compiler(copy, target).compiled(chosen)
        runner = Runner(planned, target)
        yield Sample(formulas.amounts(survey, hosted), partial(runner.run, None, network.feeds))
