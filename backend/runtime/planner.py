"""Offers each body to the kernel generators, joined with its neighbours or split as they need."""

import itertools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from rewrite.backend import contraction, ops
from rewrite.backend.body import Body, Node, Value
from rewrite.backend.kernel import GROUP_WINDOW, Unsupported
from rewrite.backend.layout import Layout
from rewrite.backend.runtime.precedents import Lowered, Twins
from rewrite.backend.runtime.schedule import Calls, Schedule
from rewrite.backend.runtime.tracing import Trace, Traced
from rewrite.backend.runtime.views import is_view
from rewrite.backend.target import Target

_EVERY_PREFIX_BELOW = 32  # nodes; longer bodies are halved


def lower(body: Body, layouts: Mapping[Value, Layout], target: Target) -> Lowered:
    kernels = contraction.lower(body, layouts, target)
    return ops.lower(body, layouts, target) if isinstance(kernels, Unsupported) else kernels


class Planner:
    def __init__(self, trace: Trace, schedule: Schedule, twins: Twins, target: Target) -> None:
        self._twins = twins
        self._trace, self._schedule, self._target = trace, schedule, target
        self.end = trace.start

    def advance(self) -> Iterator[int]:
        """Schedule all that can be, yielding the position reached after each dispatch."""
        calls = self._trace.calls()
        window: deque[tuple[Traced, Body]] = deque()
        while True:
            for traced in itertools.islice(calls, GROUP_WINDOW - len(window)):
                window.append((traced, self._body([traced])))
            if not window:
                self.end = self._trace.end
                return
            count = contraction.group([body for _, body in window], self._target)
            joined = [traced for traced, _ in itertools.islice(window, count)]
            if count < 2 or not self._offer(self._body(joined), tuple(t.call for t in joined)):
                (traced, body), count = window[0], 1
                if refused := self._add(body, (traced.call,)):
                    self.end = traced.positions[traced.nodes.index(refused)]
                    return
            for _ in range(count):
                self.end = window.popleft()[0].end
            yield self.end

    def _body(self, run: Sequence[Traced]) -> Body:
        nodes = [node for traced in run for node in traced.nodes]
        last_use = self._trace.last_use
        outputs = [v for node in nodes for v in node.outputs if last_use.get(v, -1) >= run[-1].end]
        needed, live = set(outputs), []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.outputs):
                live.append(node)
                needed.update(value for value in node.inputs if value is not None)
        return Body(tuple(reversed(live)), tuple(outputs))

    def _add(self, body: Body, calls: Calls) -> Node | None:
        """Schedule a body in as few pieces as it takes. Returns the first node with no kernel."""
        nodes = self._without_leading_views(list(body.nodes), calls)
        if not nodes or (not is_view(nodes[-1]) and self._offer(body.part(nodes), calls)):
            return None
        nodes = self._dequantized_late(body, nodes)
        while nodes := self._without_leading_views(nodes, calls):
            for length in _prefix_lengths(len(nodes)):
                if is_view(nodes[length - 1]):
                    continue
                if self._offer(body.part(nodes[:length]), calls):
                    del nodes[:length]
                    break
            else:
                for earlier in body.nodes[: body.nodes.index(nodes[0])]:
                    if earlier in nodes:
                        self._offer(body.part([earlier]), calls)
                return nodes[0]
        return None

    def _dequantized_late(self, body: Body, nodes: list[Node]) -> list[Node]:
        """Move each operand's DequantizeLinear up to its reader, so that no cut parts the two."""
        waiting: dict[Value | None, Node] = {}
        ordered = []
        for node in nodes:
            if node.op == "DequantizeLinear" and not any(map(body.producer, node.inputs)):
                alone = self._lower(body.part([node]))
                if not isinstance(alone, Unsupported):
                    waiting[node.output] = node
                    continue
            ordered += [*(waiting.pop(value) for value in node.inputs if value in waiting), node]
        return [*ordered, *waiting.values()]

    def _without_leading_views(self, nodes: list[Node], calls: Calls) -> list[Node]:
        pending: set[Value] = set()
        rest = []
        for node in nodes:
            if is_view(node) and node.inputs[0] not in pending:
                self._schedule.add_view(node, calls)
            else:
                pending.update(node.outputs)
                rest.append(node)
        return rest

    def _lower(self, body: Body) -> Lowered:
        layouts = {value: self._schedule.layout(value) for value in body.inputs}
        return self._twins.lower(body, layouts, lambda: lower(body, layouts, self._target))

    def _offer(self, body: Body, calls: Calls) -> bool:
        kernels = self._lower(body)
        if isinstance(kernels, Unsupported):
            return False
        self._schedule.add_body(body, kernels, calls)
        return True


def _prefix_lengths(length: int) -> Iterator[int]:
    while length:
        yield length
        length = length // 2 if length > 2 * _EVERY_PREFIX_BELOW else length - 1
