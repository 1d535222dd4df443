"""One graph's placement: its legal options, priced at some sizes, and solved."""

from collections.abc import Callable, Iterator
from functools import cache

import onnx_ir as ir

from rewrite.engine.placement import strategies
from rewrite.engine.placement.pins import pin_of, pinned_by, source_of
from rewrite.engine.placement.plan import Transfer
from rewrite.engine.placement.pricing import flows, price_nodes, price_tensors
from rewrite.engine.placement.problem import Choices, Chosen, Infeasible, Problem, devices_of
from rewrite.engine.placement.refusals import Refusals
from rewrite.engine.placement.request import Request
from rewrite.engine.placement.rulebook import Rulebook
from rewrite.engine.placement.sizes import AssumedSizes
from rewrite.engine.placement.strategies import Solution
from rewrite.engine.placement.survey import Survey
from rewrite.engine.rewriting.miss import label
from rewrite.engine.rewriting.origin import RULES_KEY
from rewrite.grammar.errors import RewriteError


def survey_model(model: ir.Model, rulebook: Rulebook, request: Request) -> Survey:
    @cache
    def check() -> Callable[[ir.Node], bool]:
        return request.native_check(model) if request.native_check else lambda _: False

    return Survey(model, rulebook, lambda node: check()(node))


class Placer:
    def __init__(self, survey: Survey, request: Request, only: int | None = None) -> None:
        """`only` is a device that is known to take all the nodes, and must."""
        self.survey, self._time_limit = survey, request.time_limit
        self.sizes = AssumedSizes(survey.model, request.assumed_shapes, request.assumed_size)
        self.sizes.check()
        self.choices = price_nodes(survey, self.sizes)
        self.flows = list(flows(survey))
        self.tensors = price_tensors(survey, self.sizes, self.choices, self.flows)
        devices = survey.rulebook.numbers
        marks = enumerate(map(pin_of, survey.nodes))
        self.pinned = {node: devices[mark] for node, mark in marks if mark and mark in devices}
        choices = self._obeying_pins()
        if only is not None:  # a Constant node may have no way there
            choices = [[o for o in each if o.device == only] or each for each in choices]
        self.problem = Problem(choices, list(self.tensors.values()))
        self._solved: dict[str, Solution] = {}

    def solve(self, strategy: str) -> Solution:
        if strategy not in self._solved:
            try:
                self._solved[strategy] = self._solve(strategy)
            except Infeasible as error:
                _, pinned = min((abs(node - error.node), node) for node in self.pinned)
                why = "the rules that take it there overlap, and cannot meet all the pins near it"
                raise self._illegal(pinned, why) from None
        return self._solved[strategy]

    def transfers(self, chosen: Chosen) -> Iterator[Transfer]:
        where, devices = devices_of(chosen), self.survey.rulebook.devices
        for value, tensor in self.tensors.items():
            source = where[tensor.producer]
            if targets := sorted({where[node] for node in tensor.readers} - {source}):
                yield Transfer(
                    value.name or "",
                    devices[source].name,
                    tuple(devices[target].name for target in targets),
                    self.sizes.bytes(value),
                    tensor.seconds(source, targets),
                )

    def _solve(self, strategy: str) -> Solution:
        if strategy == "qualifying":
            return strategies.qualifying(self.problem)
        if strategy == "faster":
            return strategies.faster(self.problem)
        known = min(self.solve("faster"), self.solve("qualifying"), key=lambda each: each.seconds)
        return strategies.optimal(self.problem, known, self._time_limit)

    def _obeying_pins(self) -> Choices:
        if not (pinned := self.pinned):
            return self.choices
        choices = [
            [o for o in options if all(pinned.get(node, o.device) == o.device for node in o.nodes)]
            for options in self.choices
        ]
        for node, device in pinned.items():
            if choices[node]:
                continue
            groups = [each for each in self.choices[node] if each.device == device]
            if not groups:
                raise self._illegal(node, Refusals(self.survey).why(node, device))
            other = next(n for n in groups[0].nodes if pinned.get(n, device) != device)
            partner = self.survey.nodes[other]
            raise self._illegal(
                node,
                f"the rule '{groups[0].rule}' takes it only together with {label(partner)},"
                f" which is pinned to {pin_of(partner)}",
            )
        return choices

    def _illegal(self, number: int, why: str) -> RewriteError:
        node = self.survey.nodes[number]
        pin = source_of(node)
        by = "" if pin else f" by {pinned_by(node)}"
        message = f"{label(node)} is pinned to {pin_of(node)}{by}, which cannot run it: {why}"
        if rules := node.metadata_props.get(RULES_KEY):
            message += f" (the node was made by {', '.join(rules.splitlines())}; see --disable)"
        return RewriteError(message, pin.key.span if pin else None)
