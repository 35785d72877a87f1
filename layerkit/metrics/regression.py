"""How far predicted numbers are from their targets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layerkit import losses
from layerkit.core.errors import one_of
from layerkit.core.parameter import Array
from layerkit.losses.loss import EPSILON
from layerkit.metrics.metric import MeanMetric, MeanMetricWrapper, Metric, ratio, require_same_shape


class MeanSquaredError(MeanMetricWrapper):
    """mean((y_pred - y_true)²)."""

    def __init__(self, name: str = "mean_squared_error") -> None:
        super().__init__(losses.MeanSquaredError(), name)


class RootMeanSquaredError(MeanSquaredError):
    """√mean((y_pred - y_true)²)."""

    def __init__(self, name: str = "root_mean_squared_error") -> None:
        super().__init__(name)

    def result(self, totals: Sequence[Array]) -> Any:
        return np.sqrt(super().result(totals))


class MeanAbsoluteError(MeanMetricWrapper):
    """mean(|y_pred - y_true|)."""

    def __init__(self, name: str = "mean_absolute_error") -> None:
        super().__init__(losses.MeanAbsoluteError(), name)


class MeanAbsolutePercentageError(MeanMetric):
    """100 mean(|y_pred - y_true| / |y_true|)."""

    def scores(self, y_true: Array, y_pred: Array) -> Any:
        require_same_shape(self, y_true, y_pred)
        return 100 * np.abs(y_pred - y_true) / np.maximum(np.abs(y_true), EPSILON)


class R2Score(Metric):
    """1 - Σ(y_true - y_pred)² / Σ(y_true - mean(y_true))², averaged over the outputs.

    Args:
        class_aggregation: "uniform_average", "variance_weighted_average", or None for each output.
    """

    def __init__(
        self, class_aggregation: str | None = "uniform_average", *, name: str | None = None
    ) -> None:
        super().__init__(name)
        averages = "uniform_average", "variance_weighted_average", None
        one_of("class_aggregation", class_aggregation, *averages)
        self.class_aggregation = class_aggregation

    def totals(self, y_true: Array, y_pred: Array, weight: Array) -> Sequence[Array]:
        require_same_shape(self, y_true, y_pred)
        # In float32, the variance of targets that are far from zero would be lost to cancellation.
        y, p, w = (a.astype(np.float64).reshape(len(weight), -1) for a in (y_true, y_pred, weight))
        return [(w * term).sum(axis=0) for term in (np.square(y - p), y * y, y)] + [w.sum(axis=0)]

    def result(self, totals: Sequence[Array]) -> Any:
        residual, squares, total, count = totals
        spread = squares - total * ratio(total, count)
        spread = np.where(spread > 1e-14 * squares, spread, 0)
        scores = np.where(spread > 0, 1 - ratio(residual, spread), residual == 0)
        if self.class_aggregation == "variance_weighted_average":
            return ratio((scores * spread).sum(axis=-1), spread.sum(axis=-1))
        return scores.mean(axis=-1) if self.class_aggregation else scores
