"""Layers that shift and scale their input by amounts that training does not change."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerkit.core import checks
from layerkit.core.parameter import Array
from layerkit.layers.base.symbolic import Shape
from layerkit.layers.layer import Layer
from layerkit.layers.normalization import feature_axes


class Rescaling(Layer):
    """y = scale x + offset. y has x's shape."""

    supports_masking = True

    def __init__(self, scale: ArrayLike, offset: ArrayLike = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.scale, self.offset = scale, offset

    def forward(self, x: Array, training: bool = False) -> Any:
        return x * np.asarray(self.scale, x.dtype) + np.asarray(self.offset, x.dtype)

    def backward(self, dy: Array) -> Any:
        return dy * np.asarray(self.scale, dy.dtype)


class Normalization(Layer):
    """y = (x - mean) / √variance, with statistics that are given or that `adapt` measures.

    y has x's shape.

    A feature that never varied is only shifted.

    Args:
        axis: The axes along which each position has its own statistics, or None for one pair.
        invert: Undo the normalisation instead.
    """

    supports_masking = True

    columns: list[str] | None = None  # of the data frame that it was adapted to

    def __init__(
        self,
        axis: int | Sequence[int] | None = -1,
        mean: ArrayLike | None = None,
        variance: ArrayLike | None = None,
        invert: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if (mean is None) != (variance is None):
            raise ValueError("Give both `mean` and `variance`, or neither.")
        self.axis, self.mean, self.variance, self.invert = axis, mean, variance, invert

    def build(self, input_shape: Shape) -> None:
        self.axes = () if self.axis is None else feature_axes(self.axis, input_shape)
        self.features = tuple(input_shape[axis] for axis in self.axes)
        if self.mean is None:
            self.adapt_mean = self._add_statistic(self.features, "zeros", 0, "mean")
            self.adapt_variance = self._add_statistic(self.features, "ones", 1, "variance")
            self.count = self.add_weight((), "zeros", "int64", trainable=False, name="count")

    def require_statistics(self) -> None:
        """Refuse to stand in a model as a layer that does nothing."""
        measured = (self.adapt_mean, self.adapt_variance) if self.built and self.weights else ()
        if measured and not any(each.known_share().any() for each in measured):
            raise ValueError(
                f"'{self.name}' has no statistics, so it would not normalise anything. Call its "
                "adapt(x) first, give it `mean` and `variance`, or load its weights."
            )

    def adapt(self, data: ArrayLike) -> None:
        """Measure the mean and the variance of the data."""
        if self.mean is not None:
            raise ValueError(f"'{self.name}' was given its mean and variance, so it cannot adapt.")
        array = checks.as_numbers(data, "data")
        checks.check_finite(array, "data", self.dtype)
        if array.ndim == 1:
            array = array[:, None]
        self.ensure_built((None, *array.shape[1:]))
        if tuple(array.shape[axis] for axis in self.axes if axis < array.ndim) != self.features:
            raise ValueError(
                f"'{self.name}' was built for shape {self._input_shape}, not {array.shape}."
            )
        over = tuple(axis for axis in range(array.ndim) if axis not in self.axes)
        count = array.size // self.adapt_mean.value.size
        # Measuring from the first value makes the variance of a constant feature exactly zero.
        corner = tuple(slice(1 if axis in over else None) for axis in range(array.ndim))
        origin = array[corner].astype(np.float64)
        shifts = ((chunk - origin).sum(over, keepdims=True) for _, chunk in checks.chunks(array))
        mean = origin + sum(shifts) / count
        squares = (np.square(chunk - mean).sum(over) for _, chunk in checks.chunks(array))
        self.adapt_variance.assign(sum(squares) / count)
        self.adapt_mean.assign(mean.reshape(self.features))
        self.columns = checks.column_names(data)

    def forward(self, x: Array, training: bool = False) -> Any:
        if self.mean is None:
            mean, variance = self.adapt_mean.value, self.adapt_variance.value
        else:
            mean = np.broadcast_to(np.asarray(self.mean, x.dtype), self.features)
            variance = np.broadcast_to(np.asarray(self.variance, x.dtype), self.features)
        shape = [size if axis in self.axes else 1 for axis, size in enumerate(x.shape)]
        mean, variance = mean.reshape(shape), variance.reshape(shape)
        self.stddev = np.where(variance > 0, np.sqrt(variance), 1)
        return x * self.stddev + mean if self.invert else (x - mean) / self.stddev

    def backward(self, dy: Array) -> Any:
        return dy * self.stddev if self.invert else dy / self.stddev
