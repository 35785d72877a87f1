"""Central differences that know their own error.

Five values along a line give a slope. Their third and fourth differences vanish where the function
is smooth, so they measure everything that spoils the slope: a kink, curvature and rounding.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from layerkit.core.parameter import Array

# In the order tried. Long steps get above rounding, and short ones stop before a kink.
STEPS = 1e-5, 1e-4, 1e-7, 1e-6, 1e-3, 1e-9
ROUNDING = 10 * float(np.finfo(np.float64).eps)  # the least error of an output of size 1
SAFETY = 10  # how far the true error may exceed the measured one
USEFUL = 1e-4  # a slope that is less precise than this share of the gradient proves nothing
NEGLIGIBLE = 1e-7  # nor does a slope need to be more precise than this share of the output


class Verdict(enum.Enum):
    RIGHT = enum.auto()
    WRONG = enum.auto()
    UNCLEAR = enum.auto()


@dataclass(frozen=True)
class Estimate:
    """A derivative, and a bound on its error."""

    value: float
    error: float


class Line:
    """The slopes of a function's outputs, as an array that it reads moves in one direction."""

    def __init__(
        self, function: Callable[[], Array], outputs: Array, array: Array, direction: Array
    ) -> None:
        self.function, self.outputs = function, outputs
        self.array, self.direction = array, direction
        # An output near zero may be the difference of larger numbers, and carry their rounding.
        self.sizes = np.maximum(np.abs(outputs), 1)
        self._measured: dict[float, tuple[Array, Array]] = {}

    def slopes(self, step: float) -> tuple[Array, Array]:
        """Return each output's slope and error. The error is infinite outside the domain."""
        if step not in self._measured:
            far_back, back, ahead, far_ahead = (self._change(n * step) for n in (-2, -1, 1, 2))
            slopes = (8 * (ahead - back) - (far_ahead - far_back)) / (12 * step)
            third = (far_ahead - far_back) - 2 * (ahead - back)
            fourth = (far_ahead + far_back) - 4 * (ahead + back)
            errors = (np.abs(third) + np.abs(fourth) + ROUNDING * self.sizes) / step
            finite = np.isfinite(errors)
            self._measured[step] = np.where(finite, slopes, 0), np.where(finite, errors, np.inf)
        return self._measured[step]

    def _change(self, distance: float) -> Array:
        origin = self.array.copy()
        self.array += distance * self.direction
        try:
            change: Array = self.function() - self.outputs
            return change
        finally:
            self.array[...] = origin

    def estimate(self, dy: Array, step: float) -> Estimate:
        """Return the slope of dy · outputs."""
        slopes, errors = self.slopes(step)
        return Estimate(float(dy @ slopes), SAFETY * norm(dy * np.where(dy == 0, 0, errors)))

    def best_estimate(self, dy: Array) -> Estimate:
        """Return the first estimate that is precise or exactly zero, or else the best."""
        for step in STEPS:
            found = self.estimate(dy, step)
            if not found.value or found.error <= NEGLIGIBLE * abs(found.value):
                return found
        return min((self.estimate(dy, step) for step in STEPS), key=lambda found: found.error)

    def judge(self, dy: Array, gradient: Array, rtol: float) -> Verdict:
        """Say whether `gradient` predicts the slope of dy · outputs."""
        terms = gradient * self.direction
        claimed, scale = float(terms.sum()), norm(terms)
        agreeing: list[Estimate] = []
        differing: list[Estimate] = []
        for step in STEPS:
            found = self.estimate(dy, step)
            if abs(found.value - claimed) > rtol * scale + found.error:
                differing.append(found)
            elif found.error <= rtol * scale:
                return Verdict.RIGHT
            else:
                agreeing.append(found)
        # One step can be fooled by chance. Two that find the same other slope are not.
        precision = min((found.error for found in agreeing), default=np.inf)
        for found in differing:
            gap = abs(found.value - claimed)
            if gap < precision and sum(abs(found.value - f.value) < gap / 4 for f in differing) > 1:
                return Verdict.WRONG
        enough = max(USEFUL * scale, NEGLIGIBLE * norm(dy * self.sizes))
        return Verdict.RIGHT if precision <= enough else Verdict.UNCLEAR

    def kinks(self) -> Array:
        """Mark the outputs whose slope no step can measure."""
        clear = np.zeros(self.outputs.shape, bool)
        for slopes, errors in map(self.slopes, STEPS):
            clear |= SAFETY * errors <= USEFUL / 10 * np.abs(slopes) + NEGLIGIBLE / 10 * self.sizes
        return ~clear


def norm(array: Array) -> float:
    return float(np.linalg.norm(array))


def random_signs(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Random numbers of size 0.5 to 1.5. None is near zero, where it would hide its element."""
    values = rng.uniform(-1, 1, shape)
    return np.asarray(values + np.copysign(0.5, values))


def typical_size(array: Array) -> float:
    """The mean magnitude of the elements that are not zero, or 1."""
    return float(np.abs(array).sum() / count) if (count := np.count_nonzero(array)) else 1.0


def step_sizes(array: Array) -> Array:
    """How far a step of 1 moves each element: its size and a bit, so that zeros move too."""
    return np.asarray(np.abs(array) + min(typical_size(array), 1.0) + 0.01)
