"""A model that is ready to be called with named arrays, of any sizes that it takes.

One program serves all sizes that are as its plan assumes. Where a size of 1 broadcasts, or a rank
is seen for the first time, the model is planned again knowing that. All else runs on the host.
"""

import copy
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from rewrite.backend.body import Body
from rewrite.backend.kernel import Kernel
from rewrite.backend.runtime.executable import NO_PINS, Executable, Pins
from rewrite.backend.runtime.host import HostSession
from rewrite.backend.runtime.program import LinkedProgram, Unexpected
from rewrite.backend.runtime.workspace import OtherRank
from rewrite.backend.target import Target

MAX_PROGRAMS = 8


@dataclass(frozen=True)
class Dispatch:
    """One step of a run."""

    name: str  # of a node of the lowered model
    device: Literal["native", "host"]
    kinds: tuple[str, ...]  # its kernels' labels, or the ops that the host runs


@dataclass(frozen=True)
class CountedDispatch:
    """A dispatch, with what a profile says of it."""

    dispatch: Dispatch
    integer_ops: int = 0
    float_ops: int = 0
    instructions: tuple[int, ...] = ()
    # Only on request, since a kernel's recipes keep the unpacked weights alive.
    kernels: tuple[Kernel, ...] = field(default=(), repr=False)
    bodies: tuple[Body, ...] = field(default=(), repr=False)  # that the kernels were made from


class Planned(NamedTuple):
    executable: Executable
    kernels: Mapping[int, Sequence[Kernel]] = {}  # by dispatch, if they were asked for
    bodies: Mapping[int, Sequence[Body]] = {}


class Resort(NamedTuple):
    """For inputs that the first program does not serve."""

    planned: Callable[[Pins], Planned]
    original: Callable[[], bytes | str]  # the model as it came, or its path


class _Variant(NamedTuple):
    pins: Pins
    planned: Planned
    program: LinkedProgram


class Runner:
    def __init__(self, planned: Planned, target: Target, resort: Resort | None = None) -> None:
        self.signature, self.target, self._resort = planned.executable.signature, target, resort
        self.quantizes = planned.executable.quantizes
        self._variants = [
            _Variant(NO_PINS, planned, LinkedProgram(planned.executable, target.threads))
        ]
        self._made, self._lock = 1, threading.Lock()
        self._last: _Variant | Literal["host"] | None = None
        self._host = resort and HostSession(resort.original, (), target.threads)
        inputs, inlets = self.signature.inputs, planned.executable.inputs
        # Where the program has every input's sizes, it checks them itself.
        checks_all = [each.name for each in inlets if each.rank is not None] == list(inputs)
        self._dtypes = {name: each.dtype for name, each in inputs.items()} if checks_all else None

    def run(
        self, names: Sequence[str] | None, feeds: Mapping[str, Any], seconds: Any = None
    ) -> list[Any]:
        """The named outputs, which are the caller's to keep."""
        wanted, dtypes = self.signature.wanted(names), self._dtypes
        usual = (
            type(feeds) is dict
            and dtypes is not None
            and feeds.keys() == dtypes.keys()
            and all(type(x) is np.ndarray and x.dtype == dtypes[k] for k, x in feeds.items())
        )
        arguments = feeds if usual else self.signature.arguments(feeds)
        variants = self._variants
        failures: list[tuple[_Variant, Unexpected | OtherRank]] = []
        while variants:
            variant, *variants = variants
            try:
                values = variant.program.run(dict(arguments), seconds)
            except (Unexpected, OtherRank) as failure:
                arguments = self.signature.arguments(feeds)
                failures.append((variant, failure))
                variants = variants or self._planned_for(failures)
                continue
            if failures:
                self._variants = [
                    variant,
                    *(each for each in self._variants if each is not variant),
                ]
            self._last, constants = variant, variant.planned.executable.constant_outputs
            return [
                np.array(constants[n])
                if n in constants
                else copy.deepcopy(values[n])
                if n in arguments
                else values[n]
                for n in wanted
            ]
        assert self._host is not None
        self._last = "host"
        return self._host.run(wanted, {name: x for name, x in arguments.items() if x is not None})

    def _planned_for(
        self, failures: Sequence[tuple[_Variant, Unexpected | OtherRank]]
    ) -> list[_Variant]:
        """One more variant, if a failure tells what it should know."""
        for variant, failure in failures:
            sizes, ranks = dict(variant.pins.sizes), dict(variant.pins.ranks)
            if isinstance(failure, OtherRank):
                ranks[failure.args[0]] = failure.args[1]
            elif 0 not in failure.sizes.values():
                sizes |= {name: size for name, size in failure.sizes.items() if abs(size) == 1}
            with self._lock:
                pins = Pins(sizes, ranks)
                if any(each.pins == pins for each, _ in failures) or self._resort is None:
                    continue
                if known := [each for each in self._variants if each.pins == pins]:
                    return known
                if self._made < MAX_PROGRAMS:
                    self._made, planned = self._made + 1, self._resort.planned(pins)
                    new = _Variant(
                        pins, planned, LinkedProgram(planned.executable, self.target.threads)
                    )
                    # A program that lacked a rank can serve nothing.
                    useless = isinstance(failure, OtherRank) and _lacks_ranks(
                        variant.planned.executable
                    )
                    self._variants = [
                        new,
                        *(v for v in self._variants if not (useless and v is variant)),
                    ]
                    return [new]
        return []

    @property
    def executables(self) -> list[Executable]:
        return [variant.planned.executable for variant in self._variants]

    @property
    def steps(self) -> list[CountedDispatch]:
        """Of the last run."""
        last = self._last
        if not isinstance(last, _Variant):
            return [CountedDispatch(Dispatch("the whole model", "host", ()))] * (last is not None)
        executable, registers = last.planned.executable, last.program.registers
        found: defaultdict[int, list[tuple[int, str, int, int]]] = defaultdict(list)
        for at, call in executable.calls.items():
            if registers[call.tasks] > 0:
                ops = int(registers[call.ops])
                found[call.dispatch].append(
                    (at, call.kind, ops * call.integer, ops * (not call.integer))
                )
        for at, part in executable.hosts.items():
            for number, kind in part.kinds:
                found[number].append((at, kind, 0, 0))
        steps = []
        for number in sorted(found):
            places, kinds, integer, floating = zip(*found[number], strict=True)
            name, device = executable.dispatches[number]
            dispatch = Dispatch(name, "host" if device == "host" else "native", kinds)
            made = (
                tuple(last.planned.kernels.get(number, ())),
                tuple(last.planned.bodies.get(number, ())),
            )
            steps.append(
                CountedDispatch(dispatch, sum(integer), sum(floating), tuple(set(places)), *made)
            )
        return steps

    def profile(
        self, feeds: Mapping[str, Any], runs: int = 9
    ) -> list[tuple[CountedDispatch, float]]:
        """Each step with its median time in seconds. Steps of one host session share its time."""
        began = time.perf_counter()
        self.run(None, feeds)
        if not isinstance(self._last, _Variant):
            return [(step, time.perf_counter() - began) for step in self.steps]
        times = np.zeros((runs, len(self._last.planned.executable.instructions)))
        for row in times:
            self.run(None, feeds, row)
        steps, seconds = self.steps, np.median(times, axis=0)
        sharers = Counter(at for step in steps for at in step.instructions)
        return [(s, float(sum(seconds[at] / sharers[at] for at in s.instructions))) for s in steps]


def _lacks_ranks(executable: Executable) -> bool:
    results = (inlet for part in executable.hosts.values() for inlet in part.results)
    return any(inlet.rank is None for inlet in (*executable.inputs, *results))
