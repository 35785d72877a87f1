"""Slopes along a few directions, against which a guess about a wrong gradient is tested."""

import bisect

import numpy as np

from layerkit.core.parameter import Array
from layerkit.testing.differences import Line, norm, random_signs
from layerkit.testing.findings import Mismatch

Box = tuple[slice, ...]

EXTRA_DIRECTIONS = 3
AGREEMENT = 1e-6  # a right guess predicts the slopes to this share of the gradient
LEFT_OVER = 0.01  # and leaves at most this share of the error that it explains


class Evidence:
    """Measures a wrong gradient by groups of elements, so that its size hardly matters.

    Args:
        leak: The share of the whole error that a group may have and still count as right.
    """

    def __init__(self, mismatch: Mismatch, rtol: float, leak: float = 0) -> None:
        self.index, self.dy, self.gradient = mismatch.index, mismatch.dy, mismatch.gradient
        self._line, self._rtol = mismatch.line, rtol
        rng, first = np.random.default_rng(0), self._line.direction
        others = [first * random_signs(rng, first.shape) for _ in range(EXTRA_DIRECTIONS)]
        self._directions = [first, *others]
        self._slopes, self._errors = np.array([self._measure(d) for d in self._directions]).T
        self._miss = self._miss_of(self.gradient)
        self._allowance = leak * self._miss

    def confirms(self, guess: Array) -> bool:
        """Say whether `guess` is the right gradient, as far as precise slopes can show."""
        error, scale = norm(self._errors), norm(guess * self._line.direction)
        tolerance = min(max(AGREEMENT, self._rtol) * scale + error, LEFT_OVER * self._miss)
        return self._miss_of(guess) <= tolerance and error < self._miss

    def differs(self, guess: Array, where: Box | Array) -> bool:
        """Say whether `guess` is measurably wrong in these elements."""
        direction = self._only(where, self._line.direction)
        slope, error = self._measure(direction)
        terms = guess * direction
        return bool(abs(slope - terms.sum()) > error + self._rtol * norm(terms) + self._allowance)

    def is_confined_to(self, box: Box) -> bool:
        """Say whether the gradient is wrong in a block, and nowhere else."""
        outside = np.ones(self.gradient.shape, bool)
        outside[box] = False
        return self.differs(self.gradient, box) and not self.differs(self.gradient, outside)

    def wrong_box(self) -> Box:
        """Return the smallest block outside which the gradient is right."""
        return tuple(self._wrong_range(axis) for axis in range(self.gradient.ndim))

    def factor(self, box: Box) -> float:
        """Return how many times the right values the block holds, supposing that it is so."""
        # Signs that follow the gradient keep the terms from cancelling.
        direction = self._only(box, np.copysign(self._line.direction, self.gradient))
        slope, _ = self._measure(direction)
        return float((self.gradient * direction).sum()) / slope if slope else np.nan

    def _wrong_range(self, axis: int) -> slice:
        length = self.gradient.shape[axis]

        def is_wrong(start: int, stop: int) -> bool:
            return self.differs(self.gradient, (slice(None),) * axis + (slice(start, stop),))

        start, stop = 0, length
        if not is_wrong(0, 1):
            start = bisect.bisect_left(range(length - 1), True, key=lambda i: is_wrong(0, i + 1))
        if not is_wrong(length - 1, length):
            stop = bisect.bisect_left(
                range(length), True, start + 1, key=lambda i: not is_wrong(i, length)
            )
        return slice(start, stop)

    def _only(self, where: Box | Array, direction: Array) -> Array:
        part = np.zeros(np.shape(direction))
        part[where] = direction[where]
        return part

    def _measure(self, direction: Array) -> tuple[float, float]:
        line = self._line
        found = Line(line.function, line.outputs, line.array, direction).best_estimate(self.dy)
        return found.value, found.error

    def _miss_of(self, guess: Array) -> float:
        return norm(self._slopes - [(guess * direction).sum() for direction in self._directions])


def spelled(box: Box, shape: tuple[int, ...]) -> str:
    """Return a block as NumPy would index it, such as `[:, 8:12]`, or "it" for the whole array."""
    ranges = [
        ":" if part == slice(0, length) else f"{part.start}:{part.stop}"
        for part, length in zip(box, shape, strict=True)
    ]
    return "it" if set(ranges) <= {":"} else f"`[{', '.join(ranges)}]`"


def scaling(factor: float) -> str:
    """Return what a factor does to an array, as the end of a sentence."""
    digits = f"{factor:.6g}"
    if digits == "1":
        digits = f"{factor:.9g}"
    return "has the wrong sign" if digits == "-1" else f"is {digits} times the right value"
