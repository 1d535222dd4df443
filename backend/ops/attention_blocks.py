"""Attention, one block of queries at a time, with its scores never leaving the cache.

The scores are kept transposed, a key to a row and a query to a lane. So softmax needs no sums
across lanes, any number of keys fits, and a padding mask is one number a row.
"""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate

from rewrite.backend.codegen import functions
from rewrite.backend.codegen.addressing import Number, Slot, resolve
from rewrite.backend.codegen.builder import Builder, Frame
from rewrite.backend.codegen.emitter import Emitter, Row, Spot
from rewrite.backend.codegen.program import Program
from rewrite.backend.codegen.types import F32, I32
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.ops.attention_survey import CLEAR
from rewrite.backend.ops.loops import padded, position, sweep, values_at
from rewrite.backend.ops.tasks import Share
from rewrite.backend.ops.transpose import transpose_square
from rewrite.backend.sizes import Extent, ceil_div, least, round_up
from rewrite.backend.target import Target
from rewrite.backend.tensorize.unify import Match

_QUERY_VECTORS = 2
_VANISHING = 104.0  # e to the minus this is 0 in float32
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
    marks: Slot | None  # from a survey of the mask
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
            is_new = b.compare("==", b.index(number + head % self.group), 0)
            with b.when(b.compare("==", loop.index, first) | is_new):
                unit.stage_head()
            unit.stage_queries()
            unit.narrow()
            unit.exponentiate(unit.score())
            unit.weigh()

    def __str__(self) -> str:
        tiles = self.tiles
        return (
            f"for each head and {tiles.block} queries, in parallel:\n"
            f"  for each {tiles.keys} keys that count: scores, mask, maximum\n"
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
        room = round_up(self.keys, self.tiles.block)
        starts = accumulate(scratch_parts(self.tiles, room), initial=0)
        pointers = [b.offset(frame.scratch, start, F32) for start in starts]
        self.largest, self.factors, self.q, self.k, self.v, self.scores, _ = pointers
        self.first: Index = 0  # the keys that count, from the start of a tile
        self.end = least(self.keys, start + self.tiles.block) if recipe.causal else self.keys
        row = batch * ceil_div(self.queries, self.tiles.block) + start // self.tiles.block
        marks = recipe.marks
        self.marks = b.offset(frame.args[marks.index], row * room, F32) if marks else None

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
        if self.marks is not None:
            b.store(self._largest_of_keys(), self.largest)

    def _largest_of_keys(self) -> Value:
        """NaN unless all keys and values are finite, since even a weight of 0 spreads those."""
        b, tiles, zero = self.b, self.tiles, self.b.const(self.vector, 0)

        def sizes(rows: Value, width: int, key: Index) -> list[Value]:
            places = range(0, width, b.lanes)
            return [b.abs(b.load(self.vector, rows, key * width + at)) for at in places]

        with b.loop(0, self.keys, 1, [zero, zero]) as loop:
            own = sizes(self.k, tiles.key_width, loop.index)
            total = reduce(operator.add, own + sizes(self.v, tiles.value_width, loop.index))
            largest, spoilt = loop.carried
            loop.carried = [b.maximum(reduce(b.maximum, own), largest), b.fma(total, 0.0, spoilt)]
        return b.reduce(loop.carried[0], b.maximum) + b.reduce(loop.carried[1], operator.add)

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

    def narrow(self) -> None:
        """Leave out the keys at either end whose weights the mask makes 0, whatever they score."""
        b, tiles, marks = self.b, self.tiles, self.marks
        if marks is None:
            return
        skips = range(0, tiles.block, b.lanes)
        with b.loop(0, self.r.depth, 1, [b.const(self.vector, 0)] * len(skips)) as loop:
            row = (b.load(self.vector, self.q, loop.index * tiles.block + skip) for skip in skips)
            loop.carried = [total + b.abs(x) for total, x in zip(loop.carried, row, strict=True)]
        bound = b.reduce(reduce(b.maximum, loop.carried), b.maximum) * b.load(F32, self.largest)
        # Two scores differ by twice their bound, and by as much again once rounded beside the mask.
        limit = bound * -4.0 - _VANISHING
        with b.loop(0, self.end, tiles.keys, [b.index(self.end), b.index(1)]) as loop:
            counts = b.any(~(b.load(F32.x(tiles.keys), marks, loop.index) < limit))
            first, end = loop.carried
            loop.carried = [
                b.select(counts, b.minimum(first, loop.index), first),
                b.select(counts, b.index(loop.index + tiles.keys), end),
            ]
        first, self.end = loop.carried[0], least(loop.carried[1], self.end)
        self.first = b.select(first < self.end, first, 0)

    def score(self) -> list[Value]:
        """Fill `scores`, and give each query's greatest."""
        b, tiles, skips = self.b, self.tiles, range(0, self.tiles.block, self.b.lanes)
        lowest = [b.const(self.vector, -math.inf)] * len(skips)
        with b.loop(self.first, self.end, tiles.keys, lowest, nonempty=True) as loop:
            rows = b.offset(self.k, loop.index * tiles.key_width, F32)
            self._prefetch(loop.index - self.first)
            products = self._product(
                (0, self.r.depth),
                lambda d: [b.load(F32, rows, d + n * tiles.key_width) for n in range(tiles.keys)],
                lambda d: [b.load(self.vector, self.q, d * tiles.block + skip) for skip in skips],
                tiles.keys * len(skips),
            )
            for n, x in enumerate(self._masked(products, loop.index)):
                row, column = divmod(n, len(skips))
                b.store(x, self.scores, (loop.index + row) * tiles.block + skips[column])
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
        span: tuple[Index, Index],
        scalars: Callable[[Index], list[Value]],
        vectors: Callable[[Index], list[Value]],
        size: int,
    ) -> list[Value]:
        """A register tile: the sum of a span of outer products, row by row."""
        b = self.b
        with b.loop(*span, 1, [b.const(self.vector, 0)] * size, nonempty=True) as loop:
            pairs = itertools.product(scalars(loop.index), vectors(loop.index))
            loop.carried = [
                self.r.match.accumulate(b, old, b.splat(x, b.lanes), y)
                for (x, y), old in zip(pairs, loop.carried, strict=True)
            ]
        return loop.carried

    def _masked(self, scores: list[Value], first: Index) -> list[Value]:
        """A tile's scores. Those of queries past the end are never used."""
        b, r, skips = self.b, self.r, range(0, self.tiles.block, self.b.lanes)
        keys = [b.minimum(b.index(first + n), self.keys - 1) for n in range(self.tiles.keys)]
        if r.softcap:
            scores = [functions.tanh(x * (1 / r.softcap)) * r.softcap for x in scores]
        if r.mask is not None:
            adds: Value | bool = True
            if self.marks is not None:
                adds = b.any(b.load(F32.x(len(keys)), self.marks, first) < CLEAR)
            scores = b.choose(adds, partial(self._biased, r.mask, scores, keys), scores.copy)
        if r.causal:
            hidden = (
                b.vector(I32, range(skip, skip + b.lanes)) < b.convert(key - self.start, I32)
                for key, skip in itertools.product(keys, skips)
            )
            scores = [b.select(flag, -math.inf, x) for flag, x in zip(hidden, scores, strict=True)]
        return scores

    def _biased(self, mask: Program, scores: list[Value], keys: list[Value]) -> list[Value]:
        lanes, count, biases = self.b.lanes, self.queries - self.start, list[Value]()
        for where in ((self.batch, self.head, key, self.start) for key in keys):
            spots = [Spot(where, lanes, count, skip) for skip in range(0, self.tiles.block, lanes)]
            biases += values_at(self._emitter(mask), spots)
        return [x + bias for x, bias in zip(scores, biases, strict=True)]

    def exponentiate(self, tops: list[Value]) -> None:
        """A query that may see no key gets zeros, as in ONNX Runtime."""
        b = self.b
        blind = [top <= self.r.hiding for top in tops]
        tops = [b.select(flag, 0.0, top) for flag, top in zip(blind, tops, strict=True)]
        totals = [b.const(self.vector, 0)] * len(tops)
        with b.loop(self.first, self.end, 1, totals, nonempty=True) as loop:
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
            (self.first, self.end),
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
    """The floats for the keys' largest element, 1 / sum, Q, K, V and the scores."""
    widths = tiles.key_width, tiles.value_width, tiles.block
    return [*[tiles.block] * 2, tiles.key_width * tiles.block, *(keys * n for n in widths)]
