"""Convolutions."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from rewrite.engine.fuzz.solver import check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import Size
from rewrite.engine.ops.call import PRODUCT, Call, Partial, Trait, Undecided, along, count
from rewrite.engine.ops.drawing import ABSENT, FEW, MODEST, POSITIVE, equal_products, one_element
from rewrite.engine.ops.others import Inferred
from rewrite.engine.ops.products import MatMulInteger, centred
from rewrite.engine.ops.quantization import QLINEAR_ROLES, qlinear_grids
from rewrite.engine.ops.taps import over_indices, scattered, strided
from rewrite.engine.ops.windows import (
    PADS,
    Slide,
    Windowed,
    draw_room,
    draw_slides,
    runs_at,
    spatial_axes,
)

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode
    from rewrite.engine.fuzz.sketch import Value


class Conv(Windowed, ops="Conv"):
    common = True
    passes = PRODUCT
    weights: ClassVar[int] = 1
    bias: ClassVar[int | None] = 2
    takes_only_pads = True
    roles = {2: "addend"}
    choices = {**Windowed.choices, "group": {1: 4.0, 2: 2.0, 3: 0.5}}

    def fault(self) -> str:
        both = self["auto_pad"] != "NOTSET" and any(self.stated.get("pads", ()))
        return "it has both pads and auto_pad" if both else ""

    def summed(self) -> tuple[int, Size]:
        return 1, self.dims(self.weights)[1] * self["group"]

    def channel_axis(self) -> int:
        return 0

    def channels(self) -> Size:
        """Of the result."""
        w, group = self.dims(self.weights), self["group"]
        self.equal(self.dims()[1], w[1] * group)
        self.equal(w[0] % group, 0)
        return w[0]

    def shapes(self) -> list[Partial]:
        slides, w = self.slides(), self.dims(self.weights)
        self.require(self["group"] > 0)
        self.matches(w[2:], self["kernel_shape"])
        self.at_least(w[0] * w[1], 1)
        channels = self.channels()
        with suppress(Undecided):
            for bias in self.given(self.bias) if self.bias else ():
                self.matches(bias, [channels])
        return [[self.dims()[0], channels, *(each.results for each in slides)]]

    def operations(self, results: int) -> int:
        return 2 * results * count(self.dims(self.weights)[1:])

    def values(self, x: Array, w: Array, b: Array | None = None) -> Any:
        group = self["group"]
        grouped: Any = w.reshape(group, len(w) // group, *w.shape[1:])

        def weigh(tap: Any, met: Array) -> Any:
            split = met.reshape(len(x), group, w.shape[1], *met.shape[2:])
            return np.einsum("ngc...,gmc->ngm...", split, grouped[..., *tap])

        y = self.over_taps(np.add, x, weigh=weigh)
        return np.reshape(y, self.result()) + (0 if b is None else along(b, 1, x.ndim))

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        cls.draw_between(op, op.x, op.y)

    @classmethod
    def draw_between(cls, op: DrawnNode, grouped: Value, whole: Value) -> None:
        """The weights' first axis is as long as the channels of `whole`."""
        w = op.required(cls.weights)
        axes = spatial_axes(op, w)
        whole.dim(1).set(w.dim(0).within(POSITIVE))
        for bias in op.given(cls.bias) if cls.bias else ():
            bias.has(op.y.dim(1))
        group = op.scalar("group").within(MODEST)
        if group.get() == 1:
            grouped.dim(1).set(w.dim(1).within(POSITIVE))
        else:
            each = op.number("filters", (1, 2))
            op.post(equal_products, op, [group, w.dim(1).within(POSITIVE)], [grouped.dim(1)])
            op.post(equal_products, op, [group, each], [w.dim(0)])
        kernel = [w.dim(i + 2) for i in range(axes)]
        op.ints("kernel_shape").set(kernel)
        draw_slides(op, kernel, cls.draw_sizes)
        op.post(lambda: op.ints("kernel_shape", [size.get() for size in kernel]))

    @staticmethod
    def draw_sizes(op: DrawnNode, axis: int, slide: Slide) -> None:
        slide.results.set(draw_room(op, slide)[1] // slide.stride + 1)


class ConvInteger(Conv, ops="ConvInteger"):
    bias = None
    roles = MatMulInteger.roles

    def shapes(self) -> list[Partial]:
        with suppress(Undecided):
            self.single(2)
            for zero in self.given(3):
                self.matches(zero, zero if zero in ((), (1,)) else self.dims(1)[:1])
        return super().shapes()

    def values(self, x: Array, w: Array, x_zero: Any = None, w_zero: Any = None) -> Any:
        by_filter = None if w_zero is None else along(w_zero, 0, w.ndim)
        return super().values(centred(x, x_zero), centred(w, by_filter))

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        for zero in op.given(2, 3):
            one_element(op, zero)
        super().draw(op)


class QLinearConv(Conv, ops="QLinearConv"):
    traits = Trait.QUANTIZES
    weights, bias = 3, 8
    takes_only_pads = False
    roles = QLINEAR_ROLES
    values = Call.values

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.dtype.set(op.x.dtype)
        op.post(qlinear_grids, op, op.y.dim(1))
        super().draw(op)


class ConvTranspose(Conv, ops="ConvTranspose"):
    takes_only_pads = False

    def summed(self) -> tuple[int, Size]:
        return 1, self.dims(1)[0]

    def channel_axis(self) -> int:
        return 1

    def channels(self) -> Size:
        w, group = self.dims(1), self["group"]
        self.equal(self.dims()[1], w[0])
        self.equal(w[0] % group, 0)
        return w[1] * int(group)

    def slid(self, slide: Slide, axis: int) -> Slide:
        mode, extras, wanted = self["auto_pad"], self["output_padding"], self["output_shape"]
        self.require(len(extras) == len(wanted or extras) == self.rank() - 2)
        self.require(0 <= extras[axis] < max(slide.stride, slide.dilation))
        full = (slide.size - 1) * slide.stride + slide.reach + extras[axis]
        if wanted or mode.startswith("SAME"):
            self.require(wanted or not extras[axis], "ONNX and ONNX Runtime disagree on its size")
            results = wanted[axis] if wanted else slide.size * slide.stride
            self.require(
                self.sizing.holds(full, results), "its result may be larger than its taps reach"
            )
            slide = slide.padded_by(full - results, mode == "SAME_UPPER")
        self.at_least(full - slide.before - slide.after, 1)
        return slide._replace(results=full - slide.before - slide.after)

    def operations(self, results: int) -> int:
        return 2 * count(self.dims()) * count(self.dims(1)[1:])

    def values(self, x: Array, w: Array, b: Array | None = None) -> Any:
        group, slides = self["group"], self.slides()
        room = [s.before + s.results + s.after for s in slides]
        split = x.reshape(len(x), group, len(w) // group, *x.shape[2:])
        grouped: Any = w.reshape(group, len(w) // group, *w.shape[1:])

        def part(tap: Any) -> Any:
            products = np.einsum("ngc...,gcm->ngm...", split, grouped[..., *tap])
            return scattered(products, runs_at(tap, slides, x.shape[2:]), room)

        whole = over_indices(np.add, w.shape[2:], part)
        y = strided(whole, [(s.before, 1, s.results) for s in slides]).reshape(self.result())
        return y if b is None else y + along(b, 1, x.ndim)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.ints("output_padding", [0] * (axes := spatial_axes(op)))
        if op.varies("output_shape"):
            op.pick(op.ints("output_shape").length, {ABSENT: 6.0, axes: 1.0})
        if wanted := op.stated_list("output_shape", [axes]):
            wanted.set(op.y.dims()[2:])
        cls.draw_between(op, op.y, op.x)

    @staticmethod
    def draw_sizes(op: DrawnNode, axis: int, slide: Slide) -> None:
        extra = op.pick(op.ints("output_padding").at(axis).within(range(slide.stride)), PADS)
        same, size = op.get("auto_pad").startswith("SAME"), slide.size.get()
        check(not same or (slide.reach >= slide.stride and not extra))
        full = (size - 1) * slide.stride + slide.reach + extra - slide.before - slide.after
        slide.results.set(size * slide.stride if same else full)
        # ONNX's inference stops at a stated size below the input's, and gives too low a rank.
        check(slide.results.get() >= size or op.ints("output_shape").length.get() is ABSENT)


class CausalConvWithState(Inferred, ops="CausalConvWithState"):
    passes = PRODUCT
    output_counts = (2,)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.x.rank.set(3)
        op.y.like(op.x)
        op.offer("activation", ("none", "silu", "swish"))
        batch, channels, _ = (size.within(POSITIVE) for size in op.x.dims())
        kept = op.number("kept", FEW).within(MODEST).get()
        op.required(1).has(channels, 1, kept + 1)
        for bias in op.given(2):
            bias.has(channels)
        for state in (*op.given(3), op.outputs[-1]):
            state.has(batch, channels, kept)
