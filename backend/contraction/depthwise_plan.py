"""Plan the loops of a depthwise convolution."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar

from rewrite.backend.contraction.bands import band_size
from rewrite.backend.contraction.dense_plan import DataZero, data_zero_of
from rewrite.backend.contraction.form import Contraction, Form, Window
from rewrite.backend.contraction.tiles import LINE, Tile
from rewrite.backend.sizes import ceil_div, typical
from rewrite.backend.target import Target
from rewrite.backend.tensorize.unify import Match


@dataclass(frozen=True)
class DepthwisePlan:
    """A task is a strip of `height` output rows and up to `band_columns` columns."""

    has_sizes: ClassVar = True

    form: Form
    match: Match
    data_zero: DataZero
    height: int
    tile: Tile
    band_columns: int

    @cached_property
    def lines(self) -> list[int]:
        return _lines(self.form.rows, self.height)

    @property
    def bundles(self) -> int:
        """Sets of `depth` interleaved lines."""
        return math.ceil(len(self.lines) / self.match.depth)

    @property
    def staged(self) -> bool:
        return self.match.depth > 1 or self.match.data.kind != "same"

    @property
    def line_elements(self) -> int:
        """Of one line of a band, with room for whole vectors past its end."""
        elements: int = self.form.columns.reach(self.band_columns) * self.form.groups
        return (elements // LINE + 3) * LINE

    @property
    def padding_bytes(self) -> int:
        """A line of zero points comes first in scratch memory."""
        return self.line_elements * self.match.data.source.itemsize

    @property
    def bundle_elements(self) -> int:
        return self.line_elements * self.match.depth

    @property
    def scratch_bytes(self) -> int:
        staged = self.bundles * self.bundle_elements * self.match.data.target.itemsize
        return self.padding_bytes + staged * self.staged

    @property
    def header_rows(self) -> tuple[str, ...]:
        varies = self.data_zero == "varying" and self.match.data.kind != "widen"
        return ("start", "sums") if varies else ("start",)

    @property
    def vector_bytes(self) -> int:
        """Of the header and the weights of one vector of channels."""
        match = self.match
        steps = self.height * self.bundles * self.form.columns.taps
        weights = steps * match.lanes * match.depth * match.weights.target.itemsize
        return len(self.header_rows) * match.intrinsic.vector_bytes + weights


def _lines(rows: Window, height: int) -> list[int]:
    """The input rows that a strip reads, counted from its first."""
    taps = range(rows.taps)
    return sorted(
        {row * rows.stride + tap * rows.dilation for row in range(height) for tap in taps}
    )


def plan_depthwise(found: Contraction, match: Match, target: Target) -> DepthwisePlan:
    return _plan(found.form, match, data_zero_of(found, match), target)


@lru_cache(maxsize=1024)
def _plan(form: Form, match: Match, data_zero: DataZero, target: Target) -> DepthwisePlan:
    rows, columns, depth = form.rows, form.columns, match.depth
    known = columns.out if columns.is_fixed else 0

    def row_cost(height: int) -> float:
        bundles = math.ceil(len(_lines(rows, height)) / depth)
        return bundles * (columns.taps * match.intrinsic.cost + 3 * columns.stride / height)

    # A line that an output row does not read meets zero weights, which suits only integers.
    heights = range(1, min(4, typical(rows.out)) + 1) if match.data.source.is_integer else [1]
    height = min(heights, key=row_cost)
    all_vectors = ceil_div(form.groups, match.lanes)
    free = target.registers - min(columns.taps, 3) - 1 - match.intrinsic.temporaries

    def tile_cost(tile: Tile) -> float:
        loads = sum(
            columns.reach(width) + columns.taps + 3 for _, width in tile.cover(known or 840)
        )
        stores = (known or 840) / (tile.vectors if tile.vectors != 3 else 1.5)
        variants = len(tile.widths) * (2 if all_vectors % tile.vectors else 1)
        return (loads + 4 * stores) * (1 + 0.1 * variants)

    tiles = [
        Tile((width, rest) if rest else (width,), vectors)
        for vectors in range(1, min(4, all_vectors) + 1)
        for width in range(1, min(8, free // vectors, known or 8) + 1)
        for rest in [known % width if known else int(width > 1)]
    ]
    tile = min(tiles, key=tile_cost)
    column = len(_lines(rows, height)) * columns.stride * form.groups * match.data.target.itemsize
    count = max(1, target.l1 // 2 // column // tile.width)
    if known and rows.is_fixed:
        strips = ceil_div(rows.out, height)
        count = band_size(ceil_div(columns.out, tile.width), count, strips, target.threads)
    return DepthwisePlan(form, match, data_zero, height, tile, count * tile.width)
