"""What moving some nodes of a plan to another device does to its transfers."""

from collections import Counter
from collections.abc import Sequence

from rewrite.engine.placement.problem import Chosen, Option, Tensor, devices_of


class Moves:
    def __init__(self, tensors: Sequence[Tensor], chosen: Chosen) -> None:
        self._tensors, self._where = tensors, devices_of(chosen)
        self._read: list[list[int]] = [[] for _ in self._where]
        self._made: list[list[int]] = [[] for _ in self._where]
        self._demand = [[0] * len(tensor.enter) for tensor in tensors]  # readers on each device
        for index, tensor in enumerate(tensors):
            self._made[tensor.producer].append(index)
            for node in tensor.readers:
                self._read[node].append(index)
                self._demand[index][self._where[node]] += 1

    def extra(self, move: Option) -> float:
        """The seconds of transfers that it would add."""
        shifts: dict[int, Counter[int]] = {}
        for node in move.nodes:
            for index in self._made[node]:
                shifts.setdefault(index, Counter())
            for index in self._read[node]:
                shift = shifts.setdefault(index, Counter())
                shift[self._where[node]] -= 1
                shift[move.device] += 1
        extra = 0.0
        for index, shift in shifts.items():
            tensor, demand = self._tensors[index], list(enumerate(self._demand[index]))
            source = self._where[tensor.producer]
            extra -= tensor.seconds(source, [device for device, count in demand if count])
            source = move.device if tensor.producer in move.nodes else source
            extra += tensor.seconds(source, [d for d, count in demand if count + shift.get(d, 0)])
        return extra

    def make(self, move: Option) -> None:
        for node in move.nodes:
            for index in self._read[node]:
                self._demand[index][self._where[node]] -= 1
                self._demand[index][move.device] += 1
            self._where[node] = move.device
