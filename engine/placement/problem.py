"""A placement problem as plain numbers, and the cost of a plan."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

HOST = 0  # devices and nodes are numbered
OUTSIDE = -1  # the node that makes the graph's inputs and reads its outputs, on the host


class Option(NamedTuple):
    """One way to run some nodes, which is taken for all of them or for none."""

    device: int
    nodes: tuple[int, ...]
    seconds: float
    rule: str = ""


class Tensor(NamedTuple):
    producer: int
    readers: tuple[int, ...]
    enter: tuple[float, ...]  # by device
    leave: tuple[float, ...]

    def seconds(self, source: int, readers: Collection[int]) -> float:
        """What it costs to serve a set of devices from `source`."""
        entries = [self.enter[device] for device in readers if device != source]
        return self.leave[source] + sum(entries) if entries else 0.0


Choices = Sequence[Sequence[Option]]  # for each node, the options that hold it
Chosen = Sequence[Option]  # for each node


class Infeasible(Exception):
    """No set of options holds each node exactly once. `node` is one of those at fault."""

    def __init__(self, node: int) -> None:
        super().__init__(node)
        self.node = node


@dataclass(frozen=True)
class Problem:
    choices: Choices
    tensors: Sequence[Tensor] = ()

    def seconds(self, chosen: Chosen) -> float:
        where = devices_of(chosen)
        compute = [each.seconds for node, each in enumerate(chosen) if each.nodes[0] == node]
        transfers = [
            tensor.seconds(where[tensor.producer], {where[node] for node in tensor.readers})
            for tensor in self.tensors
        ]
        return math.fsum(compute + transfers)


def devices_of(chosen: Chosen) -> list[int]:
    """The device of each node, and last that of OUTSIDE."""
    return [*(option.device for option in chosen), HOST]
