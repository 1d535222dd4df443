"""The plan of a session, which has two devices: its own kernels, and the host."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import onnx_ir as ir

from rewrite.engine.graph.sizes import Symbol, fact_of
from rewrite.engine.language.load import load_rules
from rewrite.engine.language.rule import Place, RuleSet
from rewrite.engine.placement import strategies
from rewrite.engine.placement.devices import HOST_NAME
from rewrite.engine.placement.pins import pin_of
from rewrite.engine.placement.placer import Placer
from rewrite.engine.placement.problem import HOST, Chosen, Problem
from rewrite.engine.placement.request import Request
from rewrite.engine.placement.rulebook import Rulebook
from rewrite.engine.placement.survey import Survey

NATIVE_NAME = "native"
SESSION_DEVICES = (HOST_NAME, NATIVE_NAME)
LARGE_BATCH = 64
# The built-in costs are another machine's. The kernels must win by this share of the host's time.
DOUBT = 0.1
SLIGHT = 0.02  # a loss of this share is not worth holding the model twice


class Hosting(NamedTuple):
    # Kept from their kernels. One without kernels is not listed: a part of it may still have some.
    nodes: Collection[ir.Node] = ()
    # With fewer elements in its inputs, the model is quickest in a single session of the host.
    whole_below: float = 0


def plan_hosting(model: ir.Model, rules: RuleSet, request: Request) -> Hosting:
    """By the built-in set and the user's `rules`."""
    assert request.native_check is not None
    own = [
        rule
        for rule in rules.rules
        if isinstance(rule.action, Place) and rule.action.device.value in SESSION_DEVICES
    ]
    pinned = {node for node in model.graph if pin_of(node) == HOST_NAME}
    if request.strategy == "qualifying" and not own:
        return Hosting(pinned)
    is_native = request.native_check(model)
    # The built-in costs are good enough to weigh a hand-over that must happen somewhere, but not
    # to add one for a close call between two kernels.
    if not (own or rules.devices or pinned) and all(map(is_native, model.graph)):
        return Hosting()
    built_in = load_rules(["place"]).without({rule.name for rule in own})
    rulebook = Rulebook(RuleSet((*own, *built_in.rules), built_in.devices + rules.devices))
    placer = Placer(Survey(model, rulebook, is_native), request)
    chosen, below = placer.solve(request.strategy).chosen, 0.0
    if request.strategy == "optimal" and set(placer.pinned.values()) <= {HOST}:
        chosen, below = _against_the_host(placer, request, 0 if own else DOUBT)
    placed = zip(model.graph, chosen, strict=True)
    hosted = {node for node, option in placed if option.device == HOST and is_native(node)}
    return Hosting(pinned | hosted, below)


def _against_the_host(placer: Placer, request: Request, doubt: float) -> tuple[Chosen, float]:
    """A plan, and the size of input from which it beats the host alone.

    Hand-overs cost the same at any size, so a plan that wins on large inputs may lose on small.
    """
    survey, chosen = placer.survey, placer.solve("optimal").chosen
    gain, _ = _gain(placer, chosen, doubt)
    if gain <= 0 and (shapes := _batched(placer)):
        placer = Placer(survey, replace(request, assumed_shapes=shapes))
        gain, _ = _gain(placer, chosen := placer.solve("optimal").chosen, doubt)
    if gain <= 0:
        return chosen, math.inf
    if not any(map(_is_dynamic, survey.model.graph.inputs)):
        return chosen, 0
    small = Placer(survey, replace(request, assumed_size=1))
    pairs = zip(placer.problem.choices, small.problem.choices, chosen, strict=True)
    least_gain, seconds = _gain(small, [new[old.index(o)] for old, new, o in pairs], doubt)
    if least_gain >= -SLIGHT * seconds:
        return chosen, 0
    few, many = (sum(map(p.sizes.size, survey.model.graph.inputs)) for p in (small, placer))
    return chosen, few + (many - few) * least_gain / (least_gain - gain)


def _gain(placer: Placer, chosen: Chosen, doubt: float) -> tuple[float, float]:
    """The seconds that a plan saves over the host alone, and the host's."""
    choices = [[o for o in options if o.device == HOST] for options in placer.problem.choices]
    alone = strategies.faster(Problem(choices))
    moved = (o.seconds for o, new in zip(alone.chosen, chosen, strict=True) if new.device != HOST)
    return alone.seconds - doubt * sum(moved) - placer.problem.seconds(chosen), alone.seconds


def _is_dynamic(value: ir.Value) -> bool:
    return any(isinstance(size, Symbol) for size in fact_of(value).shape or ())


def _batched(placer: Placer) -> dict[str, list[int]]:
    """The shapes of the inputs in which a batch of 1 has been assumed, with a large one."""
    shapes: dict[str, list[int]] = {}
    for value in filter(_is_dynamic, placer.survey.model.graph.inputs):
        assumed = list(placer.sizes.shape(value))
        sizes = zip(fact_of(value).shape or (), assumed, strict=True)
        large = [LARGE_BATCH if isinstance(own, Symbol) and n == 1 else n for own, n in sizes]
        shapes |= {value.name or "": large} if large != assumed else {}
    return shapes
