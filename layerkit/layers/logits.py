"""Bridges from one activation's input to the other's, for a cross-entropy that expects the other.

Going through the probabilities instead would lose the gradient wherever they round to 0 or 1.
"""

from typing import Any

import numpy as np

from layerkit import special
from layerkit.layers.layer import Layer
from layerkit.parameter import Array


class SigmoidToSoftmax(Layer):
    """y = log sigmoid(x), so that softmax(y) is sigmoid(x) scaled to a sum of 1."""

    def forward(self, x: Array, training: bool = False) -> Any:
        self.x = x
        return -special.softplus(-x)

    def backward(self, dy: Array) -> Any:
        return dy * special.sigmoid(-self.x)


class SoftmaxToSigmoid(Layer):
    """y = log p - log(1 - p), where p = softmax(x), so that sigmoid(y) = p.

    Only the top class can have p near 1. Its 1 - p is found from a softmax over the others.
    """

    def forward(self, x: Array, training: bool = False) -> Any:
        self.top = special.one_hot(x.argmax(axis=-1), x.shape[-1])
        self.p, log_p = special.softmax_and_log(x)
        others = np.where(self.top, -np.inf, log_p)
        self.shares, log_shares = special.softmax_and_log(others)
        log_rest = others.max(axis=-1, keepdims=True) - log_shares.max(axis=-1, keepdims=True)
        self.rest = np.where(self.top, 1, 1 - self.p)
        return log_p - np.where(self.top, log_rest, np.log(self.rest))

    def backward(self, dy: Array) -> Any:
        at_top = np.where(self.top, dy, 0)
        elsewhere = (dy - at_top) / self.rest
        through_top = at_top - self.shares * at_top.sum(axis=-1, keepdims=True)
        return through_top + elsewhere - self.p * elsewhere.sum(axis=-1, keepdims=True)
