"""Layers that change only the shape of each example."""

from collections.abc import Sequence
from typing import Any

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
