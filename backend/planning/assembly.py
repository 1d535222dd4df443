"""From a schedule to an executable: packs the constants, compiles the kernels, writes the code."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rewrite.backend import jit
from rewrite.backend.body import Array, Body
from rewrite.backend.kernel import SLACK, Entropy, Kernel, Packed, Param, Upcoming
from rewrite.backend.layout import Layout
from rewrite.backend.planning.arena import Buffer, assign_offsets, output_chain
from rewrite.backend.planning.code import Code
from rewrite.backend.planning.constants import Constants
from rewrite.backend.planning.operations import Site
from rewrite.backend.planning.schedule import (
    Arrival,
    Departure,
    Event,
    HostRun,
    Launch,
    Load,
    Place,
    Schedule,
    Store,
)
from rewrite.backend.runtime.executable import (
    Executable,
    Guard,
    HostPart,
    Inlet,
    KernelCall,
    Need,
    Outlet,
)
from rewrite.backend.runtime.machine import (
    ARGUMENTS,
    ENTROPY,
    SCRATCH,
    SCRATCH_STEP,
    THREADS_USED,
    ZERO,
    Opcode,
)
from rewrite.backend.runtime.memory import aligned
from rewrite.backend.runtime.signature import Signature
from rewrite.backend.sizes import greatest, is_fixed, round_up, typical
from rewrite.engine.graph.symbols import Size, Symbol, nonnegative, unknowns
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import entry_of

_SPREAD = 0x1E3779B97F4A7C15  # odd, and with no pattern in its bits


class Inspection(NamedTuple):
    """By dispatch. They keep the unpacked weights alive."""

    kernels: dict[int, list[Kernel]]
    bodies: dict[int, list[Body]]


def assemble(
    schedule: Schedule,
    signature: Signature,
    inspection: Inspection | None = None,
    compilation: jit.Compilation | None = None,
) -> Executable:
    """It uses up the schedule, and takes the weights out of its model."""
    compilation = compilation or jit.Compilation(schedule.target)
    return _Assembly(schedule, inspection).executable(signature, compilation)


class _Assembly:
    def __init__(self, schedule: Schedule, inspection: Inspection | None) -> None:
        self._schedule, self._inspection, self._code = schedule, inspection, Code()
        self._made = Executable()
        self._guards = schedule.trace.sizes.all_guards()
        self._bases: dict[Buffer, int] = {}  # the register that holds its block's address
        self._blocks: dict[Buffer, int] = {}
        self._slabs: defaultdict[int, int] = defaultdict(self._code.fresh)
        self._arguments: list[int] = []
        self._kernels: dict[str, int] = {}
        self._dispatches: dict[Site, int] = {}  # the latest of each
        self._waiting: list[tuple[Upcoming, int]] = []  # for the next weights, in `_arguments`
        self._held: dict[str, int] = {}  # what the host has made, and the last event that needs it
        self._unbound: list[tuple[Size, int, str]] = []  # sizes of tensors that have arrived
        self._new_block()  # the scratch memory

    def executable(self, signature: Signature, compilation: jit.Compilation) -> Executable:
        schedule, made, code = self._schedule, self._made, self._code
        events: list[Any] = schedule.events
        with compilation:
            launches = (event for event in events if isinstance(event, Launch))
            names = [compilation.add(launch.kernel) for launch in launches][::-1]
            hosts = {event: event.model.build() for event in events if isinstance(event, HostRun)}
            sources = {
                v: None
                for e in events
                if isinstance(e, Launch)
                for p in _packed(e)
                for v in p.sources
            }
            self._constants = Constants(
                sum(aligned(typical(v.size) * v.dtype.itemsize) for v in sources)
            )
            del sources
            self._note_needs(events)
            self._release(schedule)
            made.inputs = list(map(self._inlet, schedule.inputs))
            self._bind_all()
            starts = [0, *(at + 1 for at, event in enumerate(events) if _tells_sizes(event))]
            for start, end in pairwise([*starts, len(events)]):
                self._begin(start, end)
                for at in range(start, end):
                    event, events[at] = events[at], None
                    match event:
                        case Launch():
                            self._launch(event, names.pop())
                        case Store():
                            for n, size in enumerate(event.sizes):
                                code.emit(
                                    Opcode.STORE, n, self._address(event.place), code.size(size)
                                )
                        case Load():
                            self._load(event)
                        case HostRun():
                            self._host(event, at, *hosts.pop(event))
            made.outputs = list(map(self._outlet, schedule.outputs))
            code.emit(Opcode.PAUSE, 0)
            made.objects = compilation.objects(self._kernels)
        made.kernels, made.weights = list(self._kernels), self._constants.slabs()
        made.slabs = [self._slabs[number] for number in range(len(made.weights))]
        made.instructions = np.array(code.instructions, np.int64)
        made.arguments = np.array(self._arguments, np.int64)
        made.registers = np.array(code.registers + [0] * self._most_arguments, np.int64)
        made.registers[ARGUMENTS] = len(code.registers)
        made.constant_outputs, made.signature = schedule.constant_outputs, signature
        return made

    def _note_needs(self, events: Sequence[Event]) -> None:
        launches = [event for event in events if isinstance(event, Launch)]
        self._most_arguments = max((len(each.arguments) for each in launches), default=0)
        outputs = self._schedule.operations.outputs
        self._made.quantizes = any(
            Trait.QUANTIZES in entry_of(each.op).traits
            or Trait.DEQUANTIZES in entry_of(each.op).traits
            for each in self._schedule.operations.listed
        )
        for at, event in enumerate(events):
            if isinstance(event, HostRun):
                self._held |= {
                    slot.name: at for slot in (*event.model.inputs, *event.model.outputs)
                }
        for event in (each for each in events if isinstance(each, HostRun)):
            for slot, _, buffer in event.results:
                self._held[slot.name] = max(self._held[slot.name], buffer.last)
        for name in (*outputs, *self._schedule.operations.inputs):
            self._held.pop(name, None)

    def _release(self, schedule: Schedule) -> None:
        """From here on only the launches hold the weights, and each lets go of its own."""
        if self._inspection is not None:
            self._bodies = dict(schedule.bodies)
        schedule.operations.forget_weights()
        schedule.forget_values()

    def _new_block(self) -> int:
        self._made.blocks.append(self._code.fresh(2))
        return len(self._made.blocks) - 1

    def _need(self, block: int, size: int) -> None:
        capacity = self._made.blocks[block] + 1
        self._made.needs[self._code.emit(Opcode.CHECK, 0, capacity, size)] = Need(block, size)

    def _begin(self, start: int, end: int) -> None:
        """New sizes are known: check them, and make room for what is written before the next."""
        code, schedule = self._code, self._schedule
        for size in [size for size in self._guards if code.can_tell(size)]:
            self._guard(size, code.size(size), ZERO, self._guards.pop(size))
        buffers = [buffer for buffer in schedule.buffers if start <= buffer.first < end]
        outer = [output_chain(buffer, start) for buffer in buffers if buffer.outside]
        placed = {buffer for chain in outer for buffer in chain}
        inner = [buffer for buffer in buffers if buffer not in placed]
        shares = [(inner, assign_offsets(inner))] if inner else []
        for members, size in [*shares, *((chain, chain[0].size) for chain in outer)]:
            self._need(block := self._new_block(), code.size(size))
            self._blocks |= dict.fromkeys(members, block)
            self._bases |= dict.fromkeys(members, self._made.blocks[block])
        sizes = {
            event.kernel.scratch
            for event in schedule.events[start:end]
            if isinstance(event, Launch)
        }
        fixed = max((size for size in sizes if isinstance(size, int)), default=0)
        varying = sorted((size for size in sizes if not isinstance(size, int)), key=str)
        if fixed or varying:
            step = code.size(round_up(reduce(greatest, varying, fixed) + SLACK, 4096))
            self._need(0, code.apply(Opcode.MULTIPLY, step, THREADS_USED))
            code.emit(Opcode.ADD, SCRATCH_STEP, step)
            code.emit(Opcode.ADD, SCRATCH, self._made.blocks[0])

    def _guard(self, size: Size, a: int, b: int, place: str) -> None:
        sizes = {atom.text: self._code.named[atom] for atom in sorted(unknowns(size))}
        self._made.guards[self._code.emit(Opcode.CHECK, 0, a, b)] = Guard(place, sizes)

    def _bind(self, size: Size, register: int, place: str) -> None:
        """The register holds this size: that defines it, or must be checked."""
        code = self._code
        if isinstance(size, Symbol) and size.name and not code.can_tell(size):
            code.named |= dict.fromkeys(unknowns(size), register)
        else:
            self._guard(size, register, code.size(size), place)
            self._guard(size, code.size(size), register, place)

    def _inlet(self, arrival: Arrival) -> Inlet:
        slot, shape, buffer = arrival
        self._bases[buffer] = first = self._code.fresh(1 + len(shape or ()))
        self._unbound += [
            (size, first + 1 + axis, f"'{slot.name}'") for axis, size in enumerate(shape or ())
        ]
        assert slot.dtype is not None
        return Inlet(
            slot.name,
            slot.dtype.numpy().name,
            None if shape is None else len(shape),
            first,
            buffer.last >= 0,
        )

    def _outlet(self, departure: Departure) -> Outlet:
        slot, place = departure
        assert slot.dtype is not None and isinstance(place.memory, Buffer)
        sizes = list(map(self._code.size, place.layout.shape))
        offset = self._code.size(place.offset + place.memory.offset)
        return Outlet(slot.name, slot.dtype.numpy().name, self._blocks[place.memory], offset, sizes)

    def _pointer(self, place: Place) -> tuple[int, int]:
        """A register, and a number to add to it."""
        if isinstance(place.memory, Buffer):
            base, offset = self._bases[place.memory], place.offset + place.memory.offset
        else:
            block = self._constants.block(place.memory)
            base, offset = self._slabs[block.slab], place.offset + block.offset
        register, number = self._code.split(offset)
        return self._code.apply(Opcode.ADD, base, register), number

    def _address(self, place: Place) -> int:
        register, number = self._pointer(place)
        return self._code.apply(Opcode.ADD, register, self._code.size(number))

    def _load(self, event: Load) -> None:
        for at, size in event.sizes.items():
            self._code.emit(
                Opcode.LOAD, register := self._code.fresh(), self._address(event.place), at
            )
            self._bind(size, register, "")
            if nonnegative(size):
                self._guard(size, register, ZERO, "")

    def _dispatch(self, site: Site, device: str) -> int:
        dispatches = self._made.dispatches
        if site not in self._dispatches or dispatches[self._dispatches[site]][1] != device:
            self._dispatches[site] = len(dispatches)
            dispatches.append((site.name, device))
        return self._dispatches[site]

    def _launch(self, launch: Launch, name: str) -> None:
        code, kernel, table = self._code, launch.kernel, self._arguments
        blocks = [self._constants.block(arg) for arg in launch.arguments if isinstance(arg, Packed)]
        if blocks:
            largest = max(blocks, key=lambda block: block.size)
            for upcoming, at in self._waiting:
                table[at : at + 2] = (
                    (self._slabs[largest.slab], largest.offset)
                    if upcoming.part == "address"
                    else (ZERO, largest.size)
                )
            self._waiting.clear()
        start = len(table)
        table.append(len(launch.arguments))
        for arg in launch.arguments:
            match arg:
                case Place():
                    table += self._pointer(arg)
                case Packed():
                    table += self._pointer(Place(arg, 0, Layout((), ())))
                case Param():
                    table += code.split(arg.value)
                case Entropy():
                    table += ENTROPY, start * _SPREAD % (1 << 62)
                    self._made.is_random = True
                case Upcoming():
                    self._waiting.append((arg, len(table)))
                    table += ZERO, 0
        tasks, ops = code.size(kernel.tasks), code.size(kernel.ops)
        at = code.emit(
            Opcode.LAUNCH, self._kernels.setdefault(name, len(self._kernels)), tasks, start
        )
        dispatch = self._dispatch(launch.site, "native")
        self._made.calls[at] = KernelCall(
            dispatch,
            kernel.name,
            tasks,
            ops,
            kernel.integer,
            kernel.faults,
            sum(b.size for b in blocks),
        )
        if self._inspection is not None:
            self._inspection.kernels.setdefault(dispatch, []).append(kernel)
            self._inspection.bodies[dispatch] = self._bodies.get(launch.site, [])

    def _host(self, event: HostRun, at: int, model: bytes, fed: dict[str, Array]) -> None:
        given, own = list(map(self._outlet, event.given)), event.model
        done = [name for name, last in self._held.items() if last < at]
        self._held = {name: last for name, last in self._held.items() if last >= at}
        stop = self._code.emit(Opcode.PAUSE, 0)
        self._made.hosts[stop] = HostPart(
            np.frombuffer(model, np.uint8),
            fed,
            [slot.name for slot in own.inputs],
            [slot.name for slot in own.outputs],
            given,
            list(map(self._inlet, event.results)),
            done,
            [(each.site.name, each.node.op_type) for each in own.operations],
            [(self._dispatch(each.site, "host"), each.node.op_type) for each in own.shown],
            own.withheld,
        )
        self._bind_all()

    def _bind_all(self) -> None:
        for each in sorted(self._unbound, key=lambda each: getattr(each[0], "name", None) is None):
            self._bind(*each)
        self._unbound.clear()


def _packed(launch: Launch) -> list[Packed]:
    found = (arg.memory if isinstance(arg, Place) else arg for arg in launch.arguments)
    return [each for each in found if isinstance(each, Packed)]


def _tells_sizes(event: Event) -> bool:
    if isinstance(event, HostRun):
        return any(not is_fixed(*each.shape or ()) for each in event.results)
    return isinstance(event, Load)
