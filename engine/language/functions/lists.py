"""Functions on lists. A constant is the list of its rows, and text that of its letters."""

from typing import Any

from rewrite.engine.language import operators
from rewrite.engine.language import values as v
from rewrite.engine.language.functions.facts import shape
from rewrite.engine.language.functions.table import function
from rewrite.engine.language.values import Array, Ref


@function
def len_(items: Any) -> Any:
    return shape(items)[0] if isinstance(items, Array | Ref) else len(v.items(items))


@function
def list_(items: Any) -> list[Any]:
    return v.items(items)


@function
def range_(first: Any, stop: Any = None, step: Any = 1) -> list[int]:
    bounds = (0, first, step) if stop is None else (first, stop, step)
    numbers = range(*map(v.integer, bounds))
    v.check_items(len(numbers))
    return list(numbers)


@function
def sorted_(items: Any) -> list[Any]:
    return sorted(v.items(items), key=v.scalar)


@function
def argsort(items: Any) -> list[int]:
    numbers = [v.scalar(item) for item in v.items(items)]
    return sorted(range(len(numbers)), key=numbers.__getitem__)


@function
def unique(items: Any) -> list[Any]:
    return list({v.scalar(item): item for item in v.items(items)}.values())


@function
def reversed_(items: Any) -> list[Any]:
    return v.items(items)[::-1]


@function
def zip_(*lists: Any) -> list[Any]:
    return [list(row) for row in zip(*map(v.items, lists), strict=True)]


@function
def enumerate_(items: Any) -> list[Any]:
    return [list(pair) for pair in enumerate(v.items(items))]


@function
def index(items: Any, item: Any) -> int:
    if isinstance(items, str) and isinstance(item, str):
        return items.index(item)
    for position, other in enumerate(v.items(items)):
        if operators.equal(item, other):
            return position
    raise ValueError(f"{v.describe(item)} is not in the list")


@function
def broadcast(*shapes: Any) -> list[Any]:
    reversed_shapes = [v.items(each)[::-1] for each in shapes]
    sizes: list[Any] = []
    for axis in range(max(map(len, reversed_shapes), default=0)):
        column = [each[axis] for each in reversed_shapes if axis < len(each) and each[axis] != 1]
        if not all(operators.equal(column[0], other) for other in column):
            raise ValueError("the shapes do not broadcast")
        sizes.insert(0, column[0] if column else 1)
    return sizes
