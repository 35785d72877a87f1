"""The default network."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layerkit import layers
from layerkit.core.errors import whole_number
from layerkit.core.parameter import Array
from layerkit.estimators.encoder import Encoded
from layerkit.layers.base.symbolic import Shape
from layerkit.models import Model

_MOST_VALUES = 2**24  # for one row. A damaged file could ask for any number.


class Bins(layers.Layer):
    """Spreads each position over `count` ramps: 2.5 becomes 1, 1, 0.5, 0, 0..., centred and scaled.

    A dense layer after this can give each column any piecewise-linear effect.
    """

    def __init__(self, count: int, **options: Any) -> None:
        super().__init__(**options)
        self.count = whole_number("count", count)
        self.gain = 4 / math.sqrt(max(count, 16))  # more bins do not make a column louder

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 2 or (input_shape[1] or 0) * self.count > _MOST_VALUES:
            raise ValueError(f"Input of shape {input_shape} cannot have {self.count} bins.")

    def forward(self, x: Array, training: bool = False) -> Any:
        self.offsets = x[:, :, None] - (np.arange(self.count, dtype=x.dtype) + 0.5)
        return (np.clip(self.offsets, -0.5, 0.5) * self.gain).reshape(x.shape[0], -1)

    def backward(self, dy: Array) -> Any:
        inside = np.abs(self.offsets) < 0.5
        return np.where(inside, dy.reshape(self.offsets.shape), 0).sum(axis=-1) * self.gain


def default_network(
    example: Encoded,
    bins: int,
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
    parts = [Bins(bins)(x) if name == "positions" else x for name, x in inputs.items()]
    x = layers.concatenate(parts) if len(parts) > 1 else parts[0]
    for units in hidden_units:
        x = layers.Dense(units, activation)(x)
        if dropout:
            x = layers.Dropout(dropout)(x)
    ends = [layers.Dense(size, ending, kernel_initializer="zeros")(x) for size in outputs]
    return Model(list(inputs.values()), ends if len(ends) > 1 else ends[0])
