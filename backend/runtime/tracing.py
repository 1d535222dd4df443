"""Walks the program at one set of input shapes, and yields the bodies that need kernels.

All that follows from shapes and constants is worked out here. The walk ends at the first operation
that is the host's, or whose shape depends on a result that is not there yet.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewrite.backend.body import Array, Node, Shape, Value
from rewrite.backend.runtime.host import evaluate
from rewrite.backend.runtime.host_runs import Side, has_kernel
from rewrite.backend.runtime.program import Call, Operation, Program, Slot
from rewrite.backend.runtime.shapes import NATIVE_DTYPES, Form, Typed, infer
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import call_on, reference
from rewrite.engine.ops.schemas import NEWEST

MAX_ELEMENTS = 1 << 44  # far beyond any memory, and far below where offsets overflow
MAX_PEEKED = 16  # elements of a run-time value that a plan may depend on in passing
# Elements of a result that is worked out at plan time though a kernel could do it.
MAX_PLANNED_INDICES, MAX_PLANNED_DATA = 1 << 16, 256
MAX_DENSE_FILL = 4096  # elements of a fill that makes a shape or a bias; others stay one element
_INDEX_DTYPES = tuple(map(np.dtype, (np.int64, np.int32, np.bool_)))
_FILLS = ("ConstantOfShape", "Expand")


@dataclass(frozen=True)
class Traced:
    """What is left to compute of one call."""

    call: Call
    nodes: tuple[Node, ...]
    positions: tuple[int, ...]  # of each node's operation
    end: int  # the position after its last operation


class Trace:
    def __init__(
        self, program: Program, sides: Sequence[Side], start: int, arrays: Mapping[Slot, Any]
    ) -> None:
        self._program, self._sides, self._arrays = program, sides, arrays
        self.start = self.end = start
        self.values: dict[Slot, Value] = {}
        self.known: dict[Value, Array] = {}  # the same in every run of this plan, but no constant
        self.entries: dict[Value, Slot] = {}  # from before `start`
        self.measured: set[Slot] = set()  # the plan depends on their shapes...
        self.peeked: set[Slot] = set()  # ...and on their contents
        self.last_use: dict[Value, int] = {}

    def calls(self) -> Iterator[Traced]:
        operations = self._program.operations
        stopped = False
        while self.end < len(operations) and not stopped:
            call, first, nodes = operations[self.end].call, self.end, []
            positions: list[int] = []
            while self.end < len(operations) and operations[self.end].call is call:
                found = self._step(operations[self.end], first)
                if found is None:
                    stopped = True
                    break
                nodes += found
                positions += [self.end] * len(found)
                self.end += 1
            if nodes:
                yield Traced(call, tuple(nodes), tuple(positions), self.end)

    def _step(self, operation: Operation, first: int) -> list[Node] | None:
        """The nodes for one operation, none if it is worked out already; None to stop here."""
        form = operation.form
        if form is None or self._sides[self.end] is Side.HOST:
            return None
        if all(slot.constant for slot in operation.writes):  # by an earlier plan
            return []
        inputs = self._operands(operation, form)
        if inputs is None:
            return None
        typed = infer(form, inputs, len(operation.outputs))
        if typed is None:
            return None
        if Trait.MEASURES in form.entry.traits:
            return self._define(operation, [_measure(form, inputs[0], typed)], constant=False)
        for position, array in typed.promoted.items():
            inputs += [None] * (position + 1 - len(inputs))
            inputs[position] = Value.of(array)
        constant = all(slot.constant for slot in operation.reads)
        sizes = [math.prod(shape) for _, shape in typed.results]
        if max(sizes) > MAX_ELEMENTS:
            raise MemoryError(
                f"node '{operation.call.name}' has a result of {max(sizes):,} elements"
            )
        contents = [self._contents(slot) for slot in operation.inputs]
        if all(c is not None for c, s in zip(contents, operation.inputs, strict=True) if s):
            if form.op in _FILLS:
                slot = operation.writes[0]
                inner = constant and slot.last_use < len(self._program.operations)
                fold = sizes[0] <= MAX_DENSE_FILL and (slot.shaping or inner)
            else:
                slots = operation.writes
                indices = any(s.shaping for s in slots) or typed.results[0][0] in _INDEX_DTYPES
                most = MAX_PLANNED_INDICES if indices else MAX_PLANNED_DATA
                fold = constant or max(sizes) <= most or not has_kernel(form.op)
            if fold:
                results = evaluate(operation, contents)
                return None if results is None else self._define(operation, results, constant)
        if not any(sizes):
            empty = [np.empty(shape, dtype) for dtype, shape in typed.results]
            return self._define(operation, empty, constant=False)
        return self._nodes(operation, form, inputs, typed, first)

    def _operands(self, operation: Operation, form: Form) -> list[Value | None] | None:
        inputs: dict[int, Value] = {}
        for position, slot in enumerate(operation.inputs):
            if slot is None:
                continue
            value = self._value(slot)
            if value is not None and value.constant is None and position in form.entry.steering:
                if value in self.entries:
                    self._peek(slot, value)
                value = Value.of(self.known[value]) if value in self.known else None
            if value is None:
                return None
            inputs[position] = value
        return [inputs.get(position) for position in range(max(inputs, default=-1) + 1)]

    def _value(self, slot: Slot) -> Value | None:
        if slot.constant is not None:
            return slot.constant if slot.constant.dtype in NATIVE_DTYPES else None
        if slot not in self.values:
            array = self._arrays.get(slot)
            if not isinstance(array, np.ndarray) or array.dtype not in NATIVE_DTYPES:
                return None
            varying = slot.varying(array.ndim)
            value = self.values[slot] = Value(array.dtype, array.shape, None, varying, slot.name)
            self.entries[value] = slot
            self.measured.add(slot)
            if slot.shaping and array.ndim <= 1 and array.size <= MAX_PEEKED:
                self._peek(slot, value)
        return self.values[slot]

    def _peek(self, slot: Slot, value: Value) -> None:
        self.peeked.add(slot)
        self.known[value] = np.array(self._arrays[slot], order="C")

    def _contents(self, slot: Slot | None) -> Array | None:
        if slot is None:
            return None
        return slot.constant.constant if slot.constant else self.known.get(self.values[slot])

    def _define(self, operation: Operation, arrays: Sequence[Array], constant: bool) -> list[Node]:
        for slot, array in zip(operation.outputs, arrays, strict=True):
            if slot is not None and constant:
                slot.constant = Value.of(array, slot.name)
            elif slot is not None:
                varying = slot.varying(array.ndim)
                self.values[slot] = Value(array.dtype, array.shape, None, varying, slot.name)
                self.known[self.values[slot]] = array
        return []

    def _nodes(
        self, operation: Operation, form: Form, inputs: list[Value | None], typed: Typed, first: int
    ) -> list[Node] | None:
        if form.op == "Concat":
            inputs = [value for value in inputs if value and value.size]
        data = (value for n, value in enumerate(inputs) if n not in form.entry.steering)
        if any(v and not v.size for v in data) or any(0 in shape for _, shape in typed.results):
            return None
        outputs = []
        for slot, (dtype, shape) in zip(operation.outputs, typed.results, strict=True):
            if slot is not None and slot.sizes is not None:
                varying = slot.varying(len(shape))
            else:
                varying = self._varying(shape, inputs, operation.call, first)
            outputs.append(Value(dtype, shape, None, varying, slot.name if slot else ""))
            if slot is not None:
                self.values[slot] = outputs[-1]
                self.last_use[outputs[-1]] = slot.last_use
        return [_simplified(Node(form.op, tuple(inputs), tuple(outputs), typed.attrs))]

    def _varying(
        self, shape: Shape, inputs: Sequence[Value | None], call: Call, first: int
    ) -> frozenset[int]:
        """A guess for a value inside a function. A wrong one costs speed, nothing else."""
        dynamic = [value for value in inputs if value and value.varying]
        if not dynamic:
            return frozenset()
        if alike := [value.varying for value in dynamic if value.shape == shape]:
            return frozenset().union(*alike)
        last = self._program.operations[first]
        for position in range(first, len(self._program.operations)):
            if self._program.operations[position].call is not call:
                break
            last = self._program.operations[position]
        result = last.writes[0] if last.writes else None
        if result is None or len(result.sizes or ()) != len(shape):
            return frozenset(range(len(shape)))
        return result.varying(len(shape))


def _measure(form: Form, value: Value | None, typed: Typed) -> Array:
    assert value is not None
    stand_in = np.broadcast_to(np.False_, value.shape)
    return reference(call_on(("", form.op), NEWEST, [stand_in], typed.attrs, 1), [stand_in])[0]


def _simplified(node: Node) -> Node:
    """The node in terms that kernels and views know."""
    if node.op != "ConstantOfShape":
        return node
    return Node("Expand", (Value.of(node.attrs["value"].reshape(())), node.inputs[0]), node.outputs)
