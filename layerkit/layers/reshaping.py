"""Layers that change only the shape of each example."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layerkit.core.einsum import einsum
from layerkit.core.errors import whole_number
from layerkit.core.parameter import Array
from layerkit.layers.layer import Layer


class Reshape(Layer):
    """(batch, ...) to (batch, *target_shape), in which one size may be -1."""

    _reshapes = True  # so a cross-entropy still finds the logits

    def __init__(self, target_shape: Sequence[int], **options: Any) -> None:
        super().__init__(**options)
        self.target_shape = tuple(target_shape)

    def forward(self, x: Array, training: bool = False) -> Any:
        self.x_shape = x.shape
        return x.reshape((x.shape[0], *self.target_shape))

    def backward(self, dy: Array) -> Any:
        return dy.reshape(self.x_shape)


class Flatten(Reshape):
    """(batch, ...) to (batch, n): makes each example a vector."""

    def __init__(self, **options: Any) -> None:
        super().__init__((-1,), **options)


class RepeatVector(Layer):
    """(batch, features) to (batch, n, features): the same vector at each of n steps."""

    supports_masking = True

    def __init__(self, n: int, **options: Any) -> None:
        super().__init__(**options)
        self.n = whole_number("n", n)

    def forward(self, x: Array, training: bool = False) -> Any:
        if x.ndim != 2:
            raise ValueError(f"RepeatVector takes (batch, features), not {x.shape}.")
        return np.broadcast_to(x[:, None], (len(x), self.n, x.shape[1])).copy()

    def backward(self, dy: Array) -> Any:
        return einsum("bti->bi", dy)

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        """Return no mask, since every step is real."""
