"""A call as nodes of a body, in the terms that kernels and views know."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.backend.body import Array, Blocks, Node, Value
from rewrite.backend.planning.views import lone_index
from rewrite.engine.graph.symbols import Symbol
from rewrite.engine.ops.call import Call, Trait
from rewrite.engine.ops.contrib import MatMulNBits
from rewrite.engine.ops.convolutions import Conv
from rewrite.engine.ops.schemas import CONTRIB_DOMAIN

BLOCK_PRODUCT = CONTRIB_DOMAIN, MatMulNBits.__name__


def nodes_of(
    call: Call, given: Sequence[Value | None], outputs: tuple[Value, ...], types: Sequence[Any]
) -> tuple[Node, ...] | None:
    """`types` are the outputs' own, float16 too. None if it is for the host."""
    held = {
        at: Value.of(array.astype(outputs[0].dtype))
        for at, array in call.promoted.items()
        if at not in call.steering
    }
    inputs = [
        None if at in call.steering or Trait.RANDOM in call.traits else held.get(at) or value
        for at, value in enumerate([*given, *[None] * (len(call.inputs) - len(given))])
    ]
    if isinstance(call, MatMulNBits):
        return _block_product(call, inputs, outputs[0])
    if Trait.QUANTIZES in call.traits and call.fact(0).type == ir.DataType.FLOAT16:
        return None  # a tie depends on the rounding to 16 bits
    for size in call.dims()[2:] if isinstance(call, Conv) else ():
        if size == 0:
            return None  # no kernel takes an image that is all padding
        call.at_least(size, 1)
    node = Node(call.name, tuple(inputs), outputs, call.explicit(), call)
    if node.op == "ConstantOfShape":
        element = np.asarray(call["value"], node.output.dtype).reshape(())
        return (Node("Expand", (Value.of(element),), outputs),)
    if node.op == "Gather" and (index := lone_index(node)) is not None:
        size = node.operand(0).shape[node.attrs["axis"]]
        if isinstance(size, Symbol):
            call.at_least(size, max(index + 1, -index))
    if Trait.CONVERTS | Trait.ROUNDS_ONCE in call.traits and types[0] == ir.DataType.FLOAT16:
        return _through_float16(node.operand(0), node.output)
    if node.op == "IsInf" and call.fact(0).type == ir.DataType.FLOAT16:
        rounded = Value(node.operand(0).dtype, node.output.shape)  # that is where it overflows
        return *_through_float16(node.operand(0), rounded), replace(node, inputs=(rounded,))
    return (node,)


def _through_float16(source: Value, result: Value) -> tuple[Node, ...]:
    single, half = (Value(np.dtype(each), result.shape) for each in (np.float32, np.float16))
    steps = pairwise((source, single, half, result))
    return tuple(Node("Cast", (before,), (after,)) for before, after in steps)


def _block_product(
    call: MatMulNBits, inputs: list[Value | None], y: Value
) -> tuple[Node, ...] | None:
    x, codes, scales, zeros, order, bias = [*inputs, None, None, None][:6]
    if order or not x or any(each and each.constant is None for each in (codes, scales, zeros)):
        return None
    assert codes and scales and codes.constant is not None and scales.constant is not None
    grids = call.grids(scales.constant, zeros.constant if zeros else None)
    blocks = Blocks(partial(call.codes, codes.constant), call["bits"], call["block_size"], *grids)
    weights = Value(y.dtype, (call["K"], call["N"]), name=codes.name, blocks=blocks)
    if bias is None:
        return (Node("MatMul", (x, weights), (y,)),)
    plain = Value(y.dtype, y.shape)
    return Node("MatMul", (x, weights), (plain,)), Node("Add", (plain, bias), (y,))


def dequantized(call: Call, arrays: Sequence[Any]) -> Blocks | None:
    """A constant matrix that is dequantized in blocks of rows, kept as its codes."""
    if (
        Trait.DEQUANTIZES not in call.traits
        or call.rank() != 2
        or not call["block_size"]
        or call["output_dtype"]
    ):
        return None
    codes, scales = arrays[:2]
    zeros: Any = arrays[2] if len(arrays) > 2 else None
    dtype = ir.DataType.from_numpy(codes.dtype)
    if call.axis() != 0 or not dtype.is_integer() or dtype.bitwidth > 8:
        return None
    shift = -int(dtype.min)
    zeros = np.float32(shift) + (
        np.zeros((), np.float32) if zeros is None else zeros.astype(np.float32)
    )
    zeros = np.asarray(zeros.flat[0] if np.ptp(zeros) == 0 else zeros)
    return Blocks(
        lambda: (codes.astype(np.int16) + shift).astype(np.uint8),
        dtype.bitwidth,
        call["block_size"],
        scales,
        zeros,
    )


def floats_of(blocks: Blocks) -> Array:
    codes = blocks.codes()
    rows = np.arange(len(codes)) // blocks.rows
    zeros = blocks.zeros[rows] if blocks.zeros.ndim else blocks.zeros
    floats: Array = (codes - zeros.astype(np.float32)) * blocks.scales[rows]
    return floats
