"""Losses: layers that take targets and predictions, and return one number for each example."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerkit import checks, special
from layerkit.config import resolve, snake_case
from layerkit.errors import number, one_of
from layerkit.layers.layer import Layer, Promise
from layerkit.layers.symbolic import Shape
from layerkit.parameter import Array

EPSILON = 1e-7


class Loss(Layer):
    """Subclasses define `forward(y_true, y_pred)`, and `backward(dy)` for y_pred's gradient.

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


def fit_shape(shape: tuple[int, ...], expected: Shape) -> tuple[int, ...] | None:
    """Return `shape`, with a last axis of 1 added or dropped if that makes it fit, or None."""
    for candidate in shape, (*shape, 1), shape[:-1] if shape[-1] == 1 else ():
        if len(candidate) == len(expected) > 0 and all(
            wanted in (None, size) for size, wanted in zip(candidate, expected, strict=True)
        ):
            return candidate
    return None


def per_example_mean(values: Array) -> Array:
    """Average over every axis but the batch."""
    if values.ndim == 1:
        return values
    count = math.prod(values.shape[1:])
    total: Array = values.sum(axis=tuple(range(1, values.ndim)))
    return total if count == 1 else total * (1 / count)


def spread(dy: Array, shape: tuple[int, ...]) -> Array:
    """The gradient of `per_example_mean` for values of this shape, ready to broadcast."""
    count = math.prod(shape[1:])
    column = dy.reshape((shape[0], *[1] * (len(shape) - 1)))
    return column if count == 1 else column * (1 / count)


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
    """Half the squared error up to `delta`, and a straight line beyond it."""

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


class Crossentropy(Loss):
    """A cross-entropy, written in terms of logits, where it cannot overflow.

    Probabilities are turned back into logits. A model that ends in a sigmoid or a softmax skips
    that, and calls `forward_logits` with what it had before the activation.
    """

    def __init__(self, from_logits: bool = False, label_smoothing: float = 0.0, **options: Any):
        super().__init__(**options)
        self.from_logits = from_logits
        self.label_smoothing = number(
            "label_smoothing", label_smoothing, below=math.nextafter(1, 2)
        )

    def forward(self, y_true: Array, y_pred: Array) -> Any:  # type: ignore[override]
        if self.from_logits:
            return self.forward_logits(y_true, y_pred)
        clipped = np.clip(y_pred, EPSILON, 1 - EPSILON)
        logits, slope = self.logits_and_slope(clipped)
        self.slope = slope * (clipped == y_pred)
        return self.forward_logits(y_true, logits)

    def backward(self, dy: Array) -> Any:
        d_logits = self.backward_logits(dy)
        return d_logits if self.from_logits else d_logits * self.slope

    def logits_and_slope(self, p: Array) -> tuple[Array, Array]:
        """Return logits that give these probabilities, and their derivatives."""
        raise NotImplementedError

    def forward_logits(self, y_true: Array, logits: Array) -> Any:
        raise NotImplementedError

    def backward_logits(self, dy: Array) -> Any:
        raise NotImplementedError

    def smooth(self, y_true: Array, classes: int) -> Array:
        """Move the targets towards the uniform distribution."""
        if not self.label_smoothing:
            return y_true
        return y_true * (1 - self.label_smoothing) + self.label_smoothing / classes

    def check_targets(self, y: Array, output_shape: Shape, what: str) -> None:
        super().check_targets(y, output_shape, what)
        if not self.takes_labels:
            rule = f"targets of {type(self).__name__} must lie between 0 and 1"
            checks.check_range(y, what, 0, 1, rule)


class BinaryCrossentropy(Crossentropy):
    """-mean(y log p + (1 - y) log(1 - p)), where p = sigmoid(logits)."""

    promises = Promise.SIGMOID

    def logits_and_slope(self, p: Array) -> tuple[Array, Array]:
        return np.log(p / (1 - p)), 1 / (p * (1 - p))

    def forward_logits(self, y_true: Array, logits: Array) -> Any:
        self.y, self.logits = self.smooth(y_true, 2), logits
        return per_example_mean(special.softplus(logits) - self.y * logits)

    def backward_logits(self, dy: Array) -> Any:
        return spread(dy, self.y.shape) * (special.sigmoid(self.logits) - self.y)


class CategoricalCrossentropy(Crossentropy):
    """-Σ y log p over the last axis, where p = softmax(logits), or y_pred scaled to a sum of 1."""

    promises = Promise.SOFTMAX

    def forward(self, y_true: Array, y_pred: Array) -> Any:  # type: ignore[override]
        if not self.from_logits:
            total = y_pred.sum(axis=-1, keepdims=True)
            self.total = np.where(total == 0, 1, total)
            y_pred = self.shares = y_pred / self.total
        return super().forward(y_true, y_pred)

    def backward(self, dy: Array) -> Any:
        d = super().backward(dy)
        if self.from_logits:
            return d
        return (d - (d * self.shares).sum(axis=-1, keepdims=True)) / self.total

    def logits_and_slope(self, p: Array) -> tuple[Array, Array]:
        return np.log(p), 1 / p

    def forward_logits(self, y_true: Array, logits: Array) -> Any:
        classes = logits.shape[-1]
        if self.takes_labels:
            y_true = special.one_hot(y_true, classes).astype(logits.dtype)
        self.y = self.smooth(y_true, classes)
        self.p, log_p = special.softmax_and_log(logits)
        return per_example_mean(-(self.y * log_p).sum(axis=-1))

    def backward_logits(self, dy: Array) -> Any:
        p = self.p if self.takes_labels else self.p * self.y.sum(axis=-1, keepdims=True)
        return spread(dy, self.y.shape[:-1])[..., None] * (p - self.y)


class SparseCategoricalCrossentropy(CategoricalCrossentropy):
    """Categorical cross-entropy for targets that are class numbers."""

    takes_labels = True

    def __init__(self, from_logits: bool = False, **options: Any) -> None:
        super().__init__(from_logits, **options)  # in Keras, the second argument is another one


NAMES: dict[str, Callable[..., Loss]] = {
    "mse": MeanSquaredError,
    "mean_squared_error": MeanSquaredError,
    "mae": MeanAbsoluteError,
    "mean_absolute_error": MeanAbsoluteError,
    "huber": Huber,
    "poisson": Poisson,
    "kld": KLDivergence,
    "kl_divergence": KLDivergence,
    "bce": BinaryCrossentropy,
    "binary_crossentropy": BinaryCrossentropy,
    "categorical_crossentropy": CategoricalCrossentropy,
    "sparse_categorical_crossentropy": SparseCategoricalCrossentropy,
}


class _Function(str):
    """Keras's function form of a loss: its name, which can also be called on arrays."""

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike, **options: Any) -> Any:
        """Return the losses, which have the shape of y_pred without its last axis."""
        loss = NAMES[self](**options)
        targets, predictions = loss._checked(y_true, y_pred)
        rows = predictions.reshape(-1, predictions.shape[-1])
        targets = targets.reshape(-1 if loss.takes_labels else rows.shape)
        return loss.forward(targets, rows).reshape(predictions.shape[:-1])


mean_squared_error = _Function("mean_squared_error")
mean_absolute_error = _Function("mean_absolute_error")
huber = _Function("huber")
poisson = _Function("poisson")
kl_divergence = _Function("kl_divergence")
binary_crossentropy = _Function("binary_crossentropy")
categorical_crossentropy = _Function("categorical_crossentropy")
sparse_categorical_crossentropy = _Function("sparse_categorical_crossentropy")


def get(identifier: Any) -> Loss:
    """Return the loss for a name or an instance."""
    if inspect.isfunction(identifier):
        raise TypeError(
            f"The function {identifier.__name__} cannot be a loss, because layerkit has no "
            "automatic differentiation. Instead, subclass Loss, and define forward(y_true, y_pred) "
            "and backward(dy)."
        )
    return resolve(identifier, Loss, NAMES)
