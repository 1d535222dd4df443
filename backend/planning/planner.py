"""Offers each body to the kernel generators, whole or split as they need, or else to the host."""

from collections.abc import Mapping, Sequence

from rewrite.backend import contraction, ops
from rewrite.backend.body import Body, Node, Value
from rewrite.backend.kernel import Kernel, Unsupported
from rewrite.backend.layout import Layout
from rewrite.backend.planning.halves import on_halves
from rewrite.backend.planning.operations import Operations, Site
from rewrite.backend.planning.schedule import Schedule
from rewrite.backend.planning.tracing import Side, Trace, bound_until
from rewrite.backend.planning.views import is_view
from rewrite.backend.runtime.executable import NO_PINS, Pins
from rewrite.backend.sizes import least
from rewrite.backend.target import Target

MAX_NODES = 64  # in one piece: LLVM's time grows faster than a kernel's length


def lower(
    body: Body, layouts: Mapping[Value, Layout], target: Target
) -> Sequence[Kernel] | Unsupported:
    kernels = contraction.lower(body, layouts, target)
    if not isinstance(kernels, Unsupported) or any(value.blocks for value in body.operands):
        return kernels
    return ops.lower(body, layouts, target)


def plan(
    operations: Operations, target: Target, pins: Pins = NO_PINS, apart: bool = False
) -> Schedule:
    """It packs and compiles nothing. With `apart`, each hosted node has a session of its own."""
    return _Planner(operations, target, pins, apart).schedule()


class _Planner:
    def __init__(self, operations: Operations, target: Target, pins: Pins, apart: bool) -> None:
        self._listed, self._target, self._apart = operations.listed, target, apart
        self._trace = trace = Trace(operations, target, pins)
        self._schedule = Schedule(operations, trace, target)
        self._last_use = {value: slot.last_use for slot, value in trace.values.items()}
        self._leaving = set(map(trace.value, operations.outputs.values()))

    def schedule(self) -> Schedule:
        position, steps = 0, self._trace.steps
        while position < len(steps):
            step, site = steps[position], self._listed[position].site
            if step.side is Side.HOST:
                position = self._on_host(position)
                continue
            if step.counting and not self._offer(
                Body((step.counting,), step.counting.outputs), site
            ):
                raise AssertionError("a count has no kernel")
            for reading in step.readings:
                self._schedule.add_reading(reading, site)
            end = position + 1
            while end < len(steps) and self._listed[end].site is site:
                if steps[end].side is Side.HOST or steps[end].readings:
                    break
                end += 1
            places = {node: at for at in range(position, end) for node in steps[at].nodes}
            refused = self._add(self._body(list(places), end), site)
            position = end if refused is None else self._on_host(places[refused])
        self._schedule.finish()
        return self._schedule

    def _on_host(self, start: int) -> int:
        """Where the host stops, once it has been given the operation at `start`."""
        end, steps = start + 1, self._trace.steps
        reach = bound_until(self._listed[start], len(steps))
        for position in range(end, len(steps)):
            other_site = self._listed[position].site is not self._listed[position - 1].site
            if position > reach and (
                steps[position].side is Side.NATIVE or (self._apart and other_site)
            ):
                break
            if steps[position].side is Side.HOST:
                end, reach = (
                    position + 1,
                    max(reach, bound_until(self._listed[position], len(steps))),
                )
        self._schedule.add_host_run(start, end, joins=not self._apart)
        return end

    def _body(self, nodes: list[Node], end: int) -> Body:
        outputs = [v for node in nodes for v in node.outputs if self._last_use.get(v, -1) >= end]
        needed, live = set(outputs), []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.outputs):
                live.append(node)
                needed.update(value for value in node.inputs if value is not None)
        return Body(tuple(reversed(live)), tuple(outputs))

    def _add(self, body: Body, site: Site) -> Node | None:
        """Schedule a body in as few pieces as it takes. Returns the first node with no kernel."""
        nodes = self._without_leading_views(list(body.nodes), site)
        if not nodes:
            return None
        whole = len(nodes) <= MAX_NODES and not is_view(nodes[-1])
        if whole and self._offer(body.part(nodes), site):
            return None
        nodes = self._dequantized_late(body, nodes)
        while nodes := self._without_leading_views(nodes, site):
            for length in range(min(len(nodes), MAX_NODES), 0, -1):
                if is_view(nodes[length - 1]):
                    continue
                if self._offer(body.part(nodes[:length]), site):
                    del nodes[:length]
                    break
            else:
                for earlier in body.nodes[: body.nodes.index(nodes[0])]:
                    if earlier in nodes:
                        self._offer(body.part([earlier]), site)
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

    def _without_leading_views(self, nodes: list[Node], site: Site) -> list[Node]:
        pending: set[Value] = set()
        rest = []
        for node in nodes:
            if is_view(node) and node.inputs[0] not in pending:
                self._schedule.add_view(node, site)
            else:
                pending.update(node.outputs)
                rest.append(node)
        return rest

    def _lower(self, body: Body) -> Sequence[Kernel] | Unsupported:
        if any(0 in value.shape for value in (*_needed(body), *body.outputs)):
            return Unsupported("a tensor is empty")
        layouts = {value: self._schedule.layout(value) for value in body.inputs}
        layouts |= {v: Layout.dense(v.shape) for v in body.outputs if v in self._leaving}
        return lower(body, layouts, self._target)

    def _offer(self, body: Body, site: Site) -> bool:
        kernels = on_halves(body, site, self._schedule, self._lower) or self._lower(body)
        if isinstance(kernels, Unsupported):
            self._schedule.refusals[site] = kernels.reason
            return False
        wanted = least(sum(value.size for value in body.outputs), 1)
        self._trace.sizes.place = f"node '{site.name}'"
        for value in _needed(body):
            self._trace.sizes.at_least(least(value.size, 1), wanted)
        self._schedule.add_body(body, kernels, wanted, site)
        return True


def _needed(body: Body) -> Sequence[Value]:
    """The operands that must have elements if the result has."""
    return () if any(node.op in ops.TAKE_EMPTY for node in body.nodes) else body.operands
