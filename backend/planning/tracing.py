"""Goes through the operations with symbolic sizes, and says of each what there is to do.

All that follows from constants and from shapes is worked out here. Float16 values are held as
float32 between operations, as ONNX Runtime holds them.
"""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from rewrite.backend import contraction, ops
from rewrite.backend.body import Array, Node, Shape, Value
from rewrite.backend.planning.assumptions import INPUT, Assumptions
from rewrite.backend.planning.nodes import BLOCK_PRODUCT, dequantized, floats_of, nodes_of
from rewrite.backend.planning.operations import Operation, Operations, Slot
from rewrite.backend.planning.views import is_view, is_view_op
from rewrite.backend.runtime.executable import Pins
from rewrite.backend.sizes import is_fixed
from rewrite.backend.target import Target
from rewrite.engine.graph.evaluate import evaluate
from rewrite.engine.graph.node_checks import attributes_key
from rewrite.engine.graph.op_inference import infer_op
from rewrite.engine.graph.sizes import Fact
from rewrite.engine.graph.symbols import Size, Symbol
from rewrite.engine.ops.call import (
    Call,
    InvalidNode,
    Opaque,
    Partial,
    Trait,
    Undecided,
    count,
    is_plain,
    may_wrap,
)
from rewrite.engine.ops.registry import call_on, entry_of
from rewrite.engine.ops.schemas import plain

DataType = ir.DataType
_INTEGERS = [each for each in DataType if each.is_integer() and each.bitwidth >= 8]
NATIVE_TYPES = frozenset([DataType.BOOL, DataType.FLOAT, DataType.DOUBLE, *_INTEGERS])
_SIZE_TYPES = (DataType.INT64, DataType.INT32, DataType.BOOL)
_PORTABLE = NATIVE_TYPES | {DataType.FLOAT16, DataType.STRING}  # to Python, from ONNX Runtime
MAX_FOLLOWED = 256  # elements of a tensor of sizes
MAX_DENSE_FILL = 4096  # elements of a constant fill that is written out; others stay one element
MAX_PASSES = 8
_FILLS = ("ConstantOfShape", "Expand")


class Side(Enum):
    NATIVE = auto()  # unless the kernel generators refuse it
    HOST = auto()
    EITHER = auto()  # views and shape arithmetic: no work, so they stay where their neighbours are


class Reading(NamedTuple):
    """Elements of a result that are sizes, by their positions in it."""

    value: Value
    sizes: Mapping[int, Symbol]


@dataclass(frozen=True)
class TracedOp:
    side: Side
    nodes: tuple[Node, ...] = ()
    readings: tuple[Reading, ...] = ()  # come before the nodes...
    counting: Node | None = None  # ...and after this


class _Typed(NamedTuple):
    call: Call
    types: tuple[Any, ...]
    shapes: tuple[Partial, ...] = ()  # none if the entry does not model the node
    elements: Partial | None = None


def has_kernel(operation: Operation) -> bool:
    domain, name = operation.op
    known = name in ops.OPS or name in contraction.OPS or is_view_op(name)
    return operation.is_plain and (operation.op == BLOCK_PRODUCT if domain else known)


def bound_until(operation: Operation, end: int) -> int:
    """Values such as bfloat16 have no numpy form, so they stay within one run of the host."""
    bound = (s for s in operation.writes if s.type is None or not _is_portable(s.type))
    return max((slot.last_use for slot in bound if slot.last_use < end), default=-1)


def _is_portable(kind: ir.TypeProtocol) -> bool:
    return not isinstance(kind, ir.TensorType) or kind.dtype in _PORTABLE


class Trace:
    def __init__(self, operations: Operations, target: Target, pins: Pins) -> None:
        self._operations, self._ranks = operations, pins.ranks
        self._types = NATIVE_TYPES | ({DataType.FLOAT16} if target.has_halves else set())
        self._constants: dict[Hashable, Any] = {}  # the same in every pass
        self.sizes = Assumptions(pins.sizes)
        for number in reversed(range(MAX_PASSES)):
            self.sizes.may_learn = number > 0
            self._go_through()
            if not self.sizes.has_learnt:
                break

    def _go_through(self) -> None:
        self.sizes.begin()
        self.values: dict[Slot, Value] = {}
        self.elements: dict[Value, Partial] = {}  # of tensors of sizes, as far as they are known
        self._read: dict[Value, Partial] = {}  # likewise, once the run has read the others
        self.entering: dict[Slot, Shape | None] = {}  # as they are first spelt; None: of any rank
        self.steps: list[TracedOp] = []
        self._typings: dict[Hashable, _Typed] = {}
        self._bound_until = -1
        names: dict[Size, str] = {}
        for slot in self._operations.inputs.values():
            for axis, size in enumerate(slot.shape or ()):
                names.setdefault(size, f"size {axis} of '{slot.name}'")
            self._enter(slot, slot.shape, INPUT, names)
        for operation in self._operations.listed:
            self.sizes.place = f"node '{operation.site.name}' ({operation.node.op_type})"
            self.steps.append(self._step(operation))

    def value(self, slot: Slot | None) -> Value | None:
        """None for what only the host can hold."""
        if slot is None:
            return None
        if slot.tensor is None or slot.dtype not in self._types:
            return self.values.get(slot)
        if slot not in self._constants:
            self._constants[slot] = Value.of(_widened(slot.tensor.numpy()), slot.name)
        constant: Value = self._constants[slot]
        return constant

    def is_known(self, value: Value | None) -> bool:
        """Whether no kernel and no host is needed to tell its elements."""
        if value is None or value.constant is not None or value.blocks:
            return value is not None
        return None not in self.elements.get(value, [None])

    def _enter(
        self, slot: Slot, shape: Partial | None, birth: int, names: Mapping[Size, str]
    ) -> None:
        """A value that comes from the caller or the host. Symbols in `shape` get new names."""
        if slot.name in self._ranks and (shape is None or len(shape) != self._ranks[slot.name]):
            shape = [None] * self._ranks[slot.name]
        if slot.dtype not in self._types or shape is None:
            if slot.dtype in self._types:
                self.entering[slot] = None
            return
        self.entering[slot] = raw = tuple(
            size
            if isinstance(size, int)
            else self.sizes.new(names.get(size or 0, f"size {axis} of '{slot.name}'"), birth)
            for axis, size in enumerate(shape)
        )
        self._new(slot, slot.dtype, raw)

    def _new(self, slot: Slot | None, dtype: Any, shape: Partial) -> Value:
        sizes = tuple(self.sizes.spelt(size) for size in shape if size is not None)
        value = Value(_held(dtype), sizes, name=slot.name if slot else "")
        if slot is not None:
            self.values[slot] = value
        return value

    def _step(self, operation: Operation) -> TracedOp:
        position = len(self.steps)
        if (step := self._folded(operation)) is not None:
            return step
        native = position > self._bound_until and not operation.site.on_host
        native = native and has_kernel(operation)
        readings = self._readings(operation) if native else ()
        typed = self._typed(operation, readings)
        for slot, kind in zip(operation.outputs, typed.types if typed else (), strict=False):
            if slot is not None and slot.type is None and isinstance(kind, DataType):
                slot.type = ir.TensorType(kind)
        step = self._traced(operation, typed, readings, native) if typed else None
        if step is not None:
            return step
        self._bound_until = max(
            self._bound_until, bound_until(operation, len(self._operations.listed))
        )
        for slot in operation.writes:
            if any(_may_be_native(reader) for reader in slot.readers):
                self._enter(slot, slot.shape, position, {})
        return TracedOp(Side.HOST)

    def _folded(self, operation: Operation) -> TracedOp | None:
        """An operation on constants, unless it is a large fill or is random."""
        values = list(map(self.value, operation.inputs))
        pairs = list(zip(operation.inputs, values, strict=True))
        fixed = (s.tensor is not None or (v and v.constant is not None) for s, v in pairs if s)
        if not operation.is_plain or operation.op[0] or not operation.reads or not all(fixed):
            return None
        if (key := (operation, *values)) not in self._constants:
            self._constants[key] = self._results(
                operation, [slot and self.array(slot) for slot in operation.inputs]
            )
        if (results := self._constants[key]) is None:
            return None
        for slot, (dtype, value) in zip(operation.outputs, results, strict=False):
            if slot is not None:
                slot.type, self.values[slot] = slot.type or ir.TensorType(dtype), value
        return TracedOp(Side.EITHER)

    def array(self, slot: Slot) -> Array:
        """A constant, in its own dtype."""
        if slot.tensor is not None:
            return slot.tensor.numpy()
        value = self.values[slot]
        assert slot.dtype is not None
        array = floats_of(value.blocks) if value.blocks else value.constant
        return np.asarray(array, slot.dtype.numpy())

    def _results(
        self, operation: Operation, arrays: list[Any]
    ) -> list[tuple[DataType, Value]] | None:
        stated = {name: plain(each) for name, each in operation.node.attributes.items()}
        call = call_on(operation.op, operation.opset, arrays, stated, len(operation.outputs))
        if not call.is_pure() or call.opacity():
            return None
        if call.name in _FILLS and count(call.result()) > MAX_DENSE_FILL:
            return None
        slot = operation.writes[0]
        only_multiplied = all(
            each.op == ("", "MatMul") and each.inputs[0] is not slot for each in slot.readers
        )
        if (
            only_multiplied
            and slot.last_use < len(self._operations.listed)
            and (blocks := dequantized(call, arrays))
        ):
            value = Value(_held(DataType.FLOAT), arrays[0].shape, name=slot.name, blocks=blocks)
            return [(DataType.from_numpy(arrays[1].dtype), value)]
        results = evaluate(operation.node, operation.opset, arrays)
        if results is None or not all(
            isinstance(each, np.ndarray) and is_plain(each.dtype) for each in results
        ):
            return None
        found = [(DataType.from_numpy(each.dtype), Value.of(_widened(each))) for each in results]
        return found if self._types.issuperset(dtype for dtype, _ in found) else None

    def _readings(self, operation: Operation) -> tuple[Reading, ...]:
        """Symbols for the elements that steer the operation, and that only the run can tell."""
        entry, position, found = entry_of(operation.op), len(self.steps), {}
        for slot in (slot for at, slot in enumerate(operation.inputs) if at in entry.steering):
            value = self.value(slot)
            if (
                value
                and value.dtype.kind == "i"
                and not self.is_known(value)
                and _is_followed(value.shape)
            ):
                known = self._with(value, ()) or [None] * count(value.shape)
                label, signed = f"element {{}} of '{value.name}'", entry.steered_by_negatives
                found[value] = {
                    at: self.sizes.new(label.replace("{}", str(at), 1), position, signed)
                    for at, size in enumerate(known)
                    if size is None
                }
        return tuple(Reading(*each) for each in found.items() if each[1])

    def _with(self, value: Value, readings: Sequence[Reading]) -> Partial | None:
        if value.constant is not None:
            tracked = DataType.from_numpy(value.dtype) in _SIZE_TYPES and _is_followed(value.shape)
            return tuple(map(int, value.constant.flat)) if tracked else None
        known = self._read.get(value) or self.elements.get(value)
        for sizes in (reading.sizes for reading in readings if reading.value is value):
            known = [sizes.get(at, size) for at, size in enumerate(known or [None] * len(sizes))]
        return known and tuple(size and self.sizes.spelt(size) for size in known)

    def _typed(self, operation: Operation, readings: Sequence[Reading]) -> _Typed | None:
        if not operation.is_plain:
            return None
        entry, contents, facts = entry_of(operation.op), {}, list[Any]()
        for at, slot in enumerate(operation.inputs):
            value = self.value(slot)
            if slot is None or value is None:
                shape = (
                    tuple(slot.tensor.shape.numpy()) if slot and slot.tensor is not None else None
                )
                facts.append(slot and Fact(slot.dtype or slot.type, shape))
                continue
            elements: Any = self._with(value, readings)
            facts.append(Fact(slot.dtype, tuple(map(self.sizes.spelt, value.shape)), elements))
            if at in entry.steering and value.constant is not None and elements is None:
                contents[at] = self.array(slot)
        attributes, outputs = operation.node.attributes.data, len(operation.outputs)
        steered = tuple(each.tobytes() for each in contents.values())
        key = operation.op, attributes_key(attributes.values()), tuple(facts), steered, outputs
        if key not in self._typings:
            stated = {name: plain(each) for name, each in attributes.items()}
            call = entry(operation.op, operation.opset, facts, stated, outputs, contents)
            call.sizing = self.sizes
            bare = tuple(
                f and f._replace(elements=None if None in (f.elements or ()) else f.elements)
                for f in facts
            )
            try:
                drafts = infer_op(
                    operation.op, operation.opset, bare, attributes, outputs, contents
                )
            except InvalidNode:
                return None
            self._typings[key] = _described(call, tuple(draft.type for draft in drafts))
        return self._typings[key]

    def _traced(
        self, operation: Operation, typed: _Typed, readings: tuple[Reading, ...], native: bool
    ) -> TracedOp | None:
        """None if the host must tell the shapes of the results."""
        call, types, shapes, elements = typed
        counting = None
        if native and call.name == "NonZero" and shapes and shapes[0][0] is not None:
            total = Value(np.dtype(np.int64), ())
            found = self.sizes.new(f"size 1 of '{operation.writes[0].name}'", len(self.steps))
            counting = Node(ops.COUNT, (self.value(operation.reads[0]),), (total,))
            shapes, readings = ([shapes[0][0], found],), (Reading(total, {0: found}),)
        if (
            len(shapes) != len(types)
            or any(None in shape for shape in shapes)
            or not self._types.issuperset(types)
        ):
            return None
        inputs = list(map(self.value, operation.inputs))
        lacking = any(
            slot and not value for slot, value in zip(operation.inputs, inputs, strict=True)
        )
        if readings and (lacking or call.outdated):
            return None
        for reading in readings:
            self._read[reading.value] = self._with(reading.value, readings) or ()
        outputs = tuple(map(self._new, operation.outputs, types, shapes))
        if not any(0 not in value.shape for value in outputs) and all(
            is_fixed(*v.shape) for v in outputs
        ):
            for slot, value in zip(operation.outputs, outputs, strict=True):
                self._make_constant(slot, value, ())
            return TracedOp(Side.NATIVE if readings else Side.EITHER, (), readings, counting)
        if elements is not None:
            self.elements[outputs[0]] = elements
            if is_fixed(*elements):
                self._make_constant(operation.outputs[0], outputs[0], elements)
            if None not in elements:
                return TracedOp(Side.NATIVE if readings else Side.EITHER, (), readings)
        nodes = (
            None
            if lacking or call.outdated or not native
            else nodes_of(call, inputs, outputs, types)
        )
        if nodes is None:
            if readings:
                return TracedOp(
                    Side.NATIVE, (Node(call.name + " on the host", (), outputs),), readings
                )
            return TracedOp(Side.HOST)
        free = is_view(nodes[-1]) and not readings
        return TracedOp(Side.EITHER if free else Side.NATIVE, nodes, readings, counting)

    def _make_constant(self, slot: Slot | None, value: Value, elements: Partial) -> None:
        shape: Any = value.shape
        key = value.dtype, shape, tuple(elements)
        if key not in self._constants:
            self._constants[key] = Value.of(np.array(elements).astype(value.dtype).reshape(shape))
        if slot is not None:
            self.values[slot] = self._constants[key]


def _described(call: Call, types: tuple[Any, ...]) -> _Typed:
    try:
        shapes = tuple((call.checked_shapes() or ())[: len(types)])
    except (Opaque, Undecided):
        return _Typed(call, types)
    if len(shapes) == len(types) == 1 and types[0] in _SIZE_TYPES and _is_followed(shapes[0]):
        with suppress(Opaque, Undecided):
            elements = tuple(call.elements(types[0]))
            fits = not any(may_wrap(each, types[0]) for each in elements)
            if fits and len(elements) == count(shapes[0]) > elements.count(None):
                return _Typed(call, types, shapes, elements)
    return _Typed(call, types, shapes)


def _may_be_native(operation: Operation) -> bool:
    measures = Trait.MEASURES in entry_of(operation.op).traits
    return (has_kernel(operation) or measures) and not operation.site.on_host


def _is_followed(shape: Partial) -> bool:
    return is_fixed(*shape) and count(shape) <= MAX_FOLLOWED


def _held(dtype: DataType) -> np.dtype[Any]:
    return (DataType.FLOAT if dtype == DataType.FLOAT16 else dtype).numpy()


def _widened(array: Array) -> Array:
    return np.asarray(array, np.float32 if array.dtype == np.float16 else None)
