"""Learning rates that are functions of the step count, in array operations."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layerkit.core.config import Configurable
from layerkit.core.errors import number


class LearningRateSchedule(Configurable):
    """Subclasses define `__call__(step)`. To be compiled, choose with `np.where`, not `if`."""

    def __call__(self, step: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(step).")


class ExponentialDecay(LearningRateSchedule):
    """initial_learning_rate decay_rate ^ (step / decay_steps), a whole power if `staircase`."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float,
        staircase: bool = False,
    ) -> None:
        self.initial_learning_rate = number("initial_learning_rate", initial_learning_rate)
        self.decay_steps = number("decay_steps", decay_steps, low=1)
        self.decay_rate = number("decay_rate", decay_rate)
        self.staircase = staircase

    def __call__(self, step: Any) -> Any:
        periods = step / self.decay_steps
        exponent = np.floor(periods) if self.staircase else periods
        return self.initial_learning_rate * np.power(self.decay_rate, exponent)


class CosineDecay(LearningRateSchedule):
    """Half a cosine of `decay_steps`, from initial_learning_rate down to `alpha` times it.

    With `warmup_target`, the rate first rises to that in `warmup_steps`, and then decays from
    there.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        alpha: float = 0.0,
        *,
        warmup_target: float | None = None,
        warmup_steps: float = 0,
    ) -> None:
        self.initial_learning_rate = number("initial_learning_rate", initial_learning_rate)
        self.decay_steps = number("decay_steps", decay_steps, low=1)
        self.alpha = number("alpha", alpha)
        self.warmup_target = (
            None if warmup_target is None else number("warmup_target", warmup_target)
        )
        self.warmup_steps = number("warmup_steps", warmup_steps)

    def __call__(self, step: Any) -> Any:
        start = self.initial_learning_rate
        peak, warmup = (
            (start, 0.0) if self.warmup_target is None else (self.warmup_target, self.warmup_steps)
        )
        progress = np.minimum((step - warmup) / self.decay_steps, 1.0)
        decayed = peak * (self.alpha + (1 - self.alpha) * 0.5 * (1 + np.cos(math.pi * progress)))
        if not warmup:
            return decayed
        return np.where(step < warmup, start + (peak - start) * (step / warmup), decayed)


class PiecewiseConstantDecay(LearningRateSchedule):
    """values[i] up to and including the step boundaries[i], and the last value from then on."""

    def __init__(self, boundaries: Sequence[float], values: Sequence[float]) -> None:
        if len(values) != len(boundaries) + 1 or list(boundaries) != sorted(boundaries):
            raise ValueError("`boundaries` must rise, and `values` must have one more element.")
        self.boundaries = list(boundaries)
        self.values = [number("values", value) for value in values]

    def __call__(self, step: Any) -> Any:
        rate: Any = self.values[0]
        for boundary, value in zip(self.boundaries, self.values[1:], strict=True):
            rate = np.where(step > boundary, value, rate)
        return rate
