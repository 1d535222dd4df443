"""Labels the tangled parts of a network, as an integer program that HiGHS solves."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array

from rewrite.engine.placement.network import Network, Row
from rewrite.engine.placement.problem import Infeasible

_LARGEST_COST = 1e6  # HiGHS has absolute tolerances near 1e-6, which would swallow microseconds
_OPTIMAL, _INFEASIBLE = 0, 2


def label(network: Network, part: Sequence[int], ceiling: float, seconds: float) -> float | None:
    """Enter the best labels found for `part` in the time given, if any were found.

    Returns a lower bound on their cost if they are not proved best. No single cost of a plan
    worth having is above `ceiling`.
    """
    program = _Program(ceiling)
    columns = {variable: program.columns(network.costs[variable]) for variable in part}
    whole = len(program.costs)
    for variable in part:
        program.require(list(columns[variable].values()))
        for other, table in network.links[variable].items():
            if variable < other:
                # A column for each pair of labels; those with one label sum to its own column.
                pairs = [program.columns(row) for row in table]
                for own, row in enumerate(pairs):
                    program.balance(list(row.values()), columns[variable].get(own))
                for theirs in range(len(network.costs[other])):
                    pairs_with = [row[theirs] for row in pairs if theirs in row]
                    program.balance(pairs_with, columns[other].get(theirs))
    if not all(columns.values()):
        raise Infeasible(network.owners[part[0]])
    costs = np.array(program.costs)
    scale = _LARGEST_COST / (costs.max() or 1.0)
    shape = len(program.sums), len(costs)
    matrix = coo_array((program.factors, (program.rows, program.places)), shape=shape)
    result = milp(
        costs * scale,
        integrality=(np.arange(len(costs)) < whole).astype(int),
        bounds=Bounds(0, 1),
        constraints=LinearConstraint(matrix, program.sums, program.sums),
        options={"time_limit": seconds, "mip_rel_gap": 0.0},
    )
    if result.status == _INFEASIBLE:
        raise Infeasible(network.owners[part[0]])
    if (found := result.x) is not None:
        for variable, own_columns in columns.items():
            network.labels[variable] = max((found[at], n) for n, at in own_columns.items())[1]
    return None if result.status == _OPTIMAL else max(0.0, (result.mip_dual_bound or 0.0) / scale)


class _Program:
    def __init__(self, ceiling: float) -> None:
        self._ceiling = ceiling
        self.costs: list[float] = []
        self.sums: list[float] = []
        self.rows: list[int] = []
        self.places: list[int] = []
        self.factors: list[float] = []

    def columns(self, costs: Row) -> dict[int, int]:
        """A new column for each label that is allowed."""
        found = {}
        for index, cost in enumerate(costs):
            if cost <= self._ceiling and cost < math.inf:
                found[index] = len(self.costs)
                self.costs.append(cost)
        return found

    def require(self, columns: list[int]) -> None:
        self._add(columns, [1.0] * len(columns), 1.0)

    def balance(self, columns: list[int], total: int | None) -> None:
        right = [] if total is None else [total]
        self._add(columns + right, [1.0] * len(columns) + [-1.0] * len(right), 0.0)

    def _add(self, columns: list[int], factors: list[float], total: float) -> None:
        self.rows += [len(self.sums)] * len(columns)
        self.places += columns
        self.factors += factors
        self.sums.append(total)
