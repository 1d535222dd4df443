"""Ops that turn shapes into data, and make tensors from shapes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from rewrite.engine.fuzz.solver import check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import maximum, product
from rewrite.engine.ops.call import Call, Partial, Trait
from rewrite.engine.ops.drawing import ABSENT, FLAG, RANKS, typed_by
from rewrite.engine.ops.reordering import Order, Reordered

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode


class Shape(Call, ops="Shape"):
    traits = Trait.MEASURES | Trait.NEVER_ROUNDS
    passes = 0
    choices = {
        "start": {0: 5.0, 1: 1.0, -1: 1.0, -2: 0.5, 2: 0.5, -9: 0.2},
        "end": {ABSENT: 5.0, 1: 1.0, -1: 1.0, 2: 1.0, 9: 0.3},
    }

    def shapes(self) -> list[Partial]:
        return [[len(self.elements(ir.DataType.INT64))]]

    def elements(self, dtype: ir.DataType) -> Partial:
        return self.dims()[self["start"] : self["end"]]

    def values(self, _: Array) -> Any:
        return np.array(self.elements(ir.DataType.INT64), np.int64).reshape(self.result())

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        end = op.get("end")
        op.y.vector().set(op.x.dims()[op.get("start") : None if end is ABSENT else end])


class Count(Shape, ops="Size"):
    choices = {}

    def shapes(self) -> list[Partial]:
        return [()]

    def elements(self, dtype: ir.DataType) -> Partial:
        return [product(self.dims())]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.has()
        op.y.item(0).set(op.x.size())


class ConstantOfShape(Call, ops="ConstantOfShape"):
    traits = Trait.MOVES
    passes = 0
    steering = (0,)

    def default(self, name: str) -> Any:
        return np.zeros(1, np.float32) if name == "value" else None

    def is_default(self, name: str) -> bool:
        return self[name].dtype == np.float32 and super().is_default(name)

    def shapes(self) -> list[Partial]:
        self.require(self.rank() == 1 and self["value"].size == 1)
        for size in filter(None, self.partial(0)):
            self.at_least(size, 0)
        return [self.partial(0)]

    def values(self, _: Array) -> Any:
        return np.full(self.result(), self["value"].reshape(()))

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        fill, target = op.tensor("value"), op.x.vector()
        fill.has(1)
        fill.dtype.set(op.y.dtype)
        target.length.set(op.y.rank)
        if not op.varies("value"):
            fill.dtype.set(DataType.FLOAT)
        target.set(op.y.dims())


class Range(Call, ops="Range"):
    traits = Trait.CONVERTS
    steering = (0, 1, 2)
    steered_by_negatives = True

    def shapes(self) -> list[Partial]:
        """ONNX Runtime takes vectors of one for scalars, unless they are constant."""
        self.single(0, 1, 2)
        (start,), (limit,), (step,) = map(self.partial, range(3))
        self.require(step != 0)
        if start is None or limit is None or not isinstance(step, int | float):
            return [[None]]
        if isinstance(step, float):
            bounds: Any = start, limit
            length = (bounds[1] - bounds[0]) / step
            self.require(math.isfinite(length))
            return [[max(math.ceil(length), 0)]]
        span = limit - start if step > 0 else start - limit
        return [[maximum((span + abs(step) - 1) // abs(step), 0)]]

    def values(self, start: Array, _: Array, step: Array) -> Any:
        return start.reshape(()) + step.reshape(()) * np.arange(*self.result(), dtype=start.dtype)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        for bound in op.given():
            bound.has()
        steps = (0.5, -0.25, 0.1, 1, 2) if op.x.numpy_dtype().kind == "f" else ()
        start, limit = (bound.item(0).get() for bound in op.given(0, 1))
        check(delta := op.pick(op.required(2).item(0), steps))
        op.y.has(count := max(0, math.ceil((limit - start) / delta)))
        if op.y.listed:
            check(count <= 16)
            op.y.vector().set(start + delta * i for i in range(count))


class EyeLike(Call, ops="EyeLike"):
    traits = Trait.CONVERTS | Trait.NEVER_ROUNDS
    choices = {"k": (0, 1, -1)}

    def shapes(self) -> list[Partial]:
        self.require(self.rank() == 2)
        return [self.dims()]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        typed_by(op, "dtype", op.x.dtype)
        op.x.rank.set(2)
        op.y.like(op.x)


class Trilu(Call, ops="Trilu"):
    traits = Trait.NEVER_ROUNDS | Trait.TRANSPOSABLE
    listed = (1,)
    choices = {"upper": FLAG}

    def shapes(self) -> list[Partial]:
        self.require(self.rank() >= 2)
        self.single(1)
        return [self.dims()]

    def values(self, x: Array, k: Array | None = None) -> Any:
        return (np.triu if self["upper"] else np.tril)(x, 0 if k is None else k.item())

    def reordered(self, order: Order) -> Reordered:
        return self.leaving(order, range(self.rank())[-2:])

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.x.rank.within(range(2, len(RANKS)))
        op.y.like(op.x)
        for k in op.given(1):
            k.has()
