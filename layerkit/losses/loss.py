"""The base class of losses."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerkit.core import checks
from layerkit.core.checks import fit_shape
from layerkit.core.config import snake_case
from layerkit.core.errors import one_of
from layerkit.core.parameter import Array
from layerkit.core.sandbox import trusted
from layerkit.layers.base import mask_table
from layerkit.layers.base.logits import EPSILON as EPSILON
from layerkit.layers.base.symbolic import Shape
from layerkit.layers.base.tape import current_tape, plainly
from layerkit.layers.base.wrapping import own_backward
from layerkit.layers.layer import Layer
from layerkit.losses import steps
from layerkit.program.eager import entering
from layerkit.program.tracer.stand_in import has_values, lift

MEAN = "sum_over_batch_size"


class Loss(Layer):
    """Subclasses define `call(y_true, y_pred)` or `forward`, and may define `backward(dy)`.

    That returns the gradient for y_pred, and is otherwise derived.

    Args:
        name: Its name in logs.
        reduction: What calling it returns: the mean, the "sum", or with "none" every loss.
            `compile` takes only the first.

    Attributes:
        takes_labels: Whether y_true holds class numbers, and so lacks y_pred's last axis.
            Otherwise the two have the same shape, unless the backward pass is derived.
    """

    takes_labels = False
    _fixed_arguments = 1

    def __init__(
        self, *, reduction: str | None = MEAN, name: str | None = None, **options: Any
    ) -> None:
        super().__init__(name=name or snake_case(type(self).__name__), **options)
        one_of("reduction", reduction, MEAN, "mean", "sum", "none", None)
        self.reduction = MEAN if reduction == "mean" else reduction

    def forward(self, y_true: Array, y_pred: Array) -> Any:  # type: ignore[override]
        raise NotImplementedError(f"{type(self).__name__} must define call(y_true, y_pred).")

    @trusted
    def __call__(
        self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Any:
        """Return the mean loss, or what `reduction` says."""
        if (tape := current_tape()) and isinstance(tape.running, Loss):  # which sees to the mask
            mask = mask_table.kept(y_pred)
        else:
            mask = mask_table.needed_by(f"The loss '{self.name}'", y_pred)
        targets, predictions = self._checked(*entering((y_true, y_pred), may_return=False))
        if steps.count_apart(predictions, mask, sample_weight):
            return self._of_steps(targets, predictions, mask, sample_weight)
        if self.reduction == MEAN or self.takes_any_targets():
            losses = self.forward(targets, predictions)
        else:
            losses = self._at_each_position(targets, predictions)
        if sample_weight is not None:
            weights = checks.row_weights(sample_weight, len(predictions))
            require_rows(self, losses, len(weights))
            weights = weights.astype(losses.dtype).reshape(-1, *[1] * (losses.ndim - 1))
            losses = losses * weights
        return (
            losses.mean()
            if self.reduction == MEAN
            else losses.sum()
            if self.reduction == "sum"
            else losses
        )

    def _of_steps(self, targets: Array, predictions: Array, mask: Any, weight: Any) -> Any:
        """The mean is over the real steps."""
        real, weights = steps.step_weights(predictions, mask, weight)
        targets = steps.without_nan_at_padding(targets, mask)
        if self.takes_any_targets():
            losses = steps.as_rows(self.forward(targets, predictions), len(real))
        else:
            losses = self.forward(*steps.pair_as_rows(targets, predictions, len(real)))
        losses = per_example_mean(losses) * weights
        if self.reduction in (MEAN, "sum"):
            return losses.sum() * (steps.share(real) if self.reduction == MEAN else 1)
        return losses.reshape(predictions.shape[: 2 if mask is None else mask.ndim])

    def _at_each_position(self, targets: Array, predictions: Array) -> Any:
        """Return losses in the shape of the predictions without their last axis."""
        if predictions.ndim == 2:
            return self.forward(targets, predictions)
        rows = predictions.reshape(-1, predictions.shape[-1])
        targets = targets.reshape(-1 if self.takes_labels else rows.shape)
        return self.forward(targets, rows).reshape(predictions.shape[:-1])

    def takes_any_targets(self) -> bool:
        return not self.takes_labels and own_backward(self) is None

    def _checked(self, y_true: ArrayLike, y_pred: ArrayLike) -> tuple[Array, Array]:
        predictions = checks.as_numbers_or_followed(y_pred, "y_pred")
        if predictions.dtype.char not in "fd":
            predictions = predictions.astype(np.result_type(predictions.dtype, np.float32))
        targets = checks.as_numbers_or_followed(y_true, "y_true")
        targets = self.align(targets, predictions.shape, "y_true")
        if has_values():
            plainly(self.check_targets, targets, predictions.shape, "y_true")
        elif self.takes_labels:  # a lookup is what machine code can check
            classes = lift(np.arange(count := predictions.shape[-1], dtype=np.int32))
            targets = classes.take(np.where(targets < 0, count, targets).astype(np.int32))
        return self.cast(targets, predictions.dtype), predictions

    def align(self, y: Array, output_shape: Shape, what: str) -> Array:
        """Return targets in the shape that `forward` expects. Only a last axis of 1 may differ."""
        expected = output_shape[:-1] if self.takes_labels else output_shape
        if aligned := fit_shape(y.shape, expected):
            return y.reshape(aligned)
        if self.takes_any_targets():
            return y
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


class FunctionLoss(Loss):
    """function(y_true, y_pred), with a derived backward pass."""

    def __init__(self, function: Callable[[Any, Any], Any], **options: Any) -> None:
        super().__init__(**{"name": getattr(function, "__name__", None)} | options)
        self.function = function

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return self.function(y_true, y_pred)


def require_rows(loss: Loss, losses: Array, rows: int) -> None:
    if np.shape(losses)[:1] != (rows,):
        raise ValueError(
            f"The loss '{loss.name}' must return one loss for each example, but for {rows} it "
            f"returned shape {np.shape(losses)}. Average over the last axis only."
        )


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
