"""A layer that finds the padding in sequences of vectors."""

from typing import Any

import numpy as np

from layerkit.core.parameter import Array
from layerkit.layers.layer import Layer


class Masking(Layer):
    """y = x, with zeros and a mask at each step whose features all equal `mask_value`."""

    supports_masking = _makes_masks = True

    def __init__(self, mask_value: float = 0.0, **options: Any) -> None:
        super().__init__(**options)
        if np.isnan(mask_value):
            raise ValueError("`mask_value` cannot be NaN, which equals nothing. Pad with a number.")
        # A NumPy float64 would be compared in float64, and so differ from float32 padding.
        self.mask_value = float(mask_value)

    def forward(self, x: Array, training: bool = False) -> Any:
        self.real = (x != self.mask_value).any(axis=-1, keepdims=True)
        return np.where(self.real, x, 0)

    def backward(self, dy: Array) -> Any:
        return dy * self.real

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return (inputs != self.mask_value).any(axis=-1)
