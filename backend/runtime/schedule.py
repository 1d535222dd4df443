"""Collects kernels in order, and tracks where each tensor lies, until they make a plan."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rewrite.backend import jit, ops
from rewrite.backend.body import Array, Body, Node, Value
from rewrite.backend.kernel import SLACK, Kernel, Packed, Param, Read, Upcoming, Write
from rewrite.backend.layout import Layout
from rewrite.backend.runtime.arena import Buffer, assign_offsets
from rewrite.backend.runtime.constants import Constants
from rewrite.backend.runtime.loop import splat
from rewrite.backend.runtime.memory import aligned, allocate, window
from rewrite.backend.runtime.plan import ARENA, NUMBER, CountedDispatch, Dispatch, Plan, Port
from rewrite.backend.runtime.program import Call, Slot
from rewrite.backend.runtime.tracing import Trace
from rewrite.backend.runtime.views import views_of
from rewrite.backend.target import Target


@dataclass(frozen=True)
class Place:
    memory: Buffer | Array  # in the arena, or constant
    offset: int  # in bytes
    layout: Layout


@dataclass
class _Launch:
    call: Call
    kernel: str  # its digest
    tasks: int
    faults: tuple[str, ...]
    arguments: list[Place | Upcoming | int]
    weights: Array | None


@dataclass
class _Tally:
    kinds: list[str] = field(default_factory=list)
    ops: list[int] = field(default_factory=lambda: [0, 0])  # float, integer
    kernels: list[Kernel] = field(default_factory=list)
    bodies: list[Body] = field(default_factory=list)


class Schedule:
    def __init__(self, trace: Trace, constants: Constants, target: Target, inspect: bool) -> None:
        self._trace, self._constants, self._target = trace, constants, target
        self._inspect = inspect
        self._places: dict[Value, list[Place]] = {}  # where it was put, then its copies
        self._makers: dict[Value, Call] = {}
        self._buffers: list[Buffer] = []
        self._inputs: dict[Value, Buffer] = {}
        self._launches: list[_Launch] = []
        self._tallies: dict[Call, _Tally] = {}
        self._scratch = 0

    def layout(self, value: Value) -> Layout:
        return self._places[value][0].layout if value in self._places else Layout.dense(value.shape)

    def add_view(self, node: Node, call: Call) -> None:
        source = node.operand(0)
        place = self._place(source, self.layout(source), call)
        views = views_of(node, place.layout)
        if views is None:
            place = self._place(source, Layout.dense(source.shape), call)
            views = views_of(node, place.layout)
        assert views is not None
        for value, view in zip(node.outputs, views, strict=True):
            offset = place.offset + view.offset * value.dtype.itemsize
            self._places[value] = [Place(place.memory, offset, view.layout)]
            self._makers[value] = call

    def add_body(self, body: Body, kernels: Sequence[Kernel], call: Call) -> None:
        for kernel in kernels:
            self._add_kernel(kernel, call)
        if self._inspect and kernels:
            self._tallies[call].bodies.append(body)

    def _add_kernel(self, kernel: Kernel, call: Call) -> None:
        reads = {
            arg: self._place(arg.value, arg.layout, call)
            for arg in kernel.args
            if isinstance(arg, Read)
        }
        now = len(self._launches)
        for place in reads.values():
            if isinstance(place.memory, Buffer):
                place.memory.last = now
        arguments: list[Place | Upcoming | int] = []
        blocks = []
        for arg in kernel.args:
            match arg:
                case Read():
                    arguments.append(reads[arg])
                case Write():
                    arguments.append(self._written(arg, reads, call))
                case Packed():
                    blocks.append(self._constants.packed(arg))
                    arguments.append(_whole(blocks[-1]))
                case Param():
                    arguments.append(arg.value)
                case Upcoming():
                    arguments.append(arg)
        digest = jit.compiled(kernel, self._target)
        weights = max(blocks, key=len, default=None)
        self._launches.append(
            _Launch(call, digest, kernel.tasks, kernel.faults, arguments, weights)
        )
        self._scratch = max(self._scratch, kernel.scratch)
        tally = self._tallies.setdefault(call, _Tally())
        tally.kinds.append(kernel.name)
        tally.ops[kernel.integer] += kernel.ops
        if self._inspect:
            tally.kernels.append(kernel)

    def finish(self, end: int, exports: Mapping[Slot, Value]) -> Plan:
        known = self._trace.known
        leaving = {s: self._exported(v) for s, v in exports.items() if v not in known}
        for buffer, _ in leaving.values():
            buffer.last = len(self._launches)
        arena_bytes = assign_offsets(self._buffers)
        rows, slots = self._arguments()
        places = [(n, slot) for n, slot in enumerate(slots) if isinstance(slot, Place)]
        pointers: dict[Buffer, list[int]] = {buffer: [] for buffer in self._buffers}
        bases = np.full(len(slots), NUMBER)
        constants: list[Array] = []
        for index, place in places:
            if isinstance(place.memory, Buffer):
                pointers[place.memory].append(index)
                bases[index] = ARENA
            else:
                bases[index] = len(constants)
                constants.append(place.memory)
        inputs = []
        for value, buffer in self._inputs.items():
            lent = np.array(pointers[buffer], int) if buffer.last < len(rows) else None
            slot = self._trace.entries[value]
            inputs.append(Port(slot, buffer.offset, value.dtype, self.layout(value), lent))
        outputs = []
        sharers = Counter(buffer for buffer, _ in leaving.values())
        for slot, (buffer, place) in leaving.items():
            dtype = exports[slot].dtype
            fills = buffer.size == exports[slot].size * dtype.itemsize
            is_own = fills and buffer.first >= 0 and sharers[buffer] == 1
            lent = np.array(pointers[buffer], int) if is_own else None
            outputs.append(Port(slot, buffer.offset + place.offset, dtype, place.layout, lent))
        steps = {call: number for number, call in enumerate(self._tallies)}
        return Plan(
            end=end,
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            known={slot: known[value] for slot, value in exports.items() if value in known},
            kernels=tuple(launch.kernel for launch in self._launches),
            launches=np.array(rows, np.int64).reshape(-1, 2),
            arguments=np.array([_number(slot) for slot in slots], np.int64),
            bases=bases,
            arena_bytes=aligned(arena_bytes + SLACK, 4096),
            scratch_bytes=aligned(self._scratch + SLACK, 4096),
            steps=tuple(_step(call, tally) for call, tally in self._tallies.items()),
            step_of_launch=tuple(steps[launch.call] for launch in self._launches),
            faults=tuple(launch.faults for launch in self._launches),
            constants=tuple(constants),
        )

    def _place(self, value: Value, layout: Layout, call: Call) -> Place:
        """Where `value` lies in `layout`, after a copy if there is no other way."""
        if value.constant is not None:
            return Place(self._constants.laid_out(value, layout), 0, layout)
        if value not in self._places:
            self._places[value] = [self._entering(value)]
        for place in self._places[value]:
            if place.layout.same(layout):
                return Place(place.memory, place.offset, layout)
        self._places[value].append(self._copied(value, layout, call))
        return self._places[value][-1]

    def _entering(self, value: Value) -> Place:
        layout, size = Layout.dense(value.shape), value.size * value.dtype.itemsize
        if value in self._trace.known:
            block = allocate(size)
            window(block, 0, value.dtype, layout)[...] = self._trace.known[value]
            return Place(block, 0, layout)
        assert value in self._trace.entries, f"no kernel writes {value}"
        self._buffers.append(Buffer(size, first=-1, last=-1))
        self._inputs[value] = self._buffers[-1]
        return Place(self._buffers[-1], 0, layout)

    def _copied(self, value: Value, layout: Layout, call: Call) -> Place:
        copy = Value(value.dtype, value.shape, None, value.varying)
        source, destination = Read(value, self.layout(value)), Write(copy, layout)
        if source.layout.span == 1:
            self._add_kernel(splat(source, destination), call)
        else:
            self._add_kernel(ops.copy(source, destination, self._target), call)
        return self._places[copy][0]

    def _exported(self, value: Value) -> tuple[Buffer, Place]:
        layout, call = Layout.dense(value.shape), self._makers[value]
        place = self._place(value, layout, call)
        if not isinstance(place.memory, Buffer):
            place = self._copied(value, layout, call)
        assert isinstance(place.memory, Buffer)
        return place.memory, place

    def _written(self, write: Write, reads: Mapping[Read, Place], call: Call) -> Place:
        width = write.value.dtype.itemsize
        over = []
        for read, place in reads.items():
            if read.value not in write.over or not isinstance(place.memory, Buffer):
                continue
            alone = sum(other.memory is place.memory for other in reads.values()) == 1
            fits = place.layout.same(write.layout) and read.value.dtype.itemsize == width
            # A plan's input may be the caller's own array.
            if alone and fits and place.offset == 0 and place.memory.first >= 0:
                over.append(place.memory)
        now = len(self._launches)
        self._buffers.append(Buffer(write.layout.span * width, now, now, tuple(over)))
        self._places[write.value] = [Place(self._buffers[-1], 0, write.layout)]
        self._makers[write.value] = call
        return self._places[write.value][0]

    def _arguments(self) -> tuple[list[tuple[int, int]], Sequence[Place | int]]:
        upcoming: list[dict[str, Place | int]] = []
        weights: dict[str, Place | int] = {"address": 0, "bytes": 0}
        for launch in reversed(self._launches):
            upcoming.append(weights)
            if launch.weights is not None:
                weights = {"address": _whole(launch.weights), "bytes": launch.weights.size}
        rows = []
        slots: list[Place | int] = []
        for launch, weights in zip(self._launches, reversed(upcoming), strict=True):
            rows.append((len(slots), launch.tasks))
            slots += (weights[a.part] if isinstance(a, Upcoming) else a for a in launch.arguments)
        return rows, slots


def _number(slot: Place | int) -> int:
    if not isinstance(slot, Place):
        return slot
    return slot.offset + (slot.memory.offset if isinstance(slot.memory, Buffer) else 0)


def _whole(block: Array) -> Place:
    return Place(block, 0, Layout((), ()))


def _step(call: Call, tally: _Tally) -> CountedDispatch:
    dispatch = Dispatch(call.name, "native", tuple(tally.kinds))
    counts = tally.ops[True], tally.ops[False]
    return CountedDispatch(dispatch, *counts, tuple(tally.kernels), tuple(tally.bodies))
