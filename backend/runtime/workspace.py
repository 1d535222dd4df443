"""The memory that one caller's run works in. Every plan of a session shares it."""

import mmap
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from rewrite.backend import jit
from rewrite.backend.body import Array
from rewrite.backend.kernel import SLACK
from rewrite.backend.runtime.memory import address, allocate, uninitialised, window
from rewrite.backend.runtime.plan import ARENA, Plan, Port
from rewrite.backend.runtime.pool import run_launches
from rewrite.backend.runtime.program import Slot
from rewrite.grammar.errors import RewriteError

_COPY_BELOW = 64 << 10  # bytes; a smaller tensor is copied sooner than it is pointed at


class _Binding:
    """A plan's tables, with the addresses of one arena filled in."""

    def __init__(self, plan: Plan, memory: Array) -> None:
        self.base = address(memory)
        bases = np.array([*map(address, plan.constants), 0, 0], np.int64)
        bases[ARENA] = self.base
        self.arguments = plan.arguments + bases[plan.bases]
        self.launches = np.empty((len(plan.kernels), 3), np.int64)  # as `loop` reads them
        self.launches[:, 0] = [jit.address_of(kernel) for kernel in plan.kernels]
        self.launches[:, 1] = address(self.arguments) + 8 * plan.launches[:, 0]
        self.launches[:, 2] = plan.launches[:, 1]
        self.first_launch = address(self.launches)
        self.inputs = [(p, window(memory, p.offset, p.dtype, p.layout)) for p in plan.inputs]
        self.outputs = [(p, window(memory, p.offset, p.dtype, p.layout)) for p in plan.outputs]

    def point(self, plan: Plan, port: Port, array: Array) -> None:
        """Have the kernels use `array`, and not the port's place in the arena."""
        shift = address(array) - port.offset
        self.arguments[port.pointers] = plan.arguments[port.pointers] + shift


class Workspace:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._memory = allocate(0)
        self._bindings: WeakKeyDictionary[Plan, _Binding] = WeakKeyDictionary()

    def run(self, plan: Plan, values: dict[Slot, Any], times: Array | None = None) -> None:
        """`times`, if given, gets a timespec before each launch and one after the last."""
        binding = self._bindings.get(plan) or self._bind(plan)
        for port, place in binding.inputs:
            array = values[port.slot]
            if port.pointers is None or array.nbytes < _COPY_BELOW:
                place[...] = array
                continue
            if not _readable_in_place(array):
                place[...] = array
                array = place
            binding.point(plan, port, array)
        results = {}
        for port, place in binding.outputs:
            if port.pointers is not None and place.nbytes >= _COPY_BELOW:
                results[port.slot] = uninitialised(place)
                binding.point(plan, port, results[port.slot])
        status = run_launches(
            binding.first_launch,
            len(binding.launches),
            binding.base + plan.arena_bytes,
            plan.scratch_bytes,
            self._threads,
            None if times is None else address(times),
        )
        if status:
            launch, fault = divmod(status, 1 << 32)
            name = plan.steps[plan.step_of_launch[launch]].dispatch.name
            raise RewriteError(f"node '{name}': {plan.faults[launch][fault - 1]}")
        for port, place in binding.outputs:
            values[port.slot] = results[port.slot] if port.slot in results else place.copy()
        for slot, array in plan.known.items():
            values[slot] = array.copy()

    def _bind(self, plan: Plan) -> _Binding:
        size = plan.arena_bytes + self._threads * plan.scratch_bytes
        if size > self._memory.size:
            self._bindings.clear()
            self._memory = allocate(0)  # let go of the old block first
            self._memory = allocate(size)
        binding = self._bindings[plan] = _Binding(plan, self._memory)
        return binding


def _readable_in_place(array: Array) -> bool:
    """Kernels may read a little past the end, which is safe within the last element's page."""
    room = -(address(array) + array.nbytes) % mmap.PAGESIZE
    return bool(array.flags.c_contiguous and array.flags.aligned and room >= SLACK)


def new_times(plan: Plan) -> Array:
    return np.zeros((len(plan.launches) + 1, 2), np.int64)


def step_seconds(plan: Plan, times: Array) -> list[float]:
    elapsed = np.diff(times, axis=0) @ np.array([1, 1e-9])
    steps = np.array(plan.step_of_launch, int)
    return list(map(float, np.bincount(steps, elapsed, len(plan.steps))))
