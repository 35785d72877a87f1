"""Limits on what a description may ask for, so that a small file cannot take much memory or time.

Building a model creates its weights, and tries each layer on a few rows to learn its shape. So each
layer is first recorded on stand-ins, which take no memory, to see what arrays it would make.
"""

import math
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from layerkit import layers, metrics
from layerkit.core import trees
from layerkit.core.errors import CompileError
from layerkit.core.parameter import Array, Parameter
from layerkit.core.sandbox import seen
from layerkit.engines.recording import record
from layerkit.layers.base import restoring
from layerkit.layers.base.probing import FREE_SIZES
from layerkit.layers.base.symbolic import Shape, is_tensor
from layerkit.layers.base.tape import Tape
from layerkit.layers.base.wrapping import defines_call
from layerkit.models.network import Network
from layerkit.program.indexing import axes_used
from layerkit.program.program import Node
from layerkit.program.tracer.stand_in import OBSERVER

MOST_VALUES_AT_ONCE = 2**26  # for one example, in one array
MOST_VALUES = 2**29  # for one example, in all layers together
MOST_CALLS = 50_000
MOST_LOGS = 2_000  # outputs and metrics


class Budget:
    """Counts what has been asked for. `numbers` is how many the file's arrays hold."""

    def __init__(self, numbers: int) -> None:
        self.numbers = numbers
        self.weights = self.values = self.calls = 0
        self.skipped_initializers: MutableMapping[Parameter, Any] = WeakKeyDictionary()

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

    def admit_call(self, layer: layers.Layer, args: Any, options: Any) -> None:
        pending = [layer]
        while pending:
            self.calls += 1
            if self.calls > MOST_CALLS:
                raise ValueError(f"it applies layers more than {MOST_CALLS:,} times.")
            if topology := getattr(pending.pop(), "topology", None):
                pending += [application.layer for application in topology.applications]
        if not getattr(layer, "topology", None):  # whose layers are admitted one by one
            # An operation such as `one_hot` makes ordinary arrays as long as its arguments say.
            given = trees.leaves((args, options, getattr(layer, "arguments", None)))
            self._admit_values(layer.name, math.prod(abs(n) or 1 for n in given if type(n) is int))
            self._admit_values(layer.name, _largest_array(layer, args, options))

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

    def _admit_values(self, name: str, count: int) -> None:
        self.values += count
        if count > MOST_VALUES_AT_ONCE or self.values > MOST_VALUES:
            raise ValueError(
                f"'{name}' makes {count:,} values for each example. The limits are "
                f"{MOST_VALUES_AT_ONCE:,} for a layer and {MOST_VALUES:,} for a model."
            )


def _one_example(shape: Shape) -> Shape:
    return tuple(size or (max(FREE_SIZES) if axis else 1) for axis, size in enumerate(shape))


def _largest_array(layer: layers.Layer, args: Any, options: Any) -> int:
    """Return the most values that the layer makes for one example, as far as it can be recorded."""
    form, tensors = trees.split((args, options), is_tensor)
    shapes = [_one_example(tensor.shape) for tensor in tensors]
    sizes = [sum(map(math.prod, shapes))]

    def note(node: Node) -> None:
        source = node.args[0] if node.op == "view" else node
        if source.op != "stopped" and (
            source.op != "input" or source.detail is not None
        ):  # a weight
            repeats = node.op == "view" and source.op != "constant"  # a filled array takes memory
            used = axes_used(node.detail) if repeats else range(len(node.shape))
            sizes.append(math.prod(node.shape[axis] for axis in used))
        if sizes[-1] > MOST_VALUES_AT_ONCE:  # before the layer makes an ordinary array that large
            raise OverflowError

    def forward(batch: list[Array]) -> list[Array]:
        with Tape(for_backward=False):
            given, named = trees.filled(form, batch)
            seen(layer).forward(*given, **named | {"training": True})
        return []

    dtypes = [np.dtype(t.dtype if defines_call(layer) else layer.dtype) for t in tensors]
    token = OBSERVER.set(note)
    with suppress(CompileError):
        record(forward, list(zip(shapes, dtypes, strict=True)))
    OBSERVER.reset(token)
    return max(sizes)
