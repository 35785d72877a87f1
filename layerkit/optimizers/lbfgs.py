"""Limited-memory BFGS. `training/full_batch.py` runs it."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from layerkit.core.errors import whole_number
from layerkit.core.parameter import Array, Parameter
from layerkit.layers.base.tape import current_tape
from layerkit.optimizers.optimizer import Optimizer

_DECREASE, _FLATTENING = 1e-4, 0.9  # the two Wolfe conditions
_MOST_TRIALS = 25


class Point(NamedTuple):
    """All weights as one vector, with the loss and its gradient there."""

    weights: Array
    loss: float
    gradient: Array


class Pair(NamedTuple):
    """A step s, the change y that it made in the gradient, and s · y."""

    step: Array
    change: Array
    curvature: float


class LBFGS(Optimizer):
    """w += t d, where d is Newton's step with curvature estimated from the last steps.

    A line search finds t, so the loss never rises. Each epoch is one iteration on all rows, and
    logs the loss after it. It suits small problems, and refuses dropout and batch statistics.

    Args:
        memory: How many steps it remembers.
    """

    is_driven = False  # whether a model has it as its `optimizer`

    def __init__(self, memory: int = 10, *, name: str | None = None) -> None:
        super().__init__(1.0, name=name)
        self.memory = whole_number("memory", memory)

    def slots(self) -> dict[str, float]:
        history = [f"{kind}_{age}" for age in range(self.memory) for kind in ("step", "change")]
        return dict.fromkeys(["gradient", *history], 0.0)

    def step(self, gradients: Sequence[Array], variables: Sequence[Parameter]) -> None:
        """Only keep the gradients: the line search needs them at several points."""
        for gradient, variable in zip(gradients, variables, strict=True):
            self.slot(variable, "gradient")[...] = gradient

    def apply_gradients(self, pairs: Iterable[tuple[Array | None, Parameter]]) -> None:
        if not (self.is_driven and current_tape()):
            raise TypeError(
                "LBFGS evaluates the loss several times in a step. Give it to `compile` as the "
                "optimizer, and call `fit`."
            )
        super().apply_gradients(pairs)


def direction(gradient: Array, pairs: Sequence[Pair]) -> Any:
    """Return -H g, for the inverse Hessian H that fits the pairs, which come oldest first."""
    if not pairs:
        return gradient * (-1 / (float(np.linalg.norm(gradient)) or 1))
    d, shares = -gradient, []
    for step, change, curvature in reversed(pairs):
        shares.append(step @ d / curvature)
        d -= shares[-1] * change
    d *= pairs[-1].curvature / (pairs[-1].change @ pairs[-1].change)
    for step, change, curvature in pairs:
        d += (shares.pop() - change @ d / curvature) * step
    return d


def line_search(at: Callable[[Array], Point], start: Point, d: Array) -> Point | None:
    """Return a lower point along d where the slope has flattened, or else the best, if any."""
    slope, best = float(start.gradient @ d), None
    too_short, too_long, length = 0.0, math.inf, 1.0
    for _ in range(_MOST_TRIALS if slope < 0 else 0):
        trial = at(start.weights + length * d)
        rise = trial.loss - start.loss
        if not rise < _DECREASE * length * slope:  # which NaN fails too
            too_long = length
        elif float(trial.gradient @ d) < _FLATTENING * slope:
            too_short, best = length, trial
        else:
            return trial
        if too_long == math.inf:
            length *= 4
        elif too_short:
            length = (too_short + too_long) / 2
        else:  # the bottom of the parabola through what is known
            share = -slope * length / (2 * (rise - slope * length)) if math.isfinite(rise) else 0
            length *= min(max(share, 0.1), 0.5)
    return best
