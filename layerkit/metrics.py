"""Metrics. They keep no state: a batch gives sums, and the sums of all batches give the result."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerkit import checks, losses, special
from layerkit.config import Configurable, resolve, snake_case
from layerkit.einsum import einsum
from layerkit.errors import one_of, whole_number
from layerkit.layers import caching
from layerkit.losses import EPSILON, per_example_mean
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
        return _ratio(totals[0], totals[1])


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


class MeanSquaredError(MeanMetricWrapper):
    """mean((y_pred - y_true)²)."""

    def __init__(self, name: str = "mean_squared_error") -> None:
        super().__init__(losses.MeanSquaredError(), name)


class RootMeanSquaredError(MeanSquaredError):
    """√mean((y_pred - y_true)²)."""

    def __init__(self, name: str = "root_mean_squared_error") -> None:
        super().__init__(name)

    def result(self, totals: Sequence[Array]) -> Array:
        return np.asarray(np.sqrt(super().result(totals)))


class MeanAbsoluteError(MeanMetricWrapper):
    """mean(|y_pred - y_true|)."""

    def __init__(self, name: str = "mean_absolute_error") -> None:
        super().__init__(losses.MeanAbsoluteError(), name)


class MeanAbsolutePercentageError(MeanMetric):
    """100 mean(|y_pred - y_true| / |y_true|)."""

    def scores(self, y_true: Array, y_pred: Array) -> Any:
        _require_same_shape(self, y_true, y_pred)
        return 100 * np.abs(y_pred - y_true) / np.maximum(np.abs(y_true), EPSILON)


class _Crossentropy(MeanMetricWrapper):
    loss_class: type[losses.Crossentropy]

    def __init__(
        self, name: str | None = None, *, from_logits: bool = False, label_smoothing: float = 0.0
    ) -> None:
        super().__init__(self.loss_class(from_logits, label_smoothing=label_smoothing), name)


class BinaryCrossentropy(_Crossentropy):
    """The loss of this name, without class weights or penalties."""

    loss_class = losses.BinaryCrossentropy


class CategoricalCrossentropy(_Crossentropy):
    """The same, for one-hot targets."""

    loss_class = losses.CategoricalCrossentropy


class SparseCategoricalCrossentropy(_Crossentropy):
    """The same, for labels."""

    loss_class = losses.SparseCategoricalCrossentropy


class R2Score(Metric):
    """1 - Σ(y_true - y_pred)² / Σ(y_true - mean(y_true))², averaged over the outputs."""

    def __init__(
        self, class_aggregation: str | None = "uniform_average", *, name: str | None = None
    ) -> None:
        super().__init__(name)
        averages = "uniform_average", "variance_weighted_average", None
        one_of("class_aggregation", class_aggregation, *averages)
        self.class_aggregation = class_aggregation

    def totals(self, y_true: Array, y_pred: Array, weight: Array) -> Sequence[Array]:
        _require_same_shape(self, y_true, y_pred)
        # In float32, the variance of targets that are far from zero would be lost to cancellation.
        y, p, w = (a.astype(np.float64).reshape(len(weight), -1) for a in (y_true, y_pred, weight))
        return [(w * term).sum(axis=0) for term in (np.square(y - p), y * y, y)] + [w.sum(axis=0)]

    def result(self, totals: Sequence[Array]) -> Array:
        residual, squares, total, count = totals
        spread = squares - total * _ratio(total, count)
        spread = np.where(spread > 1e-14 * squares, spread, 0)
        scores = np.where(spread > 0, 1 - _ratio(residual, spread), residual == 0)
        if self.class_aggregation == "variance_weighted_average":
            return _ratio((scores * spread).sum(axis=-1), spread.sum(axis=-1))
        return np.asarray(scores.mean(axis=-1)) if self.class_aggregation else scores


class BinaryAccuracy(MeanMetric):
    """How often y_pred > threshold agrees with the target. By default, at a probability of 0.5."""

    def __init__(self, name: str | None = None, *, threshold: float | None = None) -> None:
        super().__init__(name)
        self.threshold = threshold

    @property
    def wants_probabilities(self) -> bool:
        return self.threshold is None

    def scores(self, y_true: Array, y_pred: Array) -> Any:
        _require_same_shape(self, y_true, y_pred)
        return (y_pred > (0.5 if self.threshold is None else self.threshold)) == (y_true > 0.5)


class CategoricalAccuracy(MeanMetric):
    """How often the largest output is the target's class. Takes one-hot targets or labels."""

    def scores(self, y_true: Array, y_pred: Array) -> Any:
        return y_pred.argmax(axis=-1) == _labels(self, y_true, y_pred)


class SparseCategoricalAccuracy(CategoricalAccuracy):
    """Keras's name for categorical accuracy with labels."""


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
    """Keras's name for top-k accuracy with labels."""


class ThresholdMetric(Metric):
    """A metric of the true and false positives at one threshold or several.

    Args:
        thresholds: By default, a probability of 0.5.
        class_id: The one output to look at. By default all count, each as a yes or a no.
    """

    def __init__(
        self,
        thresholds: float | Sequence[float] | None = None,
        *,
        class_id: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.thresholds, self.class_id = thresholds, class_id

    @property
    def wants_probabilities(self) -> bool:
        return self.thresholds is None

    def levels(self) -> ArrayLike:
        """Return the thresholds to count at."""
        return 0.5 if self.thresholds is None else self.thresholds

    def totals(self, y_true: Array, y_pred: Array, weight: Array) -> Sequence[Array]:
        """Return true positives, false positives, all positives and all negatives."""
        if self.class_id is not None:
            if y_true.ndim < y_pred.ndim:
                y_true = special.one_hot(y_true, y_pred.shape[-1])
            y_true, y_pred = y_true[..., self.class_id], y_pred[..., self.class_id]
        _require_same_shape(self, y_true, y_pred)
        rows, levels = len(weight), np.asarray(self.levels(), y_pred.dtype)
        positive = (y_true.reshape(rows, -1) > 0.5).astype(weight.dtype) * weight[:, None]
        negative = weight[:, None] - positive
        above = (y_pred.reshape(rows, -1, 1) > levels.reshape(-1)).astype(weight.dtype)
        hits = [einsum("bo,bot->t", side, above) for side in (positive, negative)]
        return [*hits, positive.sum().reshape(1), negative.sum().reshape(1)]


class TruePositives(ThresholdMetric):
    """The number of positives that are found."""

    def result(self, totals: Sequence[Array]) -> Array:
        true_positives, _, _, _ = totals
        return _squeeze(true_positives)


class FalsePositives(ThresholdMetric):
    """The number of negatives that are taken for positives."""

    def result(self, totals: Sequence[Array]) -> Array:
        _, false_positives, _, _ = totals
        return _squeeze(false_positives)


class TrueNegatives(ThresholdMetric):
    """The number of negatives that are found."""

    def result(self, totals: Sequence[Array]) -> Array:
        _, false_positives, _, negatives = totals
        return _squeeze(negatives - false_positives)


class FalseNegatives(ThresholdMetric):
    """The number of positives that are missed."""

    def result(self, totals: Sequence[Array]) -> Array:
        true_positives, _, positives, _ = totals
        return _squeeze(positives - true_positives)


class Precision(ThresholdMetric):
    """The share of predicted positives that are right."""

    def result(self, totals: Sequence[Array]) -> Array:
        true_positives, false_positives, _, _ = totals
        return _squeeze(_ratio(true_positives, true_positives + false_positives))


class Recall(ThresholdMetric):
    """The share of positives that are found."""

    def result(self, totals: Sequence[Array]) -> Array:
        true_positives, _, positives, _ = totals
        return _squeeze(_ratio(true_positives, positives))


class AUC(ThresholdMetric):
    """The area under the ROC curve or the precision-recall curve, from evenly spaced thresholds."""

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        *,
        name: str | None = None,
        from_logits: bool = False,
    ) -> None:
        super().__init__(name=name)
        one_of("curve", curve, "ROC", "PR")
        self.num_thresholds = whole_number("num_thresholds", num_thresholds, minimum=2)
        self.curve, self.from_logits = curve, from_logits

    @property
    def wants_probabilities(self) -> bool:
        return not self.from_logits

    def levels(self) -> ArrayLike:
        return [-EPSILON, *np.linspace(0, 1, self.num_thresholds)[1:-1], 1 + EPSILON]

    def totals(self, y_true: Array, y_pred: Array, weight: Array) -> Sequence[Array]:
        probabilities = special.sigmoid(y_pred) if self.from_logits else np.clip(y_pred, 0, 1)
        return super().totals(y_true, probabilities, weight)

    def result(self, totals: Sequence[Array]) -> Array:
        hits, false_alarms, positives, negatives = totals
        if self.curve == "ROC":
            recall, fallout = _ratio(hits, positives), _ratio(false_alarms, negatives)
            return np.asarray((-np.diff(fallout) * (recall[:, 1:] + recall[:, :-1]) / 2).sum(-1))
        # Between thresholds, hits are taken to be linear in the number of predicted positives
        # (Davis and Goadrich, 2006). Precision then integrates to a line plus a logarithm.
        predicted = hits + false_alarms
        slope = _ratio(np.diff(hits), np.diff(predicted))
        intercept = hits[:, 1:] - slope * predicted[:, 1:]
        growth = _ratio(predicted[:, :-1], predicted[:, 1:])
        areas = slope * (intercept * np.log(np.where(growth > 0, growth, 1)) - np.diff(hits))
        return _ratio(areas.sum(axis=-1), positives[:, 0])


def _ratio(numerator: Array, denominator: Array) -> Array:
    """Divide, with 0 where there is nothing to divide by."""
    return np.where(denominator == 0, 0.0, numerator / np.where(denominator == 0, 1, denominator))


def _squeeze(results: Array) -> Array:
    return results[:, 0] if results.shape[1] == 1 else results


def _require_same_shape(metric: Metric, y_true: Array, y_pred: Array) -> None:
    if y_true.shape != y_pred.shape:
        raise ValueError(
            f"The metric '{metric.name}' needs targets shaped like the predictions, but each has "
            f"shape {y_true.shape[1:]} and each prediction {y_pred.shape[1:]}."
        )


def _labels(metric: Metric, y_true: Array, y_pred: Array) -> Any:
    if y_pred.shape[-1] == 1:
        raise ValueError(f"'{metric.name}' needs an output for each class. Use 'binary_accuracy'.")
    return y_true.argmax(axis=-1) if y_true.ndim == y_pred.ndim else y_true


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
    if isinstance(identifier, losses.Loss) or inspect.isfunction(identifier):
        return MeanMetricWrapper(identifier)
    makers = {name: functools.partial(make, name=identifier) for name, make in _NAMES.items()}
    of_a_loss = functools.partial(_of_a_loss, identifier)
    return resolve(identifier, Metric, makers | dict.fromkeys(losses.NAMES, of_a_loss))


def _of_a_loss(name: str) -> Metric:
    return MeanMetricWrapper(losses.get(name), str(name))
