"""Sequences. The fuzzer draws those that a pattern both makes and reads."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnx_ir import DataType

from rewrite.engine.fuzz.solver import Variable, check
from rewrite.engine.ops.drawing import FLAG, RANKS, sum_to
from rewrite.engine.ops.joins import concatenated
from rewrite.engine.ops.others import Inferred

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode
    from rewrite.engine.fuzz.sketch import Value

MAKERS = ("SequenceConstruct", "SplitToSequence")
READERS = ("SequenceAt", "ConcatFromSequence")
_NATURAL = range(1 << 24)


def _shapes(sequence: Value) -> Variable:
    """A tuple with each member's shape."""
    return sequence.sketch.solver.variable((*sequence.key, "members"), tuple)


def _members(op: DrawnNode) -> list[list[Variable | int]]:
    op.y.dtype.set(op.x.dtype)
    if op.x.producer == "SequenceConstruct":
        return [[*member.dims()] for member in op.x.sources]
    return [list(shape) for shape in _shapes(op.x).get()]


class SequenceConstruct(Inferred, ops="SequenceConstruct"):
    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.has()
        op.y.dtype.set(op.x.dtype)


class SplitToSequence(SequenceConstruct, ops="SplitToSequence"):
    steering = (1,)
    choices = {"keepdims": FLAG}

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        super().draw(op)
        axis = op.axis("axis", op.x.rank.within(range(1, len(RANKS))).get())
        total, split = op.x.dim(axis), op.input(1)
        if split and op.pick(split.rank.within(FLAG), FLAG):
            split.dtype.within((DataType.INT32, DataType.INT64))
            op.pick(split.dim(0).within(range(1, 5)), (1, 2, 3))
            sum_to(op, total, [item.within(_NATURAL) for item in split.items()])
            sizes = [item.get() for item in split.items()]
        else:
            each = op.pick(split.item(0).within(range(1, 9)), (1, 2, 3)) if split else 1
            sizes = [min(each, total.get() - start) for start in range(0, total.get(), each)]
        shape = op.x.shape()
        if split or op.get("keepdims"):
            _shapes(op.y).set(tuple((*shape[:axis], size, *shape[axis + 1 :]) for size in sizes))
        else:
            _shapes(op.y).set(((*shape[:axis], *shape[axis + 1 :]),) * len(sizes))


class SequenceAt(Inferred, ops="SequenceAt"):
    steering = (1,)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        members, position = _members(op), op.required(1)
        position.has()
        legal = range(-len(members), len(members))
        op.y.has(*members[op.pick(position.item(0).within(legal), legal)])


class ConcatFromSequence(Inferred, ops="ConcatFromSequence"):
    choices = {"new_axis": FLAG}

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.dtype.set(op.x.dtype)
        stacked = op.get("new_axis")
        if op.x.producer == "SequenceConstruct":
            if not stacked:
                return concatenated(op, list(op.x.sources))
            for member in op.x.sources[1:]:
                member.like(op.x.sources[0])
        members = _members(op)
        check(members)
        first = members[0]
        axis = op.axis("axis", len(first) + stacked)
        shapes = [[n if isinstance(n, int) else n.get() for n in member] for member in members]
        if stacked:
            check(all(shape == shapes[0] for shape in shapes))
            return op.y.has(*first[:axis], len(members), *first[axis:])
        check(len({(*shape[:axis], *shape[axis + 1 :]) for shape in shapes}) == 1)
        return op.y.has(*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :])


Inferred.variant("SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap")
Inferred.variant("Optional OptionalGetElement OptionalHasElement")
