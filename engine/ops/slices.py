"""Ops that give evenly spaced parts of their input."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from onnx.defs import OpSchema

from rewrite.engine.fuzz.solver import Variable, check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.sizes import elements_of
from rewrite.engine.graph.symbols import Size, Symbol, maximum, minimum, nonnegative, unknowns
from rewrite.engine.ops.call import Call, Opaque, Partial, Trait, Undecided, with_size
from rewrite.engine.ops.drawing import ABSENT, SOME_AXES, sum_to
from rewrite.engine.ops.joins import joined_sizes
from rewrite.engine.ops.reordering import Order, Reordered, positions
from rewrite.engine.ops.taps import strided
from rewrite.engine.ops.upgrade import Upgrade

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode

# Exporters write "to the end" as a huge bound; no dynamic size is taken to reach this one.
ENDLESS = 2**31 - 1


class Cut(NamedTuple):
    """What is kept of one axis. None is a number that is not known."""

    first: Any
    step: Any
    length: Any


class Slice(Call, ops="Slice"):
    traits = Trait.PICKS | Trait.QUANTIZABLE | Trait.TRANSPOSABLE
    moved = {"starts": 1, "ends": 2, "axes": 3}
    steering = (1, 2, 3, 4)
    steered_by_negatives = True
    carries = (0,)

    def demoted(self, schema: OpSchema) -> str:
        if self.stated.get("axes") == ():
            return "cannot have empty axes"
        if schema.since_version == 10:  # ONNX Runtime may then reuse a buffer of that size
            with suppress(Undecided, Opaque):
                cut = self.axes(self.numbers(3) or range(len(self.partial(1))))
                if any(type(self.dims()[axis]) is not int for axis in cut):
                    return "is inferred to keep a dynamic size that it cuts"
        return super().demoted(schema)

    def cuts(self) -> list[Cut]:
        for shape in self.given(2, 3, 4):
            self.matches(shape, self.dims(1))
        starts, ends, listed = self.partial(1), self.partial(2), self.numbers(3)
        steps = self.partial(4) if self.has(4) else [1] * len(starts)
        for end, step in zip(ends, steps, strict=False):
            self.require(step != 0)
            backwards = type(step) is int and step < 0 and self._may_be_endless(end)
            self.require(not backwards, "ONNX and ONNX Runtime disagree about where it ends")
        axes = self.axes(range(len(starts)) if listed is None else listed)
        self.require(self.rank() and self.rank(1) == 1)
        cuts = [Cut(0, 1, size) for size in self.dims()]
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            cuts[axis] = _cut(self.dims()[axis], start, end, step)
        return cuts

    def _may_be_endless(self, end: Size | None) -> bool:
        if isinstance(end, Symbol) and not all(atom.nonnegative for atom in unknowns(end)):
            return not self.sizing.holds(ENDLESS - 1, maximum(end, 0))  # it comes from data
        return type(end) is int and end >= ENDLESS

    def shapes(self) -> list[Partial]:
        return [[cut.length for cut in self.cuts()]]

    def values(self, x: Array, *_: Array) -> Any:
        return strided(x, self.cuts())

    def reordered(self, order: Order) -> Reordered:
        listed = self.numbers(3)
        axes = self.axes(range(len(self.partial(1))) if listed is None else listed)
        return Reordered([order], constants={3: positions(order, axes)})

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.rank.set(op.x.rank.within(range(1, 2) if op.y.listed else SOME_AXES))
        starts, ends, axes, steps = (v and v.vector() for v in map(op.input, (1, 2, 3, 4)))
        assert starts and ends
        for row in (ends, axes, steps):
            if row:
                row.length.set(starts.length)
        rank = op.x.rank.get()
        count = op.pick(starts.length.within(range(1, rank + 1)), {1: 3.0, 2: 1.5, rank: 1.0})
        sliced = op.axes(axes, rank) if axes else list(range(count))
        for axis in set(range(rank)) - set(sliced):
            op.y.dim(axis).set(op.x.dim(axis))
        for index, axis in enumerate(sliced):
            op.post(
                _slice_axis, op, axis, starts.at(index), ends.at(index), steps and steps.at(index)
            )


def _cut(size: Size, start: Size | None, end: Size | None, step: Size | None) -> Cut:
    if start is None or end is None or not isinstance(step, int):
        return Cut(None, None, None)
    # Going backwards, it starts within 0 to size - 1, and ends within -1 to size - 1.
    top = size if step > 0 else size - 1
    first, last = _position(start, size, 0, top), _position(end, size, -(step < 0), top)
    span = last - first if step > 0 else first - last
    if first != 0 or step < 0:
        span = maximum(span, 0)
    return Cut(first, step, (span + abs(step) - 1) // abs(step))


def _position(index: Size, size: Size, low: int, high: Size) -> Size:
    if isinstance(size, Symbol) and isinstance(index, int) and abs(index) >= ENDLESS:
        return high if index > 0 else minimum(low, high)
    if index == size or index == -1 == high - size:
        return high
    if nonnegative(index):
        return minimum(index, high)
    if not nonnegative(-index - 1):
        negative = -maximum(minimum(index, 0), -1)  # the least int64 cannot be negated
        return minimum(maximum(index + negative * size, low * negative), high)
    counted = maximum(size + index, low)
    return counted if high == size else minimum(counted, high)


def _slice_axis(
    op: DrawnNode, axis: int, first: Variable, last: Variable, by: Variable | None
) -> None:
    step = op.pick(by, {1: 5.0, 2: 1.5, -1: 1.2, -2: 0.4, 3: 0.4}) if by else 1
    check(step)
    size = op.pick(op.x.dim(axis), {1: 0.5, 2: 1.0, 3: 2.0, 4: 2.0, 5: 2.0, 7: 1.0})
    far = 2 ** (8 * op.required(1).numpy_dtype().itemsize - 1) - 1
    near = {n: 0.5 if n < 0 else 1.0 for n in range(-min(size, 9) - 1, min(size, 9) + 2)}
    if size > 9:
        near = dict.fromkeys(op.sketch.some(range(-size - 1, size + 2)), 1.0)
    usual = min(size, 9) + 2.0
    start = op.pick(first, near | ({0: usual} if step > 0 else {-1: usual, far: 1.0}))
    end = op.pick(last, near | ({size: 3.0, far: 3.0} if step > 0 else {-far - 1: usual}))
    # ONNX clamps a backward start up to 0, where Python would give nothing.
    picked = range(size)[max(start, -size) if step < 0 and size else start : end : step]
    op.y.dim(axis).set(len(picked))
    if op.y.listed:
        op.y.vector().set(map(op.x.item, picked))


def _counted_parts(up: Upgrade) -> None:
    if len(up.node.inputs) < 2 or up.node.inputs[1] is None or elements_of(up.input(1)) == []:
        up.node.resize_inputs(1)
        up.set(num_outputs=len(up.node.outputs))


class Split(Call, ops="Split"):
    traits = Trait.MOVES | Trait.QUANTIZABLE | Trait.TRANSPOSABLE
    since = 2
    moved = {"split": 1}
    upgrades = {18: _counted_parts}
    steering = (1,)
    choices = {"num_outputs": [ABSENT]}
    output_counts = (2, 1, 2, 3)

    def default(self, name: str) -> Any:
        return self.outputs if name == "num_outputs" and not self.has(1) else super().default(name)

    def shapes(self) -> list[Partial]:
        shape, axis, count = self.dims(), self.axis(), self.outputs
        parts = self.partial(1) if self.has(1) else None
        if not parts:
            self.require(self["num_outputs"] in (None, count))
            each = (shape[axis] + count - 1) // count if self.opset >= 18 else shape[axis] // count
            last = shape[axis] - each * (count - 1) if self.opset >= 18 else each
            self.at_least(last, 1 if self.opset >= 18 else 0)
            parts = [*[each] * (count - 1), last]
        self.require(len(parts) == count)
        if len(known := [part for part in parts if part is not None]) == count:
            self.equal(shape[axis], sum(known))
            for part in known:
                self.at_least(part, 0)
        return [with_size(shape, axis, part) for part in parts]

    def values(self, x: Array, *_: Array) -> Any:
        sizes: list[Any] = [shape[self.axis()] for shape in self.shapes()]
        return np.split(x, np.cumsum(sizes[:-1], dtype=int), self.axis())

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        total, sizes = joined_sizes(op, op.x, op.outputs)
        if split := op.input(1):
            op.scalar("num_outputs").set(ABSENT)
            split.vector().set(sizes)
            return sum_to(op, total, sizes)
        count, uneven = len(sizes), op.opset >= 18
        if uneven:
            op.scalar("num_outputs").set(count)
        each = -(-op.pick(total, [count, 2 * count, 3 * count - uneven]) // count)
        last = total.get() - each * (count - 1)
        check(last == each or (uneven and last > 0))
        for size, value in zip(sizes, [*[each] * (count - 1), last], strict=True):
            size.set(value)
        return None
