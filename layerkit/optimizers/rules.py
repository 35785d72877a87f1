"""The update rules, with Keras's formulas and defaults."""

from typing import Any

import numpy as np

from layerkit.core.errors import number
from layerkit.core.parameter import Array, Parameter
from layerkit.optimizers.optimizer import Optimizer
from layerkit.optimizers.schedules import LearningRateSchedule

Rate = float | LearningRateSchedule


class SGD(Optimizer):
    """w -= rate g or, with momentum, v = momentum v - rate g and w += v.

    With `nesterov`, w += momentum v - rate g.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.momentum = number("momentum", momentum, below=1)
        self.nesterov = nesterov

    def slots(self) -> dict[str, float]:
        return {"momentum": 0.0} if self.momentum else {}

    def update_step(self, gradient: Array, variable: Parameter, learning_rate: Array) -> None:
        descent = gradient * learning_rate
        if not self.momentum:
            variable.value -= descent
            return
        velocity = self.slot(variable, "momentum")
        velocity *= self.momentum
        velocity -= descent
        variable.value += velocity * self.momentum - descent if self.nesterov else velocity


class Adam(Optimizer):
    """w -= rate m / (√v + epsilon), where m and v are moving averages of g and g².

    Args:
        beta_1, beta_2: The shares of m and of v that each step keeps.
        amsgrad: Use the largest v so far.
        lazy: Leave w, m and v alone wherever g is 0. A step then costs only the rows of an
            embedding that the batch has looked up.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        *,
        lazy: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta_1 = number("beta_1", beta_1, below=1)
        self.beta_2 = number("beta_2", beta_2, below=1)
        self.epsilon = number("epsilon", epsilon)
        self.amsgrad, self.lazy = amsgrad, lazy

    def slots(self) -> dict[str, float]:
        return {"momentum": 0.0, "velocity": 0.0} | ({"peak": 0.0} if self.amsgrad else {})

    def step_size(self, learning_rate: Array) -> Any:
        # Both averages start at zero, and this undoes the bias that gives them.
        t = self.step_count.value.astype(np.float64) + 1
        return learning_rate * np.sqrt(1 - self.beta_2**t) / (1 - self.beta_1**t)

    def update_step(self, gradient: Array, variable: Parameter, learning_rate: Array) -> None:
        m, v = self.slot(variable, "momentum"), self.slot(variable, "velocity")
        is_used = gradient != 0 if self.lazy else None
        m += _only(is_used, (gradient - m) * (1 - self.beta_1))
        v += _only(is_used, (gradient * gradient - v) * (1 - self.beta_2))
        if self.amsgrad:
            peak = self.slot(variable, "peak")
            v = np.maximum(peak, _only(is_used, v), out=peak)
        variable.value -= _only(is_used, m * learning_rate / (np.sqrt(v) + self.epsilon))


def _only(where: Array | None, change: Array) -> Array:
    return change if where is None else np.where(where, change, 0)


class AdamW(Adam):
    """w -= rate weight_decay w, and then `Adam`'s step: w -= rate m / (√v + epsilon)."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            learning_rate, beta_1, beta_2, epsilon, amsgrad, weight_decay=weight_decay, **options
        )


class RMSprop(Optimizer):
    """w -= rate g / √(v + epsilon), where v is a moving average of g².

    Args:
        rho: The share of v that each step keeps.
        momentum: The share of the last step that is added to this one.
        centered: Subtract the square of a moving average of g from v.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        centered: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho = number("rho", rho, below=1)
        self.momentum = number("momentum", momentum, below=1)
        self.epsilon = number("epsilon", epsilon)
        self.centered = centered

    def slots(self) -> dict[str, float]:
        used = {"velocity": True, "momentum": self.momentum, "average": self.centered}
        return {name: 0.0 for name in used if used[name]}

    def update_step(self, gradient: Array, variable: Parameter, learning_rate: Array) -> None:
        v = self.slot(variable, "velocity")
        v *= self.rho
        v += gradient * gradient * (1 - self.rho)
        if self.centered:
            average = self.slot(variable, "average")
            average *= self.rho
            average += gradient * (1 - self.rho)
            v = np.maximum(v - average * average, 0)  # rounding can make the difference negative
        descent = gradient * learning_rate / np.sqrt(v + self.epsilon)
        if self.momentum:
            velocity = self.slot(variable, "momentum")
            velocity *= self.momentum
            velocity += descent
            descent = velocity
        variable.value -= descent


class Adagrad(Optimizer):
    """w -= rate g / √(s + epsilon), where s is initial_accumulator_value plus every g² so far."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.initial_accumulator_value = number(
            "initial_accumulator_value", initial_accumulator_value
        )
        self.epsilon = number("epsilon", epsilon)

    def slots(self) -> dict[str, float]:
        return {"accumulator": self.initial_accumulator_value}

    def update_step(self, gradient: Array, variable: Parameter, learning_rate: Array) -> None:
        total = self.slot(variable, "accumulator")
        total += gradient * gradient
        variable.value -= gradient * learning_rate / np.sqrt(total + self.epsilon)
