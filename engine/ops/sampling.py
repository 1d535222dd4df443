"""Ops that read images at places which their other inputs give, and that pick among boxes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from rewrite.engine.fuzz.solver import Variable, check
from rewrite.engine.ops.call import PRODUCT
from rewrite.engine.ops.drawing import (
    FEW,
    FLAG,
    MODEST,
    POSITIVE,
    equal_products,
    one_element,
    rank_from,
)
from rewrite.engine.ops.others import Inferred
from rewrite.engine.ops.upgrade import Upgrade
from rewrite.engine.ops.windows import KERNEL_SIZES, PADS, STEPS

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode


def _grid_sample(up: Upgrade) -> None:
    up.set(mode=up.get("mode", "bilinear").removeprefix("bi"))


class GridSample(Inferred, ops="GridSample"):
    since = drawn_since = 20
    upgrades = {20: _grid_sample}

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        (grid := op.required(1)).dtype.set(op.x.dtype)
        rank = op.pick(op.x.rank.within((4, 5)), {4: 4.0, 5: 1.0})
        check(op.offer("mode", ("linear", "nearest", "cubic")) != "cubic" or rank == 4)
        op.offer("padding_mode", ("zeros", "border", "reflection"))
        op.offer("align_corners", FLAG)
        places = [grid.dim(axis) for axis in range(1, rank - 1)]
        for size in (*op.x.dims(), *places):
            size.within(POSITIVE)
        grid.has(op.x.dim(0), *places, rank - 2)
        op.keep_within(grid, -1.5, 1.5)
        op.y.has(*op.x.dims()[:2], *places)


class AffineGrid(Inferred, ops="AffineGrid"):
    steering = (1,)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        wanted = op.required(1).vector()
        axes = op.pick(wanted.length.within((4, 5)), {4: 3.0, 5: 1.0}) - 2
        batch, _, *sizes = (op.pick(each.within(MODEST), (2, 3, 1)) for each in wanted.variables())
        op.offer("align_corners", FLAG)
        op.x.has(batch, axes, axes + 1)
        op.y.has(batch, *sizes, axes)


class CenterCropPad(Inferred, ops="CenterCropPad"):
    steering = (1,)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        rank, wanted = rank_from(op.x, 1), op.required(1).vector()
        listed = op.stated_list("axes", range(1, rank + 1))
        axes = op.axes(listed, rank) if listed else list(range(rank))
        wanted.length.set(len(axes))
        sizes = {axis: wanted.at(at).within(POSITIVE) for at, axis in enumerate(axes)}
        op.y.has(*(sizes.get(axis, size) for axis, size in enumerate(op.x.dims())))


def _places(op: DrawnNode, sizes: list[Variable], kernel: list[Variable]) -> list[int]:
    """How many a window has along each axis."""
    count, places = len(sizes), []
    strides, dilations = (op.ints(name, [1] * count) for name in ("strides", "dilations"))
    pads = op.ints("pads", [0] * 2 * count)
    for i, size in enumerate(sizes):
        stride, dilation = (
            op.pick(row.at(i).within(MODEST), STEPS) for row in (strides, dilations)
        )
        reach = (op.pick(kernel[i].within(range(1, 17)), KERNEL_SIZES) - 1) * dilation + 1
        least = reach - sum(op.pick(pads.at(at).within(range(17)), PADS) for at in (i, i + count))
        legal = range(max(least, 1), POSITIVE.stop)
        places.append((op.pick(size.within(legal), legal[:3]) - least) // stride + 1)
    return places


class Col2Im(Inferred, ops="Col2Im"):
    steering = (1, 2)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        image, block = op.required(1).vector(), op.required(2).vector()
        block.length.set(image.length)
        op.pick(image.length.within((1, 2, 3)), {2: 4.0, 3: 1.0})
        places = _places(op, image.variables(), block.variables())
        op.x.has(op.x.dim(0).within(POSITIVE), op.x.dim(1), math.prod(places))
        op.y.has(op.x.dim(0), op.y.dim(1).within(POSITIVE), *image.variables())
        op.x.dim(1).set(op.y.dim(1).get() * math.prod(block.get()))


class DeformConv(Inferred, ops="DeformConv"):
    passes = PRODUCT
    weights = 1

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        x, w = op.x, op.required(1)
        x.rank.set(4)
        w.rank.set(4)
        groups, shared = (op.offer(name, {1: 2.0, 2: 1.0}) for name in ("group", "offset_group"))
        op.post(equal_products, op, [op.scalar("group"), w.dim(1).within(POSITIVE)], [x.dim(1)])
        op.post(equal_products, op, [op.scalar("group"), op.number("filters", FEW)], [w.dim(0)])
        check(groups > 0 and shared > 0 and x.dim(1).get() % shared == 0)
        places = _places(op, x.dims()[2:], w.dims()[2:])
        kernel = [size.get() for size in w.dims()[2:]]
        op.ints("kernel_shape", kernel).set(kernel)
        batch, taps = x.dim(0).within(POSITIVE), shared * math.prod(kernel)
        op.required(2).has(batch, 2 * taps, *places)
        op.keep_within(op.required(2), -2.0, 2.0)
        for bias in op.given(3):
            bias.has(w.dim(0))
        for mask in op.given(4):
            mask.has(batch, taps, *places)
        op.y.has(batch, w.dim(0), *places)


class NonMaxSuppression(Inferred, ops="NonMaxSuppression"):
    guesses = True
    listed = (2,)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        scores, boxes = op.required(1), op.pick(op.x.dim(1).within(MODEST), (1, 3, 6))
        op.offer("center_point_box", FLAG)
        op.x.has(op.x.dim(0), boxes, 4)
        op.keep_within(op.x, 0.0, 4.0)
        scores.has(op.x.dim(0), scores.dim(1), boxes)
        for limit in op.given(2, 3, 4):
            one_element(op, limit)
        for most in op.given(2):
            op.pick(most.item(0), (1, 2, 10, 0))
        for share in op.given(1, 3, 4):
            op.keep_within(share, 0.0, 1.0)
        op.y.has(op.y.dim(0), 3)
