"""Metrics that count right and wrong answers at thresholds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerkit.core import special
from layerkit.core.einsum import einsum
from layerkit.core.errors import one_of, whole_number
from layerkit.core.parameter import Array
from layerkit.losses.loss import EPSILON
from layerkit.metrics.metric import Metric, ratio, require_same_shape


class ThresholdMetric(Metric):
    """A metric of the true and false positives at one threshold or several.

    Args:
        thresholds: By default, a probability of 0.5.
        class_id: The one output to look at. By default that is class 1 of two classes. Otherwise
            all count, each as a yes or a no.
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

    @property
    def wants_positive_class(self) -> bool:
        return self.class_id is None

    def levels(self) -> ArrayLike:
        """Return the thresholds to count at."""
        return 0.5 if self.thresholds is None else self.thresholds

    def totals(self, y_true: Array, y_pred: Array, weight: Array) -> Sequence[Array]:
        """Return true positives, false positives, all positives and all negatives."""
        scores, positive, negative = self.weighted_scores(y_true, y_pred, weight)
        levels = np.asarray(self.levels(), scores.dtype).reshape(-1)
        above = (scores[..., None] > levels).astype(weight.dtype)
        hits = [einsum("bo,bot->t", side, above) for side in (positive, negative)]
        return [*hits, positive.sum().reshape(1), negative.sum().reshape(1)]

    def weighted_scores(self, y_true: Array, y_pred: Array, weight: Array) -> Sequence[Array]:
        """Return each row's scores, and their weights as positives and as negatives."""
        if self.class_id is not None:
            if y_true.ndim < y_pred.ndim:
                y_true = special.one_hot(y_true, y_pred.shape[-1])
            y_true, y_pred = y_true[..., self.class_id], y_pred[..., self.class_id]
        require_same_shape(self, y_true, y_pred)
        rows = len(weight)
        positive = (y_true.reshape(rows, -1) > 0.5).astype(weight.dtype) * weight[:, None]
        return y_pred.reshape(rows, -1), positive, weight[:, None] - positive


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
        return _squeeze(ratio(true_positives, true_positives + false_positives))


class Recall(ThresholdMetric):
    """The share of positives that are found."""

    def result(self, totals: Sequence[Array]) -> Array:
        true_positives, _, positives, _ = totals
        return _squeeze(ratio(true_positives, positives))


class AUC(ThresholdMetric):
    """The area under the ROC curve or, with curve="PR", the average precision.

    Args:
        num_thresholds: Count at this many evenly spaced probabilities, as Keras does. By default
            the scores are ranked, wherever they lie.
        from_logits: Whether y_pred holds logits.
    """

    def __init__(
        self,
        num_thresholds: int | None = None,
        curve: str = "ROC",
        *,
        name: str | None = None,
        from_logits: bool = False,
    ) -> None:
        super().__init__(name=name)
        one_of("curve", curve, "ROC", "PR")
        if num_thresholds is not None:
            num_thresholds = whole_number("num_thresholds", num_thresholds, minimum=2)
        self.num_thresholds = num_thresholds
        self.curve, self.from_logits = curve, from_logits

    @property
    def wants_probabilities(self) -> bool:
        return not self.from_logits

    @property
    def ranks(self) -> bool:
        return self.num_thresholds is None

    def levels(self) -> ArrayLike:
        return [-EPSILON, *np.linspace(0, 1, self.num_thresholds or 2)[1:-1], 1 + EPSILON]

    def totals(self, y_true: Array, y_pred: Array, weight: Array) -> Sequence[Array]:
        if self.ranks:
            return self.weighted_scores(y_true, y_pred, weight)
        probabilities = special.sigmoid(y_pred) if self.from_logits else np.clip(y_pred, 0, 1)
        return super().totals(y_true, probabilities, weight)

    def result(self, totals: Sequence[Array]) -> Any:
        hits, false_alarms, positives, negatives = totals
        if self.curve == "ROC":
            recall, fallout = ratio(hits, positives), ratio(false_alarms, negatives)
            return (-np.diff(fallout) * (recall[:, 1:] + recall[:, :-1]) / 2).sum(-1)
        predicted = hits + false_alarms
        if self.ranks:
            gains = -np.diff(hits) * ratio(hits, predicted)[:, :-1]
            return ratio(gains.sum(axis=-1), positives[:, 0])
        # Between thresholds, hits are taken to be linear in the number of predicted positives
        # (Davis and Goadrich, 2006). Precision then integrates to a line plus a logarithm.
        slope = ratio(np.diff(hits), np.diff(predicted))
        intercept = hits[:, 1:] - slope * predicted[:, 1:]
        growth = ratio(predicted[:, :-1], predicted[:, 1:])
        areas = slope * (intercept * np.log(np.where(growth > 0, growth, 1)) - np.diff(hits))
        return ratio(areas.sum(axis=-1), positives[:, 0])


def _squeeze(results: Array) -> Array:
    return results[:, 0] if results.shape[1] == 1 else results
