"""Transposed convolution: one product gives every tap of every input pixel, and a second kernel
adds up those that land on the same output pixel. No tap is multiplied in vain.

A convolution with very few output channels goes the same way, so that its taps fill the lanes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from rewrite.backend import body
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.tail import Row, Tail
from rewrite.backend.codegen.types import F32
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.contraction.form import Contraction, Form, Window, windows_of
from rewrite.backend.kernel import Kernel, Param, Read, Unsupported
from rewrite.backend.layout import Layout
from rewrite.backend.sizes import ceil_div, is_fixed, typical
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import product

BAND_COLUMNS = 256
VECTORS = 4  # of channels, summed at once
FEW_OUTPUTS, MANY_INPUTS = 4, 32


def goes_by_taps(node: body.Node) -> bool:
    if node.op != "Conv":
        return node.op == "ConvTranspose"
    weights = node.operand(1)
    outputs, inputs, *taps = map(typical, weights.shape)
    plain = node.attrs["group"] == max(node.attrs["strides"]) == 1 and weights.constant is not None
    narrows = outputs <= FEW_OUTPUTS and inputs >= MANY_INPUTS
    return plain and narrows and 1 < math.prod(taps) <= inputs


def tap_products(node: body.Node) -> Contraction | Unsupported:
    """Its result is [input pixel, (group, tap, output channel)]."""
    data, weights = node.operand(0), node.operand(1)
    if weights.constant is None or not is_fixed(*node.attrs["pads"]):
        return Unsupported("the weights or the pads of the convolution are not constant")
    groups, channels = node.attrs["group"], data.shape[1]
    inputs, outputs, pixels = (
        channels // groups,
        weights.size // channels,
        product([data.shape[0], *data.shape[2:]]),
    )
    products = body.Value(data.dtype, (pixels, groups * outputs))
    columns = Window(pixels, pixels)
    form = Form(groups, inputs, outputs, Window(), columns, channels)

    def arrange(own: Layout) -> Layout:
        own = own.transposed((1, 0, *range(2, data.rank))) if node.op == "Conv" else own
        per_input, per_output, *per_tap = own.strides
        shape = groups, *own.shape[2:], own.shape[1], inputs, 1, 1
        return Layout(shape, (inputs * per_input, *per_tap, per_output, per_input, 0, 0))

    alone = body.Body((replace(node, outputs=(products,)),), (products,))
    operands = data, weights, None, None, None
    layouts = Layout.channels_last(data.shape), Layout.dense(products.shape)
    axes = (), (0,), (1,)
    return Contraction("taps", alone, products, *operands, form, (), *layouts, axes, arrange)


@dataclass(frozen=True)
class Overlap:
    """What is compiled in. The windows slide over the result, and have no lengths."""

    groups: int
    outputs: int  # channels of one group
    rows: Window
    columns: Window
    has_bias: bool
    mirrored: bool  # as the taps of a plain convolution are

    @property
    def across_groups(self) -> bool:
        """Whether the lanes take one channel from each group."""
        return self.groups > 1 and self.outputs == 1


def overlap_kernel(node: body.Node, products: body.Value, tail: Tail, target: Target) -> Kernel:
    """`tail` has loops over batch, row, column and channel."""
    rows, columns = windows_of(node, node.output.shape, node.operand(0).shape)
    if mirrored := node.op == "Conv":
        rows, columns = (replace(w, before=w.reach(1) - 1 - w.before) for w in (rows, columns))
    down, across = (replace(window, size=0, out=0) for window in (rows, columns))
    groups, bias = node.attrs["group"], node.input(2)
    plan = Overlap(
        groups, typical(node.output.shape[1]) // groups, down, across, bias is not None, mirrored
    )
    args = (
        Read(products, Layout.dense(products.shape)),
        Param(0) if bias is None else Read(bias, Layout.dense(bias.shape)),
        *map(Param, (rows.out, columns.out, rows.size, columns.size)),
        *tail.args,
    )
    tasks = node.output.shape[0] * rows.size * ceil_div(columns.size, BAND_COLUMNS)

    def generate() -> str:
        b = Builder(target)
        with b.kernel(args) as frame, b.loop(frame.first, frame.end) as task:
            _Band(b, plan, tail, frame.args).emit(task.index)
        return b.module()

    def loops() -> str:
        return (
            f"parallel for band in {tasks}:  # 1 row x {BAND_COLUMNS} columns\n"
            f"  for column in band, channels in {groups * plan.outputs}:\n"
            f"    for input pixel that has a tap here:\n      add\n    {tail}"
        )

    return Kernel("overlap", ("overlap", plan, tail.key), generate, args, loops, tasks)


class _Band:
    def __init__(self, b: Builder, plan: Overlap, tail: Tail, args: Sequence[Value]) -> None:
        self.b, self.plan = b, plan
        self.products, self.bias, self.in_rows, self.in_columns, self.rows, self.columns = args[:6]
        self.out = tail.bind(b, args[6:])
        self.taps = plan.rows.taps * plan.columns.taps

    def emit(self, task: Index) -> None:
        b, plan = self.b, self.plan
        bands = (self.columns + (BAND_COLUMNS - 1)) // BAND_COLUMNS
        image, row, band = b.unravel(task, [1, self.rows, bands])
        left, width = band * BAND_COLUMNS, VECTORS * b.lanes
        runs, run = (1, plan.groups) if plan.across_groups else (plan.groups, plan.outputs)
        whole = run - run % width
        with (
            b.loop(left, b.minimum(self.columns, left + BAND_COLUMNS)) as column,
            b.loop(0, runs) as group,
        ):
            pixel = image, row, column.index
            if whole:
                with b.loop(0, whole, width) as channel:
                    self._sum(pixel, group.index, channel.index, width)
            if run > whole:
                self._sum(pixel, group.index, whole, run - whole)

    def _sum(self, pixel: Sequence[Index], group: Index, first: Index, count: int) -> None:
        b, plan, (image, row, column) = self.b, self.plan, pixel
        vector, starts = F32.x(b.lanes), range(0, count, b.lanes)
        channel, step = group * plan.outputs + first, self.taps if plan.across_groups else 1
        totals = [
            b.load(vector, self.bias, channel + n) if plan.has_bias else b.const(vector, 0)
            for n in starts
        ]

        def add(line: Index, tap: Index, totals: list[Value]) -> list[Value]:
            tap = self.taps - 1 - tap if plan.mirrored else tap
            at = ((line * plan.groups + group) * self.taps + tap) * plan.outputs + first * step
            return [
                total + b.load_strided(vector, self.products, at + n * step, step, count - n)
                for total, n in zip(totals, starts, strict=True)
            ]

        with b.loop(*self._sources(plan.rows, row, self.in_rows), carry=totals) as y:
            span = self._sources(plan.columns, column, self.in_columns)
            with b.loop(*span, carry=y.carried) as x:
                row_tap, row_hits = self._tap(plan.rows, row, y.index)
                column_tap, column_hits = self._tap(plan.columns, column, x.index)
                line = (image * self.in_rows + y.index) * self.in_columns + x.index
                tap, before = row_tap * plan.columns.taps + column_tap, x.carried
                hit = partial(add, line, tap, before)
                x.carried = b.choose(row_hits & column_hits, hit, lambda: before)
            y.carried = x.carried
        self.out.store([Row((*pixel, channel), y.carried, count)])

    def _sources(self, window: Window, place: Index, inputs: Value) -> tuple[Value, Value]:
        """The range of inputs whose windows cover this place in the result."""
        b, padded = self.b, self.b.index(place + window.before)
        first = b.maximum(padded - window.reach(1) + window.stride, 0) // window.stride
        return first, b.minimum(padded // window.stride + 1, inputs)

    def _tap(self, window: Window, place: Index, source: Index) -> tuple[Value, Value]:
        """Which tap of an input lands on this place, and whether one does."""
        distance = self.b.index(place + window.before - source * window.stride)
        return distance // window.dilation, self.b.compare("==", distance % window.dilation, 0)
