"""Pooling in any number of dimensions, with channels or columns along the vectors."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Literal

from rewrite.backend import body as graph
from rewrite.backend.body import Body, Node
from rewrite.backend.codegen.addressing import Number, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Spot
from rewrite.backend.codegen.primitives import combine
from rewrite.backend.codegen.program import Program
from rewrite.backend.codegen.translate import element_type
from rewrite.backend.codegen.types import I32, I64, Type
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import Kernel
from rewrite.backend.ops.anchor_planner import AnchorPlanner, extent, only_first_output
from rewrite.backend.ops.loops import position, store_at, sweep, values_at
from rewrite.backend.ops.tasks import Layouts, Share, lanes_for
from rewrite.backend.sizes import Extent, typical
from rewrite.backend.target import Target
from rewrite.engine.ops.windows import Slide

_UNROLLED_TAPS = 9
_SHUFFLED_STRIDE = 4  # longer ones are gathered
_VECTORS = 4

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
    overhangs: bool  # the last window may end past the padding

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
        """The taps that a mean divides by. `at` may be a vector."""
        first, last, end = self.span(b, at)
        if with_padding:
            first = b.index(at * self.stride - self.before)
            last = b.minimum(end, self.size + self.after)
        return (last - first + self.dilation - 1) // self.dilation

    @property
    def reach(self) -> Extent:
        """The positions that the results' windows span, with the padding."""
        return (self.results - 1) * self.stride + (self.taps - 1) * self.dilation + 1


@dataclass(frozen=True)
class Pool:
    kind: Kind
    type: Type
    windows: tuple[Window, ...]
    channels: Number
    planar: bool  # the lanes take columns, and the channel is the second coordinate, not the last
    separable: bool  # a row of results first folds all axes but the last into a line of scratch
    lanes: int
    prologue: Program
    tail: Program
    share: Share

    def emit(self, b: Builder, frame: Frame) -> None:
        self = replace(self, windows=tuple(window.bound(frame) for window in self.windows))
        *outer, width = (window.results for window in self.windows)
        channels = resolve(frame.args, self.channels)
        prologue, tail = Emitter(b, self.prologue, frame.args), Emitter(b, self.tail, frame.args)
        work = _Work(b, self, prologue, tail, frame.scratch)
        with self.share.each(b, frame, [0, *[channels] * self.planar, *outer]) as row:
            if self.planar:
                work.plane_row(row)
            elif self.separable:
                sweep(b, (*row, 0, 0), channels, self.lanes, _VECTORS, work.pixel_row)
            else:
                with b.loop(0, width) as column:
                    sweep(b, (*row, column.index, 0), channels, self.lanes, _VECTORS, work.pixel)

    @property
    def neutral(self) -> float:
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


@dataclass
class _Work:
    b: Builder
    pool: Pool
    prologue: Emitter
    tail: Emitter
    line: Value

    def __post_init__(self) -> None:
        self.join = partial(combine, "max" if self.pool.kind == "max" else "add")
        self.last, self.lead = self.pool.windows[-1], 1 + self.pool.planar
        self.vector = self.pool.type.x(self.pool.lanes)

    def pixel(self, spots: list[Spot], _: object) -> None:
        self._store(spots, self._folded(spots, self.pool.windows))

    def pixel_row(self, spots: list[Spot], _: object) -> None:
        """Some channels of a row of results."""
        b, last, lanes, (*row, _, channel) = (
            self.b,
            self.last,
            self.pool.lanes,
            spots[0].coordinates,
        )

        def at(column: Index) -> list[Spot]:
            return [replace(spot, coordinates=(*row, column, channel)) for spot in spots]

        with b.loop(0, last.size) as column:
            for n, total in enumerate(self._folded(at(column.index), self.pool.windows[:-1])):
                b.store(total, self.line, (column.index * _VECTORS + n) * lanes)
        with b.loop(0, last.results) as column:
            first, end, _ = last.span(b, column.index)
            with b.loop(first, end, last.dilation, self._starts(spots), nonempty=True) as tap:
                places = ((tap.index * _VECTORS + n) * lanes for n in range(len(spots)))
                found = (b.load(self.vector, self.line, place) for place in places)
                tap.carried = list(map(self.join, tap.carried, found))
            self._store(at(column.index), tap.carried)

    def plane_row(self, row: Sequence[Index]) -> None:
        """The line has the padding too."""
        b, last, lanes = self.b, self.last, self.pool.lanes

        def pad(start: Index, stop: Index) -> None:
            with b.loop(start, stop, lanes) as at:
                b.store(b.const(self.vector, self.pool.neutral), self.line, at.index)

        def down(spots: list[Spot], _: object) -> None:
            for spot, total in zip(spots, self._folded(spots, self.pool.windows[:-1]), strict=True):
                b.store(total, self.line, last.before + position(spot))

        def across(spots: list[Spot], _: object) -> None:
            def step(totals: list[Value], tap: Index) -> list[Value]:
                found = (self._every_stride(spot, tap * last.dilation) for spot in spots)
                return list(map(self.join, totals, found))

            if last.taps <= _UNROLLED_TAPS // 3:
                return self._store(spots, reduce(step, range(last.taps), self._starts(spots)))
            with b.loop(0, last.taps, carry=self._starts(spots)) as tap:
                tap.carried = step(tap.carried, tap.index)
            return self._store(spots, tap.carried)

        pad(0, last.before)
        sweep(b, (*row, 0), last.size, lanes, _VECTORS, down)
        pad(last.before + last.size, last.reach)
        sweep(b, (*row, 0), last.results, lanes, _VECTORS, across)

    def _every_stride(self, spot: Spot, offset: Index) -> Value:
        b, lanes, stride = self.b, self.pool.lanes, self.last.stride
        start = position(spot) * stride + offset
        if stride > _SHUFFLED_STRIDE:
            return b.load_strided(self.vector, self.line, start, stride, spot.left)
        wide = b.load(self.pool.type.x(lanes * stride), self.line, start)
        return b.shuffle(wide, None, range(0, lanes * stride, stride))

    def _starts(self, spots: list[Spot]) -> list[Value]:
        return [self.b.const(self.vector, self.pool.neutral)] * len(spots)

    def _folded(self, spots: list[Spot], windows: Sequence[Window]) -> list[Value]:
        """Over these first axes. Along the others, the spots are places in the input."""
        b, origin, lead = self.b, spots[0].coordinates, self.lead
        spans = [window.span(b, at)[:2] for window, at in zip(windows, origin[lead:], strict=False)]
        unrolled = self.pool.kind == "max" and all(window.dilation == 1 for window in windows)
        unrolled &= math.prod(window.taps for window in windows) <= _UNROLLED_TAPS

        def fold(at: list[Index], totals: list[Value]) -> list[Value]:
            if len(at) == len(spans):
                where = *origin[:lead], *at, *origin[lead + len(at) :]
                moved = [replace(spot, coordinates=where) for spot in spots]
                return list(map(self.join, totals, values_at(self.prologue, moved)))
            window, (first, end) = windows[len(at)], spans[len(at)]
            if unrolled:  # a tap past the edge reads the edge again, which a maximum ignores
                for tap in range(window.taps):
                    totals = fold([*at, b.minimum(first + tap, end - 1)], totals)
                return totals
            with b.loop(first, end, window.dilation, totals, nonempty=True) as loop:
                loop.carried = fold([*at, loop.index], loop.carried)
            return loop.carried

        return fold([], self._starts(spots))

    def _store(self, spots: list[Spot], totals: list[Value]) -> None:
        if self.pool.kind != "max":
            totals = [total / self._count(spot) for total, spot in zip(totals, spots, strict=True)]
        store_at(self.tail, spots, totals)

    def _count(self, spot: Spot) -> Value:
        b, pool, places = self.b, self.pool, list(spot.coordinates[self.lead :])
        if pool.planar and (self.last.before, self.last.after, self.last.overhangs) != (
            0,
            0,
            False,
        ):
            places[-1] = b.vector(I64, range(pool.lanes)) + position(spot)
        pairs = zip(pool.windows, places, strict=False)
        counts = (b.convert(each.count(b, at, pool.kind != "mean"), I32) for each, at in pairs)
        return reduce(operator.mul, (b.convert(count, pool.type) for count in counts))


def lower_pool(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    only_first_output(body, node)
    x, y, planner = node.operand(0), node.output, AnchorPlanner(body, layouts, target)
    axes = range(2, x.rank)
    slides = node.call.slides()
    windows = tuple(_window(planner, each, bool(node.attrs["ceil_mode"])) for each in slides)
    planar = _suits_columns(x, y, slides[-1], planner.order(x)[-1], target)
    taps = math.prod(each.kernel for each in slides)
    apart = (taps // slides[-1].kernel * slides[-1].stride + slides[-1].kernel) * 3 // 2
    separable = planar or taps > max(apart, _UNROLLED_TAPS)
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
        separable,
        lanes := lanes_for(target, prologue, tail),
        prologue,
        tail,
    )
    last, ops = slides[-1], y.size * taps
    padded = last.before + last.size + last.after + last.kernel * last.dilation  # may overhang
    line = padded + lanes * _SHUFFLED_STRIDE if planar else last.size * _VECTORS * lanes * separable
    rows = extent(y, range(x.rank - 1) if planar else [0, *axes[:-1]])
    return planner.kernel(
        node.op, rows, ops, recipe, ops=ops, scratch=line * element_type(x.dtype).itemsize
    )


def _suits_columns(
    x: graph.Value, y: graph.Value, slide: Slide, innermost: int, target: Target
) -> bool:
    """Whether the lanes are better spent on columns than on channels."""
    lanes, channels, width = target.vector_bytes // 4, typical(x.shape[1]), typical(x.shape[-1])
    if slide.kernel * slide.dilation > 2 * width + lanes:  # its line would be mostly padding
        return False
    if innermost == x.rank - 1:
        return width >= min(channels, lanes)
    return channels <= lanes // 4 and typical(y.shape[-1]) >= lanes


def _window(planner: AnchorPlanner, slide: Slide, overhangs: bool) -> Window:
    numbers = slide.size, slide.results, slide.before, slide.after
    size, results, before, after = map(planner.arguments.number, numbers)
    return Window(
        size, results, slide.kernel, slide.stride, slide.dilation, before, after, overhangs
    )


KERNELS = dict.fromkeys(("MaxPool", "AveragePool"), lower_pool)
