"""Layers that take a list of inputs, and return a list of gradients."""

import functools
import itertools
import operator
from typing import Any

import numpy as np

from layerkit.layers.layer import Layer
from layerkit.layers.normalization import feature_axes
from layerkit.parameter import Array


class Merge(Layer):
    """Refuses anything but a list of inputs."""

    def build(self, input_shape: Any) -> None:
        if not isinstance(input_shape, list):
            raise ValueError(f"'{self.name}' takes a list of inputs, as in layer([a, b]).")


class Add(Merge):
    """y = x₁ + x₂ + ..., with broadcasting."""

    def forward(self, x: list[Array], training: bool = False) -> Any:
        self.shapes = [term.shape for term in x]
        return functools.reduce(operator.add, _same_rank(x))

    def backward(self, dy: Array) -> Any:
        # Copies, so that a layer which writes to its gradient cannot reach another branch's.
        return [_sum_to(shape, dy).copy() for shape in self.shapes]


class Multiply(Merge):
    """y = x₁ x₂ ..., element by element, with broadcasting."""

    def forward(self, x: list[Array], training: bool = False) -> Any:
        self.x = x
        return functools.reduce(operator.mul, _same_rank(x))

    def backward(self, dy: Array) -> Any:
        factors = _same_rank(self.x)
        return [
            _sum_to(x.shape, functools.reduce(operator.mul, factors[:i] + factors[i + 1 :], dy))
            for i, x in enumerate(self.x)
        ]


class Concatenate(Merge):
    """Joins its inputs along an axis."""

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


def add(inputs: list[Any], **options: Any) -> Any:
    """Apply a new `Add` layer."""
    return Add(**options)(inputs)


def multiply(inputs: list[Any], **options: Any) -> Any:
    """Apply a new `Multiply` layer."""
    return Multiply(**options)(inputs)


def concatenate(inputs: list[Any], axis: int = -1, **options: Any) -> Any:
    """Apply a new `Concatenate` layer."""
    return Concatenate(axis, **options)(inputs)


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
