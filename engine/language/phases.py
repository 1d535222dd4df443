"""The order of the phases: the built-in ones, and the user's own among them."""

from collections.abc import Collection, Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from rewrite.engine.language.rule import Phase, Rule
from rewrite.grammar.document import Mapping, Scalar
from rewrite.grammar.errors import RewriteError

MAX_PHASES = 100


def read_order(file: Mapping) -> tuple[Scalar, ...]:
    order = file.one_or_more("phases", "a phase")
    names = [each.value for each in order[: MAX_PHASES + 1]]
    for position, each in enumerate(order):
        if position == MAX_PHASES:
            raise RewriteError(f"there are at most {MAX_PHASES} phases", each.span)
        if not each.value.replace("-", "_").isidentifier():
            raise RewriteError("a phase's name is letters, digits, '_' and '-'", each.span)
        if each.value in names[:position]:
            raise RewriteError(f"the phase '{each.value}' is listed twice", each.span)
        if Phase.PLACE in names[:position]:
            raise RewriteError("no phase comes after 'place'", each.span)
    return order


def total_order(orders: Collection[tuple[Scalar, ...]]) -> tuple[str, ...]:
    """Each list holds. A phase of the user's runs as early as they allow, but after `fold`.

    Only one that is listed before `fold`, directly or through others, runs before it.
    """
    lists = [[each.value for each in order] for order in orders]
    names = dict.fromkeys([*(name for each in lists for name in each), *Phase])
    earlier: dict[str, dict[str, None]] = {name: {} for name in names}
    for first, second in (pair for each in [[*map(str, Phase)], *lists] for pair in pairwise(each)):
        earlier[second][first] = None
    sorter = TopologicalSorter(earlier)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1]
        place = [each for order in orders for each in order if each.value in cycle][-1]
        message = f"the phases have no order: {' before '.join(cycle)}"
        raise RewriteError(message, place.span) from None
    opening, pending = set(), [Phase.FOLD.value]
    while pending:
        opening.add(name := pending.pop())
        pending += earlier[name].keys() - opening
    built_in = set(Phase)
    rank = {name: (name not in opening, name in built_in, at) for at, name in enumerate(names)}
    ready: list[str] = []
    order: list[str] = []
    while sorter.is_active():
        ready = sorted([*ready, *sorter.get_ready()], key=rank.__getitem__)
        order.append(ready.pop(0))
        sorter.done(order[-1])
    return tuple(order)


def phases_of(rules: Iterable[Rule]) -> tuple[str, ...]:
    """In order, and `place` last."""
    return max((rule.phases for rule in rules), key=len, default=tuple(Phase))
