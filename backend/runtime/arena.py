"""Gives each buffer an offset in one block of memory, which those that never overlap share."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rewrite.backend.runtime.memory import aligned


@dataclass(eq=False)
class Buffer:
    size: int
    first: int  # the launches that first and last touch it
    last: int
    over: "tuple[Buffer, ...]" = ()  # whose place it may take, if they end where it begins
    offset: int = 0


def assign_offsets(buffers: Sequence[Buffer]) -> int:
    """Returns the bytes needed. Takes the hole that was freed last, as it is the warmest."""
    ending: defaultdict[int, dict[Buffer, None]] = defaultdict(dict)
    holes = _Holes()
    now = -1
    for buffer in sorted(buffers, key=lambda buffer: buffer.first):
        for launch in range(now, buffer.first):
            for ended in ending.pop(launch, ()):
                holes.free(ended.offset, aligned(ended.size), launch)
        now = buffer.first
        dying = ending[buffer.first]
        heir_to = next((b for b in buffer.over if b in dying and b.size == buffer.size), None)
        if heir_to is None:
            buffer.offset = holes.take(aligned(buffer.size))
        else:
            buffer.offset = heir_to.offset
            del dying[heir_to]
        ending[buffer.last][buffer] = None
    return holes.top


class _Holes:
    def __init__(self) -> None:
        self.top = 0
        self._holes: list[tuple[int, int, int]] = []  # start, end, when freed; by start

    def take(self, size: int) -> int:
        fitting = [hole for hole in self._holes if hole[1] - hole[0] >= size]
        if not fitting:
            at_top = self._holes and self._holes[-1][1] == self.top
            start = self._holes.pop()[0] if at_top else self.top
            self.top = start + size
            return start
        start, end, freed = hole = max(fitting, key=lambda hole: hole[2])
        index = self._holes.index(hole)
        self._holes[index : index + 1] = [(start + size, end, freed)] if start + size < end else []
        return start

    def free(self, start: int, size: int, launch: int) -> None:
        end = start + size
        low = high = bisect.bisect(self._holes, (start,))
        if low and self._holes[low - 1][1] == start:
            low -= 1
            start = self._holes[low][0]
        if high < len(self._holes) and self._holes[high][0] == end:
            end = self._holes[high][1]
            high += 1
        self._holes[low:high] = [(start, end, launch)]
