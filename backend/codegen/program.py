"""Plan the elementwise part of a kernel: what it computes, and where its operands lie."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rewrite.backend.body import Array, Body, Node, Value
from rewrite.backend.codegen.addressing import Arguments, Slot, Space, Walk
from rewrite.backend.codegen.expressions import UNBOUNDED, Expr, Range, Refusal, in_order, table
from rewrite.backend.codegen.lookup import tabulate
from rewrite.backend.codegen.translate import (
    ELEMENTWISE,
    data_inputs,
    element_type,
    trailing_axes,
    translate,
)
from rewrite.backend.codegen.types import Type
from rewrite.backend.kernel import ALIGNMENT, Packed, Read, Write
from rewrite.backend.layout import Layout
from rewrite.engine.graph.symbols import Size

DIVISION_BY_ZERO = "integer division by zero"
_TABLE_SIZE = 1 << 14
_BYTES = (np.dtype(np.uint8), np.dtype(np.int8))
_CHEAP = ("QuantizeLinear", "DequantizeLinear", "Identity", "Relu", "Clip", "Add", "Sub")
_LONGEST_TABULATED = 32


@dataclass(frozen=True)
class Place:
    """A tensor in memory, `start` bytes from the address in `slot`."""

    slot: Slot
    walk: Walk
    start: int = 0
    steady: bool = False  # never written while the kernel runs


@dataclass(frozen=True)
class Statement:
    """One primitive of a program, or one of its leaves."""

    op: str
    type: Type
    args: tuple[int, ...]  # earlier steps
    data: Place | float | None


@dataclass(frozen=True)
class Program:
    """All that the IR depends on, so it serves as a key. It holds no constant's value."""

    steps: tuple[Statement, ...]
    returned: tuple[int, ...]
    stored: tuple[tuple[int, Place], ...]

    @property
    def faults(self) -> tuple[str, ...]:
        return (DIVISION_BY_ZERO,) if any(step.op == "divisor" for step in self.steps) else ()

    def __str__(self) -> str:
        leaves = ("source", "table", "literal")
        names = [step.op for step in self.steps if step.op not in leaves]
        return ", ".join(names + ["store"] * len(self.stored))


class Formulas:
    """The expressions for some values of a body, in terms of its operands and of `sources`."""

    def __init__(
        self,
        body: Body,
        results: Sequence[Value],
        sources: Sequence[Value] = (),
        exact: bool = False,  # whether the sources are exact copies of elements, as a maximum is
        ranges: Mapping[Value, Range] | None = None,  # that some of the sources are known to lie in
    ) -> None:
        self._known: dict[Hashable, Expr] = {}
        for number, source in enumerate(sources):
            type = element_type(source.dtype)
            span = type.limits if type.is_integer and not exact else UNBOUNDED
            span = (ranges or {}).get(source, span)
            self._known[source, 0] = Expr("source", type, (), number, span, not exact)
        self._body = body
        self._nodes = self._needed(results, sources)
        self._origins: dict[Value, Value] = {}  # the byte that a value is a function of
        for node in self._nodes:
            inputs = [self._input(node, index) for index in range(data_inputs(node))]
            self._known[node.output, 0] = self._tabulated(node, inputs) or translate(node, inputs)
        self.results = {value: self._leaf(value, 0) for value in results}
        self.order = in_order(self.results.values())

    def _needed(self, results: Sequence[Value], sources: Sequence[Value]) -> list[Node]:
        wanted: set[Value | None] = {value for value in results if value not in sources}
        nodes = []
        for node in reversed(self._body.nodes):
            if wanted.isdisjoint(node.outputs):
                continue
            if node.op not in ELEMENTWISE or not wanted.isdisjoint(node.outputs[1:]):
                raise Refusal(f"{node.op} is not elementwise")
            wanted.update(v for v in node.inputs[: data_inputs(node)] if v not in sources)
            nodes.append(node)
        return nodes[::-1]

    def _tabulated(self, node: Node, inputs: list[Expr | None]) -> Expr | None:
        """A lookup, if the node ends a chain from one byte to another that is not just affine."""
        varying = {
            self._origins.get(value, value)
            for value, expr in zip(node.inputs, inputs, strict=False)
            if value and expr and not (value.constant is not None and value.size == 1)
        }
        if len(varying) != 1 or (origin := varying.pop()).dtype not in _BYTES:
            return None
        if (origin, 0) not in self._known or self._known[origin, 0].op == "table":
            return None
        self._origins[node.output] = origin
        if node.op != "QuantizeLinear" or node.output.dtype not in _BYTES:
            return None
        chain = [each for each in self._nodes if self._origins.get(each.output) is origin]
        if all(each.op in _CHEAP for each in chain) or len(chain) > _LONGEST_TABULATED:
            return None
        index = self._known[origin, 0]
        alone = {origin: Expr("source", index.type)}
        for each in chain:
            given = each.inputs[: data_inputs(each)]
            operands = [(alone.get(v) or self._leaf(v, 0)) if v else None for v in given]
            # With no range, nothing is folded: the table is made op by op, as ONNX says.
            alone[each.output] = replace(translate(each, operands), range=UNBOUNDED)
        results = tabulate(alone[node.output])
        if results is None:
            return None
        return Expr("lookup", alone[node.output].type, (index,), results)

    def _input(self, node: Node, index: int) -> Expr | None:
        value = node.inputs[index]
        return None if value is None else self._leaf(value, trailing_axes(node, index))

    def _leaf(self, value: Value, trailing: int) -> Expr:
        if (value, trailing) not in self._known:
            if (value, 0) in self._known and value not in self._body.operands:
                raise Refusal("parameters along an axis are computed in the same body")
            type = element_type(value.dtype)
            if (
                value.constant is not None
                and value.size == max((1, *value.constant.shape)) <= _TABLE_SIZE
            ):
                leaf = table(type, value.constant.reshape(value.constant.shape + (1,) * trailing))
            else:
                leaf = Expr("load", type, data=(value, trailing))
            self._known[value, trailing] = leaf
        return self._known[value, trailing]

    @property
    def tensors(self) -> list[Value]:
        return [expr.data[0] for expr in self.order if expr.op == "load"]

    def layouts(self, shape: Sequence[Size], layouts: Mapping[Value, Layout]) -> list[Layout]:
        """How each tensor that is read lies, broadcast to `shape`."""
        found = []
        for expr in self.order:
            if expr.op == "load":
                value, trailing = expr.data
                found.append(_spread(_layout_of(value, layouts), trailing, shape))
            elif expr.op == "table" and expr.data.ndim:
                found.append(_spread(Layout.dense(expr.data.shape), 0, shape))
        return found

    def plan(
        self,
        space: Space,
        layouts: Mapping[Value, Layout],
        arguments: Arguments,
        stored: Mapping[Value, Layout],
        in_place: bool = True,
        spent: Sequence[Value] = (),  # more inputs that the result may overwrite
        gather: bool = False,  # read an operand that lies crosswise as it is, and not from a copy
    ) -> Program:
        """Add the operands to `arguments`, the `stored` results last. The rest are returned."""
        tables = _Tables(space, arguments)
        numbers = {expr: number for number, expr in enumerate(self.order)}
        steps, replaceable = [], list(spent)
        for expr in self.order:
            data = expr.data if expr.op in ("source", "literal") else None
            if expr.op == "table":
                data = tables.add(expr.data)
            elif expr.op == "lookup":
                data = tables.add(expr.data, indexed=True)
            elif expr.op == "load":
                value, trailing = expr.data
                data = _read(value, trailing, space, layouts, arguments, gather)
                if not data.steady and set(self._body.readers(value)) <= set(self._nodes):
                    replaceable.append(value)
            op = "load" if expr.op == "table" else expr.op
            steps.append(Statement(op, expr.type, tuple(numbers[arg] for arg in expr.args), data))
        tables.finish()
        if any(value.shape != space.shape for value in stored):
            raise Refusal("the results differ in shape")
        walks = [space.walk(layout, arguments) for layout in stored.values()]
        if any(walk.sizes[-1] for walk in walks):
            raise Refusal("a result is not evenly spaced along the vector loop")
        over = tuple(replaceable) if in_place and len(stored) == 1 else ()
        places = tuple(
            (numbers[self.results[value]], Place(arguments.add(Write(value, layout, over)), walk))
            for (value, layout), walk in zip(stored.items(), walks, strict=True)
        )
        returned = tuple(numbers[expr] for v, expr in self.results.items() if v not in stored)
        return Program(tuple(steps), returned, places)


class _Tables:
    """All small constants of a program in one block, which takes one register to address."""

    def __init__(self, space: Space, arguments: Arguments) -> None:
        self._space, self._arguments = space, arguments
        self._block = bytearray()
        self._slot: Slot | None = None
        ones = len(space.groups)
        self._nowhere = Walk(((0,),) * ones, ((),) * ones)

    def add(self, array: Array, indexed: bool = False) -> Place:
        if self._slot is None:
            self._slot = self._arguments.add(Packed(None, (), lambda: array))  # see `finish`
        walk = self._nowhere
        if array.ndim and not indexed:
            layout = _spread(Layout.dense(array.shape), 0, self._space.shape)
            walk = self._space.walk(layout, self._arguments)
            if walk.sizes[-1]:
                raise Refusal("a constant is not evenly spaced along the vector loop")
        self._block += bytes(-len(self._block) % (ALIGNMENT if array.ndim else array.itemsize))
        place = Place(self._slot, walk, len(self._block), steady=True)
        self._block += array.tobytes()
        return place

    def finish(self) -> None:
        if self._slot is not None:
            block = bytes(self._block)
            packed = Packed(("tables", block), (), lambda: np.frombuffer(block, np.uint8))
            self._arguments.items[self._slot.index] = packed


def _layout_of(value: Value, layouts: Mapping[Value, Layout]) -> Layout:
    return layouts.get(value) or Layout.dense(value.shape)


def _spread(layout: Layout, trailing: int, shape: Sequence[Size]) -> Layout:
    layout = Layout(layout.shape + (1,) * trailing, layout.strides + (0,) * trailing)
    sizes = zip(layout.shape[::-1], shape[::-1], strict=False)
    if len(layout.shape) > len(shape) or any(own not in (1, full) for own, full in sizes):
        raise Refusal("an operand is larger than the result")
    return layout.broadcast(shape)


def _read(
    value: Value,
    trailing: int,
    space: Space,
    layouts: Mapping[Value, Layout],
    arguments: Arguments,
    gather: bool,
) -> Place:
    layout = _layout_of(value, layouts)
    spread = _spread(layout, trailing, space.shape)
    runs = space.runs(spread, space.groups[-1])
    if len(runs) > 1 or (runs[0][1] not in (0, 1) and not gather):
        missing = len(space.shape) - trailing - value.rank
        order = [axis - missing for axis in space.order if 0 <= axis - missing < value.rank]
        layout = Layout.dense(value.shape, order)
        spread = _spread(layout, trailing, space.shape)
        if len(space.runs(spread, space.groups[-1])) > 1:
            raise Refusal("an operand is broadcast along a part of the vector loop")
    slot = arguments.add(Read(value, layout))
    return Place(slot, space.walk(spread, arguments), steady=value.shape != space.shape)
