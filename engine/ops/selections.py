"""Ops that keep the elements which meet a condition, so that only a run tells how many."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rewrite.engine.ops.call import Trait, with_size
from rewrite.engine.ops.drawing import ABSENT, FEW, FLAG, rank_from
from rewrite.engine.ops.others import Inferred

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode


class _Selection(Inferred):
    traits = Trait.DATA_SHAPED | Trait.NEVER_ROUNDS

    @staticmethod
    def draw_result(op: DrawnNode) -> int:
        """The number of slices, or without an axis of elements, that it chooses from."""
        rank, kept = rank_from(op.x, 1), op.number("kept", FEW)
        if op.offer("axis", {ABSENT: rank, **dict.fromkeys(range(-rank, rank), 1.0)}) is ABSENT:
            op.y.has(kept)
            return op.x.size()
        op.y.has(*with_size(op.x.dims(), axis := op.axis("axis", rank), kept))
        return int(op.x.dim(axis).get())


class Compress(_Selection, ops="Compress"):
    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        count, condition = cls.draw_result(op), op.required(1)
        condition.rank.set(1)
        op.pick(condition.dim(0).within(range(count + 1)), {count: 4.0, count - 1: 1.0})


class Unique(_Selection, ops="Unique"):
    output_counts = (1, 2, 3, 4)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        count = cls.draw_result(op)
        op.offer("sorted", FLAG)
        for at, output in enumerate(op.outputs[1:], 1):
            output.has(count if at == 2 else op.number("kept", FEW))
