"""What convolutions and pools have in common: a window that slides over the spatial axes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from rewrite.engine.fuzz.solver import Variable, check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import Size, maximum, nonnegative
from rewrite.engine.ops.call import Call, Undecided
from rewrite.engine.ops.drawing import MODEST, POSITIVE
from rewrite.engine.ops.taps import Run, over_indices, strided

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode
    from rewrite.engine.fuzz.sketch import Value

_FILLS = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
AUTO_PAD = {"NOTSET": 9.0, "SAME_UPPER": 1.0, "SAME_LOWER": 1.0, "VALID": 1.0}
KERNEL_SIZES = {1: 2.0, 2: 3.0, 3: 2.0}
STEPS = {1: 5.0, 2: 2.0, 3: 0.3}
PADS = {0: 4.0, 1: 3.0, 2: 0.5}


class Slide(NamedTuple):
    """How the window moves along one axis."""

    size: Any
    kernel: Any
    stride: int
    dilation: int
    before: Any  # padding
    after: Any
    results: Any = None

    @property
    def reach(self) -> Any:
        return (self.kernel - 1) * self.dilation + 1

    def padded_by(self, total: Size, upper: bool) -> Slide:
        """With `upper`, an odd element of padding goes after the data."""
        small, large = total // 2, total - total // 2
        return self._replace(before=small if upper else large, after=large if upper else small)


class Windowed(Call):
    choices: ClassVar[Mapping[str, Any]] = {"auto_pad": AUTO_PAD}
    takes_only_pads: ClassVar[bool] = False  # whether its pads may be all that an axis has

    def default(self, name: str) -> Any:
        if name == "kernel_shape" and self.weights is not None:
            return self.dims(self.weights)[2:]
        if name not in _FILLS:
            return super().default(name)
        if "kernel_shape" in self.stated:
            axes = len(self["kernel_shape"])
        else:
            axes = self.rank(self.weights if self.fact(0).shape is None and self.weights else 0) - 2
        return (_FILLS[name],) * axes * (2 if name == "pads" else 1)

    def is_default(self, name: str) -> bool:
        if name in _FILLS:
            return all(item == _FILLS[name] for item in self[name])
        return self.weights is not None if name == "kernel_shape" else super().is_default(name)

    def slides(self) -> list[Slide]:
        self.require((axes := self.rank() - 2) > 0)
        with suppress(Undecided):
            self.require(not self.weights or self.rank(self.weights) == axes + 2)
        self.require(len(kernel := self["kernel_shape"]) == axes)
        mode, pads = self["auto_pad"], self["pads"]
        self.require(mode == "NOTSET" or "pads" not in self.stated, "it has both pads and auto_pad")
        steps = self["strides"], self["dilations"]
        self.require({len(pads) / 2, *map(len, steps)} == {axes})
        self.require(min(pads) >= 0 and min(map(min, steps)) > 0)
        for size in kernel:
            self.at_least(size, 1)
        for size in self.dims()[2:]:
            self.at_least(size, 0 if self.takes_only_pads and mode == "NOTSET" else 1)
        columns = zip(self.dims()[2:], kernel, *steps, pads, pads[axes:], strict=False)
        return [self.slid(Slide(*column), axis) for axis, column in enumerate(columns)]

    def slid(self, slide: Slide, axis: int) -> Slide:
        """With its padding resolved, and the size of the result."""
        if self["auto_pad"].startswith("SAME"):
            self.require(slide.dilation == 1, "runtimes disagree about SAME with dilations")
            results = (slide.size + slide.stride - 1) // slide.stride
            total = (results - 1) * slide.stride + slide.reach - slide.size
            # ONNX Runtime then crops, by the half of it that is rounded towards zero.
            crops = not nonnegative(total + 1) and not nonnegative(slide.reach + 1 - slide.stride)
            self.require(not crops, "runtimes disagree about SAME with so long a stride")
            slide = slide.padded_by(maximum(total, 0), self["auto_pad"] == "SAME_UPPER")
            return slide._replace(results=results)
        room = slide.size + slide.before + slide.after - slide.reach
        self.at_least(room, 0)
        return slide._replace(results=room // slide.stride + 1)

    def explicit(self) -> dict[str, Any]:
        slides, found = self.slides(), super().explicit()
        found["pads"] = (*(each.before for each in slides), *(each.after for each in slides))
        found.setdefault("dilations", self["dilations"])
        return {name: x for name, x in found.items() if name not in ("auto_pad", "output_shape")}

    def over_taps(
        self, join: Any, x: Array, border: float = 0, weigh: Callable[..., Array] | None = None
    ) -> Any:
        """Join the elements that each place in the window meets. Past the padding are 0s."""
        slides = self.slides()
        x = np.pad(
            x, [(0, 0), (0, 0), *((s.before, s.after) for s in slides)], constant_values=border
        )
        if self["ceil_mode"]:
            beyond = [(0, s.stride + s.reach) for s in slides]
            x = np.pad(x, [(0, 0), (0, 0), *beyond], constant_values=min(border, 0))

        def part(tap: Sequence[int]) -> Array:
            met = strided(x, runs_at(tap, slides, [each.results for each in slides]))
            return weigh(tap, met) if weigh else met

        return over_indices(join, [each.kernel for each in slides], part)


def runs_at(tap: Sequence[int], slides: Sequence[Slide], counts: Sequence[int]) -> list[Run]:
    """Where one place in the window goes."""
    return [(t * s.dilation, s.stride, n) for t, s, n in zip(tap, slides, counts, strict=True)]


def spatial_axes(op: DrawnNode, *alike: Value) -> int:
    """The number of spatial axes."""
    for value in (*op.outputs, *alike):
        value.rank.set(op.x.rank)
    op.y.dim(0).set(op.x.dim(0))
    rank: int = op.pick(op.x.rank.within(range(3, 6)), {3: 3.0, 4: 4.0, 5: 0.4})
    return rank - 2


def draw_slides(op: DrawnNode, kernel: list[Variable], sized: Callable[..., None]) -> None:
    """`sized(op, axis, slide)` relates the sizes along an axis, once its attributes are drawn."""
    count = len(kernel)
    strides, dilations = (op.ints(name, [1] * count) for name in ("strides", "dilations"))
    pads = op.ints("pads", [0] * 2 * count)
    if op.get("auto_pad") != "NOTSET":
        pads.set([0] * 2 * count)
    if op.get("auto_pad").startswith("SAME"):
        dilations.set([1] * count)

    def draw_axis(i: int) -> None:
        k = op.pick(kernel[i].within(MODEST), KERNEL_SIZES)
        steps = [op.pick(row.at(i).within(MODEST), STEPS) for row in (strides, dilations)]
        legal = range(k if op.entry.weights is None else MODEST.stop)
        ends = [op.pick(pads.at(at).within(legal), PADS) for at in (i, i + count)]
        source, result = (value.dim(i + 2).within(POSITIVE) for value in (op.x, op.y))
        sized(op, i, Slide(source, k, steps[0], steps[1], ends[0], ends[1], result))

    for axis in range(count):
        op.post(draw_axis, axis)


def draw_room(op: DrawnNode, slide: Slide) -> tuple[int, int]:
    """The input's size, and how far the window can move."""
    least = slide.reach - slide.before - slide.after
    size = slide.size.get(partial(_input_sizes, op, slide.results, least, slide.stride))
    if op.get("auto_pad").startswith("SAME"):
        return size, size - 1
    check(size >= least)
    return size, size - least


def _input_sizes(op: DrawnNode, result: Variable, least: int, stride: int) -> Iterator[int]:
    if (wanted := result.peek()) is not None:
        yield least + (wanted - 1) * stride
    if op.sketch.style.wide:
        yield max(least, 1) + next(op.sketch.sizes())
    weights = {
        0: 9.0 if op.sketch.style.tiny or op.sketch.style.long else 1.0,
        1: 2.0,
        2: 2.0,
        3: 1.0,
    }
    yield from (max(least, 1) + more for more in op.sketch.choices.shuffled(weights))
