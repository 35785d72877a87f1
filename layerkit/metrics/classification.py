"""Accuracies and cross-entropies."""

from typing import Any

import numpy as np

from layerkit import losses
from layerkit.core import special
from layerkit.core.errors import whole_number
from layerkit.core.parameter import Array
from layerkit.metrics.metric import MeanMetric, MeanMetricWrapper, Metric, require_same_shape


class BinaryAccuracy(MeanMetric):
    """How often y_pred > threshold agrees with the target. By default, at a probability of 0.5."""

    def __init__(self, name: str | None = None, *, threshold: float | None = None) -> None:
        super().__init__(name)
        self.threshold = threshold

    @property
    def wants_probabilities(self) -> bool:
        return self.threshold is None

    def scores(self, y_true: Array, y_pred: Array) -> Any:
        require_same_shape(self, y_true, y_pred)
        return (y_pred > (0.5 if self.threshold is None else self.threshold)) == (y_true > 0.5)


class CategoricalAccuracy(MeanMetric):
    """How often the largest output is the target's class. Takes one-hot targets or labels."""

    def scores(self, y_true: Array, y_pred: Array) -> Any:
        return y_pred.argmax(axis=-1) == _labels(self, y_true, y_pred)


class SparseCategoricalAccuracy(CategoricalAccuracy):
    """How often the largest output is at the target's class number."""


class TopKCategoricalAccuracy(MeanMetric):
    """How often the target's class is among the k largest outputs. Ties go to the lower class."""

    def __init__(self, k: int = 5, name: str | None = None) -> None:
        super().__init__(name)
        self.k = whole_number("k", k)

    def scores(self, y_true: Array, y_pred: Array) -> Any:
        labels, classes = _labels(self, y_true, y_pred), y_pred.shape[-1]
        own = np.where(special.one_hot(labels, classes), y_pred, 0).sum(axis=-1, keepdims=True)
        earlier = np.arange(classes, dtype=np.int32) < labels[..., None]
        ahead = (y_pred > own) | ((y_pred == own) & earlier)
        return ahead.astype(y_pred.dtype).sum(axis=-1) < self.k


class SparseTopKCategoricalAccuracy(TopKCategoricalAccuracy):
    """How often the target's class number is among the k largest outputs."""


class _Crossentropy(MeanMetricWrapper):
    """A loss as a metric, without class weights or penalties.

    Args:
        from_logits, label_smoothing: As for the loss.
    """

    loss_class: type[losses.Crossentropy]

    def __init__(
        self, name: str | None = None, *, from_logits: bool = False, label_smoothing: float = 0.0
    ) -> None:
        super().__init__(self.loss_class(from_logits, label_smoothing=label_smoothing), name)


class BinaryCrossentropy(_Crossentropy):
    """-mean(y log p + (1 - y) log(1 - p)), without class weights or penalties."""

    loss_class = losses.BinaryCrossentropy


class CategoricalCrossentropy(_Crossentropy):
    """-Σ y log p, for one-hot targets, without class weights or penalties."""

    loss_class = losses.CategoricalCrossentropy


class SparseCategoricalCrossentropy(_Crossentropy):
    """-log p[y], for class numbers, without class weights or penalties."""

    loss_class = losses.SparseCategoricalCrossentropy


def _labels(metric: Metric, y_true: Array, y_pred: Array) -> Any:
    if y_pred.shape[-1] == 1:
        raise ValueError(f"'{metric.name}' needs an output for each class. Use 'binary_accuracy'.")
    return y_true.argmax(axis=-1) if y_true.ndim == y_pred.ndim else y_true
