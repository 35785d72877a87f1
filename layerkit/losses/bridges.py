"""From one squashing's input to the other's, for a cross-entropy that expects the other.

Going through the probabilities instead would lose the gradient wherever they round to 0 or 1. Each
bridge returns its result and its backward pass.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from layerkit.core import special
from layerkit.core.parameter import Array

Backward = Callable[[Array], Any]


def _same(x: Array) -> tuple[Array, Backward]:
    return x, lambda dy: dy


def _sigmoid_to_softmax(x: Array) -> tuple[Array, Backward]:
    """y = log sigmoid(x), so that softmax(y) is sigmoid(x) scaled to a sum of 1."""
    return -special.softplus(-x), lambda dy: dy * special.sigmoid(-x)


def _softmax_to_sigmoid(x: Array) -> tuple[Array, Backward]:
    """y = log p - log(1 - p), where p = softmax(x), so that sigmoid(y) = p.

    Only the top class can have p near 1. Its 1 - p is found from a softmax over the others.
    """
    top = special.one_hot(x.argmax(axis=-1), x.shape[-1])
    p, log_p = special.softmax_and_log(x)
    others = np.where(top, -np.inf, log_p)
    shares, log_shares = special.softmax_and_log(others)
    log_rest = others.max(axis=-1, keepdims=True) - log_shares.max(axis=-1, keepdims=True)
    rest = np.where(top, 1, 1 - p)

    def backward(dy: Array) -> Any:
        at_top = np.where(top, dy, 0)
        elsewhere = (dy - at_top) / rest
        through_top = at_top - shares * at_top.sum(axis=-1, keepdims=True)
        return through_top + elsewhere - p * elsewhere.sum(axis=-1, keepdims=True)

    return log_p - np.where(top, log_rest, np.log(rest)), backward


BRIDGES = {
    ("sigmoid", "sigmoid"): _same,
    ("softmax", "softmax"): _same,
    ("sigmoid", "softmax"): _sigmoid_to_softmax,
    ("softmax", "sigmoid"): _softmax_to_sigmoid,
}
