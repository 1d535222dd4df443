"""Ops that put values on an integer grid, and take them off it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx.defs import OpSchema
from onnx_ir import DataType

from rewrite.engine.fuzz.solver import Variable, check
from rewrite.engine.graph.constants import Array
from rewrite.engine.ops.call import Call, Partial, Trait, Undecided, along, with_size
from rewrite.engine.ops.drawing import FLAG, NATURAL, one_element
from rewrite.engine.ops.reordering import Order, Reordered

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode

QLINEAR_ROLES = {
    **dict(enumerate(["quantized", "scale", "zero point"] * 2)),
    6: "scale",
    7: "zero point",
    8: "quantized",
}


def qlinear_grids(op: DrawnNode, channels: Variable) -> None:
    """Scales and zero points: the weights' may be per channel."""
    for parameter in op.given(1, 2, 6, 7):
        one_element(op, parameter)
    op.required(5).like(scale := op.required(4))
    if op.decide("per channel", FLAG):
        scale.has(channels)
    else:
        one_element(op, scale)


class _OnGrid(Call):
    """A scale and a zero point for the whole tensor, each slice along `axis`, or each block."""

    traits = Trait.CONVERTS | Trait.TRANSPOSABLE
    roles = {1: "scale", 2: "zero point"}

    def demoted(self, schema: OpSchema) -> str:
        return ""

    def is_per_tensor(self) -> bool:
        return self.dims(1) in ((), (1,)) and not self["block_size"]

    def shapes(self) -> list[Partial]:
        x = self.dims()
        with suppress(Undecided):
            if self.is_per_tensor():
                self.single(2)
                return [x]
            self.require(self.opset >= 13, "before opset 13 it has one scale")
            axis, block = self.axis(), self["block_size"]
            self.require(block >= 0)
            self.require(not block or self.dims(1) != (1,), "one scale takes no block size")
            grid = with_size(x, axis, (x[axis] + block - 1) // block) if block else [x[axis]]
            for shape in self.given(1, 2):
                self.matches(shape, grid)
        return [x]

    def spread(self, grid: Array | None) -> Any:
        """A scale or a zero point, shaped to broadcast against the data."""
        if grid is None or self.is_per_tensor():
            return 0 if grid is None else grid.reshape(())
        axis, block = self.axis(), self["block_size"]
        if block:
            return grid.take(np.arange(self.result()[axis]) // block, axis)
        return along(grid, axis, self.rank())

    def reordered(self, order: Order) -> Reordered:
        if self.is_per_tensor():
            return Reordered([order])
        return replace(super().reordered(order), data=(0, 1, 2) if self["block_size"] else (0,))

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        scale = op.required(1)
        op.y.like(op.x)
        for zero in op.given(2):
            zero.like(scale)
        op.scalar("block_size").within(NATURAL)
        if block := op.offer("block_size", {0: 3.0, 2: 1.0, 1: 0.3, 3: 0.3}):
            scale.rank.set(op.x.rank)
            axis = op.axis("axis", op.x.rank.get())
            scale.has(*with_size(op.x.dims(), axis, -(-op.x.dim(axis).get() // block)))
            check(scale.shape() != [1])
        elif op.opset < 13 or not op.pick(scale.rank.within(FLAG), {0: 3.0, 1: 2.0}):
            one_element(op, scale)
            op.pick(op.scalar("axis"), {1: 4.0, 0: 1.0})
        elif op.decide("per axis", {True: 6.0, False: 1.0}):
            scale.has(op.x.dim(op.axis("axis", op.x.rank.get())))
        else:
            scale.has(1)


class QuantizeLinear(_OnGrid, ops="QuantizeLinear"):
    traits = _OnGrid.traits | Trait.QUANTIZES
    choices = {"output_dtype": {0: 9, DataType.INT8: 1, DataType.UINT8: 1}}

    def values(self, x: Array, scale: Array, zero: Array | None = None) -> Any:
        dtype = DataType(self["output_dtype"] or DataType.UINT8).numpy()
        return on_grid(
            x / self.spread(scale), self.spread(zero), dtype if zero is None else zero.dtype
        )

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.required(1).dtype.set(op.x.dtype)
        op.post(_quantized_type, op)
        super().draw(op)


def _quantized_type(op: DrawnNode) -> None:
    if op.varies("output_dtype") and op.scalar("output_dtype").peek() is None:
        op.pick(op.scalar("output_dtype"), {0: 3.0, int(op.y.dtype.get()): 1.0})
    if named := op.get("output_dtype"):
        op.y.dtype.set(named)
    elif not op.input(2):
        op.y.dtype.set(DataType.UINT8)
    is_float = DataType(op.y.dtype.get()).is_floating_point()
    op.offer("saturate", {1: 1.0, 0: 1.5} if is_float else [1])
    op.offer("precision", {0: 6.0, int(op.x.dtype.get()): 1.0})


def on_grid(steps: Array, zero: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind not in "iu":
        raise NotImplementedError
    limits = np.iinfo(dtype)
    return np.clip(np.rint(steps) + zero, limits.min, limits.max).astype(dtype)


class DequantizeLinear(_OnGrid, ops="DequantizeLinear"):
    traits = _OnGrid.traits | Trait.DEQUANTIZES
    passes = 0
    roles = {0: "quantized", **_OnGrid.roles}

    def values(self, x: Array, scale: Array, zero: Array | None = None) -> Any:
        return (
            x.astype(float) - self.spread(None if zero is None else zero.astype(float))
        ) * self.spread(scale)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.required(1).dtype.set(op.y.dtype)
        if named := op.scalar("output_dtype").peek():
            op.y.dtype.set(named)
        op.post(lambda: op.offer("output_dtype", {0: 6.0, int(op.y.dtype.get()): 1.0}))
        super().draw(op)


class DynamicQuantizeLinear(Call, ops="DynamicQuantizeLinear"):
    traits = Trait.QUANTIZES | Trait.TRANSPOSABLE
    output_counts = (3,)

    def shapes(self) -> list[Partial]:
        return [self.dims(), (), ()]

    def reordered(self, order: Order) -> Reordered:
        return Reordered([order, (), ()])

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        for parameter in op.outputs[1:]:
            parameter.has()
