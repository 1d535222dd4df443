"""A good plan in little time, for a search that ran out of it."""

from collections.abc import Iterable, Iterator

from rewrite.engine.placement import cut
from rewrite.engine.placement.moves import Moves
from rewrite.engine.placement.problem import HOST, Chosen, Problem

_MAX_SWEEPS = 4


def improved(problem: Problem, found: Iterable[Chosen]) -> Chosen:
    """The best of `found` and of the plans with one device, after each node has moved as suits."""
    best = min(found, key=problem.seconds)
    plans = [best, *_on_one_device(problem, 2 * problem.seconds(best))]
    chosen = list(min(plans, key=problem.seconds))
    moves = Moves(problem.tensors, chosen)
    for _ in range(_MAX_SWEEPS):
        before = list(chosen)
        for node, options in enumerate(problem.choices):
            for option in options:
                own = chosen[node]
                free = option is not own and len(option.nodes) == len(own.nodes) == 1
                if free and option.seconds + moves.extra(option) < own.seconds:
                    moves.make(option)
                    chosen[node] = option
        if chosen == before:
            break
    return chosen


def _on_one_device(problem: Problem, ceiling: float) -> Iterator[Chosen]:
    for device in sorted({each.device for options in problem.choices for each in options} - {HOST}):
        choices = [
            [each for each in options if each.device in (HOST, device) and len(each.nodes) == 1]
            for options in problem.choices
        ]
        if all(choices):
            yield cut.cheapest(Problem(choices, problem.tensors), ceiling)
