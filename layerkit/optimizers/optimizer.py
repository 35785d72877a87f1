"""What all optimizers share: the learning rate, the step count, slots, clipping and decay."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from layerkit.core.config import Config, Configurable, serialize
from layerkit.core.errors import number
from layerkit.core.members import members
from layerkit.core.parameter import Array, Parameter
from layerkit.core.sandbox import is_recording, trusted
from layerkit.layers.base.tape import plainly
from layerkit.optimizers.schedules import LearningRateSchedule

_FLUSH_PERIOD = 32


class Optimizer(Configurable):
    """A subclass defines `update_step`, and `slots` if it remembers something for each weight.

    Args:
        learning_rate: A number or a schedule.
        weight_decay: Each step first shrinks the weights by this times the learning rate.
        clipnorm: The largest norm of each weight's gradient.
        clipvalue: The largest size of each element of a gradient.
        global_clipnorm: The largest norm of all gradients together.
        name: By default, the class's.
    """

    def __init__(
        self,
        learning_rate: float | LearningRateSchedule = 0.001,
        *,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        name: str | None = None,
    ) -> None:
        if [clipnorm, clipvalue, global_clipnorm].count(None) < 2:
            raise ValueError("Set only one of `clipnorm`, `clipvalue` and `global_clipnorm`.")
        self.name = name or type(self).__name__.lower()
        self.weight_decay = _optional("weight_decay", weight_decay)
        self.clipnorm = _optional("clipnorm", clipnorm)
        self.clipvalue = _optional("clipvalue", clipvalue)
        self.global_clipnorm = _optional("global_clipnorm", global_clipnorm)
        self.step_count = Parameter(np.int64(0), "iterations", trainable=False)
        self._rate = Parameter(0.0, "learning_rate", trainable=False)
        self._slots: dict[Parameter, dict[str, Parameter]] = {}
        self.schedule: LearningRateSchedule | None = None
        self.learning_rate = learning_rate
        self.first_rate = float(self._rate.value)  # callbacks may change the rate later

    def slots(self) -> dict[str, float]:
        """Return the name and the initial value of each array that is kept for every weight."""
        return {}

    def update_step(self, gradient: Array, variable: Parameter, learning_rate: Array) -> None:
        """Change `variable.value`, and its slots, in place."""
        raise NotImplementedError(f"{type(self).__name__} must define update_step.")

    def step_size(self, learning_rate: Array) -> Any:
        """Return what `update_step` gets as its rate. This runs once a step, in float64."""
        return learning_rate

    def slot(self, variable: Parameter, name: str) -> Array:
        """Return one of a weight's slots, to be updated in place."""
        return self._slots[variable][name].value

    def slots_of(self, variable: Parameter) -> dict[str, Parameter]:
        """Return the slots that a weight has so far."""
        return self._slots.get(variable, {})

    def build(self, variables: Sequence[Parameter]) -> None:
        """Create the slots that these weights lack."""
        for name, initial in self.slots().items():
            for variable in variables:
                if name not in self.slots_of(variable):
                    values = np.broadcast_to(np.array(initial, variable.dtype), variable.shape)
                    slot = Parameter(values, f"{variable.name}_{name}", trainable=False)
                    self._slots.setdefault(variable, {})[name] = slot

    def reset_slots(self, keep: set[Parameter]) -> None:
        """Give every other slot its initial value."""
        for name, initial in self.slots().items():
            for slots in self._slots.values():
                if name in slots and slots[name] not in keep:
                    slots[name].value[...] = initial

    def serve(self, weights: Sequence[Parameter]) -> None:
        """Take on a model's weights, unless this optimizer's steps so far were for others."""
        if self._slots and self.step_count.value and self._slots.keys().isdisjoint(weights):
            raise ValueError(
                f"This {type(self).__name__} has taken {self.step_count.value} steps for another "
                "model, and would carry on its schedule and its averages. Make a new optimizer for "
                "each model."
            )
        for weight in weights:
            self._slots.setdefault(weight, {})

    def follow_dtypes(self) -> None:
        """Convert the slots of weights that have been converted to another dtype."""
        for variable, slots in self._slots.items():
            for name, slot in slots.items():
                slots[name] = Parameter(slot.value.astype(variable.dtype), slot.name, False)

    @property
    def variables(self) -> list[Parameter]:
        """All of the state: the step count, the learning rate, and the slots."""
        return members(self, Parameter)

    def own_variables(self) -> list[Parameter]:
        """Return the state that belongs to no weight: the step count, the rate, and any more."""
        slots = {slot for named in self._slots.values() for slot in named.values()}
        first = [self.step_count, self._rate]
        return [v for v in dict.fromkeys(first + self.variables) if v not in slots]

    @property
    def iterations(self) -> Any:
        """The number of steps taken: an int, or inside a compiled step an array."""
        return self.step_count.value.copy()[()] if is_recording() else int(self.step_count.value)

    @property
    def learning_rate(self) -> Any:
        """The rate of the next step. Assign a number or a schedule."""
        rate = self._current_rate()
        return rate[()] if is_recording() else float(rate)

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        if isinstance(rate, LearningRateSchedule):
            self.schedule = rate
        elif self.schedule is not None:
            raise TypeError(
                "This optimizer follows a schedule, so its learning rate cannot also be set. "
                "Create it with a number, or set optimizer.schedule = None first."
            )
        else:
            self._rate.assign(number("learning_rate", np.asarray(rate)[()]))

    def _current_rate(self) -> Any:
        if self.schedule is None:
            return self._rate.value
        return self.schedule(self.step_count.value.astype(np.float64)) + np.float64(0)

    def apply_gradients(self, pairs: Iterable[tuple[Array | None, Parameter]]) -> None:
        """Take one step, given each gradient with its weight. Those that are None are left out."""
        given = [(_fitting(g, variable), variable) for g, variable in pairs if g is not None]
        if not given:
            raise ValueError(
                "No weight has a gradient. Compute the loss from the weights inside the tape's "
                "`with` block, with operations that are not flat, as `round` and `argmax` are."
            )
        gradients, variables = map(list, zip(*given, strict=True))
        self.build(variables)
        plainly(self.step, gradients, variables)

    def apply(
        self, grads: Sequence[Array | None], trainable_variables: Sequence[Parameter]
    ) -> None:
        """The same as `apply_gradients`, for two lists."""
        self.apply_gradients(zip(grads, trainable_variables, strict=True))

    def step(self, gradients: Sequence[Array], variables: Sequence[Parameter]) -> None:
        """Take one step on weights whose slots have been built."""
        rate = self._current_rate()
        size = typed = self.step_size(rate)
        for gradient, variable in zip(self._clip(gradients), variables, strict=True):
            dtype = variable.value.dtype
            if self.weight_decay:
                variable.value -= variable.value * (rate * self.weight_decay).astype(dtype)
            typed = typed if typed.dtype == dtype else size.astype(dtype)
            self.update_step(gradient, variable, typed)
        self.step_count.value[()] += 1
        if not is_recording() and int(self.step_count.value) % _FLUSH_PERIOD == 0:
            self._flush_vanishing_slots()

    def _clip(self, gradients: Sequence[Array]) -> Sequence[Array]:
        if self.clipvalue:
            return [np.clip(g, -self.clipvalue, self.clipvalue) for g in gradients]
        if self.clipnorm:
            return [_within_norm([g], self.clipnorm)[0] for g in gradients]
        if self.global_clipnorm and gradients:
            return _within_norm(gradients, self.global_clipnorm)
        return gradients

    def _flush_vanishing_slots(self) -> None:
        # A dead unit's moments decay into subnormal numbers, on which processors are many times
        # slower. Machine code has the processor flush them, which NumPy cannot ask for.
        for slots in self._slots.values():
            for slot in slots.values():
                slot.value *= np.abs(slot.value) > np.finfo(slot.dtype).tiny * 1e8

    def get_config(self) -> Config:
        config = super().get_config()
        if "learning_rate" in config:
            config["learning_rate"] = serialize(self.schedule or self.learning_rate)
        return config


@trusted
def _fitting(gradient: Any, variable: Parameter) -> Any:
    gradient = gradient if isinstance(gradient, np.ndarray | np.generic) else np.asarray(gradient)
    if gradient.shape != variable.shape:
        raise ValueError(f"{variable} cannot take a gradient of shape {gradient.shape}.")
    return gradient


def _optional(name: str, value: float | None) -> float | None:
    return None if value is None else number(name, value)


def _within_norm(gradients: Sequence[Array], limit: float) -> list[Array]:
    # Huge gradients are measured in a larger unit, or their squares would overflow.
    largest = functools.reduce(np.maximum, [np.abs(gradient).max() for gradient in gradients])
    unit = np.maximum(largest * 2.0**-32, 1)
    scaled = [gradient * (1 / unit) for gradient in gradients]
    norm = np.sqrt(sum(np.square(gradient).sum() for gradient in scaled))
    factor = limit / np.maximum(norm, limit / unit)
    return [gradient * factor for gradient in scaled]
