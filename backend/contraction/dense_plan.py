"""Plan the loops of a contraction whose data is broadcast: all but depthwise convolutions."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Generic, Literal, NamedTuple, TypeVar

from rewrite.backend.codegen.values import Index
from rewrite.backend.contraction.bands import band_size
from rewrite.backend.contraction.form import Contraction, Form
from rewrite.backend.contraction.tiles import (
    LINE,
    SMALLEST,
    VECTOR_COUNTS,
    Tile,
    TileWork,
    choose_tile,
    resident_bytes,
)
from rewrite.backend.target import Target
from rewrite.backend.tensorize.unify import Match

MAX_SKIPPING_LOOPS = 9  # copies of the inner loop that leaving out padded taps may take
MIN_SKIPPING_CHANNELS = 8
MIN_PIXELS_A_THREAD = 32

# Known to be 0; a constant, whose effect is packed with the weights; or known at run time.
DataZero = Literal["none", "constant", "varying"]
Size = TypeVar("Size", bound=Index, covariant=True)
Mask = list[tuple[int, int]]


class Level(NamedTuple):
    """A summed loop, and the elements of data from one of its steps to the next."""

    trips: int
    stride: int


class Sizes(NamedTuple, Generic[Size]):
    """What follows from the numbers of inputs and outputs; see `Form.inputs_vary`."""

    outputs: Size
    blocks: Size
    trips: Size  # of the innermost summed loop
    column_stride: Size
    block_bytes: Size
    staged_bytes: Size


@dataclass(frozen=True)
class DensePlan:
    """A task is one block of output channels over one band of pixels, tile by tile."""

    form: Form
    match: Match
    data_zero: DataZero
    tile: Tile = SMALLEST
    band_rows: int = 1
    band_columns: int = 1
    skips: bool = False  # taps in the padding are left out; otherwise the padding is staged

    @property
    def staged(self) -> bool:
        """Whether each band of data is first copied to scratch memory, converted and padded."""
        padded = self.form.rows.padded or self.form.columns.padded
        return self.match.data.kind != "same" or (padded and not self.skips)

    @property
    def groups(self) -> int:
        return self.form.groups // self.match.spread

    @property
    def outputs(self) -> int:
        return self.form.outputs * self.match.spread

    @property
    def vectors(self) -> int:
        return math.ceil(self.outputs / self.match.lanes)

    @property
    def blocks(self) -> int:
        """In each group."""
        return math.ceil(self.vectors / self.tile.vectors)

    @property
    def row_stride(self) -> int:
        """Of the data that tiles read, like the other strides here."""
        if not self.staged:
            return self.form.row_stride
        return self.form.columns.reach(self.band_columns) * self.form.column_stride

    @property
    def channel_stride(self) -> int:
        if self.staged and self.form.planar:
            return self.form.rows.reach(self.band_rows) * self.row_stride
        return self.form.channel_stride

    @property
    def merges_taps(self) -> bool:
        """Whether a row of taps is one run of memory."""
        form = self.form
        return form.groups == form.columns.dilation == 1 and not self.skips and not form.planar

    @property
    def run(self) -> int:
        """The elements that the innermost summed loop steps through."""
        form = self.form
        if form.planar:
            return form.columns.taps
        return form.inputs * (form.columns.taps if self.merges_taps else 1)

    @cached_property
    def levels(self) -> tuple[Level, Level, Level]:
        form, depth = self.form, self.match.depth
        rows = Level(form.rows.taps, form.rows.dilation * self.row_stride)
        run = Level(math.ceil(self.run / depth), depth)
        if form.planar:
            return Level(form.inputs, self.channel_stride), rows, run
        taps = 1 if self.merges_taps else form.columns.taps
        return rows, Level(taps, form.columns.dilation * form.column_stride), run

    @property
    def run_count(self) -> int:
        return self.form.products // self.run

    @property
    def steps(self) -> int:
        return math.prod(level.trips for level in self.levels)

    @property
    def tap_sets(self) -> list[range]:
        """The column taps that share one inner loop.

        With one vector of channels every multiplication would need a load of its own, so there
        the taps go together and share the data that they have in common.
        """
        taps = self.levels[1].trips
        if self.tile.vectors == 1 and taps <= 7 and not self.form.planar:
            return [range(taps)]
        return [range(tap, tap + 1) for tap in range(taps)]

    def at_present(self, found: Contraction) -> "DensePlan":
        """With the real sizes for those that vary, which kernels take as arguments."""
        return self if self.form == found.form else replace(self, form=found.form)

    def masks(self, width: int, taps: range) -> list[tuple[Mask, int]]:
        """The tiles of one width from left to right, in runs that meet the padding alike.

        For each run, the (column in the tile, tap) that lie inside, and its last tile's start.
        """
        runs: list[tuple[Mask, int]] = []
        window = self.form.columns
        for start, size in self.tile.cover(window.out):
            if size == width:
                pairs = ((column, tap) for column in range(width) for tap in taps)
                mask = [pair for pair in pairs if window.inside(start + pair[0], pair[1])]
                if runs and runs[-1][0] == mask:
                    runs.pop()
                runs.append((mask, start))
        return runs

    @property
    def weight_bytes(self) -> int:
        """Of one vector."""
        return self.match.lanes * self.match.depth * self.match.weights.target.itemsize

    @property
    def header_rows(self) -> tuple[str, ...]:
        """What precedes a block's weights: for each of these, an accumulator's worth a channel."""
        sums = ("sums",) if self.data_zero == "varying" and self.match.data.kind != "widen" else ()
        return ("start", *sums, *(("zero",) if self.match.row_sums else ()))

    @property
    def header_bytes(self) -> int:
        return len(self.header_rows) * self.tile.vectors * self.match.intrinsic.vector_bytes

    @property
    def block_bytes(self) -> int:
        return self.header_bytes + self.steps * self.tile.vectors * self.weight_bytes

    @property
    def staged_bytes(self) -> int:
        """With room for whole vectors to be written and read past the end."""
        if not self.staged:
            return 0
        planes = self.form.inputs if self.form.planar else 1
        elements = planes * self.form.rows.reach(self.band_rows) * self.row_stride
        return (elements * self.match.data.target.itemsize // LINE + 3) * LINE

    @property
    def sizes(self) -> Sizes[int]:
        depth = self.levels[2].trips, self.form.column_stride, self.block_bytes, self.staged_bytes
        return Sizes(self.outputs, self.blocks, *depth)

    @property
    def scratch_bytes(self) -> int:
        sums = self.band_rows * self.band_columns * self.match.intrinsic.vector_bytes
        return self.staged_bytes + sums * self.match.row_sums


def data_zero_of(found: Contraction, match: Match) -> DataZero:
    zero = found.data_zero
    if zero is not None and zero.constant is None:
        return "varying"
    if zero is None and not match.data.offset:
        return "none"
    return "constant" if found.constant_weights else "varying"


def zero_point_vanishes(found: Contraction, match: Match) -> bool:
    """Whether the data's zero point is 0 once it is converted, so that its products add nothing."""
    zero = found.data_zero
    number = 0 if zero is None else None if zero.constant is None else int(zero.constant.flat[0])
    return match.data.kind == "widen" or number == -match.data.offset


def plan_dense(
    found: Contraction, match: Match, target: Target, allowed: tuple[int, ...] = VECTOR_COUNTS
) -> DensePlan:
    """Its tile has one of the `allowed` numbers of vectors."""
    form = found.form.typical
    padded = form.rows.padded or form.columns.padded
    skips = padded and zero_point_vanishes(found, match) and form.columns.out > 0
    skips = skips and not form.planar and form.channels >= MIN_SKIPPING_CHANNELS
    plan = DensePlan(form, match, data_zero_of(found, match), skips=skips)
    result_size = max(value.dtype.itemsize for value in found.body.outputs)
    return _complete(plan, result_size, target, allowed)


@lru_cache(maxsize=1024)
def _complete(
    plan: DensePlan, result_size: int, target: Target, allowed: tuple[int, ...]
) -> DensePlan:
    form, match = plan.form, plan.match
    work = TileWork(
        form.columns.out,
        form.unit,
        plan.vectors,
        plan.steps,
        form.columns.stride * form.column_stride * match.data.target.itemsize,
        plan.weight_bytes,
        match.lanes * result_size,
        match.intrinsic.cost,
        match.intrinsic.temporaries,
    )
    plan = replace(plan, tile=choose_tile(work, target, allowed))
    if plan.skips:
        loops = sum(len(plan.masks(plan.tile.width, taps)) for taps in plan.tap_sets)
        if loops > MAX_SKIPPING_LOOPS:
            return _complete(replace(plan, skips=False), result_size, target, allowed)
    return _with_bands(plan, result_size, target)


def _with_bands(plan: DensePlan, result_size: int, target: Target) -> DensePlan:
    """Every band reads all the weights, and every block all of its band's data.

    Weights that stay in the second-level cache cost little to read again, so their bands are
    small enough for the first level. Otherwise a band is as large as the second level allows.
    """
    form, tile = plan.form, plan.tile
    rows, columns = form.rows, form.columns
    reads = math.prod(w.stride if plan.staged else min(w.stride, w.taps) for w in (rows, columns))
    pixel = form.channels * plan.match.data.target.itemsize * reads
    if plan.groups * plan.blocks * plan.block_bytes <= resident_bytes(target):
        budget = target.l1 * rows.taps
        pixel += form.groups * form.outputs * result_size
    else:
        budget = target.l2 // 2
    pixels = max(tile.width, budget // pixel)
    blocks = _shared_blocks(plan, rows.out * columns.out, target)
    if rows.out > 1 and pixels * 4 >= columns.out:
        height = band_size(rows.out, max(1, pixels // columns.out), blocks, target.threads)
        return replace(plan, band_rows=height, band_columns=columns.out)
    tiles = pixels // tile.width
    if columns.out:
        across = math.ceil(columns.out / tile.width)
        tiles = band_size(across, tiles, rows.out * blocks, target.threads)
    return replace(plan, band_columns=tiles * tile.width)


def band_at_run_time(plan: DensePlan, columns: int, target: Target) -> int:
    """The columns of a band, at most `plan.band_columns`, once the length is known."""
    if plan.form.columns.out:
        return plan.band_columns
    width, blocks = plan.tile.width, _shared_blocks(plan, columns, target)
    tiles = math.ceil(columns / width)
    return width * band_size(tiles, plan.band_columns // width, blocks, target.threads)


def _shared_blocks(plan: DensePlan, pixels: int, target: Target) -> int:
    """Threads that have whole bands find their data in their own caches, layer after layer.
    Only with too few pixels to pay for reading all weights do they share out a band's blocks."""
    return 1 if pixels >= MIN_PIXELS_A_THREAD * target.threads else plan.groups * plan.blocks
