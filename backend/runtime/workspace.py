"""The registers and the memory that one caller's run works in."""

import ctypes
import struct
import sys
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from rewrite.backend.body import Array
from rewrite.backend.kernel import ALIGNMENT, SLACK
from rewrite.backend.runtime.executable import Executable, Inlet, Outlet
from rewrite.backend.runtime.machine import THREADS_USED, ZERO
from rewrite.backend.runtime.memory import address, allocate, has_slack, uninitialised

MAX_BYTES = 1 << 46  # of one block: far beyond any memory
HEADROOM = 8  # a block that grows again gets this part of its size on top
# Blocks for each output, since a caller often holds one result while it asks for the next.
_KEPT = 2
_COPIED_BYTES = 8192  # a smaller result is quicker to copy than its block is to replace
_first_byte = ctypes.c_char.from_buffer


class _Block(NamedTuple):
    memory: Array
    address: int
    skip: int = 0  # bytes of `memory` before the address


class OtherRank(Exception):
    """Its arguments are the tensor's name and its rank."""


class Outlets:
    """Some outlets, laid out to be read quickly: a small model's run is mostly such work."""

    def __init__(self, outlets: Sequence[Outlet]) -> None:
        places = [ZERO, ZERO]  # so that the getter always gives a tuple
        self.listed = []
        for name, dtype, block, offset, sizes in outlets:
            first = len(places)
            places += offset, *sizes
            self.listed.append((name, np.dtype(dtype), block, first, slice(first + 1, len(places))))
        self.read = itemgetter(*places)


class Workspace:
    def __init__(self, executable: Executable, threads: int) -> None:
        self._executable = executable
        self.registers = registers = executable.registers.copy()
        self.address, self._words = address(registers), registers.data
        registers[THREADS_USED] = threads
        registers[executable.slabs] = list(map(address, executable.weights))
        self._blocks = [_Block(allocate(0), 0)] * len(executable.blocks)
        self._spare: dict[int, list[_Block]] = {each.block: [] for each in executable.outputs}
        self._outputs = Outlets(executable.outputs)
        self.given_away = list(self._spare)  # the blocks that the caller may still hold

    def receive(self, inlets: Sequence[Inlet], values: dict[str, Any]) -> None:
        """`values` gets the copies that have to be made, and keeps them alive."""
        words: list[int] = []
        for name, _, rank, _, is_read in inlets:
            array = values[name]
            if array.ndim != rank:
                raise OtherRank(name, array.ndim)
            start = 0
            if is_read:
                try:
                    start = ctypes.addressof(_first_byte(array))  # four times as quick as `address`
                except (TypeError, ValueError):  # it is read-only, strided or empty
                    start = address(array) if array.flags.c_contiguous else 0
                if not start or not has_slack(start + array.nbytes) or start % array.itemsize:
                    copy = uninitialised(array.nbytes).view(array.dtype).reshape(array.shape)
                    copy[...] = array
                    values[name], start = copy, address(copy)
            words.append(start)
            words += array.shape
        if inlets:
            struct.pack_into(f"{len(words)}q", self._words, 8 * inlets[0].first, *words)

    def offer_outputs(self) -> None:
        """A block serves again once the caller has let go of every array in it, so that its pages
        need not be mapped and cleared anew.
        """
        for number in self.given_away:
            for block in (spare := self._spare[number]):
                if sys.getrefcount(block.memory) == 2:
                    break
            else:
                block = self._new_output(number, spare[-1].memory.size if spare else 0)
            self._blocks[number], first = block, self._executable.blocks[number]
            self._words[first] = block.address
            self._words[first + 1] = block.memory.size - SLACK - ALIGNMENT
        self.given_away.clear()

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
        size += size // HEADROOM if self.registers[first + 1] else 0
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

    def lend(self, outlets: Outlets, feeds: dict[str, Any]) -> None:
        """The arrays are valid until the machine goes on."""
        words = outlets.read(self._words)
        for name, dtype, block, offset, sizes in outlets.listed:
            memory, _, skip = self._blocks[block]
            start = 0 if 0 in (shape := words[sizes]) else skip + words[offset]
            feeds[name] = np.ndarray(shape, dtype, memory, start)

    def deliver(self, values: dict[str, Any]) -> None:
        """Add the outputs, which are the caller's to keep."""
        words = self._outputs.read(self._words)
        for name, dtype, block, _, sizes in self._outputs.listed:
            memory, _, skip = self._blocks[block]
            array = np.ndarray(words[sizes], dtype, memory, skip)
            # A small result must not keep a large block from serving again.
            if array.nbytes < _COPIED_BYTES or array.nbytes * 4 < memory.size:
                array = array.copy()
            else:
                self.given_away.append(block)
            values[name] = array
