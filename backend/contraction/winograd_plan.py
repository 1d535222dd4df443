"""Plan a convolution by Winograd's algorithm, where the model of the core favours it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import ClassVar

import numpy as np

from rewrite.backend.codegen.types import I16
from rewrite.backend.contraction.bands import band_size
from rewrite.backend.contraction.dense_plan import DensePlan
from rewrite.backend.contraction.form import Contraction, Form, Window
from rewrite.backend.contraction.tiles import LINE, MULTIPLIERS, TileWork, choose_tile
from rewrite.backend.contraction.winograd_transforms import F2, F4, WinogradFilter
from rewrite.backend.sizes import Extent, ceil_div, is_fixed, typical
from rewrite.backend.target import Core, Target
from rewrite.backend.tensorize.unify import Match

MIN_CHANNELS = 32
TRANSFORM_CYCLES = 2.5  # for each point of one vector
PATCHES_A_VECTOR = 2  # of output channels, for a thread to have bands of its own


@dataclass(frozen=True)
class WinogradPlan:
    """A task is one block of output channels over one band of patches."""

    has_sizes: ClassVar = True

    form: Form
    filter: WinogradFilter
    product: DensePlan  # of one point; its columns are the patches
    used: Extent  # of the patches that a band has room for
    overhangs: bool = False  # a band's last tile is filled up with patches of padding

    @property
    def match(self) -> Match:
        return self.product.match

    @property
    def points(self) -> int:
        return self.filter.points**2

    @property
    def across(self) -> Extent:
        return ceil_div(self.form.columns.out, self.filter.outputs)

    @property
    def count(self) -> Extent:
        return self.product.form.columns.out

    @property
    def band(self) -> Extent:
        return self.product.band_columns

    @property
    def bands(self) -> Extent:
        return ceil_div(self.count, self.used)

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
        return int(self.product.block_bytes - self.product.header_bytes)

    @property
    def block_bytes(self) -> int:
        return self.row_bytes + self.points * self.panel_bytes

    @property
    def padding_bytes(self) -> int:
        return _odd_lines(self.form.inputs * self.match.data.source.itemsize + LINE)

    @property
    def scratch_bytes(self) -> Extent:
        return self.padding_bytes + self.points * self.point_bytes + self.band * self.patch_bytes

    def cycles(self, core: Core) -> float:
        """The transformed weights are taken to be too large to stay in the cache."""
        product, match = self.product, self.product.match
        inputs = product.form.column_stride * match.data.target.itemsize
        vectors = product.vectors + inputs / match.intrinsic.vector_bytes
        multiplying = product.steps * product.vectors * match.intrinsic.cost / MULTIPLIERS
        work = typical(self.count) * self.points * (multiplying + TRANSFORM_CYCLES * vectors)
        fetching = product.blocks * self.block_bytes / core.memory_bytes
        return float(max(work, fetching) + 0.1 * min(work, fetching))


def _odd_lines(size: int) -> int:
    """Strides of an odd number of lines spread over all of a cache's sets."""
    return (-(-size // LINE) | 1) * LINE


def plan_winograd(
    found: Contraction, direct: DensePlan, matches: Iterable[Match], margin: float, target: Target
) -> WinogradPlan | None:
    """None unless it takes under `margin` times the cycles of `direct`."""
    form = found.form
    suits = all((w.taps, w.stride, w.dilation) == (3, 1, 1) for w in (form.rows, form.columns))
    suits = suits and found.constant_weights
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
        sum(
            not direct.skips or w.inside(at, tap)
            for at in range(typical(w.out))
            for tap in range(3)
        )
        / 3
        for w in (form.rows, form.columns)
    )
    cycles = taps * direct.steps * direct.vectors * direct.match.intrinsic.cost / MULTIPLIERS
    best = min(plans, key=lambda plan: plan.cycles(target.core), default=None)
    return best if best is not None and best.cycles(target.core) < margin * cycles else None


def _is_exact(found: Contraction, filter: WinogradFilter) -> bool:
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
def _plan(form: Form, filter: WinogradFilter, match: Match, target: Target) -> WinogradPlan:
    count = math.prod(ceil_div(w.out, filter.outputs) for w in (form.rows, form.columns))
    size = match.data.target.itemsize
    pitch = math.ceil(form.inputs * size / target.vector_bytes) * target.vector_bytes // size
    flat = Form(1, form.inputs, form.outputs, Window(), Window(count, count), pitch)
    bare, intrinsic = DensePlan(flat, match, "none"), match.intrinsic
    sizes = pitch * size, bare.weight_bytes, intrinsic.vector_bytes
    weights = filter.points**2 * bare.steps * bare.vectors * bare.weight_bytes
    # Threads that share a band each transform it. Those that do not each read all the weights.
    fixed = is_fixed(count)
    apart = typical(count) >= target.threads * bare.vectors * PATCHES_A_VECTOR
    own = ceil_div(count, target.threads) if apart else count
    work = TileWork(
        own if fixed else 0,
        int(fixed),
        bare.vectors,
        bare.steps,
        *sizes,
        intrinsic.cost,
        intrinsic.temporaries,
        steps_a_load=match.steps_a_load,
        together=match.columns,
    )
    tile = choose_tile(work, target)
    rest = count % tile.width if fixed else 0
    tile = replace(tile, widths=(tile.width, rest) if rest else (tile.width,))
    patch = filter.points**2 * (pitch * size + tile.vectors * intrinsic.vector_bytes)
    budget = target.l2 // 4 if weights <= target.l2 * 2 // 3 else target.l2 * 3 // 4
    blocks = 1 if apart else ceil_div(bare.vectors, tile.vectors)
    most = max(1, round(budget / patch / tile.width))
    tiles = band_size(ceil_div(count, tile.width), most, blocks, target.threads)
    band = min(count, tiles * tile.width) if fixed else most * tile.width
    product = DensePlan(flat, match, "none", tile, 1, band)
    return WinogradPlan(form, filter, product, band if fixed else tiles * tile.width, not fixed)
