"""Layers that summarise each channel over a sliding window, or over the whole of space."""

import math
from typing import Any, ClassVar

import numpy as np

from layerkit.core.parameter import Array
from layerkit.layers.layer import Layer
from layerkit.layers.masks import as_mask
from layerkit.layers.windows import (
    Window,
    Windowed,
    check_channels_last,
    check_rank,
    padding_name,
    per_axis,
)


class Pooling(Windowed):
    """The options of pooling over a window.

    Args:
        pool_size, strides: The window's size, and its step, which by default is the same.
        padding: "valid" or "same", as in a convolution. Padding does not count.
        data_format: Only channels last.
    """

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
        self.pool_size = per_axis("pool_size", pool_size, self.rank)
        self.strides = per_axis("strides", pool_size if strides is None else strides, self.rank)
        self.padding = padding_name(padding, "valid", "same")

    @property
    def window(self) -> Window:
        return Window(self.pool_size, self.strides, (1,) * self.rank, self.padding)

    @property
    def taps(self) -> tuple[int, ...]:
        """The axes of the window's view that run over its taps."""
        return tuple(range(-self.rank - 1, -1))

    def _over_taps(self, pooled: Array) -> Array:
        return np.expand_dims(pooled, self.taps)


class MaxPooling(Pooling):
    """y = the largest value in each window."""

    def forward(self, x: Array, training: bool = False) -> Any:
        self.x_shape, self.patches = x.shape, self.window.view(x, fill=-np.inf)
        self.y = self.patches.max(axis=self.taps)
        return self.y

    def backward(self, dy: Array) -> Any:
        # Only the first tap that equals y gets the gradient, so a tie does not count it twice.
        count = math.prod(self.pool_size)
        numbers = np.arange(count, dtype=dy.dtype).reshape(*self.pool_size, 1)
        winner = np.full_like(dy, count)
        for taps in self.window.in_groups(dy):
            is_tied = self.patches[..., *taps, :] == self._over_taps(self.y)
            winner = np.minimum(winner, np.where(is_tied, numbers[taps], count).min(self.taps))
        spread, winner = self._over_taps(dy), self._over_taps(winner)
        return self.window.add_back(
            dy, self.x_shape, lambda taps: spread * (winner == numbers[taps])
        )


class AveragePooling(Pooling):
    """y = the mean of each window. Padding does not count."""

    def forward(self, x: Array, training: bool = False) -> Any:
        total = self.window.view(x).sum(axis=self.taps)
        inside: Any = math.prod(self.pool_size)
        if self.padding == "same":
            # Computed from x, so that it is recorded alike at every length, which an export needs.
            ones = 1 + np.zeros_like(x, shape=(1, *x.shape[1:-1], 1))
            inside = self.window.view(ones).sum(axis=self.taps)
        self.x_shape, self.share = x.shape, 1 / inside
        return total * self.share

    def backward(self, dy: Array) -> Any:
        each = self._over_taps(dy * self.share)
        return self.window.add_back(dy, self.x_shape, lambda taps: each)


class GlobalPooling(Layer):
    """The options of pooling over all of space.

    Args:
        keepdims: Keep the spatial axes, with length 1.
        data_format: Only channels last.
    """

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

    def _real(self, x: Array, mask: Any) -> Any:
        return None if mask is None else as_mask("mask", mask, x.shape[:-1])[..., None]

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        """Return no mask, since no steps are left."""

    def _over_space(self, pooled: Array) -> Array:
        return pooled.reshape((len(pooled), *[1] * self.rank, -1))


class GlobalMaxPooling(GlobalPooling):
    """y = the largest value of each channel."""

    def forward(self, x: Array, training: bool = False, mask: Any = None) -> Any:
        self.real = self._real(x, mask)
        self.x = x if mask is None else np.where(self.real, x, -np.inf)
        y = self.largest = self.x.max(axis=self.space)
        if mask is not None:  # a row that is all padding gives zeros
            y = np.where(self.real.any(axis=self.space), y, 0)
        return self._over_space(y) if self.keepdims else y

    def backward(self, dy: Array) -> Any:
        space = self.x.shape[1:-1]
        places = np.arange(math.prod(space), dtype=np.int32).reshape(*space, 1)
        tied = np.where(self.x == self._over_space(self.largest), places, places.size)
        # Only the first of them gets the gradient, so a tie does not count it twice.
        dx = self._over_space(dy) * (places == tied.min(axis=self.space, keepdims=True))
        return dx if self.real is None else dx * self.real


class GlobalAveragePooling(GlobalPooling):
    """y = the mean of each channel."""

    def forward(self, x: Array, training: bool = False, mask: Any = None) -> Any:
        self.x_shape, self.shares = x.shape, None
        if mask is None:
            return x.mean(axis=self.space, keepdims=self.keepdims)
        real = np.broadcast_to(self._real(x, mask), (*x.shape[:-1], 1)).astype(x.dtype)
        self.shares = real / np.maximum(real.sum(axis=self.space, keepdims=True), 1)
        return (x * self.shares).sum(axis=self.space, keepdims=self.keepdims)

    def backward(self, dy: Array) -> Any:
        if self.shares is not None:
            return self._over_space(dy) * self.shares
        each = self._over_space(dy) / math.prod(self.x_shape[1:-1])
        return np.broadcast_to(each, self.x_shape).copy()


class MaxPooling1D(MaxPooling):
    """y = the largest of each window: (batch, steps, channels) to (batch, positions, channels)."""

    rank = 1


class MaxPooling2D(MaxPooling):
    """y = the largest of each window of (batch, height, width, channels), for each channel."""

    rank = 2


class AveragePooling1D(AveragePooling):
    """y = the mean of each window: (batch, steps, channels) to (batch, positions, channels)."""

    rank = 1


class AveragePooling2D(AveragePooling):
    """y = the mean of each window of (batch, height, width, channels), for each channel."""

    rank = 2


class GlobalMaxPooling1D(GlobalMaxPooling):
    """y = the largest of each channel: (batch, steps, channels) to (batch, channels)."""

    rank = 1


class GlobalMaxPooling2D(GlobalMaxPooling):
    """y = the largest of each channel: (batch, height, width, channels) to (batch, channels)."""

    rank = 2


class GlobalAveragePooling1D(GlobalAveragePooling):
    """y = the mean of each channel: (batch, steps, channels) to (batch, channels)."""

    rank = 1


class GlobalAveragePooling2D(GlobalAveragePooling):
    """y = the mean of each channel: (batch, height, width, channels) to (batch, channels)."""

    rank = 2
