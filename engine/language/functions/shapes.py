"""Functions that compare and spell shapes, some of whose sizes may be dynamic."""

from typing import Any

from rewrite.engine.language import values as v
from rewrite.engine.language.functions.facts import same, shape
from rewrite.engine.language.functions.table import function
from rewrite.engine.language.values import Unknown


@function
def fits(small: Any, big: Any) -> bool:
    """Whether broadcasting `small` against `big` is known to leave the shape of `big`."""
    if not (sizes := _sizes(small)):
        return True
    others = _sizes(big)
    pairs = zip(reversed(sizes), reversed(others), strict=False)
    return len(sizes) <= len(others) and all(size == 1 or same(size, to) for size, to in pairs)


@function
def reshaping(old: Any, new: Any) -> list[int]:
    """The constant with which Reshape gives a value shaped like `old` the shape of `new`."""
    before, after = _sizes(old), _sizes(new)
    target = [
        size if isinstance(size, int) and size else 0 if before[at : at + 1] == [size] else -1
        for at, size in enumerate(after)
    ]
    # A copied size may be 0, and nothing can then be inferred from the number of elements.
    if target.count(-1) > 1 or (-1 in target and 0 in target):
        raise Unknown(f"no constant reshapes {v.describe(before)} to {v.describe(after)}")
    return target


def _sizes(x: Any) -> list[Any]:
    """A list is a shape already."""
    return x if isinstance(x, list) else shape(x)
