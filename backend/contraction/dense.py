"""The kernel of every contraction whose data is broadcast: tasks, bands and tiles."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

from rewrite.backend.codegen.addressing import Parameters
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.tail import Row, Tail
from rewrite.backend.codegen.types import I64
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.contraction.dense_plan import DensePlan
from rewrite.backend.contraction.form import Contraction
from rewrite.backend.contraction.guarded_products import GuardedProducts
from rewrite.backend.contraction.held_products import products_for
from rewrite.backend.contraction.overflow_bounds import SHRINKS, measure
from rewrite.backend.contraction.packing import packed_ones
from rewrite.backend.contraction.prefetching import Stream, choose_stream
from rewrite.backend.contraction.sparse import SparseTasks
from rewrite.backend.contraction.sparse_plan import plan_sparse, sparse_params
from rewrite.backend.contraction.staging import (
    Converter,
    data_converter,
    optional_read,
    within,
)
from rewrite.backend.contraction.tiles import resident_bytes
from rewrite.backend.kernel import Arg, Kernel, Param, Read, Upcoming
from rewrite.backend.sizes import Extent, ceil_div, greatest, is_fixed, least
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import Size, product

Pixel = tuple[Index, Index]  # its row and its column

TILES_AHEAD = 2  # how early the tail's memory is asked for


def dense_kernel(
    found: Contraction, plan: DensePlan, weights: Arg, tail: Tail, target: Target
) -> Kernel:
    batches = [(each.size, each.data_stride, each.weight_stride) for each in found.batches]
    bands = ceil_div(plan.form.rows.out, plan.band_rows)
    bands *= 1 if plan.flat else ceil_div(plan.form.columns.out, plan.band_columns)
    tasks = product(batch.size for batch in found.batches) * bands * plan.groups * plan.blocks
    skipping = plan_sparse(found, plan, target)
    extra = sparse_params(found, skipping, target) if skipping else []
    parameters = Parameters((plan, skipping))
    args = (
        *parameters.args,
        *extra,
        Read(found.data, found.data_layout),
        weights,
        optional_read(found.data_zero),
        packed_ones(plan) if plan.match.row_sums else Param(0),
        Upcoming("address"),
        Upcoming("bytes"),
        *map(Param, (tasks, *(number for each in batches for number in each))),
        *tail.args,
    )
    has_zero = found.data_zero is not None

    def generate() -> str:
        b = Builder(target)
        with b.kernel(args) as frame:
            (own, own_skipping), rest = parameters.bound(frame.args)
            params, rest = rest[: len(extra)], rest[len(extra) :]
            work = _Task(b, own, tail, has_zero, rest, frame.scratch, target)
            share = frame.first, frame.end

            def dense() -> None:
                with b.loop(*share) as task:
                    work.emit(task.index, share)

            if own_skipping:
                sparse = SparseTasks(b, own_skipping, rest[:2], params, work.out, frame.scratch)
                b.choose(sparse.are_faster(), partial(sparse.emit, share, work.tasks), dense)
            else:
                dense()
        return b.module()

    def loops() -> str:
        return describe(found, plan, tail, bands) + (f"\n{skipping}" if skipping else "")

    return Kernel(
        found.name,
        ("dense", parameters.key, has_zero, tail.key),
        generate,
        args,
        loops,
        tasks=tasks,
        scratch=greatest(plan.scratch_bytes, skipping.scratch_bytes if skipping else 0),
    )


def describe(found: Contraction, plan: DensePlan, tail: Tail, bands: Size) -> str:
    form, match, tile = plan.form, plan.match, plan.tile
    outer, middle, run = plan.levels
    names = ("input channel", "row tap") if form.planar else ("row tap", "column tap")
    inner = "column tap, input channel" if plan.merges_taps else match.depth_loop
    skipping = "  # not those in the padding" * plan.skips
    lines = [
        *(f"parallel for batch in {batch.size}:" for batch in found.batches),
        f"parallel for band in {bands}:  # {plan.band_rows} rows x "
        f"{plan.band_columns} columns{', staged in scratch memory' * plan.staged}",
        f"parallel for group in {plan.groups}, block in {plan.blocks}:",
        f"for tile in band:  # {' or '.join(map(str, tile.widths))} columns x {tile.vectors} "
        "vectors, in registers",
        f"for {names[0]} in {outer.trips}, {names[1]} in {middle.trips}:{skipping}",
        f"for ({inner}) / {match.depth} in {run.trips}:",
        f"{match.intrinsic.name}  # {match}{'; guarded against saturation' * bool(match.exact)}",
    ]
    indented = ["  " * depth + line for depth, line in enumerate(lines)]
    return "\n".join([*indented, "  " * (len(lines) - 3) + str(tail)])


class _Task:
    def __init__(
        self,
        b: Builder,
        plan: DensePlan,
        tail: Tail,
        has_zero: bool,
        args: Sequence[Value],
        scratch: Value,
        target: Target,
    ) -> None:
        self.resident = resident_bytes(target)
        self.b, self.plan, self.scratch = b, plan, scratch
        self.form, self.match = plan.form, plan.match
        slots = iter(args)
        self.data, self.weights, zero, self.ones = islice(slots, 4)
        self.next_weights, self.next_bytes = islice(slots, 2)
        self.tasks = next(slots)
        self.batches = [list(islice(slots, 3)) for _ in range(self.form.batch_axes)]
        self.out = tail.bind(b, list(slots))
        self.convert = data_converter(b, self.match, zero if has_zero else None)

    def emit(self, task: Index, share: tuple[Value, Value]) -> None:
        b, plan, form = self.b, self.plan, self.form
        outputs, blocks, column_stride = plan.outputs, plan.blocks, form.column_stride
        row_bands = ceil_div(form.rows.out, plan.band_rows)
        column_bands = 1 if plan.flat else ceil_div(form.columns.out, plan.band_columns)
        sizes = [size for size, _, _ in self.batches]
        grid = [1, *sizes, row_bands, column_bands, plan.groups, blocks]
        _, *self.batch, row_band, column_band, group, block = b.unravel(task, grid)
        self.rows = self._band(row_band, plan.band_rows, form.rows.out)
        self.columns = self._band(column_band, plan.band_columns, form.columns.out)
        placed = list(zip(self.batch, self.batches, strict=True))
        image = b.offset(self.data, sum(at * s[1] for at, s in placed), self.match.data.source)
        weight_set = sum(at * strides[2] for at, strides in placed)
        number = (weight_set * plan.groups + group) * blocks + block
        weights = b.offset(self.weights, number * plan.stored_bytes)
        upcoming, ahead = self._prefetching(task, share, image, weights, group * blocks + block)

        # `origin` is where the first tap of the image's first pixel would be.
        is_first = b.compare("==", task, share[0])
        top: Index = form.rows.before
        left: Index = form.columns.before
        if plan.staged:
            with b.when(is_first | b.compare("==", group + block, 0)):
                self._stage(image)
            image = self.scratch
            top, left = self.rows[0] * form.rows.stride, self.columns[0] * form.columns.stride
        channel = group * self.match.spread * form.inputs
        start = channel - top * plan.row_stride - left * column_stride
        self.origin = b.offset(image, start, self.match.data.target)
        if self.match.exact:
            with b.when(is_first | b.compare("==", block, 0)):
                self._measure()
        if self.match.row_sums:
            with b.when(is_first | b.compare("==", block, 0)):
                self._sweep(self._sum_tile, self.ones)

        width = plan.tile.vectors * self.match.lanes
        first = group * outputs + block * width
        last = outputs - (blocks - 1) * width
        packed = b.offset(weights, plan.header_bytes)
        if plan.narrow:
            stored, packed = packed, b.offset(self.scratch, plan.widened_at)
            plan.narrow.widen(b, self.match, plan.tile.vectors, plan.steps, stored, packed)

        def sweep(channels: Index) -> None:
            self._sweep(partial(self._tile, weights, packed, first, channels, ahead), upcoming)

        if not is_fixed(outputs):
            sweep(b.minimum(outputs - first, width))
        elif last == width or plan.blocks == 1:
            sweep(last)
        else:
            b.choose(b.index(block) < plan.blocks - 1, partial(sweep, width), partial(sweep, last))

    def _band(self, number: Index, size: Index, total: Index) -> tuple[Index, Index]:
        if size is total or (isinstance(total, int) and isinstance(size, int) and total <= size):
            return 0, total
        return number * size, least((number + 1) * size, total)

    def _prefetching(
        self, task: Index, share: tuple[Value, Value], image: Value, weights: Value, number: Index
    ) -> tuple[Value, Index]:
        """`number` is the block's, among those of all groups."""
        b, plan, form = self.b, self.plan, self.form
        if form.rows.out == form.columns.out == 1:  # a lone pixel is waiting for memory already
            return weights, 0
        (top, bottom), (left, right) = self.rows, self.columns
        outer, middle, _ = plan.levels
        steps = (bottom - top) * ((right - left - 1) // plan.tile.width + 1)
        steps *= outer.trips * middle.trips * plan.levels[2].trips
        if plan.skips:  # the taps that are left out fetch nothing
            steps = steps * 4 // 5 + 1
        blocks, size = plan.groups * plan.blocks, self.match.data.source.itemsize
        pixel = form.columns.stride * self.form.column_stride * size
        line = form.row_stride * size
        if plan.flat or (
            form.columns.is_fixed
            and is_fixed(plan.band_columns)
            and plan.band_columns >= form.columns.out
        ):
            part: Index = plan.band_rows * form.rows.stride * line // blocks
            start = (bottom * form.rows.stride + form.rows.reach(0) - form.rows.before) * line
        else:
            part = plan.band_columns * pixel // blocks
            start = (top * form.rows.stride + form.rows.reach(1) - 1 - form.rows.before) * line
            start += right * pixel
        # The next layer's threads share out its weights only if they can't stay in the cache.
        offset = b.select(self.next_bytes > self.resident, self.next_bytes * share[0], 0)
        following = b.offset(self.next_weights, offset // self.tasks)
        return choose_stream(
            b,
            task,
            share,
            blocks,
            steps,
            Stream(b.offset(weights, plan.stored_bytes), plan.stored_bytes),
            Stream(b.offset(image, start + number * part), part),
            Stream(following, b.minimum(self.next_bytes, self.resident)),
            plan.tile.width * plan.tile.vectors,  # two bytes a cycle
        )

    def _stage(self, image: Value) -> None:
        b, plan, form, convert = self.b, self.plan, self.form, self.convert
        (top, bottom), (left, right) = self.rows, self.columns
        pixel = self.form.column_stride
        height = (bottom - top - 1) * form.rows.stride + form.rows.reach(1)
        length = ((right - left - 1) * form.columns.stride + form.columns.reach(1)) * pixel
        shift = (left * form.columns.stride - form.columns.before) * pixel
        start = least(greatest(-shift, 0), length)
        stop = greatest(least(form.columns.size * pixel - shift, length), start)
        with b.loop(0, form.inputs if form.planar else 1) as plane, b.loop(0, height) as line:
            offset = plane.index * plan.channel_stride + line.index * plan.row_stride
            target = b.offset(self.scratch, offset, convert.target)
            row = top * form.rows.stride - form.rows.before + line.index
            offset = plane.index * form.channel_stride + row * form.row_stride + shift
            end = (
                b.select(within(b, row, form.rows.size), stop, start) if form.rows.padded else stop
            )
            if form.columns.padded:
                convert.fill(target, 0, start)
            convert.copy(target, b.offset(image, offset, convert.source), start, end)
            if form.columns.padded or form.rows.padded:
                convert.fill(target, end, length)

    def _corner(self) -> Extent:
        """From the origin to the band's first tap."""
        row, column = (
            self.rows[0] * self.form.rows.stride,
            self.columns[0] * self.form.columns.stride,
        )
        return row * self.plan.row_stride + column * self.form.column_stride

    def _measure(self) -> None:
        """The band's measures lie in scratch memory as its data lies."""
        b, plan, (rows, columns) = self.b, self.plan, (self.form.rows, self.form.columns)
        (top, bottom), (left, right) = self.rows, self.columns
        length = (columns.reach(right - left) - 1) * self.form.column_stride + self.form.inputs
        zero = self.convert.zero if plan.is_centred else None
        with b.loop(0, rows.reach(bottom - top), rows.stride if rows.taps == 1 else 1) as line:
            offset = line.index * plan.row_stride
            measures = b.offset(self.scratch, plan.measures_at + offset // SHRINKS)
            measure(b, b.offset(self.origin, self._corner() + offset), length, zero, measures)

    def _sweep(self, tile: Callable[[list[Pixel], Index, Value], Value], upcoming: Value) -> None:
        """`tile` gets its pixels, and how many of them lie in the band."""
        b, (start, stop) = self.b, self.columns
        if self.plan.flat:
            return self._sweep_flat(tile, upcoming)
        with b.loop(*self.rows, carry=[upcoming], nonempty=True) as row:
            for width in self.plan.tile.widths:
                with b.loop(start, stop - (width - 1), width, row.carried) as column:
                    pixels = [(row.index, column.index + n) for n in range(width)]
                    column.carried = [tile(pixels, width, column.carried[0])]
                start, row.carried = stop - (stop - start) % width, column.carried
        return None

    def _sweep_flat(
        self, tile: Callable[[list[Pixel], Index, Value], Value], upcoming: Value
    ) -> None:
        """The last tile repeats the band's last pixel."""
        b, (top, bottom), width = self.b, self.rows, self.plan.tile.width
        count = b.index((bottom - top) * (columns := self.form.columns.out))
        with b.loop(0, count, width, [upcoming, b.index(top), b.index(0)], nonempty=True) as loop:
            (upcoming, row, column), left = loop.carried, count - loop.index
            pixels: list[Pixel] = []
            for n in range(1, width + 1):
                pixels.append((row, column))
                column = column + b.convert(left > n, I64)
                wraps = b.compare("==", column, columns)
                row, column = row + b.convert(wraps, I64), b.select(wraps, 0, column)
            loop.carried = [tile(pixels, left, upcoming), row, column]

    def _multiply(
        self,
        pixels: list[Pixel],
        starts: list[list[Value]],
        weights: Value,
        pitch: int,
        upcoming: Value,
        ahead: Index,
    ) -> tuple[list[list[Value]], Value]:
        b, plan, rows, (row, column) = self.b, self.plan, self.form.rows, pixels[0]
        steps = rows.stride * plan.row_stride, self.form.columns.stride * self.form.column_stride
        first = row * steps[0] + column * steps[1]
        data = b.offset(self.origin, first, self.match.data.target)
        offsets = [y * steps[0] + x * steps[1] - first for y, x in pixels[1:]] if plan.flat else []
        taps: tuple[Index, Index] = 0, rows.taps
        if rows.padded and plan.skips:
            above = greatest(rows.before - row * rows.stride, 0)
            below = greatest(rows.size + rows.before - row * rows.stride, 0)
            taps = ceil_div(above, rows.dilation), least(ceil_div(below, rows.dilation), rows.taps)
        width, vectors = len(starts), len(starts[0])
        offsets = [0, *offsets] if offsets else []
        sums = [start for column in starts for start in column]
        if self.match.exact:
            block, places = (
                b.offset(weights, -plan.header_bytes),
                offsets or [n * steps[1] for n in range(width)],
            )
            measures = b.offset(
                self.scratch, plan.measures_at + (first - self._corner()) // SHRINKS
            )
            guarded = GuardedProducts(
                b, plan, block, data, measures, places, vectors, self.convert.zero, self.scratch
            )
            *totals, upcoming = guarded.emit(sums, upcoming, ahead)
        else:
            kind = products_for(self.match)
            products = kind(b, plan, data, weights, width, vectors, pitch, ahead, offsets)
            *totals, upcoming = products.emit([*sums, upcoming], taps, column)
        return [totals[n * vectors : (n + 1) * vectors] for n in range(width)], upcoming

    def _row_sum(self, row: Index, column: Index) -> Value:
        pixel = (row - self.rows[0]) * self.plan.band_columns + column - self.columns[0]
        offset = self.plan.staged_bytes + pixel * self.match.intrinsic.vector_bytes
        return self.b.offset(self.scratch, offset)

    def _sum_tile(self, pixels: list[Pixel], _: Index, upcoming: Value) -> Value:
        starts = [[self.b.const(self.match.intrinsic.vector, 0)]] * len(pixels)
        totals = self._multiply(pixels, starts, self.ones, 1, upcoming, 0)[0]
        for pixel, (total,) in zip(pixels, totals, strict=True):
            self.b.store(total, self._row_sum(*pixel))
        return upcoming

    def _tile(
        self,
        block: Value,
        weights: Value,
        channel: Index,
        channels: Index,
        ahead: Index,
        pixels: list[Pixel],
        present: Index,
        upcoming: Value,
    ) -> Value:
        b, plan, vector, width = self.b, self.plan, self.match.intrinsic.vector, len(pixels)
        pitch = plan.tile.vectors
        most = channels if isinstance(channels, int) else pitch * vector.lanes
        vectors = ceil_div(most, vector.lanes)
        for row, column in pixels:
            self.out.prefetch((*self.batch, row, column + TILES_AHEAD * width, channel), most)
        starts = [first_sums(b, plan, block, vectors, self.convert)] * width
        totals, upcoming = self._multiply(pixels, starts, weights, pitch, upcoming, ahead)
        if self.match.row_sums:
            zeros = header_row(b, plan, block, vectors, "zero")
            for n, pixel in enumerate(pixels):
                row_sum = b.load(vector, self._row_sum(*pixel))
                totals[n] = [t - zero * row_sum for t, zero in zip(totals[n], zeros, strict=True)]
        places = [(*self.batch, *pixel, channel) for pixel in pixels]
        rows = [Row(*pair, channels) for pair in zip(places, totals, strict=True)]
        if isinstance(present, int):
            self.out.store(rows)
        for n, each in enumerate(() if isinstance(present, int) else rows):
            with b.when(n == 0 or b.index(present) > n):
                self.out.store([each])
        return upcoming


def header_row(b: Builder, plan: DensePlan, block: Value, vectors: int, name: str) -> list[Value]:
    first, vector = plan.header_rows.index(name) * plan.tile.vectors, plan.match.intrinsic.vector
    return [b.load(vector, block, (first + n) * vector.lanes) for n in range(vectors)]


def first_sums(
    b: Builder, plan: DensePlan, block: Value, vectors: int, convert: Converter
) -> list[Value]:
    """What a block's accumulators start from."""
    start = header_row(b, plan, block, vectors, "start")
    if "sums" not in plan.header_rows:
        return start
    sums = header_row(b, plan, block, vectors, "sums")
    return [own - total * convert.wide_zero for own, total in zip(start, sums, strict=True)]
