"""A table of learned vectors."""

from typing import Any

import numpy as np

from layerkit import initializers, regularizers
from layerkit.core.errors import whole_number
from layerkit.core.parameter import Array
from layerkit.layers.base.symbolic import Shape
from layerkit.layers.layer import Layer


class Embedding(Layer):
    """y = table[x], for whole numbers x from 0 to input_dim - 1.

    Shapes: (batch, ...) to (batch, ..., output_dim). The table is (input_dim, output_dim).

    Args:
        mask_zero: Whether 0 is padding, which later layers and the loss then skip.
        weights: The table to start from, bare or in a list of one.
        embeddings_initializer, embeddings_regularizer: The table's start, and a penalty on it.
    """

    _not_recorded = frozenset({"weights"})

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        *,
        mask_zero: bool = False,
        weights: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.input_dim = self.index_limit = whole_number("input_dim", input_dim)
        self.output_dim = whole_number("output_dim", output_dim)
        self.embeddings_initializer = initializers.get(embeddings_initializer)
        self.embeddings_regularizer = regularizers.get(embeddings_regularizer)
        self.mask_zero = mask_zero
        self._makes_masks = self._makes_masks or mask_zero
        if weights is not None:
            self.build((None,))
            self.set_weights([weights] if np.ndim(weights) == 2 else weights)

    def build(self, input_shape: Shape) -> None:
        shape = self.input_dim, self.output_dim
        self.embeddings = self.add_weight(shape, self.embeddings_initializer, name="embeddings")

    def forward(self, x: Array, training: bool = False) -> Any:
        # NumPy would count a negative index from the end. One past the end is an error.
        self.indices = np.where(x < 0, self.input_dim, x.astype(np.int64, copy=False))
        return np.take(self.embeddings.value, self.indices, axis=0)

    def backward(self, dy: Array) -> Any:
        np.add.at(self.embeddings.grad, self.indices, dy)
        return np.zeros_like(dy, shape=self.indices.shape)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """Return where the input is not 0 under `mask_zero`, and otherwise the input's mask."""
        return inputs != 0 if self.mask_zero else mask
