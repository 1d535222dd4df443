"""Plan the loops of a contraction whose data is broadcast: all but depthwise convolutions."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar, Literal, NamedTuple

from rewrite.backend.contraction.bands import band_size
from rewrite.backend.contraction.form import Contraction, Form
from rewrite.backend.contraction.narrow import Narrow, narrow_form
from rewrite.backend.contraction.overflow_bounds import SHRINKS, STEPS
from rewrite.backend.contraction.tiles import (
    LINE,
    SMALLEST,
    VECTOR_COUNTS,
    Tile,
    TileWork,
    choose_tile,
    resident_bytes,
)
from rewrite.backend.sizes import (
    Extent,
    ceil_div,
    exceeds,
    greatest,
    is_fixed,
    known_factor,
    round_up,
    typical,
)
from rewrite.backend.target import Target
from rewrite.backend.tensorize.unify import Match
from rewrite.engine.graph.symbols import Size

MAX_SKIPPING_LOOPS = 9  # copies of the inner loop that leaving out padded taps may take
MIN_SKIPPING_CHANNELS = 8
MIN_PIXELS_A_THREAD = 32

# Known to be 0; a constant, whose effect is packed with the weights; or known at run time.
DataZero = Literal["none", "constant", "varying"]
Mask = list[tuple[int, int]]


class Level(NamedTuple):
    """A summed loop, and the elements of data from one of its steps to the next."""

    trips: Extent
    stride: Extent


@dataclass(frozen=True)
class DensePlan:
    """A task is one block of output channels over one band of pixels, tile by tile."""

    has_sizes: ClassVar = True

    form: Form
    match: Match
    data_zero: DataZero
    tile: Tile = SMALLEST
    band_rows: Extent = 1
    band_columns: Extent = 1
    skips: bool = False  # taps in the padding are left out; otherwise the padding is staged
    flat: bool = False  # a band has whole rows, and tiles run on from one row to the next
    zero_vanishes: bool = False  # see `zero_point_vanishes`
    narrow: Narrow | None = None  # how the weights are stored, if not as the instruction takes them

    @property
    def staged(self) -> bool:
        """Whether each band of data is first copied to scratch memory, converted and padded."""
        padded = self.form.rows.padded or self.form.columns.padded
        return self.match.data.kind != "same" or (padded and not self.skips)

    @property
    def groups(self) -> int:
        return self.form.groups // self.match.spread

    @property
    def outputs(self) -> Extent:
        return self.form.outputs * self.match.spread

    @property
    def vectors(self) -> Extent:
        return ceil_div(self.outputs, self.match.lanes)

    @property
    def blocks(self) -> Extent:
        """In each group."""
        return ceil_div(self.vectors, self.tile.vectors)

    @property
    def row_stride(self) -> Extent:
        """Of the data that tiles read, like the other strides here."""
        if not self.staged:
            return self.form.row_stride
        return self.form.columns.reach(self.band_columns) * self.form.column_stride

    @property
    def channel_stride(self) -> Extent:
        if self.staged and self.form.planar:
            return self.form.rows.reach(self.band_rows) * self.row_stride
        return self.form.channel_stride

    @property
    def merges_taps(self) -> bool:
        """Whether a row of taps is one run of memory."""
        form = self.form
        return form.groups == form.columns.dilation == 1 and not self.skips and not form.planar

    @property
    def run(self) -> Extent:
        """The elements that the innermost summed loop steps through."""
        form = self.form
        if form.planar:
            return form.columns.taps
        return form.inputs * (form.columns.taps if self.merges_taps else 1)

    @property
    def levels(self) -> tuple[Level, Level, Level]:
        form, depth = self.form, self.match.depth
        rows = Level(form.rows.taps, form.rows.dilation * self.row_stride)
        run = Level(ceil_div(self.run, depth), depth)
        if form.planar:
            return Level(form.inputs, self.channel_stride), rows, run
        taps = 1 if self.merges_taps else form.columns.taps
        return rows, Level(taps, form.columns.dilation * form.column_stride), run

    @property
    def run_count(self) -> Extent:
        return self.form.products // self.run

    @property
    def steps(self) -> Extent:
        return math.prod(level.trips for level in self.levels)

    @property
    def tap_sets(self) -> list[range]:
        """The column taps that share one inner loop.

        With one vector of channels every multiplication would need a load of its own, so there
        the taps go together and share the data that they have in common.
        """
        taps = self.levels[1].trips
        is_short_of_loads = self.tile.vectors == self.match.steps_a_load == 1
        if is_short_of_loads and taps <= 7 and not self.form.planar:
            return [range(taps)]
        return [range(tap, tap + 1) for tap in range(taps)]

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
    def is_centred(self) -> bool:
        """Whether a guarded plan measures its data about a zero point."""
        return self.match.exact is not None and not self.zero_vanishes

    @property
    def limits_at(self) -> int:
        """In a block. A guarded plan's header goes on with the overflow bounds of each chunk."""
        return len(self.header_rows) * self.tile.vectors * self.match.intrinsic.vector_bytes

    @property
    def lane_sums_at(self) -> int:
        chunks = self.steps // STEPS if self.match.exact else 0
        return self.limits_at + int(round_up(4 * chunks, LINE))

    @property
    def header_bytes(self) -> int:
        chunks = self.steps // STEPS if self.is_centred else 0
        return self.lane_sums_at + chunks * self.tile.vectors * self.weight_bytes

    @property
    def block_bytes(self) -> Extent:
        return self.header_bytes + self.steps * self.tile.vectors * self.weight_bytes

    @property
    def stored_bytes(self) -> Extent:
        """Of one block, as it lies in memory."""
        if self.narrow is None:
            return self.block_bytes
        return self.header_bytes + self.tile.vectors * self.narrow.size(self.steps, self.match)

    @property
    def staged_bytes(self) -> Extent:
        """With room for whole vectors to be written and read past the end."""
        if not self.staged:
            return 0
        planes = self.form.inputs if self.form.planar else 1
        elements = planes * self.form.rows.reach(self.band_rows) * self.row_stride
        return (elements * self.match.data.target.itemsize // LINE + 3) * LINE

    @property
    def widened_at(self) -> Extent:
        """Where narrow weights are widened in scratch memory, after the data and its row sums."""
        sums = self.band_rows * self.band_columns * self.match.intrinsic.vector_bytes
        return self.staged_bytes + (round_up(sums, LINE) if self.match.row_sums else 0)

    @property
    def totals_at(self) -> Extent:
        """Where a guarded plan has a tile's sums in scratch memory."""
        return self.staged_bytes

    @property
    def measures_at(self) -> Extent:
        return self.totals_at + (self.tile.width + 1) * self.tile.vectors * self.weight_bytes

    @property
    def scratch_bytes(self) -> Extent:
        if self.match.exact:
            lines = (self.form.rows.reach(self.band_rows) - 1) * self.row_stride
            last = self.form.columns.reach(self.band_columns) * self.form.column_stride
            return self.measures_at + (lines + last) // SHRINKS
        steps = self.narrow.padded(self.steps) if self.narrow else 0
        return self.widened_at + steps * self.tile.vectors * self.weight_bytes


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
    form = found.form
    padded = form.rows.padded or form.columns.padded
    fixed = form.rows.is_fixed and form.columns.is_fixed
    vanishes = zero_point_vanishes(found, match)
    skips = padded and vanishes and fixed and match.exact is None
    skips = skips and not form.planar and form.channels >= MIN_SKIPPING_CHANNELS
    plan = DensePlan(form, match, data_zero_of(found, match), skips=skips, zero_vanishes=vanishes)
    flat = not fixed and form.rows.out != 1
    plan = replace(plan, flat=flat, narrow=narrow_form(found, match, target))
    result_size = max(value.dtype.itemsize for value in found.body.outputs)
    return _complete(plan, result_size, target, allowed)


@lru_cache(maxsize=1024)
def _complete(
    plan: DensePlan, result_size: int, target: Target, allowed: tuple[int, ...]
) -> DensePlan:
    form, match = plan.form, plan.match
    work = TileWork(
        out if isinstance(out := form.columns.out, int) and not plan.flat else 0,
        0 if plan.flat else 1 if is_fixed(out) else known_factor(out),
        typical(plan.vectors),
        typical(plan.steps),
        form.columns.stride * typical(form.column_stride) * match.data.target.itemsize,
        plan.weight_bytes,
        match.lanes * result_size,
        2 if match.exact else match.intrinsic.cost,
        1 if match.exact else match.intrinsic.temporaries,
        match.exact is not None,
        match.steps_a_load,
        match.columns,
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
    weights = typical(plan.groups * plan.blocks * plan.block_bytes)
    if weights <= resident_bytes(target) and plan.narrow is None:
        budget = target.l1 * rows.taps
        pixel += form.groups * form.outputs * result_size
    else:
        budget = target.l2 // 2
    pixels = greatest(tile.width, budget // greatest(pixel, 1))
    blocks = _shared_blocks(plan, rows.out * columns.out, target)
    if plan.flat or (rows.out != 1 and pixels * 4 >= columns.out):
        height = band_size(rows.out, greatest(1, pixels // columns.out), blocks, target.threads)
        return replace(plan, band_rows=height, band_columns=columns.out)
    across = ceil_div(columns.out, tile.width)
    tiles = band_size(across, pixels // tile.width, rows.out * blocks, target.threads)
    return replace(plan, band_columns=tiles * tile.width)


def _shared_blocks(plan: DensePlan, pixels: Size, target: Target) -> Extent:
    """Threads that have whole bands find their data in their own caches, layer after layer.
    Only with too few pixels to pay for reading all weights do they share out a band's blocks."""
    few = exceeds(MIN_PIXELS_A_THREAD * target.threads, pixels)
    return 1 + few * (plan.groups * plan.blocks - 1)
