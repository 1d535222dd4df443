"""The summed loops of one register tile."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.types import Type
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.contraction.dense_plan import DensePlan, Mask
from rewrite.backend.contraction.tiles import LINE
from rewrite.backend.sizes import is_fixed

PLANE_LINES_AHEAD = 4
UNROLLED_PRODUCTS = 100  # a summed loop that has no more than this is written out

State = list[Value]  # the accumulators column by column, then the address to prefetch


class Products:
    """Adds to `width` columns of `vectors` accumulators each.

    `data` points at the first tap of the first column, even if that lies in the padding.
    Each step of the weights is `pitch` vectors. Every pass through an inner loop also prefetches,
    `ahead` bytes further for each step. `offsets` are of columns that are not evenly spaced.
    """

    def __init__(
        self,
        b: Builder,
        plan: DensePlan,
        data: Value,
        weights: Value,
        width: int,
        vectors: int,
        pitch: int,
        ahead: Index,
        offsets: Sequence[Index] = (),
    ) -> None:
        self.b, self.plan, self.data, self.weights = b, plan, data, weights
        self.width, self.vectors, self.pitch, self.ahead = width, vectors, pitch, ahead
        self.levels, self.offsets = plan.levels, offsets

    def emit(self, state: State, row_taps: tuple[Index, Index], column: Index) -> State:
        """`row_taps` and `column` say where the tile is, for leaving out the padding."""
        outer, middle, run = self.levels

        def outer_step(state: State, index: Index) -> State:
            if not self.plan.skips and len(self.plan.tap_sets) == middle.trips:
                mask = [(column, 0) for column in range(self.width)]
                body = partial(self._run, mask, index)
                return self._repeat(0, middle.trips, run.trips, state, body)
            for taps in self.plan.tap_sets:
                state = self._taps(taps, index, column, state)
            return state

        start, stop = row_taps if self.plan.skips else (0, outer.trips)
        return self._repeat(start, stop, middle.trips * run.trips, state, outer_step)

    def _repeat(
        self,
        start: Index,
        stop: Index,
        steps: Index,
        state: State,
        body: Callable[[State, Index], State],
    ) -> State:
        """A loop whose body takes so many steps."""
        size = self.width * self.vectors
        most = UNROLLED_PRODUCTS // (steps * size) if isinstance(steps, int) else 1
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= most:
            for index in range(start, stop):
                state = body(state, index)
            return state
        with self.b.loop(start, stop, carry=state) as loop:
            loop.carried = body(loop.carried, loop.index)
        return loop.carried

    def _taps(self, taps: range, outer: Index, column: Index, state: State) -> State:
        """One inner loop for each way in which these taps meet the padding."""
        if not self.plan.skips:
            everything = [(column, tap) for column in range(self.width) for tap in taps]
            return self._run(everything, outer, state, 0)

        def branch(masks: list[tuple[Mask, int]]) -> State:
            (mask, last), *rest = masks
            here = partial(self._run, mask, outer, state, 0)
            if not rest:
                return here()
            return self.b.choose(self.b.index(column) <= last, here, lambda: branch(rest))

        return branch(self.plan.masks(self.width, taps))

    def _run(self, mask: Mask, outer: Index, state: State, middle: Index) -> State:
        taps = len({tap for _, tap in mask})
        if not taps:
            return state
        body = partial(self._step, mask, outer, middle)
        return self._repeat(0, self.levels[2].trips, taps, state, body)

    def _operands(self, outer: Index, middle: Index, index: Index) -> tuple[Value, Value]:
        """Where the data and the weights of a step start."""
        b, plan, match = self.b, self.plan, self.plan.match
        (_, outer_stride), (tap_count, tap_stride), (count, depth) = self.levels
        step = (outer * tap_count + middle) * count + index
        size = match.lanes * depth
        weights = b.offset(self.weights, step * self.pitch * size, match.weights.target)
        offset = outer * outer_stride + middle * tap_stride + index * depth
        data = b.offset(self.data, offset, match.data.target)
        if plan.form.planar and not plan.staged:  # more streams than the hardware follows
            b.prefetch(data, PLANE_LINES_AHEAD * LINE, level=2)
        return data, weights

    def _step(self, mask: Mask, outer: Index, middle: Index, state: State, index: Index) -> State:
        b, plan, match = self.b, self.plan, self.plan.match
        _, (_, tap_stride), (count, depth) = self.levels
        *totals, upcoming = state
        vector = match.weights.target.x(match.lanes * depth)
        data, weights = self._operands(outer, middle, index)
        taps = sorted({tap for _, tap in mask})
        loaded = {
            (tap, n): b.load(vector, weights, (tap * count * self.pitch + n) * vector.lanes)
            for tap in taps
            for n in range(self.vectors)
        }
        uses: dict[int, list[tuple[int, int]]] = {}
        column_stride = plan.form.columns.stride * plan.form.column_stride
        shares = is_fixed(column_stride, tap_stride) and not self.offsets
        for number, (column, tap) in enumerate(mask):
            place = column * column_stride + tap * tap_stride if shares else number
            uses.setdefault(place, []).append((column, tap))
        for place in sorted(uses):
            column, tap = uses[place][0]
            offset = self.offsets[column] if self.offsets else column * column_stride
            offset += tap * tap_stride
            value = self._data(data, offset)
            for column, tap in uses[place]:
                for n in range(self.vectors):
                    at = column * self.vectors + n
                    totals[at] = match.accumulate(b, totals[at], value, loaded[tap, n])
        return [*totals, self._prefetch(upcoming, self.ahead, len(taps))]

    def _prefetch(self, upcoming: Value, size: Index, taps: int = 1) -> Value:
        """Returns what to ask for next."""
        if isinstance(size, int) and not size:
            return upcoming
        for line in range(math.ceil(size / LINE) if isinstance(size, int) else 1):
            self.b.prefetch(upcoming, line * LINE, level=2)
        return self.b.offset(upcoming, size * taps)

    def _data(self, pointer: Value, offset: Index) -> Value:
        """For every lane, `depth` neighbouring elements of its own group's data."""
        b, match, inputs = self.b, self.plan.match, self.plan.form.inputs
        element, lanes = match.data.target, match.lanes
        word = element if match.depth == 1 else Type("uint", element.bits * match.depth)
        group_of = [lane * match.spread // lanes for lane in range(lanes)]
        if match.spread > 2 and (match.spread - 1) * inputs <= (lanes - 1) * match.depth:
            values = b.load(element.x(lanes * match.depth), pointer, offset)
            picks = [group * inputs + k for group in group_of for k in range(match.depth)]
            return b.shuffle(values, None, picks)
        addresses = [b.offset(pointer, offset + n * inputs, element) for n in range(match.spread)]
        value, *others = (b.splat(b.load(word, address), lanes) for address in addresses)
        for group, other in enumerate(others, 1):
            picks = [lane + lanes * (group_of[lane] == group) for lane in range(lanes)]
            value = b.shuffle(value, other, picks)
        return b.bitcast(value, element)
