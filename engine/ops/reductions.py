"""Ops that join the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import onnx_ir as ir
from onnx.defs import OpSchema

from rewrite.engine.fuzz.solver import check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import product
from rewrite.engine.ops.call import Call, Partial, Trait, Undecided
from rewrite.engine.ops.drawing import FLAG, rank_from
from rewrite.engine.ops.reordering import Order, Reordered, positions, without

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode


def _without(op: DrawnNode, axes: Collection[int]) -> None:
    op.y.has(*_reduced(op.x.dims(), axes, op.get("keepdims")))


def _reduced(shape: Sequence[Any], axes: Collection[int], keep: int) -> list[Any]:
    return [
        1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes
    ]


class Reduction(Call):
    traits = Trait.TRANSPOSABLE
    moved = {"axes": 1}
    steering = (1,)
    choices = {"keepdims": FLAG, "noop_with_empty_axes": {0: 3.0, 1: 1.0}}
    formula: ClassVar[Callable[..., Any]]  # of the data and the axes
    on_integers: ClassVar[bool] = False  # whether the formula holds for them
    on_nothing: ClassVar[bool] = False  # and for an empty tensor

    def demoted(self, schema: OpSchema) -> str:
        if self.stated.get("axes") == ():
            del self.stated["axes"]
        return super().demoted(schema)

    def reduced_axes(self) -> list[int]:
        self.require(not self.has(1) or self.rank(1) == 1)
        everything = () if self["noop_with_empty_axes"] else range(self.rank())
        return self.axes(self.numbers(1) or everything)

    def shapes(self) -> list[Partial]:
        return [_reduced(self.dims(), self.reduced_axes(), self["keepdims"])]

    def values(self, x: Array, *_: Array) -> Any:
        if (not self.on_nothing and not x.size) or (x.dtype.kind != "f" and not self.on_integers):
            raise NotImplementedError
        return np.reshape(type(self).formula(x, tuple(self.reduced_axes())), self.result())

    def reordered(self, order: Order) -> Reordered:
        axes = self.reduced_axes()
        self.require(axes)
        result = order if self["keepdims"] else without(order, axes)
        return Reordered([result], constants={1: sorted(positions(order, axes))})

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        if op.get("keepdims"):
            op.y.rank.set(op.x.rank)
        rank, listed = op.x.rank.get(), op.input(1)
        may_be_empty = len(op.schema.inputs) > 1
        axes = op.axes(listed.vector(), rank, least=1 - may_be_empty) if listed else []
        _without(op, axes if axes or op.get("noop_with_empty_axes") else range(rank))


def log_sum_exp(x: Array, axes: tuple[int, ...]) -> Any:
    top = x.max(axes, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    return np.log(np.exp(x - top).sum(axes, keepdims=True)) + top


class _Sum(Reduction):
    on_nothing = True


_Sum.variant("ReduceSum", formula=np.sum)
Reduction.variant("ReduceMean", formula=np.mean)
Reduction.variant("ReduceMax", formula=np.max, traits=Trait.NEVER_ROUNDS, on_integers=True)
Reduction.variant("ReduceMin", formula=np.min, traits=Trait.NEVER_ROUNDS, on_integers=True)
_Sum.variant("ReduceL1", formula=lambda x, axes: np.abs(x).sum(axes))
_Sum.variant("ReduceL2", formula=lambda x, axes: np.sqrt(np.square(x).sum(axes)))
_Sum.variant("ReduceSumSquare", formula=lambda x, axes: np.square(x).sum(axes))
_Sum.variant("ReduceLogSum", formula=lambda x, axes: np.log(x.sum(axes)))
_Sum.variant("ReduceLogSumExp", formula=log_sum_exp)


class ReduceProd(Reduction, ops="ReduceProd"):
    formula = np.prod

    def elements(self, dtype: ir.DataType) -> Partial:
        known = self.fact(0).elements
        if known is None or self.reduced_axes() != [0]:
            raise Undecided
        return [product(known)]


class Search(Call, ops="ArgMax ArgMin"):
    traits = Trait.TRANSPOSABLE
    choices = {"keepdims": FLAG, "select_last_index": FLAG}

    def shapes(self) -> list[Partial]:
        self.at_least(self.dims()[self.axis()], 1)
        return [_reduced(self.dims(), [self.axis()], self["keepdims"])]

    def values(self, x: Array) -> Any:
        if x.dtype.kind == "f" and np.isnan(x).any():
            raise NotImplementedError
        axis, find = self.axis(), np.argmax if self.name == "ArgMax" else np.argmin
        last = x.shape[axis] - 1 - find(np.flip(x, axis), axis)
        return np.reshape(last if self["select_last_index"] else find(x, axis), self.result())

    def reordered(self, order: Order) -> Reordered:
        result = order if self["keepdims"] else without(order, [self.axis()])
        return replace(super().reordered(order), results=[result])

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        axis = op.axis("axis", rank_from(op.x, 1))
        _without(op, [axis])
        check(op.x.dim(axis).get())


class Cumulative(Call, ops="CumSum CumProd"):
    traits = Trait.TRANSPOSABLE
    steering = (1,)
    choices = {"exclusive": FLAG, "reverse": FLAG}

    def shapes(self) -> list[Partial]:
        with suppress(Undecided):
            self.single(1)
            self.axes(self.numbers(1) or ())
        return [self.dims()]

    def values(self, x: Array, axis: Array) -> Any:
        join, order = np.add if self.name == "CumSum" else np.multiply, 1 - 2 * self["reverse"]
        rows = np.moveaxis(x, axis.item(), 0)[::order]
        if self["exclusive"]:
            rows = np.concatenate([np.full_like(rows[:1], join.identity), rows[:-1]])
        return np.moveaxis(join.accumulate(rows, dtype=x.dtype)[::order], 0, axis.item())

    def reordered(self, order: Order) -> Reordered:
        return Reordered([order], constants={1: order.index(*self.axes(self.numbers(1) or ()))})

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        op.required(1).has()
        op.axis(op.required(1).item(0), rank_from(op.x, 1))
