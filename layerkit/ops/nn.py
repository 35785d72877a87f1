"""Activations and other functions of neural networks. They are also in `lk.ops` itself."""

import math
from typing import Any

import numpy as np

from layerkit import activations, losses
from layerkit.core import special
from layerkit.ops.creating import as_array, as_floats
from layerkit.ops.defining import op

# fmt: off
__all__ = [
    "binary_crossentropy", "categorical_crossentropy", "elu", "gelu", "glu", "hard_sigmoid",
    "hard_silu", "hard_swish", "hard_tanh", "leaky_relu", "log_sigmoid", "log_softmax", "moments",
    "multi_hot", "normalize", "one_hot", "relu", "relu6", "selu", "sigmoid", "silu", "softmax",
    "softplus", "softsign", "sparse_categorical_crossentropy", "swish",
]
# fmt: on

elu = activations.elu
leaky_relu = activations.leaky_relu
relu = activations.relu
relu6 = activations.relu6
selu = activations.selu
sigmoid = activations.sigmoid
silu = swish = activations.silu
softmax = activations.softmax
softplus = activations.softplus


@op
def gelu(x: Any, approximate: bool = True) -> Any:
    """As in Keras, this one approximates by default, unlike the activation of that name."""
    x = as_floats(x)
    if not approximate:
        return activations.gelu(x)
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@op
def log_sigmoid(x: Any) -> Any:
    return -softplus(-as_floats(x))


@op
def softsign(x: Any) -> Any:
    return (x := as_floats(x)) / (1 + abs(x))


@op
def hard_sigmoid(x: Any) -> Any:
    return relu6(as_floats(x) + 3) / 6


@op
def hard_silu(x: Any) -> Any:
    return as_floats(x) * hard_sigmoid(x)


hard_swish = hard_silu


@op
def hard_tanh(x: Any) -> Any:
    return np.clip(as_floats(x), -1, 1)


@op
def glu(x: Any, axis: int = -1) -> Any:
    """The first half along the axis, times the sigmoid of the second."""
    values, gates = np.split(as_floats(x), 2, axis)
    return values * sigmoid(gates)


@op
def log_softmax(x: Any, axis: int = -1) -> Any:
    return special.softmax_and_log(as_floats(x), axis)[1]


@op
def one_hot(x: Any, num_classes: int, axis: int = -1, dtype: Any = None) -> Any:
    return np.moveaxis(special.one_hot(as_array(x), num_classes), -1, axis).astype(
        dtype or "float32"
    )


@op
def multi_hot(inputs: Any, num_classes: int, *, dtype: Any = None) -> Any:
    """1 for each class that is in a row of class numbers."""
    labels = as_array(inputs)
    if labels.ndim not in (1, 2):
        raise ValueError(f"multi_hot takes one row or a batch of rows, not shape {labels.shape}.")
    return special.one_hot(labels, num_classes).any(axis=-2).astype(dtype or "float32")


@op
def normalize(x: Any, axis: Any = -1, order: int = 2, epsilon: float | None = None) -> Any:
    """x divided by its norm, or by epsilon (1e-7) where that is larger."""
    x, axis = as_floats(x), tuple(axis) if isinstance(axis, list) else axis
    total = (x * x if order == 2 else abs(x) ** order).sum(axis=axis, keepdims=True)
    least = np.maximum(total, (1e-7 if epsilon is None else epsilon) ** order)
    return x / least ** (1 / order)


@op
def moments(x: Any, axes: Any, keepdims: bool = False) -> Any:
    """The mean and the variance."""
    x, axes = as_floats(x), tuple(axes) if isinstance(axes, list) else axes
    return x.mean(axis=axes, keepdims=keepdims), x.var(axis=axes, keepdims=keepdims)


@op
def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Any:
    """One loss for each element."""
    target, output = (as_floats(each)[..., None] for each in (target, output))
    return losses.binary_crossentropy(target, output, from_logits=from_logits)


@op
def categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Any:
    target, output = _classes_last(target, axis), _classes_last(output, axis)
    return losses.categorical_crossentropy(target, output, from_logits=from_logits)


@op
def sparse_categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Any:
    output = _classes_last(output, axis)
    return losses.sparse_categorical_crossentropy(target, output, from_logits=from_logits)


def _classes_last(x: Any, axis: int) -> Any:
    return as_floats(x) if axis == -1 else np.moveaxis(as_floats(x), axis, -1)
