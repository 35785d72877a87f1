"""Turning attention's scores into weights, for the pairs of a query and a key that are allowed."""

import functools
import operator
from typing import Any

import numpy as np

from layerkit.core import special
from layerkit.core.parameter import Array
from layerkit.layers.activations import Softmax

_FORBIDDEN = -1e30  # finite, or a query with no key would give NaN


class MaskedSoftmax(Softmax):
    """A softmax over the keys that every mask allows. A query that has none gets zeros.

    The scores are (..., queries, keys). If `causal`, no query sees a later key.
    """

    def forward(self, scores: Array, masks: list[Array], causal: bool) -> Any:  # type: ignore[override]
        if causal:
            queries, keys = (np.arange(size, dtype=np.int32) for size in scores.shape[-2:])
            masks = [*masks, queries[:, None] >= keys]
        if masks:
            allowed = functools.reduce(operator.and_, masks)
            self.y = np.where(allowed, special.softmax(np.where(allowed, scores, _FORBIDDEN)), 0)
        else:
            self.y = special.softmax(scores)
        return self.y

    backward = Softmax.backward  # where a weight is 0, it gives the score no gradient
