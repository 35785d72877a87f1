"""Functions that NumPy lacks, in array operations that keep the dtype and never overflow."""

import functools
import math

import numpy as np

from layerkit.core.parameter import Array


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    largest_exponent = 80.0 if x.dtype == np.float32 else 700.0
    y: Array = 1 / (1 + np.exp(np.minimum(-x, largest_exponent)))
    return y


def softplus(x: Array) -> Array:
    """log(1 + exp(x))."""
    y: Array = np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
    return y


def softmax(x: Array, axis: int = -1) -> Array:
    """exp(x) / sum(exp(x))."""
    return softmax_and_log(x, axis)[0]


def softmax_and_log(x: Array, axis: int = -1) -> tuple[Array, Array]:
    """The softmax, and its logarithm, which stays exact where the softmax underflows."""
    shifted = x - x.max(axis=axis, keepdims=True)
    powers = np.exp(shifted)
    total = powers.sum(axis=axis, keepdims=True)
    return powers / total, shifted - np.log(total)


def one_hot(labels: Array, classes: int) -> Array:
    """Booleans with a new last axis, true at each label."""
    matches: Array = labels[..., None] == np.arange(classes, dtype=np.int32)
    return matches


def normal_cdf(x: Array) -> Array:
    """(1 + erf(x / √2)) / 2, without cancellation in the lower tail.

    The absolute error is below 2.5e-7 in float32 and 5e-15 in float64.
    """
    tail = 0.5 * _erfc(np.where(x < 0, -x, x) * math.sqrt(0.5))  # `abs` has no slope at 0
    return np.where(x < 0, tail, 1 - tail)


def _erfc(x: Array) -> Array:
    # exp(x²) erfc(x) is nearly a polynomial in u, which falls from 1 to -1 as x goes from 0 to 6.
    x = np.minimum(x, 30.0)
    u = np.maximum(9 / (x + 3) - 2, -1.0)
    highest, *others = _erfc_coefficients(8 if x.dtype == np.float32 else 18)
    total = highest
    for coefficient in others:
        total = total * u + coefficient
    result: Array = total * np.exp(-x * x)
    return result


@functools.cache
def _erfc_coefficients(degree: int) -> list[float]:
    nodes = np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))
    values = [math.exp(x * x) * math.erfc(x) for x in 9 / (nodes + 2) - 3]
    return [float(c) for c in np.linalg.solve(np.vander(nodes), values)]
