"""The forward and the backward pass over a whole model."""

import functools
import math
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from layerkit.core.parameter import Array, Parameter
from layerkit.core.sandbox import seen
from layerkit.graph.topology import Topology
from layerkit.layers import Layer, Reshape
from layerkit.layers.base.symbolic import Shape, Tensor
from layerkit.layers.base.tape import Call, Tape, current_tape

Gradients = dict[int, list[Array]]  # for some values, what each use of them contributes


@dataclass(frozen=True, eq=False)
class Operation:
    """One application of a layer, which reads numbered values and makes one more."""

    layer: Layer
    sources: tuple[int, ...]
    result: int
    shape: Shape
    takes_list: bool
    training: bool | None
    takes_indices: bool
    reshapes: bool


class Pass(NamedTuple):
    """Every value of a forward pass, and the call that each operation made."""

    values: list[Any]
    calls: list[Call]


class Graph:
    """A model as a flat list of operations, with nested models opened up."""

    def __init__(self, topology: Topology, dtype: str) -> None:
        self.dtype = np.dtype(dtype)
        self.input_count = len(topology.inputs.tensors)
        self.operations: list[Operation] = []
        self.outputs = self._open(topology, list(range(self.input_count)), None)
        self.size = self.input_count + len(self.operations)
        self.layers = list(dict.fromkeys(operation.layer for operation in self.operations))
        self.producers = {operation.result: operation for operation in self.operations}

    def _open(self, topology: Topology, inputs: list[int], training: bool | None) -> list[int]:
        number: dict[Tensor, int] = dict(zip(topology.inputs.tensors, inputs, strict=True))
        for each in topology.applications:
            layer, sources = each.layer, [number[tensor] for tensor in each.inputs]
            mode = training if each.training is None else each.training
            if isinstance(inner := getattr(layer, "topology", None), Topology):
                results = self._open(inner, sources, mode)
            else:
                results = [self.input_count + len(self.operations)]
                place = tuple(sources), results[0], each.outputs[0].shape, each.takes_list
                traits = layer.index_limit is not None, type(layer).forward is Reshape.forward
                self.operations.append(Operation(layer, *place, mode, *traits))
            number.update(zip(each.outputs, results, strict=True))
        return [number[tensor] for tensor in topology.outputs.tensors]

    def predict(self, inputs: Sequence[Array], training: bool = False) -> list[Array]:
        """Return the outputs of a pass that no backward pass follows."""
        with Tape(for_backward=False):
            values = self.forward(inputs, training).values
        return [values[output] for output in self.outputs]

    def forward(
        self, inputs: Sequence[Array], training: bool, only: Sequence[Operation] | None = None
    ) -> Pass:
        """Run all operations, or only some. Call this and `backward` inside one `Tape`."""
        tape, calls = current_tape(), []
        values: list[Any] = [*inputs, *[None] * len(self.operations)]
        for operation in self.operations if only is None else only:
            layer, x = seen(operation.layer), map(values.__getitem__, operation.sources)
            x = x if operation.takes_indices else map(self.cast, x)
            given = list(x) if operation.takes_list else next(x)
            mode = training if operation.training is None else operation.training
            y, call = tape.forward(layer, layer.forward, (given,), {"training": mode})
            values[operation.result] = y
            calls.append(call)
            if operation.reshapes:
                tape.logits.note_reshape(given, y)
            if not tape.for_backward and tape.running is None:
                tape.release()
        for output in self.outputs if only is None else ():
            values[output] = self.cast(values[output])
        return Pass(values, calls)

    def backward(self, done: Pass, gradients: Gradients, wanted: set[int]) -> None:
        """Carry gradients back to the wanted values. Those of the inputs stay in `gradients`."""
        tape, values = current_tape(), done.values
        for operation, call in zip(self.operations[::-1], done.calls[::-1], strict=True):
            uses = gradients.pop(operation.result, [])
            if len(uses) > 1:  # a cross-entropy's gradient must stay the very array that it was
                plain = [dy for dy in uses if not tape.logits.behind(dy)]
                uses = [dy for dy in uses if tape.logits.behind(dy)]
                uses += [functools.reduce(operator.add, plain)] if plain else []
            needs_dx = not wanted.isdisjoint(operation.sources)
            for dy in uses if operation.result in wanted else ():
                dx = tape.backward(call, call.layer.backward, (dy,), needs_dx)
                parts = dx if operation.takes_list and isinstance(dx, list | tuple) else [dx]
                for source, part in zip_longest(operation.sources, parts) if needs_dx else ():
                    if source is None or getattr(part, "shape", None) != values[source].shape:
                        raise _misshapen(operation, values, parts)
                    if operation.reshapes:
                        tape.logits.note_reshape(dy, part)
                    gradients.setdefault(source, []).append(self.cast(part))

    def input_gradients(self, done: Pass, gradients: Gradients) -> list[Array]:
        """Run `backward` all the way, and return the gradient for each input."""
        self.backward(done, gradients, set(range(self.size)))
        return [
            sum(gradients.get(index, ()), np.zeros_like(self.cast(done.values[index])))
            for index in range(self.input_count)
        ]

    def at_outputs(self, dy: Sequence[Array]) -> Gradients:
        """Return one gradient for each output in the form that `backward` takes."""
        gradients: Gradients = {}
        for output, gradient in zip(self.outputs, dy, strict=True):
            gradients.setdefault(output, []).append(gradient)
        return gradients

    def cast(self, array: Array) -> Array:
        """Return the array in the model's dtype."""
        return array if array.dtype == self.dtype else array.astype(self.dtype)

    def affected_by(self, weights: Collection[Parameter]) -> set[int]:
        """Return the values that depend on any of these weights."""
        affected: set[int] = set()
        chosen = set(weights)
        for operation in self.operations:
            if not affected.isdisjoint(operation.sources) or chosen & set(operation.layer.weights):
                affected.add(operation.result)
        return affected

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
            _count(each.shape[1:])
            + (not each.takes_indices) * each.layer.count_params() * _count(each.shape[1:-1])
            for each in self.operations
        )


def _misshapen(operation: Operation, values: list[Any], parts: Sequence[Any]) -> ValueError:
    return ValueError(
        f"{type(operation.layer).__name__}.backward (in '{operation.layer.name}') must return a "
        f"gradient shaped like each input, {[values[each].shape for each in operation.sources]}, "
        f"but returned {[getattr(part, 'shape', part) for part in parts]}."
    )


def _count(shape: Shape) -> int:
    return math.prod(size or 32 for size in shape)  # a guess for axes of any length
