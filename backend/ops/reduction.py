"""Reductions and global pooling, across vectors if the innermost axis is kept, else along them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import takewhile

import numpy as np

from rewrite.backend import body as graph
from rewrite.backend.body import Body, Node, constant_ints
from rewrite.backend.codegen.addressing import Number, merged_axes, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Spot
from rewrite.backend.codegen.expressions import Refusal
from rewrite.backend.codegen.primitives import combine
from rewrite.backend.codegen.program import Program
from rewrite.backend.codegen.translate import element_type
from rewrite.backend.codegen.types import Type
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import Kernel
from rewrite.backend.layout import Layout
from rewrite.backend.ops.anchor_planner import AnchorPlanner, extent, like
from rewrite.backend.ops.loops import moved, padded, store_at, sweep, values_at
from rewrite.backend.ops.tasks import Layouts, Share
from rewrite.backend.sizes import ceil_div
from rewrite.backend.target import Target

# Each op's primitive, and whether it then divides by the number of terms.
_KINDS = {
    "ReduceSum": ("add", False),
    "ReduceMean": ("add", True),
    "ReduceMax": ("max", False),
    "ReduceMin": ("min", False),
    "ReduceProd": ("mul", False),
    "GlobalAveragePool": ("add", True),
    "GlobalMaxPool": ("max", False),
}
_UNROLL = 4
_COLUMNS = 256  # kept elements in one unit of work
_BLOCK = 256  # terms of a lane that are summed apart, which keeps a long sum's error small


@dataclass(frozen=True)
class Reduction:
    """The coordinates are (kept, reduced, last), where `last` is kept if `across`."""

    op: str
    mean: bool
    type: Type
    across: bool
    sizes: tuple[Number, ...]  # of `reduced` and `last`
    prologue: Program
    tail: Program
    share: Share

    def emit(self, b: Builder, frame: Frame) -> None:
        depth, width = (resolve(frame.args, size) for size in self.sizes)
        prologue, tail = Emitter(b, self.prologue, frame.args), Emitter(b, self.tail, frame.args)

        def columns(spots: list[Spot], _: object) -> None:
            def step(row: Index, totals: list[Value]) -> list[Value]:
                terms = values_at(prologue, moved(spots, spots[0].coordinates[0], row))
                return [self._combine(*pair) for pair in zip(totals, terms, strict=True)]

            totals = self._fold(b, depth, len(spots), step)
            store_at(tail, spots, [self._finish(b, total, depth) for total in totals])

        if self.across:
            self.share.pieces(
                b,
                frame,
                [0, width],
                _COLUMNS,
                lambda origin, count: sweep(b, origin, count, b.lanes, _UNROLL, columns),
            )
            return
        with self.share.each(b, frame, [0]) as (kept,):
            total = self._along(b, prologue, kept, depth, width)
            store_at(tail, [Spot((kept, 0), 1)], [self._finish(b, total, depth * width)])

    def _along(
        self, b: Builder, prologue: Emitter, kept: Index, depth: Index, width: Index
    ) -> Value:
        def visit(spots: list[Spot], totals: list[Value]) -> list[Value]:
            for n, (spot, term) in enumerate(zip(spots, values_at(prologue, spots), strict=True)):
                totals[n] = self._combine(totals[n], padded(b, spot, term, self._neutral))
            return totals

        length = _BLOCK * _UNROLL * b.lanes
        pieces = (width + length - 1) // length

        def step(number: Index, totals: list[Value]) -> list[Value]:
            row, piece = b.unravel(number, [depth, pieces])
            whole = isinstance(pieces, int) and pieces == 1
            count = width if whole else b.minimum(b.index(width - piece * length), length)
            origin = kept, row, piece * length
            parts = sweep(b, origin, count, b.lanes, _UNROLL, visit, self._start(b, _UNROLL))
            return [reduce(self._combine, parts + totals)]

        return b.reduce(self._fold(b, depth * pieces, 1, step)[0], self._combine)

    def _fold(
        self,
        b: Builder,
        count: Index,
        vectors: int,
        step: Callable[[Index, list[Value]], list[Value]],
    ) -> list[Value]:
        start = self._start(b, vectors)
        short = isinstance(count, int) and count <= _BLOCK
        with b.loop(0, count, _BLOCK, start, nonempty=True) as blocks:
            end = count if short else b.minimum(b.index(blocks.index + _BLOCK), count)
            with b.loop(blocks.index, end, 1, start, nonempty=True) as loop:
                loop.carried = step(loop.index, loop.carried)
            pairs = zip(blocks.carried, loop.carried, strict=True)
            blocks.carried = loop.carried if short else [self._combine(*pair) for pair in pairs]
        return blocks.carried

    @property
    def _neutral(self) -> float:
        least, most = (-math.inf, math.inf) if self.type.is_float else self.type.limits
        return {"add": 0, "mul": 1, "max": least, "min": most}[self.op]

    def _start(self, b: Builder, vectors: int) -> list[Value]:
        return [b.const(self.type.x(b.lanes), self._neutral)] * vectors

    def _combine(self, x: Value, y: Value) -> Value:
        return combine(self.op, x, y)

    def _finish(self, b: Builder, total: Value, count: Index) -> Value:
        return total / b.convert(b.index(count), self.type) if self.mean else total

    def __str__(self) -> str:
        results = "vector of results" if self.across else "result"
        steps = f"  for each term: {self.prologue}, {self.op}\n  {self.tail}"
        return f"for each {results}, in parallel:\n{steps}"


def result_axes(node: Node, reduced: Sequence[int], kept: Sequence[int]) -> list[int]:
    """Where some of the input's axes are in a result that may have dropped the `reduced` ones."""
    if node.output.rank == node.operand(0).rank:
        return list(kept)
    return [axis - sum(other < axis for other in reduced) for axis in kept]


def lower_reduction(body: Body, node: Node, layouts: Layouts, target: Target) -> list[Kernel]:
    name, (op, mean), dtype = node.op, _KINDS[node.op], node.operand(0).dtype
    selects = op in ("max", "min")
    # ONNX Runtime reduces int32 in doubles.
    sums_exactly = op == "add" and not mean and dtype != np.int32
    if dtype.kind == "b" or not (dtype.kind == "f" or selects or sums_exactly):
        raise Refusal(f"{name} of {dtype}")
    if mean:
        body, node = _before_dequantizing(body, node)
    x, planner = node.operand(0), AnchorPlanner(body, layouts, target)
    type, axes = element_type(x.dtype), node.call.reduced_axes()

    order = [axis for axis in planner.order(x) if x.shape[axis] != 1]
    groups = merged_axes(order, [Layout.dense(x.shape, planner.order(x)), *planner.operands(x)])
    across = bool(order) and order[-1] not in axes
    inner = list(
        takewhile(lambda axis: (axis in axes) != across, groups[-1][::-1] if order else ())
    )
    inner.reverse()
    kept = [axis for axis in order if axis not in axes and axis not in inner]
    reduced = [axis for axis in order if axis in axes and axis not in inner]

    prologue = planner.prologue(x, kept, reduced, inner)
    outputs = (result_axes(node, axes, group) for group in (kept, inner if across else ()))
    tail = planner.tail(node.output, *outputs, exact=selects or not type.is_float)
    sizes = planner.sizes(x, reduced, inner)
    recipe = partial(Reduction, *_KINDS[node.op], type, across, sizes, prologue, tail)
    units = extent(x, kept) * (ceil_div(extent(x, inner), _COLUMNS) if across else 1)
    return planner.kernel(name, units, x.size, recipe, ops=x.size)


def _before_dequantizing(body: Body, node: Node) -> tuple[Body, Node]:
    """The mean of bytes on one grid is taken from their sum as integers."""
    producer, axes = body.producer(node.operand(0)), node.call.reduced_axes()
    if producer is None or producer.op != "DequantizeLinear":
        return body, node
    q, scale, y = producer.operand(0), producer.operand(1), node.output
    zero, count = constant_ints(producer.input(2) or graph.Value.of(np.array(0))), extent(q, axes)
    if q.dtype.itemsize > 1 or scale.shape or y.dtype != np.float32 or not zero:
        return body, node
    if not isinstance(count, int) or count >= 1 << 23:
        return body, node
    wide, total, steps = like(q, np.int32), like(y, np.int32), like(y, np.int32)
    real, scaled = like(y), like(y)
    shift = graph.Value.of(np.array(count * zero[0], np.int32))
    divisor = graph.Value.of(np.array(count, np.float32))
    anchor = Node("ReduceSum", (wide,), (total,), call=node.call)
    nodes = (
        Node("Cast", (q,), (wide,)),
        anchor,
        Node("Sub", (total, shift), (steps,)),
        Node("Cast", (steps,), (real,)),
        Node("Mul", (real, scale), (scaled,)),
        Node("Div", (scaled, divisor), (y,)),
    )
    return body.replacing(node, *nodes), anchor


KERNELS = dict.fromkeys(_KINDS, lower_reduction)
