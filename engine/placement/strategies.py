"""The three ways to choose a plan."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from rewrite.engine.placement.formulation import Formulation
from rewrite.engine.placement.problem import HOST, Chosen, Problem

_BATCH = 1000  # variables; small parts share one call of the solver
# A cut takes the whole graph. In a large one with only small tangles, HiGHS is quicker on those.
_LARGE_GRAPH, _SMALL_TANGLE = 5000, 200


@dataclass(frozen=True)
class Solution:
    chosen: Chosen
    seconds: float
    gap: float = 0.0  # the share of `seconds` that a longer search might still save


def faster(problem: Problem) -> Solution:
    """Each node goes where it computes fastest, whatever that costs in transfers."""
    return _regardless_of_transfers(problem, Problem(problem.choices))


def qualifying(problem: Problem) -> Solution:
    """As few nodes as possible stay on the host; the others go where they compute fastest."""
    toll = 2 * sum(each.seconds for options in problem.choices for each in options) or 1.0
    tolled = [
        [
            each._replace(seconds=each.seconds + toll * len(each.nodes))
            if each.device == HOST
            else each
            for each in options
        ]
        for options in problem.choices
    ]
    return _regardless_of_transfers(problem, Problem(tolled))


def optimal(problem: Problem, known: Solution, time_limit: float) -> Solution:
    """The least total. If time runs out, the best that was found, and never worse than `known`."""
    if not known.seconds:
        return known
    chosen, bound = _search(problem, 2 * known.seconds, time.monotonic() + time_limit)
    found = [known.chosen] if chosen is None else [chosen, known.chosen]
    if bound is not None:
        from rewrite.engine.placement.fallback import improved

        found = [improved(problem, found)]
    best = min((Solution(each, problem.seconds(each)) for each in found), key=lambda s: s.seconds)
    if bound is None or bound >= best.seconds:
        return best
    return Solution(best.chosen, best.seconds, 1 - bound / best.seconds)


def _regardless_of_transfers(problem: Problem, seen_as: Problem) -> Solution:
    if all(len(each.nodes) == 1 for options in seen_as.choices for each in options):
        picked: Chosen | None = [min(each, key=lambda o: o.seconds) for each in seen_as.choices]
    else:
        picked, _ = _search(seen_as, math.inf, math.inf)
    assert picked is not None
    chosen = [
        options[seen.index(option)]
        for option, seen, options in zip(picked, seen_as.choices, problem.choices, strict=True)
    ]
    return Solution(chosen, problem.seconds(chosen))


def _search(problem: Problem, ceiling: float, end: float) -> tuple[Chosen | None, float | None]:
    """The best plan found by the time `end`, and a lower bound if it is not proved best."""
    formulation = Formulation(problem)
    network = formulation.network
    bound, proved = 0.0, True
    if parts := network.shrink():
        from rewrite.engine.placement import cut  # SciPy is slow to import, and seldom needed

        narrowed = Problem(formulation.choices, problem.tensors)
        worth = len(problem.choices) < _LARGE_GRAPH or max(map(len, parts)) > _SMALL_TANGLE
        if ceiling < math.inf and worth and cut.is_cut(narrowed):
            return cut.cheapest(narrowed, ceiling), None
    for batch in _batches(parts):
        from rewrite.engine.placement import integer

        left = end - time.monotonic()
        least = integer.label(network, batch, ceiling, left) if left > 0 else 0.0
        bound += network.paid(batch) if least is None else max(least, network.floor(batch))
        proved &= least is None
    bound += network.offset
    if not all(part[0] in network.labels for part in parts):
        return None, bound
    network.unfold()
    return formulation.chosen(), None if proved else bound


def _batches(parts: list[list[int]]) -> Iterator[list[int]]:
    batch: list[int] = []
    for part in sorted(parts, key=len):
        batch += part
        if len(batch) >= _BATCH:
            yield batch
            batch = []
    if batch:
        yield batch
