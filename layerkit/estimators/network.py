"""The default network."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layerkit import layers
from layerkit.estimators import features
from layerkit.estimators.encoder import Encoded
from layerkit.models import Model
from layerkit.parameter import Array

GAIN = 1.0


class Bins(layers.Layer):
    """Spreads each position over `count` values: 2.5 becomes 1, 1, 0.5, 0, 0..., less a half.

    A dense layer after this can give each column any piecewise-linear effect.
    """

    def __init__(self, count: int, gain: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.count = count
        self.gain = gain

    def forward(self, x: Array, training: bool = False) -> Any:
        self.offsets = x[:, :, None] - (np.arange(self.count, dtype=x.dtype) + 0.5)
        return (np.clip(self.offsets, -0.5, 0.5) * self.gain).reshape(x.shape[0], -1)

    def backward(self, dy: Array) -> Any:
        inside = np.abs(self.offsets) < 0.5
        return np.where(inside, dy.reshape(self.offsets.shape), 0).sum(axis=-1) * self.gain


def default_network(
    example: Encoded,
    hidden_units: Sequence[int],
    activation: Any,
    dropout: float,
    outputs: Sequence[int],
    ending: str | None,
) -> Model:
    """Return a network whose inputs are those arrays of `example` that have columns."""
    inputs = {
        name: layers.Input(array.shape[1:], name=name)
        for name, array in example._asdict().items()
        if array.shape[1]
    }
    parts = [
        Bins(features.BINS, GAIN)(x) if name == "positions" else x for name, x in inputs.items()
    ]
    x = layers.concatenate(parts) if len(parts) > 1 else parts[0]
    for units in hidden_units:
        x = layers.Dense(units, activation)(x)
        if dropout:
            x = layers.Dropout(dropout)(x)
    ends = [layers.Dense(size, ending, kernel_initializer="zeros")(x) for size in outputs]
    return Model(list(inputs.values()), ends if len(ends) > 1 else ends[0])
