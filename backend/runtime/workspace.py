"""The registers and the memory that one caller's run works in."""

import math
import mmap
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rewrite.backend.body import Array
from rewrite.backend.kernel import ALIGNMENT, SLACK
from rewrite.backend.runtime.executable import Executable, Inlet, Outlet
from rewrite.backend.runtime.machine import THREADS_USED
from rewrite.backend.runtime.memory import address, allocate, uninitialised

MAX_BYTES = 1 << 46  # of one block: far beyond any memory
_KEPT = (
    2  # blocks for each output, since a caller often holds one result while it asks for the next
)


class _Block(NamedTuple):
    memory: Array
    address: int
    skip: int = 0  # bytes of `memory` before the address


class OtherRank(Exception):
    """Its arguments are the tensor's name and its rank."""


class Workspace:
    def __init__(self, executable: Executable, threads: int) -> None:
        self._executable = executable
        self.registers = registers = executable.registers.copy()
        self.address = address(registers)
        registers[THREADS_USED] = threads
        registers[executable.slabs] = list(map(address, executable.weights))
        self._blocks = [_Block(allocate(0), 0)] * len(executable.blocks)
        self._spare: dict[int, list[_Block]] = {each.block: [] for each in executable.outputs}
        self._output_places = [
            executable.blocks[block] + n for block in self._spare for n in (0, 1)
        ]
        self._output_sizes = np.array(
            [size for each in executable.outputs for size in each.sizes], int
        )
        self._output_dtypes = [np.dtype(each.dtype) for each in executable.outputs]

    def receive(self, inlets: Sequence[Inlet], values: dict[str, Any]) -> None:
        """`values` gets the copies that have to be made, and keeps them alive."""
        words: list[int] = []
        for name, _, rank, _, is_read in inlets:
            array = values[name]
            if array.ndim != rank:
                raise OtherRank(name, array.ndim)
            start = array.ctypes.data if is_read else 0
            # Kernels may read a little past the end, which is safe within the last element's page.
            room = -(start + array.nbytes) % mmap.PAGESIZE
            if is_read and not (
                room >= SLACK and (flags := array.flags).c_contiguous and flags.aligned
            ):
                values[name] = uninitialised(array.nbytes).view(array.dtype).reshape(array.shape)
                values[name][...] = array
                start = values[name].ctypes.data
            words.append(start)
            words += array.shape
        if inlets:
            self.registers[inlets[0].first : inlets[0].first + len(words)] = words

    def offer_outputs(self) -> None:
        """A block serves again once the caller has let go of every array in it, so that its pages
        need not be mapped and cleared anew.
        """
        words: list[int] = []
        for number, spare in self._spare.items():
            for block in spare:
                if sys.getrefcount(block.memory) == 2:
                    break
            else:
                block = self._new_output(number, spare[-1].memory.size if spare else 0)
            self._blocks[number] = block
            words += block.address, block.memory.size - SLACK - ALIGNMENT
        self.registers[self._output_places] = words

    def _new_output(self, number: int, size: int) -> _Block:
        memory, spare = np.empty(max(size, SLACK + ALIGNMENT), np.uint8), self._spare[number]
        start = address(memory)
        spare[:] = [
            *spare[1 - _KEPT :],
            _Block(memory, start + -start % ALIGNMENT, -start % ALIGNMENT),
        ]
        return spare[-1]

    def grow(self, number: int, size: int) -> None:
        """With room to spare where it has grown before. What it held is lost."""
        if size > MAX_BYTES:
            raise MemoryError(f"these sizes need {size:,} bytes")
        first = self._executable.blocks[number]
        size += size // 8 if self.registers[first + 1] else 0
        self.registers[first + 1] = 0
        if number in self._spare:
            self._spare[number][:] = [
                each for each in self._spare[number] if each is not self._blocks[number]
            ]
            block = self._new_output(number, size + SLACK + ALIGNMENT)
        else:
            self._blocks[number] = _Block(allocate(0), 0)  # let go of the old memory first
            block = _Block(memory := allocate(size), address(memory))
        self._blocks[number] = block
        self.registers[first : first + 2] = block.address, size

    def lent(self, outlet: Outlet) -> Array:
        """Valid until the machine goes on."""
        block, shape = self._blocks[outlet.block], self.registers[outlet.sizes].tolist()
        start = block.skip + int(self.registers[outlet.offset])
        return np.ndarray(shape, outlet.dtype, block.memory.data, start if math.prod(shape) else 0)

    def outputs(self) -> dict[str, Any]:
        sizes, found = iter(self.registers[self._output_sizes].tolist()), {}
        for outlet, dtype in zip(self._executable.outputs, self._output_dtypes, strict=True):
            memory, _, skip = self._blocks[outlet.block]
            shape = [next(sizes) for _ in outlet.sizes]
            array = np.ndarray(shape, dtype, memory, skip)
            # A small result must not keep a large block from serving again.
            found[outlet.name] = array if array.nbytes * 4 + 1024 > memory.size else array.copy()
        return found
