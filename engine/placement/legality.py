"""The gate of `--require`: the nodes that a device cannot take, by cause."""

from collections.abc import Iterator

import onnx_ir as ir

from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.walk import subgraphs
from rewrite.engine.language.patterns import op_name
from rewrite.engine.placement.pins import pin_of, pinned_by
from rewrite.engine.placement.plan import Misfits
from rewrite.engine.placement.problem import HOST
from rewrite.engine.placement.refusals import Refusal, Refusals
from rewrite.engine.placement.survey import Survey
from rewrite.engine.rewriting.view import op_of


def misfits(survey: Survey, device: int) -> list[Misfits]:
    """Those of one op and one cause together, in the order of their first nodes."""
    groups: dict[object, Misfits] = {}
    for node, refusals in _refused(survey, device):
        op, causes = op_name(op_of(node)), "; ".join(each.cause for each in refusals)
        where = None if refusals[0].span is None else str(refusals[0].span)
        group = groups.setdefault((op, causes, where), Misfits(op, causes, where, {}))
        details = dict.fromkeys(each.detail for each in refusals if each.detail)
        group.nodes[node.name or node.outputs[0].name or ""] = "; ".join(details)
    return list(groups.values())


def is_data(node: ir.Node) -> bool:
    """A constant is on whichever device reads it."""
    return not node.inputs and bool(node.outputs) and tensor_of(node.outputs[0]) is not None


def _refused(survey: Survey, device: int) -> Iterator[tuple[ir.Node, list[Refusal]]]:
    name, refusals = survey.rulebook.devices[device].name, Refusals(survey, thorough=True)
    taken = {number for numbers, _ in survey.ways_to(device) for number in numbers}
    whole = True
    for number, node in enumerate(survey.nodes):
        if (pin := pin_of(node)) not in (None, name):
            whole = False
            yield node, [Refusal(f"it is pinned to {pin} by {pinned_by(node)}")]
        elif number not in taken and not is_data(node):
            whole = False
            yield node, refusals.of(number, device)
        for body in subgraphs(node) if device != HOST else ():
            yield from _refused(survey.within(body), device)
    if whole and (node_left := survey.left_out(device, but=is_data)):
        yield node_left, [Refusal("the rules that take it and its neighbours overlap")]
