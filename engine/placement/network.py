"""Variables with a cost for each label and for each pair of labels, and how they shrink.

A variable with at most two neighbours folds into them without loss. That disposes of chains,
branches and residual blocks in linear time, and leaves only the tangled parts to a solver.
"""

import math
from collections.abc import Iterator, Sequence
from operator import add

from rewrite.engine.placement.problem import Infeasible

Row = Sequence[float]  # by label; infinity forbids
Table = Sequence[Row]

_MAX_FOLD = 1 << 12  # sums in one fold


class Network:
    def __init__(self) -> None:
        self.costs: list[Row] = []
        self.links: list[dict[int, Table]] = []  # links[a][b][label of a][label of b]
        self.owners: list[int] = []  # the node that each variable is about
        self.labels: dict[int, int] = {}  # of the variables that are decided
        self.offset = 0.0  # what every labelling pays
        self._folded: list[int] = []

    def variable(self, costs: Row, owner: int) -> int:
        self.costs.append(costs)
        self.links.append({})
        self.owners.append(owner)
        return len(self.costs) - 1

    def charge(self, variable: int, costs: Row) -> None:
        self.costs[variable] = list(map(add, self.costs[variable], costs))

    def link(self, a: int, b: int, table: Table) -> None:
        if (earlier := self.links[a].get(b)) is not None:
            table = [list(map(add, *rows)) for rows in zip(earlier, table, strict=True)]
        self.links[a][b] = table
        self.links[b][a] = list(zip(*table, strict=True))

    def shrink(self) -> list[list[int]]:
        """Fold all that can be. Returns the variables that are left, by connected part."""
        left = dict.fromkeys(range(len(self.costs)))
        pending = list(reversed(left))
        while pending:
            variable = pending.pop()
            if variable in left and len(self.links[variable]) <= 2 and self._fold(variable):
                del left[variable]
                pending += self.links[variable]
        return list(self._parts(left))

    def unfold(self) -> None:
        """Label the folded variables, once those that were left have their labels."""
        for variable in reversed(self._folded):
            costs = self.costs[variable]
            for other, table in self.links[variable].items():
                label = self.labels[other]
                costs = [cost + row[label] for cost, row in zip(costs, table, strict=True)]
            self.labels[variable] = costs.index(min(costs))

    def paid(self, part: Sequence[int]) -> float:
        """The cost of the labels of a part."""
        labels = self.labels
        own = sum(self.costs[a][labels[a]] for a in part)
        return own + sum(table[labels[a]][labels[b]] for a, b, table in self._pairs(part))

    def floor(self, part: Sequence[int]) -> float:
        """No labels of a part cost less than this."""
        own = sum(min(self.costs[a]) for a in part)
        return own + sum(min(map(min, table)) for _, _, table in self._pairs(part))

    def _pairs(self, part: Sequence[int]) -> Iterator[tuple[int, int, Table]]:
        return ((a, b, table) for a in part for b, table in self.links[a].items() if a < b)

    def _fold(self, variable: int) -> bool:
        costs, others = self.costs[variable], list(self.links[variable])
        if len(costs) * math.prod([len(self.costs[other]) for other in others]) > _MAX_FOLD:
            return False
        tables = [self.links[other].pop(variable) for other in others]
        if not others:
            least = min(costs)
            self.offset += least
        elif len(others) == 1:
            self.charge(others[0], [min(map(add, costs, row)) for row in tables[0]])
            least = min(self.costs[others[0]])
        else:
            firsts = [list(map(add, costs, row)) for row in tables[0]]
            table = [[min(map(add, first, row)) for row in tables[1]] for first in firsts]
            self.link(others[0], others[1], table)
            least = min(map(min, table))
        if least == math.inf:
            raise Infeasible(self.owners[variable])
        self._folded.append(variable)
        return True

    def _parts(self, left: dict[int, None]) -> Iterator[list[int]]:
        while left:
            part = [left.popitem()[0]]
            for variable in part:
                for other in self.links[variable]:
                    if other in left:
                        del left[other]
                        part.append(other)
            yield part
