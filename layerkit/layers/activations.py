"""Activation functions. Each is a layer, and can also be named in `activation=`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from layerkit.core import special
from layerkit.core.config import resolve
from layerkit.core.errors import number
from layerkit.core.parameter import Array
from layerkit.layers.functions import Lambda
from layerkit.layers.layer import Layer
from layerkit.layers.masks import refuse_mixing_steps


class Identity(Layer):
    """y = x. y has x's shape."""

    supports_masking = True

    def forward(self, x: Array, training: bool = False) -> Any:
        return x

    def backward(self, dy: Array) -> Any:
        return dy


class Sigmoid(Layer):
    """y = 1 / (1 + exp(-x)). y has x's shape."""

    supports_masking = True

    def forward(self, x: Array, training: bool = False) -> Any:
        self.y = special.sigmoid(x)
        return self.y

    def backward(self, dy: Array) -> Any:
        return dy * self.y * (1 - self.y)

    def squashing(self, ndim: int) -> str | None:
        return "sigmoid"


class Tanh(Layer):
    """y = tanh(x). y has x's shape."""

    supports_masking = True

    def forward(self, x: Array, training: bool = False) -> Any:
        self.y = np.tanh(x)
        return self.y

    def backward(self, dy: Array) -> Any:
        return dy * (1 - self.y * self.y)


class Softmax(Layer):
    """y = exp(x) / Σ exp(x), with the sum along `axis`. y has x's shape."""

    supports_masking = True

    def __init__(self, axis: int = -1, **options: Any) -> None:
        super().__init__(**options)
        self.axis = axis

    def forward(self, x: Array, training: bool = False) -> Any:
        self.y = special.softmax(x, self.axis)
        return self.y

    def backward(self, dy: Array) -> Any:
        return self.y * (dy - (dy * self.y).sum(axis=self.axis, keepdims=True))

    def squashing(self, ndim: int) -> str | None:
        return "softmax" if self.axis in (-1, ndim - 1) else None

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        refuse_mixing_steps(self.name, self.axis, inputs, mask)
        return mask


class ReLU(Layer):
    """y = min(x, max_value) above the threshold, and negative_slope (x - threshold) below it.

    y has x's shape.
    """

    supports_masking = True

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.max_value = None if max_value is None else number("max_value", max_value)
        self.negative_slope = number("negative_slope", negative_slope)
        self.threshold = number("threshold", threshold)

    def forward(self, x: Array, training: bool = False) -> Any:
        y = x * (x > self.threshold) if self.threshold else np.maximum(x, 0)
        if self.max_value is not None:
            y = np.minimum(y, self.max_value)
        if self.negative_slope:
            y = y + self.negative_slope * np.minimum(x - self.threshold, 0)
        self.y = y
        return y

    def backward(self, dy: Array) -> Any:
        dx = (
            np.where(self.y > 0, dy, self.negative_slope * dy)
            if self.negative_slope
            else dy * (self.y > 0)
        )
        return dx if self.max_value is None else dx * (self.y < self.max_value)


class LeakyReLU(ReLU):
    """y = x where x > 0, and negative_slope x elsewhere. y has x's shape.

    For `max_value` and `threshold`, see `ReLU`.
    """

    def __init__(self, negative_slope: float = 0.3, **options: Any) -> None:
        super().__init__(negative_slope=negative_slope, **options)


class ELU(Layer):
    """y = x where x > 0, and alpha (exp(x) - 1) elsewhere. y has x's shape."""

    supports_masking = True

    def __init__(self, alpha: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.alpha = number("alpha", alpha, low=-math.inf)

    def forward(self, x: Array, training: bool = False) -> Any:
        self.x = x
        self.below = self.alpha * np.expm1(np.minimum(x, 0))
        return np.maximum(x, 0) + self.below

    def backward(self, dy: Array) -> Any:
        return np.where(self.x > 0, dy, dy * (self.below + self.alpha))


class SELU(ELU):
    """y = 1.0507 ELU(x), whose alpha keeps a mean of 0 and a variance of 1. y has x's shape."""

    SCALE = 1.0507009873554805

    def __init__(self, alpha: float = 1.6732632423543772, **options: Any) -> None:
        super().__init__(alpha, **options)

    def forward(self, x: Array, training: bool = False) -> Any:
        return self.SCALE * super().forward(x)

    def backward(self, dy: Array) -> Any:
        return self.SCALE * super().backward(dy)


class GELU(Layer):
    """y = x Φ(x), with the normal distribution function Φ. y has x's shape."""

    supports_masking = True

    def forward(self, x: Array, training: bool = False) -> Any:
        self.x = x
        self.cdf = special.normal_cdf(x)
        return x * self.cdf

    def backward(self, dy: Array) -> Any:
        density = np.exp(-0.5 * self.x * self.x) * (1 / math.sqrt(2 * math.pi))
        return dy * (self.cdf + self.x * density)


class SiLU(Layer):
    """y = x sigmoid(x). y has x's shape."""

    supports_masking = True

    def forward(self, x: Array, training: bool = False) -> Any:
        self.gate = special.sigmoid(x)
        self.y = x * self.gate
        return self.y

    def backward(self, dy: Array) -> Any:
        return dy * (self.gate + self.y * (1 - self.gate))


class Softplus(Layer):
    """y = log(1 + exp(x)). y has x's shape."""

    supports_masking = True

    def forward(self, x: Array, training: bool = False) -> Any:
        self.x = x
        return special.softplus(x)

    def backward(self, dy: Array) -> Any:
        return dy * special.sigmoid(self.x)


class Exponential(Layer):
    """y = exp(x). y has x's shape."""

    supports_masking = True

    def forward(self, x: Array, training: bool = False) -> Any:
        self.y = np.exp(x)
        return self.y

    def backward(self, dy: Array) -> Any:
        return dy * self.y


NAMES: dict[str, Callable[..., Layer]] = {
    "linear": Identity,
    "sigmoid": Sigmoid,
    "tanh": Tanh,
    "softmax": Softmax,
    "relu": ReLU,
    "relu6": functools.partial(ReLU, 6.0),
    "leaky_relu": functools.partial(LeakyReLU, negative_slope=0.2),
    "elu": ELU,
    "selu": SELU,
    "gelu": GELU,
    "silu": SiLU,
    "swish": SiLU,
    "softplus": Softplus,
    "exponential": Exponential,
}


class _ByName:
    """Turns an assigned name into its layer. Having no `__get__`, it reads like any attribute."""

    def __set__(self, layer: Layer, identifier: Any) -> None:
        if type(identifier) is Activation:
            identifier = identifier.activation
        # A fixed name leaves the numbering of users' own layers as it is in Keras.
        makers = {name: functools.partial(make, name=name) for name, make in NAMES.items()}
        if callable(identifier) and not isinstance(identifier, str | Layer | type):
            identifier = Lambda(identifier, name=getattr(identifier, "__name__", "").strip("<>"))
        chosen = "linear" if identifier is None else identifier
        vars(layer)["activation"] = resolve(chosen, Layer, makers, kind="activation")


class Activated(Layer):
    """A layer with an `activation`: another layer, which can be given by name."""

    activation: Any = _ByName()

    def final_activation(self) -> Any:
        return self.activation


class Activation(Activated):
    """y = activation(x), for a layer or a name such as "relu". y has x's shape."""

    supports_masking = True

    def __init__(self, activation: Any, **options: Any) -> None:
        super().__init__(**options)
        self.activation = activation

    def build(self, input_shape: Any) -> None:
        self.activation.ensure_built(input_shape)

    def forward(self, x: Array, training: bool = False) -> Any:
        return self.activation.forward(x, training=training)

    def backward(self, dy: Array) -> Any:
        return self.activation.backward(dy)
