"""Ops that pick elements by position."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from onnx.defs import OpSchema

from rewrite.engine.fuzz.solver import check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import Size
from rewrite.engine.ops.call import Call, Partial, Trait, Undecided, with_size
from rewrite.engine.ops.drawing import FEW, FLAG, POSITIVE, SOME_AXES
from rewrite.engine.ops.others import Inferred
from rewrite.engine.ops.reordering import Order, Reordered
from rewrite.engine.ops.upgrade import Upgrade

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode
    from rewrite.engine.fuzz.sketch import Value


def _few(op: DrawnNode, indices: Value) -> None:
    for size in indices.dims() if indices.listed else ():
        check(op.pick(size, FEW) or op.sketch.style.empty)


def _positions(op: DrawnNode, indices: Value, sizes: Any) -> None:
    """Indices into an axis of this size, or rows of them into several."""
    _few(op, indices)
    sizes = np.array(sizes)
    op.keep_within(indices, -sizes if op.opset >= 11 else 0 * sizes, sizes - 1)


class _Indexing(Call):
    traits = Trait.PICKS
    indices = 1

    def indexed(self) -> Sequence[Size]:
        return [self.dims()[self.axis()]]

    def places(self, indices: Array) -> tuple[Array, ...]:
        """The indices, as numpy takes them."""
        raise NotImplementedError


class Gather(_Indexing, ops="Gather"):
    traits = _Indexing.traits | Trait.TRANSPOSABLE
    carries = (0,)

    def shapes(self) -> list[Partial]:
        shape, axis = self.dims(), self.axis()
        return [[*shape[:axis], *self.dims(1), *shape[axis + 1 :]]]

    def values(self, x: Array, indices: Array) -> Any:
        return np.asarray(np.take(x, indices.astype(np.int64), self.axis()), x.dtype)

    def reordered(self, order: Order) -> Reordered:
        axis, added = self.axis(), self.rank(1) - 1
        result = [old + added * (old > axis) for old in order]
        result[order.index(axis) : order.index(axis) + 1] = range(axis, axis + added + 1)
        return replace(super().reordered(order), results=[tuple(result)])

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        indices = op.required(1)
        rank = op.x.rank.within(range(1, 2) if op.y.listed else SOME_AXES).get()
        axis, dims = op.axis("axis", rank), op.x.dims()
        op.pick(indices.rank.within(range(4)), {0: 2.0, 1: 2.0, 2: 0.7})
        op.y.has(*dims[:axis], *indices.dims(), *dims[axis + 1 :])
        _positions(op, indices, size := dims[axis].get())
        for index, item in enumerate(indices.items() if op.y.listed else ()):
            op.post(lambda at, item: op.y.item(at).set(op.x.item(item.get() % size)), index, item)


def _along_axis(op: DrawnNode, indices: Value) -> None:
    indices.rank.set(op.x.rank.within(SOME_AXES))
    axis = op.axis("axis", op.x.rank.get())
    for at, size in enumerate(op.x.dims()):
        if at != axis and op.decide("smaller", {False: 4.0, True: 1.0}):
            op.pick(indices.dim(at).within(legal := range(size.get() + 1)), legal)
        elif at != axis:
            indices.dim(at).set(size)
    _positions(op, indices, op.x.dim(axis).get())


class GatherElements(_Indexing, ops="GatherElements"):
    traits = _Indexing.traits | Trait.TRANSPOSABLE

    def shapes(self) -> list[Partial]:
        self.require(self.rank() == self.rank(1))
        for axis, (size, picked) in enumerate(zip(self.dims(), self.dims(1), strict=True)):
            if axis != self.axis():
                self.at_least(size, picked)
        return [self.dims(1)]

    def places(self, indices: Array) -> tuple[Array, ...]:
        return tuple(with_size(list(np.indices(indices.shape)), self.axis(), indices))

    def values(self, x: Array, indices: Array) -> Any:
        return x[self.places(indices)]

    def reordered(self, order: Order) -> Reordered:
        return replace(super().reordered(order), data=(0, 1))

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.required(1))
        _along_axis(op, op.required(1))


def _by_tuples(op: DrawnNode, indices: Value, slices: Value, batch: int = 0) -> None:
    """`slices` holds a slice of the data for each tuple of indices."""
    depths = range(1, op.x.rank.within(SOME_AXES[batch:]).get() - batch + 1)
    op.pick(
        indices.rank.within(SOME_AXES[batch:]), {batch + 1: 1.0, batch + 2: 2.0, batch + 3: 1.0}
    )
    for axis in range(batch):
        indices.dim(axis).set(op.x.dim(axis))
    last = batch + op.pick(indices.dim(-1).within(depths), depths)
    slices.has(*indices.dims()[:-1], *op.x.dims()[last:])
    _positions(op, indices, op.x.shape()[batch:last])


class GatherND(_Indexing, ops="GatherND"):
    def indexed(self) -> Sequence[Size]:
        self.require(self.rank(1) > (batch := self["batch_dims"]) >= 0)
        if not isinstance(depth := self.dims(1)[-1], int):
            raise Undecided
        self.require(0 < depth <= self.rank() - batch)
        self.matches(self.dims()[:batch], self.dims(1)[:batch])
        return self.dims()[batch : batch + depth]

    def shapes(self) -> list[Partial]:
        rest = len(self.indexed()) + self["batch_dims"]
        return [[*self.dims(1)[:-1], *self.dims()[rest:]]]

    def places(self, indices: Array) -> tuple[Array, ...]:
        batch = np.indices(indices.shape[:-1])[: self["batch_dims"]]
        return *batch, *np.moveaxis(indices, -1, 0)

    def values(self, x: Array, indices: Array) -> Any:
        return np.asarray(x[self.places(indices)], x.dtype)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.scalar("batch_dims").within(range(7))
        _by_tuples(op, op.required(1), op.y, op.offer("batch_dims", {0: 3.0, 1: 1.5, 2: 0.5}))


class _Scatter(_Indexing):
    """It writes its updates where `gather` would read them."""

    traits = Trait.NONE
    choices = {"reduction": {"none": 3.0, "add": 1.0, "mul": 0.5, "max": 0.2, "min": 0.2}}
    gather: ClassVar[type[_Indexing]]

    def _reader(self) -> _Indexing:
        reader = self.like(self.gather.__name__, self.inputs[:2])
        assert isinstance(reader, _Indexing)
        return reader

    def indexed(self) -> Sequence[Size]:
        return self._reader().indexed()

    def shapes(self) -> list[Partial]:
        with suppress(Undecided):
            self.matches(self.dims(2), self._reader().result())
        return [self.dims()]

    def values(self, x: Array, indices: Array, updates: Array) -> Any:
        result, places = x.copy(), self._reader().places(indices)
        joins = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        if self["reduction"] in joins:
            joins[self["reduction"]].at(result, places, updates)
        else:
            result[places] = updates
        return result


class ScatterElements(_Scatter, ops="ScatterElements"):
    traits = Trait.TRANSPOSABLE
    gather = GatherElements

    def reordered(self, order: Order) -> Reordered:
        return replace(super().reordered(order), data=(0, 1, 2))

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        op.required(2).like(op.required(1))
        _along_axis(op, op.required(1))


class ScatterND(_Scatter, ops="ScatterND"):
    gather = GatherND

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        _by_tuples(op, op.required(1), op.required(2))


def _renamed(up: Upgrade) -> None:
    up.node.op_type = "ScatterElements"


ScatterElements.variant("Scatter", upgrades={11: _renamed})


class OneHot(Call, ops="OneHot"):
    traits = Trait.NEVER_ROUNDS
    steering = (1,)

    def axis_count(self) -> int:
        return self.rank() + 1

    def demoted(self, schema: OpSchema) -> str:
        return ""

    def shapes(self) -> list[Partial]:
        self.single(1)
        depth: Any = self.partial(1)[0]
        self.require(not isinstance(depth, int | float) or 1 <= depth < math.inf)
        shape, axis = self.dims(), self.axis()
        return [[*shape[:axis], int(depth) if isinstance(depth, float) else depth, *shape[axis:]]]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        depth = op.required(1)
        depth.has()
        op.required(2).has(2)
        op.pick(op.x.rank.within(range(1, 4)), (1, 2))
        axis, dims = op.axis("axis", op.x.rank.get() + 1), op.x.dims()
        op.y.has(*dims[:axis], depth.item(0).within(POSITIVE), *dims[axis:])
        beyond = op.decide("beyond", {0: 3.0, 1: 1.0})  # such an index gives a row that is all off
        _positions(op, op.x, depth.item(0).get() + beyond)


class TopK(Call, ops="TopK"):
    traits = Trait.NEVER_ROUNDS | Trait.TRANSPOSABLE
    moved = {"k": 1}
    steering = (1,)
    choices = {"largest": FLAG}
    output_counts = (2,)

    def shapes(self) -> list[Partial]:
        self.require(self.dims(1) == (1,))
        if (k := self.partial(1)[0]) is not None:
            self.at_least(k, 0)
            self.at_least(self.dims()[self.axis()], k)
        return [with_size(self.dims(), self.axis(), k)] * 2

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        k = op.required(1)
        k.has(1)
        axis = op.axis("axis", op.x.rank.within(SOME_AXES).get())
        counts = range(1, op.x.dim(axis).get() + 1)
        op.pick(k.item(0).within(counts), counts)
        op.offer("sorted", {1: 4.0, 0: 1.0})
        for output in op.outputs:
            output.has(*with_size(op.x.dims(), axis, k.item(0)))


class NonZero(Call, ops="NonZero"):
    traits = Trait.DATA_SHAPED

    def shapes(self) -> list[Partial]:
        return [[self.rank() or None, None]]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.has(op.x.rank.within(SOME_AXES), op.number("found", FEW))


class ReverseSequence(Inferred, ops="ReverseSequence"):
    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        op.x.rank.within(SOME_AXES[1:])
        time = op.offer("time_axis", FLAG)
        op.scalar("batch_axis").set(1 - time)
        op.required(1).has(op.x.dim(1 - time))
        op.keep_within(op.required(1), 0, op.x.dim(time).get())


class TensorScatter(Inferred, ops="TensorScatter"):
    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        check(axis := op.axis("axis", op.x.rank.within(SOME_AXES[1:]).get()))
        update, room = op.required(1), op.x.dim(axis).get()
        update.has(*with_size(op.x.dims(), axis, update.dim(axis)))
        length = op.pick(update.dim(axis).within(legal := range(1, room + 1)), legal)
        wraps = op.offer("mode", ("linear", "circular")) == "circular"
        for starts in op.given(2):
            starts.has(op.x.dim(0))
            op.keep_within(starts, 0, 2 * room if wraps else room - length)
