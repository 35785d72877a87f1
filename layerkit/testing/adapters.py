"""Layers of one input and one output, around those that take or return several."""

from typing import Any

import numpy as np

from layerkit.core import trees
from layerkit.layers import Layer, MultiHeadAttention


class Adapter(Layer):
    """Makes each argument a different function of x, so that x's gradient depends on them all."""

    def __init__(self, layer: Any, **options: Any) -> None:
        super().__init__(**options)
        self.layer = layer


class Stepping(Adapter):
    """Runs a cell for one step, and returns its output and its states side by side."""

    def call(self, x: Any) -> Any:
        form, zeros = trees.split(self.layer.get_initial_state(len(x)), lambda leaf: True)
        states = [
            np.sin(x[:, :1] + number + np.arange(zero.shape[1], dtype=self.dtype))
            for number, zero in enumerate(zeros)
        ]
        return np.concatenate(trees.leaves(self.layer(x, trees.filled(form, states))), axis=1)


class Attending(Adapter):
    """Runs causal attention, and returns its output and its scores side by side."""

    def call(self, x: Any) -> Any:
        inputs = [x, np.sin(x), np.cos(x[:, ::-1])]
        arguments = inputs if isinstance(self.layer, MultiHeadAttention) else [inputs]
        results = self.layer(*arguments, use_causal_mask=True, return_attention_scores=True)
        return np.concatenate([each.reshape(len(x), -1) for each in results], axis=1)
