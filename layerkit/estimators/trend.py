"""A straight-line fit, for targets that are almost one. Unlike a network, it extrapolates."""

from collections.abc import Iterable

import numpy as np
from sklearn.linear_model import RidgeCV
from threadpoolctl import threadpool_limits

from layerkit.core.parameter import Array

MOST_ROWS = 10_000  # these are enough to place a line
MOST_UNEXPLAINED = 0.05
_FEWEST_ROWS = 8
_PENALTIES = np.logspace(-6, 2, 9)


def slopes(columns: Iterable[Array], targets: Array, weights: Array) -> Array:
    """Return a slope for each column and standardised target: zeros where a line fits poorly."""
    listed = list(columns)
    result = np.zeros((len(listed), targets.shape[1]))
    if not listed or len(targets) < _FEWEST_ROWS:
        return result
    ridge = RidgeCV(_PENALTIES, alpha_per_target=True)
    # BLAS rounds differently on several threads, and training would magnify the difference.
    with threadpool_limits(1):
        ridge.fit(np.column_stack(listed), targets, weights / weights.mean())
    fits = -np.atleast_1d(ridge.best_score_) < MOST_UNEXPLAINED  # by leave-one-out error
    result[:, fits] = ridge.coef_.reshape(targets.shape[1], -1).T[:, fits]
    return result


def values(columns: Iterable[Array], slopes: Array, rows: int) -> Array:
    """Return the line's value for each row and target."""
    total = np.zeros((rows, slopes.shape[1]))
    if slopes.any():
        for column, slope in zip(columns, slopes, strict=True):
            total += column[:, None] * slope
    return total
