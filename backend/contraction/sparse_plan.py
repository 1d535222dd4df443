"""Plan the skipping of zeros in a contraction's data, where that is possible and may pay."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from rewrite.backend.codegen.types import I64, U32
from rewrite.backend.contraction.bands import band_size
from rewrite.backend.contraction.dense_plan import DensePlan, plan_dense, zero_point_vanishes
from rewrite.backend.contraction.form import Contraction
from rewrite.backend.contraction.tiles import VECTOR_COUNTS
from rewrite.backend.kernel import Param
from rewrite.backend.sizes import ceil_div, is_fixed, known_factor
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import product

WORD = U32  # of data, for one use of the instruction: a float, or four bytes
CHUNK = I64.bits  # words that meet one panel; each has a bit in a mask
MIN_PIXELS, MAX_PIXELS = 16, 128  # that share a panel
MIN_WORK = 1 << 24  # products
MIN_INTEGER_PRODUCTS = 2048  # in one sum
VECTORS = 8  # accumulators, enough to hide the instruction's latency


@dataclass(frozen=True)
class SparsePlan:
    """A task is `blocks` of the dense kernel's blocks of weights, over one band of pixels."""

    has_sizes: ClassVar = True

    dense: DensePlan
    blocks: int
    band: int  # pixels, at most
    density: float  # the share of the data that may be other than zero

    @property
    def vectors(self) -> int:
        return self.blocks * self.dense.tile.vectors

    @property
    def words(self) -> int:
        """Of one pixel of the data."""
        return int(self.dense.form.inputs // self.dense.match.depth)

    @property
    def taps(self) -> int:
        return self.dense.form.rows.taps * self.dense.form.columns.taps

    @property
    def chunks(self) -> int:
        """Of one tap."""
        return -(-self.words // CHUNK)

    @property
    def panels(self) -> int:
        return self.taps * self.chunks

    @property
    def sums_bytes(self) -> int:
        return self.band * self.vectors * self.dense.match.intrinsic.vector_bytes

    @property
    def scratch_bytes(self) -> int:
        """The sums, then each pixel's place in the data, then its mask for each panel."""
        return self.sums_bytes + self.band * (1 + self.panels) * I64.itemsize

    def __str__(self) -> str:
        match = self.dense.match
        return (
            f"or, if under {self.density:.0%} of a sample of the input is not zero:\n"
            f"  parallel for band, block:  # up to {self.band} pixels x {self.vectors} vectors\n"
            f"    for panel in {self.panels}, pixel in band:\n"
            f"      for input channel / {match.depth} in {CHUNK}, if not zero:\n"
            f"        {match.intrinsic.name}"
        )


def plan_sparse(found: Contraction, dense: DensePlan, target: Target) -> SparsePlan | None:
    if not target.core.sparse_share or not _may_pay(found) or not _can_skip(found, dense):
        return None
    plan = SparsePlan(
        dense, _gathered(dense.vectors, dense.tile.vectors), 1, target.core.sparse_share
    )
    if not plan.blocks:
        return None
    reads = math.prod(min(w.stride, w.taps) for w in (found.form.rows, found.form.columns))
    pixel = plan.scratch_bytes + reads * plan.words * WORD.itemsize
    return replace(plan, band=min(MAX_PIXELS, max(MIN_PIXELS, target.l2 // 2 // pixel)))


def suited_to_skipping(found: Contraction, dense: DensePlan, target: Target) -> DensePlan:
    """With another tile, if only its own keeps the zeros from being skipped."""
    if not _may_pay(found) or _gathered(dense.vectors, dense.tile.vectors):
        return dense
    allowed = tuple(n for n in VECTOR_COUNTS if n <= dense.vectors and _gathered(dense.vectors, n))
    other = plan_dense(found, dense.match, target, allowed) if allowed else dense
    return other if plan_sparse(found, other, target) else dense


def _gathered(vectors: int, a_block: int) -> int:
    """The blocks in a task, if they can be shared out evenly with enough accumulators; or 0."""
    counts = range(math.ceil(VECTORS / 2 / a_block), VECTORS // a_block + 1)
    return max((n for n in counts if ceil_div(vectors, a_block) % n == 0), default=0)


def _may_pay(found: Contraction) -> bool:
    """Whether it is worth compiling. Bytes are skipped only where four neighbours are zero,
    which is common only in a network's deepest layers."""
    form = found.form
    if not is_fixed(form.inputs, form.outputs, form.rows.out, form.columns.before):
        return False
    pixels = form.rows.out * known_factor(form.columns.out)
    if pixels < MIN_PIXELS or pixels * form.products * form.outputs < MIN_WORK:
        return False
    return not found.is_integer or form.products >= MIN_INTEGER_PRODUCTS


def _can_skip(found: Contraction, dense: DensePlan) -> bool:
    form, match = found.form, dense.match
    sums_tap_by_tap = len(dense.tap_sets[0]) == 1  # or else the two ways would round differently
    return (
        form.groups == 1
        and form.inputs == form.column_stride >= CHUNK * match.depth
        and form.inputs % match.depth == 0
        and match.depth * match.data.target.bits == WORD.bits
        and match.data.kind != "widen"
        and zero_point_vanishes(found, match)
        and not match.row_sums
        and not (dense.narrow or dense.flat or match.exact)
        and found.data_layout.is_dense
        and len(found.batches) <= 1
        and not any(batch.weight_stride for batch in found.batches)
        and found.constant_weights
        and (found.is_integer or (sums_tap_by_tap and _is_finite(found)))
    )


def _is_finite(found: Contraction) -> bool:
    """Zero times an infinite weight is NaN, which must not be skipped."""
    weights = found.weights
    assert weights.constant is not None
    if "finite" not in weights.facts:
        weights.facts["finite"] = bool(np.isfinite(weights.constant).all())
    return bool(weights.facts["finite"])


def sparse_params(found: Contraction, plan: SparsePlan, target: Target) -> list[Param]:
    columns, images = found.form.columns, product(batch.size for batch in found.batches)
    pixels, blocks = images * found.form.rows.out * columns.out, plan.dense.blocks // plan.blocks
    band = band_size(pixels, plan.band, blocks, target.threads)
    tasks = ceil_div(pixels, band) * blocks
    sizes = sum(batch.data_stride for batch in found.batches), found.data.size
    words = (size // plan.dense.match.depth for size in sizes)
    return [*map(Param, (pixels, band, tasks, *words))]
