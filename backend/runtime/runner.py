"""A model that is ready to be called with named arrays, of any sizes that it takes.

One program serves all sizes that are as its plan assumes. Where a size of 1 broadcasts, or a rank
is seen for the first time, the model is planned again knowing that. All else runs on the host,
as does a model that is quicker there.
"""

import copy
import math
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
from rewrite.backend.runtime.host import HostSession, HostSettings
from rewrite.backend.runtime.host_optimisers import LAYOUTS
from rewrite.backend.runtime.program import LinkedProgram, Unexpected
from rewrite.backend.runtime.workspace import OtherRank
from rewrite.backend.target import Target
from rewrite.grammar.errors import RewriteError

MAX_PROGRAMS = 8


@dataclass(frozen=True)
class Dispatch:
    """One step of a run."""

    name: str  # of a node of the lowered model
    device: Literal["native", "host"]
    kinds: tuple[str, ...]  # its kernels' labels, or the ops that the host runs


AS_IT_CAME = Dispatch("the whole model", "host", ())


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
    host: HostSettings


class _Variant(NamedTuple):
    pins: Pins
    planned: Planned
    program: LinkedProgram


class Runner:
    def __init__(self, planned: Planned, target: Target, resort: Resort | None = None) -> None:
        executable = planned.executable
        self.signature, self.target, self._resort = executable.signature, target, resort
        self.quantizes, self._whole = executable.quantizes, executable.whole
        self._host = resort.host if resort else HostSettings(target.threads)
        self.original = resort and HostSession(resort.original, self._host.without(LAYOUTS))
        self._in_one = self._whole and HostSession(
            self._whole.model.tobytes, self._host.without(self._whole.withheld)
        )
        self._variants: list[_Variant] = []
        if not self._whole or self._whole.below < math.inf:
            self._variants.append(_Variant(NO_PINS, planned, LinkedProgram(executable, self._host)))
        self._switches = executable.switches
        self._made, self._lock = 1, threading.Lock()
        self._last: _Variant | HostSession | None = None
        # Where the program has every input's sizes, it checks them itself.
        sized = [each.name for each in executable.inputs if each.rank is not None]
        self._checks_sizes = sized == list(self.signature.inputs)

    def run(
        self, names: Sequence[str] | None, feeds: Mapping[str, Any], seconds: Any = None
    ) -> list[Any]:
        """The named outputs, which are the caller's to keep."""
        signature, variants = self.signature, self._variants
        wanted, usual = signature.wanted(names), signature.is_usual(feeds)
        if (whole := self._whole) is not None:
            if not (usual and signature.sizes_agree(feeds)):
                feeds, usual = _given(signature.arguments(feeds)), False
            if not variants or sum([getattr(x, "size", 1) for x in feeds.values()]) < whole.below:
                return self._on_host(self._in_one, wanted, feeds)
        arguments = feeds if usual and self._checks_sizes else signature.arguments(feeds)
        if self._switches:
            off = {name: False for name in self._switches if not np.any(arguments[name])}
            fitting = [each for each in variants if each.pins.off == off]
            variants = fitting or self._variant_for(Pins({}, {}, off))
        failures: list[tuple[_Variant, Unexpected | OtherRank]] = []
        while variants:
            variant, values = variants[0], dict(arguments)
            try:
                variant.program.run(values, seconds)
            except (Unexpected, OtherRank) as failure:
                arguments = signature.arguments(feeds)
                failures.append((variant, failure))
                variants = variants[1:] or self._planned_for(failures)
                continue
            if failures:
                others = (each for each in self._variants if each is not variant)
                self._variants = [variant, *others]
            self._last, constants = variant, variant.planned.executable.constant_outputs
            results, given_out = [], set()
            for name in wanted:
                if name in arguments or name in constants or name in given_out:
                    results.append(copy.deepcopy((values | constants)[name]))
                else:
                    results.append(values[name])
                    given_out.add(name)
            return results
        return self._on_host(self.original, wanted, _given(arguments))

    def _on_host(
        self, session: HostSession | None, wanted: Sequence[str], feeds: Mapping[str, Any]
    ) -> list[Any]:
        assert session is not None
        self._last = session
        try:
            return session.run(wanted, feeds)
        except RewriteError:
            self.signature.arguments(feeds)  # a wrong shape is explained better there
            raise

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
            pins = Pins(sizes, ranks, variant.pins.off)
            # A program that lacked a rank can serve nothing.
            useless = isinstance(failure, OtherRank) and _lacks_ranks(variant.planned.executable)
            if all(each.pins != pins for each, _ in failures):
                if found := self._variant_for(pins, variant if useless else None):
                    return found
        return []

    def _variant_for(self, pins: Pins, outdated: _Variant | None = None) -> list[_Variant]:
        """None if no more can be made."""
        with self._lock:
            known = [each for each in self._variants if each.pins == pins]
            if known or self._resort is None or self._made >= MAX_PROGRAMS:
                return known
            self._made, planned = self._made + 1, self._resort.planned(pins)
            new = _Variant(pins, planned, LinkedProgram(planned.executable, self._host))
            self._variants = [new, *(each for each in self._variants if each is not outdated)]
            return [new]

    @property
    def executables(self) -> list[Executable]:
        return [variant.planned.executable for variant in self._variants]

    @property
    def steps(self) -> list[CountedDispatch]:
        """Of the last run."""
        last = self._last
        if self._whole and last is self._in_one:
            return [
                CountedDispatch(Dispatch(name, "host", (op,))) for name, op in self._whole.nodes
            ]
        if not isinstance(last, _Variant):
            return [CountedDispatch(AS_IT_CAME)] * (last is not None)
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
            spent, steps = time.perf_counter() - began, self.steps
            return [(step, spent / len(steps)) for step in steps]
        times = np.zeros((runs, len(self._last.planned.executable.instructions)))
        for row in times:
            self.run(None, feeds, row)
        steps, seconds = self.steps, np.median(times, axis=0)
        sharers = Counter(at for step in steps for at in step.instructions)
        return [(s, float(sum(seconds[at] / sharers[at] for at in s.instructions))) for s in steps]


def _given(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Without the optional inputs that are absent."""
    return {name: x for name, x in arguments.items() if x is not None}


def _lacks_ranks(executable: Executable) -> bool:
    results = (inlet for part in executable.hosts.values() for inlet in part.results)
    return any(inlet.rank is None for inlet in (*executable.inputs, *results))
