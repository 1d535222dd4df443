"""Resize, and Upsample before it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.fuzz.solver import check
from rewrite.engine.graph.constants import Array, array_of
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.symbols import Size
from rewrite.engine.ops.call import Call, InvalidNode, Partial, Trait, along, count
from rewrite.engine.ops.drawing import ABSENT, FLAG, POSITIVE
from rewrite.engine.ops.reordering import Order, Reordered, positions
from rewrite.engine.ops.slices import ENDLESS
from rewrite.engine.ops.upgrade import Upgrade

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode
    from rewrite.engine.fuzz.sketch import Row

TRANSFORMS = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
ROUNDINGS = ("round_prefer_floor", "floor", "ceil", "round_prefer_ceil")
_FACTORS = {1: 2.0, 2: 2.0, 0.5: 1.0, 1.25: 0.7, 3: 0.4, 1.5: 0.4, 0.75: 0.3}
TIE = 1e-6  # ONNX Runtime takes a position this close to a half for a half


def _with_region(up: Upgrade) -> None:
    scales, no_region = up.input(1), up.constant([], np.float32)
    mapping = {"coordinate_transformation_mode": "asymmetric"}
    up.set(**mapping)
    if up.get("mode", "nearest") == "nearest":
        # The old op rounds down along the axes that it enlarges, and up along those it shrinks.
        factors = np.ones(1) if up.node.meta.pop("enlarges", False) else array_of(scales)
        if factors is not None and not factors.min() < 1 < factors.max():
            up.set(nearest_mode="floor" if factors.min() >= 1 else "ceil")
        else:
            one = up.constant(1, np.float32)
            shrinking, scales = (up.before(op, [scales, one]) for op in ("Min", "Max"))
            up.set(nearest_mode="floor")
            up.after(0, "Resize", no_region, shrinking, nearest_mode="ceil", **mapping)
    up.set_input(2, scales)
    up.set_input(1, no_region)


def _with_optional_inputs(up: Upgrade) -> None:
    if up.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        raise InvalidNode("tf_half_pixel_for_nn has no counterpart after opset 12")
    sized = len(up.node.inputs) > 3 and up.node.inputs[3] is not None
    if sized and shape_of(up.input(3)) != [0]:
        up.set_input(2, None)
    else:
        up.node.resize_inputs(3)
    if up.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        up.set_input(1, None)


class Resize(Call, ops="Resize"):
    traits = Trait.QUANTIZABLE | Trait.TRANSPOSABLE
    since, drawn_since = 11, 13
    upgrades = {11: _with_region, 13: _with_optional_inputs}
    steering = (1, 2, 3)
    choices = {
        "mode": {"nearest": 2.0, "linear": 2.0, "cubic": 0.5},
        "coordinate_transformation_mode": TRANSFORMS,
        "nearest_mode": ROUNDINGS,
    }
    input_counts = (3, 4)

    def wanted(self) -> tuple[dict[int, Any], dict[int, Any]]:
        """The scales and the sizes that it asks for, by axis. One of them is empty."""
        self.require(min(self["axes"] or [0]) >= 0, "ONNX Runtime misreads negative axes")
        cropped = self["coordinate_transformation_mode"] == "tf_crop_and_resize"
        self.require(not cropped, "runtimes disagree about the size of a crop")
        scales, sizes = (
            self.partial(at) if self.has(at) else () for at in (1 + (self.opset >= 11), 3)
        )
        axes = self.axes(self["axes"] or range(self.rank()))
        self.require(sorted([len(scales), len(sizes)]) == [0, len(axes)])
        return dict(zip(axes, scales, strict=False)), dict(zip(axes, sizes, strict=False))

    def shapes(self) -> list[Partial]:
        stretches = self["keep_aspect_ratio_policy"] in (None, "stretch")
        self.require(stretches, "it keeps the aspect ratio")
        (scales, sizes), result = self.wanted(), list[Size | None](self.dims())
        for axis, size in enumerate(self.dims()):
            if axis in sizes or (scale := scales.get(axis, 1.0)) is None:
                result[axis] = sizes.get(axis)
                continue
            self.require(0 < scale < ENDLESS)
            result[axis] = self.scaled(size, scale)
        for axis, size in sizes.items():
            if size is not None:
                self.at_least(size, 1)
                self.at_least(self.dims()[axis], 1)
        return [result]

    def scaled(self, size: Size, scale: float) -> Size | None:
        """10 * 0.7 is 7 in the runtime's single precision, and just under in double."""
        if isinstance(size, int):
            return int(np.float32(size) * np.float32(scale))
        above, below = scale.as_integer_ratio()
        return size * above // below if below <= 16 else None

    def positions(self, axis: int) -> Array:
        """Where in the input each element of the result lies, as float32 gives it."""
        size, results = (
            np.float32(count(self.dims()[axis : axis + 1])),
            np.float32(self.result()[axis]),
        )
        scale = np.float32(self.wanted()[0].get(axis, results / size))
        at = np.arange(results, dtype=np.float32)
        match self["coordinate_transformation_mode"]:
            case _ if scale == 1 or self.result() == list(self.dims()):
                return at
            case "asymmetric":
                return at / scale
            case "align_corners" | "pytorch_half_pixel" if results == 1:
                return at
            case "align_corners":
                return at * (size - 1) / (results - 1)
            case "half_pixel" | "pytorch_half_pixel":
                return (at + np.float32(0.5)) / scale - np.float32(0.5)
        raise NotImplementedError

    def values(self, x: Any, *_: Array) -> Any:
        linear = self["mode"] == "linear" and x.dtype.kind == "f"
        if self["antialias"] or not x.size or not (linear or self["mode"] == "nearest"):
            raise NotImplementedError
        for axis, size in enumerate(x.shape):
            at = self.positions(axis)
            if not linear:
                x = x.take(
                    np.clip(_nearest(at, self["nearest_mode"]), 0, size - 1).astype(int), axis
                )
            elif not np.array_equal(at, np.arange(size)):
                below = (at := np.clip(at, 0, size - 1)).astype(int)
                part = along(at - below, axis, x.ndim)
                x = (
                    x.take(below, axis) * (1 - part)
                    + x.take(np.minimum(below + 1, size - 1), axis) * part
                )
        return x

    def reordered(self, order: Order) -> Reordered:
        scales, sizes = self.wanted()
        kept = {a for a, n in enumerate(self.dims()) if scales.get(a) == 1 or sizes.get(a) == n}
        kept |= set(range(self.rank())) - scales.keys() - sizes.keys()
        self.require(not self["antialias"])
        # ONNX Runtime interpolates only along the axes after the channels.
        self.require(self["mode"] == "nearest" or (len(order) > 3 and set(order[:2]) <= kept))
        if self["axes"]:
            return Reordered([order], stated={"axes": positions(order, self["axes"])})
        return Reordered([order], picks={3 if sizes else 2: order})

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.rank.set(op.x.rank)
        rank = op.pick(op.x.rank.within(range(2, 6)), {4: 4.0, 2: 1.0, 3: 1.0})
        check(rank in (2, 4) or op.get("mode") != "cubic")
        rare = {"half_pixel_symmetric": 0.4 * (op.opset >= 19)}
        rare["tf_crop_and_resize"] = 1.5 * bool(op.input(1))
        transforms = dict.fromkeys(TRANSFORMS, 1.0) | {k: w for k, w in rare.items() if w}
        cropped = op.offer("coordinate_transformation_mode", transforms) == "tf_crop_and_resize"
        op.offer("antialias", {0: 4.0, 1: 1.0} if op.get("mode") != "nearest" else [0])
        op.offer("exclude_outside", FLAG if op.get("mode") == "cubic" else [0])
        fixed = {2: 0, 3: 1}.get(rank, 2)  # ONNX Runtime interpolates only the last axes
        if op.varies("axes"):
            op.pick(op.ints("axes").length, {ABSENT: 4.0, 1: 0.5, 2: 0.5})
        axes = list(range(rank))
        if listed := op.stated_list("axes", (1, 2)):
            axes = [op.pick(each.within(axes), axes[fixed:]) for each in listed.variables()]
            check(len(set(axes)) == len(axes))
        for axis in {*range(fixed), *(axis for axis in range(rank) if axis not in axes)}:
            op.y.dim(axis).set(op.x.dim(axis))
        for region in op.given(1):
            ends = [
                (0, 1) if axis < fixed else (0.25, op.decide("end", (0.75, 1.5))) for axis in axes
            ]
            region.vector().set([pair[side] for side in FLAG for pair in ends] if cropped else [])
        if sizes := op.input(3):
            for unused in op.given(2):
                unused.has(0)
            return _draw_sizes(op, sizes.vector(), axes, all(axis >= fixed for axis in axes))
        factors = op.required(2).vector()
        factors.length.set(len(axes))
        for axis, factor in zip(axes, factors.variables(), strict=True):
            value = np.float32(op.pick(factor, [1] if axis < fixed else _FACTORS))
            op.y.dim(axis).set(int(np.float32(op.x.dim(axis).get()) * value))
        return None


def _draw_sizes(op: DrawnNode, sizes: Row, axes: list[int], all_free: bool) -> None:
    policies = ("stretch", "not_larger", "not_smaller")[: 3 if all_free else 1]
    if (policy := op.offer("keep_aspect_ratio_policy", policies)) == "stretch":
        return sizes.set(map(op.y.dim, axes))
    sizes.length.set(len(axes))
    had = [op.x.dim(axis).within(POSITIVE).get() for axis in axes]
    ratios = [
        each.within(POSITIVE).get() / n for each, n in zip(sizes.variables(), had, strict=True)
    ]
    for axis, size in zip(axes, had, strict=True):
        op.y.dim(axis).set(int(size * (min if policy == "not_larger" else max)(ratios) + 0.5))
    return None


def _nearest(at: Array, rounding: str) -> Any:
    below = np.floor(at)
    if rounding in ("floor", "ceil"):
        return below if rounding == "floor" else np.ceil(at)
    tie = np.abs(at - below - 0.5) <= TIE
    return below + np.where(tie, rounding == "round_prefer_ceil", at - below > 0.5)


def _renamed(up: Upgrade) -> None:
    up.node.op_type = "Resize"
    up.node.meta["enlarges"] = True
    if up.get("mode") == "bilinear":
        up.set(mode="linear")


class Upsample(Resize, ops="Upsample"):
    moved = {"scales": 1}
    upgrades = {10: _renamed}

    @classmethod
    def promoted_type(cls, position: int, data: Any) -> Any:
        return ir.DataType.FLOAT

    @classmethod
    def can_be_drawn(cls) -> bool:
        return False
