"""A declared instruction: what it computes, and the steps that emit it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.types import F32, I8, I16, I32, I64, U8, U16, U32, U64, Type
from rewrite.backend.codegen.values import Value
from rewrite.grammar.errors import Span

ELEMENTS = {
    "float": F32,
    **{f"int{type.bits}": type for type in (I8, I16, I32, I64)},
    **{f"uint{type.bits}": type for type in (U8, U16, U32, U64)},
}


def spell(type: Type) -> str:
    """An element type as rule files write it."""
    return "float" if type.element == F32 else type.dtype.name


@dataclass(frozen=True)
class Operand:
    name: str
    element: Type
    loops: tuple[str, ...]  # its subscripts in `computes`


@dataclass(frozen=True)
class Saturation:
    """Each sum of this many neighbouring products is clamped before it is accumulated."""

    products: int
    to: Type


@dataclass(frozen=True)
class EmitNode:
    """A node of the `emit:` expression."""

    action: str  # operand, broadcast, number, convert, view, sum, call, +, - or *
    type: Type
    detail: str = ""  # the operand's name, the number, or the name of the LLVM intrinsic
    inputs: tuple[EmitNode, ...] = ()

    def walk(self) -> Iterator[EmitNode]:
        yield self
        for step in self.inputs:
            yield from step.walk()


@dataclass(frozen=True)
class Intrinsic:
    """`accumulator[lane] += factors[0] * factors[1]`, summed over `depth` products a lane.

    The lanes of a tile are its rows one after the other. One factor has a row of `depth` elements
    for each of them, and the other one for each column.
    """

    name: str
    requires: tuple[str, ...]
    accumulator: Operand
    factors: tuple[Operand, Operand]
    lanes: int
    depth: int
    saturation: Saturation | None
    emit: EmitNode
    span: Span = field(repr=False, compare=False)
    tile: tuple[int, int] | None = None  # the accumulator's rows and columns, if it has both
    by_lane: bool = False  # it can repeat any one lane of a factor, at no cost
    stated_cost: int | None = None

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def lane_loop(self) -> str:
        return self.accumulator.loops[0]

    @property
    def is_lanewise(self) -> bool:
        """Whether each lane has two factors of its own."""
        return self.tile is None and all(self.lane_loop in each.loops for each in self.factors)

    def rows_read(self, factor: Operand) -> list[int]:
        """For each lane, which of the factor's rows of `depth` elements it multiplies."""
        lanes = range(self.lanes)
        if self.tile is None:
            return list(lanes) if self.lane_loop in factor.loops else [0] * self.lanes
        return [divmod(lane, self.tile[1])[self.lane_loop not in factor.loops] for lane in lanes]

    def factor_type(self, factor: Operand) -> Type:
        """As `apply` takes it."""
        rows = self.lanes if self.tile is None else max(self.rows_read(factor)) + 1
        return factor.element.x(rows * self.depth)

    @property
    def vector(self) -> Type:
        return self.accumulator.element.x(self.lanes)

    @property
    def vector_bytes(self) -> int:
        return self.lanes * self.accumulator.element.itemsize

    @cached_property
    def cost(self) -> int:
        """Machine instructions for one use, roughly."""
        counted = ("call", "sum", "+", "-", "*")
        return self.stated_cost or max(1, sum(step.action in counted for step in self.emit.walk()))

    @property
    def speed(self) -> float:
        """Products for each machine instruction."""
        return self.lanes * self.depth / self.cost

    @cached_property
    def temporaries(self) -> int:
        """Vector registers that it needs beside its operands."""
        constants = {s for s in self.emit.walk() if s.action == "number" and s.type.lanes > 1}
        return len(constants) + (self.cost > 1)

    def apply(self, b: Builder, total: Value, first: Value, second: Value) -> Value:
        """Emit it. Each factor has `depth` neighbouring elements for every lane, or row."""
        values = {self.accumulator.name: total}
        for operand, value in zip(self.factors, (first, second), strict=True):
            value = b.bitcast(value, operand.element)
            if len(operand.loops) == 2 and operand.loops[1] in self.accumulator.loops:
                rows = range(value.type.lanes // self.depth)
                order = [i * self.depth + k for k in range(self.depth) for i in rows]
                value = b.shuffle(value, None, order)
            values[operand.name] = value
        return b.bitcast(_emit(b, self.emit, values), self.accumulator.element)

    def pair_sums(self, b: Builder, first: Value, second: Value) -> Value:
        """Of a built-in instruction that saturates: the part that multiplies the two factors."""
        assert self.saturation is not None
        values = {self.factors[0].name: first, self.factors[1].name: second}
        (part,) = (n for n in self.emit.walk() if {x.detail for x in n.inputs} == values.keys())
        return b.bitcast(_emit(b, part, values), self.saturation.to)


def _emit(b: Builder, step: EmitNode, operands: Mapping[str, Value]) -> Value:
    inputs = [_emit(b, inner, operands) for inner in step.inputs]
    match step.action:
        case "operand":  # one that every lane shares arrives repeated
            return b.slice(operands[step.detail], 0, step.type.lanes)
        case "broadcast":
            return operands[step.detail]
        case "number":
            return b.const(step.type, (float if step.type.is_float else int)(step.detail))
        case "convert":
            return b.convert(inputs[0], step.type.element)
        case "view":
            return b.bitcast(inputs[0], step.type.element)
        case "sum":
            (total,) = inputs
            while (lanes := total.type.lanes) > step.type.lanes:
                even, odd = (b.shuffle(total, None, range(start, lanes, 2)) for start in (0, 1))
                total = even + odd
            return total
        case "call":
            return b.call(step.detail, step.type, *inputs)
    return b.binary(step.action, *inputs)
