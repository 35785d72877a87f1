"""Metrics. A batch gives sums, and the sums of all batches give the result."""

import functools
from collections.abc import Callable
from typing import Any

from layerkit import losses
from layerkit.core.config import resolve
from layerkit.metrics.classification import (
    BinaryAccuracy,
    BinaryCrossentropy,
    CategoricalAccuracy,
    CategoricalCrossentropy,
    SparseCategoricalAccuracy,
    SparseCategoricalCrossentropy,
    SparseTopKCategoricalAccuracy,
    TopKCategoricalAccuracy,
)
from layerkit.metrics.metric import MeanMetric, MeanMetricWrapper, Metric
from layerkit.metrics.regression import (
    MeanAbsoluteError,
    MeanAbsolutePercentageError,
    MeanSquaredError,
    R2Score,
    RootMeanSquaredError,
)
from layerkit.metrics.thresholds import (
    AUC,
    FalseNegatives,
    FalsePositives,
    Precision,
    Recall,
    ThresholdMetric,
    TrueNegatives,
    TruePositives,
)
from layerkit.metrics.trackers import Mean, Sum

__all__ = [
    "AUC",
    "BinaryAccuracy",
    "BinaryCrossentropy",
    "CategoricalAccuracy",
    "CategoricalCrossentropy",
    "FalseNegatives",
    "FalsePositives",
    "Mean",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanMetric",
    "MeanMetricWrapper",
    "MeanSquaredError",
    "Metric",
    "Precision",
    "R2Score",
    "Recall",
    "RootMeanSquaredError",
    "SparseCategoricalAccuracy",
    "SparseCategoricalCrossentropy",
    "SparseTopKCategoricalAccuracy",
    "Sum",
    "ThresholdMetric",
    "TopKCategoricalAccuracy",
    "TrueNegatives",
    "TruePositives",
    "binary_crossentropy",
    "categorical_crossentropy",
    "get",
    "mean_absolute_error",
    "mean_squared_error",
    "sparse_categorical_crossentropy",
]

# Keras has the losses' function forms here too.
mean_squared_error = losses.mean_squared_error
mean_absolute_error = losses.mean_absolute_error
binary_crossentropy = losses.binary_crossentropy
categorical_crossentropy = losses.categorical_crossentropy
sparse_categorical_crossentropy = losses.sparse_categorical_crossentropy

_NAMES: dict[str, Callable[..., Metric]] = {
    "binary_accuracy": BinaryAccuracy,
    "categorical_accuracy": CategoricalAccuracy,
    "sparse_categorical_accuracy": SparseCategoricalAccuracy,
    "top_k_categorical_accuracy": TopKCategoricalAccuracy,
    "sparse_top_k_categorical_accuracy": SparseTopKCategoricalAccuracy,
    "true_positives": TruePositives,
    "false_positives": FalsePositives,
    "true_negatives": TrueNegatives,
    "false_negatives": FalseNegatives,
    "precision": Precision,
    "recall": Recall,
    "auc": AUC,
    "rmse": RootMeanSquaredError,
    "root_mean_squared_error": RootMeanSquaredError,
    "mape": MeanAbsolutePercentageError,
    "mean_absolute_percentage_error": MeanAbsolutePercentageError,
    "r2_score": R2Score,
}


def get(identifier: Any) -> Metric:
    """Return the metric for a name, an instance, a loss or a function.

    "accuracy" is not among the names: a model picks the rule that suits its output and targets.
    """
    if callable(identifier) and not isinstance(identifier, Metric | str | type):
        return MeanMetricWrapper(identifier)
    makers = {name: functools.partial(make, name=identifier) for name, make in _NAMES.items()}
    of_a_loss = functools.partial(_of_a_loss, identifier)
    return resolve(identifier, Metric, makers | dict.fromkeys(losses.NAMES, of_a_loss))


def _of_a_loss(name: str) -> Metric:
    return MeanMetricWrapper(losses.get(name), str(name))
