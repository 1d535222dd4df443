"""Cut a placed model into parts that each run on one device, one after another."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from rewrite.engine.graph.annotate import infer_shapes
from rewrite.engine.graph.extract import extract
from rewrite.engine.graph.walk import describe, reads, sources_of
from rewrite.engine.io.loading import ORIGIN
from rewrite.engine.placement.devices import HOST_NAME
from rewrite.engine.placement.legality import is_data
from rewrite.engine.placement.meaning_functions import add_meanings
from rewrite.engine.placement.place import DEVICE_KEY, TOGETHER
from rewrite.grammar.errors import RewriteError

_Run = tuple[str, list[ir.Node]]  # a device, and its nodes


@dataclass(frozen=True)
class Part:
    device: str
    model: ir.Model

    @property
    def inputs(self) -> list[str]:
        """Without those that have a default."""
        return [value.name or "" for value in self.model.graph.inputs if not value.is_initializer()]

    @property
    def outputs(self) -> list[str]:
        return [value.name or "" for value in self.model.graph.outputs]


def partition(model: ir.Model) -> list[Part]:
    """Run in order, with values passed by name, the parts give the model's outputs."""
    infer_shapes(model)
    graph, needed = model.graph, sources_of(model.graph.outputs)
    nodes = [n for n in graph if not is_data(n) and any(value in needed for value in n.outputs)]
    devices = dict.fromkeys(map(_device, nodes))
    runs = min((_Schedule(nodes).runs(first) for first in devices), key=len, default=[])
    owner = {node: number for number, (_, members) in enumerate(runs) for node in members}
    # An output that is an input or a constant comes from the last part on the host, or from any.
    hosts = [number for number, (device, _) in enumerate(runs) if device == HOST_NAME]
    runs = runs or [(HOST_NAME, [])]
    last = max(hosts, default=len(runs) - 1)
    outputs: list[dict[ir.Value, None]] = [{} for _ in runs]
    for value in graph.outputs:
        outputs[owner.get(value.producer(), last)][value] = None  # type: ignore[arg-type]
    for node, number in owner.items():
        for value in reads(node):
            if (source := owner.get(value.producer(), number)) != number:  # type: ignore[arg-type]
                outputs[source][_typed(value)] = None
    parts = []
    for (device, members), results in zip(runs, outputs, strict=True):
        add_meanings(part := extract(model, members, list(results)))
        part.meta[ORIGIN] = model.meta.get(ORIGIN)  # so that external data stays external
        parts.append(Part(device, part))
    return parts


def _typed(value: ir.Value) -> ir.Value:
    if value.type is None and (node := value.producer()):
        raise RewriteError(
            f"cannot pass '{value.name}' between parts: the type that {describe(node)} gives it is "
            "not known; declare it in the model's value_info, or define the op in a rule file"
        )
    return value


def _device(node: ir.Node) -> str:
    return node.metadata_props.get(DEVICE_KEY, HOST_NAME)


class _Schedule:
    """Stays on a device for as long as anything there is ready. With two, no order has fewer parts.

    Nodes that a rule takes together stay in one part, unless other nodes must run between them.
    """

    def __init__(self, nodes: Sequence[ir.Node]) -> None:
        self._nodes = nodes
        numbers = {node: number for number, node in enumerate(nodes)}
        firsts: dict[object, int] = {}
        self._unit = [
            firsts.setdefault(node.meta.get(TOGETHER, node), number)
            for node, number in numbers.items()
        ]
        self._members: dict[int, list[int]] = defaultdict(list)
        self._readers: list[list[int]] = [[] for _ in nodes]
        self._waits: Counter[int] = Counter()  # by unit
        for node, number in numbers.items():
            self._members[self._unit[number]].append(number)
            for producer in filter(None, (value.producer() for value in reads(node))):
                source = numbers.get(producer, number)
                if self._unit[source] != self._unit[number]:
                    self._readers[source].append(number)
                    self._waits[self._unit[number]] += 1
        self._ready: dict[str, list[int]] = defaultdict(list)
        self._done: set[int] = set()
        for unit in self._members:
            self._offer(unit)

    def runs(self, device: str) -> list[_Run]:
        runs: list[tuple[str, list[int]]] = []
        earliest = 0
        while len(self._done) < len(self._nodes):
            while earliest in self._done:
                earliest += 1
            if not self._ready[device]:
                heads = [(units[0], name) for name, units in self._ready.items() if units]
                device = min(heads)[1] if heads else _device(self._nodes[earliest])
            ready = self._ready[device]
            if not runs or runs[-1][0] != device:
                runs.append((device, []))
            for number in self._members[heapq.heappop(ready)] if ready else [earliest]:
                if number not in self._done:
                    runs[-1][1].append(number)
                    self._finish(number)
        return [(name, [self._nodes[n] for n in sorted(numbers)]) for name, numbers in runs]

    def _offer(self, unit: int) -> None:
        if not self._waits[unit]:
            heapq.heappush(self._ready[_device(self._nodes[unit])], unit)

    def _finish(self, number: int) -> None:
        self._done.add(number)
        for unit in (self._unit[reader] for reader in self._readers[number]):
            self._waits[unit] -= 1
            self._offer(unit)
