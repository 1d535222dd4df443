"""Ops that make a larger tensor from copies of their inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx.defs import OpSchema
from onnx_ir import DataType

from rewrite.engine.fuzz.solver import Variable, check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.sizes import Dims
from rewrite.engine.graph.symbols import Size, maximum, minimum
from rewrite.engine.ops.call import Call, Partial, Trait, with_size
from rewrite.engine.ops.drawing import NATURAL, RANKS, broadcast_sizes, sum_to
from rewrite.engine.ops.reordering import Order, Reordered, positions

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode
    from rewrite.engine.fuzz.sketch import Value


def joined_sizes(
    op: DrawnNode, whole: Value, parts: list[Value]
) -> tuple[Variable, list[Variable]]:
    """The sizes along the axis, of a tensor and its parts."""
    for part in parts:
        part.rank.set(whole.rank)
    whole.rank.within(range(1, 2 if whole.listed else len(RANKS)))
    axis = op.axis("axis", whole.rank.get())
    for part in parts:
        part.has(*with_size(whole.dims(), axis, part.dim(axis)))
    return whole.dim(axis), [part.dim(axis) for part in parts]


def concatenated(op: DrawnNode, parts: list[Value]) -> None:
    sum_to(op, *joined_sizes(op, op.y, parts))


class Concat(Call, ops="Concat"):
    common = True
    traits = Trait.MOVES | Trait.QUANTIZABLE | Trait.TRANSPOSABLE
    since = 4
    carries = range(16)

    def joined(self, shapes: Sequence[Dims]) -> list[Size]:
        axis = self.axis(rank=len(shapes[0]))
        sizes = with_size(shapes[0], axis, 0)
        for shape in shapes:
            self.require(len(shape) == len(sizes))
            sizes = self.matches(sizes, with_size(shape, axis, 0))
        return with_size(sizes, axis, sum(shape[axis] for shape in shapes))

    def shapes(self) -> list[Partial]:
        return [self.joined(self.given())]

    def values(self, *parts: Array) -> Any:
        return np.concatenate(parts, self.axis())

    def reordered(self, order: Order) -> Reordered:
        return replace(super().reordered(order), data=range(len(self.inputs)))

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        concatenated(op, op.given())
        if op.y.listed:
            op.y.vector().set(item for part in op.given() for item in part.items())


class Expand(Call, ops="Expand"):
    traits = Trait.MOVES | Trait.TRANSPOSABLE
    steering = (1,)

    def is_cheap(self) -> bool:
        shape = self.fact(0).shape
        return shape is not None and all(size == 1 for size in shape)

    def shapes(self) -> list[Partial]:
        self.require(self.rank(1) == 1)
        for size in filter(None, self.partial(1)):
            self.at_least(size, 0)
        return [self.broadcast(self.dims(), self.partial(1))]

    def values(self, x: Array, _: Array) -> Any:
        return np.broadcast_to(x, self.result())

    def reordered(self, order: Order) -> Reordered:
        self.require(self.dims(1) == (len(order),) and self.rank() <= len(order))
        return Reordered([order], picks={1: order})

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        target, rank = op.required(1).vector(), op.x.rank.get()
        lengths = {**dict.fromkeys(range(5), 0.6), rank: 3.0}
        op.y.rank.set(max(rank, op.pick(target.length.within(RANKS), lengths)))
        sizes = [item.within(NATURAL) for item in target.variables()]
        broadcast_sizes(op, [op.x.dims(), sizes], op.y.dims())


class Tile(Call, ops="Tile"):
    traits = Trait.MOVES | Trait.TRANSPOSABLE
    since = 6
    steering = (1,)

    def shapes(self) -> list[Partial]:
        self.require(not self.outdated and self.dims(1) == (self.rank(),))
        for times in filter(None, self.partial(1)):
            self.at_least(times, 0)
        pairs = zip(self.dims(), self.partial(1), strict=True)
        return [[None if times is None else size * times for size, times in pairs]]

    def values(self, x: Array, repeats: Array) -> Any:
        return np.tile(x, repeats.tolist())

    def reordered(self, order: Order) -> Reordered:
        return Reordered([order], picks={1: order})

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        repeats = op.required(1).vector()
        op.y.rank.set(op.x.rank)
        repeats.length.set(op.x.rank)
        counts = [
            op.pick(n.within(NATURAL), {1: 3.0, 2: 2.0, 3: 0.5, 0: 0.3})
            for n in repeats.variables()
        ]
        op.y.has(*(size * count for size, count in zip(op.x.shape(), counts, strict=True)))


class Pad(Call, ops="Pad"):
    traits = Trait.MOVES | Trait.QUANTIZABLE | Trait.TRANSPOSABLE
    since = 2
    moved = {"pads": 1, "value": 2}
    steering = (1, 3)
    steered_by_negatives = True
    choices = {"mode": {"constant": 4.0, "reflect": 1.0, "edge": 1.0, "wrap": 0.5}}

    def demoted(self, schema: OpSchema) -> str:
        return "has no mode 'wrap'" if self["mode"] == "wrap" and schema.since_version < 19 else ""

    def margins(self) -> list[tuple[Any, Any]]:
        """What each axis gains before and after; a negative number crops."""
        pads, listed = self.partial(1), self.numbers(3)
        axes = self.axes(range(self.rank()) if listed is None else listed)
        self.require(len(pads) == 2 * len(axes) and self.rank())
        found = {axis: (pads[at], pads[at + len(axes)]) for at, axis in enumerate(axes)}
        return [found.get(axis, (0, 0)) for axis in range(self.rank())]

    def shapes(self) -> list[Partial]:
        mode = self["mode"]
        self.single(2)
        sizes: list[Size | None] = []
        for size, (before, after) in zip(self.dims(), self.margins(), strict=True):
            if before is None or after is None:
                sizes.append(None)
                continue
            kept = size + minimum(before, 0) + minimum(after, 0)
            self.at_least(kept, 0)
            if mode != "constant" and (before, after) != (0, 0):
                self.at_least(kept, 1 + (mode == "reflect") * maximum(maximum(before, after), 0))
            sizes.append(size + before + after)
        return [sizes]

    def values(self, x: Array, _: Array, value: Array | None = None, *__: Array) -> Any:
        if value is None and self.fact(0).type == DataType.STRING:
            value = np.array("", x.dtype)
        margins = self.margins()
        x = x[
            tuple(
                slice(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(x.shape, margins, strict=True)
            )
        ]
        fill = {"constant_values": 0 if value is None else value.reshape(())}
        grown = [(max(a, 0), max(b, 0)) for a, b in margins]
        return np.pad(x, grown, self["mode"], **(fill if self["mode"] == "constant" else {}))

    def reordered(self, order: Order) -> Reordered:
        if (listed := self.numbers(3)) is not None:
            return Reordered([order], constants={3: positions(order, self.axes(listed))})
        return Reordered([order], picks={1: [*order, *(axis + len(order) for axis in order)]})

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.rank.set(op.x.rank.within(range(1, len(RANKS))))
        for value in op.given(2):
            value.has()
        mode, rank, pads = op.get("mode"), op.x.rank.get(), op.required(1).vector()
        check(mode != "wrap" or op.opset >= 19)
        axes = op.axes(listed.vector(), rank) if (listed := op.input(3)) else list(range(rank))
        pads.length.set(2 * len(axes))
        for axis in set(range(rank)) - set(axes):
            op.y.dim(axis).set(op.x.dim(axis))
        for index, axis in enumerate(axes):
            op.post(_pad_axis, op, axis, pads.at(index), pads.at(index + len(axes)))


def _pad_axis(op: DrawnNode, axis: int, *ends: Variable) -> None:
    seldom = axis < 2 < op.x.rank.get()  # batch and channels
    options = {0: 25.0 if seldom else 3.0, 1: 3.0, 2: 1.0, -1: 0.5}
    before, after = (op.pick(end, options) for end in ends)
    if before == after == 0:
        return op.y.dim(axis).set(op.x.dim(axis))
    kept = op.x.dim(axis).get() + min(before, 0) + min(after, 0)
    match op.get("mode"):
        case "constant":
            check(kept >= 0)
        case "edge":
            check(kept > 0)
        case _:
            check(kept > max(before, after, 0))
    return op.y.dim(axis).set(kept + max(before, 0) + max(after, 0))
