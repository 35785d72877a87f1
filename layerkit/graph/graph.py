"""The forward and the backward pass over a whole model."""

import functools
import math
import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from layerkit.core import trees
from layerkit.core.parameter import Array, Parameter
from layerkit.core.sandbox import seen
from layerkit.graph.topology import Topology
from layerkit.layers.base import mask_table
from layerkit.layers.base.calling import NO_GRADIENT, in_order_of
from layerkit.layers.base.own_backward import misshapen
from layerkit.layers.base.symbolic import Application, Shape, Tensor
from layerkit.layers.base.tape import AddedLoss, Call, Tape, current_tape, is_array
from layerkit.layers.base.wrapping import defines_call, own_backward

Gradients = dict[int, list[Array]]  # for some values, what each use of them contributes


class Operation:
    """One application of a layer, which reads numbered values and makes the next ones.

    Attributes:
        result, shape: Those of its first result.
        cell_calls: About how often it runs a recurrent cell.
        places: Which of the gradients that `backward` returns are those for the sources.
    """

    def __init__(self, each: Application, sources: list[int], first: int, training: bool | None):
        self.layer, self.form, self.training = each.layer, each.form, training
        self.sources, self.results = tuple(sources), range(first, first + len(each.outputs))
        self.result, self.shape = first, each.outputs[0].shape
        self.is_derived = own_backward(self.layer) is None
        cells = sum(hasattr(member, "state_size") for member in self.layer.family())
        self.cell_calls = cells and cells * _count(each.inputs[0].shape[1:2])
        self.takes_indices = self.layer.index_limit is not None
        self.takes_one = self.form[0][0] is trees.HOLE and not (self.form[0][1:] or self.form[1])
        self.keeps_integers = [
            defines_call(self.layer) and "float" not in tensor.dtype for tensor in each.inputs
        ]
        given = [x is trees.HOLE for x in trees.leaves(self.form) if x is trees.HOLE or is_array(x)]
        self.places = [place for place, is_source in enumerate(given) if is_source]
        self.array_count = len(given)


class Pass(NamedTuple):
    """Every value of a forward pass. For each operation: its call, what it returned and added."""

    values: list[Any]
    calls: list[tuple[Call, Any, list[AddedLoss]]]


class Graph:
    """A model as a flat list of operations, with nested models opened up."""

    def __init__(self, topology: Topology, dtype: str) -> None:
        self.dtype = np.dtype(dtype)
        self.input_count = len(topology.inputs.tensors)
        self.operations: list[Operation] = []
        self.size = self.input_count
        self.outputs = self._open(topology, list(range(self.input_count)), None)
        self.float_outputs = [
            output
            for output, tensor in zip(self.outputs, topology.outputs.tensors, strict=True)
            if "float" in tensor.dtype or output < self.input_count
        ]
        self.layers = list(dict.fromkeys(operation.layer for operation in self.operations))
        self.producers = {value: each for each in self.operations for value in each.results}
        self.is_derived = any(operation.is_derived for operation in self.operations)

    def _open(self, topology: Topology, inputs: list[int], training: bool | None) -> list[int]:
        number: dict[Tensor, int] = dict(zip(topology.inputs.tensors, inputs, strict=True))
        for each in topology.applications:
            layer, sources = each.layer, [number[tensor] for tensor in each.inputs]
            mode = training if each.training is None else each.training
            if isinstance(inner := getattr(layer, "topology", None), Topology):
                results = self._open(inner, sources, mode)
            else:
                self.operations.append(Operation(each, sources, self.size, mode))
                results = list(self.operations[-1].results)
                self.size += len(results)
            number.update(zip(each.outputs, results, strict=True))
        return [number[tensor] for tensor in topology.outputs.tensors]

    def predict(
        self, inputs: Sequence[Array], training: bool = False, tape: Tape | None = None
    ) -> list[Array]:
        """Return the outputs of a pass that no backward pass follows."""
        with tape or Tape(for_backward=False):
            values = self.forward(inputs, training).values
        return [values[output] for output in self.outputs]

    def forward(
        self, inputs: Sequence[Array], training: bool, only: Sequence[Operation] | None = None
    ) -> Pass:
        """Run all operations, or only some. Call this and `backward` inside one `Tape`."""
        tape, calls = current_tape(), []
        values: list[Any] = [*inputs, *[None] * (self.size - len(inputs))]
        for operation in self.operations if only is None else only:
            layer, x = seen(operation.layer), [values[source] for source in operation.sources]
            if not operation.takes_indices:
                x = list(map(self.cast, x, operation.keeps_integers))
            args, options = (x, {}) if operation.takes_one else trees.filled(operation.form, x)
            mode = training if operation.training is None else operation.training
            added = len(tape.added)
            y, call = tape.forward(layer, layer.forward, args, {**options, "training": mode})
            if len(operation.results) == 1 and hasattr(y, "shape"):
                values[operation.result], y = y, trees.HOLE
            else:
                y, values[operation.result : operation.results.stop] = trees.split(y, is_array)
            calls.append((call, y, tape.added[added:]))
            if not tape.for_backward and tape.running is None:
                tape.release()
        for output in self.float_outputs if only is None else ():
            values[output] = self.cast(values[output])
        return Pass(values, calls)

    def backward(self, done: Pass, gradients: Gradients, wanted: set[int]) -> None:
        """Carry gradients back to the wanted values. Those of the inputs stay in `gradients`."""
        tape, values = current_tape(), done.values
        for operation, (call, form, added) in zip(
            self.operations[::-1], done.calls[::-1], strict=True
        ):
            if operation.result not in wanted:
                continue
            uses = [_joined(gradients.pop(value, []), tape) for value in operation.results]
            needs_dx = not wanted.isdisjoint(operation.sources)
            for turn in range(max(*map(len, uses), any(e.gradient is not None for e in added))):
                dy = [
                    each[turn] if turn < len(each) else np.zeros_like(values[value], self.dtype)
                    for each, value in zip(uses, operation.results, strict=True)
                ]
                packed = dy[0] if form is trees.HOLE else trees.filled(form, dy)
                dx = tape.backward(call, call.layer.backward, (packed,), needs_dx)
                if needs_dx:
                    parts = in_order_of(operation.form, operation.layer.forward, dx)
                    self._pass_on(operation, parts, values, gradients)

    def _pass_on(self, operation: Operation, dx: Any, values: Any, gradients: Gradients) -> None:
        for source, place in zip(operation.sources, operation.places, strict=True):
            if dx[place:] and dx[place] is NO_GRADIENT:
                continue
            if (
                len(dx) != operation.array_count
                or getattr(dx[place], "shape", None) != values[source].shape
            ):
                raise misshapen(operation.layer, [values[each] for each in operation.sources], dx)
            gradients.setdefault(source, []).append(self.cast(dx[place]))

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

    def cast(self, array: Array, keeps_integers: bool = False) -> Array:
        """Return the array in the model's dtype."""
        if array.dtype == self.dtype or (keeps_integers and array.dtype.kind != "f"):
            return array
        return mask_table.hand_over(array, array.astype(self.dtype))  # type: ignore[no-any-return]

    def affected_by(self, weights: Collection[Parameter]) -> set[int]:
        """Return the values that depend on any of these weights."""
        affected: set[int] = set()
        chosen = set(weights)
        for operation in self.operations:
            if not affected.isdisjoint(operation.sources) or chosen & set(operation.layer.weights):
                affected.update(operation.results)
        return affected

    def leading_to(self, value: int) -> list[Operation]:
        """Return the operations that a value depends on, in order."""
        needed = {value}
        for operation in reversed(self.operations):
            if not needed.isdisjoint(operation.results):
                needed.update(operation.sources)
        return [
            operation for operation in self.operations if not needed.isdisjoint(operation.results)
        ]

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


def _joined(uses: list[Array], tape: Tape) -> list[Array]:
    """Add up gradients. A cross-entropy's must stay the very array that it was."""
    if len(uses) < 2:
        return uses
    plain = [dy for dy in uses if not tape.logits.behind(dy)]
    noted = [dy for dy in uses if tape.logits.behind(dy)]
    return noted + ([functools.reduce(operator.add, plain)] if plain else [])


def _count(shape: Shape) -> int:
    return math.prod(size or 32 for size in shape)  # a guess for axes of any length
