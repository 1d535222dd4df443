"""The summed loops of a register tile that holds several steps of each column's data.

An instruction then takes its data from those registers: by lane, or several columns as one factor.
"""

from functools import partial

from rewrite.backend.codegen.types import Type
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.contraction.dense_plan import Mask
from rewrite.backend.contraction.products import Products, State
from rewrite.backend.tensorize.unify import Match


def products_for(match: Match) -> type[Products]:
    if match.columns > 1:
        return _ByTile
    return _ByLane if match.by_lane else Products


class _Held(Products):
    """Each inner loop has one tap. A load may reach past the run, but no product does."""

    def _run(self, mask: Mask, outer: Index, state: State, middle: Index) -> State:
        if not mask:
            return state
        count, each = self.levels[2].trips, self.plan.match.steps_a_load
        steps = partial(self._steps, [column for column, _ in mask], outer, middle + mask[0][1])
        state = self._repeat(0, count // each, each, state, lambda s, n: steps(s, n * each, each))
        if not isinstance(count, int):
            return self._repeat(count // each * each, count, 1, state, partial(steps, count=1))
        return steps(state, count - rest, rest) if (rest := count % each) else state

    def _steps(
        self, columns: list[int], outer: Index, tap: Index, state: State, first: Index, count: int
    ) -> State:
        b, match, form = self.b, self.plan.match, self.plan.form
        *totals, upcoming = state
        data, weights = self._operands(outer, tap, first)
        element, stride = match.data.target, form.columns.stride * form.column_stride
        word = element if match.depth == 1 else Type("uint", element.bits * match.depth)
        offsets = self.offsets or [column * stride for column in range(self.width)]
        held = {
            column: b.load(word.x(match.steps_a_load), b.offset(data, offsets[column], element))
            for column in columns
        }
        size = self.pitch * self.plan.weight_bytes
        for step in range(count):
            self._multiply(totals, held, step, b.offset(weights, step * size))
        return [*totals, self._prefetch(upcoming, self.ahead * count)]

    def _multiply(self, totals: State, held: dict[int, Value], step: int, weights: Value) -> None:
        """Add one step to `totals`. A column in the padding is not among those `held`."""
        raise NotImplementedError


class _ByLane(_Held):
    def _multiply(self, totals: State, held: dict[int, Value], step: int, weights: Value) -> None:
        b, match = self.b, self.plan.match
        vector = match.weights.target.x(match.lanes * match.depth)
        for n in range(self.vectors):
            own = b.load(vector, weights, n * vector.lanes)
            for column, words in held.items():
                at, data = column * self.vectors + n, b.shuffle(words, None, [step] * match.lanes)
                totals[at] = match.apply(b, totals[at], data, own)


class _ByTile(_Held):
    """While the loops run, the accumulators of each few columns are the instruction's tiles."""

    def emit(self, state: State, row_taps: tuple[Index, Index], column: Index) -> State:
        b, match = self.b, self.plan.match
        *totals, upcoming = state
        size = len(totals)
        totals += totals[-self.vectors :] * (-self.width % match.columns)
        block = match.columns * self.vectors
        groups = [
            slice(first + n, first + block, self.vectors)
            for first in range(0, len(totals), block)
            for n in range(self.vectors)
        ]
        for group in groups:
            totals[group] = match.to_tiles(b, totals[group])
        *totals, upcoming = super().emit([*totals, upcoming], row_taps, column)
        for group in groups:
            totals[group] = match.from_tiles(b, totals[group])
        return [*totals[:size], upcoming]

    def _multiply(self, totals: State, held: dict[int, Value], step: int, weights: Value) -> None:
        b, match = self.b, self.plan.match
        together, nothing = match.columns, b.const(next(iter(held.values())).type, 0)
        picks = [column * together + step for column in range(together)]
        factors = {
            first: b.shuffle(
                b.concat([held.get(first + n, nothing) for n in range(together)]), None, picks
            )
            for first in sorted({column - column % together for column in held})
        }
        part = match.weights.target.x(match.lanes // together * match.depth)
        for number in range(self.vectors * together):
            own = b.load(part, weights, number * part.lanes)
            n, tile = divmod(number, together)
            for first, data in factors.items():
                at = (first + tile) * self.vectors + n
                totals[at] = match.apply(b, totals[at], data, own)
