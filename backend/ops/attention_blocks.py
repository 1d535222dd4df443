"""Attention, one block of queries at a time, with its scores never leaving the cache.

The scores are kept transposed, a key to a row and a query to a lane. So softmax needs no sums
across lanes, any number of keys fits, and a padding mask is one number a row.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

from rewrite.backend.codegen import functions
from rewrite.backend.codegen.addressing import Number, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Row, Spot
from rewrite.backend.codegen.program import Program
from rewrite.backend.codegen.types import F32, I32
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.ops.loops import padded, position, sweep, values_at
from rewrite.backend.ops.tasks import Share
from rewrite.backend.ops.transpose import transpose_square
from rewrite.backend.sizes import Extent
from rewrite.backend.target import Target
from rewrite.backend.tensorize.unify import Match

_QUERY_VECTORS = 2
_PREFETCHED_ROWS = 2
_PREFETCHED_COLUMNS = 128  # a longer row sets off the hardware's own prefetcher


@dataclass(frozen=True)
class Tiles:
    """Register tiles and padded widths, in floats."""

    block: int  # queries
    keys: int  # rows of a tile of scores
    key_width: int
    value_width: int
    vectors: int  # in a row of a tile of results
    rows: int

    @staticmethod
    def of(target: Target, depth: int, width: int) -> "Tiles":
        lanes, many = target.vector_bytes // 4, target.registers >= 32
        needed = -(-width // lanes)
        vectors = 3 if many and needed % 3 == 0 else min(needed, 2)
        rows = 8 if many or vectors == 1 else 4
        key_width = -(-depth // lanes) * lanes
        return Tiles(
            _QUERY_VECTORS * lanes, 8 if many else 4, key_width, needed * lanes, vectors, rows
        )


@dataclass(frozen=True)
class Attention:
    heads: int
    group: int  # query heads for each key head
    depth: int
    width: int  # of a value
    joined: bool  # whether the heads lie side by side along the last axis
    queries: Number
    keys: Number
    scale: float
    softcap: float
    causal: bool
    hiding: float  # the score at or below which a key is hidden
    tiles: Tiles
    q: Program
    k: Program
    v: Program
    mask: Program | None
    tail: Program
    match: Match
    share: Share

    def at(
        self, batch: Index, head: Index, row: Index, column: Index, width: int
    ) -> tuple[Index, ...]:
        """The coordinates in a tensor whose heads are so wide."""
        return (batch, row, head * width + column) if self.joined else (batch, head, row, column)

    def emit(self, b: Builder, frame: Frame) -> None:
        block = self.tiles.block
        blocks = (resolve(frame.args, self.queries) + block - 1) // block
        first, end = self.share.bounds(frame)
        with b.loop(first, end) as loop:
            batch, head, number = b.unravel(loop.index, [0, self.heads, blocks])
            unit = _Unit(self, b, frame, batch, head, number * block)
            with b.when(b.compare("==", loop.index, first) | b.compare("==", number, 0)):
                unit.stage_head()
            unit.stage_queries()
            unit.exponentiate(unit.score())
            unit.weigh()

    def __str__(self) -> str:
        tiles = self.tiles
        return (
            f"for each head and {tiles.block} queries, in parallel:\n"
            f"  for each {tiles.keys} keys: scores, mask, maximum\n"
            "  for each key: exp, sum\n"
            f"  for each {tiles.rows} queries: weighted values, {self.tail}"
        )


class _Unit:
    """The code for one head and one block of queries. Rows past the end repeat the last one."""

    def __init__(
        self, recipe: Attention, b: Builder, frame: Frame, batch: Index, head: Index, start: Index
    ) -> None:
        self.r, self.b, self.frame, self.tiles = recipe, b, frame, recipe.tiles
        self.batch, self.head, self.start = batch, head, start
        self.vector = F32.x(b.lanes)
        self.queries = resolve(frame.args, recipe.queries)
        self.keys = resolve(frame.args, recipe.keys)
        room = (self.keys + self.tiles.block - 1) // self.tiles.block * self.tiles.block
        starts = accumulate(scratch_parts(self.tiles, room), initial=0)
        pointers = [b.offset(frame.scratch, start, F32) for start in starts]
        self.factors, self.q, self.k, self.v, self.scores, _ = pointers

    def _emitter(self, program: Program) -> Emitter:
        return Emitter(self.b, program, self.frame.args)

    def _at(self, head: Index, row: Index, column: Index, width: int) -> tuple[Index, ...]:
        return self.r.at(self.batch, head, row, column, width)

    def _query(self, number: Index) -> Value:
        return self.b.minimum(self.b.index(self.start + number), self.queries - 1)

    def stage_head(self) -> None:
        """Copy the keys and values side by side, whatever their strides."""
        b, r, tiles = self.b, self.r, self.tiles
        with b.loop(0, (self.keys + tiles.keys - 1) // tiles.keys * tiles.keys) as loop:
            key = b.minimum(b.index(loop.index), self.keys - 1)
            for program, width, target, room in (
                (r.k, r.depth, self.k, tiles.key_width),
                (r.v, r.width, self.v, tiles.value_width),
            ):
                where = self._at(self.head // r.group, key, 0, width)
                self._stage_row(program, where, width, b.offset(target, loop.index * room, F32))

    def _stage_row(self, program: Program, at: tuple[Index, ...], width: int, row: Value) -> None:
        b = self.b

        def visit(spots: list[Spot], _: object) -> None:
            for spot, x in zip(spots, values_at(self._emitter(program), spots), strict=True):
                b.store(padded(b, spot, x, 0.0), row, position(spot) - at[-1])

        sweep(b, at, width, b.lanes, 4, visit)

    def stage_queries(self) -> None:
        """Scale the block's queries, and turn them so that each has a lane."""
        b, r, block = self.b, self.r, self.tiles.block
        with b.loop(0, block, b.lanes) as down, b.loop(0, r.depth, b.lanes) as across:
            queries = (self._query(down.index + n) for n in range(b.lanes))
            spots = [Spot(self._at(self.head, n, across.index, r.depth), b.lanes) for n in queries]
            rows = [x * r.scale for x in values_at(self._emitter(r.q), spots)]
            for n, column in enumerate(transpose_square(b, rows)):
                b.store(column, self.q, (across.index + n) * block + down.index)

    def score(self) -> list[Value]:
        """Fill `scores`, and give each query's greatest."""
        b, tiles, skips = self.b, self.tiles, range(0, self.tiles.block, self.b.lanes)
        lowest = [b.const(self.vector, -math.inf)] * len(skips)
        with b.loop(0, self.keys, tiles.keys, lowest, nonempty=True) as loop:
            rows = b.offset(self.k, loop.index * tiles.key_width, F32)
            self._prefetch(loop.index)
            products = self._product(
                self.r.depth,
                lambda d: [b.load(F32, rows, d + n * tiles.key_width) for n in range(tiles.keys)],
                lambda d: [b.load(self.vector, self.q, d * tiles.block + skip) for skip in skips],
                tiles.keys * len(skips),
            )
            for row in range(tiles.keys):
                key = loop.index + row
                found = products[row * len(skips) : (row + 1) * len(skips)]
                for column, x in enumerate(self._masked(found, key)):
                    b.store(x, self.scores, key * tiles.block + skips[column])
                    loop.carried[column] = b.maximum(x, loop.carried[column])
        return loop.carried

    def _prefetch(self, key: Index) -> None:
        """With each tile of scores, a few rows of this head's results and the next's inputs."""
        r, following = self.r, self.head + 1
        first = self.start + key // self.tiles.keys * _PREFETCHED_ROWS
        with self.b.when(self.b.index(first) < self.start + self.tiles.block):
            for row in (first + n for n in range(_PREFETCHED_ROWS)):
                for program, head, width in (
                    (r.q, following, r.depth),
                    (r.k, following // r.group, r.depth),
                    (r.v, following // r.group, r.width),
                    (r.tail, self.head, r.width),
                ):
                    self._emitter(program).prefetch(
                        self._at(head, row, 0, width), min(width, _PREFETCHED_COLUMNS)
                    )

    def _product(
        self,
        depth: Index,
        scalars: Callable[[Index], list[Value]],
        vectors: Callable[[Index], list[Value]],
        size: int,
    ) -> list[Value]:
        """A register tile: the sum of `depth` outer products, row by row."""
        b = self.b
        with b.loop(0, depth, 1, [b.const(self.vector, 0)] * size, nonempty=True) as loop:
            pairs = itertools.product(scalars(loop.index), vectors(loop.index))
            loop.carried = [
                self.r.match.accumulate(b, old, b.splat(x, b.lanes), y)
                for (x, y), old in zip(pairs, loop.carried, strict=True)
            ]
        return loop.carried

    def _masked(self, scores: list[Value], key: Index) -> list[Value]:
        """One key's scores. Those of queries past the end are never used."""
        b, r, skips = self.b, self.r, range(0, self.tiles.block, self.b.lanes)
        key = b.minimum(b.index(key), self.keys - 1)
        if r.softcap:
            scores = [functions.tanh(x / r.softcap) * r.softcap for x in scores]
        if r.mask is not None:
            where, count = (self.batch, self.head, key, self.start), self.queries - self.start
            spots = [Spot(where, b.lanes, count, skip) for skip in skips]
            biases = values_at(self._emitter(r.mask), spots)
            scores = [x + bias for x, bias in zip(scores, biases, strict=True)]
        if r.causal:
            seen_from = b.convert(key - self.start, I32)
            hidden = (b.vector(I32, range(skip, skip + b.lanes)) < seen_from for skip in skips)
            scores = [b.select(flag, -math.inf, x) for flag, x in zip(hidden, scores, strict=True)]
        return scores

    def exponentiate(self, tops: list[Value]) -> None:
        """A query that may see no key gets zeros, as in ONNX Runtime."""
        b = self.b
        blind = [top <= self.r.hiding for top in tops]
        tops = [b.select(flag, 0.0, top) for flag, top in zip(blind, tops, strict=True)]
        with b.loop(0, self.keys, 1, [b.const(self.vector, 0)] * len(tops), nonempty=True) as loop:
            for n, top in enumerate(tops):
                offset = loop.index * self.tiles.block + n * b.lanes
                x = b.load(self.vector, self.scores, offset)
                power = functions.exp2_nonpositive((x - top) * functions.LOG2E)
                b.store(power, self.scores, offset)
                loop.carried[n] += power
        for n, (flag, total) in enumerate(zip(blind, loop.carried, strict=True)):
            b.store(b.select(flag, 0.0, 1.0 / total), self.factors, n * b.lanes)

    def weigh(self) -> None:
        b, tiles = self.b, self.tiles
        count = b.minimum(b.index(self.queries - self.start), tiles.block)
        step = tiles.vectors * b.lanes
        whole = self.r.width - self.r.width % step
        for start, end, width in ((0, whole, step), (whole, self.r.width, self.r.width - whole)):
            if start < end:
                with b.loop(start, end, step) as across, b.loop(0, count, tiles.rows) as down:
                    self._results(down.index, across.index, width)

    def _results(self, query: Index, first: Index, width: int) -> None:
        b, r, tiles = self.b, self.r, self.tiles
        skips = [first + skip for skip in range(0, width, b.lanes)]
        weights = b.offset(self.scores, query, F32)
        sums = self._product(
            self.keys,
            lambda key: [b.load(F32, weights, key * tiles.block + n) for n in range(tiles.rows)],
            lambda key: [b.load(self.vector, self.v, key * tiles.value_width + n) for n in skips],
            tiles.rows * len(skips),
        )
        rows = []
        for n in reversed(range(tiles.rows)):  # so that the last query overwrites those past it
            factor = b.load(F32, self.factors, query + n)
            vectors = [x * factor for x in sums[n * len(skips) : (n + 1) * len(skips)]]
            where = self._at(self.head, self._query(query + n), first, r.width)
            rows.append(Row(where, vectors, width))
        self._emitter(r.tail).store(rows)


def scratch_parts(tiles: Tiles, keys: Extent) -> list[Extent]:
    """The floats for 1 / sum, Q, K, V and the scores."""
    widths = tiles.key_width, tiles.value_width, tiles.block
    return [tiles.block, tiles.key_width * tiles.block, *(keys * width for width in widths)]
