"""Dropout."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layerkit import random
from layerkit.errors import number
from layerkit.layers.layer import Layer
from layerkit.parameter import Array


class Dropout(Layer):
    """In training, zeroes each value with probability `rate` and scales up the others.

    Args:
        noise_shape: The shape of the mask, which is broadcast. None takes the input's size.
    """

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
        self.stream = self.add_counter(random.new_stream(seed), "stream")

    def forward(self, x: Array, training: bool = False) -> Any:
        self.mask: Array | None = None
        if not training or not self.rate:
            return x
        sizes = self.noise_shape or x.shape
        shape = tuple(size or x.shape[axis] for axis, size in enumerate(sizes, -len(sizes)))
        kept = random.random_bits(self.stream, shape) >= np.uint32(self.rate * 2**32)
        self.mask = kept.astype(x.dtype) * (1 / (1 - self.rate))
        return x * self.mask

    def backward(self, dy: Array) -> Any:
        return dy if self.mask is None else dy * self.mask
