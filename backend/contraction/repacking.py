"""Pack weights at run time, as `packing` does for constants."""

from collections.abc import Sequence

import numpy as np

from rewrite.backend import body
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.types import I32
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.contraction.dense_plan import DensePlan
from rewrite.backend.contraction.form import Contraction
from rewrite.backend.contraction.staging import Converter, interleave, optional_read
from rewrite.backend.contraction.tiles import LINE
from rewrite.backend.kernel import Kernel, Param, Read, Write
from rewrite.backend.layout import Layout
from rewrite.backend.sizes import typical
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import Size, product


def repacking_kernel(
    found: Contraction, plan: DensePlan, given: Layout, target: Target
) -> tuple[Kernel, Read]:
    """The kernel, and the argument through which the product reads what it wrote."""
    given, stride = _as_matrix(found, given)
    arranged = found.arrange(given)
    sets, set_strides = arranged.shape[:-4], arranged.strides[:-4]
    tasks = product(sets) * plan.blocks
    blocks = body.Value(np.dtype(np.uint8), (tasks, plan.block_bytes))
    zero, has_bias = found.weight_zero, found.bias is not None
    args = (
        Read(found.weights, given),
        Write(blocks, Layout.dense(blocks.shape)),
        optional_read(zero),
        optional_read(found.bias),
        *map(Param, (found.form.products, plan.outputs, plan.blocks, plan.block_bytes)),
        *map(Param, (stride, *sets, *set_strides)),
    )
    zeros = 0 if zero is None else min(typical(zero.size), 2)  # none, one, or one a channel

    def generate() -> str:
        b = Builder(target)
        with b.kernel(args) as frame, b.loop(frame.first, frame.end) as task:
            _pack_block(b, plan, zeros, has_bias, frame.args, task.index)
        return b.module()

    def loops() -> str:
        return f"parallel for block in {tasks}:\n  pack {plan.steps} x {plan.tile.vectors} vectors"

    key = "repack", plan.match, plan.header_rows, plan.tile.vectors, len(sets), zeros, has_bias
    kernel = Kernel("pack", key, generate, args, loops, tasks)
    return kernel, Read(blocks, Layout.dense(blocks.shape))


def _as_matrix(found: Contraction, given: Layout) -> tuple[Layout, Size]:
    """A layout with one row of output channels for each product, and the stride of its rows."""
    shape = found.weights.shape
    later = range(2, len(shape))
    if found.is_convolution:
        order = (1, *later, 0) if found.form.planar else (*later, 1, 0)
        return Layout.dense(shape, order), found.form.outputs
    if found.form.outputs != 1 and found.arrange(given).strides[-4] != 1:
        dense = Layout.dense(shape), Layout.dense(shape, (1, 0, *later))
        given = next(each for each in dense if found.arrange(each).strides[-4] == 1)
    return given, found.arrange(given).strides[-3]


def _pack_block(
    b: Builder, plan: DensePlan, zeros: int, has_bias: bool, args: Sequence[Value], task: Index
) -> None:
    source, blocks, zero_points, bias, inputs, outputs, count, block_bytes, stride, *numbers = args
    match, depth, lanes = plan.match, plan.match.depth, plan.match.lanes
    sets, set_strides = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    _, *where, block = b.unravel(task, [1, *sets, count])
    element, pitch = match.weights.source, plan.tile.vectors
    start = sum(at * step for at, step in zip(where, set_strides, strict=True))
    header = b.offset(blocks, task * block_bytes)
    packed = b.offset(header, plan.header_bytes)
    vector = match.intrinsic.vector
    # Channels past the last are never stored, so they may hold anything that is safe to read.
    firsts = [b.minimum((block * pitch + n) * lanes, outputs - 1) for n in range(pitch)]
    converters = []
    for first in firsts:
        zero = b.load(element.x(lanes), zero_points, first) if zeros > 1 else None
        zero = b.load(element, zero_points) if zeros == 1 else zero
        converters.append(Converter(b, match.weights, zero))

    def pack_step(step: Index, is_last: bool, sums: list[Value]) -> list[Value]:
        for n, (first, convert) in enumerate(zip(firsts, converters, strict=True)):
            values = []
            for k in range(depth):
                row = b.index(step * depth + k)
                at = start + first + (b.minimum(row, inputs - 1) if is_last else row) * stride
                value = convert(b.load(element.x(lanes), source, at))
                if n * lanes * element.itemsize % LINE == 0:  # rows are too many to be followed
                    b.prefetch(b.offset(source, at + pitch * lanes, element), 0, level=2)
                values.append(b.select(row < inputs, value, 0) if is_last else value)
            if sums:
                sums[n] = sum((b.convert(value, I32) for value in values), sums[n])
            b.store(b.concat(interleave(b, values)), packed, (step * pitch + n) * lanes * depth)
        return sums

    last = (inputs - 1) // depth
    sums = [b.const(vector, 0)] * pitch * ("sums" in plan.header_rows)
    with b.loop(0, last, carry=sums) as loop:
        loop.carried = pack_step(loop.index, False, list(loop.carried))
    sums = pack_step(last, True, list(loop.carried))
    for n, convert in enumerate(converters):
        for row, name in enumerate(plan.header_rows):
            value = b.const(vector, 0)
            if name == "start" and has_bias:
                value = b.load(vector, bias, firsts[n])
            elif name == "zero":
                value = b.splat(convert.wide_zero, lanes)
            elif name == "sums":
                value = sums[n] - convert.wide_zero * b.convert(inputs, I32)
            b.store(value, header, (row * pitch + n) * lanes)
