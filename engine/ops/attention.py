"""Attention, by a softmax or linear."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from onnx_ir import DataType

from rewrite.engine.fuzz.solver import check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import Size
from rewrite.engine.ops.call import PRODUCT, Call, Partial, Undecided, count
from rewrite.engine.ops.drawing import (
    ABSENT,
    FEW,
    FLAG,
    MODEST,
    POSITIVE,
    affordable,
    equal_products,
    fits_into,
    sum_to,
)
from rewrite.engine.ops.normalisations import log_softmax
from rewrite.engine.ops.others import Inferred
from rewrite.engine.ops.upgrade import Upgrade

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode
    from rewrite.engine.fuzz.sketch import Value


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


def separate(x: Array, heads: Any) -> Array:
    """As [batch, head, position, element], if its heads lie side by side."""
    return x if x.ndim == 4 else np.stack(np.split(x, heads, 2), 1)


def joined(x: Array) -> Array:
    return np.concatenate(list(x.swapaxes(0, 1)), 2)


def attended(
    q: Array, k: Array, v: Array, scale: float, cap: float, bias: Any, seen: Any = True
) -> Any:
    """A scale of 0 is the usual one. A query that sees no key gives zeros."""
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    scores = cap * np.tanh(scores / cap) if cap else scores
    weights = np.exp(
        log_softmax(np.where(seen, scores + (0 if bias is None else bias), -np.inf), 3)
    )
    return np.where(np.broadcast_to(seen, scores.shape).any(3, keepdims=True), weights, 0) @ v


class Attention(Call, ops="Attention"):
    passes = 2 * PRODUCT
    upgrades = {25: _hide_lowest}
    choices = {"is_causal": {0: 3.0, 1: 1.0}}
    output_counts = (1, 1, 1, 1, 3, 3, 4)
    left_out = ((3,), (4, 5))

    def heads(self, index: int) -> Heads:
        """The queries, keys or values, whether or not their heads lie side by side."""
        shape = self.dims(index)
        self.require(len(shape) == self.rank() and len(shape) in (3, 4))
        count = self["kv_num_heads" if index else "q_num_heads"]
        if len(shape) == 4:
            self.equal(shape[1], count or shape[1])
            return Heads(*shape)
        self.require(count is not None and count > 0)
        self.equal(shape[2] % count, 0)
        return Heads(shape[0], count, shape[1], shape[2] // count)

    def hiding(self) -> float:
        """A float mask hides a key at or below this. A query that sees no key gives zeros."""
        return -math.inf if self.opset >= 25 else self.lowest()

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
            if self["is_causal"]:
                self.equal(k.length, q.length)  # else the opsets disagree
        with suppress(Undecided):
            for mask in self.given(3):
                self.require(len(mask) >= 2)
                self.matches(mask[-2:], [q.length, keys])
                self.fits(mask[:-2], q[:2])
                if len(mask) == 4 and isinstance(mask[0], int):  # some opsets stretch a batch of 1
                    q = q._replace(batch=self.sizing.stretched(q.batch, mask[0]))
        y = q._replace(width=v.width) if self.rank() == 4 else [*q[::2], q.heads * v.width]
        return [y, k._replace(length=keys), v._replace(length=keys), q._replace(width=keys)]

    def operations(self, results: int) -> int:
        return 2 * count(self.dims(1)[-2:-1]) * (count(self.dims()) + results)

    def values(self, q: Array, k: Array, v: Array, mask: Array | None = None, *cache: Array) -> Any:
        windowed = max(self["left_window_size"], self["right_window_size"]) >= 0
        if cache[2:] or windowed or self.outputs > (3 if cache else 1):
            raise NotImplementedError
        q, k, v = (separate(x, self.heads(at).heads) for at, x in enumerate((q, k, v)))
        past = cache[0].shape[2] if cache else 0
        if cache:
            k, v = np.concatenate([cache[0], k], 2), np.concatenate([cache[1], v], 2)
        seen: Any = np.tri(q.shape[2], k.shape[2], past, bool) | (not self["is_causal"])
        if mask is not None:
            seen = seen & (mask if mask.dtype == bool else ~(mask <= self.hiding()))
        bias = None if mask is None or mask.dtype == bool else mask
        y = attended(q, k, v, self["scale"], self["softcap"], bias, seen)
        return [y if self.rank() == 4 else joined(y), k, v][: self.outputs]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        q, k, v = op.x, op.required(1), op.required(2)
        cached = op.given(4, 5)
        check(len(cached) != 1 and not (cached and (op.input(6) or len(op.outputs) < 3)))
        for value in (k, v, *cached, *op.outputs):
            value.dtype.set(q.dtype)
        for mask in op.given(3):
            op.post(_mask_type, mask, q)
        for value in (k, v, op.y):
            value.rank.set(q.rank)
            value.dim(0).set(q.dim(0))

        sizes = (op.number(name, (1, 2, 3)) for name in ("H", "G", "S", "T", "E", "V"))
        heads, shared, queries, keys, depth, width = sizes
        op.post(equal_products, op, [shared, op.number("H / G", (1, 2, 3))], [heads])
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
        seen = op.number("seen", ()) if cached else keys
        if cached:
            if op.get("is_causal"):
                keys.set(queries)
            op.post(sum_to, op, seen, [op.number("past", FEW | {0: 1.0}), keys])
        for value, each in zip(cached, (depth, width), strict=False):
            value.has(q.dim(0), shared, op.number("past", FEW), each)
        others = [(shared, seen, depth), (shared, seen, width), (heads, queries, seen)]
        for value, layout in zip(op.outputs[1:], others, strict=False):
            value.has(q.dim(0), *layout)
        affordable(op, q.dim(0), heads, queries, seen)
        op.offer("qk_matmul_output_mode", range(4) if op.outputs[3:] else [0])
        op.offer("softmax_precision", {ABSENT: 6.0, int(DataType.FLOAT): 1.0})
        for side in ("left", "right"):
            op.offer(f"{side}_window_size", {-1: 6.0, 0: 0.5, 1: 1.0})
        for lengths in op.given(6):
            lengths.has(q.dim(0))
            op.keep_within(lengths, 1, keys.get())
        for mask in op.given(3):
            mask.rank.within(range(2, 5))
            op.post(fits_into, op, mask, [q.dim(0), heads, queries, seen])
            mask.dim(-2).set(queries)
            mask.dim(-1).set(seen)


def _mask_type(mask: Value, q: Value) -> None:
    mask.dtype.within((q.dtype.get(), DataType.BOOL))


class LinearAttention(Inferred, ops="LinearAttention"):
    passes = PRODUCT
    output_counts = (2,)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        op.outputs[-1].dtype.set(op.x.dtype)
        rules = ("linear", "gated", "delta", "gated_delta")
        op.scalar("update_rule").set(rules[bool(op.input(4)) + 2 * bool(op.input(5))])
        op.offer("chunk_size", (64, 2))
        heads, shared = (op.offer(f"{each}_num_heads", (1, 2)) for each in ("q", "kv"))
        check(ABSENT not in (heads, shared) and shared > 0 and heads % shared == 0)
        lead = op.x.dim(0).within(POSITIVE), op.x.dim(1).within(MODEST)
        depth, width = (op.number(name, FEW).get() for name in "EV")
        decays = shared * (depth if op.decide("by key", FLAG) else 1)
        last = {0: heads * depth, 1: shared * depth, 2: shared * width, 4: decays, 5: shared}
        for at, size in last.items():
            for value in op.given(at):
                value.has(*lead, size)
        for gate, ends in ((4, (-2.0, 0.0)), (5, (0.0, 1.0))):
            for value in op.given(gate):
                op.keep_within(value, *ends)
        op.y.has(*lead, heads * width)
        for state in (*op.given(3), op.outputs[-1]):
            state.has(lead[0], shared, depth, width)
