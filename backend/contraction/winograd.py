"""3x3 convolutions of stride 1 by Winograd's algorithm, where the model of the core favours it.

The result is cut into square patches. A band of patches is transformed into scratch memory, each
point of the transform is one matrix product, and the sums are transformed back into the tail.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np

from rewrite.backend.body import Array
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.tail import Row, Tail
from rewrite.backend.codegen.types import I16
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.contraction.form import Contraction, Form, Window
from rewrite.backend.contraction.packing import converted, identity_of, padded_to, sources_of
from rewrite.backend.contraction.products import Products
from rewrite.backend.contraction.schedule import Schedule
from rewrite.backend.contraction.sharing import band_size
from rewrite.backend.contraction.staging import Converter, data_zero_arg, least, within
from rewrite.backend.contraction.tiles import LINE, MULTIPLIERS, Work, choose_tile
from rewrite.backend.contraction.transforms import F2, F4, Filter
from rewrite.backend.kernel import Kernel, Packed, Read
from rewrite.backend.target import Target
from rewrite.backend.tensorize.unify import Match

MIN_CHANNELS = 32
MEMORY_BYTES_PER_CYCLE = 8  # transformed weights are too large to stay in any cache
TRANSFORM_CYCLES = 2.5  # for each point of one vector
PREFETCH_DISTANCE = 16 << 10
PATCHES_A_VECTOR = 2  # of output channels, for a thread to have bands of its own


@dataclass(frozen=True)
class Patches:
    """A task is one block of output channels over one band of patches."""

    form: Form
    filter: Filter
    product: Schedule  # of one point; its columns are the patches

    @property
    def match(self) -> Match:
        return self.product.match

    @property
    def points(self) -> int:
        return self.filter.points**2

    @property
    def across(self) -> int:
        return math.ceil(self.form.columns.out / self.filter.outputs)

    @property
    def count(self) -> int:
        return self.product.form.columns.out

    @property
    def band(self) -> int:
        return self.product.band_columns

    @property
    def bands(self) -> int:
        return math.ceil(self.count / self.band)

    @cached_property
    def point_bytes(self) -> int:
        """Of the transformed data, which lies as [point][patch][channel]."""
        size = self.band * self.product.form.column_stride * self.match.data.target.itemsize
        return _odd_lines(size)

    @property
    def row_bytes(self) -> int:
        """Of one block's accumulators."""
        return self.product.tile.vectors * self.match.intrinsic.vector_bytes

    @cached_property
    def patch_bytes(self) -> int:
        """Of the sums, which lie as [patch][point][channel]."""
        return _odd_lines(self.points * self.row_bytes)

    @property
    def panel_bytes(self) -> int:
        """Of the weights of one block at one point."""
        return self.product.block_bytes - self.product.header_bytes

    @property
    def block_bytes(self) -> int:
        return self.row_bytes + self.points * self.panel_bytes

    @property
    def padding_bytes(self) -> int:
        return _odd_lines(self.form.inputs * self.match.data.source.itemsize + LINE)

    @property
    def scratch_bytes(self) -> int:
        return self.padding_bytes + self.points * self.point_bytes + self.band * self.patch_bytes

    @property
    def cycles(self) -> float:
        product, match = self.product, self.product.match
        inputs = product.form.column_stride * match.data.target.itemsize
        vectors = product.vectors + inputs / match.intrinsic.vector_bytes
        multiplying = product.steps * product.vectors * match.intrinsic.cost / MULTIPLIERS
        work = self.count * self.points * (multiplying + TRANSFORM_CYCLES * vectors)
        fetching = product.blocks * self.block_bytes / MEMORY_BYTES_PER_CYCLE
        return max(work, fetching) + 0.1 * min(work, fetching)


def _odd_lines(size: int) -> int:
    """Strides of an odd number of lines spread over all of a cache's sets."""
    return (math.ceil(size / LINE) | 1) * LINE


def plan_winograd(
    found: Contraction, direct: Schedule, matches: Iterable[Match], margin: float, target: Target
) -> Patches | None:
    """None unless it takes under `margin` times the cycles of `direct`."""
    form = found.form
    suits = all((w.taps, w.stride, w.dilation) == (3, 1, 1) for w in (form.rows, form.columns))
    if not suits or form.groups > 1 or min(form.inputs, form.outputs) < MIN_CHANNELS:
        return None
    if found.is_integer:
        matches = [m for m in matches if m.data.target == m.weights.target == I16]
    match = next((each for each in matches if each.intrinsic.saturation is None), None)
    if match is None:
        return None
    # In floats, F4 would be less accurate, and would carry a NaN to outputs that do not read it.
    filters = [each for each in (F2, F4) if _is_exact(found, each)] if found.is_integer else [F2]
    plans = [_plan(form, each, match, target) for each in filters]
    taps = math.prod(
        sum(not direct.skips or w.inside(at, tap) for at in range(w.out) for tap in range(3)) / 3
        for w in (form.rows, form.columns)
    )
    cycles = taps * direct.steps * direct.vectors * direct.match.intrinsic.cost / MULTIPLIERS
    best = min(plans, key=lambda plan: plan.cycles, default=None)
    return best if best is not None and best.cycles < margin * cycles else None


def _is_exact(found: Contraction, filter: Filter) -> bool:
    """Whether the transformed weights fit int16, and every possible sum survives being scaled."""
    zero = np.asarray(0 if found.weight_zero is None else found.weight_zero.constant)
    key = "centred", zero.tobytes()
    if key not in found.weights.facts:
        flat = found.arranged_weights().reshape(found.form.outputs, -1)
        centred = np.subtract(flat, zero.reshape(-1, 1), dtype=np.int16)
        sizes = np.abs(centred)
        one_sign = (sizes.sum(1, np.int64) + np.abs(centred.sum(1, np.int64))) // 2
        found.weights.facts[key] = int(sizes.max()), int(one_sign.max())
    largest, total = found.weights.facts[key]
    return bool(
        largest * filter.weight_growth < 1 << 15 and 255 * total < 1 << 31 - filter.spare_bits
    )


@lru_cache(maxsize=1024)
def _plan(form: Form, filter: Filter, match: Match, target: Target) -> Patches:
    count = math.prod(math.ceil(w.out / filter.outputs) for w in (form.rows, form.columns))
    size = match.data.target.itemsize
    pitch = math.ceil(form.inputs * size / target.vector_bytes) * target.vector_bytes // size
    flat = Form(1, form.inputs, form.outputs, Window(), Window(count, count), pitch)
    bare, intrinsic = Schedule(flat, match, "none"), match.intrinsic
    sizes = pitch * size, bare.weight_bytes, intrinsic.vector_bytes
    weights = filter.points**2 * bare.steps * bare.vectors * bare.weight_bytes
    # Threads that share a band each transform it. Those that do not each read all the weights.
    apart = count >= target.threads * bare.vectors * PATCHES_A_VECTOR
    own = math.ceil(count / target.threads) if apart else count
    work = Work(own, 1, bare.vectors, bare.steps, *sizes, intrinsic.cost, intrinsic.temporaries)
    tile = choose_tile(work, target)
    rest = count % tile.width
    tile = replace(tile, widths=(tile.width, rest) if rest else (tile.width,))
    patch = filter.points**2 * (pitch * size + tile.vectors * intrinsic.vector_bytes)
    budget = target.l2 // 4 if weights <= target.l2 * 2 // 3 else target.l2 * 3 // 4
    blocks = 1 if apart else math.ceil(bare.vectors / tile.vectors)
    most = max(1, budget // patch // tile.width)
    tiles = band_size(math.ceil(count / tile.width), most, blocks, target.threads)
    band = min(count, tiles * tile.width)
    return Patches(form, filter, Schedule(flat, match, "none", tile, 1, band))


def _packed(found: Contraction, plan: Patches) -> Packed:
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


def winograd_kernel(found: Contraction, plan: Patches, tail: Tail, target: Target) -> Kernel:
    args = (
        Read(found.data, found.data_layout),
        _packed(found, plan),
        data_zero_arg(found),
        *tail.args,
    )
    has_zero = found.data_zero is not None
    bands, product = found.batches[0].size * plan.bands, plan.product

    def generate() -> str:
        b = Builder(target.isa)
        with b.kernel(args) as frame:
            band = _Band(b, plan, tail, has_zero, frame.args, frame.scratch)
            with b.loop(frame.first, frame.end) as task:
                band.emit(task.index, frame.first)
        return b.module()

    def loops() -> str:
        side = plan.filter.outputs
        return (
            f"parallel for band in {bands}:  # {plan.band} patches of {side} x {side} pixels\n"
            f"  transform the input: Winograd F({side}, 3)\n"
            f"  parallel for block in {product.blocks}:\n"
            f"    for point in {plan.points}, tile in band:  # {product.tile.width} patches x "
            f"{product.tile.vectors} vectors, in registers\n"
            f"      for input channel / {product.match.depth} in {product.steps}:\n"
            f"        {product.match.intrinsic.name}  # {product.match}\n"
            f"    for patch in band:\n      transform the sums, {tail}"
        )

    key = "winograd", plan, has_zero, tail.key
    tasks = bands * product.blocks
    return Kernel(f"{found.name} winograd", key, generate, args, loops, tasks, plan.scratch_bytes)


class _Band:
    def __init__(
        self,
        b: Builder,
        plan: Patches,
        tail: Tail,
        has_zero: bool,
        args: Sequence[Value],
        scratch: Value,
    ) -> None:
        self.b, self.plan, self.form, self.match = b, plan, plan.form, plan.match
        self.data, self.weights, zero = args[:3]
        self.out = tail.bind(b, args[3:])
        point = b.load(self.match.data.source, zero) if has_zero else None
        self.convert = Converter(b, self.match.data, point)
        self.padding = scratch
        self.transformed = b.offset(scratch, plan.padding_bytes)
        self.sums = b.offset(self.transformed, plan.points * plan.point_bytes)
        self.patch = b.stack(plan.filter.outputs**2 * plan.row_bytes)
        self.convert.fill_source(self.padding, self.form.inputs)

    def emit(self, task: Index, first_task: Value) -> None:
        b, plan, product = self.b, self.plan, self.plan.product
        self.image, band, block = b.unravel(task, [1, plan.bands, product.blocks])
        self.first = band * plan.band
        self.count = least(b, plan.count - self.first, plan.band)
        is_new = b.compare("==", task, first_task) | b.compare("==", block, 0)
        with b.when(is_new), b.loop(0, self.count, nonempty=True) as patch:
            self._transform_data(patch.index)
        weights = b.offset(self.weights, block * plan.block_bytes)
        width = product.tile.vectors * self.match.lanes
        last = self.form.outputs - (product.blocks - 1) * width

        def work(channels: int) -> None:
            vectors = math.ceil(channels / self.match.lanes)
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
        tiles = math.ceil(plan.band / product.tile.width)
        ahead = math.ceil(plan.panel_bytes / product.steps / tiles)
        carried = [b.offset(weights, max(plan.panel_bytes, PREFETCH_DISTANCE))]
        zero = b.const(self.match.intrinsic.vector, 0)
        start: Index = 0
        for width in product.tile.widths:
            with b.loop(start, self.count - (width - 1), width, carried) as patch:
                own = b.offset(data, patch.index * product.form.column_stride, self.convert.target)
                products = Products(
                    b,
                    product,
                    product.sizes,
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
        together = math.gcd(side, form.columns.out)
        height, width = (
            side if window.out % side == 0 else least(b, window.out - start, side)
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
