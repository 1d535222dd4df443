"""Arithmetic on sizes, which are numbers, symbols while a kernel is planned, or values in it."""

import math
from functools import lru_cache
from typing import Any, TypeAlias

from rewrite.backend.codegen.values import Value
from rewrite.engine.graph.symbols import Atom, Size, Symbol, maximum, minimum, substituted, terms

# A `Size` in a plan. In the code that is emitted for the plan, an `Index`; see `Parameters`.
Extent: TypeAlias = Any

TYPICAL = 192  # what tiles and orders are chosen for, where a size is known only at run time


def is_fixed(*sizes: Extent) -> bool:
    return all(isinstance(size, int) for size in sizes)


def ceil_div(a: Extent, b: Extent) -> Extent:
    return a if b == 1 else (a + (b - 1)) // b


def round_up(size: Extent, multiple: Extent) -> Extent:
    return ceil_div(size, multiple) * multiple


def least(a: Extent, b: Extent) -> Extent:
    if isinstance(a, Value) or isinstance(b, Value):
        return (a if isinstance(a, Value) else b).builder.minimum(a, b)
    return min(a, b) if is_fixed(a, b) else minimum(a, b)


def greatest(a: Extent, b: Extent) -> Extent:
    if isinstance(a, Value) or isinstance(b, Value):
        return (a if isinstance(a, Value) else b).builder.maximum(a, b)
    return max(a, b) if is_fixed(a, b) else maximum(a, b)


def exceeds(a: Size, b: Size) -> Size:
    """1 if a > b, else 0."""
    flag: Size = least(greatest(a - b, 0), 1)
    return flag


def typical(size: Size) -> int:
    """For choices that change only the speed."""
    return size if isinstance(size, int) else _typical(size)


@lru_cache(maxsize=1 << 14)
def _typical(size: Symbol) -> int:
    def guess(atom: Atom) -> Size | None:
        return None if atom.operands else TYPICAL

    found = substituted(size, guess)
    assert isinstance(found, int)
    return max(found, 2)


def known_factor(size: Size) -> int:
    """The greatest number that is known to divide it."""
    return math.gcd(*terms(size).values())
