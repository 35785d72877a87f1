"""Limits on what a description may ask for, so that a small file cannot take much memory or time.

Building a model creates its weights, and tries each layer on a few rows to learn its shape.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from layerkit import layers, metrics
from layerkit.layers import restoring
from layerkit.layers.activations import Activated
from layerkit.layers.convolution import Convolution
from layerkit.layers.padding import ZeroPadding
from layerkit.layers.pooling import Pooling
from layerkit.layers.probing import FREE_SIZES
from layerkit.layers.symbolic import Shape
from layerkit.models.network import Network

MOST_VALUES_AT_ONCE = 2**26  # for one example, in one array
MOST_VALUES = 2**29  # for one example, in all layers together
MOST_CALLS = 50_000
MOST_LOGS = 2_000  # outputs and metrics


class Budget:
    """Counts what has been asked for. `numbers` is how many the file's arrays hold."""

    def __init__(self, numbers: int) -> None:
        self.numbers = numbers
        self.weights = self.values = self.calls = 0

    @contextmanager
    def enforced(self) -> Iterator[None]:
        token = restoring.BUDGET.set(self)
        try:
            yield
        finally:
            restoring.BUDGET.reset(token)

    def admit_weight(self, shape: Sequence[int]) -> None:
        self.weights += abs(math.prod(map(int, shape)))
        if self.weights > self.numbers:
            raise ValueError(
                f"its layers ask for at least {self.weights:,} weights, but its arrays hold only "
                f"{self.numbers:,} numbers."
            )

    def admit_call(self, layer: layers.Layer, input_shape: Any) -> None:
        pending = [layer]
        while pending:
            self.calls += 1
            if self.calls > MOST_CALLS:
                raise ValueError(f"it applies layers more than {MOST_CALLS:,} times.")
            if isinstance(inner := pending.pop(), Network):
                pending += [node.layer for node in inner.require_topology().nodes]
        shapes = input_shape if isinstance(input_shape, list) else [input_shape]
        self._admit_layer(layer, [_one_example(shape) for shape in shapes])

    def admit_outputs(self, network: Network, measures: Sequence[Any]) -> None:
        """Check the outputs that `compile` will try these metrics on."""
        if len(network.outputs) + len(measures) > MOST_LOGS:
            raise ValueError(f"it is compiled with more than {MOST_LOGS:,} outputs and metrics.")
        widest = max(math.prod(_one_example(tensor.shape)) for tensor in network.outputs)
        self._admit_values(network.name, widest)
        for metric in measures:
            if isinstance(metric, metrics.AUC):
                # Each threshold is a Python number, which takes the room of many values.
                self._admit_values(metric.name, max(widest, 64) * (metric.num_thresholds or 1))
            elif isinstance(metric, metrics.ThresholdMetric):
                self._admit_values(metric.name, widest * int(np.size(metric.levels())))

    def _admit_layer(self, layer: layers.Layer, shapes: list[Shape]) -> None:
        output, scratch = _bounds(layer, shapes)
        self._admit_values(layer.name, max(math.prod(output), scratch, sum(map(math.prod, shapes))))
        if isinstance(layer, Activated):
            if isinstance(layer.activation, Network):
                layer.activation.compute_output_shape((None, *output[1:]))
            self._admit_layer(layer.activation, [output])

    def _admit_values(self, name: str, count: int) -> None:
        self.values += count
        if count > MOST_VALUES_AT_ONCE or self.values > MOST_VALUES:
            raise ValueError(
                f"'{name}' makes {count:,} values for each example. The limits are "
                f"{MOST_VALUES_AT_ONCE:,} for a layer and {MOST_VALUES:,} for a model."
            )


def _one_example(shape: Shape) -> Shape:
    return (1, *(max(FREE_SIZES) if size is None else size for size in shape[1:]))


def _bounds(layer: layers.Layer, shapes: list[Shape]) -> tuple[Shape, int]:
    """Return a shape that covers the output, and the size of the largest array on the way there.

    Every built-in layer that can make an array larger than its inputs has a case here.
    """
    shape = shapes[0]
    match layer:
        case layers.Dense():
            return (*shape[:-1], layer.units), 0
        case layers.Embedding():
            return (*shape, layer.output_dim), 0
        case layers.Add() | layers.Multiply():
            return _broadcast(*shapes), 0
        case layers.Dot():
            pairs = zip(shapes, layer.summed_axes(shapes), strict=True)
            return (1, math.prod(math.prod(each) // each[axis] for each, axis in pairs)), 0
        case layers.Rescaling():
            return _broadcast(shape, np.shape(layer.scale), np.shape(layer.offset)), 0
        case layers.Dropout():
            return _broadcast(shape, [int(size or 1) for size in layer.noise_shape or ()]), 0
        case ZeroPadding():
            space = zip(shape[1:], layer._margins(), strict=False)
            return (1, *(size + sum(ends) for size, ends in space), shape[-1]), 0
        case Convolution():
            space, scratch = _windows(shape, layer.kernel_size, layer.strides, layer.dilation_rate)
            return (1, *space, layer.filters), scratch
        case Pooling():
            window = layer.window
            return shape, _windows(shape, window.size, window.strides, window.dilation)[1]
    return shape, 0


def _windows(shape: Shape, sizes: Shape, strides: Shape, gaps: Shape) -> tuple[Any, int]:
    """Return the most positions on each axis, and the size of the padded input or its patches."""
    axes = list(zip(shape[1:-1], sizes, strides, gaps, strict=False))
    positions = [-(-length // stride) for length, _, stride, _ in axes]
    padded = math.prod(length + (size - 1) * gap for length, size, _, gap in axes)
    return positions, max(padded, math.prod(positions) * math.prod(sizes)) * shape[-1]


def _broadcast(*shapes: Sequence[int]) -> Shape:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(map(max, columns))[::-1]
