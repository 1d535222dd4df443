"""Pools: over a sliding window, over the whole image, and over regions of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from rewrite.engine.fuzz.solver import Variable, check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import minimum, nonnegative, product
from rewrite.engine.ops.call import Call, Partial, Trait, count
from rewrite.engine.ops.drawing import FLAG, MODEST, POSITIVE
from rewrite.engine.ops.others import Inferred
from rewrite.engine.ops.reordering import Order, Reordered
from rewrite.engine.ops.windows import (
    KERNEL_SIZES,
    STEPS,
    Slide,
    Windowed,
    draw_room,
    draw_slides,
    spatial_axes,
)

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode
    from rewrite.engine.fuzz.sketch import Value


class Pool(Windowed):
    passes = 3
    choices = {**Windowed.choices, "ceil_mode": {0: 2.0, 1: 1.0}}

    def slid(self, slide: Slide, axis: int) -> Slide:
        self.require(max(slide.before, slide.after) < slide.kernel, "its pads exceed its window")
        ceil, same = self["ceil_mode"] and slide.stride > 1, self["auto_pad"].startswith("SAME")
        self.require(
            not (ceil and same and slide.stride > slide.kernel), "runtimes disagree on its size"
        )
        if slide.before or slide.after:  # else a window may hold nothing but padding
            self.at_least(slide.size, slide.dilation)
        slide = super().slid(slide, axis)
        room = slide.size + slide.before + slide.after - slide.reach
        if same or slide.stride == 1:
            return slide
        # ONNX Runtime also takes an input that is smaller than the window, and rounds that up.
        if not (nonnegative(room - slide.size + 1) or self.sizing.holds(room, 0)):
            return slide._replace(results=None)
        if ceil:  # a last window that would start in the padding is dropped
            last = minimum(room + slide.stride - 1, slide.size + slide.before - 1)
            return slide._replace(results=last // slide.stride + 1)
        return slide

    def shapes(self) -> list[Partial]:
        slides = self.slides()
        self.at_least(self.dims()[1], 1)
        return [[*self.dims()[:2], *(each.results for each in slides)]] * 2

    def operations(self, results: int) -> int:
        return results * count(self["kernel_shape"] or ())

    def total(self, x: Array, border: float = 0) -> Any:
        return self.over_taps(np.add, x, border)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.dim(1).set(op.x.dim(1).within(POSITIVE))
        kernel = op.ints("kernel_shape")
        kernel.length.set(spatial_axes(op))
        for indices in op.outputs[1:]:
            indices.like(op.y)
        draw_slides(op, kernel.variables(), _draw_sizes)


def _draw_sizes(op: DrawnNode, axis: int, slide: Slide) -> None:
    size, room = draw_room(op, slide)
    mode, stride = op.get("auto_pad"), slide.stride
    check(slide.dilation <= size or not (slide.before or slide.after))
    if mode.startswith("SAME"):
        check(slide.reach >= stride)
    elif op.get("ceil_mode") and room % stride:
        # Opsets disagree about a window that starts in the padding.
        check(mode == "NOTSET" and room - room % stride + stride < size + slide.before)
        room += stride
    slide.results.set(room // stride + 1)


class MaxPool(Pool, ops="MaxPool"):
    traits = Trait.NEVER_ROUNDS | Trait.QUANTIZABLE
    choices = {**Pool.choices, "storage_order": {0: 5.0, 1: 1.0}}
    output_counts = (1, 1, 1, 1, 2)

    def values(self, x: Array) -> Any:
        """Beside a NaN, ONNX Runtime's result depends on the NaN's place in the window."""
        border = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        return self.over_taps(np.maximum, x, border)


class AveragePool(Pool, ops="AveragePool"):
    traits = Trait.QUANTIZABLE
    choices = {**Pool.choices, "count_include_pad": FLAG}

    def values(self, x: Array) -> Any:
        return self.total(x) / self.total(np.ones_like(x), bool(self["count_include_pad"]))


class LpPool(Pool, ops="LpPool"):
    since = 2
    choices = {**Pool.choices, "p": (2, 1, 3)}

    def values(self, x: Array) -> Any:
        return self.total(np.abs(x) ** self["p"]) ** np.divide(1, self["p"])


class GlobalPool(Call):
    traits = Trait.TRANSPOSABLE

    def reduced_axes(self) -> list[int]:
        return list(range(2, self.rank()))

    def shapes(self) -> list[Partial]:
        self.require(self.rank() >= 3)
        self.at_least(product(self.dims()[1:]), 1)
        return [[*self.dims()[:2], *[1] * (self.rank() - 2)]]

    def values(self, x: Array) -> Any:
        axes = tuple(self.reduced_axes())
        if p := self["p"]:
            return (np.abs(x) ** p).sum(axes, keepdims=True) ** (1 / p)
        return (x.max if Trait.NEVER_ROUNDS in self.traits else x.mean)(axes, keepdims=True)

    def reordered(self, order: Order) -> Reordered:
        return self.leaving(order, [0, 1])

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.has(op.x.dim(0), op.x.dim(1), *[1] * spatial_axes(op))


GlobalPool.variant("GlobalAveragePool", traits=Trait.QUANTIZABLE)
GlobalPool.variant("GlobalMaxPool", traits=Trait.NEVER_ROUNDS)
GlobalPool.variant("GlobalLpPool", choices={"p": (2, 1, 3)})


class MaxUnpool(Windowed, ops="MaxUnpool"):
    steering = (2,)
    listed = (1,)

    def shapes(self) -> list[Partial] | None:
        return [self.partial(2)] if self.has(2) else None

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        for shape in op.given(2):
            op.post(lambda target: target.vector().set(op.y.dims()), shape)
        op.required(1).like(op.x)
        op.y.dim(1).set(op.x.dim(1))
        kernel = op.ints("kernel_shape")
        kernel.length.set(count := spatial_axes(op))
        op.ints("pads", [0] * 2 * count).set([0] * 2 * count)
        for i, stride in enumerate(op.ints("strides", [1] * count).variables()):
            size = op.pick(op.x.dim(i + 2).within(POSITIVE), {1: 1.0, 2: 1.0})
            k = op.pick(kernel.at(i).within(POSITIVE), KERNEL_SIZES)
            op.y.dim(i + 2).set((size - 1) * op.pick(stride.within(POSITIVE), STEPS) + k)
        places = range(op.y.size())
        for item in op.required(1).items():
            op.pick(item.within(places), places[:16])


def _regions(op: DrawnNode, boxes: Value, *pooled: Variable) -> None:
    op.x.rank.set(4)
    for size in (*op.x.dims(), boxes.dim(0), *pooled):
        op.pick(size.within(MODEST), (1, 2, 3))
    op.y.has(boxes.dim(0), op.x.dim(1), *pooled)


class MaxRoiPool(Inferred, ops="MaxRoiPool"):
    listed = (1,)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        boxes, pooled = op.required(1), op.ints("pooled_shape")
        boxes.has(boxes.dim(0), 5)
        pooled.length.set(2)
        _regions(op, boxes, *pooled.variables())
        for image in boxes.items()[::5]:
            op.pick(image.within(images := range(op.x.dim(0).get())), images)


class RoiAlign(Inferred, ops="RoiAlign"):
    since = 16
    upgrades = {16: lambda up: up.set(coordinate_transformation_mode="output_half_pixel")}
    listed = (1, 2)
    choices = {"sampling_ratio": (0, 2)}

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        boxes = op.required(1)
        boxes.has(boxes.dim(0), 4)
        op.required(2).has(boxes.dim(0))
        op.offer("mode", ("avg", "max"))
        op.offer("coordinate_transformation_mode", ("half_pixel", "output_half_pixel"))
        _regions(op, boxes, op.scalar("output_height"), op.scalar("output_width"))
        for image in op.required(2).items():
            op.pick(image.within(images := range(op.x.dim(0).get())), images)
