"""Layers that surround each example with zeros."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from layerkit.core.parameter import Array
from layerkit.layers.layer import Layer
from layerkit.layers.windows import check_channels_last, check_rank, per_axis


class ZeroPadding(Layer):
    """Adds zeros along each spatial axis: one number for both ends, or a pair (before, after).

    Args:
        data_format: Only channels last.
    """

    rank: ClassVar[int]

    def __init__(self, padding: Any = 1, data_format: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        check_channels_last(data_format)
        self.padding = padding
        self._margins()

    def _margins(self) -> list[tuple[int, ...]]:
        is_per_axis = self.rank > 1 and isinstance(self.padding, Sequence)
        axes = self.padding if is_per_axis else [self.padding] * self.rank
        if len(axes) != self.rank:
            raise ValueError(f"`padding` must have {self.rank} entries, not {self.padding!r}.")
        return [per_axis("padding", ends, 2, minimum=0) for ends in axes]

    def forward(self, x: Array, training: bool = False) -> Any:
        check_rank(x.shape, self.rank)
        return np.pad(x, [(0, 0), *self._margins(), (0, 0)])

    def backward(self, dy: Array) -> Any:
        return dy[:, *(slice(before, -after or None) for before, after in self._margins())]


class ZeroPadding1D(ZeroPadding):
    """Pads (batch, steps, channels). `padding` is a number, or (before, after)."""

    rank = 1


class ZeroPadding2D(ZeroPadding):
    """Pads (batch, height, width, channels). `padding` is a number, or an entry for each axis."""

    rank = 2
