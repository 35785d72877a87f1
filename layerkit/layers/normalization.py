"""Batch and layer normalisation, which differ only in what they average over."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from layerkit import regularizers
from layerkit.core.einsum import einsum
from layerkit.core.errors import number
from layerkit.core.parameter import Array
from layerkit.layers.base.symbolic import Shape
from layerkit.layers.layer import Layer
from layerkit.layers.masks import as_mask, refuse_mixing_steps


class Standardizer(Layer):
    """y = gamma (x - mean) / √(variance + epsilon) + beta.

    The feature axes, `axis`, are first merged into one last axis. Subclasses say how the mean and
    the variance are found.

    Args:
        axis: The features, each of which has its own gamma and beta.
        center, scale: Whether to add beta, and whether to multiply by gamma.
        beta_initializer, gamma_initializer: What they start from.
        beta_regularizer, gamma_regularizer: Penalties on them.
    """

    supports_masking = True

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.axis, self.epsilon = axis, number("epsilon", epsilon)
        self.center, self.scale = center, scale
        self.beta_initializer, self.gamma_initializer = beta_initializer, gamma_initializer
        self.beta_regularizer = regularizers.get(beta_regularizer)
        self.gamma_regularizer = regularizers.get(gamma_regularizer)

    def build(self, input_shape: Shape) -> None:
        self.features = tuple(input_shape[axis] for axis in feature_axes(self.axis, input_shape))
        if self.scale:
            self.gamma = self.add_weight(self.features, self.gamma_initializer, name="gamma")
        if self.center:
            self.beta = self.add_weight(self.features, self.beta_initializer, name="beta")

    def center_and_variance(self, x: Array, training: bool) -> tuple[Array, Array, tuple[int, ...]]:
        """Return x - mean, the variance, and the axes of x that they were measured over."""
        raise NotImplementedError

    def forward(self, x: Array, training: bool = False, mask: Any = None) -> Any:
        self.axes = feature_axes(self.axis, x.shape)
        refuse_mixing_steps(self.name, self.axis, x, mask)
        self.last_axes = tuple(range(-len(self.axes), 0))
        x = np.moveaxis(x, self.axes, self.last_axes)
        merged = x.reshape(*x.shape[: -len(self.axes)], -1)
        self.shares = self._shares(merged, mask, training)
        centered, variance, self.measured_over = self.center_and_variance(merged, training)
        self.inverse_stddev = 1 / np.sqrt(variance + self.epsilon)
        y = self.standard = centered * self.inverse_stddev
        if self.scale:
            y = y * self.gamma.value.reshape(-1)
        if self.center:
            y = y + self.beta.value.reshape(-1)
        return np.moveaxis(y.reshape(x.shape), self.last_axes, self.axes)

    def _shares(self, x: Array, mask: Any, training: bool) -> Any:
        """Return what each value counts in the statistics, or None if all count the same."""
        return None

    def backward(self, dy: Array) -> Any:
        moved = np.moveaxis(dy, self.axes, self.last_axes)
        d = moved.reshape(self.standard.shape)
        if self.center:
            self.beta.grad += einsum("...i->i", d).reshape(self.features)
        if self.scale:
            self.gamma.grad += einsum("...i,...i->i", d, self.standard).reshape(self.features)
            d = d * self.gamma.value.reshape(-1)
        if (over := self.measured_over) and self.shares is not None:
            through_variance = self.standard * (d * self.standard).sum(axis=over, keepdims=True)
            d = d - self.shares * (d.sum(axis=over, keepdims=True) + through_variance)
        elif over:  # x also moves the mean and the variance
            through_variance = self.standard * (d * self.standard).mean(axis=over, keepdims=True)
            d = d - d.mean(axis=over, keepdims=True) - through_variance
        dx = d * self.inverse_stddev
        return np.moveaxis(dx.reshape(moved.shape), self.last_axes, self.axes)


class LayerNormalization(Standardizer):
    """y = gamma (x - mean) / √(variance + epsilon) + beta, measured over each example's features.

    y has x's shape.
    """

    _needs_mask = False

    def center_and_variance(self, x: Array, training: bool) -> tuple[Array, Array, tuple[int, ...]]:
        centered = x - x.mean(axis=-1, keepdims=True)
        return centered, (centered * centered).mean(axis=-1, keepdims=True), (-1,)


class BatchNormalization(Standardizer):
    """y = gamma (x - mean) / √(variance + epsilon) + beta, measured over the batch in training.

    Otherwise it uses moving averages of the two. y has x's shape.

    A frozen layer uses the moving averages, and so does a batch of one value, which has no spread.
    The averages start from the first batch, unless they were set or loaded.

    Args:
        momentum: The share of a moving average that each step keeps.
        moving_mean_initializer, moving_variance_initializer: Statistics to start from.
    """

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        *,
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        **options: Any,
    ) -> None:
        super().__init__(axis, epsilon, center, scale, **options)
        self.momentum = number("momentum", momentum, below=math.nextafter(1, 2))
        self.moving_mean_initializer = moving_mean_initializer
        self.moving_variance_initializer = moving_variance_initializer

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.moving_mean = self._add_statistic(
            self.features, self.moving_mean_initializer, 0, "moving_mean"
        )
        self.moving_variance = self._add_statistic(
            self.features, self.moving_variance_initializer, 1, "moving_variance"
        )

    def center_and_variance(self, x: Array, training: bool) -> tuple[Array, Array, tuple[int, ...]]:
        if not (training and self.trainable and math.prod(x.shape[:-1]) > 1):
            return x - self.moving_mean.value, self.moving_variance.value, ()
        over = tuple(range(x.ndim - 1))
        if self.shares is not None:
            return *self._of_real_steps(x, over), over
        mean = x.mean(axis=over)
        centered = x - mean
        variance = (centered * centered).mean(axis=over)
        self.moving_mean.move_towards(mean, self.momentum)
        self.moving_variance.move_towards(variance, self.momentum)
        return centered, variance, over

    def _shares(self, x: Array, mask: Any, training: bool) -> Any:
        if mask is None or not (training and self.trainable):
            return None
        mask = as_mask("mask", mask, x.shape[: mask.ndim])[(..., *[None] * (x.ndim - mask.ndim))]
        real = np.broadcast_to(mask, (*x.shape[:-1], 1)).astype(x.dtype)
        return real / np.maximum(real.sum(), 1)

    def _of_real_steps(self, x: Array, over: tuple[int, ...]) -> tuple[Array, Array]:
        mean = (x * self.shares).sum(axis=over)
        centered = x - mean
        variance = (centered * centered * self.shares).sum(axis=over)
        has_steps = self.shares.sum() > 0
        for average, value in (self.moving_mean, mean), (self.moving_variance, variance):
            average.move_towards(np.where(has_steps, value, average.value), self.momentum)
        return centered, variance


def feature_axes(axis: int | Sequence[int], shape: Shape) -> tuple[int, ...]:
    """Return `axis` as sorted, non-negative axes, none of which is the batch."""
    axes = tuple(sorted(normalize_axis_tuple(axis, len(shape))))
    if 0 in axes:
        raise ValueError(f"axis={axis} names the batch axis of an input of shape {shape}.")
    return axes
