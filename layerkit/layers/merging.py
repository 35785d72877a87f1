"""Layers that take a list of inputs, and return a list of gradients."""

import functools
import itertools
import operator
from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np

from layerkit.core.einsum import einsum
from layerkit.core.parameter import Array
from layerkit.layers.base.lost_mask import Lost
from layerkit.layers.base.mask_operations import united
from layerkit.layers.base.symbolic import Shape
from layerkit.layers.layer import Layer
from layerkit.layers.masks import as_mask
from layerkit.layers.normalization import feature_axes


class Merge(Layer):
    """Refuses anything but a list of inputs."""

    supports_masking = True

    def build(self, input_shape: Any) -> None:
        if not isinstance(input_shape, list):
            raise ValueError(f"'{self.name}' takes a list of inputs, as in layer([a, b]).")

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """A step is real if it is so in any input that has a mask."""
        return united(mask or ())


class Add(Merge):
    """y = x₁ + x₂ + ..., with broadcasting."""

    def forward(self, x: list[Array], training: bool = False) -> Any:
        self.shapes = [term.shape for term in x]
        return functools.reduce(operator.add, _same_rank(x))

    def backward(self, dy: Array) -> Any:
        # Copies, so that a layer which writes to its gradient cannot reach another branch's.
        return [_sum_to(shape, dy).copy() for shape in self.shapes]


class Average(Add):
    """y = (x₁ + ... + xₙ) / n, with broadcasting."""

    def forward(self, x: list[Array], training: bool = False) -> Any:
        return super().forward(x) / len(x)

    def backward(self, dy: Array) -> Any:
        return super().backward(dy / len(self.shapes))


class Subtract(Add):
    """y = x₁ - x₂, with broadcasting."""

    def forward(self, x: list[Array], training: bool = False) -> Any:
        left, right = _pair(x)
        return super().forward([left, -right])

    def backward(self, dy: Array) -> Any:
        d_left, d_right = super().backward(dy)
        return [d_left, -d_right]


class Dot(Merge):
    """For each example, sums x₁ x₂ along one axis of each. x₁'s other axes come first.

    Args:
        axes: The axis of both inputs, or one for each.
    """

    def __init__(self, axes: int | Sequence[int], **options: Any) -> None:
        super().__init__(**options)
        self.axes = axes

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """The mask is lost, or ends if the sum runs over all the steps."""
        if mask is None:
            return None
        summed = self.summed_axes([x.shape for x in inputs])
        holds_steps = [
            real is not None and axis < real.ndim
            for x, real, gone in zip(inputs, mask, summed, strict=True)
            for axis in range(1, x.ndim)
            if axis != gone
        ]
        axes = frozenset(axis for axis, holds in enumerate(holds_steps, 1) if holds)
        return Lost(f"'{self.name}'", axes) if axes or holds_steps[1:] else None

    def summed_axes(self, shapes: list[Shape]) -> tuple[int, int]:
        """Return the axis of each input, counted from the front."""
        axes = self.axes if isinstance(self.axes, Sequence) else (self.axes, self.axes)
        (i,), (j,) = map(feature_axes, axes, _pair(shapes))
        return i, j

    def forward(self, x: list[Array], training: bool = False) -> Any:
        i, j = self.summed_axes([part.shape for part in x])
        left, right = self.x = x
        if left.shape[i] != right.shape[j]:
            raise ValueError(f"the summed axes have sizes {left.shape[i]} and {right.shape[j]}.")
        a, b = ascii_lowercase[: left.ndim], "a" + ascii_uppercase[1 : right.ndim]
        self.letters = a, b.replace(b[j], a[i]), a.replace(a[i], "") + b[1:].replace(b[j], "")
        y = einsum("{},{}->{}".format(*self.letters), left, right)
        return y[:, None] if y.ndim == 1 else y

    def backward(self, dy: Array) -> Any:
        (left, right), (a, b, y) = self.x, self.letters
        dy = dy[:, 0] if len(y) == 1 else dy
        return [einsum(f"{y},{b}->{a}", dy, right), einsum(f"{a},{y}->{b}", left, dy)]


class Multiply(Merge):
    """y = x₁ x₂ ..., element by element, with broadcasting. A masked factor is left out."""

    _needs_mask = False  # its result has lost the mask too

    def forward(self, x: list[Array], training: bool = False, mask: Any = None) -> Any:
        mask = [None] * len(x) if mask is None else mask
        if not isinstance(mask, list | tuple) or len(mask) != len(x):
            raise ValueError(f"`mask` must be a list of {len(x)} masks, of which any may be None.")
        self.masks = [
            None if real is None else as_mask("mask", real, factor.shape[: np.ndim(real)])
            for real, factor in zip(mask, x, strict=True)
        ]
        self.real = None if any(each is None for each in self.masks) else united(self.masks)
        self.x = [_where(real, factor, 1) for real, factor in zip(self.masks, x, strict=True)]
        return _where(self.real, functools.reduce(operator.mul, _same_rank(self.x)), 0)

    def backward(self, dy: Array) -> Any:
        factors, dy = _same_rank(self.x), _where(self.real, dy, 0)
        dx = [
            _sum_to(x.shape, functools.reduce(operator.mul, factors[:i] + factors[i + 1 :], dy))
            for i, x in enumerate(self.x)
        ]
        return [_where(real, each, 0) for real, each in zip(self.masks, dx, strict=True)]


class Concatenate(Merge):
    """y = [x₁, x₂, ...], joined along `axis`. Their other axes must have equal lengths."""

    def __init__(self, axis: int = -1, **options: Any) -> None:
        super().__init__(**options)
        self.axis = axis

    def forward(self, x: list[Array], training: bool = False) -> Any:
        (axis,) = feature_axes(self.axis, x[0].shape)
        y = np.concatenate(x, axis=axis)  # first, because it refuses shapes that do not fit
        self.cuts = list(itertools.accumulate(part.shape[axis] for part in x[:-1]))
        return y

    def backward(self, dy: Array) -> Any:
        return list(np.split(dy, self.cuts, axis=self.axis))

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """Along the steps, the masks are joined too."""
        (axis,) = feature_axes(self.axis, inputs[0].shape)
        if (rank := max((m.ndim for m in mask or () if m is not None), default=0)) <= axis:
            return super().compute_mask(inputs, mask)
        parts = [
            united([np.full(x.shape[:rank], m is None), m])
            for x, m in zip(inputs, mask, strict=True)
        ]
        return np.concatenate(parts, axis=axis)


def add(inputs: list[Any], **options: Any) -> Any:
    """Apply a new `Add` layer."""
    return Add(**options)(inputs)


def average(inputs: list[Any], **options: Any) -> Any:
    """Apply a new `Average` layer."""
    return Average(**options)(inputs)


def subtract(inputs: list[Any], **options: Any) -> Any:
    """Apply a new `Subtract` layer."""
    return Subtract(**options)(inputs)


def dot(inputs: list[Any], axes: int | Sequence[int] = -1, **options: Any) -> Any:
    """Apply a new `Dot` layer."""
    return Dot(axes, **options)(inputs)


def multiply(inputs: list[Any], **options: Any) -> Any:
    """Apply a new `Multiply` layer."""
    return Multiply(**options)(inputs)


def concatenate(inputs: list[Any], axis: int = -1, **options: Any) -> Any:
    """Apply a new `Concatenate` layer."""
    return Concatenate(axis, **options)(inputs)


def _pair(inputs: list[Any]) -> list[Any]:
    if len(inputs) != 2:
        raise ValueError(f"it takes two inputs, not {len(inputs)}.")
    return inputs


def _where(mask: Any, x: Array, at_padding: float) -> Array:
    if mask is None:
        return x
    return np.where(mask[(..., *[None] * (x.ndim - mask.ndim))], x, at_padding)


def _same_rank(arrays: list[Array]) -> list[Array]:
    """Insert axes after the batch, so that broadcasting never pairs the batch with another axis."""
    rank = max(x.ndim for x in arrays)
    return [x if x.ndim == rank else x.reshape(_padded(x.shape, rank)) for x in arrays]


def _padded(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return (shape[0], *[1] * (rank - len(shape)), *shape[1:])


def _sum_to(shape: tuple[int, ...], gradient: Array) -> Array:
    """Undo broadcasting: add up the gradient over the axes along which an input was repeated."""
    if gradient.shape == shape:
        return gradient
    sizes = _padded(shape, gradient.ndim)
    repeated = tuple(axis for axis, size in enumerate(sizes) if size != gradient.shape[axis])
    return np.reshape(gradient.sum(axis=repeated), shape)
