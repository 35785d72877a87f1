"""The base classes of metrics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerkit import losses
from layerkit.core import checks
from layerkit.core.config import Configurable, snake_case
from layerkit.core.parameter import Array
from layerkit.losses.loss import per_example_mean
from layerkit.metrics.ranking import Ranking


class Metric(Configurable):
    """Subclasses define `totals` and `result`.

    Args:
        name: Its name in logs.

    Attributes:
        wants_probabilities: If true, a model that outputs logits converts them for this metric.
        wants_positive_class: If true, it gets only class 1 where the outputs are two classes.
        ranks: If true, `totals` returns the arguments of `Ranking.add`, for each example.
    """

    def __init__(self, name: str | None = None) -> None:
        self.name = name or snake_case(type(self).__name__)

    @property
    def wants_probabilities(self) -> bool:
        return False

    @property
    def wants_positive_class(self) -> bool:
        return False

    @property
    def ranks(self) -> bool:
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
        fitted = checks.fit_shape(targets.shape, shape) or checks.fit_shape(
            targets.shape, shape[:-1]
        )
        if fitted is None:
            raise ValueError(f"y_true has shape {targets.shape}, but y_pred has shape {shape}.")
        weight = checks.row_weights(1.0 if sample_weight is None else sample_weight, shape[0])
        targets = targets.reshape(fitted)
        if self.wants_positive_class and len(shape) > 1 and shape[-1] == 2:
            are_logits = bool(getattr(self, "from_logits", False))
            if targets.ndim < len(shape) or np.allclose(targets.sum(axis=-1), 1):
                targets, predictions = positive_class(targets, predictions, are_logits)
        totals = self.totals(targets, predictions, weight.astype(np.float64))
        if self.ranks:
            (ranking := Ranking()).add(*totals)
            totals = ranking.totals()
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
        super().__init__(name or _name_of(fn))
        self.fn = fn

    @property
    def wants_probabilities(self) -> bool:
        return isinstance(self.fn, losses.Crossentropy) and not self.fn.from_logits

    def scores(self, y_true: Array, y_pred: Array) -> Any:
        if not isinstance(self.fn, losses.Loss):
            return self.fn(y_true, y_pred)
        y_true = self.fn.cast(self.fn.align(y_true, y_pred.shape, "y"), y_pred.dtype)
        return self.fn.forward(y_true, y_pred)


def _name_of(fn: Any) -> str:
    fn = getattr(fn, "func", fn)  # a `functools.partial`
    name = getattr(fn, "name", None) or getattr(fn, "__name__", None)
    return str(name or snake_case(type(fn).__name__))


def positive_class(y_true: Array, y_pred: Array, are_logits: bool) -> tuple[Array, Array]:
    """Turn targets and outputs for two classes into those of one yes or no."""
    is_positive = y_true[..., 1] if y_true.ndim == y_pred.ndim else y_true
    return is_positive, y_pred[..., 1] - y_pred[..., 0] if are_logits else y_pred[..., 1]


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
