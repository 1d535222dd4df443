"""Depthwise convolution: every lane has its own channel, and sums taps from several rows.

An instruction that sums `depth` products a lane needs that many taps side by side. So rows of the
input are interleaved in scratch memory, `depth` at a time, and neighbouring output rows share
them: four rows serve two output rows of a 3x3 kernel. Floats are read in place.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from rewrite.backend.body import Array
from rewrite.backend.codegen.addressing import Parameters
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.tail import Row, Tail
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.contraction.depthwise_plan import DepthwisePlan
from rewrite.backend.contraction.form import Contraction
from rewrite.backend.contraction.narrow import padded_to
from rewrite.backend.contraction.packing import converted, identity_of, sources_of
from rewrite.backend.contraction.staging import (
    data_converter,
    interleave,
    optional_read,
    within,
)
from rewrite.backend.kernel import Kernel, Packed, Read
from rewrite.backend.sizes import ceil_div, greatest, is_fixed, least
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import product

MAX_UNROLLED_TAPS = 9


def _packed(found: Contraction, plan: DepthwisePlan) -> Packed:
    """[vector of channels], each a header and then [row][bundle][column tap][channel][depth]."""
    match, rows = plan.match, plan.form.rows

    def make() -> Array:
        weights, header = converted(found, match)
        weights = padded_to(weights[0, :, 0, 0], 0, match.lanes)
        channels, _, taps = weights.shape
        spread = np.zeros((channels, plan.height, plan.bundles * match.depth, taps), weights.dtype)
        for row in range(plan.height):
            lines = [row * rows.stride + tap * rows.dilation for tap in range(rows.taps)]
            spread[:, row, [plan.lines.index(line) for line in lines]] = weights
        split = spread.reshape(-1, match.lanes, plan.height, plan.bundles, match.depth, taps)
        parts = [padded_to(header[name].ravel(), 0, match.lanes) for name in plan.header_rows]
        parts.append(split.transpose(0, 2, 3, 5, 1, 4))
        flat = [np.ascontiguousarray(part).reshape(len(split), -1) for part in parts]
        return np.concatenate([part.view(np.uint8) for part in flat], axis=1)

    strip = plan.height, rows.stride, rows.dilation, plan.header_rows
    return Packed(("depthwise", *identity_of(found, match), *strip), sources_of(found), make)


def depthwise_kernel(found: Contraction, plan: DepthwisePlan, tail: Tail, target: Target) -> Kernel:
    match = plan.match
    parameters = Parameters(plan)
    args = (
        *parameters.args,
        Read(found.data, found.data_layout),
        _packed(found, plan),
        optional_read(found.data_zero),
        *tail.args,
    )
    has_zero = found.data_zero is not None
    strips = ceil_div(plan.form.rows.out, plan.height)
    strips *= ceil_div(plan.form.columns.out, plan.band_columns)
    strips *= product(batch.size for batch in found.batches)

    def generate() -> str:
        b = Builder(target)
        with b.kernel(args) as frame:
            own, rest = parameters.bound(frame.args)
            strip = _Strip(b, own, tail, has_zero, rest, frame.scratch)
            with b.loop(frame.first, frame.end) as task:
                strip.emit(task.index)
        return b.module()

    def loops() -> str:
        return (
            f"parallel for strip in {strips}:  # {plan.height} rows x {plan.band_columns} columns"
            f"{', its input interleaved in scratch memory' * plan.staged}\n"
            f"  for tile in strip:  # {plan.tile.width} columns x {plan.tile.vectors} vectors\n"
            f"    for row tap / {match.depth} in {plan.bundles}, "
            f"column tap in {plan.form.columns.taps}:\n"
            f"      {match.intrinsic.name}  # {match}\n"
            f"    {tail}"
        )

    key = "depthwise", parameters.key, has_zero, tail.key
    return Kernel(found.name, key, generate, args, loops, strips, plan.scratch_bytes)


class _Strip:
    def __init__(
        self,
        b: Builder,
        plan: DepthwisePlan,
        tail: Tail,
        has_zero: bool,
        args: Sequence[Value],
        scratch: Value,
    ) -> None:
        self.b, self.plan, self.form, self.match = b, plan, plan.form, plan.match
        self.data, self.weights, zero = args[:3]
        self.in_columns: Index = self.form.columns.size
        self.out_columns: Index = self.form.columns.out
        self.out = tail.bind(b, args[3:])
        self.convert = convert = data_converter(b, self.match, zero if has_zero else None)
        self.padding, self.staged = scratch, b.offset(scratch, plan.padding_bytes)
        convert.fill_source(self.padding, plan.line_elements)

    def emit(self, task: Index) -> None:
        b, plan, form = self.b, self.plan, self.form
        strips = ceil_div(form.rows.out, plan.height)
        bands = (self.out_columns + (plan.band_columns - 1)) // plan.band_columns
        image, strip, band = b.unravel(task, [1, strips, bands])
        self.batch = [image] * form.batch_axes
        self.top, self.left = strip * plan.height, band * plan.band_columns
        self.right = least(self.left + plan.band_columns, self.out_columns)
        self.first_column = self.left * form.columns.stride - form.columns.before
        self.image = image
        if plan.staged:
            self._stage()
        width = plan.tile.vectors * self.match.lanes
        whole, rest = divmod(form.groups, width)
        with b.loop(0, whole * width, width) as channel:
            self._sweep(channel.index, width)
        if rest:
            self._sweep(whole * width, rest)

    def _line(self, line: Index) -> Value:
        """The band's first column in an input row; a row in the padding is all zero points."""
        b, rows = self.b, self.form.rows
        row = self.top * rows.stride - rows.before + line
        pixel = (self.image * rows.size + row) * self.in_columns + self.first_column
        inside = b.offset(self.data, pixel * self.form.groups, self.convert.source)
        return b.select(within(b, row, rows.size), inside, self.padding)

    def _stage(self) -> None:
        b, plan, form, convert = self.b, self.plan, self.form, self.convert
        depth, channels = self.match.depth, form.groups
        count = (self.right - self.left - 1) * form.columns.stride + form.columns.reach(1)
        start = least(greatest(-self.first_column, 0), count) * channels
        stop = least(self.in_columns - self.first_column, count) * channels
        stop = greatest(stop, start)
        next_strip = plan.height * form.rows.stride * self.in_columns * channels
        for bundle in range(plan.bundles):
            target = b.offset(self.staged, bundle * plan.bundle_elements, convert.target)
            lines = [self._line(line) for line in plan.lines[bundle * depth :][:depth]]
            convert.fill(target, 0, start * depth)
            with b.loop(start, stop, convert.lanes) as at:
                type = convert.source.x(convert.lanes)
                rows = [convert(b.load(type, line, at.index)) for line in lines]
                for line in lines:
                    b.prefetch(line, at.index + next_strip, level=2)
                rows += rows[-1:] * (depth - len(rows))
                for n, vector in enumerate(interleave(b, rows)):
                    b.store(vector, target, at.index * depth + n * convert.lanes)
            convert.fill(target, stop * depth, count * channels * depth)

    def _sweep(self, channel: Index, channels: int) -> None:
        b, start, stop = self.b, self.left, self.right
        with b.loop(0, least(self.plan.height, self.form.rows.out - self.top)) as row:
            for width in self.plan.tile.widths:
                with b.loop(start, stop - (width - 1), width) as column:
                    self._tile(row.index, column.index, width, channel, channels)
                start = stop - (stop - start) % width

    def _tile(self, row: Index, column: Index, width: int, channel: Index, channels: int) -> None:
        b, plan, lanes = self.b, self.plan, self.match.lanes
        vector = self.match.intrinsic.vector
        by_vector = []
        for first in range(0, channels, lanes):
            block = b.offset(self.weights, (channel + first) // lanes * plan.vector_bytes)
            start = b.load(vector, block)
            if "sums" in plan.header_rows:
                start -= b.load(vector, block, lanes) * self.convert.wide_zero
            weights = b.offset(block, len(plan.header_rows) * lanes, vector)
            add = partial(self._bundle, weights, row, column, channel + first)
            totals = [start] * width
            if plan.bundles * self.form.columns.taps <= MAX_UNROLLED_TAPS:
                for number in range(plan.bundles):
                    totals = add(number, totals)
            else:
                with b.loop(0, plan.bundles, carry=totals) as bundle:
                    bundle.carried = add(bundle.index, bundle.carried)
                totals = bundle.carried
            by_vector.append(totals)
        places = [(*self.batch, self.top + row, column + n, channel) for n in range(width)]
        by_column = zip(*by_vector, strict=True)
        self.out.store([Row(*pair, channels) for pair in zip(places, by_column, strict=True)])

    def _bundle(
        self,
        weights: Value,
        row: Index,
        column: Index,
        channel: Index,
        bundle: Index,
        totals: list[Value],
    ) -> list[Value]:
        b, plan, match, columns = self.b, self.plan, self.match, self.form.columns
        size, element = match.lanes * match.depth, match.data.target
        if plan.staged:
            line = b.offset(self.staged, bundle * plan.bundle_elements, element)
        else:
            line = self._line(bundle * self.form.rows.dilation)
        shift = (column - self.left) * columns.stride
        line = b.offset(line, (shift * self.form.groups + channel) * match.depth, element)
        step = (row * plan.bundles + bundle) * columns.taps
        weights = b.offset(weights, step * size, match.weights.target)
        uses: dict[int, list[tuple[int, int]]] = {}
        for n in range(len(totals)):
            for tap in range(columns.taps):
                uses.setdefault(n * columns.stride + tap * columns.dilation, []).append((n, tap))
        loaded: dict[int, Value] = {}
        totals = list(totals)
        for place in sorted(uses):
            address = b.offset(line, place * self.form.groups * match.depth, element)
            near_edge = not is_fixed(columns.before, columns.after) or (
                place < columns.before or place >= columns.reach(len(totals)) - columns.after
            )
            if near_edge and not plan.staged:
                inside = within(b, self.first_column + shift + place, self.in_columns)
                address = b.select(inside, address, self.padding)
            value = b.load(element.x(size), address)
            for n, tap in uses[place]:
                if tap not in loaded:
                    loaded[tap] = b.load(match.weights.target.x(size), weights, tap * size)
                totals[n] = match.accumulate(b, totals[n], value, loaded[tap])
        return totals
