"""The summed loops of a tile whose instruction may saturate; see `overflow_bounds`.

Each chunk takes the fastest of three exact ways. The tile's sums stay in scratch memory, since the
fastest needs the registers for its 16-bit ones.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.types import I8, I16, U8, U16, U32
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.contraction.dense_plan import DensePlan
from rewrite.backend.contraction.overflow_bounds import CHUNK, CHUNK_FITS, PAIRS_FIT, SHRINKS, STEPS

AddProducts = Callable[
    [Value, Value, Value], Value
]  # the next sum, from the last, the data and the weights


@dataclass
class GuardedProducts:
    """`data` and `measures` point at the first tap of the first column."""

    b: Builder
    plan: DensePlan
    block: Value
    data: Value
    measures: Value
    offsets: Sequence[Index]  # of each column, in the data
    vectors: int
    zero: Value  # of the data
    scratch: Value

    def __post_init__(self) -> None:
        self.match, self.pitch = self.plan.match, self.plan.tile.vectors
        self.vector = self.match.intrinsic.vector
        self.places = range(len(self.offsets) * self.vectors)
        self.totals = self.b.offset(self.scratch, self.plan.totals_at)
        assert self.match.exact is not None
        self.exact = partial(self.match.exact.apply, self.b)

    def emit(self, starts: list[Value], upcoming: Value, ahead: Index) -> list[Value]:
        """The sums column by column, then the address to prefetch."""
        b, (outer, middle, run) = self.b, self.plan.levels
        self._store([*starts, *[b.const(self.vector, 0)] * self.vectors * self.plan.is_centred])
        self.ahead, chunks = ahead, run.trips // STEPS
        with b.loop(0, outer.trips * middle.trips, nonempty=True) as line:
            row, tap = line.index // middle.trips, line.index % middle.trips
            with b.loop(0, chunks, nonempty=True) as chunk:
                number = line.index * chunks + chunk.index
                self.upcoming = b.offset(upcoming, number * STEPS * ahead)
                self._chunk(number, row * outer.stride + tap * middle.stride + chunk.index * CHUNK)
        totals = list(map(self._total, self.places))
        if self.plan.is_centred:
            totals = [x + self._total(len(totals) + n % self.vectors) for n, x in enumerate(totals)]
        return [*totals, b.offset(upcoming, self.plan.steps * ahead)]

    def _total(self, place: int) -> Value:
        return self.b.load(self.vector, self.totals, place * self.vector.lanes)

    def _store(self, totals: Iterable[Value], first: int = 0) -> None:
        for place, total in enumerate(totals, first):
            self.b.store(total, self.totals, place * self.vector.lanes)

    def _chunk(self, number: Index, offset: Index) -> None:
        b, plan = self.b, self.plan
        data, measures = b.offset(self.data, offset), b.offset(self.measures, offset // SHRINKS)
        step = self.pitch * plan.weight_bytes
        weights = b.offset(self.block, plan.header_bytes + number * STEPS * step)
        limit = b.load(U32, b.offset(self.block, plan.limits_at), number)
        own = (b.load(U32, b.offset(measures, each // SHRINKS)) for each in self.offsets)
        kept = reduce(operator.and_, (limit - each for each in own))

        def in_32_bits() -> None:
            b.choose(
                b.compare("!=", kept & PAIRS_FIT, 0),
                partial(self._by_pairs, data, weights),
                partial(self._by_bytes, data, weights),
            )

        fits = b.compare("==", kept & CHUNK_FITS, CHUNK_FITS)
        b.choose(fits, partial(self._in_16_bits, number, data, weights), in_32_bits)

    def _steps(
        self, sums: list[Value], data: Value, weights: Value, step: AddProducts
    ) -> list[Value]:
        b, size = self.b, self.plan.weight_bytes
        with b.loop(0, STEPS, carry=sums) as loop:
            first = b.offset(weights, loop.index * self.pitch * size)
            loaded = [b.load(I8.x(size), first, n * size) for n in range(self.vectors)]
            at, last = b.offset(data, loop.index * 4), iter(loop.carried)
            words = (b.load(U32, b.offset(at, offset)) for offset in self.offsets)
            columns = (b.bitcast(b.splat(word, self.vector.lanes), U8) for word in words)
            loop.carried = [step(next(last), x, w) for x in columns for w in loaded]
            if not isinstance(self.ahead, int) or self.ahead:
                b.prefetch(self.upcoming, loop.index * self.ahead, level=2)
        return loop.carried

    def _in_16_bits(self, number: Index, data: Value, weights: Value) -> None:
        """The sums may wrap on the way. They end as those of the data less its zero point."""
        b, lanes = self.b, I16.x(2 * self.vector.lanes)
        starts = [b.const(lanes, 0)] * self.vectors
        if self.plan.is_centred:
            zero = b.splat(b.convert(self.zero, I16), lanes.lanes)
            table, owed = b.offset(self.block, self.plan.lane_sums_at), len(self.places)
            for n in range(self.vectors):
                sums = b.load(lanes, table, (number * self.pitch + n) * lanes.lanes)
                self._store([self.exact(self._total(owed + n), sums, zero)], owed + n)
                starts[n] = sums * -zero

        def step(total: Value, x: Value, w: Value) -> Value:
            return total + self.match.intrinsic.pair_sums(b, x, w)

        found = self._steps(starts * len(self.offsets), data, weights, step)
        self._store(self.exact(self._total(n), x, b.const(lanes, 1)) for n, x in enumerate(found))

    def _by_pairs(self, data: Value, weights: Value) -> None:
        step = partial(replace(self.match, exact=None).accumulate, self.b)
        self._store(self._steps(list(map(self._total, self.places)), data, weights, step))

    def _by_bytes(self, data: Value, weights: Value) -> None:
        """The even bytes and then the odd, each brought into place by its address."""
        b = self.b

        def step(total: Value, x: Value, w: Value) -> Value:
            return self.exact(total, b.bitcast(x, U16) & 0xFF, b.bitcast(w, I16) >> 8)

        with b.loop(0, 2, carry=list(map(self._total, self.places))) as half:
            moved = b.offset(data, half.index), b.offset(weights, half.index - 1)
            half.carried = self._steps(half.carried, *moved, step)
        self._store(half.carried)
