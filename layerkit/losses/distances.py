"""Losses that measure how far predictions are from their targets."""

import math
from typing import Any

import numpy as np

from layerkit.core import checks
from layerkit.core.errors import number
from layerkit.core.parameter import Array
from layerkit.layers.base.symbolic import Shape
from layerkit.losses.loss import EPSILON, Loss, per_example_mean, spread


class MeanSquaredError(Loss):
    """mean((y_pred - y_true)²)."""

    def forward(self, y_true: Array, y_pred: Array) -> Any:  # type: ignore[override]
        self.error = y_pred - y_true
        return per_example_mean(self.error * self.error)

    def backward(self, dy: Array) -> Any:
        return 2 * spread(dy, self.error.shape) * self.error


class MeanAbsoluteError(Loss):
    """mean(|y_pred - y_true|)."""

    def forward(self, y_true: Array, y_pred: Array) -> Any:  # type: ignore[override]
        self.error = y_pred - y_true
        return per_example_mean(np.abs(self.error))

    def backward(self, dy: Array) -> Any:
        return spread(dy, self.error.shape) * np.sign(self.error)


class Huber(Loss):
    """mean(e² / 2 where |e| ≤ delta, and delta (|e| - delta / 2) elsewhere), with e = y_pred -
    y_true.
    """

    def __init__(self, delta: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.delta = number("delta", delta)

    def forward(self, y_true: Array, y_pred: Array) -> Any:  # type: ignore[override]
        error = y_pred - y_true
        self.slope = np.clip(error, -self.delta, self.delta)
        return per_example_mean(self.slope * (error - 0.5 * self.slope))

    def backward(self, dy: Array) -> Any:
        return spread(dy, self.slope.shape) * self.slope


class Poisson(Loss):
    """mean(y_pred - y_true log(y_pred)), for counts and positive predictions."""

    def forward(self, y_true: Array, y_pred: Array) -> Any:  # type: ignore[override]
        self.y_true, self.rate = y_true, y_pred + EPSILON
        return per_example_mean(y_pred - y_true * np.log(self.rate))

    def backward(self, dy: Array) -> Any:
        return spread(dy, self.rate.shape) * (1 - self.y_true / self.rate)

    def check_targets(self, y: Array, output_shape: Shape, what: str) -> None:
        checks.check_range(y, what, 0, math.inf, "counts cannot be negative")


class KLDivergence(Loss):
    """Σ y_true log(y_true / y_pred), over the last axis."""

    def forward(self, y_true: Array, y_pred: Array) -> Any:  # type: ignore[override]
        y_true, clipped = np.clip(y_true, EPSILON, 1), np.clip(y_pred, EPSILON, 1)
        self.ratio, self.unclipped = y_true / clipped, clipped == y_pred
        return per_example_mean((y_true * np.log(self.ratio)).sum(axis=-1))

    def backward(self, dy: Array) -> Any:
        return -spread(dy, self.ratio.shape[:-1])[..., None] * self.ratio * self.unclipped

    def check_targets(self, y: Array, output_shape: Shape, what: str) -> None:
        checks.check_range(y, what, 0, 1, "probabilities must lie between 0 and 1")
