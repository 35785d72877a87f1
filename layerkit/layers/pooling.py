"""Layers that summarise each channel over a sliding window, or over the whole of space."""

import math
from typing import Any, ClassVar

import numpy as np

from layerkit.errors import one_of
from layerkit.layers.layer import Layer
from layerkit.layers.windows import Window, check_channels_last, check_rank, per_axis
from layerkit.parameter import Array


def _numbered(shape: tuple[int, ...]) -> Array:
    """A number for each element of this shape, with a last axis for the channels."""
    return np.arange(math.prod(shape), dtype=np.int32).reshape(*shape, 1)


def _first_largest(values: Array, largest: Array, rank: int) -> Array:
    """The number of the first element that equals `largest`, in the last `rank` spatial axes.

    Only this one gets the gradient. Giving it to every tied element would count it several times.
    """
    axes, numbers = tuple(range(-rank - 1, -1)), _numbered(values.shape[-rank - 1 : -1])
    is_largest = values == np.expand_dims(largest, axes)
    first: Array = np.where(is_largest, numbers, numbers.size).min(axis=axes)
    return first


class Pooling(Layer):
    """The options of pooling over a window. `strides` defaults to `pool_size`."""

    rank: ClassVar[int]

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: str = "valid",
        data_format: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        check_channels_last(data_format)
        one_of("padding", padding.lower(), "valid", "same")
        self.pool_size = per_axis("pool_size", pool_size, self.rank)
        self.strides = per_axis("strides", pool_size if strides is None else strides, self.rank)
        self.padding = padding.lower()

    @property
    def window(self) -> Window:
        return Window(self.pool_size, self.strides, (1,) * self.rank, self.padding)

    @property
    def taps(self) -> tuple[int, ...]:
        """The axes of the window's view that run over its taps."""
        return tuple(range(-self.rank - 1, -1))


class MaxPooling(Pooling):
    """y = the largest value in each window."""

    def forward(self, x: Array, training: bool = False) -> Any:
        self.x_shape, self.patches = x.shape, self.window.view(x, fill=-np.inf)
        self.y = self.patches.max(axis=self.taps)
        return self.y

    def backward(self, dy: Array) -> Any:
        winner, numbers = _first_largest(self.patches, self.y, self.rank), _numbered(self.pool_size)
        return self.window.add_back(dy, self.x_shape, lambda tap: dy * (winner == numbers[tap]))


class AveragePooling(Pooling):
    """y = the mean of each window. Padding does not count."""

    def forward(self, x: Array, training: bool = False) -> Any:
        inside = self.window.view(np.ones((1, *x.shape[1:-1], 1), x.dtype))
        self.x_shape, self.share = x.shape, 1 / inside.sum(axis=self.taps)
        return self.window.view(x).sum(axis=self.taps) * self.share

    def backward(self, dy: Array) -> Any:
        each = dy * self.share
        return self.window.add_back(dy, self.x_shape, lambda tap: each)


class GlobalPooling(Layer):
    """The options of pooling over all of space. `keepdims` keeps its axes, with length 1."""

    rank: ClassVar[int]

    def __init__(self, data_format: str | None = None, keepdims: bool = False, **options: Any):
        super().__init__(**options)
        check_channels_last(data_format)
        self.keepdims = keepdims

    def build(self, input_shape: Any) -> None:
        check_rank(input_shape, self.rank)

    @property
    def space(self) -> tuple[int, ...]:
        return tuple(range(1, self.rank + 1))

    def _over_space(self, pooled: Array) -> Array:
        return pooled.reshape((len(pooled), *[1] * self.rank, -1))


class GlobalMaxPooling(GlobalPooling):
    """y = the largest value of each channel."""

    def forward(self, x: Array, training: bool = False) -> Any:
        self.x, self.largest = x, x.max(axis=self.space)
        return self._over_space(self.largest) if self.keepdims else self.largest

    def backward(self, dy: Array) -> Any:
        winner = self._over_space(_first_largest(self.x, self.largest, self.rank))
        return self._over_space(dy) * (winner == _numbered(self.x.shape[1:-1]))


class GlobalAveragePooling(GlobalPooling):
    """y = the mean of each channel."""

    def forward(self, x: Array, training: bool = False) -> Any:
        self.x_shape = x.shape
        return x.mean(axis=self.space, keepdims=self.keepdims)

    def backward(self, dy: Array) -> Any:
        each = self._over_space(dy) / math.prod(self.x_shape[1:-1])
        return np.broadcast_to(each, self.x_shape).copy()


class MaxPooling1D(MaxPooling):
    """Max pooling over (batch, steps, channels)."""

    rank = 1


class MaxPooling2D(MaxPooling):
    """Max pooling over (batch, height, width, channels)."""

    rank = 2


class AveragePooling1D(AveragePooling):
    """Average pooling over (batch, steps, channels)."""

    rank = 1


class AveragePooling2D(AveragePooling):
    """Average pooling over (batch, height, width, channels)."""

    rank = 2


class GlobalMaxPooling1D(GlobalMaxPooling):
    """Global max pooling over (batch, steps, channels)."""

    rank = 1


class GlobalMaxPooling2D(GlobalMaxPooling):
    """Global max pooling over (batch, height, width, channels)."""

    rank = 2


class GlobalAveragePooling1D(GlobalAveragePooling):
    """Global average pooling over (batch, steps, channels)."""

    rank = 1


class GlobalAveragePooling2D(GlobalAveragePooling):
    """Global average pooling over (batch, height, width, channels)."""

    rank = 2
