"""One pass over a mask, which tells every head what keys a block of queries can do without.

A mask is data, so nothing says beforehand that it is causal, or has a window. For each block and
key the survey gives a mark: CLEAR if the mask adds nothing, and else how far at least it puts the
key below the best key of a query, as a number that is at most 0.
"""

import math
from dataclasses import dataclass

import numpy as np

from rewrite.backend.codegen.addressing import Number, Slot, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Spot
from rewrite.backend.codegen.program import Program
from rewrite.backend.codegen.types import F32
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.ops.loops import padded, values_at
from rewrite.backend.ops.tasks import Share
from rewrite.backend.sizes import ceil_div, least, round_up

CLEAR = 1.0
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Survey:
    """Its rows of marks are as long as a whole number of blocks."""

    block: int
    queries: Number
    keys: Number
    causal: bool
    mask: Program
    marks: Slot
    share: Share

    def emit(self, b: Builder, frame: Frame) -> None:
        queries, keys = (resolve(frame.args, size) for size in (self.queries, self.keys))
        blocks, room = ceil_div(queries, self.block), round_up(keys, self.block)
        with self.share.each(b, frame, [0, blocks]) as (batch, number):
            marks = b.offset(frame.args[self.marks.index], (batch * blocks + number) * room, F32)
            row, sizes = frame.scratch, b.offset(frame.scratch, room, F32)
            with b.loop(0, room, b.lanes) as at:
                b.store(b.const(F32.x(b.lanes), -math.inf), marks, at.index)
            b.memset(sizes, 0, 4 * room)
            with b.loop(number * self.block, least((number + 1) * self.block, queries)) as query:
                seen = least(query.index + 1, keys) if self.causal else keys
                best = self._read(b, frame, (batch, 0, query.index), seen)
                with b.loop(0, seen, b.lanes) as at:
                    x, mark, size = (
                        b.load(F32.x(b.lanes), p, at.index) for p in (row, marks, sizes)
                    )
                    b.store(b.maximum(x - best, mark), marks, at.index)
                    b.store(size + b.abs(x), sizes, at.index)
            with b.loop(0, keys, b.lanes) as at:
                mark, size = (b.load(F32.x(b.lanes), p, at.index) for p in (marks, sizes))
                mark = b.select(b.compare("==", size, size), b.minimum(mark, 0.0), 0.0)
                b.store(b.select(b.compare("==", size, 0.0), CLEAR, mark), marks, at.index)

    def _read(self, b: Builder, frame: Frame, row: tuple[Index, ...], count: Index) -> Value:
        """Put a row of the mask in scratch memory, and give its greatest number, made finite."""
        with b.loop(0, count, b.lanes, [b.const(F32.x(b.lanes), -_LARGEST)]) as at:
            spot = Spot((*row, at.index), b.lanes, count - at.index)
            (x,) = values_at(Emitter(b, self.mask, frame.args), [spot])
            b.store(x := padded(b, spot, x, -math.inf), frame.scratch, at.index)
            at.carried = [b.maximum(x, at.carried[0])]
        return b.minimum(b.reduce(at.carried[0], b.maximum), _LARGEST)

    def __str__(self) -> str:
        return f"for each {self.block} queries, in parallel:\n  {self.mask}\n  mark each key"
