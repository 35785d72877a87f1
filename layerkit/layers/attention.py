"""Attention without projections.

In the subscripts, b counts rows, q queries, k keys, and d features.
"""

from typing import Any

import numpy as np

from layerkit.core.einsum import einsum
from layerkit.core.errors import number, one_of
from layerkit.core.parameter import Array
from layerkit.layers.activations import Tanh
from layerkit.layers.base.calling import ByName
from layerkit.layers.dropout import Dropout
from layerkit.layers.masked_softmax import MaskedSoftmax
from layerkit.layers.masks import as_mask
from layerkit.layers.wrapper import Wrapper


class ScoredAttention(Wrapper):
    """y = softmax(scores(query, key)) value. A subclass says how a pair is scored.

    It takes [query, value] or [query, value, key], each (batch, steps, features), and optionally
    `mask=[query_mask, value_mask]`. A masked query gives zeros.

    Args:
        use_scale: Whether to learn a scale.
        dropout: The share of the attention weights that training drops.
        seed: Fixes the dropout masks.
    """

    def __init__(
        self, use_scale: bool, dropout: float, *, seed: int | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.use_scale = use_scale
        self.tanh, self.softmax = Tanh(name="tanh"), MaskedSoftmax(name="softmax")
        self.drop = Dropout(number("dropout", dropout, below=1), seed=seed, name="dropout")

    def build(self, input_shape: Any) -> None:
        if not isinstance(input_shape, list) or len(input_shape) not in (2, 3):
            raise ValueError(f"'{self.name}' takes [query, value] or [query, value, key].")
        for shape in input_shape:
            self.require_sequences(tuple(shape))
        if input_shape[0][-1] != input_shape[-1][-1]:
            raise ValueError(f"'{self.name}' needs as many features in a query as in a key.")

    def forward(  # type: ignore[override]
        self,
        inputs: list[Array],
        mask: Any = None,
        training: bool = False,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        self.query, self.value, self.key = inputs[0], inputs[1], inputs[-1]
        self.has_key, self.returns_scores = len(inputs) == 3, return_attention_scores
        self.real_queries, masks = self._masks(mask)
        weights = self.softmax.forward(self._scores(), masks, use_causal_mask)
        self.kept = self.drop.forward(weights, training=training)
        y = self._at_real_queries(einsum("bqk,bkd->bqd", self.kept, self.value))
        return (y, self.kept) if return_attention_scores else y

    def backward(self, gradients: Any) -> Any:
        dy, d_returned = gradients if self.returns_scores else (gradients, None)
        dy = self._at_real_queries(dy)
        d_value = einsum("bqk,bqd->bkd", self.kept, dy)
        d_kept = einsum("bqd,bkd->bqk", dy, self.value)
        d_weights = self.drop.backward(d_kept if d_returned is None else d_kept + d_returned)
        d_query, d_key = self._scores_backward(self.softmax.backward(d_weights))
        return ByName(
            inputs=[d_query, d_value, d_key] if self.has_key else [d_query, d_value + d_key]
        )

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """Return the output's mask, which is the query's."""
        return None if mask is None else mask[0]

    def _scores(self) -> Any:
        raise NotImplementedError

    def _scores_backward(self, d_scores: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def _masks(self, mask: Any) -> tuple[Any, list[Array]]:
        """Return the query's mask, with the output's axes, and any others with the scores'."""
        if self.key.shape[:2] != self.value.shape[:2]:
            raise ValueError(
                f"Each value needs one key, but they are {self.value.shape}, {self.key.shape}."
            )
        if mask is None:
            return None, []
        if not isinstance(mask, list | tuple) or len(mask) not in (2, 3):
            raise ValueError("`mask` must be [query_mask, value_mask], where either may be None.")
        query, *others = mask
        if query is not None:
            query = as_mask("query_mask", query, self.query.shape[:2])[:, :, None]
        shape = self.value.shape[:2]
        return query, [as_mask("value_mask", m, shape)[:, None] for m in others if m is not None]

    def _at_real_queries(self, y: Array) -> Array:
        return y if self.real_queries is None else np.where(self.real_queries, y, 0)

    def _pair_sums(self) -> Any:
        return self.query[:, :, None] + self.key[:, None]

    def _pair_sums_backward(self, d_sums: Array) -> tuple[Array, Array]:
        return einsum("bqkd->bqd", d_sums), einsum("bqkd->bkd", d_sums)


class Attention(ScoredAttention):
    """Luong's attention over [query, value] or [query, value, key].

    Args:
        score_mode: "dot" scores a pair by scale (query · key), and "concat" by
            w Σ tanh(scale (query + key)). Both scale and w are single numbers.
    """

    def __init__(
        self,
        use_scale: bool = False,
        score_mode: str = "dot",
        dropout: float = 0.0,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(use_scale, dropout, seed=seed, **options)
        one_of("score_mode", score_mode, "dot", "concat")
        self.score_mode = score_mode

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        if self.use_scale:
            self.scale = self.add_weight((), "ones", name="scale")
        if self.score_mode == "concat":
            self.concat_score_weight = self.add_weight((), "ones", name="concat_score_weight")

    def _scores(self) -> Any:
        if self.score_mode == "dot":
            return self._scaled(einsum("bqd,bkd->bqk", self.query, self.key))
        self.totals = einsum("bqkd->bqk", self.tanh.forward(self._scaled(self._pair_sums())))
        return self.concat_score_weight.value * self.totals

    def _scores_backward(self, d_scores: Array) -> tuple[Array, Array]:
        if self.score_mode == "dot":
            d_dots = self._scaled_backward(d_scores)
            d_query = einsum("bqk,bkd->bqd", d_dots, self.key)
            return d_query, einsum("bqk,bqd->bkd", d_dots, self.query)
        self.concat_score_weight.grad += einsum("bqk,bqk->", d_scores, self.totals)
        d_scaled = self.tanh.backward((self.concat_score_weight.value * d_scores)[..., None])
        return self._pair_sums_backward(self._scaled_backward(d_scaled))

    def _scaled(self, x: Array) -> Any:
        self.unscaled = x
        return x * self.scale.value if self.use_scale else x

    def _scaled_backward(self, dy: Array) -> Any:
        if not self.use_scale:
            return dy
        self.scale.grad += einsum("...,...->", dy, self.unscaled)
        return dy * self.scale.value


class AdditiveAttention(ScoredAttention):
    """Bahdanau's attention over [query, value] or [query, value, key].

    It scores a pair by Σ scale tanh(query + key), with one scale for each feature.
    """

    def __init__(self, use_scale: bool = True, dropout: float = 0.0, **options: Any) -> None:
        super().__init__(use_scale, dropout, **options)

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        if self.use_scale:
            self.scale = self.add_weight(input_shape[0][-1:], "glorot_uniform", name="scale")

    def _scores(self) -> Any:
        self.matches = self.tanh.forward(self._pair_sums())
        if self.use_scale:
            return einsum("bqkd,d->bqk", self.matches, self.scale.value)
        return einsum("bqkd->bqk", self.matches)

    def _scores_backward(self, d_scores: Array) -> tuple[Array, Array]:
        d_matches = d_scores[..., None]
        if self.use_scale:
            self.scale.grad += einsum("bqk,bqkd->d", d_scores, self.matches)
            d_matches = d_matches * self.scale.value
        return self._pair_sums_backward(self.tanh.backward(d_matches))
