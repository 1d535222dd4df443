"""Finds where each node may run. That does not depend on any assumed size."""

import copy
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.node_checks import attributes_key
from rewrite.engine.graph.sizes import fact_of
from rewrite.engine.graph.walk import FUSED_DOMAIN
from rewrite.engine.language.rule import Rule
from rewrite.engine.placement import strategies
from rewrite.engine.placement.bodies import open_call
from rewrite.engine.placement.problem import HOST, Infeasible, Option, Problem
from rewrite.engine.placement.rulebook import Rulebook
from rewrite.engine.placement.scope import PlaceScope
from rewrite.engine.placement.sizes import Sizes
from rewrite.engine.rewriting.match import Match, failed_guard
from rewrite.engine.rewriting.matcher import Matcher
from rewrite.engine.rewriting.miss import Miss
from rewrite.engine.rewriting.view import op_of
from rewrite.grammar.errors import RewriteError

MAX_TOGETHER = 64  # nodes in one match


@dataclass(frozen=True, eq=False)
class Way:
    """Why some nodes may run on a device. Nodes that are alike share one, and so one cost."""

    device: int
    rank: float  # the place of its rule in the rulebook
    basis: "Match | Survey | ir.Node"  # a rule; rules for a function's ops; the host's estimate


class Survey:
    """The nodes of a model's main graph. A node's subgraphs go wherever it goes."""

    def __init__(
        self,
        model: ir.Model,
        rulebook: Rulebook,
        is_native: Callable[[ir.Node], bool],
        call: ir.Node | None = None,
        arguments: Mapping[ir.Value, ir.Value] | None = None,
    ) -> None:
        """If `model` is the opened body of a `call`, its inputs stand for `arguments`."""
        self.model, self.rulebook, self.is_native = model, rulebook, is_native
        self.call, self.arguments = call, arguments or {}
        self.is_fused = call is not None and call.domain == FUSED_DOMAIN
        self.editor = Editor(model)
        self._survey(model.graph)

    def within(self, subgraph: ir.Graph) -> "Survey":
        """The survey of a subgraph of one of the nodes."""
        (inner := copy.copy(self))._survey(subgraph)
        return inner

    def _survey(self, graph: ir.Graph) -> None:
        self.nodes = list(graph)
        self.numbers = {node: number for number, node in enumerate(self.nodes)}
        self._bodies: dict[Hashable, Survey | None] = {}
        self._matchers: dict[Rule, Matcher] = {}
        self._index = self.rulebook.index(frozenset(map(op_of, self.nodes)))
        first: dict[object, ir.Node] = {}
        # For each node, the first that is like it.
        self.likeness = [first.setdefault(self._signature(node), node) for node in self.nodes]
        self.alone: list[dict[int, Way]] = []  # for each node, by device
        self.together: dict[tuple[int, tuple[int, ...]], Way] = {}  # by device and nodes
        shared = {node: self._local_ways(node) for node in first.values()}
        for node, like in zip(self.nodes, self.likeness, strict=True):
            self.alone.append(self._ways(node, shared[like]))

    def body(self, node: ir.Node) -> "Survey | None":
        """The survey of what `node` calls, if that is a local function."""
        if self.call is not None or node.op_identifier() not in self.model.functions:
            return None
        key = self.likeness[self.numbers[node]] if self.rulebook.blind else node
        if key not in self._bodies:
            try:
                model, arguments = open_call(self.model, key)
            except RewriteError:  # it cannot be inlined, so rules see it only whole
                self._bodies[key] = None
            else:
                self._bodies[key] = Survey(
                    model, self.rulebook, lambda _: self.is_native(key), key, arguments
                )
        return self._bodies[key]

    def ways_to(self, device: int) -> Iterator[tuple[tuple[int, ...], Way]]:
        yield from (((n,), ways[device]) for n, ways in enumerate(self.alone) if device in ways)
        yield from ((nodes, way) for (on, nodes), way in self.together.items() if on == device)

    @cached_property
    def whole(self) -> dict[int, Way]:
        """The devices whose rules leave out none of the nodes."""
        found = {}
        for device in range(len(self.rulebook.devices)):
            if self.left_out(device) is None:
                rank = min((way.rank for _, way in self.ways_to(device)), default=math.inf)
                found[device] = Way(device, rank, self)
        return found

    def left_out(
        self, device: int, but: Callable[[ir.Node], bool] = lambda _: False
    ) -> ir.Node | None:
        """A node that cannot be on `device` if all the others are, but for some that need not."""
        choices = [[Option(device, (n,), 0.0)] * but(node) for n, node in enumerate(self.nodes)]
        for nodes, _ in self.ways_to(device):
            for node in nodes:
                choices[node].append(Option(device, nodes, 0.0))
        if [] in choices:
            return self.nodes[choices.index([])]
        try:
            strategies.faster(Problem(choices))
        except Infeasible as error:
            return self.nodes[error.node]
        return None

    def matches(self, rule: Rule, node: ir.Node) -> Iterator[tuple[Match, Miss | None]]:
        """Each match of `rule` that ends at `node`, with the guard that fails, if one does."""
        if rule not in self._matchers:
            self._matchers[rule] = Matcher(self.editor, rule)
        for match in self._matchers[rule].matches(node):
            if len(match.nodes) <= MAX_TOGETHER:
                asks = rule.conditions
                scope = PlaceScope(self, Sizes(), match.names(), match) if asks else None
                yield match, None if scope is None else failed_guard(match, scope)

    def _signature(self, node: ir.Node) -> object:
        inputs = node.inputs
        facts = [None if value is None else fact_of(value) for value in (*inputs, *node.outputs)]
        if self.call is not None or any(fact and fact.shape is None for fact in facts):
            return node
        return (
            node.op_identifier(),
            attributes_key(node.attributes.values()) if node.attributes else None,
            tuple(facts),
            tuple([value is None or tensor_of(value) is None for value in inputs]),
            () if len(set(inputs)) == len(inputs) else tuple(map(inputs.index, inputs)),
            self.rulebook.asks_native and self.is_native(node),
        )

    def _local_ways(self, node: ir.Node) -> dict[int, Way]:
        ways = {HOST: Way(HOST, math.inf, node)}
        for rank in sorted(set(self._index.candidates(node))):
            if self.rulebook.rules[rank] in self.rulebook.local:
                self._try(rank, node, ways)
        return ways

    def _ways(self, node: ir.Node, local: dict[int, Way]) -> dict[int, Way]:
        ways = dict(local)
        if len(self.rulebook.local) < len(self.rulebook.rules):
            for rank in sorted(set(self._index.candidates(node))):
                if self.rulebook.rules[rank] not in self.rulebook.local:
                    self._try(rank, node, ways)
        if self.model.functions and (body := self.body(node)):
            for device, way in body.whole.items():
                whole = ways.get(device)
                if whole is None or way.rank < whole.rank or whole.rank == math.inf:
                    ways[device] = way
        return ways

    def _try(self, rank: int, node: ir.Node, ways: dict[int, Way]) -> None:
        rule = self.rulebook.rules[rank]
        device = self.rulebook.device_of(rule)
        settled = device in ways and ways[device].rank < rank
        if settled and rule in self.rulebook.local:
            return
        for match, miss in self.matches(rule, node):
            if miss is None and len(match.nodes) > 1:
                key = device, tuple(sorted(self.numbers[each] for each in match.nodes))
                if key not in self.together or rank < self.together[key].rank:
                    self.together[key] = Way(device, rank, match)
            elif miss is None and not settled:
                ways[device], settled = Way(device, rank, match), True
