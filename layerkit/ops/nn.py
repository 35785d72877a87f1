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
    "binary_crossentropy", "categorical_crossentropy", "elu", "gelu", "hard_sigmoid", "leaky_relu",
    "log_sigmoid", "log_softmax", "moments", "normalize", "one_hot", "relu", "relu6", "selu",
    "sigmoid", "silu", "softmax", "softplus", "softsign", "sparse_categorical_crossentropy",
    "swish",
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
def log_softmax(x: Any, axis: int = -1) -> Any:
    return special.softmax_and_log(as_floats(x), axis)[1]


@op
def one_hot(x: Any, num_classes: int, axis: int = -1, dtype: Any = None) -> Any:
    return np.moveaxis(special.one_hot(as_array(x), num_classes), -1, axis).astype(
        dtype or "float32"
    )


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
def categorical_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Any:
    return losses.categorical_crossentropy(target, output, from_logits=from_logits)


@op
def sparse_categorical_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Any:
    return losses.sparse_categorical_crossentropy(target, output, from_logits=from_logits)
