"""A layer, a loss and a model with its loss, each seen as a function from arrays to one vector."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from layerkit.core import checks, random, trees
from layerkit.core.members import members
from layerkit.core.parameter import Array
from layerkit.data.any_examples import arrays_in
from layerkit.layers import Layer
from layerkit.layers.base.calling import NO_GRADIENT, in_order_of, parameters_of
from layerkit.layers.base.symbolic import is_several
from layerkit.layers.base.tape import Tape, is_array
from layerkit.layers.base.wrapping import defines_call
from layerkit.losses import Loss
from layerkit.models import Model


class GradientError(AssertionError):
    """A backward pass is wrong, or could not be checked."""


@dataclass(frozen=True)
class Variable:
    """An input or a weight. The subject reads `array`, so writing to it moves the outputs."""

    name: str
    array: Array


class Subject:
    """What is checked. It changes its layer, which must therefore be a copy.

    Attributes:
        inputs: The arrays of x. Those in `moving` are differentiated, and the others are indices.
        variables: The moving inputs, and then the trainable weights.
    """

    input_name = "x"

    def __init__(self, layer: Layer, inputs: list[Array], training: bool) -> None:
        self.layer, self.training = layer, training
        self.title = f"{type(layer).__name__} '{layer.name}'"
        looks_up = any(member.index_limit for member in layer.family())
        are_indices = [
            (looks_up and np.all(x % 1 == 0))
            or x.dtype.kind in ("biu" if defines_call(layer) else "b")
            for x in inputs
        ]
        self.moving = [i for i, are in enumerate(are_indices) if not are]
        self.inputs = [
            np.array(x, layer.dtype if i in self.moving else None) for i, x in enumerate(inputs)
        ]
        self.run_forward()  # builds whatever waits for its first call
        self.restore = _hold_state(layer)
        self.weights = [w for w in layer.trainable_weights if w.dtype.kind == "f"]
        owners = {w: member for member in layer.family() for w in member.own_weights()}
        self.variables = [
            Variable(self.input_name + f"[{i}]" * (len(inputs) > 1), self.inputs[i])
            for i in self.moving
        ] + [
            Variable(f"{owners[w].name}." * (owners[w] is not layer) + w.name, w.value)
            for w in self.weights
        ]

    def run_forward(self) -> list[Any]:
        """Return the outputs."""
        raise NotImplementedError

    def run_backward(self, dy: list[Array]) -> list[Any]:
        """Add to the weights' gradients, and return one for each input."""
        raise NotImplementedError

    def fresh_inputs(self) -> list[Array]:
        """Return copies, which a layer is free to overwrite."""
        return [x.copy() for x in self.inputs]

    def outputs(self) -> Array:
        """Return all outputs as one vector, with the same masks and statistics at each call."""
        self.restore()
        parts = self.run_forward()
        for part in parts:
            self._require("The output of forward", part, np.shape(part))
        self._shapes = [part.shape for part in parts]
        return np.concatenate([part.ravel() for part in parts])

    def gradients(self, dy: Array, start: list[Array] | None = None) -> list[Array]:
        """Return the gradient of dy · outputs for each variable. `start` presets each `grad`."""
        self.outputs()
        for index, weight in enumerate(self.weights):
            weight.grad = np.zeros_like(weight.value) if start is None else start[index].copy()
        cuts = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes])[:-1]
        parts = zip(np.split(dy.copy(), cuts), self._shapes, strict=True)
        before = [weight.numpy() for weight in self.weights]
        dx = self.run_backward([part.reshape(shape) for part, shape in parts])
        for weight, value in zip(self.weights, before, strict=True):
            if not np.array_equal(weight.value, value, equal_nan=True):
                raise GradientError(
                    f"{self.title}: backward changes the value of {weight.name}. Add to its "
                    "`grad`, and leave the step to the optimizer."
                )
        if self.moving and len(dx) != len(self.inputs):
            raise GradientError(
                f"{self.title}: backward must return a gradient for each of its "
                f"{len(self.inputs)} inputs, but returned {len(dx)}."
            )
        found = [dx[i] for i in self.moving] + [weight.grad for weight in self.weights]
        for variable, gradient in zip(self.variables, found, strict=True):
            self._require(f"The gradient for {variable.name}", gradient, variable.array.shape)
        return [np.array(gradient) for gradient in found]

    def _require(self, what: str, array: Any, shape: tuple[int, ...]) -> None:
        if not isinstance(array, np.ndarray | np.generic):
            fault = f"is {type(array).__name__}, not an array"
        elif array.shape != shape:
            fault = f"has shape {array.shape}, not {shape}"
            fault += ". It looks transposed" * (array.shape == shape[::-1])
        elif array.dtype != self.layer.dtype:
            fault = f"is {array.dtype}, but the layer computes in {self.layer.dtype}"
        else:
            return
        raise GradientError(f"{self.title}: {what[0].lower()}{what[1:]} {fault}.")


class LayerSubject(Subject):
    """A layer, or a model up to its outputs."""

    form: Any

    def __init__(self, layer: Layer, x: Any, training: bool) -> None:
        if isinstance(layer, Model):
            inputs = layer._read(x, None)
            packed = layer.require_topology().inputs.pack([trees.HOLE] * len(inputs))
            self.form = ((packed,), {}) if layer._is_graph else layer._graph.operations[0].form
        else:
            by_call, names = defines_call(layer), parameters_of(layer.forward).positional
            names = parameters_of(layer.call).positional if by_call else names
            # A tuple is several arguments, for a layer that takes them.
            is_spread = isinstance(x, tuple) and is_several(x) and "training" not in names[1:2]
            given = arrays_in(list(x) if isinstance(x, tuple) and is_several(x) else x, "x")
            args = tuple(given) if is_spread and names[1:] else (given,)
            self.form, inputs = trees.split((args, {}), is_array)
            for array in inputs:
                checks.check_finite(array, "x", "float64")
            if layer.index_limit:
                checks.check_indices(inputs[0], "x", layer.index_limit, "indices")
            layer._build_for(args, {})
        super().__init__(layer, inputs, training)

    def run_forward(self) -> list[Any]:
        args, options = trees.filled(self.form, self.fresh_inputs())
        y = self.layer.forward(*args, **options | {"training": self.training})
        self.result_form, outputs = trees.split(y, lambda leaf: leaf is not None or y is None)
        return outputs

    def run_backward(self, dy: list[Array]) -> list[Any]:
        layer = self.layer
        dx = in_order_of(
            self.form, layer.forward, layer.backward(trees.filled(self.result_form, dy))
        )
        return [np.zeros_like(self.inputs[n]) if d is NO_GRADIENT else d for n, d in enumerate(dx)]


class LossSubject(Subject):
    """A loss, as a function of the predictions."""

    input_name = "y_pred"

    def __init__(self, loss: Loss, y_pred: Any, y_true: Any) -> None:
        y_pred = _numbers(y_pred, "x")
        y_true = loss.align(_numbers(y_true, "y"), y_pred.shape, "y")
        loss.check_targets(y_true, y_pred.shape, "y")
        loss.ensure_built((None, *y_pred.shape[1:]))
        self.loss, self.y_true = loss, loss.cast(y_true, loss.dtype)
        super().__init__(loss, [y_pred], training=True)

    def run_forward(self) -> list[Any]:
        losses = self.loss.forward(self.y_true.copy(), *self.fresh_inputs())
        if np.shape(losses)[:1] != self.y_true.shape[:1] and not self.loss.takes_any_targets():
            raise GradientError(
                f"{self.title}: forward must return one loss for each example. Average over the "
                "last axis only."
            )
        return [losses]

    def run_backward(self, dy: list[Array]) -> list[Any]:
        return [self.loss.backward(dy[0])]


class ObjectiveSubject(Subject):
    """A model as `fit` sees it. The outputs are each example's losses, and then the penalty."""

    def __init__(self, model: Model, x: Any, y: Any, training: bool) -> None:
        self.objective, arrays = model._plain_objective(x), model._read(x, y)
        count = self.objective.graph.input_count
        self.targets = arrays[count:]
        super().__init__(model, arrays[:count], training)

    def run_forward(self) -> list[Any]:
        graph, penalties = self.objective.graph, self.objective.selection.penalties
        with Tape(for_backward=False) as tape:
            values = graph.forward(self.fresh_inputs(), self.training).values
            scores = [
                head.score(head.loss.cast(y, graph.dtype), values[head.value])[0] * head.factor
                for head, y in zip(self.objective.heads, self.targets, strict=True)
            ]
        extras = [penalty(w.value) for w, penalty in penalties] + [e.value for e in tape.added]
        return [*scores, np.array(sum(extras), graph.dtype)]

    def run_backward(self, dy: list[Array]) -> list[Any]:
        def start() -> Any:
            self.restore()
            batch = [*self.fresh_inputs(), *self.targets, *dy[:-1]]  # dy enters as sample weights
            return self.objective.forward(batch, self.training, 1)[1:]

        # Training skips the gradients for inputs, so those take a pass of their own.
        with Tape():
            done, gradients = start()
            trained = [g.copy() for g in self.objective.backward(done, gradients, float(dy[-1]))]
        with Tape():
            done, gradients = start()
            self.objective.weigh_added_losses(float(dy[-1]))
            dx = self.objective.graph.input_gradients(done, gradients)
        for weight, gradient in zip(self.objective.selection.trainable, trained, strict=True):
            weight.grad = gradient
        return dx


def subject_for(layer: Layer, x: Any, y: Any, training: bool) -> Subject:
    """Return the subject that suits a layer, a loss or a model."""
    if isinstance(layer, Loss):
        if y is None:
            raise ValueError("A loss needs targets: check_gradients(loss, y_pred, y_true).")
        return LossSubject(layer, x, y)
    if y is None:
        return LayerSubject(layer, x, training)
    if not isinstance(layer, Model):
        raise ValueError(f"'{layer.name}' is neither a loss nor a model, so leave out y.")
    return ObjectiveSubject(layer, x, y, training)


def _numbers(data: Any, what: str) -> Array:
    array = checks.as_numbers(data, what)
    checks.check_finite(array, what, "float64")
    return array


def _hold_state(layer: Layer) -> Callable[[], None]:
    """Return a function that undoes what `forward` does to statistics and random generators."""
    family, trainable = layer.family(), set(layer.trainable_weights)
    attributes = [(vars(member), vars(member).copy()) for member in family]
    values = [
        (v, v.numpy()) for v in (*layer.variables, random.shared_stream()) if v not in trainable
    ]
    generators = [g for member in family for g in members(member, np.random.Generator)]
    bits = [g.bit_generator for g in (*generators, random.generator())]
    bits.append(np.random.get_bit_generator())  # type: ignore[attr-defined]
    states = [(source, source.state) for source in bits]

    def restore() -> None:
        for now, before in attributes:
            now.update(before)
        for variable, value in values:
            variable.assign(value)
        for source, state in states:
            source.state = state

    return restore
