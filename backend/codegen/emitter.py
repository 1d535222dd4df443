"""Emit a planned elementwise program on a tile of vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from rewrite.backend.codegen.addressing import resolve
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.lookup import look_up
from rewrite.backend.codegen.primitives import emit_primitive, pack_bytes
from rewrite.backend.codegen.program import Place, Program, Statement
from rewrite.backend.codegen.types import Type
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import SLACK

_LINE = 64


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
        # The steps that only results need, and that may be done on several vectors at once.
        self._deferred: set[int] = set()
        read: set[int] = set()
        for number, step in reversed(list(enumerate(program.steps))):
            if step.op in ("quantize", "lookup") and number not in read:
                self._deferred.add(number)
            if step.op != "lookup" or number not in self._deferred:
                read.update(step.args)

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

    def prefetch(self, coordinates: Sequence[Index], count: int) -> None:
        """Ask for `count` elements of a row in every tensor that has rows. It need not exist."""
        steps = self.program.steps
        read = [(n, s.data) for n, s in enumerate(steps) if isinstance(s.data, Place)]
        for number, place in (*read, *self.program.stored):
            type = steps[number].type
            if place.walk.step == 1 and any(map(any, place.walk.strides[:-1])):
                address = self._address(place, Spot(coordinates, 1), type)
                for line in range(0, count * type.itemsize, _LINE):
                    self.b.prefetch(address, line, level=2)

    def _batch(self, spots: Sequence[Spot], lanes: int) -> list[list[Value]]:
        """As many spots as make one register of bytes."""
        b, steps = self.b, self.program.steps
        with b.abreast():
            results = [self._evaluate(spot) for spot in spots]
        for number, place in self.program.stored:
            type = steps[number].type
            if (
                place.walk.step == 1
                and (packed := self._packed(number, results, lanes)) is not None
            ):
                self._store_packed(place, spots, packed)
                continue
            stride = resolve(self.slots, place.walk.step) if place.walk.step != 0 else 1
            for spot, each in zip(spots, results, strict=True):
                value = b.splat(self._value(number, each, spot), lanes)
                b.store_strided(value, self._address(place, spot, type), 0, stride, spot.left)
        columns = [self._returned(number, spots, results) for number in self.program.returned]
        return [[column[n] for column in columns] for n in range(len(spots))]

    def _returned(
        self, number: int, spots: Sequence[Spot], results: list[dict[int, Value]]
    ) -> list[Value]:
        b, lanes = self.b, spots[0].lanes
        if (packed := self._packed(number, results, lanes)) is not None:
            return [b.slice(packed, n * lanes, lanes) for n in range(len(spots))]
        pairs = zip(results, spots, strict=True)
        return [b.splat(self._value(number, each, spot), lanes) for each, spot in pairs]

    def _packed(self, number: int, results: list[dict[int, Value]], lanes: int) -> Value | None:
        """A last quantization, and any lookup after it, of all spots in one register."""
        b, step = self.b, self.program.steps[number]
        if number not in self._deferred or not (b.x86 or b.neon) or lanes == 1 or b.lanes % lanes:
            return None
        if step.op == "lookup":
            indices = self._packed(step.args[0], results, lanes)
            return None if indices is None else self._look_up(step, indices)
        zeros = [each[zero] for each in results for zero in step.args[1:]]
        if step.type.bits != 8 or any(z.type.lanes > 1 or z.text != zeros[0].text for z in zeros):
            return None
        vectors, share = [b.splat(each[step.args[0]], lanes) for each in results], b.lanes // lanes
        registers = [
            b.widen(b.concat(vectors[start : start + share]), b.lanes)
            for start in range(0, len(vectors), share)
        ]
        return pack_bytes(b, registers, zeros[0] if zeros else None, step.type)

    def _evaluate(self, spot: Spot) -> dict[int, Value]:
        values: dict[int, Value] = {}
        for number in range(len(self.program.steps)):
            if number not in self._deferred:
                values[number] = self._value(number, values, spot)
        return values

    def _value(self, number: int, values: dict[int, Value], spot: Spot) -> Value:
        if number in values:
            return values[number]
        step = self.program.steps[number]
        return self._step(step, [self._value(arg, values, spot) for arg in step.args], spot)

    def _look_up(self, step: Statement, indices: Value) -> Value:
        assert isinstance(step.data, Place)
        table = self.b.offset(self.slots[step.data.slot.index], step.data.start)
        return self.b.convert(look_up(self.b, table, indices), step.type)

    def _step(self, step: Statement, operands: list[Value], spot: Spot) -> Value:
        b = self.b
        if step.op == "lookup":
            return self._look_up(step, operands[0])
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
        starts_inside = spot.skip == 0 or (isinstance(left, int) and left > 0)
        if starts_inside and spot.lanes * type.itemsize <= SLACK:
            left = None
        return self.b.load(type.x(spot.lanes), address, 0, left, place.steady)

    def _store_packed(self, place: Place, spots: Sequence[Spot], packed: Value) -> None:
        b, lanes, type = self.b, spots[0].lanes, packed.type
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
