"""What index notation says and numpy lacks. A reference that loops over a size cannot be proved
for all sizes, so it uses these; the prover has its own form of each, as of numpy's functions.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from rewrite.engine.graph.constants import Array

Run = Sequence[int]  # along one axis: the first index, the step and the count


def strided(x: Array, runs: Sequence[Run]) -> Any:
    """y[..., i] = x[..., first + step * i], with a run for each of the last axes."""

    def part(first: int, step: int, count: int) -> slice:
        end = first + step * count
        return slice(first, end if end >= 0 else None, step) if count else slice(0)

    key: Any = (..., *(part(*run) for run in runs))
    return x[key]


def scattered(x: Array, runs: Sequence[Run], sizes: Sequence[int]) -> Array:
    """y[..., first + step * i] = x[..., i], among zeros. The last axes of y have these sizes."""
    y = np.zeros((*x.shape[: x.ndim - len(runs)], *sizes), x.dtype)
    strided(y, runs)[...] = x
    return y


def over_indices(join: Any, sizes: Sequence[int], part: Callable[[Any], Array]) -> Any:
    """Join the parts of all indices below `sizes`, as with np.add."""
    return reduce(join, map(part, np.ndindex(*sizes)))
