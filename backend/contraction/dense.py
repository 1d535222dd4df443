"""The kernel of every contraction whose data is broadcast: tasks, bands and tiles."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.tail import Row, Tail
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.contraction.dense_plan import DensePlan, Sizes, band_at_run_time
from rewrite.backend.contraction.form import Contraction
from rewrite.backend.contraction.packing import packed_ones
from rewrite.backend.contraction.prefetching import Stream, choose_stream
from rewrite.backend.contraction.products import Products
from rewrite.backend.contraction.sparse import SparseTasks
from rewrite.backend.contraction.sparse_plan import plan_sparse, sparse_params
from rewrite.backend.contraction.staging import (
    data_converter,
    greatest,
    least,
    optional_read,
    within,
)
from rewrite.backend.contraction.tiles import resident_bytes
from rewrite.backend.kernel import Arg, Kernel, Param, Read, Upcoming
from rewrite.backend.target import Target

TILES_AHEAD = 2  # how early the tail's memory is asked for


def dense_kernel(
    found: Contraction, plan: DensePlan, weights: Arg, tail: Tail, target: Target
) -> Kernel:
    batches = [(each.size, each.data_stride, each.weight_stride) for each in found.batches]
    images = math.prod(batch.size for batch in found.batches)
    present = plan.at_present(found)
    band = band_at_run_time(present, found.columns.out, target)
    bands = math.ceil(plan.form.rows.out / plan.band_rows) * math.ceil(found.columns.out / band)
    tasks = images * bands * plan.groups * present.blocks
    numbers = [found.columns.size, found.columns.out, band, tasks, *present.sizes]
    numbers += (number for each in batches for number in each)
    sparse = plan_sparse(found, plan, target)
    extra = sparse_params(found, sparse, target) if sparse else []
    args = (
        *extra,
        Read(found.data, found.data_layout),
        weights,
        optional_read(found.data_zero),
        packed_ones(present) if plan.match.row_sums else Param(0),
        Upcoming("address"),
        Upcoming("bytes"),
        *map(Param, numbers),
        *tail.args,
    )
    has_zero = found.data_zero is not None

    def generate() -> str:
        b = Builder(target.isa)
        with b.kernel(args) as frame:
            params, rest = frame.args[: len(extra)], frame.args[len(extra) :]
            work = _Task(b, plan, tail, has_zero, rest, frame.scratch, target)
            share = frame.first, frame.end

            def dense() -> None:
                with b.loop(*share) as task:
                    work.emit(task.index, share)

            if sparse:
                skipping = SparseTasks(b, sparse, rest[:2], params, work.out, frame.scratch)
                b.choose(skipping.are_faster(), partial(skipping.emit, share, work.tasks), dense)
            else:
                dense()
        return b.module()

    def loops() -> str:
        return describe(found, present, tail, bands, band) + (f"\n{sparse}" if sparse else "")

    return Kernel(
        found.name,
        ("dense", plan, sparse, has_zero, tail.key),
        generate,
        args,
        loops,
        tasks=tasks,
        scratch=max(present.scratch_bytes, sparse.scratch_bytes if sparse else 0),
    )


def describe(found: Contraction, plan: DensePlan, tail: Tail, bands: int, band: int) -> str:
    form, match, tile = plan.form, plan.match, plan.tile
    outer, middle, run = plan.levels
    names = ("input channel", "row tap") if form.planar else ("row tap", "column tap")
    inner = "column tap, input channel" if plan.merges_taps else match.depth_loop
    skipping = "  # not those in the padding" * plan.skips
    lines = [
        *(f"parallel for batch in {batch.size}:" for batch in found.batches),
        f"parallel for band in {bands}:  # {plan.band_rows} rows x "
        f"{band} columns{', staged in scratch memory' * plan.staged}",
        f"parallel for group in {plan.groups}, block in {plan.blocks}:",
        f"for tile in band:  # {' or '.join(map(str, tile.widths))} columns x {tile.vectors} "
        "vectors, in registers",
        f"for {names[0]} in {outer.trips}, {names[1]} in {middle.trips}:{skipping}",
        f"for ({inner}) / {match.depth} in {run.trips}:",
        f"{match.intrinsic.name}  # {match}",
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
        in_columns, out_columns, band_columns, self.tasks = islice(slots, 4)
        self.in_columns: Index = self.form.columns.size or in_columns
        self.out_columns: Index = self.form.columns.out or out_columns
        self.band_columns: Index = plan.band_columns if self.form.columns.out else band_columns
        given, fixed = list(islice(slots, len(plan.sizes))), plan.sizes
        self.sizes = Sizes[Index](
            *(given if self.form.outputs_vary else fixed)[:2],
            *(given if self.form.inputs_vary else fixed)[2:],
        )
        self.batches = [list(islice(slots, 3)) for _ in range(self.form.batch_axes)]
        self.out = tail.bind(b, list(slots))
        self.convert = data_converter(b, self.match, zero if has_zero else None)

    def emit(self, task: Index, share: tuple[Value, Value]) -> None:
        b, plan, form = self.b, self.plan, self.form
        outputs, blocks, _, column_stride, block_bytes, _ = self.sizes
        row_bands = math.ceil(form.rows.out / plan.band_rows)
        column_bands = (self.out_columns + (self.band_columns - 1)) // self.band_columns
        sizes = [size for size, _, _ in self.batches]
        grid = [1, *sizes, row_bands, column_bands, plan.groups, blocks]
        _, *self.batch, row_band, column_band, group, block = b.unravel(task, grid)
        self.rows = self._band(row_band, plan.band_rows, form.rows.out)
        self.columns = self._band(column_band, self.band_columns, self.out_columns)
        placed = list(zip(self.batch, self.batches, strict=True))
        image = b.offset(self.data, sum(at * s[1] for at, s in placed), self.match.data.source)
        weight_set = sum(at * strides[2] for at, strides in placed)
        number = (weight_set * plan.groups + group) * blocks + block
        weights = b.offset(self.weights, number * block_bytes)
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
        if self.match.row_sums:
            with b.when(is_first | b.compare("==", block, 0)):
                self._sweep(self._sum_tile, self.ones)

        width = plan.tile.vectors * self.match.lanes
        first = group * outputs + block * width
        last = plan.outputs - (plan.blocks - 1) * width

        def sweep(channels: Index) -> None:
            self._sweep(partial(self._tile, weights, first, channels, ahead), upcoming)

        if form.outputs_vary:
            sweep(b.minimum(outputs - first, width))
        elif last == width or plan.blocks == 1:
            sweep(last)
        else:
            b.choose(b.index(block) < plan.blocks - 1, partial(sweep, width), partial(sweep, last))

    def _band(self, number: Index, size: Index, total: Index) -> tuple[Index, Index]:
        if isinstance(total, int) and isinstance(size, int) and total <= size:
            return 0, total
        return number * size, least(self.b, (number + 1) * size, total)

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
        steps *= outer.trips * middle.trips * self.sizes.trips
        if plan.skips:  # the taps that are left out fetch nothing
            steps = steps * 4 // 5 + 1
        blocks, size = plan.groups * self.sizes.blocks, self.match.data.source.itemsize
        pixel = form.columns.stride * self.sizes.column_stride * size
        line = form.row_stride * size
        if plan.band_columns >= form.columns.out > 0:
            part: Index = plan.band_rows * form.rows.stride * line // blocks
            start = (bottom * form.rows.stride + form.rows.reach(0) - form.rows.before) * line
        else:
            part = self.band_columns * pixel // blocks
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
            Stream(b.offset(weights, self.sizes.block_bytes), self.sizes.block_bytes),
            Stream(b.offset(image, start + number * part), part),
            Stream(following, b.minimum(self.next_bytes, self.resident)),
            plan.tile.width * plan.tile.vectors,  # two bytes a cycle
        )

    def _stage(self, image: Value) -> None:
        b, plan, form, convert = self.b, self.plan, self.form, self.convert
        (top, bottom), (left, right) = self.rows, self.columns
        pixel = self.sizes.column_stride
        height = (bottom - top - 1) * form.rows.stride + form.rows.reach(1)
        length = ((right - left - 1) * form.columns.stride + form.columns.reach(1)) * pixel
        shift = (left * form.columns.stride - form.columns.before) * pixel
        start = least(b, greatest(b, -shift, 0), length)
        stop = greatest(b, least(b, self.in_columns * pixel - shift, length), start)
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

    def _sweep(self, tile: Callable[[Index, Index, int, Value], Value], upcoming: Value) -> None:
        b, (start, stop) = self.b, self.columns
        with b.loop(*self.rows, carry=[upcoming], nonempty=True) as row:
            for width in self.plan.tile.widths:
                with b.loop(start, stop - (width - 1), width, row.carried) as column:
                    column.carried = [tile(row.index, column.index, width, column.carried[0])]
                start, row.carried = stop - (stop - start) % width, column.carried

    def _multiply(
        self,
        row: Index,
        column: Index,
        starts: list[list[Value]],
        weights: Value,
        pitch: int,
        upcoming: Value,
        ahead: Index,
    ) -> tuple[list[list[Value]], Value]:
        b, plan, rows = self.b, self.plan, self.form.rows
        offset = row * rows.stride * plan.row_stride
        offset += column * self.form.columns.stride * self.sizes.column_stride
        data = b.offset(self.origin, offset, self.match.data.target)
        taps: tuple[Index, Index] = 0, rows.taps
        if rows.padded:
            above = greatest(b, rows.before - row * rows.stride, 0)
            below = greatest(b, rows.size + rows.before - row * rows.stride, 0)
            first, end = ((n + (rows.dilation - 1)) // rows.dilation for n in (above, below))
            taps = first, least(b, end, rows.taps)
        width, vectors = len(starts), len(starts[0])
        products = Products(b, plan, self.sizes, data, weights, width, vectors, pitch, ahead)
        state = [*(start for column in starts for start in column), upcoming]
        *totals, upcoming = products.emit(state, taps, column)
        return [totals[n * vectors : (n + 1) * vectors] for n in range(width)], upcoming

    def _row_sum(self, row: Index, column: Index) -> Value:
        pixel = (row - self.rows[0]) * self.plan.band_columns + column - self.columns[0]
        offset = self.sizes.staged_bytes + pixel * self.match.intrinsic.vector_bytes
        return self.b.offset(self.scratch, offset)

    def _sum_tile(self, row: Index, column: Index, width: int, upcoming: Value) -> Value:
        starts = [[self.b.const(self.match.intrinsic.vector, 0)]] * width
        totals, _ = self._multiply(row, column, starts, self.ones, 1, upcoming, 0)
        for n, (total,) in enumerate(totals):
            self.b.store(total, self._row_sum(row, column + n))
        return upcoming

    def _tile(
        self,
        block: Value,
        channel: Index,
        channels: Index,
        ahead: Index,
        row: Index,
        column: Index,
        width: int,
        upcoming: Value,
    ) -> Value:
        b, plan, vector = self.b, self.plan, self.match.intrinsic.vector
        pitch = plan.tile.vectors
        most = channels if isinstance(channels, int) else pitch * vector.lanes
        vectors = range(math.ceil(most / vector.lanes))

        def header(name: str) -> list[Value]:
            first = plan.header_rows.index(name) * pitch
            return [b.load(vector, block, (first + n) * vector.lanes) for n in vectors]

        for n in range(width):
            self.out.prefetch((*self.batch, row, column + TILES_AHEAD * width + n, channel), most)
        start = header("start")
        if "sums" in plan.header_rows:
            zero = self.convert.wide_zero
            start = [own - sums * zero for own, sums in zip(start, header("sums"), strict=True)]
        weights = b.offset(block, plan.header_bytes)
        starts = [start] * width
        totals, upcoming = self._multiply(row, column, starts, weights, pitch, upcoming, ahead)
        if self.match.row_sums:
            zeros = header("zero")
            for n in range(width):
                row_sum = b.load(vector, self._row_sum(row, column + n))
                totals[n] = [t - zero * row_sum for t, zero in zip(totals[n], zeros, strict=True)]
        places = [(*self.batch, row, column + n, channel) for n in range(width)]
        self.out.store([Row(*pair, channels) for pair in zip(places, totals, strict=True)])
        return upcoming
