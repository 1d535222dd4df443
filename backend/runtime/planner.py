"""Offers each body to the kernel generators, whole or split as they need."""

from collections.abc import Iterator, Mapping

from rewrite.backend import contraction, ops
from rewrite.backend.body import Body, Node, Value
from rewrite.backend.kernel import Unsupported
from rewrite.backend.layout import Layout
from rewrite.backend.runtime.precedents import Lowered, Twins
from rewrite.backend.runtime.program import Call
from rewrite.backend.runtime.schedule import Schedule
from rewrite.backend.runtime.tracing import Trace, Traced
from rewrite.backend.runtime.views import is_view
from rewrite.backend.target import Target

MAX_NODES = 64  # in one piece: LLVM's time grows faster than a kernel's length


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
        for traced in self._trace.calls():
            if refused := self._add(self._body(traced), traced.call):
                self.end = traced.positions[traced.nodes.index(refused)]
                return
            yield traced.end
        self.end = self._trace.end

    def _body(self, traced: Traced) -> Body:
        nodes, last_use = traced.nodes, self._trace.last_use
        outputs = [v for node in nodes for v in node.outputs if last_use.get(v, -1) >= traced.end]
        needed, live = set(outputs), []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.outputs):
                live.append(node)
                needed.update(value for value in node.inputs if value is not None)
        return Body(tuple(reversed(live)), tuple(outputs))

    def _add(self, body: Body, call: Call) -> Node | None:
        """Schedule a body in as few pieces as it takes. Returns the first node with no kernel."""
        nodes = self._without_leading_views(list(body.nodes), call)
        if not nodes:
            return None
        whole = len(nodes) <= MAX_NODES and not is_view(nodes[-1])
        if whole and self._offer(body.part(nodes), call):
            return None
        nodes = self._dequantized_late(body, nodes)
        while nodes := self._without_leading_views(nodes, call):
            for length in range(min(len(nodes), MAX_NODES), 0, -1):
                if is_view(nodes[length - 1]):
                    continue
                if self._offer(body.part(nodes[:length]), call):
                    del nodes[:length]
                    break
            else:
                for earlier in body.nodes[: body.nodes.index(nodes[0])]:
                    if earlier in nodes:
                        self._offer(body.part([earlier]), call)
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

    def _without_leading_views(self, nodes: list[Node], call: Call) -> list[Node]:
        pending: set[Value] = set()
        rest = []
        for node in nodes:
            if is_view(node) and node.inputs[0] not in pending:
                self._schedule.add_view(node, call)
            else:
                pending.update(node.outputs)
                rest.append(node)
        return rest

    def _lower(self, body: Body) -> Lowered:
        layouts = {value: self._schedule.layout(value) for value in body.inputs}
        return self._twins.lower(body, layouts, lambda: lower(body, layouts, self._target))

    def _offer(self, body: Body, call: Call) -> bool:
        kernels = self._lower(body)
        if isinstance(kernels, Unsupported):
            return False
        self._schedule.add_body(body, kernels, call)
        return True
