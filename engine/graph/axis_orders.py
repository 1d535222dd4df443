"""Which ops around a value should work in another order of axes, so that fewest Transposes stay.

Each op nearby either changes its order or does not. A value that is needed in both orders costs a
Transpose, so the best choice is a minimum cut.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.op_inference import signature_of
from rewrite.engine.graph.sizes import Size, shape_of
from rewrite.engine.graph.walk import reader_count, region
from rewrite.engine.ops.call import Call, Opaque, Trait, Undecided
from rewrite.engine.ops.registry import has_trait
from rewrite.engine.ops.reordering import Order, Reordered, is_plain_order, regrouped
from rewrite.engine.ops.reshapes import constant_target

MAX_NODES = 128  # that are looked at around one value
MAX_READERS = 64
FEW_READERS = 8

# What a new node costs. One beside a Q or DQ would keep runtimes from finding a quantized op.
_SLIGHT, _RESHAPE, _TRANSPOSE, _PARTS_QUANTIZED = 1, 9, 10, 30
_NEVER = 1 << 30
_CHANGED, _KEPT = "changed", "kept"

_Edges = dict[Hashable, dict[Hashable, int]]


class Neighbourhood:
    """The nodes that could take `order` from `value`, and the order that each value would have."""

    def __init__(self, editor: Editor, value: ir.Value, order: Order, near: ir.Node) -> None:
        self._editor, self._near, self._region = editor, near, region(near)
        self._first = order
        self.orders: dict[ir.Value, Order] = {}
        self.nodes: dict[ir.Node, tuple[Order, Reordered]] = {}
        self._pending: deque[tuple[ir.Value, bool]] = deque()
        self._reach(value, order, True)
        while self._pending and len(self.nodes) < MAX_NODES:
            self._spread(*self._pending.popleft())

    def perm(self, node: ir.Node | None) -> Order | None:
        """That of a Transpose which may be merged with a new one."""
        if node is None or node.op_type != "Transpose" or not (call := self._call(node)):
            return None
        with suppress(Undecided):
            return tuple(call["perm"])
        return None

    def measured(self, node: ir.Node) -> range | None:
        """The axes that a Shape reads."""
        if node.op_type != "Shape" or not (call := self._call(node)):
            return None
        return range(call.rank())[call["start"] : call["end"]]

    def best(self) -> tuple[float, list[ir.Node]]:
        """How many Transposes can be saved, and the fewest nodes that must change for it."""
        edges: _Edges = defaultdict(lambda: defaultdict(int))
        now = 0
        for value in self.orders if self.nodes else ():
            sides = set(self._sides(value))
            cost = edges[value, "in"][value, "out"] = self._cost(value, _CHANGED in sides)
            now += cost * (_CHANGED in sides and len(sides) > 1)
            for side in sides:
                edges[side][value, "in"] = edges[value, "out"][side] = _NEVER
        for node, (order, how) in self.nodes.items():
            for value in _data(node, how):
                if self.orders.get(value) != order and not self._is_free(value, order):
                    edges[node][_KEPT] += self._extra(value, order)
        least, changed = _minimum_cut(edges) if now else (0, set())
        return (now - least) / _TRANSPOSE, [node for node in self.nodes if node in changed]

    def _call(self, node: ir.Node) -> Call | None:
        if node.domain or region(node) != self._region or self._editor.is_kept(node):
            return None
        if any(attribute.is_ref() for attribute in node._attributes.data.values()):
            return None
        signature = signature_of(node, self._editor.opset(self._near) or 0)
        return None if signature.call.outdated or signature.opacity else signature.call

    def _is_free(self, value: ir.Value, order: Order) -> bool:
        shape = shape_of(value)
        single = shape is not None and len(shape) < len(order) and set(shape) <= {1}
        return single or self._editor.is_constant(value)

    def _reach(self, value: ir.Value, order: Order, onwards: bool) -> None:
        shape = shape_of(value)
        if value in self.orders or shape is None or len(shape) != len(order):
            return
        if not is_plain_order(order) and not self._editor.is_constant(value):
            self.orders[value] = order
            self._pending.append((value, onwards or not _is_a_side_input(value, order)))

    def _spread(self, value: ir.Value, onwards: bool) -> None:
        order = self.orders[value]
        if producer := value.producer():
            self._join(producer, value, order)
        for reader, _ in islice(value._uses, MAX_READERS if onwards else 0):
            self._join(reader, value, order)

    def _join(self, node: ir.Node, value: ir.Value, order: Order) -> None:
        if node in self.nodes or not has_trait(node, Trait.TRANSPOSABLE):
            return
        if len(self.nodes) >= MAX_NODES or not (call := self._call(node)):
            return
        with suppress(Opaque, Undecided):
            makes = value.producer() is node
            if makes and Trait.RESHAPES in call.traits:
                order = regrouped(shape_of(value) or (), call.dims(), order) or ()
                order = self._first if _alike(call.dims(), order, self._first) else order
            call.require(len(order) == call.rank() or Trait.ELEMENTWISE in call.traits)
            how = call.reordered(order)
            wanted = self.orders.get(node.outputs[0], self._first)
            if _alike(shape_of(node.outputs[0]) or (), how.results[0], wanted):
                with suppress(Opaque):
                    how = call.between(order, wanted)
            data = _data(node, how)
            results = dict(zip(node.outputs, how.results, strict=False))
            call.require(results.get(value) == self.orders[value] if makes else value in data)
            call.require(all(shape_of(each) is not None for each in (*data, *results)))
            call.require(all(self.orders.get(x, own) == own for x, own in results.items()))
            self.nodes[node] = order, how
            for each, own in results.items():
                self._reach(each, own, True)
            for each in data:
                self._reach(each, order, False)

    def _sides(self, value: ir.Value) -> Iterator[Hashable]:
        """Who makes and reads the value. A Transpose that is left merges with any other."""
        order, producer = self.orders[value], value.producer()
        if value.is_graph_output() or reader_count(value) > MAX_READERS:
            yield _KEPT
        if producer in self.nodes:
            yield producer
        elif producer is None or (perm := self.perm(producer)) is None:
            yield _KEPT
        elif is_plain_order([perm[a] for a in order]) and producer.inputs[0] not in self.orders:
            yield _CHANGED
        for reader, at in islice(value._uses, MAX_READERS):
            if reader in self.nodes:
                own, how = self.nodes[reader]
                yield reader if own == order and at in how.data else _KEPT
            elif (perm := self.perm(reader)) is None:
                if self.measured(reader) is None:
                    yield _KEPT
            elif perm == order and reader.outputs[0] not in self.orders:
                yield _CHANGED

    def _cost(self, value: ir.Value, is_there: bool) -> int:
        cost, producer = self._extra(value, self.orders[value]), value.producer()
        if cost != _TRANSPOSE or is_there:
            return cost
        quantized = (producer and has_trait(producer, Trait.DEQUANTIZES)) or any(
            has_trait(reader, Trait.QUANTIZES) for reader, _ in islice(value._uses, MAX_READERS)
        )
        return _PARTS_QUANTIZED if quantized else cost

    def _extra(self, value: ir.Value, order: Order) -> int:
        """Of having `value` in both orders."""
        if not reshaping_to(value, order):
            return _TRANSPOSE + _RESHAPE * (len(shape_of(value) or ()) < len(order))
        producer = value.producer()
        return _SLIGHT if producer and has_trait(producer, Trait.RESHAPES) else _RESHAPE


def _is_a_side_input(value: ir.Value, order: Order) -> bool:
    """What all layers share, such as a mask, would lead through the whole model."""
    if reader_count(value) > FEW_READERS:
        return _alike(shape_of(value) or (), order, tuple(sorted(order)))
    return bool(reshaping_to(value, order))


def _alike(shape: Sequence[Size], one: Order, other: Order) -> bool:
    """Whether two orders differ at most in where the axes of size 1 are."""
    if not len(shape) == len(one) == len(other):
        return False
    return [a for a in one if shape[a] != 1] == [a for a in other if shape[a] != 1]


def _data(node: ir.Node, how: Reordered) -> list[ir.Value]:
    return [value for at, value in enumerate(node.inputs) if value is not None and at in how.data]


def reshaping_to(value: ir.Value, order: Order) -> list[int] | None:
    """The constant for a Reshape that gives this order, if only axes of size 1 move."""
    shape = shape_of(value) or []
    full = [1] * (len(order) - len(shape)) + shape
    if not is_plain_order([axis for axis in order if full[axis] != 1]):
        return None
    return constant_target(shape, [full[axis] for axis in order])


def _minimum_cut(edges: _Edges) -> tuple[int, set[Hashable]]:
    """Its cost, and its side of _CHANGED. Few paths fit, so SciPy would take longer to import."""
    flow = 0
    while True:
        came_from: dict[Hashable, Hashable] = {_CHANGED: _CHANGED}
        queue = deque(came_from)
        while queue and _KEPT not in came_from:
            for end, room in edges[start := queue.popleft()].items():
                if room and end not in came_from:
                    came_from[end] = start
                    queue.append(end)
        if _KEPT not in came_from:
            return flow, set(came_from)
        path: list[tuple[Hashable, Hashable]] = []
        end = _KEPT
        while end != _CHANGED:
            path.append((came_from[end], end))
            end = came_from[end]
        flow += (amount := min(edges[a][b] for a, b in path))
        for a, b in path:
            edges[a][b] -= amount
            edges[b][a] += amount
