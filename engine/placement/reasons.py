"""Says of each node why a plan has it where it is, by what moving it would change."""

import math
from collections.abc import Iterator, Mapping, Sequence

from rewrite.engine.placement.moves import Moves
from rewrite.engine.placement.pins import pinned_by
from rewrite.engine.placement.plan import Decision, duration
from rewrite.engine.placement.problem import HOST, Choices, Chosen, Option, Tensor
from rewrite.engine.placement.refusals import Refusals
from rewrite.engine.placement.survey import Survey

_MAX_NAMED = 3


class Reasons:
    def __init__(
        self, survey: Survey, choices: Choices, tensors: Sequence[Tensor], chosen: Chosen
    ) -> None:
        self._survey, self._choices, self._chosen = survey, choices, chosen
        self._names = [device.name for device in survey.rulebook.devices]
        self._refusals = Refusals(survey)
        self._moves = Moves(tensors, chosen)

    def decisions(
        self, strategy: str, pinned: Mapping[int, int], required: int | None
    ) -> Iterator[Decision]:
        for number, node in enumerate(self._survey.nodes):
            own = self._chosen[number]
            options = sorted(self._choices[number], key=_preference)
            best = {each.device: each for each in options}
            best[own.device] = own
            costs = {device: self._share(best[device], number) for device in sorted(best)}
            if number in pinned:
                reason = f"pinned by {pinned_by(node)}"
            elif own.device == required:
                reason = "every node is required to be there"
            elif len(best) == 1:
                others = range(1, len(self._names))
                reasons = dict.fromkeys(self._refusals.why(number, device) for device in others)
                reason = "; ".join(reasons) or "there is no other device"
            else:
                rival = min((d for d in costs if d != own.device), key=costs.__getitem__)
                reason = self._compared(own, best[rival], strategy, pinned)
            if len(own.nodes) > 1:
                reason += f"; moves with {self._others(own, number)} by the rule '{own.rule}'"
            named = {self._names[device]: cost for device, cost in costs.items()}
            device = self._names[own.device]
            yield Decision(node.name or "", node.op_type, device, reason, number in pinned, named)

    def _compared(
        self, own: Option, rival: Option, strategy: str, pinned: Mapping[int, int]
    ) -> str:
        there = self._names[rival.device]
        for node in rival.nodes:
            if pinned.get(node, rival.device) != rival.device:
                name = self._survey.nodes[node].name
                return f"could go to {there} only with '{name}', which is pinned elsewhere"
        if len(rival.nodes) == 1 and len(own.nodes) > 1:
            # Its partners may have no way to stay without it, so all of them are compared.
            singles = [self._single(node, rival.device) for node in own.nodes]
            if None not in singles:
                rival = Option(rival.device, own.nodes, sum(filter(None, singles)))
        gain = rival.seconds - sum([self._share(self._chosen[node], node) for node in rival.nodes])
        if strategy == "qualifying" and own.device != HOST:
            return f"qualifies by the rule '{own.rule}'"
        if gain > 0 and strategy == "faster":
            return f"computes {duration(gain)} faster than on {there}"
        extra = self._moves.extra(rival)
        if gain > 0:
            moves = f", for {duration(-extra)} more of transfers"
            return f"computes {duration(gain)} faster than on {there}" + moves * (extra < 0)
        if extra + gain > 0 and strategy == "optimal":
            saving = f"save {duration(-gain)}, but" if gain else "be no faster, and"
            return f"{there} would {saving} add {duration(extra)} of transfers"
        if len(rival.nodes) > 1 or len(own.nodes) > 1:
            return f"{there} would take it only in a way that conflicts with a neighbour's"
        tied = math.isclose(extra, -gain) or not gain
        return f"{there} would be no faster" if tied else "time ran out"

    def _share(self, option: Option, node: int) -> float:
        """Nodes that move together split their cost as they split their time on the host."""
        if len(option.nodes) == 1:
            return option.seconds
        total = sum([self._choices[each][0].seconds for each in option.nodes])
        part = self._choices[node][0].seconds / total if total else 1 / len(option.nodes)
        return option.seconds * part

    def _single(self, node: int, device: int) -> float | None:
        options = (each for each in self._choices[node] if each.device == device)
        return next((each.seconds for each in options if len(each.nodes) == 1), None)

    def _others(self, option: Option, but: int) -> str:
        names = [f"'{self._survey.nodes[node].name}'" for node in option.nodes if node != but]
        more = len(names) - _MAX_NAMED
        return ", ".join(names[:_MAX_NAMED]) + (f" and {more} more" if more > 0 else "")


def _preference(option: Option) -> tuple[bool, float]:
    """Sorts last the option that stands for its device: the node alone, else the cheapest."""
    return len(option.nodes) == 1, -option.seconds / len(option.nodes)
