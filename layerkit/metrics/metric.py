"""The base classes of metrics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerkit import checks, losses
from layerkit.config import Configurable, snake_case
from layerkit.layers import caching
from layerkit.losses import per_example_mean
from layerkit.parameter import Array


class Metric(Configurable):
    """Subclasses define `totals` and `result`.

    Attributes:
        wants_probabilities: If true, a model that outputs logits converts them for this metric.
    """

    def __init__(self, name: str | None = None) -> None:
        self.name = name or snake_case(type(self).__name__)

    @property
    def wants_probabilities(self) -> bool:
        return False

    def totals(self, y_true: Array, y_pred: Array, weight: Array) -> Sequence[Array]:
        """Return sums over a batch, in which each example counts `weight` times."""
        raise NotImplementedError(f"{type(self).__name__} must define totals.")

    def result(self, totals: Sequence[Array]) -> Array:
        """Return the metric for each epoch. Each of the totals has a leading axis of epochs."""
        raise NotImplementedError(f"{type(self).__name__} must define result.")

    def __call__(
        self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Any:
        """Return the metric for these examples."""
        predictions = checks.as_numbers(y_pred, "y_pred").astype(np.float64)
        targets = checks.as_numbers(y_true, "y_true").astype(np.float64)
        shape = predictions.shape
        fitted = losses.fit_shape(targets.shape, shape) or losses.fit_shape(
            targets.shape, shape[:-1]
        )
        if fitted is None:
            raise ValueError(f"y_true has shape {targets.shape}, but y_pred has shape {shape}.")
        weight = np.ones(shape[0]) if sample_weight is None else np.reshape(sample_weight, shape[0])
        totals = self.totals(targets.reshape(fitted), predictions, weight)
        return self.result([np.asarray(total)[None] for total in totals])[0]


class MeanMetric(Metric):
    """The weighted mean of a score. Subclasses define `scores`."""

    def scores(self, y_true: Array, y_pred: Array) -> Any:
        """Return one score or more for each example."""
        raise NotImplementedError(f"{type(self).__name__} must define scores.")

    def totals(self, y_true: Array, y_pred: Array, weight: Array) -> Sequence[Array]:
        scores = self.scores(y_true, y_pred)
        if np.shape(scores)[:1] != weight.shape:
            raise ValueError(f"The metric '{self.name}' must return a score for each example.")
        return (per_example_mean(scores.astype(weight.dtype)) * weight).sum(), weight.sum()

    def result(self, totals: Sequence[Array]) -> Array:
        return ratio(totals[0], totals[1])


class MeanMetricWrapper(MeanMetric):
    """The mean of a loss, or of a function `fn(y_true, y_pred)` that scores each example."""

    def __init__(self, fn: Any, name: str | None = None) -> None:
        super().__init__(name or (fn.name if isinstance(fn, losses.Loss) else fn.__name__))
        self.fn = fn

    @property
    def wants_probabilities(self) -> bool:
        return isinstance(self.fn, losses.Crossentropy) and not self.fn.from_logits

    def scores(self, y_true: Array, y_pred: Array) -> Any:
        if not isinstance(self.fn, losses.Loss):
            return self.fn(y_true, y_pred)
        y_true = self.fn.cast(self.fn.align(y_true, y_pred.shape, "y"), y_pred.dtype)
        return caching.record(self.fn.family(), self.fn.forward, y_true, y_pred)[0]


def ratio(numerator: Array, denominator: Array) -> Array:
    """Divide, with 0 where there is nothing to divide by."""
    return np.where(denominator == 0, 0.0, numerator / np.where(denominator == 0, 1, denominator))


def require_same_shape(metric: Metric, y_true: Array, y_pred: Array) -> None:
    """Refuse what NumPy would broadcast."""
    if y_true.shape != y_pred.shape:
        raise ValueError(
            f"The metric '{metric.name}' needs targets shaped like the predictions, but each has "
            f"shape {y_true.shape[1:]} and each prediction {y_pred.shape[1:]}."
        )
