"""Weights that are stored in fewer bits than the instruction takes, and widened as they are read.

With few rows, a product takes as long as its weights take to come from memory. So 8-bit weights
stay bytes, floats that lose nothing in 16 bits are kept so, and quantized blocks stay codes.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from rewrite.backend.body import Array, Blocks
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.types import F32, I32, U32, type_of
from rewrite.backend.codegen.values import Value
from rewrite.backend.contraction.form import Contraction
from rewrite.backend.sizes import is_fixed, round_up
from rewrite.backend.target import Target
from rewrite.backend.tensorize.unify import Match

MANY_ROWS = 64  # from here on, plain weights are no burden
LEAST_BYTES = 64 << 10  # of plain weights; fewer stay in the cache
HALF = 16  # bits of a word of codes that are masked in place; the rest are shifted down first


def padded_to(array: Array, axis: int, multiple: int) -> Array:
    widths = [(0, 0)] * array.ndim
    widths[axis] = 0, -array.shape[axis] % multiple
    return np.pad(array, widths) if widths[axis][1] else array


@dataclass(frozen=True)
class Narrow:
    """A block's weights lie as [group][scales, zeros, then each word][vector].

    A word is what one load gives: the weights of one step or, in each lane, of several.
    """

    kind: Literal["bfloat16", "float16", "int8", "codes"]
    bits: int = 16
    group: int = 0  # steps that share a scale; 0 without scales
    zero: float | None = 0  # of the codes; None if each group has its own

    @property
    def word_steps(self) -> int:
        return 32 // self.bits if self.kind in ("bfloat16", "codes") else 1

    @property
    def header_rows(self) -> int:
        return 0 if not self.group else 1 + (self.zero is None)

    def word_bytes(self, match: Match) -> int:
        return match.lanes * match.depth * self.word_steps * self.bits // 8

    def padded(self, steps: int) -> int:
        return int(round_up(steps, self.group or self.word_steps))

    def size(self, steps: int, match: Match) -> int:
        """The bytes of one vector of channels."""
        steps = self.padded(steps)
        headers = self.header_rows * steps // (self.group or 1)
        return (headers + steps // self.word_steps) * self.word_bytes(match)

    def factor(self, step: int) -> float:
        """What `unpack` leaves to be multiplied in, at this step of a word."""
        return 2.0 ** -(step * self.bits % HALF) if self.group else 1.0

    def packed(self, weights: Array) -> Array:
        """From [block][step][channel]."""
        if self.kind != "bfloat16":
            return weights.astype(self.kind)
        halves = padded_to(weights, 1, 2).view(np.uint32)
        joined: Array = halves[:, 0::2] >> 16 | halves[:, 1::2]
        return joined

    def packed_codes(self, blocks: Blocks, width: int) -> Array:
        codes = padded_to(padded_to(blocks.codes(), 0, self.group), 1, width)
        words = np.zeros((len(codes) // self.word_steps, codes.shape[1]), np.uint32)
        for step in range(self.word_steps):
            words |= codes[step :: self.word_steps].astype(np.uint32) << step * self.bits
        grids = (blocks.scales, blocks.zeros)[: self.header_rows]
        rows = [padded_to(each.astype(np.float32), 1, width)[:, None] for each in grids]
        parts = [
            *(row.view(np.uint32) for row in rows),
            words.reshape(len(rows[0]), -1, codes.shape[1]),
        ]
        groups = np.concatenate(parts, axis=1)
        return np.ascontiguousarray(
            groups.reshape(-1, codes.shape[1] // width, width).swapaxes(0, 1)
        )

    def unpack(self, b: Builder, match: Match, word: Value) -> list[Value]:
        """One vector for each step of a word; see `factor`."""
        if self.word_steps == 1:
            narrow = type_of(self.kind).x(match.lanes * match.depth)
            return [b.convert(b.load(narrow, word), match.weights.target)]
        bits = b.load(U32.x(match.lanes), word)
        if self.kind == "bfloat16":
            return [b.bitcast(half, F32) for half in (bits << 16, bits & 0xFFFF0000)]
        masks = [(1 << self.bits) - 1 << shift for shift in range(0, HALF, self.bits)]
        return [
            b.convert(b.convert(half & mask, I32), F32)
            for half in (bits, bits >> HALF)
            for mask in masks
        ]

    def grids(
        self, b: Builder, match: Match, pitch: int, group: Value, n: int
    ) -> tuple[Value, Value]:
        """The scales and the zeros of vector `n`."""
        vector = F32.x(match.lanes)
        scale, zero = (
            b.load(vector, group, (row * pitch + n) * match.lanes)
            for row in (0, self.header_rows - 1)
        )
        return scale, zero if self.zero is None else b.const(vector, self.zero)

    def widen(
        self, b: Builder, match: Match, pitch: int, steps: int, stored: Value, plain: Value
    ) -> None:
        """Write a block's weights as the instruction takes them."""
        steps, size = self.padded(steps), self.word_bytes(match)
        words = (self.group or steps) // self.word_steps
        with b.loop(0, steps // (self.group or steps)) as group:
            first = b.offset(stored, group.index * (self.header_rows + words) * pitch * size)
            grids = [
                self.grids(b, match, pitch, first, n) for n in range(pitch if self.group else 0)
            ]
            with b.loop(0, words) as word:
                source = b.offset(first, (self.header_rows + word.index) * pitch * size)
                at = (group.index * words + word.index) * self.word_steps * pitch
                for n in range(pitch):
                    for step, vector in enumerate(
                        self.unpack(b, match, b.offset(source, n * size))
                    ):
                        if grids:
                            vector = b.fma(vector, self.factor(step), -grids[n][1]) * grids[n][0]
                        b.store(vector, plain, (at + step * pitch + n) * vector.type.lanes)


def is_plain_product(found: Contraction, match: Match) -> bool:
    """Of rows by one constant matrix."""
    alone = found.constant_weights and found.weights.rank == 2 and not found.batches
    return alone and found.name == "matmul" and match.spread == 1 and not match.row_sums


def narrow_form(found: Contraction, match: Match, target: Target) -> Narrow | None:
    weights, rows = found.weights, found.form.columns.out
    floats = match.weights.target == F32 and match.depth == 1
    if not is_plain_product(found, match):
        return None
    if blocks := weights.blocks:
        zero = float(blocks.zeros.flat[0]) if blocks.zeros.size == 1 else None
        fits = floats and blocks.rows * blocks.bits % 32 == 0
        return Narrow("codes", blocks.bits, blocks.rows, zero) if fits else None
    assert weights.constant is not None
    small = weights.constant.size * match.weights.target.itemsize < LEAST_BYTES
    if small or (is_fixed(rows) and rows >= MANY_ROWS):
        return None
    if match.weights.kind == "widen" and (zero := found.nest().weight_zero) is not None:
        low, high = found.nest().weight_range()
        return Narrow("int8", 8) if low - zero >= -128 and high - zero < 128 else None
    return _sixteen_bits(weights.constant, target) if floats else None


def _sixteen_bits(weights: Array, target: Target) -> Narrow | None:
    flat = weights.ravel("K")
    parts = [flat[:1024], flat]  # most weights show at once that they need all their bits
    if all(not np.bitwise_or.reduce(part.view(np.uint32)) & 0xFFFF for part in parts):
        return Narrow("bfloat16")
    with np.errstate(over="ignore"):
        halves = target.has_halves and all(
            (part.astype(np.float16) == part).all() for part in parts
        )
    return Narrow("float16") if halves else None
