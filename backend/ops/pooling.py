"""Pooling in any number of dimensions, with channels or columns along the vectors."""

import math
import operator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Literal

from rewrite.backend.body import Body, Node
from rewrite.backend.codegen.addressing import Number, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Spot
from rewrite.backend.codegen.primitives import combine
from rewrite.backend.codegen.program import Program
from rewrite.backend.codegen.translate import element_type
from rewrite.backend.codegen.types import Type
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import Kernel
from rewrite.backend.ops.anchor_planner import AnchorPlanner, extent, only_first_output
from rewrite.backend.ops.loops import store_at, sweep, values_at
from rewrite.backend.ops.tasks import Layouts, Share, lanes_for
from rewrite.backend.sizes import Extent, is_fixed, typical
from rewrite.backend.target import Target
from rewrite.engine.ops.windows import Slide

_UNROLLED_TAPS = 9

Kind = Literal["max", "mean", "mean with padding"]


@dataclass(frozen=True)
class Window:
    """One spatial axis."""

    size: Extent
    results: Extent
    taps: int
    stride: int
    dilation: int
    before: Extent
    after: Extent

    def bound(self, frame: Frame) -> "Window":
        names = "size", "results", "before", "after"
        numbers: dict[str, Any] = {name: resolve(frame.args, getattr(self, name)) for name in names}
        return replace(self, **numbers)

    def span(self, b: Builder, at: Index) -> tuple[Value, Value, Value]:
        """For result `at`: the first position in the input, their end, and the window's end."""
        start = b.index(at * self.stride - self.before)
        end = start + (self.taps - 1) * self.dilation + 1
        skipped = (b.maximum(-start, 0) + self.dilation - 1) // self.dilation
        return start + skipped * self.dilation, b.minimum(end, self.size), end

    def count(self, b: Builder, at: Index, with_padding: bool) -> Value:
        first, last, end = self.span(b, at)
        if with_padding:
            first = b.index(at * self.stride - self.before)
            last = b.minimum(end, self.size + self.after)
        return (last - first + self.dilation - 1) // self.dilation

    def clear_of_padding(self, b: Builder) -> tuple[Value, Value]:
        """At stride 1, the first result whose window lies inside the input, and how many do."""
        count = b.index(self.size - (self.taps - 1) * self.dilation)
        return b.index(self.before), b.maximum(count, 0)


@dataclass(frozen=True)
class Pool:
    kind: Kind
    type: Type
    windows: tuple[Window, ...]
    channels: Number
    planar: bool  # the lanes take columns, and the channel is the second coordinate, not the last
    lanes: int
    prologue: Program
    tail: Program
    share: Share

    def emit(self, b: Builder, frame: Frame) -> None:
        self = replace(self, windows=tuple(window.bound(frame) for window in self.windows))
        *outer, width = (window.results for window in self.windows)
        channels = resolve(frame.args, self.channels)

        def visit(spots: list[Spot], _: object) -> None:
            self._pool(b, frame, spots)

        if not self.planar:
            with self.share.each(b, frame, [0, *outer]) as row, b.loop(0, width) as loop:
                sweep(b, (*row, loop.index, 0), channels, self.lanes, 4, visit)
            return
        start, inner = self.windows[-1].clear_of_padding(b)
        with self.share.each(b, frame, [0, channels, *outer]) as row:
            sweep(b, (*row, start), inner, self.lanes, 4, visit)
            with b.loop(0, width - inner) as edge:
                column = b.index(edge.index)
                self._pool(b, frame, [Spot((*row, b.select(column < start, 0, inner) + column), 1)])

    def _pool(self, b: Builder, frame: Frame, spots: list[Spot]) -> None:
        """The windows of all lanes must meet the padding as the first does."""
        prologue, tail = Emitter(b, self.prologue, frame.args), Emitter(b, self.tail, frame.args)
        origin, lead = spots[0].coordinates, 1 + self.planar
        axes = list(zip(self.windows, origin[lead:], strict=False))
        spans = [window.span(b, at)[:2] for window, at in axes]
        unrolled = self.kind == "max" and all(window.dilation == 1 for window in self.windows)
        unrolled &= math.prod(window.taps for window in self.windows) <= _UNROLLED_TAPS
        join = partial(combine, "max" if self.kind == "max" else "add")

        def fold(at: list[Index], totals: list[Value]) -> list[Value]:
            if len(at) == len(spans):
                where = *origin[:lead], *at, *origin[lead + len(at) :]
                found = values_at(prologue, [replace(spot, coordinates=where) for spot in spots])
                return [join(*pair) for pair in zip(totals, found, strict=True)]
            window, (first, end) = self.windows[len(at)], spans[len(at)]
            if unrolled:  # a tap past the edge reads the edge again, which a maximum ignores
                for tap in range(window.taps):
                    totals = fold([*at, b.minimum(first + tap, end - 1)], totals)
                return totals
            with b.loop(first, end, window.dilation, totals, nonempty=True) as loop:
                loop.carried = fold([*at, loop.index], loop.carried)
            return loop.carried

        totals = fold([], [b.const(self.type.x(spot.lanes), self._neutral) for spot in spots])
        if "mean" in self.kind:
            counts = (window.count(b, at, self.kind != "mean") for window, at in axes)
            count = b.convert(reduce(operator.mul, counts), self.type)
            totals = [total / count for total in totals]
        store_at(tail, spots, totals)

    @property
    def _neutral(self) -> float:
        if self.kind != "max":
            return 0
        return -math.inf if self.type.is_float else self.type.limits[0]

    def __str__(self) -> str:
        taps = " x ".join(str(window.taps) for window in self.windows)
        each = f"{self.lanes} columns" if self.planar else f"pixel and {self.lanes} channels"
        return (
            f"for each row of results, in parallel:\n  for each {each}:\n"
            f"    {self.kind} of {taps}: {self.prologue}\n    {self.tail}"
        )


def lower_pool(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    only_first_output(body, node)
    x, y, planner = node.operand(0), node.output, AnchorPlanner(body, layouts, target)
    axes = range(2, x.rank)
    windows = tuple(_window(planner, slide) for slide in node.call.slides())
    planar = _suits_columns(windows[-1], typical(y.shape[-1]), typical(x.shape[1]), target)
    groups = [[axis] for axis in (range(x.rank) if planar else (0, *axes, 1))]
    kind: Kind = "max"
    if node.op != "MaxPool":
        kind = "mean with padding" if node.attrs["count_include_pad"] else "mean"
    prologue = planner.prologue(x, *groups)
    tail = planner.tail(y, *groups, exact=kind == "max")
    (channels,) = planner.sizes(x, [1])
    recipe = partial(
        Pool,
        kind,
        element_type(x.dtype),
        windows,
        channels,
        planar,
        lanes_for(target, prologue, tail),
        prologue,
        tail,
    )
    ops = y.size * math.prod(node.attrs["kernel_shape"])
    rows = extent(y, range(x.rank - 1) if planar else [0, *axes[:-1]])
    return planner.kernel(node.op, rows, ops, recipe, ops=ops)


def _suits_columns(window: Window, width: int, channels: int, target: Target) -> bool:
    """Whether channels would leave most lanes idle, and few enough columns meet the padding."""
    lanes = target.vector_bytes // 4
    steps = channels * (
        width / lanes
        + (window.before + window.after if is_fixed(window.before, window.after) else 2)
    )
    return window.stride == 1 and channels <= lanes // 2 and steps < width / 2


def _window(planner: AnchorPlanner, slide: Slide) -> Window:
    numbers = slide.size, slide.results, slide.before, slide.after
    size, results, before, after = map(planner.arguments.number, numbers)
    return Window(size, results, slide.kernel, slide.stride, slide.dilation, before, after)


KERNELS = dict.fromkeys(("MaxPool", "AveragePool"), lower_pool)
