"""Puts a cost on every legal way to run a node, and on every tensor that may have to move."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

import onnx_ir as ir

from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.walk import reads
from rewrite.engine.language.values import Ref
from rewrite.engine.placement import effort, strategies
from rewrite.engine.placement.problem import HOST, OUTSIDE, Option, Problem, Tensor
from rewrite.engine.placement.rulebook import asks_only_shapes, place_of
from rewrite.engine.placement.scope import PlaceScope
from rewrite.engine.placement.sizes import AssumedSizes
from rewrite.engine.placement.survey import Survey, Way
from rewrite.engine.rewriting.match import Match
from rewrite.engine.rewriting.miss import label

_Flow = tuple[ir.Value, int, tuple[int, ...]]


def price_nodes(survey: Survey, sizes: AssumedSizes, only: int | None = None) -> list[list[Option]]:
    """Each node's options, the host's first; or those on `only` one device."""
    quotes: dict[Way, tuple[float, str]] = {}

    def option(way: Way, nodes: tuple[int, ...]) -> Option:
        if way not in quotes:
            quotes[way] = _quote(survey, sizes, way)
        return Option(way.device, nodes, *quotes[way])

    choices = [
        [option(way, (node,)) for device, way in ways.items() if only in (None, device)]
        for node, ways in enumerate(survey.alone)
    ]
    groups = [
        option(way, nodes) for (on, nodes), way in survey.together.items() if only in (None, on)
    ]
    for group in sorted(groups, key=lambda group: -len(group.nodes)):
        if group.device == HOST:
            _replace_estimates(group, choices)
    for group in groups:
        for node in group.nodes:
            choices[node].append(group)
    return choices


def _quote(survey: Survey, sizes: AssumedSizes, way: Way) -> tuple[float, str]:
    """Seconds, and the names of the rules that say so."""
    match way.basis:
        case Match() as match:
            what = f"the cost of {label(match.root)} by the rule '{match.rule.name}'"
            scope = PlaceScope(survey, sizes, match.names(), match)
            return scope.seconds(place_of(match.rule).cost, what), match.rule.name
        case Survey() as body:
            inner = sizes.inside(body.model, body.arguments)
            cover = strategies.faster(Problem(price_nodes(body, inner, way.device)))
            rules = dict.fromkeys(each.rule for each in cover.chosen if each.rule)
            return cover.seconds, ", ".join(rules)
    return effort.host_estimate(way.basis, sizes), ""


def _replace_estimates(group: Option, choices: list[list[Option]]) -> None:
    """An estimate must not undercut a rule, so nodes with only that share the group's cost."""
    alone = [choices[node][0] for node in group.nodes]
    rest = max(0.0, group.seconds - sum(each.seconds for each in alone if each.rule))
    estimated = [each for each in alone if not each.rule]
    total = sum(each.seconds for each in estimated)
    for each in estimated:
        share = each.seconds / total if total else 1 / len(estimated)
        choices[each.nodes[0]][0] = each._replace(seconds=rest * share, rule=group.rule)


def price_tensors(
    survey: Survey, sizes: AssumedSizes, choices: list[list[Option]], flowing: Iterable[_Flow]
) -> dict[ir.Value, Tensor]:
    """The tensors that some plan moves. A device is asked only about those that can meet it."""
    devices = [*({each.device for each in options} for options in choices), {HOST}]
    written = [price for d in survey.rulebook.devices for price in (d.enter, d.leave) if price]
    alike = asks_only_shapes(written, {"t"}, {"t"}, ["op", "is_output"])
    known: dict[Hashable, tuple[tuple[float, ...], tuple[float, ...]]] = {}
    tensors = {}
    for value, producer, readers in flowing:
        sources = frozenset(devices[producer])
        targets = frozenset().union(*[devices[node] for node in readers])
        if len(sources | targets) > 1:
            op = None if producer == OUTSIDE else survey.nodes[producer].op_identifier()
            like = (
                (value.dtype, sizes.shape(value), op, value.is_graph_output()) if alike else value
            )
            if (key := (like, sources, targets)) not in known:
                near = survey.nodes[readers[0] if producer == OUTSIDE else producer]
                known[key] = (
                    _prices(survey, sizes, value, near, "in", targets),
                    _prices(survey, sizes, value, near, "out", sources),
                )
            tensors[value] = Tensor(producer, readers, *known[key])
    return tensors


def _prices(
    survey: Survey,
    sizes: AssumedSizes,
    value: ir.Value,
    near: ir.Node,
    way: str,
    at: frozenset[int],
) -> tuple[float, ...]:
    scope = PlaceScope(survey, sizes, {"t": Ref(value, survey.editor)})
    return tuple(
        scope.seconds(
            price, f"'{way}:' of the device '{d.name}' for '{value.name}' at {label(near)}"
        )
        if number in at and (price := d.enter if way == "in" else d.leave)
        else 0.0
        for number, d in enumerate(survey.rulebook.devices)
    )


def flows(survey: Survey) -> Iterator[_Flow]:
    """Each tensor that is no constant, with the numbers of its producer and its readers."""
    readers: defaultdict[ir.Value, list[int]] = defaultdict(list)
    for number, node in enumerate(survey.nodes):
        for value in reads(node):
            readers[value].append(number)
    for value in dict.fromkeys(survey.model.graph.outputs):
        readers[value].append(OUTSIDE)
    for value, nodes in readers.items():
        if tensor_of(value) is None:
            producer = value.producer()
            yield value, OUTSIDE if producer is None else survey.numbers[producer], tuple(nodes)
