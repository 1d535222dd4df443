"""What an entry's `reordered` works with, to say how a Transpose moves through its op."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from rewrite.engine.graph.symbols import Size, product

# As a Transpose's `perm`: in this order, a value's axis `order[i]` is at position `i`.
Order: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Reordered:
    """How a node gives the same numbers once the axes of its data are in another order."""

    results: Sequence[Order]  # the order that each output then has
    data: Sequence[int] = (0,)  # the inputs that are reordered; one of lower rank broadcasts
    stated: Mapping[str, Any] = field(default_factory=dict)  # new attributes
    constants: Mapping[int, Any] = field(default_factory=dict)  # new inputs
    picks: Mapping[int, Sequence[int]] = field(default_factory=dict)  # of vectors, which entries


def is_plain_order(order: Sequence[int]) -> bool:
    return list(order) == sorted(order)


def positions(order: Order, axes: Iterable[int]) -> list[int]:
    """Where these axes are in that order."""
    return [order.index(axis) for axis in axes]


def without(order: Order, axes: Iterable[int]) -> Order:
    """The order of a value that lacks these axes."""
    kept = sorted(set(order) - set(axes))
    return tuple(kept.index(axis) for axis in order if axis in kept)


def regrouped(old: Sequence[Size], new: Sequence[Size], order: Order) -> Order | None:
    """The order that carries `order` through a reshape; None if that would part joined axes."""
    rows = [[axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new)]
    groups: dict[int, list[int]] = {}  # by the first old axis of each, the new axes
    moved = [axis for axis in order if axis in rows[0]]
    while rows[0] and rows[1]:
        counts = ((a, b) for a in range(1, len(rows[0]) + 1) for b in range(1, len(rows[1]) + 1))
        for a, b in counts:
            if product(old[at] for at in rows[0][:a]) == product(new[at] for at in rows[1][:b]):
                break
        else:
            return None
        if moved[moved.index(rows[0][0]) :][:a] != rows[0][:a]:
            return None
        groups[rows[0][0]], rows = rows[1][:b], [rows[0][a:], rows[1][b:]]
    if rows[0] or rows[1] or 0 in old:
        return None
    # An axis of size 1 may go anywhere, so it stays where it is.
    others = (axis for first in moved for axis in groups.get(first, ()))
    return tuple(axis if size == 1 else next(others) for axis, size in enumerate(new))
