"""The normalisations that ONNX Runtime's optimiser makes, with the sums that come before them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from onnx_ir import DataType

from rewrite.engine.fuzz.solver import check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import product
from rewrite.engine.ops.call import Partial, Trait
from rewrite.engine.ops.contrib import Contrib, own
from rewrite.engine.ops.drawing import FLAG, elements_below, rank_from
from rewrite.engine.ops.normalisations import standardised

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode


class SimplifiedLayerNormalization(Contrib, ops="SimplifiedLayerNormalization"):
    """RMSNormalization under an older name, which is in ONNX's domain but not in its standard."""

    passes = 3

    def dtypes(self) -> list[Any]:
        return [self.fact(1).type if self.has(1) else None, DataType.FLOAT]

    def shapes(self) -> list[Partial]:
        shape, axis = self.dims(), self.axis()
        self.require(self["stash_type"] == 1 and self.fact(0).type == self.fact(1).type)
        self.at_least(product(shape[axis:]), 1)
        self.matches(self.dims(1), shape[axis:])
        return [shape]

    def values(self, x: Array, scale: Array) -> Any:
        return standardised(x, range(self.axis(), x.ndim), self["epsilon"], False)[0] * scale

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.y.like(op.x)
        op.y.dtype.set(op.x.dtype)
        op.required(1).has(*op.x.dims()[op.axis("axis", rank_from(op.x, 1)) :])


class SkipNormalization(
    Contrib, ops=own("SkipLayerNormalization SkipSimplifiedLayerNormalization")
):
    """Its last result is the sum that it normalises."""

    traits = Trait.CENTRES
    passes = 4
    output_counts = (1, 4)

    def dtypes(self) -> list[Any]:
        return [self.dtype(), DataType.FLOAT, DataType.FLOAT, self.dtype()]

    def shapes(self) -> list[Partial]:
        shape = self.dims()
        self.require(2 <= self.rank(1) <= len(shape) <= 3)
        self.require(self["epsilon"] >= 0, "its epsilon is negative")
        self.matches(self.dims(1)[-2:], shape[-2:])
        self.fits(self.dims(1), shape)
        self.at_least(shape[-1], 1)
        for parameter in self.given(2, 3, 4):
            self.matches(parameter, shape[-1:])
        return [shape, *[[*shape[:-1], 1]] * 2, shape]

    def values(self, x: Array, skip: Array, scale: Array, *addends: Any) -> Any:
        centred = "Simplified" not in self.name
        listed = [*[None] * (not centred), *addends, None, None][:2]
        after, before = (0 if each is None else each for each in listed)
        y, mean, inverse = standardised(total := x + skip + before, [-1], self["epsilon"], centred)
        return [y * scale + after, mean + 0 * inverse, inverse, total][: self.outputs]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.pick(op.x.rank.within((2, 3)), {3: 3.0, 2: 1.0})
        dims = op.x.dims()
        skips = dims, dims[-2:], [*[1] * (len(dims) - 2), *dims[-2:]]
        op.required(1).has(*skips[op.decide("skip", {0: 4.0, 1: 1.0, 2: 1.0})])
        for parameter in op.given(2, 3, 4):
            parameter.has(dims[-1])
        for at, output in enumerate(op.outputs):
            output.dtype.set(DataType.FLOAT if at in (1, 2) else op.x.dtype)
            output.has(*dims[:-1], 1 if at in (1, 2) else dims[-1])


class EmbedLayerNormalization(Contrib, ops=own("EmbedLayerNormalization")):
    """Also gives the number of ones in each mask, and the sum that it normalises."""

    traits = Trait.CENTRES
    passes = 4
    typed_by = 2
    listed = (0, 1, 7, 8)
    input_counts = (7, 8, 9)
    output_counts = (2, 3)
    left_out = ((1, 4), (7,), (8,))

    def dtypes(self) -> list[Any]:
        return [self.dtype(), DataType.INT32, self.dtype()]

    def shapes(self) -> list[Partial]:
        ids = self.dims()
        self.require(len(ids) == 2 and self.has(1) == self.has(4) and self["mask_index_type"] != 0)
        self.require(self.rank(2) == 2)
        (width,) = self.matches(self.dims(5), self.dims(2)[1:2])
        self.at_least(width, 1)
        self.matches(self.dims(6), [width])
        for table in self.given(2, 3, 4):
            self.matches(table[1:], [width])
        for shape in self.given(1, 7):
            self.matches(shape, ids)
        for shape in self.given(8):
            self.matches(shape[1:], ids[1:])
            self.fits(shape, ids)
        return [[*ids, width], ids[:1], [*ids, width]]

    def values(self, ids: Array, kinds: Any, words: Array, places: Array, *others: Any) -> Any:
        segments, scale, bias = others[:3]
        mask, at = [*others[3:], None, None][:2]
        total = words[ids] + places[np.arange(ids.shape[1]) if at is None else at]
        total = total if kinds is None else total + segments[kinds]
        y = standardised(total, [-1], self["epsilon"])[0] * scale + bias
        ones = ((0 * ids if mask is None else mask) == 1).sum(1, np.int32)
        return [y, ones, total][: self.outputs]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        check(len(op.given(1, 4)) != 1)
        batch, length = (op.decide(name, (1, 2, 3)) for name in ("batch", "length"))
        width = op.required(5).dim(0)
        for table in op.given(2, 3, 4):
            table.has(3, width)
        for parameter in op.given(5, 6):
            parameter.has(width)
        for ids in op.given(0, 1, 7, 8):
            shared = ids is op.input(8) and op.decide("shared positions", FLAG)
            ids.has(1 if shared else batch, length)
            elements_below(op, ids, 3)
        for at, output in enumerate(op.outputs):
            output.has(*([batch] if at == 1 else [batch, length, width]))
