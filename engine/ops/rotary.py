"""Rotary embedding: pairs of a head's elements turn by angles that depend on their position."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import Size, product
from rewrite.engine.ops.attention import Heads, joined, separate
from rewrite.engine.ops.call import Call, Partial
from rewrite.engine.ops.contrib import Contrib, own
from rewrite.engine.ops.drawing import ABSENT, FLAG, elements_below

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode


def rotated(x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    """`x` is [batch, head, position, element], and the angles are [batch, position, pair]."""
    pairs, y = cos.shape[-1], x.copy()
    first, second = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2))
        if interleaved
        else (slice(pairs), slice(pairs, 2 * pairs))
    )
    a, b, cos, sin = x[..., first], x[..., second], cos[:, None], sin[:, None]
    y[..., first], y[..., second] = a * cos - b * sin, a * sin + b * cos
    return y


class _Rotary(Call):
    choices = {"interleaved": FLAG}

    def heads(self, count: Size, pairs: Size) -> Heads:
        """Of the data, which has `count` of them if they lie side by side."""
        shape = self.dims()
        self.require(len(shape) == 4 or (len(shape) == 3 and count != 0))
        if len(shape) == 3:
            self.at_least(count, 1)
            self.equal(shape[2] % count, 0)
            shape = shape[0], count, shape[1], shape[2] // count
        self.equal(2 * pairs, self["rotary_embedding_dim"] or shape[3])
        self.at_least(shape[3], 2 * pairs)
        self.at_least(pairs, 1)
        return Heads(*shape)

    def turned(self, x: Array, count: Size, cos: Array, sin: Array) -> Array:
        y = rotated(separate(x, count), cos, sin, self["interleaved"])
        return y if x.ndim == 4 else joined(y)

    @classmethod
    def draw_data(cls, op: DrawnNode, counted: bool) -> tuple[Any, Any, int]:
        """The batch, the length and the number of pairs."""
        heads, pairs = op.decide("heads", (1, 2, 3)), op.decide("pairs", (1, 2, 3, 8))
        partial = op.varies("rotary_embedding_dim") and counted and op.decide("partial", FLAG)
        width = 2 * pairs + (op.decide("rest", (0, 2, 4)) if partial else 0)
        op.scalar("rotary_embedding_dim").set(2 * pairs if partial else 0)
        split = op.pick(op.x.rank.within((3, 4)), (3, 4)) == 4
        op.scalar("num_heads").set(heads if counted else ABSENT)
        batch, length = op.x.dim(0), op.x.dim(2 if split else 1)
        op.x.has(*((batch, heads, length, width) if split else (batch, length, heads * width)))
        op.y.like(op.x)
        return batch, length, pairs


class RotaryEmbedding(_Rotary, ops="RotaryEmbedding"):
    listed = (3,)

    def shapes(self) -> list[Partial]:
        self.require(self.rank(1) == (2 if self.has(3) else 3))
        x = self.heads(self["num_heads"] or 0, self.matches(self.dims(2), self.dims(1))[-1])
        self.matches(self.dims(3) if self.has(3) else self.dims(1)[:2], [x.batch, x.length])
        return [self.dims()]

    def values(self, x: Array, cos: Array, sin: Array, places: Array | None = None) -> Any:
        angles = (each if places is None else each[places] for each in (cos, sin))
        return self.turned(x, self["num_heads"], *angles)

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        batch, length, pairs = cls.draw_data(op, counted=True)
        rows = op.decide("rows", (4, 9))
        for table in op.given(1, 2):
            table.has(*([rows] if op.input(3) else [batch, length]), pairs)
        for places in op.given(3):
            places.has(batch, length)
            elements_below(op, places, rows)


class OwnRotaryEmbedding(_Rotary, Contrib, ops=own("RotaryEmbedding")):
    """Its positions come before the angles, and may be only the first of a run."""

    listed = (1,)
    defaults = dict.fromkeys(
        ("interleaved", "is_packed_batching", "num_heads", "rotary_embedding_dim"), 0
    ) | {"scale": 1.0}

    def count(self) -> Size:
        return self["num_heads"] or self.dims()[-1] // (2 * self.dims(2)[1])

    def shapes(self) -> list[Partial]:
        self.require(not self["is_packed_batching"] and self["scale"] == 1)
        self.require(self.rank(2) == 2 and (self["num_heads"] or not self["rotary_embedding_dim"]))
        rows, pairs = self.matches(self.dims(3), self.dims(2))
        self.require(self.rank() and isinstance(pairs, int) and pairs)
        x = self.heads(self.count(), pairs)
        self.at_least(rows, x.length)
        if self.rank(1) == 2:
            self.matches(self.dims(1), [x.batch, x.length])
        else:
            self.require(self.rank(1) < 2)
            self.equal(product(self.dims(1)), 1)
        return [self.dims()]

    def values(self, x: Array, places: Array, cos: Array, sin: Array) -> Any:
        if places.ndim < 2:
            places = places + np.arange(x.shape[-2])[None]
        return self.turned(x, self.count(), cos[places], sin[places])

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        counted = op.varies("num_heads") and op.decide("counted", FLAG)
        batch, length, pairs = cls.draw_data(op, counted)
        places, spare = op.required(1), op.decide("spare rows", (0, 3))
        for table in op.given(2, 3):
            table.has(length.get() + spare, pairs)
        listed = op.decide("every position", {True: 2.0, False: 1.0})
        places.has(*((batch, length) if listed else (1,)))
        elements_below(op, places, spare + (length.get() if listed else 1))
