"""An executable, with instructions added that read and write the tensors of a call from C.

The machine starts at one of three places. `admit` checks the inputs and puts their sizes into
registers. After that, 0 runs the model, and `measure` only works out the outputs' shapes.
The kernel after the executable's last takes the arguments of memcpy.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from rewrite.backend.body import Array
from rewrite.backend.export.interface import LEAST_MAX_RANK, RANK, SHAPE, TYPE, Status
from rewrite.backend.planning.code import Code
from rewrite.backend.runtime.executable import Executable, Inlet
from rewrite.backend.runtime.machine import ARGUMENTS, ZERO, Opcode
from rewrite.backend.runtime.signature import Parameter

_MOST_SHOWN = 150  # characters of a name
_MOST_SIZES = 6  # in a message


class Stop(NamedTuple):
    """What it means that the machine has stopped somewhere."""

    status: Status
    format: str = ""  # for printf, with the contents of the `registers`
    registers: tuple[int, ...] = ()
    block: int = ZERO  # if not, grow the block in this register to the first of them, and go on


class Port(NamedTuple):
    """An input or an output."""

    name: str
    type: ir.DataType
    shape: list[int]  # -1 for a size that varies
    size: int  # the register with its bytes
    block: int  # an output's memory, or that for a copy of an input
    address: int = ZERO  # the register in which kernels look for an input

    @property
    def type_and_shape(self) -> str:
        sizes = ", ".join("?" if size < 0 else str(size) for size in self.shape)
        return f"{self.type.numpy().name}[{sizes}]"


@dataclass
class Program:
    executable: Executable
    instructions: Array
    arguments: Array
    registers: Array
    weights: dict[int, Array]  # by the register for their address
    blocks: list[int]
    stops: dict[int, tuple[Stop, ...]]  # by position; a launch has one for each fault
    inputs: list[Port]
    outputs: list[Port]
    max_rank: int
    admit: int
    measure: int
    given: int  # registers for the addresses of the caller's two arrays of tensors
    wanted: int


def shown(name: str) -> str:
    """A name for a message, which cannot drive a terminal."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name[:_MOST_SHOWN])
    return text + "..." * (len(name) > _MOST_SHOWN)


def _literal(name: str) -> str:
    return shown(name).replace("%", "%%")


def program_of(executable: Executable) -> Program:
    """`executable` has no host parts."""
    return _Extension(executable).program()


class _Extension:
    def __init__(self, executable: Executable) -> None:
        self._executable, self._code = executable, Code()
        self._code.registers = executable.registers.tolist()
        self._code.instructions = list(map(tuple, executable.instructions[:-1].tolist()))
        self._arguments: list[int] = executable.arguments.tolist()
        self._weights = dict(zip(executable.slabs, executable.weights, strict=True))
        self._blocks = list(executable.blocks)
        self._inlets = {inlet.name: inlet for inlet in executable.inputs}
        self._given, self._wanted = self._code.fresh(), self._code.fresh()
        self._stops = _stops_of(executable)
        ranks = (
            *(inlet.rank or 0 for inlet in executable.inputs),
            *(len(outlet.sizes) for outlet in executable.outputs),
            *(array.ndim for array in executable.constant_outputs.values()),
        )
        self._max_rank = max(LEAST_MAX_RANK, 0, *ranks)
        self._words = SHAPE + self._max_rank

    def program(self) -> Program:
        code, executable = self._code, self._executable
        planned = list(code.instructions)
        self._varying = {n for opcode, n, _, _ in planned if opcode in _WRITING} | {
            inlet.first + 1 + axis for inlet in executable.inputs for axis in range(inlet.rank or 0)
        }
        self._unclaimed = {outlet.name for outlet in executable.outputs}
        outputs = [self._output(each.name) for each in executable.signature.outputs]
        shapes = [sizes for _, sizes in outputs]
        self._store_shapes(shapes, set())
        admit, named = self._pause(), dict[int | str, tuple[int, str]]()
        parameters = enumerate(executable.signature.inputs.values())
        inputs = [self._input(number, parameter, named) for number, parameter in parameters]
        measure = self._pause()
        self._store_shapes(shapes, self._without_kernels(planned))
        self._pause()
        slots = len(executable.registers) - int(executable.registers[ARGUMENTS])
        code.registers[ARGUMENTS] = code.fresh(max(slots, _COPY_ARGUMENTS))
        return Program(
            executable,
            np.array(code.instructions, np.int64),
            np.array(self._arguments, np.int64),
            np.array(code.registers, np.int64),
            self._weights,
            self._blocks,
            self._stops,
            inputs,
            [port for port, _ in outputs],
            self._max_rank,
            admit,
            measure,
            self._given,
            self._wanted,
        )

    def _pause(self) -> int:
        """Returns where the next part starts."""
        self._stops[self._code.emit(Opcode.PAUSE, 0)] = (Stop(Status.OK),)
        return len(self._code.instructions)

    def _check(self, a: int, b: int, stop: Stop) -> None:
        self._stops[self._code.emit(Opcode.CHECK, 0, a, b)] = (stop,)

    def _check_equal(self, a: int, b: int, stop: Stop) -> None:
        self._check(a, b, stop)
        self._check(b, a, stop)

    def _new_block(self) -> int:
        self._blocks.append(self._code.fresh(2))
        return self._blocks[-1]

    def _bytes(self, dtype: ir.DataType, sizes: list[int]) -> int:
        """Not `Code.apply`, which would reuse a product from a part that has yet to run."""

        def times(a: int, b: int) -> int:
            self._code.emit(Opcode.MULTIPLY, product := self._code.fresh(), a, b)
            return product

        return reduce(times, sizes, self._code.size(dtype.bitwidth // 8))

    def _input(
        self, number: int, parameter: Parameter, named: dict[int | str, tuple[int, str]]
    ) -> Port:
        code, name, declared = self._code, parameter.arg.name, list(parameter.sizes or ())
        inlet, place = self._inlets[name], f"input '{_literal(name)}'"
        dtype, sizes = _type(inlet.dtype), _sizes(inlet)
        load = partial(self._load, number)
        found = load(TYPE, code.fresh())
        text = f"{place} must be {inlet.dtype}, which is type {dtype.value}, not type %lld"
        self._check_equal(found, code.size(dtype.value), Stop(Status.TYPE, text, (found,)))
        words = ("?" if size is None else _literal(str(size)) for size in parameter.arg.shape)
        place_and_shape = f"{place} must have the shape [{', '.join(words)}]"
        found = load(RANK, code.fresh())
        stop = Stop(Status.SHAPE, f"{place_and_shape}, but its rank is %lld", (found,))
        self._check_equal(found, code.size(len(sizes)), stop)
        for axis, size in enumerate(sizes):
            load(SHAPE + axis, size)
        text = f"{place_and_shape}, not [{', '.join(['%lld'] * len(sizes))}]"
        stop = Stop(Status.SHAPE, text, tuple(sizes))
        for size, wanted in zip(sizes, declared, strict=True):
            if isinstance(wanted, int):
                self._check_equal(size, code.size(wanted), stop)
            elif wanted in named:  # the rules have taken sizes of one name to be equal
                settled, where = named[wanted]
                text = f"{place} has {_literal(wanted)} = %lld, but {where} has %lld"
                self._check_equal(size, settled, Stop(Status.SHAPE, text, (size, settled)))
            else:
                named[wanted] = size, place
                self._check(size, ZERO, stop)
        shape = [size if isinstance(size, int) else -1 for size in declared]
        return Port(name, dtype, shape, self._bytes(dtype, sizes), self._new_block(), inlet.first)

    def _load(self, number: int, word: int, register: int) -> int:
        self._code.emit(Opcode.LOAD, register, self._given, number * self._words + word)
        return register

    def _output(self, name: str) -> tuple[Port, list[int]]:
        """With the registers of its sizes. What no kernel makes for it alone is copied."""
        executable, code = self._executable, self._code
        if (array := executable.constant_outputs.get(name)) is not None:
            self._weights[source := code.fresh()] = np.frombuffer(array.tobytes(), np.uint8)
            dtype, sizes = _type(array.dtype.name), list(map(code.size, array.shape))
        elif outlet := next((each for each in executable.outputs if each.name == name), None):
            source = executable.blocks[outlet.block]
            dtype, sizes = _type(outlet.dtype), list(outlet.sizes)
        else:
            inlet = self._inlets[name]
            source, dtype, sizes = inlet.first, _type(inlet.dtype), _sizes(inlet)
        size = self._bytes(dtype, sizes)
        block = source if name in self._unclaimed else self._copy(source, size)
        self._unclaimed.discard(name)
        shape = [-1 if each in self._varying else code.registers[each] for each in sizes]
        return Port(name, dtype, shape, size, block), sizes

    def _copy(self, source: int, size: int) -> int:
        block = self._new_block()
        self._check(block + 1, size, _growing(block, size))
        number, row = len(self._executable.kernels), len(self._arguments)
        self._arguments += _COPY_ARGUMENTS, block, 0, source, 0, size, 0
        self._code.emit(Opcode.LAUNCH, number, self._code.size(1), row)
        return block

    def _without_kernels(self, planned: list[tuple[int, int, int, int]]) -> set[int]:
        """Repeat the arithmetic and the guards. Returns the registers that hang on results."""
        unknown: set[int] = set()
        for at, (opcode, n, a, b) in enumerate(planned):
            if opcode == Opcode.LOAD or (opcode in _WRITING and not unknown.isdisjoint((a, b))):
                unknown.add(n)
            elif opcode in _WRITING:
                self._code.emit(Opcode(opcode), n, a, b)
            elif at in self._executable.guards and unknown.isdisjoint((a, b)):
                self._check(a, b, *self._stops[at])
        return unknown

    def _store_shapes(self, shapes: list[list[int]], unknown: set[int]) -> None:
        for number, sizes in enumerate(shapes):
            for axis, size in enumerate(sizes):
                word = number * self._words + SHAPE + axis
                known = self._code.size(-1) if size in unknown else size
                self._code.emit(Opcode.STORE, word, self._wanted, known)


_WRITING = frozenset(Opcode) - {Opcode.CHECK, Opcode.STORE, Opcode.LAUNCH, Opcode.PAUSE}
_COPY_ARGUMENTS = 3


def _stops_of(executable: Executable) -> dict[int, tuple[Stop, ...]]:
    stops: dict[int, tuple[Stop, ...]] = {}
    for at, need in executable.needs.items():
        stops[at] = (_growing(executable.blocks[need.block], need.size),)
    for at, guard in executable.guards.items():
        sizes = list(guard.sizes.items())[:_MOST_SIZES]
        text = "".join(f", {_literal(name)} = %lld" for name, _ in sizes)
        text = f"{_literal(guard.place) or 'the model'} is not compiled for these sizes:{text[1:]}"
        stops[at] = (Stop(Status.UNSUPPORTED, text, tuple(register for _, register in sizes)),)
    for at, call in executable.calls.items():
        place = f"node '{_literal(executable.dispatches[call.dispatch][0])}'"
        if call.faults:
            stops[at] = tuple(Stop(Status.VALUE, f"{place}: {_literal(f)}") for f in call.faults)
    return stops


def _growing(block: int, size: int) -> Stop:
    return Stop(Status.MEMORY, "out of memory: these sizes need %lld bytes", (size,), block)


def _type(name: str) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(name))


def _sizes(inlet: Inlet) -> list[int]:
    return [inlet.first + 1 + axis for axis in range(inlet.rank or 0)]
