"""The last phase: place a model's nodes, and record the plan in it."""

import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED
from rewrite.engine.graph.inlining import inline_nodes
from rewrite.engine.graph.walk import nested_nodes, subgraphs
from rewrite.engine.placement import pins
from rewrite.engine.placement.legality import misfits
from rewrite.engine.placement.placer import Placer, survey_model
from rewrite.engine.placement.plan import Flow, Plan
from rewrite.engine.placement.problem import HOST
from rewrite.engine.placement.reasons import Reasons
from rewrite.engine.placement.request import STRATEGIES, Request
from rewrite.engine.placement.rulebook import Rulebook
from rewrite.engine.placement.survey import Survey
from rewrite.engine.rewriting.work import work

DEVICE_KEY = "rewrite.device"
ONNXRUNTIME_KEY = "layer_ann"
TOGETHER = "placed together"  # in `meta`; equal for the nodes of one match
_OPENED = "opened call"  # in `meta`


def place(model: ir.Model, rulebook: Rulebook, request: Request, after: str | None) -> Plan:
    pins.name_nodes(model)
    if request.pins:
        pinner = pins.Pinner(model, request.pins)
        pinner.mark(model.graph)
        if calls := pinner.calls_to_open():
            inline_nodes(model, calls)
            pinner.mark(model.graph)
        pinner.check_all_used()
    survey = survey_model(model, rulebook, request)
    required = rulebook.numbers.get(request.require or "")
    refused = [] if required is None else misfits(survey, required)
    only = None if refused else required
    totals: dict[str, float] = {}
    if only is None and (calls := _partly_legal(survey)):
        totals, calls = _try_opened(survey, calls, request)
        if calls:
            inline_nodes(model, calls)
            survey = survey_model(model, rulebook, request)
    placer = Placer(survey, request, only)
    solution = placer.solve(request.strategy)
    totals = totals or {name: placer.solve(name).seconds for name in STRATEGIES}
    reasons = Reasons(survey, placer.choices, placer.problem.tensors, solution.chosen)
    plan = Plan(
        strategy=request.strategy,
        seconds=solution.seconds,
        gap=placer.solve("optimal").gap,
        totals=totals | {request.strategy: solution.seconds},
        devices=rulebook.devices,
        decisions=list(reasons.decisions(request.strategy, placer.pinned, only)),
        transfers=list(placer.transfers(solution.chosen)),
        assumptions=placer.sizes.assumptions(),
        after=after,
        flows=[Flow(value.name or "", source, to) for value, source, to in placer.flows],
        required=request.require,
        misfits=refused,
    )
    for node, decision, way in zip(survey.nodes, plan.decisions, solution.chosen, strict=True):
        if len(way.nodes) > 1 and way.device != HOST:
            node.meta[TOGETHER] = way.nodes
        for each in (node, *(inner for body in subgraphs(node) for inner in nested_nodes(body))):
            each.metadata_props.update(
                dict.fromkeys((DEVICE_KEY, ONNXRUNTIME_KEY), decision.device)
            )
    pins.store(model)
    return plan


def _partly_legal(survey: Survey) -> list[ir.Node]:
    """The calls with a heavy op that some device can run, among others that it cannot."""
    return [
        node
        for node, ways in zip(survey.nodes, survey.alone, strict=True)
        if survey.model.functions and (body := survey.body(node)) and not pins.pin_of(node)
        if any(
            work(body.nodes[inner]) > 1
            for device in range(len(survey.rulebook.devices))
            if device not in ways
            for nodes, _ in body.ways_to(device)
            for inner in nodes
        )
    ]


def _try_opened(
    survey: Survey, calls: list[ir.Node], request: Request
) -> tuple[dict[str, float], list[ir.Node]]:
    """Place a copy with `calls` opened. Returns the totals, and the calls that it splits."""
    trial = survey.model.clone()
    trial.meta[ANNOTATED] = False
    copies = dict(zip(survey.nodes, trial.graph, strict=True))
    for call in calls:
        copies[call].meta[_OPENED] = call
    inline_nodes(trial, [copies[call] for call in calls])
    placer = Placer(survey_model(trial, survey.rulebook, request), request)
    placed = zip(placer.survey.nodes, placer.solve(request.strategy).chosen, strict=True)
    split = {node.meta.get(_OPENED) for node, option in placed if option.device != HOST}
    totals = {name: placer.solve(name).seconds for name in STRATEGIES}
    return totals, [call for call in calls if call in split]
