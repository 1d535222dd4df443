"""Attention, and the rotation of its queries and keys."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from onnx_ir import DataType

from rewrite.engine.fuzz.solver import Variable, check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import Size
from rewrite.engine.ops.call import PRODUCT, Call, Partial, Undecided, count
from rewrite.engine.ops.drawing import ABSENT, POSITIVE, equal_products, fits_into
from rewrite.engine.ops.normalisations import log_softmax
from rewrite.engine.ops.upgrade import Upgrade

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode


def _hide_lowest(up: Upgrade) -> None:
    """From opset 25 only minus infinity hides a key."""
    mask = up.node.inputs[3] if len(up.node.inputs) > 3 else None
    if mask is not None and mask.dtype != DataType.BOOL:
        dtype = up.dtype()
        lowest, endless = (up.constant(each, dtype.numpy()) for each in (dtype.min, -np.inf))
        is_lowest = up.before("Equal", [mask, lowest])
        up.set_input(3, up.before("Where", [is_lowest, endless, mask]))


class Heads(NamedTuple):
    batch: Size
    heads: Size
    length: Size
    width: Size


class Attention(Call, ops="Attention"):
    passes = 2 * PRODUCT
    upgrades = {25: _hide_lowest}
    choices = {"is_causal": {0: 3.0, 1: 1.0}}

    def heads(self, index: int) -> Heads:
        """The queries, keys or values, whether or not their heads lie side by side."""
        shape = self.dims(index)
        self.require(len(shape) == self.rank() and len(shape) in (3, 4))
        if len(shape) == 4:
            return Heads(*shape)
        count = self["kv_num_heads" if index else "q_num_heads"]
        self.require(count is not None and count > 0)
        self.equal(shape[2] % count, 0)
        return Heads(shape[0], count, shape[1], shape[2] // count)

    def hiding(self) -> float:
        """A float mask hides a key at or below this. A query that sees no key gives zeros."""
        dtype = self.fact(0).type
        assert isinstance(dtype, DataType)
        return -math.inf if self.opset >= 25 else float(dtype.min)

    def explicit(self) -> dict[str, Any]:
        return super().explicit() | {"hiding": self.hiding()}

    def shapes(self) -> list[Partial]:
        self.require(self["scale"] is None or self["scale"] > 0, "its scale is not positive")
        self.require(self["softcap"] >= 0, "opsets disagree about a negative softcap")
        q, k, v = map(self.heads, range(3))
        self.matches(k, [q.batch, v.heads, v.length, q.width])
        self.equal(v.batch, q.batch)
        for size in (*q, *v):
            self.at_least(size, 0 if size is v.length and self.has(4) else 1)
        self.equal(q.heads % k.heads, 0)
        self.require(self.has(4) == self.has(5))
        for lengths in self.given(6):
            self.matches(lengths, [q.batch])
        keys = k.length
        if self.has(4):
            self.require(self.rank(4) == 4)
            keys += (past := self.dims(4)[2])
            self.matches(self.dims(4), k._replace(length=past))
            self.matches(self.dims(5), v._replace(length=past))
        with suppress(Undecided):
            for mask in self.given(3):
                self.require(len(mask) >= 2)
                self.matches(mask[-2:], [q.length, keys])
                self.fits(mask[:-2], q[:2])
                if len(mask) == 4 and isinstance(mask[0], int):  # some opsets stretch a batch of 1
                    q = q._replace(batch=self.sizing.stretched(q.batch, mask[0]))
        joined = [q.batch, q.length, q.heads * v.width]
        y = q._replace(width=v.width) if self.rank() == 4 else joined
        return [y, k._replace(length=keys), v._replace(length=keys), q._replace(width=keys)]

    def operations(self, results: int) -> int:
        return 2 * count(self.dims(1)[-2:-1]) * (count(self.dims()) + results)

    def values(self, q: Array, k: Array, v: Array, mask: Array | None = None, *cache: Array) -> Any:
        windowed = max(self["left_window_size"], self["right_window_size"]) >= 0
        if cache or windowed or self.outputs > 1:
            raise NotImplementedError

        def split(x: Any, heads: Heads) -> Any:
            if x.ndim == 3:
                x = x.reshape(heads.batch, heads.length, heads.heads, heads.width).swapaxes(1, 2)
            return x.repeat(self.heads(0).heads // heads.heads, 1)

        q, k, v = (split(x, self.heads(at)) for at, x in enumerate((q, k, v)))
        scores = q @ k.swapaxes(2, 3) * (self["scale"] or q.shape[3] ** -0.5)
        if (cap := self["softcap"]) > 0:
            scores = cap * np.tanh(scores / cap)
        seen: Any = np.tri(*scores.shape[2:], dtype=np.bool_) if self["is_causal"] else np.True_
        if mask is not None:
            seen = seen & (mask if mask.dtype == bool else ~(mask <= self.hiding()))
            scores = scores if mask.dtype == bool else scores + mask
        weights = np.exp(log_softmax(np.where(seen, scores, -np.inf), 3))
        y = np.where(np.broadcast_to(seen, scores.shape).any(3, keepdims=True), weights, 0) @ v
        return y if self.rank() == 4 else y.swapaxes(1, 2).reshape(self.result())

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        q, k, v = op.x, op.required(1), op.required(2)
        check(not op.given(4, 5, 6) and len(op.outputs) == 1)
        for value in (k, v, op.y):
            value.dtype.set(q.dtype)
            value.rank.set(q.rank)
            value.dim(0).set(q.dim(0))

        def size(name: str) -> Variable:
            return op.sketch.solver.variable((*op.key, name), op.sketch.mixed((1, 2, 3)), POSITIVE)

        heads, shared, queries, keys, depth, width = map(size, ("H", "G", "S", "T", "E", "V"))
        op.post(equal_products, op, [shared, size("H / G")], [heads])
        layouts = [(q, heads, queries, depth), (k, shared, keys, depth), (v, shared, keys, width)]
        split = op.pick(q.rank.within((3, 4)), (3, 4)) == 4
        op.scalar("q_num_heads").set(ABSENT if split else heads)
        op.scalar("kv_num_heads").set(ABSENT if split else shared)
        for value, number, length, each in [*layouts, (op.y, heads, queries, width)]:
            if split:
                value.has(q.dim(0), number, length, each)
            else:
                value.dim(1).set(length)
                op.post(equal_products, op, [number, each], [value.dim(2)])
        for mask in op.given(3):
            check(mask.dtype.get() in (q.dtype.get(), DataType.BOOL))
            mask.rank.within(range(2, 5))
            op.post(fits_into, op, mask, [q.dim(0), heads, queries, keys])
            mask.dim(-2).set(queries)
            mask.dim(-1).set(keys)
