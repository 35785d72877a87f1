"""The sliding window that convolution and pooling share, for any number of spatial axes."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from layerkit.core.errors import one_of, whole_number
from layerkit.core.parameter import Array
from layerkit.core.sandbox import trusted
from layerkit.core.unused import is_unused
from layerkit.layers.base.symbolic import Tensor
from layerkit.layers.layer import Layer

Sizes = tuple[int, ...]
Taps = tuple[Any, ...]  # a slice of each axis


@trusted
def is_plain(array: Any) -> bool:
    """Whether NumPy computes with it, so that it is no stand-in in a recording."""
    return type(array) is np.ndarray


def per_axis(name: str, value: Any, rank: int, minimum: int = 1) -> Sizes:
    """Return an argument that is one number, or one for each spatial axis, as a tuple."""
    sizes = tuple(value) if isinstance(value, Sequence) else (value,) * rank
    if len(sizes) != rank:
        raise ValueError(f"`{name}` must be one number or {rank}, not {value!r}.")
    return tuple(whole_number(name, size, minimum) for size in sizes)


def padding_name(value: Any, *choices: str) -> str:
    name = value.lower() if isinstance(value, str) else value
    one_of("padding", name, *choices)
    return str(name)


def check_channels_last(data_format: str | None) -> None:
    one_of("data_format", data_format, None, "channels_last")


def check_rank(shape: Sequence[int | None], rank: int) -> None:
    if len(shape) != rank + 2:
        axes = "steps" if rank == 1 else "height, width"
        raise ValueError(f"Expected input of shape (batch, {axes}, channels), not {tuple(shape)}.")


@dataclass(frozen=True)
class Window:
    """Slides over arrays of shape (batch, *space, channels). Each of its elements is a "tap"."""

    size: Sizes
    strides: Sizes
    dilation: Sizes
    padding: str  # "valid", "same" or "causal"

    def view(self, x: Array, fill: float = 0) -> Array:
        """Every position of the window, with shape (batch, *positions, *taps, channels)."""
        margins = self._margins(x.shape)
        if np.any(margins):
            x = np.pad(x, [(0, 0), *margins, (0, 0)], constant_values=fill)
        return self._slide(x, writeable=False)

    def add_back(self, like: Array, shape: Sizes, gradient: Callable[[Taps], Array]) -> Array:
        """The derivative of `view`: add `gradient(taps)` to what those taps have read."""
        if is_unused():
            return None  # type: ignore[return-value]
        margins = self._margins(shape)
        space = list(zip(shape[1:-1], margins, strict=True))
        padded_space = [length + sum(margin) for length, margin in space]
        dx = np.zeros_like(like, shape=(shape[0], *padded_space, shape[-1]))
        windows = self._slide(dx, writeable=True)
        for taps in self.in_groups(like):
            part = windows[..., *taps, :]
            if not self.overlaps():
                part[...] = gradient(taps)
            elif is_plain(like):  # within one tap, no two positions share an element
                part += gradient(taps)
            else:
                np.add.at(part, ..., gradient(taps))  # type: ignore[arg-type]
        return dx[:, *(slice(before, before + length) for length, (before, _) in space)]

    def in_groups(self, like: Array) -> list[Taps]:
        """All taps at once, unless NumPy would then hold many copies of each element."""
        if self.overlaps() and is_plain(like):
            return [tuple(slice(at, at + 1) for at in tap) for tap in np.ndindex(self.size)]
        return [(slice(None),) * len(self.size)]

    def overlaps(self) -> bool:
        return any(map(operator.gt, self.spans(), self.strides))

    def spans(self) -> Sizes:
        """The length that the window covers along each axis, gaps included."""
        return tuple(
            (size - 1) * gap + 1 for size, gap in zip(self.size, self.dilation, strict=True)
        )

    def _margins(self, shape: Sizes) -> list[tuple[int, int]]:
        check_rank(shape, len(self.size))
        margins = []
        for length, span, stride in zip(shape[1:-1], self.spans(), self.strides, strict=True):
            if self.padding == "same":
                total = max(span - 1 - (length - 1) % stride, 0)
                margins.append((total // 2, total - total // 2))
            elif self.padding == "causal":
                margins.append((span - 1, 0))
            elif length < span:
                raise ValueError(
                    f"A window that spans {self.spans()} does not fit in {shape[1:-1]}."
                )
            else:
                margins.append((0, 0))
        return margins

    def _slide(self, x: Array, writeable: bool) -> Array:
        rank = len(self.size)
        space: Any = tuple(range(1, rank + 1))
        windows = sliding_window_view(x, self.spans(), space, writeable=writeable)
        steps = (slice(None, None, step) for step in self.strides + self.dilation)
        return np.moveaxis(windows, rank + 1, -1)[:, *steps]


class Windowed(Layer):
    """A layer that slides a window over its input."""

    rank: ClassVar[int]

    @property
    def window(self) -> Window:
        raise NotImplementedError

    def _results(self, args: Any, options: Any) -> Any:
        """Try each free axis at the window's own length: the usual trial may be too short."""
        check_rank(shape := getattr(args[0], "shape", args[0]), self.rank)
        batch, *space, channels = shape
        trial = (
            span if n is None else n for n, span in zip(space, self.window.spans(), strict=True)
        )
        x = Tensor((batch, *trial, channels), args[0].dtype)
        _, *positions, outputs = super()._results((x, *args[1:]), options).shape
        known = (None if n is None else count for n, count in zip(space, positions, strict=True))
        return Tensor((None, *known, outputs), self.dtype)
