"""DynamicQuantizeLinear: one pass finds the range, and a second quantizes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from rewrite.backend import body as graph
from rewrite.backend.body import Body, Node
from rewrite.backend.codegen.addressing import Arguments, Number, Slot, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Spot
from rewrite.backend.codegen.expressions import Refusal
from rewrite.backend.codegen.program import Formulas, Program
from rewrite.backend.codegen.quantized import USUAL_SCALES
from rewrite.backend.codegen.types import F32, U8
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import Kernel, Read, Write
from rewrite.backend.layout import Layout
from rewrite.backend.ops.anchor_planner import AnchorPlanner
from rewrite.backend.ops.elementwise import PIECE, Map, flat_space
from rewrite.backend.ops.loops import padded, sweep, values_at
from rewrite.backend.ops.tasks import Layouts, Share, make_kernel, task_count
from rewrite.backend.sizes import ceil_div
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import product

_UNROLL = 4
_LINE = 16  # floats between two tasks' ranges, so that no cache line is shared


@dataclass(frozen=True)
class Extremes:
    """Each task's least and greatest element, with 0 among them. NaN is passed over."""

    prologue: Program
    sizes: tuple[Number, ...]
    ranges: Slot
    share: Share

    def emit(self, b: Builder, frame: Frame) -> None:
        prologue, zero = Emitter(b, self.prologue, frame.args), b.const(F32.x(b.lanes), 0)
        kept = b.stack(2 * 4 * b.lanes)

        def visit(spots: list[Spot], carried: list[Value]) -> list[Value]:
            for n, (spot, x) in enumerate(zip(spots, values_at(prologue, spots), strict=True)):
                x = padded(b, spot, x, 0.0)
                carried[n] = b.minimum(x, carried[n])
                carried[_UNROLL + n] = b.maximum(x, carried[_UNROLL + n])
            return carried

        def piece(origin: Sequence[Index], count: Index) -> None:
            found = sweep(b, origin, count, b.lanes, _UNROLL, visit, [zero] * 2 * _UNROLL)
            for n, combine in enumerate((b.minimum, b.maximum)):
                parts = found[n * _UNROLL : (n + 1) * _UNROLL]
                so_far = b.load(zero.type, kept, n * b.lanes)
                b.store(reduce(combine, parts, so_far), kept, n * b.lanes)

        b.store(b.const(F32.x(2 * b.lanes), 0), kept)
        self.share.pieces(b, frame, [resolve(frame.args, n) for n in self.sizes], PIECE, piece)
        low, high = (b.load(zero.type, kept, n * b.lanes) for n in (0, 1))
        both = b.concat([b.reduce(low, b.minimum), b.reduce(high, b.maximum)])
        with b.loop(frame.first, frame.end) as tasks:
            b.store(both, frame.args[self.ranges.index], tasks.index * _LINE)

    def __str__(self) -> str:
        return f"for each vector, in parallel: {self.prologue}, min, max"


@dataclass(frozen=True)
class Quantization:
    mapping: Map  # whose sources are the scale and the zero point
    ranges: Slot
    results: tuple[Slot | None, ...]  # for the scale and the zero point

    def emit(self, b: Builder, frame: Frame) -> None:
        ranges, tasks = frame.args[self.ranges.index], frame.args[self.mapping.share.tasks.index]
        with b.loop(0, tasks, 1, [b.const(F32, 0)] * 2, nonempty=True) as loop:
            low, high = (b.load(F32, ranges, loop.index * _LINE + n) for n in (0, 1))
            loop.carried = [b.minimum(low, loop.carried[0]), b.maximum(high, loop.carried[1])]
        low, high = loop.carried
        scale = b.select(b.compare("==", low, high), 1.0, (high - low) / 255.0)
        zero = b.convert(b.round_to_int(b.maximum(b.minimum(-low / scale, 255.0), 0.0)), U8)
        with b.when(b.compare("==", frame.first, 0)):
            for slot, value in zip(self.results, (scale, zero), strict=True):
                if slot is not None:
                    b.store(value, frame.args[slot.index])
        program = self.mapping.program
        steps = tuple(replace(s, op="div") if s.op == "quotient" else s for s in program.steps)
        dividing = replace(self.mapping, program=replace(program, steps=steps))
        b.choose(
            (scale >= USUAL_SCALES[0]) & (scale <= USUAL_SCALES[1]),
            lambda: self.mapping.emit(b, frame, [scale, zero]),
            lambda: dividing.emit(b, frame, [scale, zero]),
        )

    def __str__(self) -> str:
        return f"find the scale and the zero point\n{self.mapping}"


def lower_dynamic_quantization(
    body: Body, node: Node, layouts: Layouts, target: Target
) -> list[Kernel]:
    x, (y, *scalars) = node.operand(0), node.outputs
    stored = [value for value in body.outputs if value not in scalars]
    if y not in stored or any(body.readers(value) for value in node.outputs):
        raise Refusal("DynamicQuantizeLinear with work after it")
    planner = AnchorPlanner(body, layouts, target)
    order = planner.order(x)
    layout = Layout.dense(x.shape, order)
    body = body.replacing(node, Node("QuantizeLinear", (x, *scalars), (y,)))
    formulas = Formulas(body, stored, scalars, exact=True, ranges={scalars[0]: USUAL_SCALES})
    space = flat_space(x, order, [layout, *formulas.layouts(x.shape, layouts)])
    *outer, width = space.extents
    units = product(outer) * ceil_div(width, PIECE)
    tasks = task_count(units, x.size, target)
    ranges = graph.Value(np.dtype(np.float32), (tasks * _LINE,))

    first = planner.arguments
    extremes = Extremes(
        planner.prologue(x, *space.groups),
        Map.sizes_of(space, first),
        first.add(Write(ranges, Layout.dense(ranges.shape))),
        Share.of(first, units, tasks),
    )
    second = Arguments()
    program = formulas.plan(space, layouts, second, dict.fromkeys(stored, layout), in_place=False)
    quantization = Quantization(
        Map.plan(program, space, second, tasks, target),
        second.add(Read(ranges, Layout.dense(ranges.shape))),
        tuple(second.add(Write(v, Layout((), ()))) if v in body.outputs else None for v in scalars),
    )
    return [
        make_kernel("range", extremes, first, target, tasks=tasks, ops=2 * x.size),
        make_kernel("quantize", quantization, second, target, tasks=tasks, faults=program.faults),
    ]


KERNELS = {"DynamicQuantizeLinear": lower_dynamic_quantization}
