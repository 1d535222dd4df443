"""Emit a planned elementwise program on a tile of vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from rewrite.backend.codegen.addressing import resolve
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.primitives import emit_primitive, pack_bytes
from rewrite.backend.codegen.program import Place, Program, Step
from rewrite.backend.codegen.types import Type
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import SLACK


@dataclass(frozen=True)
class Row:
    """Consecutive vectors along the last coordinate; `count` elements exist (None: all)."""

    coordinates: Sequence[Index]
    vectors: Sequence[Value]
    count: Index | None = None


@dataclass(frozen=True)
class Spot:
    """One vector: `skip` elements into a row that has `count` elements (None: enough)."""

    coordinates: Sequence[Index]
    lanes: int
    count: Index | None = None
    skip: int = 0
    sources: Sequence[Value] = ()

    @property
    def left(self) -> Index | None:
        """How many lanes exist; None if all do."""
        if self.count is None or (
            isinstance(self.count, int) and self.count - self.skip >= self.lanes
        ):
            return None
        return self.count - self.skip


class Emitter:
    """A program and the arguments that it was planned with. A row's first element must exist."""

    def __init__(self, b: Builder, program: Program, slots: Sequence[Value]) -> None:
        self.b, self.program, self.slots = b, program, slots
        self._read = {arg for step in program.steps for arg in step.args} | {*program.returned}

    def store(self, rows: Sequence[Row]) -> None:
        """Run the program on a tile whose vectors are its one source."""
        spots = []
        for row in rows:
            skip = 0
            for vector in row.vectors:
                if not isinstance(row.count, int) or skip < row.count:
                    spots.append(
                        Spot(row.coordinates, vector.type.lanes, row.count, skip, [vector])
                    )
                skip += vector.type.lanes
        self.run(spots)

    def run(self, spots: Sequence[Spot]) -> list[list[Value]]:
        """Store what the program stores, and give what it returns at each spot.

        Lanes that do not exist hold anything.
        """
        returned = []
        for lanes, alike in groupby(spots, lambda spot: spot.lanes):
            group = list(alike)
            size = max(1, 4 * self.b.lanes // lanes)
            for start in range(0, len(group), size):
                returned += self._batch(group[start : start + size], lanes)
        return returned

    def _batch(self, spots: Sequence[Spot], lanes: int) -> list[list[Value]]:
        """As many spots as make one register of bytes."""
        b, steps = self.b, self.program.steps
        packed = {number for number, place in self.program.stored if self._packs(number, lanes)}
        packed -= {number for number, place in self.program.stored if place.walk.step != 1}
        results = [self._evaluate(spot, packed - self._read) for spot in spots]
        for number, place in self.program.stored:
            if number in packed:
                scaled, *zero = steps[number].args
                vectors = [b.splat(each[scaled], lanes) for each in results]
                point = results[0][zero[0]] if zero else None
                self._store_packed(place, spots, vectors, point, steps[number].type)
                continue
            for spot, each in zip(spots, results, strict=True):
                address = self._address(place, spot, steps[number].type)
                step = resolve(self.slots, place.walk.step) if place.walk.step != 0 else 1
                b.store_strided(b.splat(each[number], lanes), address, 0, step, spot.left)
        return [[b.splat(each[n], lanes) for n in self.program.returned] for each in results]

    def _packs(self, number: int, lanes: int) -> bool:
        step = self.program.steps[number]
        if step.op != "quantize" or step.type.bits != 8 or not self.b.x86 or self.b.lanes % lanes:
            return False
        return lanes > 1 and all(self._is_scalar(zero) for zero in step.args[1:])

    def _is_scalar(self, number: int) -> bool:
        step = self.program.steps[number]
        if isinstance(step.data, Place):
            return all(stride == 0 for group in step.data.walk.strides for stride in group)
        return step.op == "cast" and self._is_scalar(step.args[0])

    def _evaluate(self, spot: Spot, skipped: set[int]) -> dict[int, Value]:
        values: dict[int, Value] = {}
        for number, step in enumerate(self.program.steps):
            if number not in skipped:
                values[number] = self._step(step, [values[arg] for arg in step.args], spot)
        return values

    def _step(self, step: Step, operands: list[Value], spot: Spot) -> Value:
        b = self.b
        if isinstance(step.data, Place):
            return self._load(step.data, spot, step.type)
        if step.data is not None:
            if step.op == "source":
                return b.convert(spot.sources[int(step.data)], step.type)
            return b.const(step.type, step.data)
        if step.op == "divisor":
            zero = b.compare("==", operands[0], 0)
            if spot.left is not None:
                zero = zero & b.lane_mask(spot.lanes, spot.left)
            b.fail_if(b.any(zero))
            return operands[0]
        return emit_primitive(b, step.op, step.type, operands)

    def _address(self, place: Place, spot: Spot, type: Type) -> Value:
        *outer, last = spot.coordinates
        offset = place.walk.offset(self.b, self.slots, [*outer, last + spot.skip])
        return self.b.offset(self.b.offset(self.slots[place.slot.index], offset, type), place.start)

    def _load(self, place: Place, spot: Spot, type: Type) -> Value:
        address, left = self._address(place, spot, type), spot.left
        if place.walk.step == 0:
            return self.b.load(type, address, constant=place.steady)
        if place.walk.step != 1:
            step = resolve(self.slots, place.walk.step)
            return self.b.load_strided(type.x(spot.lanes), address, 0, step, left)
        starts_inside = spot.skip == 0 or isinstance(left, int)
        if starts_inside and spot.lanes * type.itemsize <= SLACK:
            left = None
        return self.b.load(type.x(spot.lanes), address, 0, left, place.steady)

    def _store_packed(
        self,
        place: Place,
        spots: Sequence[Spot],
        vectors: Sequence[Value],
        zero: Value | None,
        type: Type,
    ) -> None:
        b, lanes = self.b, spots[0].lanes
        share = b.lanes // lanes
        registers = [
            b.widen(b.concat(vectors[start : start + share]), b.lanes)
            for start in range(0, len(vectors), share)
        ]
        packed = pack_bytes(b, registers, zero, type)
        start = 0
        while start < len(spots):
            first, size = spots[start], 1
            while start + size < len(spots) and _follows(first, spots[start + size], size):
                size += 1
            size = 1 << size.bit_length() - 1
            left = Spot(first.coordinates, size * lanes, first.count, first.skip).left
            piece = b.slice(packed, start * lanes, size * lanes)
            b.store(piece, self._address(place, first, type), 0, left)
            start += size


def _follows(first: Spot, spot: Spot, distance: int) -> bool:
    same_row = spot.coordinates is first.coordinates and spot.count is first.count
    return same_row and spot.skip == first.skip + distance * first.lanes
