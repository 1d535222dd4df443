"""Gives each buffer an offset in one block of memory, which those that never overlap share."""

import bisect
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from rewrite.backend.kernel import ALIGNMENT
from rewrite.backend.runtime.memory import aligned
from rewrite.backend.sizes import round_up, typical
from rewrite.engine.graph.symbols import Size, maximum, whole


@dataclass(eq=False)
class Buffer:
    size: Size
    first: int  # the events that first and last touch it
    last: int
    over: "tuple[Buffer, ...]" = ()  # whose place it may take, if they end where it begins
    offset: Size = 0
    outside: bool = False  # it is an input or an output, and not in the arena


def output_chain(output: Buffer, start: int) -> list[Buffer]:
    """The output, and a buffer that it may overwrite, which is then made in the output's memory."""
    ending = (each for each in output.over if each.last == output.first and each.first >= start)
    return [output, *[each for each in ending if each.size == output.size and not each.outside][:1]]


def assign_offsets(buffers: Sequence[Buffer]) -> Size:
    """Returns the bytes needed. Takes the place that was freed last, as it is the warmest."""
    ending: defaultdict[int, dict[Buffer, None]] = defaultdict(dict)
    holes, rooms, now = _Holes(), _Rooms(), -1
    for buffer in sorted(buffers, key=lambda buffer: buffer.first):
        for event in range(now, buffer.first):
            for ended in ending.pop(event, ()):
                if isinstance(ended.size, int) and isinstance(ended.offset, int):
                    holes.free(ended.offset, aligned(ended.size), event)
                else:
                    rooms.free(ended)
        now = buffer.first
        dying = ending[buffer.first]
        heir_to = next((b for b in buffer.over if b in dying and b.size == buffer.size), None)
        if heir_to is not None:
            del dying[heir_to]
        if not isinstance(buffer.size, int):
            rooms.take(buffer, heir_to)
        else:
            buffer.offset = heir_to.offset if heir_to else holes.take(aligned(buffer.size))
        ending[buffer.last][buffer] = None
    return rooms.lay_out(holes.top)


class _Rooms:
    """For buffers whose sizes vary. A room is as large as the largest that it ever holds."""

    def __init__(self) -> None:
        self._rooms: list[dict[Size, None]] = []
        self._free: list[int] = []
        self._held: dict[Buffer, int] = {}

    def take(self, buffer: Buffer, heir_to: Buffer | None) -> None:
        def misfit(room: int) -> float:
            if buffer.size in self._rooms[room]:
                return 0
            return 1 + abs(math.log(typical(next(iter(self._rooms[room]))) / typical(buffer.size)))

        if heir_to is None and not self._free:
            self._free.append(len(self._rooms))
            self._rooms.append({buffer.size: None})
        room = self._held[heir_to] if heir_to else min(reversed(self._free), key=misfit)
        if heir_to is None:
            self._free.remove(room)
        self._held[buffer], self._rooms[room][buffer.size] = room, None

    def free(self, buffer: Buffer) -> None:
        self._free.append(self._held[buffer])

    def lay_out(self, start: int) -> Size:
        """Each offset is a size of its own, so that their sums stay short."""
        starts: list[Size] = [start]
        for room in self._rooms:
            starts.append(whole(starts[-1] + round_up(reduce(maximum, room), ALIGNMENT)))
        for buffer, number in self._held.items():
            buffer.offset = starts[number]
        return starts[-1]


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
