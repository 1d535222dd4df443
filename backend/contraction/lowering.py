"""From a body to its kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from rewrite.backend.body import Body, Value
from rewrite.backend.codegen.tail import plan_tail
from rewrite.backend.contraction.anchor import find_contraction
from rewrite.backend.contraction.dense import dense_kernel
from rewrite.backend.contraction.dense_plan import DensePlan, plan_dense
from rewrite.backend.contraction.depthwise import depthwise_kernel
from rewrite.backend.contraction.depthwise_plan import DepthwisePlan, plan_depthwise
from rewrite.backend.contraction.few_rows import FEW_ROWS, few_rows_kernel
from rewrite.backend.contraction.form import Contraction, window_axes
from rewrite.backend.contraction.overflow_bounds import CHUNK, never_saturate
from rewrite.backend.contraction.packing import packed_blocks
from rewrite.backend.contraction.repacking import repacking_kernel
from rewrite.backend.contraction.sparse_plan import plan_sparse, suited_to_skipping
from rewrite.backend.contraction.transposed import goes_by_taps, overlap_kernel
from rewrite.backend.contraction.unpacked import unpacked_kernel
from rewrite.backend.contraction.winograd import winograd_kernel
from rewrite.backend.contraction.winograd_plan import WinogradPlan, plan_winograd
from rewrite.backend.kernel import Arg, Kernel, Unsupported, Write, variants
from rewrite.backend.layout import Layout
from rewrite.backend.sizes import is_fixed, known_factor
from rewrite.backend.target import Target
from rewrite.backend.tensorize.library import builtin_intrinsics, guarded_match, tensorize

# The share of the direct kernel's cycles under which Winograd's is worth its memory.
MARGIN = 0.85
MARGIN_OVER_SPARSE = 0.75  # floats are often zero, and only the direct kernel can skip them
LOW_ZERO_POINT = 32
SAMPLE = 256  # output channels
SAFE_PAIRS = 0.9997  # the share with which three in four chunks of a block have no other


def plan_contraction(
    found: Contraction, target: Target
) -> DensePlan | DepthwisePlan | WinogradPlan | None:
    """The instruction and the loops around it; None if no instruction fits."""
    nest = found.nest()
    can_sum_rows = is_fixed(found.form.products)  # that takes a constant of ones
    fitting = (m for m in tensorize(nest, target) if can_sum_rows or not m.row_sums)
    if (match := next(fitting, None)) is None:
        return None
    if is_fixed(columns := found.form.columns.out) and match.intrinsic in builtin_intrinsics():
        match = next(m for m in chain([match], fitting) if m.columns <= max(columns, 1))
    if match.interleaved:
        return plan_depthwise(found, match, target)
    direct = suited_to_skipping(found, plan_dense(found, match, target), target)
    skips_zeros = not found.is_integer and plan_sparse(found, direct, target)
    margin = MARGIN_OVER_SPARSE if skips_zeros else MARGIN
    winograd = plan_winograd(found, direct, tensorize(nest, target), margin, target)
    return winograd or _guarded(found, target) or direct


def _guarded(found: Contraction, target: Target) -> DensePlan | None:
    """Data about a zero point in the middle is large, so then the weights must be small."""
    form = found.form
    plain = found.is_integer and found.constant_weights and form.groups == 1 and not form.planar
    if not plain or form.inputs % CHUNK or known_factor(form.column_stride) % CHUNK:
        return None
    match = guarded_match(found.nest(), target)
    if match is None or match.interleaved or match.spread > 1:
        return None
    zero = found.data_zero
    number = 0 if zero is None else None if zero.constant is None else int(zero.constant.flat[0])
    if number is None or number + match.data.offset > LOW_ZERO_POINT:
        sample = np.moveaxis(found.arranged_weights()[0, 0, :SAMPLE], 1, -1).astype(np.int16)
        sample += match.weights.offset
        if never_saturate(sample[..., ::2], sample[..., 1::2]).mean() < SAFE_PAIRS:
            return None
    return plan_dense(found, match, target)


def lower(
    body: Body, layouts: Mapping[Value, Layout], target: Target
) -> Sequence[Kernel] | Unsupported:
    found = find_contraction(body, layouts, target)
    if isinstance(found, Unsupported):
        return found
    kernels = _contraction_kernels(found, layouts, target)
    node = next((node for node in body.nodes if goes_by_taps(node)), None)
    if node is None or isinstance(kernels, Unsupported):
        return kernels
    layout, axes = Layout.channels_last(node.output.shape), window_axes(node.output.rank)
    tail = plan_tail(body, node.output, layout, layouts, axes)
    if isinstance(tail, Unsupported):
        return tail
    return [*kernels, overlap_kernel(node, found.source, tail, target)]


def _contraction_kernels(
    found: Contraction, layouts: Mapping[Value, Layout], target: Target
) -> Sequence[Kernel] | Unsupported:
    tail = plan_tail(found.body, found.source, found.result_layout, layouts, found.axes)
    if isinstance(tail, Unsupported):
        return tail
    # Tiles go on reading the data after others have been stored, so the result can't replace it.
    tail = replace(tail, args=tuple(_sparing(found.data, arg) for arg in tail.args))
    plan, before, few = plan_contraction(found, target), [], None
    match plan:
        case None:
            return Unsupported("no instruction fits")
        case DepthwisePlan():
            kernel = depthwise_kernel(found, plan, tail, target)
        case WinogradPlan():
            kernel = winograd_kernel(found, plan, tail, target)
        case DensePlan() if found.weights.blocks and plan.narrow is None:
            return Unsupported("the instruction takes no quantized blocks")
        case DensePlan() if found.constant_weights:
            packed = packed_blocks(found, plan)
            kernel = dense_kernel(found, plan, packed, tail, target)
            few = few_rows_kernel(found, plan, packed, tail, target)
        case DensePlan():
            given = layouts.get(found.weights) or Layout.dense(found.weights.shape)
            packer, weights = repacking_kernel(found, plan, given, target)
            before.append(packer)
            kernel = dense_kernel(found, plan, weights, tail, target)
            few = unpacked_kernel(found, plan.match, given, tail, target)
    features = frozenset(plan.match.intrinsic.requires) - target.features
    details: Any = {"ops": found.ops, "integer": found.is_integer, "features": features}
    many = [*before, replace(kernel, hoisted=True, **details)]
    if few is None:
        return many
    return variants(found.form.columns.out, FEW_ROWS, [replace(few, hoisted=True, **details)], many)


def _sparing(value: Value, arg: Arg) -> Arg:
    if isinstance(arg, Write):
        return replace(arg, over=tuple(each for each in arg.over if each is not value))
    return arg
