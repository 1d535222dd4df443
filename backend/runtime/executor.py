"""Runs a program as native plans, with host runs between them, and keeps both for the next run."""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rewrite.backend import jit
from rewrite.backend.runtime.constants import Constants
from rewrite.backend.runtime.host import HostRun
from rewrite.backend.runtime.host_runs import Side, choose_sides, host_run_end, next_cut
from rewrite.backend.runtime.memory import aligned, return_freed_memory
from rewrite.backend.runtime.plan import CountedDispatch, Dispatch, Plan
from rewrite.backend.runtime.planner import Planner
from rewrite.backend.runtime.precedents import Precedents, Twins
from rewrite.backend.runtime.program import Program, Slot
from rewrite.backend.runtime.schedule import Schedule
from rewrite.backend.runtime.shelf import Shelf
from rewrite.backend.runtime.tracing import Trace
from rewrite.backend.runtime.workspace import Workspace, new_times, step_seconds
from rewrite.backend.target import Target
from rewrite.engine.graph.walk import collector_paused

# For each place in the program at which plans start. A launch takes about a kilobyte.
MAX_PLANS, MAX_LAUNCHES = 1024, 60_000
_RETURNED_AT_ONCE = 4 << 20  # bytes


@dataclass(frozen=True)
class _Plans:
    """The plans that start at one position, by the shapes and contents that they depend on."""

    measured: tuple[Slot, ...] = ()
    peeked: tuple[Slot, ...] = ()
    by_key: OrderedDict[Hashable, Plan] = field(default_factory=OrderedDict)

    def key(self, values: Mapping[Slot, Any]) -> Hashable:
        shapes = [values[slot].shape for slot in self.measured]
        return *shapes, *[values[slot].tobytes() for slot in self.peeked]


class Executor:
    """Safe to call from several threads. With `inspect`, each step keeps its kernels."""

    def __init__(self, program: Program, target: Target, inspect: bool = False) -> None:
        self.program, self.target, self._inspect = program, target, inspect
        self._sides = choose_sides(program.operations)
        self._plans: defaultdict[int, _Plans] = defaultdict(_Plans)
        self._host_runs: dict[
            tuple[int, bool], tuple[int, HostRun, tuple[CountedDispatch, ...]]
        ] = {}
        self._precedents: Precedents = {}
        self._idle: list[Workspace] = []
        read = {slot for operation in program.operations for slot in operation.reads}
        weights = (slot.constant for slot in read if slot.constant)
        size = sum(aligned(value.size * value.dtype.itemsize) for value in weights)
        self._constants, self._shelf = Constants(size), Shelf(size)
        self._freed = 0
        self._dying: defaultdict[int, list[Slot]] = defaultdict(list)
        for slot in read:
            self._dying[slot.last_use].append(slot)

    @property
    def plans(self) -> list[Plan]:
        return [plan for plans in self._plans.values() for plan in plans.by_key.values()]

    def prepare(self, values: Mapping[Slot, Any]) -> None:
        """Plan ahead for a model whose inputs always have the shapes of `values`.

        No second plan will start at the beginning, so each weight is dropped once it is packed.
        """
        if self.program.operations and not any(slot.shaping for slot in values):
            with jit.LOCK:
                self._plan(0, values, final=True)

    def run(
        self, values: dict[Slot, Any], seconds: list[float] | None = None
    ) -> list[CountedDispatch]:
        """Turns the inputs in `values` into the outputs. `seconds` gets each step's time."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.target.threads)
        steps: list[CountedDispatch] = []
        position, count = 0, len(self._sides)
        try:
            while position < count:
                start = position
                if self._sides[start] is not Side.HOST:
                    position = self._run_natively(start, values, workspace, steps, seconds)
                if position == start:
                    position = self._run_on_host(start, values, steps, seconds)
                if position < count:
                    for slot in [slot for slot in values if slot.last_use < position]:
                        del values[slot]
        finally:
            self._idle.append(workspace)
        return steps

    def _run_natively(
        self,
        start: int,
        values: dict[Slot, Any],
        workspace: Workspace,
        steps: list[CountedDispatch],
        seconds: list[float] | None,
    ) -> int:
        plans = self._plans[start]
        plan = plans.by_key.get(plans.key(values))
        if plan is None:
            with jit.LOCK, collector_paused():
                plans = self._plans[start]
                plan = plans.by_key.get(plans.key(values)) or self._plan(start, values)
        if plan.end > start:
            times = None if seconds is None else new_times(plan)
            workspace.run(plan, values, times)
            steps += plan.steps
            if seconds is not None and times is not None:
                seconds += step_seconds(plan, times)
        return plan.end

    def _run_on_host(
        self,
        start: int,
        values: dict[Slot, Any],
        steps: list[CountedDispatch],
        seconds: list[float] | None,
    ) -> int:
        key = start, seconds is not None
        if is_new := key not in self._host_runs:
            self._host_runs[key] = self._host_run(*key)
        end, run, found = self._host_runs[key]
        began = time.perf_counter()
        run.run(values)
        steps += found
        if seconds is not None:
            seconds += [(time.perf_counter() - began) / max(len(found), 1)] * len(found)
        if is_new:
            with jit.LOCK:
                self._release(start, end, final=False)
        return end

    def _host_run(
        self, start: int, timed: bool
    ) -> tuple[int, HostRun, tuple[CountedDispatch, ...]]:
        operations = self.program.operations
        end = host_run_end(self._sides, start)
        if timed:  # one node at a time
            end = next_cut(operations, start, end)
        kinds = defaultdict(list)
        for position in range(start, end):
            if position == start or self._sides[position] is Side.HOST:
                kinds[operations[position].call].append(operations[position].proto.op_type)
        steps = (CountedDispatch(Dispatch(c.name, "host", tuple(k))) for c, k in kinds.items())
        return end, HostRun(self.program, start, end, self.target.threads), tuple(steps)

    def _plan(self, start: int, values: Mapping[Slot, Any], final: bool = False) -> Plan:
        trace = Trace(self.program, self._sides, start, values)
        schedule = Schedule(trace, self._constants, self.target, self._inspect)
        twins = Twins(self._precedents, self._constants, self.target)
        planner = Planner(trace, schedule, twins, self.target)
        released = start
        for reached in planner.advance():
            self._release(released, reached, final)
            released = reached
        exports = {
            slot: trace.values[slot]
            for operation in self.program.operations[start : planner.end]
            for slot in operation.writes
            if slot.last_use >= planner.end and not slot.constant
        }
        plan = schedule.finish(planner.end, exports)

        plans = self._plans[start]
        if not (trace.measured <= set(plans.measured) and trace.peeked <= set(plans.peeked)):
            plans = _Plans(
                (*{*plans.measured, *trace.measured},), (*{*plans.peeked, *trace.peeked},)
            )
        plans.by_key[plans.key(values)] = plan
        if len(plans.by_key) > max(2, min(MAX_PLANS, MAX_LAUNCHES // (len(plan.kernels) + 1))):
            plans.by_key.popitem(last=False)
        self._plans[start] = plans
        return plan

    def _release(self, start: int, end: int, final: bool) -> None:
        """Free the memory of the constants whose last readers have their own copies now."""
        for position in range(start, end):
            for slot in self._dying.pop(position, ()):
                if slot.constant is not None:
                    self._freed += slot.constant.size * slot.constant.dtype.itemsize
                    slot.constant = None if final else self._shelf.put(slot.constant)
        if self._freed > _RETURNED_AT_ONCE:
            return_freed_memory()
            self._freed = 0
