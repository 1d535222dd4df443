"""The plan of a session, which has two devices: its own kernels, and the host."""

import onnx_ir as ir

from rewrite.engine.language.load import load_rules
from rewrite.engine.language.rule import Place, RuleSet
from rewrite.engine.placement.devices import HOST_NAME
from rewrite.engine.placement.pins import pin_of
from rewrite.engine.placement.placer import Placer
from rewrite.engine.placement.problem import HOST
from rewrite.engine.placement.request import Request
from rewrite.engine.placement.rulebook import Rulebook
from rewrite.engine.placement.survey import Survey

NATIVE_NAME = "native"
SESSION_DEVICES = (HOST_NAME, NATIVE_NAME)


def hosted_nodes(model: ir.Model, rules: RuleSet, request: Request) -> set[ir.Node]:
    """The nodes that the built-in set and the user's `rules` keep from their kernels.

    A node without kernels is not among them, since the backend can still run a part of it.
    """
    assert request.native_check is not None
    own = [
        rule
        for rule in rules.rules
        if isinstance(rule.action, Place) and rule.action.device.value in SESSION_DEVICES
    ]
    pinned = {node for node in model.graph if pin_of(node) == HOST_NAME}
    if request.strategy == "qualifying" and not own:
        return pinned
    is_native = request.native_check(model)
    # The built-in costs are another machine's: good enough to weigh a hand-over that must happen
    # somewhere, but not to add one for a close call between two kernels.
    if not (own or rules.devices or pinned) and all(map(is_native, model.graph)):
        return set()
    built_in = load_rules(["place"]).without({rule.name for rule in own})
    rulebook = Rulebook(RuleSet((*own, *built_in.rules), built_in.devices + rules.devices))
    chosen = Placer(Survey(model, rulebook, is_native), request).solve(request.strategy).chosen
    placed = zip(model.graph, chosen, strict=True)
    return pinned | {node for node, option in placed if option.device == HOST and is_native(node)}
