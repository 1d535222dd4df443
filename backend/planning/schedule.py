"""Lists what a run does, in order, and tracks where each tensor lies."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from rewrite.backend import ops
from rewrite.backend.body import Array, Body, Node, Shape, Value
from rewrite.backend.kernel import Arg, Kernel, Packed, Read, Write
from rewrite.backend.layout import Layout
from rewrite.backend.planning.arena import Buffer
from rewrite.backend.planning.host_models import HostModel, host_model
from rewrite.backend.planning.operations import Operations, Site, Slot
from rewrite.backend.planning.tracing import Reading, Side, Trace
from rewrite.backend.planning.views import views_of
from rewrite.backend.runtime.machine import splat
from rewrite.backend.runtime.memory import window
from rewrite.backend.runtime.signature import for_a_caller
from rewrite.backend.sizes import least, typical
from rewrite.backend.target import Target
from rewrite.engine.graph.symbols import Size, Symbol

_I64 = np.dtype(np.int64)


@dataclass(frozen=True)
class Place:
    memory: Buffer | Packed
    offset: Size  # in bytes
    layout: Layout


@dataclass(frozen=True)
class Launch:
    site: Site
    kernel: Kernel
    arguments: tuple[Place | Arg, ...]  # with a Place for each Read and Write


@dataclass(frozen=True)
class Store:
    """Sizes become the elements of an int64 tensor."""

    place: Place
    sizes: Sequence[Size]


@dataclass(frozen=True)
class Load:
    """Elements of an int64 tensor become sizes."""

    place: Place
    sizes: Mapping[int, Symbol]


class Arrival(NamedTuple):
    """A tensor from the caller or the host. Its shape must be this, whatever symbols it defines."""

    slot: Slot
    shape: Shape | None  # None: its rank is yet to be seen
    buffer: Buffer


class Departure(NamedTuple):
    slot: Slot
    place: Place


@dataclass(frozen=True, eq=False)
class HostRun:
    start: int
    model: HostModel
    given: tuple[Departure, ...]
    results: tuple[Arrival, ...]


Event = Launch | Store | Load | HostRun


class Schedule:
    def __init__(self, operations: Operations, trace: Trace, target: Target) -> None:
        self.operations, self.target, self.trace = operations, target, trace
        self.events: list[Event] = []
        self.buffers: list[Buffer] = []
        self.bodies: defaultdict[Site, list[Body]] = defaultdict(list)
        self.hosted: set[Site] = set()  # those that the host runs, wholly or in part
        self.refusals: dict[Site, str] = {}  # the kernel generators' last word on each
        self.outputs: list[Departure] = []  # those that kernels make
        self.constant_outputs: dict[str, Array] = {}
        self._places: dict[Value, list[Place]] = {}  # where it was put, then its copies
        self._halves: dict[Value, Value] = {}  # what arrived, or will leave, as float16
        halves = (s for s in operations.outputs.values() if s.dtype == ir.DataType.FLOAT16)
        self.half_outputs = {trace.values.get(slot) for slot in halves}
        self._makers: dict[Value, Site] = {}
        self._outside: set[Slot] = set(operations.inputs.values())  # Python holds these
        slots = [slot for slot in operations.inputs.values() if slot in trace.entering]
        self.inputs = tuple(map(self._arrival, slots))

    def layout(self, value: Value) -> Layout:
        return self._places[value][0].layout if value in self._places else Layout.dense(value.shape)

    def half_of(self, value: Value) -> Value | None:
        """The float16 tensor that it is, if nothing has widened that yet."""
        return None if value in self._places else self._halves.get(value)

    def keep_narrow(self, value: Value, half: Value, site: Site) -> None:
        """`half` has been written in its place."""
        self._halves[value], self._makers[value] = half, site

    def add_view(self, node: Node, site: Site) -> None:
        source = node.operand(0)
        place = self._place(source, self.layout(source), site)
        views = views_of(node, place.layout)
        if views is None:
            place = self._place(source, Layout.dense(source.shape), site)
            views = views_of(node, place.layout)
        assert views is not None
        for value, view in zip(node.outputs, views, strict=True):
            offset = place.offset + view.offset * value.dtype.itemsize
            self._places[value] = [Place(place.memory, offset, view.layout)]
            self._makers[value] = site

    def add_body(self, body: Body, kernels: Sequence[Kernel], wanted: Size, site: Site) -> None:
        """`wanted` is 1 where the body has something to do, and else 0."""
        for kernel in kernels:
            self._launch(kernel, wanted, site)
        self.bodies[site].append(body)

    def add_reading(self, reading: Reading, site: Site) -> None:
        value = self._converted(reading.value, _I64, site)
        self._add(
            Load(place := self._place(value, Layout.dense(value.shape), site), reading.sizes), place
        )

    def add_host_run(self, start: int, end: int, joins: bool) -> None:
        """With `joins`, it goes on with a run that has just ended."""
        listed, trace = self.operations.listed, self.trace
        self.hosted.update(
            listed[at].site
            for at in range(start, end)
            if at == start or trace.steps[at].side is Side.HOST
        )
        if joins and self.events and isinstance(last := self.events[-1], HostRun):
            start = last.start
            self.events.pop()
        model = host_model(self.operations, trace, start, end, self.hosted)
        native = [slot for slot in model.inputs if slot not in self._outside]
        given = tuple(self._departure(slot, listed[start].site) for slot in native)
        self._outside.update(model.outputs)
        wanted = (s for s in model.outputs if s in trace.entering or s in trace.values)
        results = tuple(map(self._arrival, wanted))
        self._add(HostRun(start, model, given, results), *(each.place for each in given))

    def finish(self) -> None:
        """Give each output that kernels make a buffer of its own."""
        taken: set[Buffer] = set()
        for name, slot in self.operations.outputs.items():
            value = self.trace.value(slot)
            if slot.tensor is not None or (value and value.constant is not None):
                self.constant_outputs[name] = for_a_caller(self.trace.array(slot))
            elif value is not None and slot not in self._outside:
                site = self._makers.get(value) or self.operations.listed[slot.made_at].site
                value = self._converted(value, _dtype(slot), site)
                place = self._place(value, Layout.dense(value.shape), site)
                memory = place.memory
                if (
                    not isinstance(memory, Buffer)
                    or memory.outside
                    or memory in taken
                    or place.offset != 0
                    or memory.size != place.layout.span * value.dtype.itemsize
                ):
                    place = self._copied(value, place.layout, site)
                assert isinstance(place.memory, Buffer)
                taken.add(place.memory)
                self.outputs.append(Departure(slot, place))
        for buffer in taken:
            buffer.outside = True

    def forget_values(self) -> None:
        """Let go of all that holds a constant, but for the events."""
        del self.trace, self.bodies, self._places, self._makers, self.half_outputs

    def _add(self, event: Event, *touched: Place) -> None:
        for place in touched:
            if isinstance(place.memory, Buffer):
                place.memory.last = len(self.events)
        self.events.append(event)

    def _arrival(self, slot: Slot) -> Arrival:
        value, buffer = self.trace.values.get(slot), Buffer(0, -1, -1, outside=True)
        if value is not None and not self.trace.is_known(value):
            self._places.pop(value, None)
            if value.dtype != _dtype(slot):
                self._halves[value] = Value(_dtype(slot), value.shape)
                value = self._halves[value]
            self._places[value] = [Place(buffer, 0, Layout.dense(value.shape))]
        return Arrival(slot, self.trace.entering.get(slot, value.shape if value else None), buffer)

    def _departure(self, slot: Slot, site: Site) -> Departure:
        value = self._converted(self.trace.values[slot], _dtype(slot), site)
        site = self._makers.get(self.trace.values[slot], site)
        place = self._place(value, Layout.dense(value.shape), site)
        if not isinstance(place.memory, Buffer) or place.memory.outside:
            place = self._copied(value, place.layout, site)
        return Departure(slot, place)

    def _launch(self, kernel: Kernel, wanted: Size, site: Site) -> None:
        reads = {
            a: self._place(a.value, a.layout, site) for a in kernel.args if isinstance(a, Read)
        }
        arguments = tuple(
            reads[arg]
            if isinstance(arg, Read)
            else self._written(arg, reads, site)
            if isinstance(arg, Write)
            else arg
            for arg in kernel.args
        )
        launch = Launch(site, replace(kernel, tasks=kernel.tasks * wanted), arguments)
        self._add(launch, *(each for each in arguments if isinstance(each, Place)))

    def _place(self, value: Value, layout: Layout, site: Site) -> Place:
        """Where `value` lies in `layout`, after a copy if there is no other way."""
        if value.constant is not None:
            return Place(Packed(layout, (value,), partial(_laid_out, value, layout)), 0, layout)
        if value in self._halves and value not in self._places:
            self._cast(self._halves[value], value, site)
        elif value not in self._places:
            self._store(value, site)
        for place in self._places[value]:
            if place.layout.same(layout):
                return Place(place.memory, place.offset, layout)
        self._places[value].append(self._copied(value, layout, site))
        return self._places[value][-1]

    def _store(self, value: Value, site: Site) -> None:
        """A tensor of sizes, which no kernel makes."""
        wide = value if value.dtype == _I64 else Value(_I64, value.shape)
        place = self._written(Write(wide, Layout.dense(wide.shape)), {}, site)
        sizes = [size for size in self.trace.elements[value] if size is not None]
        self._add(Store(place, sizes))
        if wide is not value:
            self._cast(wide, value, site)

    def _converted(self, value: Value, dtype: np.dtype[Any], site: Site) -> Value:
        if value.dtype == dtype:
            return value
        if value in self._halves and self._halves[value].dtype == dtype:
            return self._halves[value]
        self._cast(value, result := Value(dtype, value.shape), site)
        return result

    def _cast(self, source: Value, result: Value, site: Site) -> None:
        body = Body((Node("Cast", (source,), (result,)),), (result,))
        (kernel,) = ops.lower_elementwise(body, {source: self.layout(source)}, self.target)
        self._launch(kernel, least(source.size, 1), site)

    def _copied(self, value: Value, layout: Layout, site: Site) -> Place:
        copy = Value(value.dtype, value.shape)
        source, destination = Read(value, self.layout(value)), Write(copy, layout)
        if source.layout.span == 1:
            kernel = splat(source, destination)
        else:
            kernel = ops.copy(source, destination, self.target)
        self._launch(kernel, least(value.size, 1), site)
        return self._places[copy][0]

    def _written(self, write: Write, reads: Mapping[Read, Place], site: Site) -> Place:
        """A second variant writes where the first does."""
        width, over = write.value.dtype.itemsize, []
        if earlier := self._places.get(write.value):
            assert earlier[0].layout.same(write.layout) and isinstance(earlier[0].memory, Buffer)
            return earlier[0]
        for read, place in reads.items():
            if read.value not in write.over or not isinstance(place.memory, Buffer):
                continue
            alone = sum(other.memory is place.memory for other in reads.values()) == 1
            fits = place.layout.same(write.layout) and read.value.dtype.itemsize == width
            if alone and fits and place.offset == 0:
                over.append(place.memory)
        now = len(self.events)
        self.buffers.append(Buffer(write.layout.span * width, now, now, tuple(over)))
        self._places[write.value] = [Place(self.buffers[-1], 0, write.layout)]
        self._makers[write.value] = site
        return self._places[write.value][0]


def _dtype(slot: Slot) -> np.dtype[Any]:
    assert slot.dtype is not None
    return slot.dtype.numpy()


def _laid_out(value: Value, layout: Layout) -> Array:
    """A constant as it is, for a kernel that reads it like any other tensor."""
    block = np.zeros(typical(layout.span) * value.dtype.itemsize, np.uint8)
    window(block, 0, value.dtype, layout)[...] = value.constant
    return block
