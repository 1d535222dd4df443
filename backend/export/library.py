"""The functions of `model.h`, in LLVM IR, around the machine and the team that sessions use.

A handle has a list of idle workspaces. A workspace is a set of registers, which hold the addresses
of its blocks, after a word that links it to the next.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from rewrite.backend.codegen.types import BOOL, I8, I32, I64, PTR, U64
from rewrite.backend.codegen.values import Value
from rewrite.backend.export.calls import Port, Program, Stop, shown
from rewrite.backend.export.cpu_check import define_cpu_check
from rewrite.backend.export.interface import (
    CAPACITY,
    DATA,
    MAX_THREADS,
    NAME,
    OWNED,
    RANK,
    SHAPE,
    TYPE,
    Status,
)
from rewrite.backend.export.routines import Routines
from rewrite.backend.export.weights import IDENTITY_BYTES, MAGIC, WeightsFile
from rewrite.backend.kernel import ALIGNMENT, SLACK
from rewrite.backend.runtime.machine import ENTROPY, THREADS_USED
from rewrite.backend.runtime.memory import HUGE_PAGE
from rewrite.backend.runtime.workspace import HEADROOM, MAX_BYTES
from rewrite.backend.sizes import round_up
from rewrite.backend.target import Target

_MAPPING, _TEAM, _THREADS, _IDLE, _MUTEX = range(5)  # the words of a handle
_HANDLE_BYTES = 8 * _MUTEX + 128
_EMPTY = -1  # the capacity of a block without memory, so that an empty tensor gets some too
_LINK = -1  # in a workspace

# Linux's, the same on both architectures.
_READ_ONLY = 0o2000000 | 0o4000  # O_CLOEXEC | O_NONBLOCK, so that a pipe does not hang
_SEEK_END, _PROT_READ, _MAP_PRIVATE, _MAP_POPULATE, _MADV_HUGEPAGE = 2, 1, 2, 0x8000, 14

_OVERFLOW = Stop(Status.MEMORY, "out of memory: the products of these sizes overflow 64 bits")
_SCRAMBLE = 0x5851F42D4C957F2D


class Symbols(NamedTuple):
    """What the library calls."""

    machine: str
    hire: str
    dismiss: str


class _Slot(NamedTuple):
    """A port, as a loop over a call's tensors sees it."""

    tensor: Value
    name: Value
    size: Value  # bytes
    block: Value
    address: Value  # a register's number
    itemsize: Value


def library(
    program: Program,
    weights: WeightsFile,
    symbols: Symbols,
    prefix: str,
    target: Target,
    features: Collection[str],
) -> str:
    b = Routines()
    define_cpu_check(b, target.triple, features)
    return _Library(b, program, weights, symbols, prefix).module(target.isa)


class _Library:
    def __init__(
        self, b: Routines, program: Program, weights: WeightsFile, symbols: Symbols, prefix: str
    ) -> None:
        self._b, self._program, self._weights = b, program, weights
        self._symbols, self._prefix, self._words = symbols, prefix, SHAPE + program.max_rank
        self._blocks = b.table(program.blocks)
        self._inputs, self._outputs = self._ports(program.inputs), self._ports(program.outputs)

    def module(self, isa: str) -> str:
        self._define_queries()
        self._define_map()
        self._define_close()
        self._define_open(isa)
        self._define_reserve()
        self._define_execute()
        self._define_take()
        self._define_receive()
        self._define_deliver()
        self._define_calls()
        return self._b.module()

    def _ports(self, ports: Sequence[Port]) -> tuple[Value, int]:
        b = self._b
        rows = (
            (b.text(shown(port.name)), port.size, port.block, port.address, port.type.bitwidth // 8)
            for port in ports
        )
        return b.record([word for row in rows for word in row]), len(ports)

    @contextmanager
    def _each(self, ports: tuple[Value, int], tensors: Value, registers: Value) -> Iterator[_Slot]:
        b, (table, count) = self._b, ports
        with b.loop(0, count) as loop:
            row = b.part(table, loop.index * 5)
            size, block, address, itemsize = (b.word(row, at) for at in range(1, 5))
            yield _Slot(
                b.part(tensors, loop.index * self._words),
                b.pointer(row),
                b.word(registers, size),
                b.part(registers, block),
                address,
                itemsize,
            )

    def _is_ours(self, tensor: Value) -> Value:
        b, data = self._b, self._b.pointer(tensor, DATA)
        return b.differs(data, 0) & b.equals(data, b.pointer(tensor, OWNED))

    def _define_queries(self) -> None:
        b, program = self._b, self._program
        for kind, ports in (("input", program.inputs), ("output", program.outputs)):
            words: list[Value | int] = []
            for port in ports:
                padding = [0] * (program.max_rank - len(port.shape))
                words += b.text(port.name), 0, 0, 0, port.type.value, len(port.shape)
                words += *port.shape, *padding
            with b.routine(f"{self._prefix}_{kind}", PTR, I32, public=True) as (index,):
                b.give_if((index < 0) | (index >= len(ports)))
                b.give(b.part(b.record(words), b.convert(index, I64) * self._words))
        with b.routine(f"{self._prefix}_release", None, PTR, public=True) as (tensor,):
            b.give_if(b.equals(tensor, 0))
            with b.when(self._is_ours(tensor)):
                b.do("free", b.pointer(tensor, DATA))
                for word in (DATA, CAPACITY, OWNED):
                    b.put(tensor, word, 0)

    def _define_map(self) -> None:
        b, weights = self._b, self._weights
        with b.routine("map_weights", I32, I32, PTR, PTR, PTR) as (file, path, place, message):

            def differs_at(offset: int, wanted: bytes) -> Value:
                found = b.stack(len(wanted))
                b.memset(found, 0, len(wanted))
                count = b.c("pread", I64, file, found, len(wanted), offset)
                b.refuse_if(count < 0, Status.FILE, message, "%s: cannot read: %m", path)
                return b.differs(b.c("memcmp", I32, found, b.data(wanted), len(wanted)), 0)

            def refuse_if(condition: Value, why: str, *numbers: Value | int) -> None:
                b.refuse_if(condition, Status.WEIGHTS, message, f"%s: {why}", path, *numbers)

            refuse_if(differs_at(0, MAGIC), "it is not a file of compiled weights")
            size = b.c("lseek", I64, file, 0, b.int32(_SEEK_END))
            other = differs_at(0, weights.start) & (size >= len(weights.start))
            refuse_if(other, "these weights belong to another object")
            refuse_if(
                size < weights.size, "it is cut short: %lld bytes of %lld", size, weights.size
            )
            damaged = differs_at(weights.size - IDENTITY_BYTES, weights.identity)
            refuse_if(damaged | (size > weights.size), "it is damaged")
            how = b.int32(_PROT_READ), b.int32(_MAP_PRIVATE | _MAP_POPULATE)
            mapping = b.c("mmap", PTR, b.null, weights.size, *how, file, 0)
            failed = b.equals(b.number(mapping), -1)
            b.refuse_if(failed, Status.MEMORY, message, "%s: cannot map: %m", path)
            b.put(place, 0, mapping)

    def _define_open(self, isa: str) -> None:
        b, name = self._b, f"{self._prefix}_open"
        with b.routine(name, I32, PTR, I32, PTR, PTR, public=True) as arguments:
            path, threads, result, message = arguments
            self._begin(message)
            with b.when(b.differs(result, 0)):
                b.put(result, 0, 0)
            missing = b.equals(path, 0) | b.equals(result, 0)
            b.refuse_if(missing, Status.ARGUMENT, message, "the path or the handle is NULL")
            text = f"threads must be from 1 to {MAX_THREADS}, not %d"
            b.refuse_if(
                (threads < 1) | (threads > MAX_THREADS), Status.ARGUMENT, message, text, threads
            )
            lacking = b.c("lacking_feature", PTR)
            text = "this CPU cannot run code for %s: it lacks %s"
            b.refuse_if(b.differs(lacking, 0), Status.CPU, message, text, b.text(isa), lacking)

            b.declarations["open"] = "declare i32 @open(ptr, i32, ...)"
            file = b.emit(I32, f"call i32 (ptr, i32, ...) @open({path}, i32 {_READ_ONLY})")
            b.refuse_if(file < 0, Status.FILE, message, "%s: cannot read: %m", path)
            status = b.c("map_weights", I32, file, path, place := b.stack(8), message)
            b.c("close", I32, file)
            b.pass_on(status)

            handle = b.c("calloc", PTR, 1, _HANDLE_BYTES)
            with b.when(b.equals(handle, 0)):
                b.c("munmap", I32, b.pointer(place), self._weights.size)
            b.refuse_if(b.equals(handle, 0), Status.MEMORY, message, "out of memory")
            b.put(handle, _MAPPING, b.pointer(place))
            b.put(handle, _THREADS, count := b.convert(threads, I64))
            b.c("pthread_mutex_init", I32, b.part(handle, _MUTEX), b.null)
            with b.when(threads > 1):
                b.put(handle, _TEAM, team := b.c(self._symbols.hire, PTR, count))
                with b.when(b.equals(team, 0)):
                    b.do(f"{self._prefix}_close", handle)
                text = "cannot start %d threads"
                b.refuse_if(b.equals(team, 0), Status.MEMORY, message, text, threads)
            b.put(result, 0, handle)

    def _begin(self, message: Value) -> None:
        with self._b.when(self._b.differs(message, 0)):
            self._b.store(self._b.const(I8, 0), message)

    def _define_close(self) -> None:
        b = self._b
        with b.routine(f"{self._prefix}_close", None, PTR, public=True) as (handle,):
            b.give_if(b.equals(handle, 0))
            with b.when(b.differs(team := b.pointer(handle, _TEAM), 0)):
                b.do(self._symbols.dismiss, team)
            b.c("munmap", I32, b.pointer(handle, _MAPPING), self._weights.size)
            b.c("pthread_mutex_destroy", I32, b.part(handle, _MUTEX))
            first = b.pointer(handle, _IDLE)
            b.do("free", handle)
            with b.forever(first) as loop:
                (registers,) = loop.carried
                b.give_if(b.equals(registers, 0))
                with b.loop(0, len(self._program.blocks)) as blocks:
                    b.do("free", b.pointer(registers, b.word(self._blocks, blocks.index)))
                loop.carried = [b.pointer(registers, _LINK)]
                b.do("free", b.part(registers, _LINK))

    def _define_reserve(self) -> None:
        """Whether a block now has so many bytes. What it held is lost."""
        b = self._b
        with b.routine("reserve", BOOL, PTR, I64) as (block, size):
            b.give_if(b.word(block, 1) >= size, True)
            b.give_if(size > MAX_BYTES, False)
            old, place = b.pointer(block), b.stack(8)
            size += b.select(b.equals(old, 0), b.index(0), size // HEADROOM)
            b.do("free", old)
            b.put(block, 0, 0)
            b.put(block, 1, _EMPTY)
            large = size >= HUGE_PAGE // 2
            unit = b.select(large, b.index(HUGE_PAGE), b.index(ALIGNMENT))
            total = round_up(size + SLACK, unit)
            b.give_if(b.differs(b.c("posix_memalign", I32, place, unit, total), 0), False)
            with b.when(large):
                b.c("madvise", I32, b.pointer(place), total, b.int32(_MADV_HUGEPAGE))
            b.put(block, 0, b.pointer(place))
            b.put(block, 1, total - SLACK)
            b.give(True)

    def _define_execute(self) -> None:
        """Run the machine from a position to the next pause."""
        b, program = self._b, self._program
        with b.routine("copy_an_output", I32, PTR, I64, I64, PTR) as (slots, *_):
            b.memcpy(b.pointer(slots), b.pointer(slots, 1), b.word(slots, 2))
        for name in program.executable.kernels:
            b.declarations[name] = f"declare i32 @{name}(ptr, i64, i64, ptr)"
        kernels = b.record(list(map(b.symbol, [*program.executable.kernels, "copy_an_output"])))
        tables = b.table(program.instructions), b.table(program.arguments), kernels
        positions, stops, formats, most = _stop_tables(program)
        with (
            b.routine("execute", I32, PTR, PTR, I64, PTR) as (team, registers, start, message),
            b.forever(start) as loop,
        ):
            (at,) = loop.carried
            answer = b.c(self._symbols.machine, I64, *tables, registers, at, team, b.null)
            at, fault = answer & 0xFFFFFFFF, b.maximum((answer >> 32) - 1, 0)
            number = b.convert(b.load(I32, b.data(positions), at), I64) + fault
            row = b.part(b.table(stops), number * (3 + most))
            status, format, block = (b.word(row, n) for n in range(3))
            b.give_if(b.equals(status, Status.OK))
            numbers = [b.word(registers, b.word(row, 3 + n)) for n in range(most)]
            (grown,) = b.choose(
                b.differs(block, 0),
                lambda: [b.c("reserve", BOOL, b.part(registers, block), numbers[0])],
                lambda: [b.const(BOOL, False)],
            )
            with b.when(~grown):
                b.report(message, b.offset(b.data(formats), format), numbers)
                b.give(b.convert(status, I32))
            loop.carried = [at]

    @contextmanager
    def _locked(self, handle: Value) -> Iterator[None]:
        self._b.c("pthread_mutex_lock", I32, mutex := self._b.part(handle, _MUTEX))
        yield
        self._b.c("pthread_mutex_unlock", I32, mutex)

    def _define_take(self) -> None:
        """A workspace that nobody else has, or null."""
        b, program = self._b, self._program
        fresh = program.registers.copy()
        fresh[np.add(program.blocks, 1)] = _EMPTY
        with b.routine("take_workspace", PTR, PTR) as (handle,):
            with self._locked(handle):
                idle = b.pointer(handle, _IDLE)
                with b.when(b.differs(idle, 0)):
                    b.put(handle, _IDLE, b.pointer(idle, _LINK))
            b.give_if(b.differs(idle, 0), idle)
            memory = b.c("malloc", PTR, 8 + fresh.nbytes)
            b.give_if(b.equals(memory, 0))
            registers = b.part(memory, -_LINK)
            b.memcpy(registers, b.table(fresh), fresh.nbytes)
            b.put(registers, THREADS_USED, b.word(handle, _THREADS))
            for register, offset in zip(program.weights, self._weights.offsets, strict=True):
                b.put(registers, register, b.offset(b.pointer(handle, _MAPPING), offset))
            b.give(registers)

    def _define_receive(self) -> None:
        """Kernels read an input where it lies if it has slack, and no output will overwrite it."""
        b, program = self._b, self._program
        with (
            b.routine("is_in_an_output", BOOL, PTR, PTR) as (data, outputs),
            b.loop(0, len(program.outputs)) as loop,
        ):
            tensor = b.part(outputs, loop.index * self._words)
            into = b.bitcast(b.number(data) - b.word(tensor, OWNED), U64)
            b.give_if(self._is_ours(tensor) & (into < b.load(U64, tensor, CAPACITY)), True)
        with b.routine("receive", I32, PTR, PTR, PTR, PTR) as (registers, inputs, outputs, message):
            with self._each(self._inputs, inputs, registers) as slot:
                data = b.pointer(slot.tensor, DATA)
                room = self._checked_capacity("input", slot, message)
                b.put(registers, slot.address, data)
                crooked = b.differs(b.number(data) & slot.itemsize - 1, 0)
                shared = b.c("is_in_an_output", BOOL, data, outputs)
                with b.when((room - slot.size < SLACK) | crooked | shared):
                    lacking = ~b.c("reserve", BOOL, slot.block, slot.size)
                    text = "out of memory: a copy of input '%s' needs %lld bytes"
                    b.refuse_if(lacking, Status.MEMORY, message, text, slot.name, slot.size)
                    with b.when(slot.size > 0):
                        b.memcpy(b.pointer(slot.block), data, slot.size)
                    b.put(registers, slot.address, b.pointer(slot.block))
            with (
                self._each(self._outputs, outputs, registers) as slot,
                b.when(self._is_ours(slot.tensor)),
            ):
                b.do("free", b.pointer(slot.block))
                b.put(slot.block, 0, b.pointer(slot.tensor, DATA))
                b.put(slot.block, 1, b.word(slot.tensor, CAPACITY) - SLACK)

    def _checked_capacity(self, kind: str, slot: _Slot, message: Value) -> Value:
        b = self._b
        stated = b.bitcast(b.minimum(b.load(U64, slot.tensor, CAPACITY), 2**63 - 1), I64)
        room = b.select(b.equals(b.pointer(slot.tensor, DATA), 0), b.index(0), stated)
        text = f"{kind} '%s' has %lld bytes, but its buffer has a capacity of %lld"
        b.refuse_if(room < slot.size, Status.CAPACITY, message, text, slot.name, slot.size, room)
        return room

    def _define_deliver(self) -> None:
        """What an output has lent goes back to it, whatever the `status` of the run."""
        b = self._b
        with b.routine("deliver", I32, PTR, PTR, I32, PTR) as (registers, outputs, status, message):
            fine = b.equals(status, Status.OK)
            with self._each(self._outputs, outputs, registers) as slot:
                unset = b.equals(b.pointer(slot.tensor, DATA), 0)
                with b.when(self._is_ours(slot.tensor) | (unset & fine)):
                    memory = b.pointer(slot.block)
                    room = b.select(b.equals(memory, 0), b.index(0), b.word(slot.block, 1) + SLACK)
                    for word, value in ((DATA, memory), (OWNED, memory), (CAPACITY, room)):
                        b.put(slot.tensor, word, value)
                    b.put(slot.block, 0, 0)
                    b.put(slot.block, 1, _EMPTY)
            b.pass_on(status)
            with (
                self._each(self._outputs, outputs, registers) as slot,
                b.when(~self._is_ours(slot.tensor)),
            ):
                self._checked_capacity("output", slot, message)
                b.memcpy(b.pointer(slot.tensor, DATA), b.pointer(slot.block), slot.size)

    def _define_calls(self) -> None:
        b, program = self._b, self._program
        types = PTR, PTR, PTR, PTR, PTR
        with b.routine("answer_shapes", I32, *types) as (_, registers, _, _, message):
            b.give(b.c("execute", I32, b.null, registers, program.measure, message))
        with b.routine("answer_run", I32, *types) as (handle, registers, inputs, outputs, message):
            b.pass_on(b.c("receive", I32, registers, inputs, outputs, message))
            if program.executable.is_random:
                b.c("clock_gettime", I32, b.int32(0), now := b.stack(16))
                mixed = b.word(registers, ENTROPY) ^ b.number(registers)
                for word in range(2):
                    mixed = (mixed + b.word(now, word)) * _SCRAMBLE
                b.put(registers, ENTROPY, mixed & (1 << 62) - 1)
            status = b.c("execute", I32, b.pointer(handle, _TEAM), registers, 0, message)
            b.give(b.c("deliver", I32, registers, outputs, status, message))
        for name in ("shapes", "run"):
            with b.routine(f"{self._prefix}_{name}", I32, *types[1:], public=True) as arguments:
                self._call(f"answer_{name}", *arguments)

    def _call(
        self, answer: str, handle: Value, inputs: Value, outputs: Value, message: Value
    ) -> None:
        b, program = self._b, self._program
        self._begin(message)
        missing = b.equals(handle, 0) | b.equals(outputs, 0)
        missing = missing | b.equals(inputs, 0) if program.inputs else missing
        text = "the handle, the inputs or the outputs are NULL"
        b.refuse_if(missing, Status.ARGUMENT, message, text)
        registers = b.c("take_workspace", PTR, handle)
        b.refuse_if(b.equals(registers, 0), Status.MEMORY, message, "out of memory")
        b.put(registers, program.given, inputs)
        b.put(registers, program.wanted, outputs)
        admitted = b.c("execute", I32, b.null, registers, program.admit, message)

        def go_on() -> list[Value]:
            with b.loop(0, len(program.outputs)) as loop:
                declared = b.c(f"{self._prefix}_output", PTR, b.convert(b.index(loop.index), I32))
                for word in (NAME, TYPE, RANK):
                    b.put(outputs, loop.index * self._words + word, b.word(declared, word))
            return [b.c(answer, I32, handle, registers, inputs, outputs, message)]

        (status,) = b.choose(b.equals(admitted, Status.OK), go_on, lambda: [admitted])
        with self._locked(handle):
            b.put(registers, _LINK, b.pointer(handle, _IDLE))
            b.put(handle, _IDLE, registers)
        b.give(status)


def _stop_tables(program: Program) -> tuple[bytes, list[list[int]], bytes, int]:
    """For each position a row; the rows; the formats that they point into; the most registers."""
    groups = dict.fromkeys([(_OVERFLOW,), *program.stops.values()], 0)
    most = max(1, *(len(stop.registers) for group in groups for stop in group))
    rows: list[list[int]] = []
    formats = bytearray()
    for group in groups:
        groups[group] = len(rows)
        for stop in group:
            padding = [0] * (most - len(stop.registers))
            rows.append([stop.status, len(formats), stop.block, *stop.registers, *padding])
            formats += stop.format.encode() + b"\0"
    positions = np.zeros(len(program.instructions), "<i4")
    positions[list(program.stops)] = [groups[group] for group in program.stops.values()]
    return positions.tobytes(), rows, bytes(formats), most
