"""Pad, Tile, a reversing Slice and resizing to the nearest: copies through a map of each index."""

import operator
from dataclasses import dataclass, replace
from functools import partial, reduce

from rewrite.backend.body import Body, Node
from rewrite.backend.codegen.addressing import Arguments, Number, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Spot
from rewrite.backend.codegen.expressions import Refusal
from rewrite.backend.codegen.program import Program
from rewrite.backend.codegen.types import BOOL, F32, I32, I64
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import Kernel
from rewrite.backend.ops.anchor_planner import AnchorPlanner, extent
from rewrite.backend.ops.loops import store_at, sweep, values_at
from rewrite.backend.ops.tasks import Layouts, Share, lanes_for, unroll_for
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import nonnegative, product
from rewrite.engine.ops.resize import TIE

_PADS = ("constant", "edge", "reflect", "wrap")


@dataclass(frozen=True)
class Mapping:
    """One axis. A pad reads from `index + start`, a slice from `index * step + start`."""

    kind: str  # one of _PADS, "slice", or the coordinate transformation of a resize
    start: Number = 0
    step: Number = 1  # for a resize, the bits of its float32 scale, or 0 if its sizes give that
    rounding: str = ""

    def source(self, b: Builder, frame: Frame, index: Index, size: Index, results: Index) -> Value:
        at = b.index(index + resolve(frame.args, self.start))
        match self.kind:
            case "slice":
                return at + index * (resolve(frame.args, self.step) - 1)
            case "wrap":
                return (at % size + size) % size
            case "reflect":
                return (size - 1) - b.abs(b.abs(at) - (size - 1))
            case "constant" | "edge":
                return b.clamp(at, 0, size - 1)
        x = self.position(b, frame, index, size, results)
        below = b.intrinsic("floor", x)
        up = {
            "floor": b.const(BOOL, 0),
            "ceil": x > below,
            "round_prefer_floor": x - below - 0.5 > TIE,
            "round_prefer_ceil": x - below - 0.5 >= -TIE,
        }[self.rounding]
        return b.clamp(b.convert(below, I64) + b.convert(up, I64), 0, size - 1)

    def position(
        self, b: Builder, frame: Frame, index: Index, size: Index, results: Index
    ) -> Value:
        """Where a resize reads, as a float."""
        x, scale = b.convert(b.index(index), F32), b.index(resolve(frame.args, self.step))
        scale = b.bitcast(b.convert(scale, I32), F32)
        if self.step == 0:
            scale = b.convert(b.index(results), F32) / b.convert(b.index(size), F32)
        if self.kind == "align_corners":
            x = x * b.convert(b.index(size - 1), F32) / b.convert(b.index(results - 1), F32)
        else:
            x = x / scale if self.kind == "asymmetric" else (x + 0.5) / scale - 0.5
        if self.kind in ("align_corners", "pytorch_half_pixel"):
            x = b.select(b.index(results) > 1, x, 0.0)
        return x


@dataclass(frozen=True)
class Remapping:
    mappings: tuple[Mapping | None, ...]  # one for each coordinate
    sizes: tuple[Number, ...]
    results: tuple[Number, ...]
    lanes: int
    data: Program
    fill: Program | None  # None: zero
    tail: Program
    share: Share

    def emit(self, b: Builder, frame: Frame) -> None:
        *outer, width = (resolve(frame.args, size) for size in self.results)
        with self.share.each(b, frame, [0, *outer]) as (_, *row):
            found = [self._source(b, frame, axis, index) for axis, index in enumerate(row)]
            source = [index for index, _ in found]
            inside = reduce(operator.and_, (flag for _, flag in found), b.const(BOOL, 1))
            first, end, shift = self._middle(b, frame, width)

            def vectors(spots: list[Spot], _: object) -> None:
                where = (*source, spots[0].coordinates[-1] + shift)
                self._copy(b, frame, spots, [replace(s, coordinates=where) for s in spots], inside)

            mapping = self.mappings[-1]
            if mapping is None or mapping.kind in _PADS:
                sweep(b, (*row, first), end - first, self.lanes, unroll_for(self.tail), vectors)
            for start, stop in ((0, first), (end, width)) if mapping else ():
                with b.loop(start, stop) as loop:
                    index, flag = self._source(b, frame, len(row), loop.index)
                    here, there = Spot((*row, loop.index), 1), Spot((*source, index), 1)
                    self._copy(b, frame, [here], [there], inside & flag)

    def _middle(self, b: Builder, frame: Frame, width: Index) -> tuple[Index, Index, Index]:
        """The part of a row that is a plain copy, and how far its source is shifted."""
        mapping = self.mappings[-1]
        if mapping is None or mapping.kind not in _PADS:
            return 0, 0 if mapping else width, 0
        shift, size = (
            b.index(resolve(frame.args, mapping.start)),
            resolve(frame.args, self.sizes[-1]),
        )
        return b.clamp(-shift, 0, width), b.clamp(size - shift, 0, width), shift

    def _source(self, b: Builder, frame: Frame, axis: int, index: Index) -> tuple[Index, Value]:
        """The index to read, and whether the element is wanted rather than the fill."""
        mapping, always = self.mappings[axis], b.const(BOOL, 1)
        if mapping is None:
            return index, always
        size, results = (resolve(frame.args, each[axis]) for each in (self.sizes, self.results))
        source = mapping.source(b, frame, index, size, results)
        if mapping.kind != "constant":
            return source, always
        return source, b.compare("==", source, index + resolve(frame.args, mapping.start))

    def _copy(
        self, b: Builder, frame: Frame, to: list[Spot], at: list[Spot], inside: Value
    ) -> None:
        fill: Value | int = 0
        if self.fill is not None:
            (fill,) = values_at(Emitter(b, self.fill, frame.args), [Spot((0,), 1)])
        found = values_at(Emitter(b, self.data, frame.args), at)
        store_at(Emitter(b, self.tail, frame.args), to, [b.select(inside, x, fill) for x in found])

    def __str__(self) -> str:
        kinds = ", ".join(mapping.kind if mapping else "same" for mapping in self.mappings)
        return f"for each row, in parallel:\n  indices: {kinds}\n  {self.data}, {self.tail}"


def _pad(node: Node, arguments: Arguments) -> dict[int, Mapping]:
    mode, found = node.attrs["mode"], {}
    for axis, (before, after) in enumerate(node.call.margins()):
        if mode != "constant" and not (nonnegative(before) and nonnegative(after)):
            raise Refusal(f"Pad in mode {mode} that crops")
        if before or after:
            found[axis] = Mapping(mode, arguments.number(-before, True))
    return found


def _tile(node: Node, _: Arguments) -> dict[int, Mapping]:
    return {axis: Mapping("wrap") for axis, times in enumerate(node.call.partial(1)) if times != 1}


def _slice(node: Node, arguments: Arguments) -> dict[int, Mapping]:
    found = {}
    for axis, (first, step, length) in enumerate(node.call.cuts()):
        if (first, step, length) != (0, 1, node.operand(0).shape[axis]):
            step = 1 if length == 1 else step
            start, stride = (arguments.number(n, True) for n in (first, step))
            found[axis] = Mapping("edge" if step == 1 else "slice", start, stride)
    return found


_MAPPERS = {"Pad": _pad, "Tile": _tile, "Slice": _slice}


def lower_remap(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    planner = AnchorPlanner(body, layouts, target)
    return remapping(planner, node, _MAPPERS[node.op](node, planner.arguments))


def remapping(planner: AnchorPlanner, node: Node, mappings: dict[int, Mapping]) -> list[Kernel]:
    x, y = node.operand(0), node.output
    order = planner.order(x)
    groups = [[axis] for axis in order if axis in mappings or x.shape[axis] != 1] or [[]]
    fill = node.input(2) if node.op == "Pad" and node.attrs["mode"] == "constant" else None
    data, tail = planner.prologue(x, *groups), planner.tail(y, *groups, exact=True)
    recipe = partial(
        Remapping,
        tuple(mappings.get(group[0]) if group else None for group in groups),
        planner.sizes(x, *groups),
        planner.sizes(y, *groups),
        lanes_for(planner.target, data, tail),
        data,
        planner.prologue(fill, ()) if fill else None,
        tail,
    )
    return planner.kernel(
        node.op, product(extent(y, group) for group in groups[:-1]), y.size, recipe
    )


KERNELS = dict.fromkeys(_MAPPERS, lower_remap)
