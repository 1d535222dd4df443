"""3x3 convolutions of stride 1 by Winograd's algorithm.

The result is cut into square patches. A band of patches is transformed into scratch memory, each
point of the transform is one matrix product, and the sums are transformed back into the tail.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from rewrite.backend.body import Array
from rewrite.backend.codegen.addressing import Parameters
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.tail import Row, Tail
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.contraction.form import Contraction
from rewrite.backend.contraction.held_products import products_for
from rewrite.backend.contraction.narrow import padded_to
from rewrite.backend.contraction.packing import converted, identity_of, sources_of
from rewrite.backend.contraction.staging import data_converter, optional_read, within
from rewrite.backend.contraction.winograd_plan import WinogradPlan
from rewrite.backend.kernel import Kernel, Packed, Read
from rewrite.backend.sizes import ceil_div, least, round_up
from rewrite.backend.target import Target

PREFETCH_DISTANCE = 16 << 10


def _packed(found: Contraction, plan: WinogradPlan) -> Packed:
    """[block], each its biases and then [point][step][channel][depth]."""
    match = plan.match
    width = plan.product.tile.vectors * match.lanes

    def make() -> Array:
        weights, header = converted(found, match)
        weights = padded_to(padded_to(weights[0, 0], 0, width), 1, match.depth)
        start = padded_to(header["start"].ravel(), 0, width).reshape(-1, width)
        blocks = np.empty((len(start), plan.block_bytes), np.uint8)
        blocks[:, : plan.row_bytes] = np.ascontiguousarray(start).view(np.uint8)
        for block, own in zip(blocks, np.split(weights, len(blocks)), strict=True):
            ordered = own.reshape(width, -1, match.depth, 3, 3).swapaxes(0, 1)
            block[plan.row_bytes :] = plan.filter.transform_weights(ordered).ravel().view(np.uint8)
        return blocks

    key = "winograd", *identity_of(found, match), plan.filter, width
    return Packed(key, sources_of(found), make)


def winograd_kernel(found: Contraction, plan: WinogradPlan, tail: Tail, target: Target) -> Kernel:
    parameters = Parameters(plan)
    args = (
        *parameters.args,
        Read(found.data, found.data_layout),
        _packed(found, plan),
        optional_read(found.data_zero),
        *tail.args,
    )
    has_zero = found.data_zero is not None
    bands, product = found.batches[0].size * plan.bands, plan.product

    def generate() -> str:
        b = Builder(target)
        with b.kernel(args) as frame:
            own, rest = parameters.bound(frame.args)
            band = _Band(b, own, tail, has_zero, rest, frame.scratch)
            with b.loop(frame.first, frame.end) as task:
                band.emit(task.index, frame.first)
        return b.module()

    def loops() -> str:
        side = plan.filter.outputs
        return (
            f"parallel for band in {bands}:  # {plan.used} patches of {side} x {side} pixels\n"
            f"  transform the input: Winograd F({side}, 3)\n"
            f"  parallel for block in {product.blocks}:\n"
            f"    for point in {plan.points}, tile in band:  # {product.tile.width} patches x "
            f"{product.tile.vectors} vectors, in registers\n"
            f"      for input channel / {product.match.depth} in {product.steps}:\n"
            f"        {product.match.intrinsic.name}  # {product.match}\n"
            f"    for patch in band:\n      transform the sums, {tail}"
        )

    key = "winograd", parameters.key, has_zero, tail.key
    tasks = bands * product.blocks
    return Kernel(f"{found.name} winograd", key, generate, args, loops, tasks, plan.scratch_bytes)


class _Band:
    def __init__(
        self,
        b: Builder,
        plan: WinogradPlan,
        tail: Tail,
        has_zero: bool,
        args: Sequence[Value],
        scratch: Value,
    ) -> None:
        self.b, self.plan, self.form, self.match = b, plan, plan.form, plan.match
        self.data, self.weights, zero = args[:3]
        self.out = tail.bind(b, args[3:])
        self.convert = data_converter(b, self.match, zero if has_zero else None)
        self.padding = scratch
        self.transformed = b.offset(scratch, plan.padding_bytes)
        self.sums = b.offset(self.transformed, plan.points * plan.point_bytes)
        self.patch = b.stack(plan.filter.outputs**2 * plan.row_bytes)
        self.convert.fill_source(self.padding, self.form.inputs)

    def emit(self, task: Index, first_task: Value) -> None:
        b, plan, product = self.b, self.plan, self.plan.product
        self.image, band, block = b.unravel(task, [1, plan.bands, product.blocks])
        self.first = band * plan.used
        self.count = least(plan.count - self.first, plan.used)
        self.filled = round_up(self.count, product.tile.width) if plan.overhangs else self.count
        is_new = b.compare("==", task, first_task) | b.compare("==", block, 0)
        with b.when(is_new), b.loop(0, self.filled, nonempty=True) as patch:
            self._transform_data(patch.index)
        weights = b.offset(self.weights, block * plan.block_bytes)
        width = product.tile.vectors * self.match.lanes
        last = self.form.outputs - (product.blocks - 1) * width

        def work(channels: int) -> None:
            vectors = ceil_div(channels, self.match.lanes)
            with b.loop(0, plan.points) as point:
                self._multiply(b.offset(weights, plan.row_bytes), point.index, vectors)
            with b.loop(0, self.count, nonempty=True) as patch:
                with b.loop(0, vectors) as vector:
                    self._transform_sums(weights, patch.index, vector.index)
                self._finish(patch.index, block * width, channels)

        if last == width or product.blocks == 1:
            work(last)
        else:
            b.choose(b.index(block) < product.blocks - 1, partial(work, width), partial(work, last))

    def _corner(self, patch: Index) -> list[Index]:
        places = self.b.unravel(self.first + patch, [1, self.plan.across])
        return [place * self.plan.filter.outputs for place in places]

    def _transform_data(self, patch: Index) -> None:
        b, plan, form, convert = self.b, self.plan, self.form, self.convert
        top, left = self._corner(patch)
        top, left, side = top - form.rows.before, left - form.columns.before, plan.filter.points
        pixel = (self.image * form.rows.size + top) * form.columns.size + left
        corner = b.offset(self.data, pixel * form.inputs, convert.source)

        def address(row: int, column: int) -> Value:
            inside = within(b, top + row, form.rows.size)
            inside &= within(b, left + column, form.columns.size)
            offset = row * form.row_stride + column * form.inputs
            return b.select(inside, b.offset(corner, offset, convert.source), self.padding)

        addresses = [[address(row, column) for column in range(side)] for row in range(side)]
        target = b.offset(self.transformed, patch * plan.product.form.column_stride, convert.target)
        with b.loop(0, form.inputs, convert.lanes) as at:
            type = convert.source.x(convert.lanes)
            lines = [
                plan.filter.data([convert(b.load(type, each, at.index)) for each in line])
                for line in addresses
            ]
            here = b.offset(target, at.index, convert.target)
            for column, line in enumerate(zip(*lines, strict=True)):
                for row, value in enumerate(plan.filter.data(line)):
                    b.store(value, b.offset(here, (row * side + column) * plan.point_bytes))

    def _multiply(self, weights: Value, point: Index, vectors: int) -> None:
        b, plan, product = self.b, self.plan, self.plan.product
        weights = b.offset(weights, point * plan.panel_bytes)
        data = b.offset(self.transformed, point * plan.point_bytes)
        sums = b.offset(self.sums, point * plan.row_bytes)
        tiles = ceil_div(plan.band, product.tile.width)
        ahead = ceil_div(plan.panel_bytes, product.steps * tiles)
        carried = [b.offset(weights, max(plan.panel_bytes, PREFETCH_DISTANCE))]
        zero = b.const(self.match.intrinsic.vector, 0)
        start: Index = 0
        for width in product.tile.widths:
            with b.loop(start, self.filled - (width - 1), width, carried) as patch:
                own = b.offset(data, patch.index * product.form.column_stride, self.convert.target)
                products = products_for(self.match)(
                    b,
                    product,
                    own,
                    weights,
                    width,
                    vectors,
                    product.tile.vectors,
                    ahead,
                )
                state = [zero] * width * vectors + patch.carried
                *totals, upcoming = products.emit(state, (0, 1), 0)
                patch.carried = [upcoming]
                place = b.offset(sums, patch.index * plan.patch_bytes)
                for n, total in enumerate(totals):
                    column = b.offset(place, n // vectors * plan.patch_bytes)
                    b.store(total, column, n % vectors * self.match.lanes)
            start, carried = self.count - (self.count - start) % width, patch.carried

    def _transform_sums(self, biases: Value, patch: Index, vector: Index) -> None:
        b, plan, filter = self.b, self.plan, self.plan.filter
        type, side = self.match.intrinsic.vector, filter.points
        sums = b.offset(b.offset(self.sums, patch * plan.patch_bytes), vector * type.lanes, type)
        target = b.offset(self.patch, vector * type.lanes, type)
        lines = []
        for row in range(side):
            offsets = [(row * side + column) * plan.row_bytes for column in range(side)]
            lines.append(filter.result([b.load(type, b.offset(sums, each)) for each in offsets]))
        bias = b.load(type, biases, vector * type.lanes)
        for column, line in enumerate(zip(*lines, strict=True)):
            for row, value in enumerate(filter.result(line)):
                place = b.offset(target, (row * filter.outputs + column) * plan.row_bytes)
                b.store(filter.unscale(value) + bias, place)

    def _finish(self, patch: Index, channel: Index, channels: int) -> None:
        """The tail, on those pixels of a patch that exist."""
        b, form, side = self.b, self.form, self.plan.filter.outputs
        type = self.match.intrinsic.vector
        top, left = self._corner(patch)
        together = math.gcd(side, form.columns.out) if form.columns.is_fixed else 1
        height, width = (
            side if window.is_fixed and window.out % side == 0 else least(window.out - start, side)
            for window, start in ((form.rows, top), (form.columns, left))
        )
        with (
            b.loop(0, height, nonempty=True) as row,
            b.loop(0, width, together, nonempty=True) as column,
        ):
            rows = []
            for n in range(together):
                pixel = row.index * side + column.index + n
                source = b.offset(self.patch, pixel * self.plan.row_bytes)
                vectors = [b.load(type, source, at) for at in range(0, channels, type.lanes)]
                place = self.image, top + row.index, left + column.index + n, channel
                rows.append(Row(place, vectors, channels))
            self.out.store(rows)
