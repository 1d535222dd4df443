"""Lay out constant weights in the order in which the kernels read them."""

import numpy as np

from rewrite.backend.body import Array, Value
from rewrite.backend.contraction.dense_plan import DensePlan
from rewrite.backend.contraction.form import Contraction
from rewrite.backend.contraction.narrow import padded_to
from rewrite.backend.contraction.overflow_bounds import lane_sums, limits
from rewrite.backend.contraction.tiles import LINE
from rewrite.backend.kernel import Packed
from rewrite.backend.layout import Layout
from rewrite.backend.tensorize.unify import Match


def sources_of(found: Contraction) -> tuple[Value, ...]:
    values = found.weights, found.weight_zero, found.data_zero, found.bias
    return tuple(
        value for value in values if value and (value.constant is not None or value.blocks)
    )


def identity_of(found: Contraction, match: Match) -> tuple[object, ...]:
    """With `sources_of`, all that `converted` depends on."""
    roles = [v is not None and v.constant is not None for v in (found.weight_zero, found.data_zero)]
    arranged = found.arrange(Layout.dense(found.weights.shape))
    conversions = match.data, match.weights, match.lanes, match.depth, match.spread
    return arranged, found.form.groups, *roles, *conversions


def converted(found: Contraction, match: Match) -> tuple[Array, dict[str, Array]]:
    """The weights in the instruction's type, and what the accumulators start from.

    sum((x - zx) * (w - zw)) = sum(x * w) - zx * sum(w - zw) - zw * sum(x), so each channel has a
    `start` (its bias, less the second term if that is constant), `sums` and a `zero`.
    """
    weights = found.arranged_weights()
    channels = weights.shape[:3]

    def for_each_channel(value: Value | None, dtype: type) -> Array:
        array = np.zeros(()) if value is None or value.constant is None else value.constant
        shape = channels[1:] if array.size > 1 else ()
        return np.broadcast_to(array.reshape(shape).astype(dtype), channels)

    if not found.is_integer:
        return weights, {"start": for_each_channel(found.bias, np.float32)}
    dtype = match.weights.target.dtype
    zero = for_each_channel(found.weight_zero, np.int32) + match.weights.offset
    if match.weights.kind == "widen":
        weights = np.subtract(weights, zero[..., None, None, None], dtype=dtype)
        zero = np.zeros_like(zero)
    elif match.weights.kind == "shift":
        weights = (weights.view(np.uint8) ^ 0x80).view(dtype)
    sums = weights.sum((3, 4, 5), np.int32) - zero * np.int32(found.form.products)
    start = for_each_channel(found.bias, np.int32)
    is_constant = found.data_zero is None or found.data_zero.constant is not None
    if is_constant and match.data.kind != "widen":
        start = start - (for_each_channel(found.data_zero, np.int32) + match.data.offset) * sums
    return weights, {"start": start, "sums": sums, "zero": zero}


def packed_blocks(found: Contraction, plan: DensePlan) -> Packed:
    """[set][group][block], each a header and then [step][channel][depth]."""
    match, width = plan.match, plan.tile.vectors * plan.match.lanes

    def make() -> Array:
        if blocks := found.weights.blocks:
            assert plan.narrow is not None
            body = plan.narrow.packed_codes(blocks, width)
            return _with_headers(plan, {"start": np.zeros(plan.outputs, np.float32)}, body)
        weights, header = converted(found, match)
        if not plan.form.planar:
            weights = weights.transpose(0, 1, 2, 4, 5, 3)
        runs = weights.reshape(-1, plan.outputs, plan.run_count, plan.run)
        runs = padded_to(padded_to(runs, 3, match.depth), 1, width)
        if match.depth > 1:  # one element for each lane's weights, which numpy moves much faster
            runs = np.ascontiguousarray(runs).view(f"u{match.depth * runs.itemsize}")
        steps: Array = runs.reshape(len(runs), -1, width, plan.steps).transpose(0, 1, 3, 2)
        steps = np.ascontiguousarray(steps).reshape(-1, plan.steps, width).view(weights.dtype)
        if match.exact:
            tables = [padded_to(limits(steps), 1, LINE // 4), *[lane_sums(steps)] * plan.is_centred]
            return _with_headers(plan, header, *tables, steps)
        return _with_headers(plan, header, plan.narrow.packed(steps) if plan.narrow else steps)

    shape = width, plan.form.planar, plan.run, plan.header_rows, plan.header_bytes, plan.narrow
    return Packed(("blocks", *identity_of(found, match), *shape), sources_of(found), make)


def _with_headers(plan: DensePlan, header: dict[str, Array], *body: Array) -> Array:
    width = plan.tile.vectors * plan.match.lanes
    rows = [padded_to(header[n].reshape(-1, plan.outputs), 1, width) for n in plan.header_rows]
    parts = [
        *(row.reshape(-1, width) for row in rows),
        *(part.reshape(len(part), -1) for part in body),
    ]
    return np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts], axis=1)


def packed_ones(plan: DensePlan) -> Packed:
    """One vector of weights that sums the data."""
    match, dtype = plan.match, plan.match.weights.target.dtype

    def make() -> Array:
        ones = padded_to(np.ones((plan.run_count, plan.run), dtype), 1, match.depth)
        return ones.reshape(plan.steps, 1, match.depth).repeat(match.lanes, axis=1)

    return Packed(
        ("ones", dtype.name, plan.run_count, plan.run, match.lanes, match.depth), (), make
    )
