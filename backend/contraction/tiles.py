"""Choose a register tile from a model of the core: issue ports, registers and cache sets."""

import math
from dataclasses import dataclass
from functools import lru_cache

from rewrite.backend.target import Target

LINE = 64
# What current x86 and Arm cores have in common, at the least.
MULTIPLIERS = 2
ISSUE_WIDTH = 4.5
LATENCY = 4.5  # cycles from one accumulation to the next
L2_BYTES_PER_CYCLE = 32
L3_BYTES_PER_CYCLE = 16
WAY_BYTES = 4096  # addresses this far apart share a set of the first-level cache
MAX_COLUMNS = 14
MAX_LOOSE_COLUMNS = 7  # where each has an address of its own, in a register
VECTOR_COUNTS = tuple(range(1, 9))


@dataclass(frozen=True)
class Tile:
    """Accumulators for `vectors` of channels. Columns are covered greedily by `widths`."""

    widths: tuple[int, ...]
    vectors: int

    @property
    def width(self) -> int:
        return self.widths[0]

    def cover(self, columns: int) -> list[tuple[int, int]]:
        """The first column and the width of each tile."""
        tiles, start = [], 0
        for width in self.widths:
            tiles += [(at, width) for at in range(start, columns - width + 1, width)]
            start = columns - (columns - start) % width
        return tiles


SMALLEST = Tile((1,), 1)


def resident_bytes(target: Target) -> int:
    """The most weights that stay in the second-level cache while data streams through it."""
    return target.l2 // 3


@dataclass(frozen=True)
class TileWork:
    """What the choice of a tile depends on."""

    columns: int  # 0 if known only at run time
    unit: int  # of which `columns` is then a multiple; 0 if tiles may overhang, so that any will do
    vectors: int  # of output channels
    steps: int  # uses of the instruction for each accumulator
    column_bytes: int  # from one column's data to the next
    weight_bytes: int  # of one vector
    result_bytes: int  # of one vector
    cost: int  # machine instructions for one step of one accumulator
    temporaries: int
    guarded: bool = False  # see `guarded_products`
    steps_a_load: int = 1  # of the data; above 1, see `held_products`
    together: int = 1  # columns that one use of the instruction takes

    @property
    def joins(self) -> int:
        """Shuffles, and registers, that bring those columns' data together for a step."""
        return self.together - 1


@lru_cache(maxsize=4096)
def choose_tile(work: TileWork, target: Target, allowed: tuple[int, ...] = VECTOR_COUNTS) -> Tile:
    options, widest = [], MAX_COLUMNS if work.unit else MAX_LOOSE_COLUMNS
    for vectors in (count for count in allowed if count <= work.vectors):
        # Each vector of weights has a register, and so has one broadcast; a lone column needs none.
        free = target.registers - work.temporaries - 1
        fitting = free // vectors - 1
        if work.steps_a_load > 1:  # or else the data of each column has one
            group = work.together * (vectors + 1) + work.joins
            fitting = (free - vectors) // group * work.together
        most = max(1, min(MAX_COLUMNS, work.columns or widest, fitting))
        options += [Tile(_widths(work, width), vectors) for width in range(1, most + 1)]
    return min(options, key=lambda tile: _total_cycles(work, tile, target))


def _widths(work: TileWork, width: int) -> tuple[int, ...]:
    if work.columns:
        return (width, work.columns % width) if work.columns % width else (width,)
    if work.unit % width == 0:
        return (width,)
    return (width, 3, 1) if width > 4 else (width, 1)


def _total_cycles(work: TileWork, tile: Tile, target: Target) -> float:
    columns = work.columns or (work.unit if work.unit > MAX_COLUMNS else 128 * work.unit or 420)
    counts, left = {}, columns
    for width in tile.widths:
        counts[width], left = divmod(left, width)
    whole, rest = divmod(work.vectors, tile.vectors)
    blocks = {tile.vectors: whole, rest: 1} if rest else {tile.vectors: whole}
    cycles = sum(
        count * times * _tile_cycles(work, width, vectors, target)
        for width, count in counts.items()
        for vectors, times in blocks.items()
    )
    variants = len(counts) * len(blocks)  # each is compiled apart, which must pay for itself
    return cycles * (1 + 0.01 * variants)


def _tile_cycles(work: TileWork, width: int, vectors: int, target: Target) -> float:
    groups = math.ceil(width / work.together)
    arithmetic = groups * (work.together * vectors * work.cost + work.joins)
    loads = width / work.steps_a_load + vectors * work.together
    panel = work.steps * vectors * work.weight_bytes
    bandwidth = L2_BYTES_PER_CYCLE if panel <= target.l2 * 2 // 3 else L3_BYTES_PER_CYCLE
    streamed = vectors * work.weight_bytes / bandwidth if panel > target.l1 // 2 else 0
    limits = (
        arithmetic / MULTIPLIERS,
        (loads + 1) / target.core.loads,
        (arithmetic + loads + 4) / ISSUE_WIDTH,
        LATENCY,
        streamed,
    )
    # No limit is ever quite hidden behind the greatest.
    step = max(limits) + 0.02 * loads + 0.1 * streamed
    if work.guarded:  # each column has a check, and one that fails it slows the others too
        step += 2 + width / 6
    sets = WAY_BYTES // max(LINE, math.gcd(work.column_bytes, WAY_BYTES))
    if width > sets * (target.l1 // WAY_BYTES - 2):  # the columns evict each other
        step *= 1.5
    stores = width * (vectors * work.result_bytes // LINE + _pieces(vectors * work.result_bytes))
    spills = max(0, (width + 1) * vectors + 6 - target.registers)  # the tail needs registers too
    cycles = work.steps * step + 6 + 1.5 * width * vectors + stores + spills
    # A short tail runs alongside the next tile's products, and compiles faster.
    return cycles * (1 + 0.002 * width * vectors)


def _pieces(size: int) -> int:
    """The cost of storing what does not fill a line. Three quarters straddle registers too."""
    return (size % LINE).bit_count() ** 2
