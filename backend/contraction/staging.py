"""Move operands into the form that an instruction wants: converted, padded or interleaved."""

from collections.abc import Sequence

from rewrite.backend import body
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.types import I32, Type
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import Arg, Param, Read
from rewrite.backend.layout import Layout
from rewrite.backend.tensorize.unify import Conversion, Match


def within(b: Builder, x: Index, size: Index) -> Value:
    return (b.index(x) >= 0) & (b.index(x) < size)


def optional_read(value: body.Value | None) -> Arg:
    return Param(0) if value is None else Read(value, Layout.dense(value.shape))


class Converter:
    """Emits a `Conversion`, given the zero point in the source's type."""

    def __init__(self, b: Builder, conversion: Conversion, zero: Value | None) -> None:
        self.b, self.conversion = b, conversion
        self.source, self.target = conversion.source, conversion.target
        self.source_zero = b.const(self.source, 0) if zero is None else zero
        self.lanes = 4 * b.lanes // self.target.itemsize  # that fill a register once converted

    def __call__(self, values: Value) -> Value:
        b = self.b
        match self.conversion.kind:
            case "shift":
                return b.bitcast(values ^ 0x80, self.target)
            case "widen":
                return b.convert(values, self.target) - b.convert(self.source_zero, self.target)
        return values

    @property
    def zero(self) -> Value:
        """The converted zero point, which is what padding holds."""
        return self(self.source_zero)

    @property
    def wide_zero(self) -> Value:
        return self.b.convert(self.zero, I32)

    def fill(self, target: Value, start: Index, stop: Index) -> None:
        """Write padding. Like `copy`, it may go on for up to a vector past `stop`."""
        with self.b.loop(start, stop, self.lanes) as at:
            self.b.store(self.b.splat(self.zero, self.lanes), target, at.index)

    def fill_source(self, target: Value, count: int) -> None:
        """Write padding that has yet to be converted."""
        with self.b.loop(0, count, self.lanes) as at:
            self.b.store(self.b.splat(self.source_zero, self.lanes), target, at.index)

    def copy(self, target: Value, source: Value, start: Index, stop: Index) -> None:
        with self.b.loop(start, stop, self.lanes) as at:
            values = self.b.load(self.source.x(self.lanes), source, at.index)
            self.b.store(self(values), target, at.index)


def data_converter(b: Builder, match: Match, zero: Value | None) -> Converter:
    """`zero` is the address of the data's zero point, if it has one."""
    return Converter(b, match.data, None if zero is None else b.load(match.data.source, zero))


def interleave(b: Builder, rows: Sequence[Value]) -> list[Value]:
    """Element 0 of every row, then element 1 of every row, and so on, in as many vectors.

    x86 zips only within each 16 bytes, so the rows are first permuted to make up for that.
    """
    count, element = len(rows), rows[0].type.element
    size = rows[0].type.lanes * element.itemsize
    quarters, unit = max(1, size // 16), Type("uint", 8 * min(16, size) // count)
    if count == 1:
        return list(rows)
    if count > (lanes := rows[0].type.lanes):  # too short to be zipped so often
        joined = b.concat(rows)
        order = [row * lanes + lane for lane in range(lanes) for row in range(count)]
        return [b.shuffle(joined, None, order[n * lanes : (n + 1) * lanes]) for n in range(count)]
    order = [slot * quarters + quarter for quarter in range(quarters) for slot in range(count)]
    streams = [[b.shuffle(b.bitcast(row, unit), None, order)] for row in rows]
    bits = element.bits
    while len(streams) > 1:
        streams = [
            [part for x, y in zip(*streams[n : n + 2], strict=True) for part in _zip(b, x, y, bits)]
            for n in range(0, len(streams), 2)
        ]
        bits *= 2
    return [b.bitcast(vector, element) for vector in streams[0]]


def _zip(b: Builder, x: Value, y: Value, bits: int) -> list[Value]:
    x, y = (b.bitcast(value, Type("uint", bits)) for value in (x, y))
    lanes = x.type.lanes
    half = min(lanes, 128 // bits) // 2
    firsts = [start + n for start in range(0, lanes, 2 * half) for n in range(half)]
    return [
        b.shuffle(x, y, [side + skip + n for n in firsts for side in (0, lanes)])
        for skip in (0, half)
    ]
