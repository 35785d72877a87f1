"""The forward and the backward pass over a whole model."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from layerkit.layers import Flatten, Identity, Layer, Reshape, caching
from layerkit.layers.layer import Promise
from layerkit.layers.symbolic import Shape, Tensor
from layerkit.models.topology import Topology
from layerkit.parameter import Array, Parameter

_IDENTITY = Identity(name="linear")

Tape = list[tuple["Operation", Layer, caching.Cache]]


@dataclass(frozen=True, eq=False)
class Operation:
    """One application of a layer, which reads numbered values and makes one more."""

    layer: Layer
    sources: tuple[int, ...]
    result: int
    shape: Shape
    takes_list: bool = False
    training: bool | None = None

    def runs(self) -> Layer:
        """Return the object whose passes this operation calls."""
        return self.layer


class BeforeActivation(Operation):
    """A layer up to its activation."""

    def runs(self) -> Layer:
        bare: Any = object.__new__(type(self.layer))
        vars(bare).update(vars(self.layer), _activation=_IDENTITY)
        return bare  # type: ignore[no-any-return]


class OnlyActivation(Operation):
    """A layer's activation."""

    def runs(self) -> Layer:
        return self.layer.activation  # type: ignore[attr-defined, no-any-return]


class Graph:
    """A model as a flat list of operations, with nested models opened up.

    Args:
        expose_logits: Make each output's activation an operation of its own, so that a loss can
            take the value before it.
    """

    def __init__(self, topology: Topology, dtype: str, expose_logits: bool = False) -> None:
        self.dtype = np.dtype(dtype)
        self.input_count = self.size = len(topology.inputs.tensors)
        self.operations: list[Operation] = []
        self._sublayers: dict[Operation, list[Layer]] = {}
        self.outputs = self._open(topology, list(range(self.input_count)), None)
        self.layers = list(dict.fromkeys(operation.layer for operation in self.operations))
        self.producers = {operation.result: operation for operation in self.operations}
        if expose_logits:
            self.operations = [part for whole in self.operations for part in self._split(whole)]
            self.producers = {operation.result: operation for operation in self.operations}

    def origin(self, value: int) -> Operation | None:
        """Return the operation that computed a value's numbers, before any change of shape."""
        operation = self.producers.get(value)
        while operation and type(operation.layer) in (Reshape, Flatten, Identity):
            operation = self.producers.get(operation.sources[0])
        return operation

    def note_sublayers(self) -> None:
        """Spare each step the search for sublayers. Call this again after users' code has run."""
        self._sublayers = {each: each.runs().family()[1:] for each in self.operations}

    def _open(self, topology: Topology, inputs: list[int], training: bool | None) -> list[int]:
        number: dict[Tensor, int] = dict(zip(topology.inputs.tensors, inputs, strict=True))
        for node in topology.nodes:
            sources = [number[tensor] for tensor in node.inputs]
            mode = training if node.training is None else node.training
            if isinstance(inner := getattr(node.layer, "topology", None), Topology):
                results = self._open(inner, sources, mode)
            else:
                results = [self._new_value()]
                shape = node.outputs[0].shape
                self.operations.append(
                    Operation(node.layer, tuple(sources), results[0], shape, node.takes_list, mode)
                )
            number.update(zip(node.outputs, results, strict=True))
        return [number[tensor] for tensor in topology.outputs.tensors]

    def _new_value(self) -> int:
        self.size += 1
        return self.size - 1

    def _split(self, whole: Operation) -> list[Operation]:
        is_last = any(whole is self.origin(output) for output in self.outputs)
        if not is_last or Promise.ENDS_IN_ACTIVATION not in whole.layer.promises:
            return [whole]
        logits = self._new_value()
        return [
            BeforeActivation(**vars(replace(whole, result=logits))),
            OnlyActivation(**vars(replace(whole, sources=(logits,), takes_list=False))),
        ]

    def forward(
        self,
        inputs: Sequence[Array],
        training: bool,
        tape: Tape | None = None,
        operations: Sequence[Operation] | None = None,
    ) -> list[Any]:
        """Return every value. What `backward` needs goes on the tape, if there is one."""
        values: list[Any] = [*inputs, *[None] * (self.size - self.input_count)]
        for operation in self.operations if operations is None else operations:
            layer = operation.runs()
            x = map(values.__getitem__, operation.sources)
            x = map(self.cast, x) if layer.index_limit is None else x
            mode = training if operation.training is None else operation.training
            inner = self._sublayers.get(operation)
            family = layer.family() if inner is None else [layer, *inner]
            y, cache = caching.record(
                family, layer.forward, list(x) if operation.takes_list else next(x), training=mode
            )
            values[operation.result] = y
            if tape is not None:
                tape.append((operation, layer, cache))
        for output in self.outputs if operations is None else ():
            values[output] = self.cast(values[output])
        return values

    def backward(
        self, tape: Tape, values: list[Any], gradients: dict[int, Array], wanted: frozenset[int]
    ) -> None:
        """Carry gradients back through the tape, adding them up where a value was used twice.

        Args:
            gradients: For some values. Afterwards it holds those of the wanted inputs.
            wanted: The values whose gradients matter.
        """
        for operation, layer, cache in reversed(tape):
            dy = gradients.pop(operation.result, None)
            if dy is None or operation.result not in wanted:
                continue
            needs_dx = not wanted.isdisjoint(operation.sources)
            if not needs_dx and Promise.READS_NEEDS_DX in layer.promises:
                cache = [*cache, (vars(layer), {"needs_dx": False})]
            dx = caching.replay(cache, layer.backward, dy)
            if not needs_dx:
                continue
            parts = dx if operation.takes_list and isinstance(dx, list | tuple) else [dx]
            for source, part in zip_longest(operation.sources, parts):
                if source is None or getattr(part, "shape", None) != values[source].shape:
                    expected = [values[source].shape for source in operation.sources]
                    raise ValueError(
                        f"{type(layer).__name__}.backward (in '{operation.layer.name}') must "
                        f"return a gradient shaped like each input, {expected}, but returned "
                        f"{[getattr(part, 'shape', part) for part in parts]}."
                    )
                add_gradient(gradients, source, self.cast(part))

    def input_gradients(
        self, tape: Tape, values: list[Any], gradients: dict[int, Array]
    ) -> list[Array]:
        """Run `backward` all the way, and return the gradient for each input."""
        self.backward(tape, values, gradients, frozenset(range(self.size)))
        return [
            gradients[index] if index in gradients else np.zeros_like(self.cast(values[index]))
            for index in range(self.input_count)
        ]

    def cast(self, array: Array) -> Array:
        """Return the array in the model's dtype."""
        return array if array.dtype == self.dtype else array.astype(self.dtype)

    def affected_by(self, weights: Collection[Parameter]) -> frozenset[int]:
        """Return the values that depend on any of these weights."""
        affected: set[int] = set()
        chosen = set(weights)
        for operation in self.operations:
            if not affected.isdisjoint(operation.sources) or chosen & set(operation.layer.weights):
                affected.add(operation.result)
        return frozenset(affected)

    def leading_to(self, value: int) -> list[Operation]:
        """Return the operations that a value depends on, in order."""
        needed = {value}
        for operation in reversed(self.operations):
            if operation.result in needed:
                needed.update(operation.sources)
        return [operation for operation in self.operations if operation.result in needed]

    def widest(self) -> int:
        """Return the most numbers that any layer makes for one example."""
        return max((_count(operation.shape[1:]) for operation in self.operations), default=1)

    def work_per_row(self) -> int:
        """Estimate the multiplications of one example's forward pass."""
        return sum(
            _count(operation.shape[1:])
            + (operation.layer.index_limit is None and not isinstance(operation, OnlyActivation))
            * operation.layer.count_params()
            * _count(operation.shape[1:-1])
            for operation in self.operations
        )


def add_gradient(gradients: dict[int, Array], value: int, gradient: Array) -> None:
    """Add one more contribution to a value's gradient."""
    gradients[value] = gradients[value] + gradient if value in gradients else gradient


def _count(shape: Shape) -> int:
    return math.prod(size or 32 for size in shape)  # a guess for axes of any length
