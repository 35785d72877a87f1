"""The cross-entropies."""

import math
from typing import Any

import numpy as np

from layerkit.core import checks, special
from layerkit.core.errors import number
from layerkit.core.parameter import Array
from layerkit.layers.base.logits import slope
from layerkit.layers.base.symbolic import Shape
from layerkit.layers.base.tape import current_tape
from layerkit.losses.bridges import BRIDGES, Backward
from layerkit.losses.loss import EPSILON, Loss, per_example_mean, spread


class Crossentropy(Loss):
    """A cross-entropy, written in terms of logits, where it cannot overflow.

    Probabilities are turned back into logits, unless a sigmoid or a softmax has just made them.
    Then it takes that layer's input.

    Args:
        from_logits: Whether y_pred holds logits, and not probabilities.
        label_smoothing: The share of each target that is spread evenly over the classes.
    """

    inverts: str  # the squashing that turns its logits into probabilities

    def __init__(self, from_logits: bool = False, label_smoothing: float = 0.0, **options: Any):
        super().__init__(**options)
        self.from_logits = from_logits
        self.label_smoothing = number(
            "label_smoothing", label_smoothing, below=math.nextafter(1, 2)
        )

    def forward(self, y_true: Array, y_pred: Array) -> Any:  # type: ignore[override]
        self.y_pred, self.bridge = y_pred, None
        if self.from_logits:
            logits = y_pred
        elif found := (tape := current_tape()) and tape.logits.behind(y_pred):
            logits, self.bridge = BRIDGES[found[0], self.inverts](found[1])
        else:
            logits, self.to_y_pred = self.to_logits(y_pred)
        return self.forward_logits(y_true, logits)

    def backward(self, dy: Array) -> Any:
        d_logits = self.backward_logits(dy)
        if self.bridge is None:
            return d_logits if self.from_logits else self.to_y_pred(d_logits)
        d_pred = d_logits * slope(self.inverts, self.y_pred)
        current_tape().logits.note_gradient(d_pred, self.bridge(d_logits))
        return d_pred

    def to_logits(self, p: Array) -> tuple[Array, Backward]:
        """Return logits that give these probabilities, and the backward pass of that."""
        clipped = np.clip(p, EPSILON, 1 - EPSILON)
        return self.inverse(clipped), lambda d: d * slope(self.inverts, clipped) * (clipped == p)

    def inverse(self, p: Array) -> Any:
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

    inverts = "sigmoid"

    def inverse(self, p: Array) -> Any:
        return np.log(p / (1 - p))

    def forward_logits(self, y_true: Array, logits: Array) -> Any:
        self.y, self.logits = self.smooth(y_true, 2), logits
        return per_example_mean(special.softplus(logits) - self.y * logits)

    def backward_logits(self, dy: Array) -> Any:
        return spread(dy, self.y.shape) * (special.sigmoid(self.logits) - self.y)


class CategoricalCrossentropy(Crossentropy):
    """-Σ y log p over the last axis, where p = softmax(logits), or y_pred scaled to a sum of 1."""

    inverts = "softmax"

    def to_logits(self, p: Array) -> tuple[Array, Backward]:
        total = p.sum(axis=-1, keepdims=True)
        total = np.where(total == 0, 1, total)
        shares = p / total
        logits, to_shares = super().to_logits(shares)

        def backward(d_logits: Array) -> Any:
            d = to_shares(d_logits)
            return (d - (d * shares).sum(axis=-1, keepdims=True)) / total

        return logits, backward

    def inverse(self, p: Array) -> Any:
        return np.log(p)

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
    """-log p[y_true], for class numbers of shape (batch, ...) and p of (batch, ..., classes)."""

    takes_labels = True

    def __init__(self, from_logits: bool = False, **options: Any) -> None:
        super().__init__(from_logits, **options)  # in Keras, the second argument is another one
