"""The base class of losses."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerkit.core import checks
from layerkit.core.checks import fit_shape
from layerkit.core.config import snake_case
from layerkit.core.errors import one_of
from layerkit.core.parameter import Array
from layerkit.layers.base.symbolic import Shape
from layerkit.layers.layer import Layer

EPSILON = 1e-7


class Loss(Layer):
    """Subclasses define `forward(y_true, y_pred)`, and `backward(dy)` for y_pred's gradient.

    Args:
        name: Its name in logs.
        reduction: Only the mean over the batch.

    Attributes:
        takes_labels: Whether y_true holds class numbers, and so lacks y_pred's last axis.
            Otherwise the two have the same shape.
    """

    takes_labels = False

    def __init__(
        self, *, reduction: str = "sum_over_batch_size", name: str | None = None, **options: Any
    ) -> None:
        super().__init__(name=name or snake_case(type(self).__name__), **options)
        one_of("reduction", reduction, "sum_over_batch_size")

    def forward(self, y_true: Array, y_pred: Array) -> Any:  # type: ignore[override]
        raise NotImplementedError(f"{type(self).__name__} must define forward(y_true, y_pred).")

    def __call__(  # type: ignore[override]
        self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Any:
        """Return the mean loss."""
        losses = per_example_mean(self.forward(*self._checked(y_true, y_pred)))
        if sample_weight is not None:
            losses = losses * checks.row_weights(sample_weight, len(losses))
        return losses.mean()

    def _checked(self, y_true: ArrayLike, y_pred: ArrayLike) -> tuple[Array, Array]:
        predictions = checks.as_numbers(y_pred, "y_pred")
        predictions = predictions.astype(np.result_type(predictions, np.float32))
        targets = self.align(checks.as_numbers(y_true, "y_true"), predictions.shape, "y_true")
        self.check_targets(targets, predictions.shape, "y_true")
        return self.cast(targets, predictions.dtype), predictions

    def align(self, y: Array, output_shape: Shape, what: str) -> Array:
        """Return targets in the shape that `forward` expects. Only a last axis of 1 may differ."""
        expected = output_shape[:-1] if self.takes_labels else output_shape
        if aligned := fit_shape(y.shape, expected):
            return y.reshape(aligned)
        advice = ""
        if self.takes_labels and fit_shape(y.shape, output_shape):
            advice = " For one-hot targets, use 'categorical_crossentropy'."
        elif not self.takes_labels and fit_shape(y.shape, output_shape[:-1]):
            advice = (
                " For class numbers, use 'sparse_categorical_crossentropy' or "
                "lk.utils.to_categorical, or set takes_labels = True on your own loss."
            )
        shown = (output_shape[0] or len(y), *output_shape[1:])
        raise ValueError(
            f"{what} has shape {y.shape}, which {type(self).__name__} cannot compare with "
            f"predictions of shape {shown}.{advice}"
        )

    def check_targets(self, y: Array, output_shape: Shape, what: str) -> None:
        """Refuse targets for which the loss has no meaning. Runs before training, on all rows."""
        if self.takes_labels:
            checks.check_indices(y, what, output_shape[-1], "labels")

    def cast(self, y: Array, dtype: Any) -> Array:
        """Convert a batch of targets."""
        return y.astype(np.int32 if self.takes_labels else dtype, copy=False)


def per_example_mean(values: Array) -> Array:
    """Average over every axis but the batch."""
    if values.ndim == 1:
        return values
    count = math.prod(values.shape[1:])
    if count == 1:
        return values.reshape(len(values))
    return np.add.reduce(values, axis=tuple(range(1, values.ndim))) * (1 / count)  # type: ignore[no-any-return]


def spread(dy: Array, shape: tuple[int, ...]) -> Array:
    """The gradient of `per_example_mean` for values of this shape, ready to broadcast."""
    count = math.prod(shape[1:])
    column = dy.reshape(shape[:1] + (1,) * (len(shape) - 1))
    return column if count == 1 else column * (1 / count)
