"""Dropout."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layerkit.core.counters import new_stream, random_bits
from layerkit.core.errors import number
from layerkit.core.parameter import Array
from layerkit.layers.layer import Layer


class Dropout(Layer):
    """y = x mask / (1 - rate) in training, where the mask is 0 with probability `rate`, or else 1.

    Outside training, y = x. y has x's shape.

    Args:
        noise_shape: The shape of the mask, which is broadcast. None takes the input's size.
        seed: Fixes the masks.
    """

    supports_masking = True

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.rate = number("rate", rate, below=1)
        self.noise_shape = noise_shape
        self.seed = seed
        self.stream = self.add_counter(new_stream(seed), "stream")

    def forward(self, x: Array, training: bool = False) -> Any:
        self.mask: Array | None = None
        if not training or not self.rate:
            return x
        sizes = self.noise_shape or x.shape
        shape = tuple(size or x.shape[axis] for axis, size in enumerate(sizes, -len(sizes)))
        if self.noise_shape and np.broadcast_shapes(shape, x.shape) != x.shape:
            raise ValueError(f"A mask of shape {shape} does not fit input of shape {x.shape}.")
        kept = random_bits(self.stream, shape) >= np.uint32(self.rate * 2**32)
        self.mask = kept.astype(x.dtype) * (1 / (1 - self.rate))
        return x * self.mask

    def backward(self, dy: Array) -> Any:
        return dy if self.mask is None else dy * self.mask
