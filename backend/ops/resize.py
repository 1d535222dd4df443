"""Resize: the nearest element through a map of indices, or a linear blend of the neighbours."""

import itertools
import operator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from rewrite.backend.body import Body, Node
from rewrite.backend.codegen.addressing import Arguments, Number, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Spot
from rewrite.backend.codegen.expressions import Refusal
from rewrite.backend.codegen.program import Program
from rewrite.backend.codegen.types import F32, I64
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import Kernel
from rewrite.backend.ops.anchor_planner import AnchorPlanner, extent, require_float
from rewrite.backend.ops.loops import moved, store_at, sweep, values_at
from rewrite.backend.ops.remap import Mapping, remapping
from rewrite.backend.ops.tasks import Layouts, Share, unroll_for
from rewrite.backend.sizes import is_fixed
from rewrite.backend.target import Target

Tap = tuple[Index, Value]  # an index and its weight


@dataclass(frozen=True)
class Blending:
    """The coordinates are the batch, the spatial axes and the channel."""

    mappings: tuple[Mapping | None, ...]  # one for each spatial axis, like the next two
    sizes: tuple[Number, ...]
    results: tuple[Number, ...]
    channels: Number
    data: Program
    tail: Program
    share: Share

    def emit(self, b: Builder, frame: Frame) -> None:
        data, tail = Emitter(b, self.data, frame.args), Emitter(b, self.tail, frame.args)
        *outer, width = (resolve(frame.args, size) for size in self.results)
        with self.share.each(b, frame, [0, *outer]) as (image, *row), b.loop(0, width) as loop:
            pixel = [*row, loop.index]
            taps = [self._taps(b, frame, axis, index) for axis, index in enumerate(pixel)]

            def visit(spots: list[Spot], _: object) -> None:
                terms = []
                for corner in itertools.product(*taps):
                    found = values_at(data, moved(spots, image, *(index for index, _ in corner)))
                    weight = reduce(operator.mul, (weight for _, weight in corner))
                    terms.append([x * weight for x in found])
                sums = [reduce(operator.add, each) for each in zip(*terms, strict=True)]
                store_at(tail, spots, sums)

            channels = resolve(frame.args, self.channels)
            sweep(b, (image, *pixel, 0), channels, b.lanes, unroll_for(self.tail), visit)

    def _taps(self, b: Builder, frame: Frame, axis: int, index: Index) -> list[Tap]:
        mapping = self.mappings[axis]
        if mapping is None:
            return [(index, b.const(F32, 1))]
        size, results = (resolve(frame.args, each[axis]) for each in (self.sizes, self.results))
        x = b.maximum(mapping.position(b, frame, index, size, results), 0.0)
        below = b.minimum(b.convert(x, I64), size - 1)
        above = b.minimum(below + 1, size - 1)
        part = b.select(below < above, x - b.convert(below, F32), 0.5)
        return [(below, 1.0 - part), (above, part)]

    def __str__(self) -> str:
        steps = f"    blend the neighbours: {self.data}\n    {self.tail}"
        return f"for each row of results, in parallel:\n  for each pixel and channel:\n{steps}"


def lower_resize(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    x, y, planner = node.operand(0), node.output, AnchorPlanner(body, layouts, target)
    mappings = _mappings(node, planner.arguments)
    if node.attrs["mode"] == "nearest" or not mappings:
        return remapping(planner, node, mappings)
    require_float(node, x)
    if min(mappings) < 2 or x.rank > 5:
        raise Refusal("linear Resize of the batch or the channels, or in more than 3-D")
    spatial = [[axis] for axis in range(2, x.rank)]
    recipe = partial(
        Blending,
        tuple(mappings.get(axis) for (axis,) in spatial),
        planner.sizes(x, *spatial),
        planner.sizes(y, *spatial),
        planner.sizes(x, [1])[0],
        planner.prologue(x, [0], *spatial, [1]),
        planner.tail(y, [0], *spatial, [1]),
    )
    ops = y.size * (2 << len(mappings))
    return planner.kernel(node.op, extent(y, [0, *range(2, y.rank - 1)]), ops, recipe, ops=ops)


def _mappings(node: Node, arguments: Arguments) -> dict[int, Mapping]:
    x, y, attrs = node.operand(0), node.output, node.attrs
    kind, rounding = attrs["coordinate_transformation_mode"], attrs["nearest_mode"]
    if attrs["mode"] == "cubic" or attrs["antialias"]:
        raise Refusal("a cubic or antialiased Resize")
    scales, found = node.call.wanted()[0], {}
    for axis, (size, results) in enumerate(zip(x.shape, y.shape, strict=True)):
        scale = scales.get(axis)
        if x.shape == y.shape or (scale == 1 if scale else size == results):
            continue
        if scale and 1 < scale < 2 and not is_fixed(size):  # to the same size, it would only copy
            raise Refusal("a slight enlargement of a size that varies")
        bits = arguments.number(int(np.float32(scale).view(np.int32)), True) if scale else 0
        found[axis] = Mapping(kind, 0, bits, rounding)
    return found


KERNELS = {"Resize": lower_resize}
