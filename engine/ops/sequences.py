"""Sequences and optionals. In a drawn graph a node makes each, so its members are known.

Their reference is `contained`. It takes a sequence as a list, and an optional as a list of 0 or 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx_ir import DataType

from rewrite.engine.fuzz.solver import Variable, check
from rewrite.engine.graph.constants import Array
from rewrite.engine.ops.drawing import (
    FLAG,
    NATURAL,
    RANKS,
    Body,
    sum_to,
    typed_by,
    unary_ops,
)
from rewrite.engine.ops.joins import concatenated
from rewrite.engine.ops.others import Inferred

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode
    from rewrite.engine.fuzz.sketch import Value

_CHANGERS = ("SequenceErase", "SequenceInsert", "SequenceMap")
# Ops that give such a value and ops that read one, each with the plainest op that makes it.
MAKERS = {
    **dict.fromkeys(("SequenceConstruct", "SplitToSequence", "SequenceEmpty"), "SequenceConstruct"),
    **dict.fromkeys(_CHANGERS, "SequenceConstruct"),
    "Optional": "Optional",
}
READERS = {
    **dict.fromkeys(("SequenceAt", "ConcatFromSequence", "SequenceLength"), "SequenceConstruct"),
    **dict.fromkeys(_CHANGERS, "SequenceConstruct"),
    **dict.fromkeys(("OptionalGetElement", "OptionalHasElement"), "Optional"),
}
_MOST_MEMBERS = 70

Shape = Sequence[Variable | int]


def _holding(op: DrawnNode, members: Sequence[Shape]) -> None:
    op.y.has()
    _shapes(op.y).set(tuple(map(tuple, members)))


def _shapes(sequence: Value) -> Variable:
    return sequence.sketch.solver.variable((*sequence.key, "members"), tuple)


def _members(op: DrawnNode) -> list[Shape]:
    op.y.dtype.set(op.x.dtype)
    return list(_shapes(op.x).get())


def member_shapes(sequence: Value) -> list[list[int]]:
    members = _shapes(sequence).get()
    return [[n if isinstance(n, int) else n.get() for n in member] for member in members]


def _place(op: DrawnNode, index: int, count: int, extra: int = 0) -> int:
    """The position that an input gives, or else the last."""
    legal = range(-count, count + extra)
    check(legal)
    for position in op.given(index):
        position.has()
        place: int = op.pick(position.item(0).within(legal), legal)
        return place + count * (place < 0)
    return legal[-1]


class OnContainers(Inferred):
    def contained(self, *inputs: Any, **_: Any) -> Any:
        """The result: an array or a list of them. Raises Opaque where the node fails."""
        raise NotImplementedError

    def position(self, given: Array | None, count: int, extra: int = 0) -> int:
        """Counted from the front; by default the last."""
        if given is not None:
            self.require(given.size == 1)
        place: Any = count + extra - 1 if given is None else given.item()
        self.require(-count <= place < count + extra)
        return int(place + count if place < 0 else place)


class SequenceConstruct(OnContainers, ops="SequenceConstruct"):
    def contained(self, *items: Array) -> Any:
        return list(items)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.dtype.set(op.x.dtype)
        _holding(op, [member.dims() for member in op.given()])


class SequenceEmpty(OnContainers, ops="SequenceEmpty"):
    def contained(self) -> Any:
        return []

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        typed_by(op, "dtype", DataType.FLOAT)
        _holding(op, [])


class SplitToSequence(Inferred, ops="SplitToSequence"):
    steering = (1,)
    choices = {"keepdims": FLAG}

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.dtype.set(op.x.dtype)
        axis = op.axis("axis", op.x.rank.within(range(1, len(RANKS))).get())
        total, split = op.x.dim(axis), op.input(1)
        if split and op.pick(split.rank.within(FLAG), FLAG):
            split.dtype.within((DataType.INT32, DataType.INT64))
            op.pick(split.dim(0).within(range(1, _MOST_MEMBERS)), (1, 2, 3))
            sum_to(op, total, [item.within(NATURAL) for item in split.items()])
            sizes = [item.get() for item in split.items()]
        else:
            each = op.pick(split.item(0).within(NATURAL[1:]), (1, 2, 3)) if split else 1
            check(total.get() <= each * _MOST_MEMBERS)
            sizes = [min(each, total.get() - start) for start in range(0, total.get(), each)]
        shape, kept = op.x.shape(), bool(split or op.get("keepdims"))
        _holding(op, [[*shape[:axis], *[size] * kept, *shape[axis + 1 :]] for size in sizes])


class SequenceAt(OnContainers, ops="SequenceAt"):
    steering = (1,)

    def contained(self, items: list[Array], position: Array) -> Any:
        return items[self.position(position, len(items))]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        members = _members(op)
        op.y.has(*members[_place(op, 1, len(members))])


class SequenceErase(OnContainers, ops="SequenceErase"):
    listed = (1,)

    def contained(self, items: list[Array], position: Array | None = None) -> Any:
        at = self.position(position, len(items))
        return [*items[:at], *items[at + 1 :]]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        members = _members(op)
        del members[_place(op, 1, len(members))]
        _holding(op, members)


class SequenceInsert(OnContainers, ops="SequenceInsert"):
    listed = (2,)

    def contained(self, items: list[Array], item: Array, position: Array | None = None) -> Any:
        at = self.position(position, len(items), extra=1)
        return [*items[:at], item, *items[at:]]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.required(1).dtype.set(op.x.dtype)
        members = _members(op)
        members.insert(_place(op, 2, len(members), extra=1), op.required(1).dims())
        _holding(op, members)


class SequenceLength(OnContainers, ops="SequenceLength"):
    def contained(self, items: list[Array]) -> Any:
        return np.array(len(items), np.int64)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.has()
        op.y.item(0).set(len(_shapes(op.x).get()))


class SequenceMap(Inferred, ops="SequenceMap"):
    has_bodies = True
    input_counts = (1,)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        check(len({*map(len, members := _members(op))}) == 1 == len(op.inputs))
        _holding(op, members)

    @classmethod
    def drawn_body(cls, op: DrawnNode) -> Body:
        dtype = op.x.dtype.get()
        return Body([(dtype, member_shapes(op.x)[0])], [(0, unary_ops(dtype))])


class ConcatFromSequence(OnContainers, ops="ConcatFromSequence"):
    choices = {"new_axis": FLAG}

    def contained(self, items: list[Array]) -> Any:
        self.require(items)
        if self["new_axis"]:
            return np.stack(items, self.axis(rank=items[0].ndim + 1))
        return np.concatenate(items, self.axis(rank=items[0].ndim))

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.dtype.set(op.x.dtype)
        stacked = op.get("new_axis")
        if op.x.producer == "SequenceConstruct":
            if not stacked:
                return concatenated(op, list(op.x.sources))
            for member in op.x.sources[1:]:
                member.like(op.x.sources[0])
        check(members := _members(op))
        first, shapes = members[0], member_shapes(op.x)
        axis = op.axis("axis", len(first) + stacked)
        if stacked:
            check(all(shape == shapes[0] for shape in shapes))
            return op.y.has(*first[:axis], len(members), *first[axis:])
        check(len({(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes}) == 1)
        return op.y.has(*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :])


class Optional(OnContainers, ops="Optional"):
    """It is drawn with a tensor in it."""

    input_counts = (1,)

    def contained(self, *held: Any) -> Any:
        return list(held)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.dtype.set(op.x.dtype)
        op.y.like(op.x)


class OptionalGetElement(Optional, ops="OptionalGetElement"):
    def contained(self, held: Any) -> Any:
        if not isinstance(held, list):
            return held
        self.require(held)
        return held[0]


class OptionalHasElement(Optional, ops="OptionalHasElement"):
    def contained(self, held: Any = None) -> Any:
        return np.array(bool(held) if isinstance(held, list) else held is not None)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.has()
