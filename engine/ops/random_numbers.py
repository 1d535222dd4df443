"""Ops that draw random numbers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnx_ir import DataType

from rewrite.engine.ops.call import Call, Partial, Trait
from rewrite.engine.ops.drawing import FEW, MODEST, POSITIVE, typed_by
from rewrite.engine.ops.others import Inferred

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode


class Random(Call, ops="RandomNormal RandomUniform RandomNormalLike RandomUniformLike Bernoulli"):
    traits = Trait.RANDOM
    roles = {0: "share"}

    def shapes(self) -> list[Partial]:
        self.require(min(self["shape"] or [0]) >= 0)
        return [self.dims() if self.inputs else self["shape"]]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        typed_by(op, "dtype", op.x.dtype if op.inputs else DataType.FLOAT)
        op.y.dtype.within((DataType.FLOAT, DataType.DOUBLE))
        if "Uniform" in op.name:
            op.keep_within(op.tensor("low"), -3.0, 0.0)
        if op.inputs:
            op.y.like(op.x)
        else:
            op.ints("shape").set(op.y.dims())


class Multinomial(Inferred, ops="Multinomial"):
    traits = Trait.RANDOM

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        typed_by(op, "dtype", DataType.INT32)
        op.x.has(op.x.dim(0).within(POSITIVE), op.x.dim(1).within(POSITIVE))
        op.scalar("sample_size").within(MODEST)
        op.y.has(op.x.dim(0), op.offer("sample_size", FEW))
