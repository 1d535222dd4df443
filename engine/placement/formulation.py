"""States a placement problem as a network whose cheapest labelling is the cheapest plan."""

import itertools
import math
from collections.abc import Sequence

from rewrite.engine.placement.network import Network
from rewrite.engine.placement.problem import HOST, Choices, Chosen, Option, Problem, Tensor

_MAX_SUBSETS_OF = 3  # devices


class Formulation:
    """A node that has a choice is a variable, whose labels are its options."""

    def __init__(self, problem: Problem) -> None:
        self.network = Network()
        self.choices = _without_hopeless(problem)
        self._devices = [*([each.device for each in options] for options in self.choices), [HOST]]
        self._open = [len(set(devices)) > 1 for devices in self._devices]
        self._variables: dict[int, int] = {}
        groups: dict[Option, None] = {}
        for node, options in enumerate(self.choices):
            if len(options) == 1 and len(options[0].nodes) == 1:
                self.network.offset += options[0].seconds
                continue
            costs = [each.seconds if each.nodes[0] == node else 0.0 for each in options]
            self._variables[node] = self.network.variable(costs, node)
            groups.update((each, None) for each in options if len(each.nodes) > 1)
        for group in groups:
            self._tie(group)
        for tensor in problem.tensors:
            self._add_tensor(tensor)

    def chosen(self) -> Chosen:
        """The plan, once the network has its labels."""
        labels, variables = self.network.labels, self._variables
        return [
            options[labels[variables[node]] if node in variables else 0]
            for node, options in enumerate(self.choices)
        ]

    def _tie(self, group: Option) -> None:
        for a, b in itertools.pairwise(group.nodes):
            table = [
                [_unless((first == group) == (second == group)) for second in self.choices[b]]
                for first in self.choices[a]
            ]
            self.network.link(self._variables[a], self._variables[b], table)

    def _add_tensor(self, tensor: Tensor) -> None:
        devices, producer = self._devices, tensor.producer
        settled = {devices[node][0] for node in tensor.readers if not self._open[node]}
        readers = [node for node in tensor.readers if self._open[node]]
        if len(readers) + self._open[producer] > 2:
            possible = settled.union(*(devices[node] for node in (producer, *readers)))
            add = self._add_holders if len(possible) <= _MAX_SUBSETS_OF else self._add_flags
            add(tensor, readers, settled, sorted(possible))
        elif len(readers) == 2:
            first, second = readers
            table = [
                [tensor.seconds(devices[producer][0], {a, b, *settled}) for b in devices[second]]
                for a in devices[first]
            ]
            self.network.link(self._variables[first], self._variables[second], table)
        elif readers:
            table = [
                [tensor.seconds(source, {device, *settled}) for device in devices[readers[0]]]
                for source in devices[producer]
            ]
            self._link(producer, self._variables[readers[0]], table)
        elif self._open[producer]:
            costs = [tensor.seconds(source, settled) for source in devices[producer]]
            self.network.charge(self._variables[producer], costs)
        else:
            self.network.offset += tensor.seconds(devices[producer][0], settled)

    def _add_holders(
        self, tensor: Tensor, readers: list[int], settled: set[int], possible: list[int]
    ) -> None:
        """A shared tensor is a variable too: the set of the devices that hold it."""
        subsets = [
            subset
            for count in range(1, len(possible) + 1)
            for subset in itertools.combinations(possible, count)
            if settled.issubset(subset)
        ]
        holders = self.network.variable([0.0] * len(subsets), readers[0])
        table = [
            [tensor.seconds(source, subset) + _unless(source in subset) for subset in subsets]
            for source in self._devices[tensor.producer]
        ]
        self._link(tensor.producer, holders, table)
        rows = {device: [_unless(device in subset) for subset in subsets] for device in possible}
        for node in readers:
            self._link(node, holders, [rows[device] for device in self._devices[node]])

    def _add_flags(
        self, tensor: Tensor, readers: list[int], settled: set[int], possible: list[int]
    ) -> None:
        """Many devices have too many subsets, so each gets two flags: read on it, read off it."""
        for device, on in itertools.product(possible, (True, False)):
            price = (tensor.enter if on else tensor.leave)[device]
            raised = any((other == device) == on for other in settled)
            flag = self.network.variable([_unless(not raised), 0.0], readers[0])
            table = [
                [0.0, 0.0 if (source == device) == on else price]
                for source in self._devices[tensor.producer]
            ]
            self._link(tensor.producer, flag, table)
            for node in readers:
                table = [[_unless((each == device) != on), 0.0] for each in self._devices[node]]
                self._link(node, flag, table)

    def _link(self, node: int, variable: int, table: Sequence[Sequence[float]]) -> None:
        if self._open[node]:
            self.network.link(self._variables[node], variable, table)
        else:
            self.network.charge(variable, table[0])


def _unless(allowed: bool) -> float:
    return 0.0 if allowed else math.inf


def _without_hopeless(problem: Problem) -> Choices:
    """Drop the options that lose to their nodes' best even if every transfer is in their favour."""
    ceilings = [
        min([each.seconds for each in options if len(each.nodes) == 1], default=math.inf)
        for options in problem.choices
    ] + [0.0]
    for tensor in problem.tensors:
        most = max(tensor.enter) + max(tensor.leave)
        for node in (tensor.producer, *tensor.readers):
            ceilings[node] += most
    return [
        [each for each in options if each.seconds <= sum([ceilings[n] for n in each.nodes])]
        for options in problem.choices
    ]
