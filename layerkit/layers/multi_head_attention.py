"""The attention of a Transformer.

In the subscripts, b counts rows, h heads, q queries, k keys, and d the features of a head.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layerkit import initializers
from layerkit.core.einsum import einsum
from layerkit.core.errors import number, one_of, whole_number
from layerkit.core.parameter import Array
from layerkit.layers.base.calling import ByName
from layerkit.layers.base.symbolic import listed
from layerkit.layers.dropout import Dropout
from layerkit.layers.kernel_layer import KernelLayer
from layerkit.layers.masked_softmax import MaskedSoftmax
from layerkit.layers.masks import as_mask
from layerkit.layers.wrapper import Wrapper


class MultiHeadAttention(Wrapper):
    """y = softmax(Q Kᵀ / √key_dim) V for each head, and then one projection of all the heads.

    Q, K and V are projections of `query`, `key` and `value`, each (batch, steps, features). Without
    a `key`, the values are the keys. The scores are (batch, heads, queries, keys).

    >>> x = np.ones((2, 5, 4))
    >>> MultiHeadAttention(2, 3)(x, x, use_causal_mask=True).shape
    (2, 5, 4)

    Args:
        num_heads: How many attentions run side by side.
        use_bias: Whether each projection adds a bias.
        key_dim, value_dim: The sizes of one head's keys and values. By default, they are equal.
        dropout: The share of the attention weights that training drops.
        output_shape: The shape of each step's output. By default, the query's features.
        attention_axes: Only the axis of the steps, 1, is possible.
        kernel_initializer, bias_initializer: What each projection's W and b start from.
        kernel_regularizer, bias_regularizer: Penalties on them.
        seed: Fixes the dropout masks.
    """

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: int | Sequence[int] | None = None,
        attention_axes: int | Sequence[int] | None = None,
        *,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        one_of("attention_axes", listed(attention_axes), [None], [1], [-2])
        self.num_heads = whole_number("num_heads", num_heads)
        self.key_dim = whole_number("key_dim", key_dim)
        self.value_dim = key_dim if value_dim is None else whole_number("value_dim", value_dim)
        shared = None, use_bias, kernel_initializer, bias_initializer
        shared += kernel_regularizer, bias_regularizer  # type: ignore[assignment]
        sizes = [] if output_shape is None else listed(output_shape)
        outputs = [whole_number("output_shape", size) for size in sizes]
        self.query_dense = Projection([num_heads, key_dim], *shared, name="query")
        self.key_dense = Projection([num_heads, key_dim], *shared, name="key")
        self.value_dense = Projection([num_heads, self.value_dim], *shared, name="value")
        self.output_dense = Projection(outputs, *shared, name="attention_output")
        self.softmax = MaskedSoftmax(name="softmax")
        self.drop = Dropout(number("dropout", dropout, below=1), seed=seed, name="dropout")

    def build(self, query_shape: Any, value_shape: Any = None, key_shape: Any = None) -> None:
        value_shape = value_shape or query_shape
        for layer, shape in (
            (self.query_dense, query_shape),
            (self.key_dense, key_shape or value_shape),
            (self.value_dense, value_shape),
        ):
            self.require_sequences(tuple(shape))
            self.build_inner(layer, shape)
        self.output_dense.sizes = self.output_dense.sizes or [query_shape[-1]]
        self.build_inner(self.output_dense, (None, None, self.num_heads, self.value_dim))

    def forward(  # type: ignore[override]
        self,
        query: Array,
        value: Array,
        key: Array | None = None,
        query_mask: Any = None,
        value_mask: Any = None,
        key_mask: Any = None,
        attention_mask: Any = None,
        return_attention_scores: bool = False,
        training: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        self.has_key, self.returns_scores = key is not None, return_attention_scores
        key = value if key is None else key
        if key.shape[:2] != value.shape[:2]:
            raise ValueError(f"Each value needs one key, but they are {value.shape}, {key.shape}.")
        self.Q = self.query_dense.forward(query.astype(self.dtype)) * self.key_dim**-0.5
        self.K = self.key_dense.forward(key.astype(self.dtype))
        self.V = self.value_dense.forward(value.astype(self.dtype))
        scores = einsum("bqhd,bkhd->bhqk", self.Q, self.K)
        masks = _masks_for(scores.shape, query_mask, value_mask, key_mask, attention_mask)
        weights = self.softmax.forward(scores, masks, use_causal_mask)
        self.kept = self.drop.forward(weights, training=training)
        y = self.output_dense.forward(einsum("bhqk,bkhd->bqhd", self.kept, self.V))
        return (y, weights) if return_attention_scores else y

    def backward(self, gradients: Any) -> Any:
        dy, d_returned = gradients if self.returns_scores else (gradients, None)
        d_heads = self.output_dense.backward(dy)
        dV = einsum("bhqk,bqhd->bkhd", self.kept, d_heads)
        d_weights = self.drop.backward(einsum("bqhd,bkhd->bhqk", d_heads, self.V))
        d_scores = self.softmax.backward(
            d_weights if d_returned is None else d_weights + d_returned
        )
        dQ = einsum("bhqk,bkhd->bqhd", d_scores, self.K)
        dK = einsum("bhqk,bqhd->bkhd", d_scores, self.Q)
        d_value, d_key = self.value_dense.backward(dV), self.key_dense.backward(dK)
        d_query = self.query_dense.backward(dQ * self.key_dim**-0.5)
        if self.has_key:
            return ByName(query=d_query, value=d_value, key=d_key)
        return ByName(query=d_query, value=d_value + d_key)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """Return the output's mask, given the query's. The scores have none."""
        return mask


class Projection(KernelLayer):
    """y = x W + b at each step t, where the inputs and the outputs may each have several axes."""

    def __init__(self, sizes: list[int], *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.sizes = sizes

    def build(self, input_shape: Any) -> None:
        inputs = input_shape[2:]
        self.i, self.o = "ij"[: len(inputs)], "opqrsuvw"[: len(self.sizes)]

        def as_matrix(shape: tuple[int, ...], dtype: Any = None) -> Array:
            matrix = math.prod(inputs), math.prod(self.sizes)  # whose sides are the true fans
            return np.reshape(self.kernel_initializer(matrix, dtype=dtype), shape)

        uses_fans = isinstance(self.kernel_initializer, initializers.VarianceScaling)
        start = as_matrix if uses_fans else self.kernel_initializer
        self.kernel = self.add_weight((*inputs, *self.sizes), start, name="kernel")
        if self.use_bias:
            self.bias = self.add_weight(self.sizes, self.bias_initializer, name="bias")

    def forward(self, x: Array, training: bool = False) -> Any:
        self.x, i, o = x, self.i, self.o
        y = einsum(f"bt{i},{i}{o}->bt{o}", x, self.kernel.value)
        return y + self.bias.value if self.use_bias else y

    def backward(self, dy: Array) -> Any:
        i, o = self.i, self.o
        if self.use_bias:
            self.bias.grad += einsum(f"bt{o}->{o}", dy)
        self.kernel.grad += einsum(f"bt{i},bt{o}->{i}{o}", self.x, dy)
        return einsum(f"bt{o},{i}{o}->bt{i}", dy, self.kernel.value)


def _masks_for(shape: tuple[int, ...], query: Any, value: Any, key: Any, pairs: Any) -> list[Array]:
    """Return the masks that were given, each with the axes of the scores."""
    rows, _, queries, keys = shape
    masks = []
    if query is not None:
        masks.append(as_mask("query_mask", query, (rows, queries))[:, None, :, None])
    for name, mask in ("value_mask", value), ("key_mask", key):
        if mask is not None:
            masks.append(as_mask(name, mask, (rows, keys))[:, None, None, :])
    if pairs is not None:
        due = {2: (queries, keys), 4: shape}.get(np.ndim(pairs), (rows, queries, keys))
        pairs = as_mask("attention_mask", pairs, due)
        masks.append(pairs[:, None] if pairs.ndim == 3 else pairs)
    return masks
