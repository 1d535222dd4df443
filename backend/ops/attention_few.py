"""Attention of a few queries over a long past, whose keys and values are read once, in place."""

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rewrite.backend.codegen import functions
from rewrite.backend.codegen.addressing import resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Row, Spot
from rewrite.backend.codegen.program import Program
from rewrite.backend.codegen.row_products import Reader, add_lines, dot_lines
from rewrite.backend.codegen.types import F32
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.ops.attention_blocks import Attention
from rewrite.backend.ops.loops import padded, values_at
from rewrite.backend.sizes import greatest, least, round_up

FEW_QUERIES = 4
_KEYS = 64  # whose values stay in the first-level cache from one query to the next


@dataclass(frozen=True)
class FewQueries(Attention):
    """A unit is one head of keys, with a row for each query of each head that shares it."""

    def emit(self, b: Builder, frame: Frame) -> None:
        with self.share.each(b, frame, [0, self.heads // self.group]) as (batch, shared):
            unit = _Unit(self, b, frame, batch, shared)
            unit.score()
            with unit.rows() as row:
                unit.exponentiate(*row)
            unit.weigh()

    def __str__(self) -> str:
        return (
            "for each head of keys, in parallel:\n  for each key and query: score\n"
            "  for each query: mask, softmax\n"
            f"  for each key and query: weighted values\n  {self.tail}"
        )


class _Unit:
    """In scratch memory a row has its query, its sums, 1 / its total, and its scores."""

    def __init__(self, r: Attention, b: Builder, frame: Frame, batch: Index, shared: Index) -> None:
        self.r, self.b, self.frame, self.batch, self.shared = r, b, frame, batch, shared
        self.queries, self.keys = (resolve(frame.args, size) for size in (r.queries, r.keys))
        self.vector = F32.x(b.lanes)
        self.factor_at = r.tiles.key_width + r.tiles.value_width
        self.scores_at = self.factor_at + b.lanes

    @contextmanager
    def rows(self) -> Iterator[tuple[Index, Index, Value]]:
        """The head, the query, and the row."""
        b, room = self.b, self.scores_at + round_up(self.keys, self.b.lanes)
        with b.loop(0, self.r.group) as head, b.loop(0, self.queries, nonempty=True) as query:
            row = b.offset(
                self.frame.scratch, (head.index * self.queries + query.index) * room, F32
            )
            yield self.shared * self.r.group + head.index, query.index, row

    def _reader(self, program: Program, head: Index, width: int) -> Reader:
        def read(line: Index, at: Index, left: Index | None) -> Value:
            spot = Spot(self.r.at(self.batch, head, line, at, width), self.b.lanes, left)
            (found,) = values_at(Emitter(self.b, program, self.frame.args), [spot])
            return padded(self.b, spot, found, 0.0)

        return read

    def score(self) -> None:
        b, r = self.b, self.r
        with self.rows() as (head, query, row):
            for at in range(0, r.depth, b.lanes):
                b.store(
                    self._reader(r.q, head, r.depth)(query, at, r.depth - at) * r.scale, row, at
                )
            b.memset(b.offset(row, r.tiles.key_width, F32), 0, 4 * r.tiles.value_width)
        keys = self._reader(r.k, self.shared, r.depth)
        with b.loop(0, self.keys, b.lanes) as first, self.rows() as (_, _, row):
            scores = dot_lines(b, r.match, keys, first.index, self.keys, row, r.depth)
            b.store(scores, row, self.scores_at + first.index)

    def exponentiate(self, head: Index, query: Index, row: Value) -> None:
        """A query that may see no key gets zeros, as in ONNX Runtime."""
        b, r, scores = self.b, self.r, self.b.offset(row, self.scores_at, F32)
        seen = least(query + 1, self.keys) if r.causal else self.keys
        with b.loop(0, self.keys, b.lanes, [b.const(self.vector, -math.inf)]) as loop:
            x = b.load(self.vector, scores, loop.index)
            if r.softcap:
                x = functions.tanh(x / r.softcap) * r.softcap
            if r.mask is not None:
                spot = Spot((self.batch, head, query, loop.index), b.lanes)
                x += values_at(Emitter(b, r.mask, self.frame.args), [spot])[0]
            x = b.select(b.lane_mask(b.lanes, greatest(seen - loop.index, 0)), x, -math.inf)
            b.store(x, scores, loop.index)
            loop.carried = [b.maximum(x, loop.carried[0])]
        top = b.reduce(loop.carried[0], b.maximum)
        blind = top <= r.hiding
        with b.loop(0, self.keys, b.lanes, [b.const(self.vector, 0)]) as loop:
            x = b.load(self.vector, scores, loop.index) - b.select(blind, 0.0, top)
            b.store(power := functions.exp2_nonpositive(x * functions.LOG2E), scores, loop.index)
            loop.carried = [loop.carried[0] + power]
        total = b.reduce(loop.carried[0], operator.add)
        b.store(b.select(blind, 0.0, 1.0 / total), row, self.factor_at)

    def weigh(self) -> None:
        b, r = self.b, self.r
        values = self._reader(r.v, self.shared, r.width)
        with b.loop(0, self.keys, _KEYS) as first, self.rows() as (_, _, row):
            scores, totals = (b.offset(row, at, F32) for at in (self.scores_at, r.tiles.key_width))
            end = least(first.index + _KEYS, self.keys)
            add_lines(b, r.match, values, first.index, end, scores, totals, r.width)
        with self.rows() as (head, query, row):
            factor, starts = b.load(F32, row, self.factor_at), range(0, r.width, b.lanes)
            sums = [b.load(self.vector, row, r.tiles.key_width + at) * factor for at in starts]
            where = r.at(self.batch, head, query, 0, r.width)
            Emitter(b, r.tail, self.frame.args).store([Row(where, sums, r.width)])
