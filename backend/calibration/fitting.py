"""The numbers that make predicted times closest to measured ones, and how close that is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from rewrite.backend.calibration.samples import Sample
from rewrite.grammar import syntax as s

_ROUNDS = 4
_OUTLIER = 0.2  # a sample that is further off than this counts for less

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Fit:
    numbers: dict[s.Number, float]  # those that some sample depends on
    errors: list[float]  # relative, of each sample when it is left out of the fit

    @property
    def median_error(self) -> float:
        return float(np.median(np.abs(self.errors)))

    @property
    def p90_error(self) -> float:
        return float(np.percentile(np.abs(self.errors), 90))


def fit(samples: Sequence[Sample]) -> Fit:
    """Least squares of the relative errors, with no number negative."""
    numbers = list({n: None for each in samples for n, amount in each.amounts.items() if amount})
    # The last column is the call of `run` itself, which every plan pays and no cost holds.
    rows = np.array([[*(each.amounts.get(n, 0.0) for n in numbers), 1.0] for each in samples])
    rows /= np.array([[each.seconds] for each in samples])
    scales = np.linalg.norm(rows, axis=0)
    rows /= scales
    weights = np.ones(len(rows))
    for _ in range(_ROUNDS):
        solution = _solve(rows, weights)
        weights = np.sqrt(_OUTLIER / np.maximum(np.abs(rows @ solution - 1), _OUTLIER))
    errors = [
        float(row @ _solve(np.delete(rows, n, 0), np.delete(weights, n)) - 1)
        for n, row in enumerate(rows)
    ]
    return Fit(dict(zip(numbers, map(float, solution / scales), strict=False)), errors)


def _solve(rows: Floats, weights: Floats) -> Floats:
    return nnls(rows * weights[:, None], weights, maxiter=50 * rows.shape[1])[0]
