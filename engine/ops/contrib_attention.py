"""The kinds of attention that ONNX Runtime's optimiser and its model builder write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx_ir import DataType

from rewrite.engine.fuzz.solver import check
from rewrite.engine.graph.constants import Array
from rewrite.engine.graph.symbols import Size, maximum, product
from rewrite.engine.ops.attention import Heads, attended, joined, separate
from rewrite.engine.ops.call import PRODUCT, Partial, count
from rewrite.engine.ops.contrib import Contrib, own
from rewrite.engine.ops.drawing import ABSENT, FLAG, elements_below
from rewrite.engine.ops.rotary import rotated

if TYPE_CHECKING:
    from rewrite.engine.fuzz.node import DrawnNode
    from rewrite.engine.fuzz.sketch import Value

_FEW = (1, 2, 3)


class _OwnAttention(Contrib):
    passes = 2 * PRODUCT

    def split(self, shape: Sequence[Size], heads: int) -> Heads:
        self.require(len(shape) == 3 and heads and heads > 0)
        self.equal(shape[2] % heads, 0)
        for size in shape:
            self.at_least(size, 1)
        return Heads(shape[0], heads, shape[1], shape[2] // heads)

    def lacks(self, *indices: int) -> None:
        self.require(not any(map(self.has, indices)), "it has an input that is not modelled")

    def check_bias(self, index: int, q: Heads, keys: Size) -> None:
        """What is added to the scores."""
        for shape in self.given(index):
            self.matches(shape[2:], [q.length, keys])
            self.fits(shape[:2], q[:2])

    def operations(self, results: int) -> int:
        cache = self.shapes() or ()
        return 4 * results * count(cache[1][-2:-1])


def _draw_bias(op: DrawnNode, bias: Value, q: Any, keys: int) -> None:
    batch, heads = (op.decide(f"bias {axis}", (1, q[axis])) for axis in (0, 1))
    bias.has(batch, heads, q.length, keys)


class GroupQueryAttention(_OwnAttention, ops=own("GroupQueryAttention")):
    """Each text of the batch has a length of its own, and its part of the cache is padded.

    A first prompt, whose length is the total, starts the cache again.
    """

    steering = (6,)
    listed = (5, 9)
    defaults = {"do_rotary": 0, "rotary_interleaved": 0, "scale": 0.0, "softcap": 0.0}
    choices = {"rotary_interleaved": FLAG, "local_window_size": {-1: 3.0, 1: 1.0, 2: 2.0, 0: 0.3}}
    input_counts = (7, 9, 10, 11)
    output_counts = (3,)
    left_out = ((1, 2), (3, 4), (7, 8, 9))

    def heads(self) -> tuple[Heads, Heads]:
        """The queries, and the new keys or values."""
        heads, shared = self["num_heads"] or 0, self["kv_num_heads"] or 0
        self.require(0 < shared <= heads and heads % shared == 0)
        x = self.split(self.dims(), heads + 2 * shared * (not self.has(1)))
        return x._replace(heads=heads), x._replace(heads=shared)

    def shapes(self) -> list[Partial]:
        self.lacks(*range(11, len(self.inputs)))
        self.require(self["causal"] in (1, None) and (self["smooth_softmax"] or 0) <= 0)
        self.require(not (self["sliding_window_cache"] or self["qk_output"]) and self.outputs == 3)
        self.require({self["k_quant_type"], self["v_quant_type"]} <= {"NONE", None})
        self.require(not self["kv_cache_bit_width"] and self["do_rotary"] in FLAG)
        self.require(min(self["scale"], self["softcap"]) >= 0)
        self.require(self.has(1) == self.has(2) and self.has(3) == self.has(4))
        self.require(self.has(7) == self.has(8) == bool(self["do_rotary"]) >= self.has(9))
        q, k = self.heads()
        self.equal(q.width % (16 if self.has(7) else 8), 0)
        for shape in self.given(1, 2):
            self.matches(shape, [k.batch, k.length, k.heads * k.width])
        past: Size = 0
        for at in filter(self.has, (3, 4)):
            self.require(self.rank(at) == 4 and self.fact(at).type == self.fact(0).type)
            self.matches(self.dims(at), k._replace(length=(past := self.dims(3)[2])))
        self.matches(self.dims(5)[:1], [q.batch])
        self.equal(product(self.dims(5)), q.batch)
        self.single(6)
        for shape in self.given(7, 8):
            self.require(len(shape) == 2)
            self.equal(self.matches(shape, self.dims(7))[1] % 8, 0)
            self.at_least(q.width, 2 * shape[1])
        for shape in self.given(9):
            self.matches(shape, [q.batch, q.length])
        (total,) = self.partial(6)
        if total is not None:
            self.at_least(total, q.length)
            self.at_least(past + q.length, total)
        if self.has(10):
            self.check_bias(10, q, self.dims(10)[-1] if total is None else total)
        cache = [k.batch, k.heads, None if total is None else maximum(total, past), k.width]
        return [[q.batch, q.length, q.heads * q.width], cache, cache]

    def values(self, x: Array, *others: Any) -> Any:
        given: list[Any] = [*others, *[None] * 4]
        k, v, past_k, past_v, last, total, cos, sin, places, bias = given[:10]
        heads, shared, length = self["num_heads"], self["kv_num_heads"], x.shape[1]
        every = separate(x if k is None else np.concatenate([x, k, v], 2), heads + 2 * shared)
        q, k, v = np.split(every, [heads, heads + shared], 1)
        last, is_first = last.reshape(-1, 1), total.item() == length
        at = np.arange(length) + (0 * last if is_first else last + 1 - length)
        if cos is not None:
            places = at if places is None else places[0, 0] + at if is_first else places
            q, k = (
                rotated(z, cos[places], sin[places], self["rotary_interleaved"]) for z in (q, k)
            )
        room = max(total.item(), 0 if past_k is None else past_k.shape[2])
        cache = np.zeros((2, len(x), shared, room, k.shape[3]), x.dtype)
        for text, start in enumerate(at[:, 0]):
            if start:
                cache[:, text, :, :start] = past_k[text, :, :start], past_v[text, :, :start]
            cache[:, text][:, :, at[text]] = k[text], v[text]
        keys, at, window = np.arange(room), at[:, None, :, None], self["local_window_size"]
        newest = np.minimum(at, last[:, None, None])
        # A first prompt's padding has a window of its own in one of ONNX Runtime's two kernels.
        end = newest if self["softcap"] or self.fact(0).type == DataType.FLOAT16 else at
        seen = (keys <= newest) & ((keys > end - window) | (window < 0))
        if bias is not None:
            bias = np.pad(bias, [(0, 0)] * 3 + [(0, room - bias.shape[3])])
            seen = seen & ~(bias <= self.lowest())
        y = attended(q, cache[0], cache[1], self["scale"], self["softcap"], bias, seen)
        return [joined(y), *cache]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        check(all(len(op.given(*pair)) != 1 for pair in ((1, 2), (3, 4), (7, 8))))
        shared = op.decide("shared", (1, 2))
        heads, width = shared * op.decide("group", (1, 2)), op.decide("width", {16: 2.0, 32: 1.0})
        length = op.decide("length", {1: 2.0, 2: 1.0, 3: 1.0})
        past = op.decide("past", (0, 1, 2, 4)) if op.input(3) else 0
        total = op.decide("total", {past + length: 3.0} | dict.fromkeys(range(length, past), 1.0))
        batch = op.decide("batch", (1, 2)) if length in (1, total) else 1
        op.scalar("num_heads").set(heads)
        op.scalar("kv_num_heads").set(shared)
        op.scalar("do_rotary").set(1 if op.input(7) else ABSENT)
        op.x.has(batch, length, (heads + 2 * shared * (not op.input(1))) * width)
        op.y.has(batch, length, heads * width)
        for value in op.given(1, 2):
            value.has(batch, length, shared * width)
        for cache, rows in ((op.given(3, 4), past), (op.outputs[1:], max(past, total))):
            for value in cache:
                value.dtype.set(op.x.dtype)
                value.has(batch, shared, rows, width)
        op.required(5).has(batch)
        for item in op.required(5).items():
            op.pick(item.within(legal := range(0 if total == length else length - 1, total)), legal)
        op.required(6).has(*[1] * op.decide("vector", FLAG))
        op.required(6).item(0).set(total)
        for table in op.given(7, 8):
            table.has(total + 2, op.decide("pairs", (8, width // 2)))
        for places in op.given(9):
            places.has(batch, length)
            elements_below(op, places, 3)
        for bias in op.given(10):
            _draw_bias(op, bias, Heads(batch, heads, length, width), total)


class _Padded(_OwnAttention):
    """Padding is not hidden: `mask_filter_value` is added to its scores."""

    defaults = {"scale": 0.0, "mask_filter_value": -10000.0}
    choices = {"unidirectional": FLAG}

    def check_masks(self, mask: int, q: Heads, new: Size, keys: Size) -> None:
        self.require(self["scale"] >= 0)
        if self["unidirectional"]:
            self.equal(new, q.length)  # else ONNX Runtime's mask is not a triangle
        forms = {1: [q.batch], 2: [q.batch, keys], 3: [q.batch, q.length, keys]}
        for shape in self.given(mask):
            self.require(len(shape) in forms)
            self.matches(shape, forms[len(shape)])
        self.check_bias(5, q, keys)

    def attended(self, q: Array, k: Array, v: Array, mask: Any, bias: Any) -> Array:
        length, keys = q.shape[2], k.shape[2]
        added = np.zeros((length, keys))
        if mask is not None:
            kept = np.arange(keys) < mask[:, None] if mask.ndim == 1 else mask > 0
            added = np.where(kept.reshape(len(q), 1, -1, keys), added, self["mask_filter_value"])
        if self["unidirectional"]:
            lowest = np.finfo(np.float32).min
            added = np.where(np.tri(length, keys, keys - length, bool), added, lowest)
        # A row that is all padding shows how scores round beside the filler, except in doubles.
        if self.fact(0).type != DataType.DOUBLE and not (added == 0).any(-1).all():
            raise NotImplementedError
        return joined(attended(q, k, v, self["scale"], 0, added + (0 if bias is None else bias)))

    @classmethod
    def draw_heads(cls, op: DrawnNode) -> Heads:
        q = Heads(*(op.decide(name, _FEW) for name in Heads._fields))
        op.scalar("num_heads").set(q.heads)
        return q

    @classmethod
    def draw_masks(cls, op: DrawnNode, index: int, q: Any, keys: int) -> None:
        for mask in op.given(index):
            rank = op.pick(mask.rank.within(_FEW), _FEW)
            mask.has(*[[q.batch], [q.batch, keys], [q.batch, q.length, keys]][rank - 1])
            if op.input(5):  # with no key kept, the result shows only in what order sums round
                for item in mask.items()[:: 1 if rank == 1 else keys]:
                    item.within(range(1, keys + 1))
            elements_below(op, mask, keys + 1 if rank == 1 else 2)
        for bias in op.given(5):
            _draw_bias(op, bias, q, keys)


class MultiHeadAttention(_Padded, ops=own("MultiHeadAttention")):
    """Keys and values whose heads lie apart have been projected before, and take no bias."""

    listed = (4,)
    roles = {3: "addend"}
    input_counts = (3, 5, 6, 8)
    output_counts = (1, 3)
    left_out = ((3,), (4,), (5,), (6, 7))

    def shapes(self) -> list[Partial]:
        self.lacks(8, 9)
        self.require(self.has(1) and self.has(2) and self.has(6) == self.has(7))
        self.require(self.outputs == 3 or (self.outputs == 1 and not self.has(6)))
        q = self.split(self.dims(), self["num_heads"])
        if self.rank(1) == self.rank(2) == 4:
            self.require(self.outputs == 1)
            k, v = Heads(*self.dims(1)), Heads(*self.dims(2))
            self.at_least(k.length, 1)
        else:
            k, v = (self.split(self.dims(at), self["num_heads"]) for at in (1, 2))
        self.matches(k, q._replace(length=v.length))
        self.matches(v[:2], q[:2])
        for shape in self.given(3):
            self.matches(shape, [q.heads * (2 * q.width + v.width)])
        keys = k.length
        if self.has(6):
            self.require(self.rank(6) == 4)
            keys += (past := self.dims(6)[2])
            self.matches(self.dims(6), k._replace(length=past))
            self.matches(self.dims(7), v._replace(length=past))
        self.check_masks(4, q, k.length, keys)
        y = [q.batch, q.length, q.heads * v.width]
        return [y, k._replace(length=keys), v._replace(length=keys)]

    def values(self, q: Array, k: Array, v: Array, *others: Any) -> Any:
        shift, mask, bias, past_k, past_v = [*others, *[None] * 5][:5]
        shifts = [0] * 3 if shift is None else np.split(shift, [q.shape[2], 2 * q.shape[2]])
        q, k, v = (
            x if x.ndim == 4 else separate(x + each, self["num_heads"])
            for x, each in zip((q, k, v), shifts, strict=True)
        )
        if past_k is not None:
            k, v = np.concatenate([past_k, k], 2), np.concatenate([past_v, v], 2)
        return [self.attended(q, k, v, mask, bias), k, v][: self.outputs]

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        check(len(op.given(6, 7)) != 1 and len(op.outputs) in ((3,) if op.input(6) else (1, 3)))
        q: Any = cls.draw_heads(op)
        own = op.get("unidirectional") and op.decide("own keys", {True: 3.0, False: 1.0})
        new = q.length if own else op.decide("keys", _FEW)
        past = op.decide("past", (0, 1, 3)) if op.input(6) else 0
        apart = len(op.outputs) == 1 and op.decide("apart", {False: 3.0, True: 1.0})
        widths = q.width, q.width if op.input(6) else op.decide("values", (q.width, 4))
        op.x.has(q.batch, q.length, q.heads * q.width)
        op.y.has(q.batch, q.length, q.heads * widths[1])
        for at, width in enumerate(widths):
            shape = (q.heads, new, width) if apart else (new, q.heads * width)
            op.required(1 + at).has(q.batch, *shape)
            for cache in op.given(6 + at):
                cache.has(q.batch, q.heads, past, width)
            for cache in op.outputs[1 + at : 2 + at]:
                cache.has(q.batch, q.heads, past + new, width)
        for shift in op.given(3):
            shift.has(q.heads * (2 * q.width + widths[1]))
        cls.draw_masks(op, 4, q, past + new)


class ProjectingAttention(_Padded, ops=own("Attention")):
    """It makes the queries, keys and values itself. Its cache holds both of the latter."""

    defaults = _Padded.defaults | {"do_rotary": 0, "past_present_share_buffer": 0}
    listed = (3,)
    roles = {2: "addend"}
    input_counts = (3, 4, 5, 6)
    output_counts = (1, 2)
    left_out = ((3,), (4,), (5,))

    def widths(self) -> Sequence[Size]:
        return self["qkv_hidden_sizes"] or [self.dims(1)[1] // 3] * 3

    def shapes(self) -> list[Partial]:
        self.lacks(6)
        self.require(not (self["do_rotary"] or self["past_present_share_buffer"]) and self.has(2))
        self.require(self.rank() == 3 and self.rank(1) == 2 and len(self.widths()) == 3)
        self.matches(self.dims(1), [self.dims()[2], sum(self.widths())])
        self.matches(self.dims(2), self.dims(1)[1:])
        q, k, v = (self.split([*self.dims()[:2], n], self["num_heads"]) for n in self.widths())
        keys = self.matches(k, q)[2]
        self.require(self.outputs == 2 or (self.outputs == 1 and not self.has(4)))
        if self.outputs == 2:
            self.equal(k.width, v.width)
        for shape in self.given(4):
            self.require(len(shape) == 5)
            keys += self.matches(shape, [2, *k._replace(length=shape[3])])[3]
        self.check_masks(3, q, q.length, keys)
        return [[q.batch, q.length, q.heads * v.width], [2, *k._replace(length=keys)]]

    def operations(self, results: int) -> int:
        return super().operations(results) + 2 * count(self.dims()) * count(self.dims(2))

    def values(self, x: Array, weights: Array, shift: Array, *others: Any) -> Any:
        mask, past, bias = [*others, *[None] * 3][:3]
        widths: Any = self.widths()
        parts = np.split(x @ weights + shift, np.cumsum(widths[:2]), 2)
        q, k, v = (separate(part, self["num_heads"]) for part in parts)
        if past is not None:
            k, v = np.concatenate([past, [k, v]], 3)
        y = self.attended(q, k, v, mask, bias)
        return [y, np.stack([k, v])] if self.outputs == 2 else y

    @classmethod
    def draw(cls, op: DrawnNode) -> None:
        check(len(op.outputs) == 2 or not op.input(4))
        q: Any = cls.draw_heads(op)
        past = op.decide("past", (0, 1, 3)) if op.input(4) else 0
        uneven = len(op.outputs) == 1 and op.varies("qkv_hidden_sizes") and op.decide("own", FLAG)
        widths = [q.heads * n for n in (q.width, q.width, 4 if uneven else q.width)]
        if uneven:
            op.ints("qkv_hidden_sizes").set(widths)
        else:
            op.ints("qkv_hidden_sizes").length.set(ABSENT)
        op.x.dtype.set(DataType.FLOAT)
        op.x.has(q.batch, q.length, op.required(1).dim(0))
        op.required(1).has(op.x.dim(2), sum(widths))
        op.required(2).has(sum(widths))
        op.y.has(q.batch, q.length, widths[2])
        for caches, keys in ((op.given(4), past), (op.outputs[1:], past + q.length)):
            for cache in caches:
                cache.has(2, q.batch, q.heads, keys, q.width)
        cls.draw_masks(op, 3, q, past + q.length)
