"""Explaining a wrong gradient in a few lines: its worst element, and what the pattern suggests."""

import math

import numpy as np

from layerkit.core.parameter import Array
from layerkit.testing.differences import USEFUL, Line, norm

SAMPLE = 64  # elements of a larger array are sampled


def explain(line: Line, dy: Array, gradient: Array, rows: list[int], rtol: float) -> list[str]:
    """Compare single elements of a gradient that failed along `line`.

    Args:
        rows: The counts that a mean over the batch could have divided by.
    """
    size = gradient.size
    chosen = np.random.default_rng(0).permutation(size)[:SAMPLE]
    if size > SAMPLE:
        chosen = np.union1d(chosen, [_bisect(line, dy, gradient)])
    estimates = [_part(line, slice(i, i + 1)).best_estimate(dy) for i in chosen]
    moves = line.direction.ravel()[chosen]
    numeric = np.array([estimate.value for estimate in estimates]) / moves
    errors = np.array([estimate.error for estimate in estimates]) / np.abs(moves)
    claimed = gradient.ravel()[chosen]
    excess = np.abs(claimed - numeric) - errors - rtol * np.abs(numeric)
    worst = int(excess.argmax())
    index = [int(i) for i in np.unravel_index(chosen[worst], gradient.shape)]
    among = f"{size} elements" if size <= SAMPLE else f"{len(chosen)} elements tried (of {size})"
    lines = [
        f"{np.count_nonzero(excess > 0)} of {among} differ. The worst is {index}:",
        f"  backward gives    {claimed[worst]: .9g}",
        f"  differences give  {numeric[worst]: .9g}",
    ]
    clear = errors <= USEFUL * np.abs(numeric).max()
    if clear.any() and (hint := _hint(gradient, chosen[clear], numeric[clear], rows)):
        lines.append(f"Hint: {hint}")
    return lines


def _part(line: Line, elements: slice) -> Line:
    """The line along which only these elements move."""
    direction = np.zeros(line.direction.shape)
    direction.flat[elements] = line.direction.flat[elements]
    return Line(line.function, line.outputs, line.array, direction)


def _bisect(line: Line, dy: Array, gradient: Array) -> int:
    """Find a wrong element, by following the half that is further off."""

    def miss(elements: slice) -> float:
        part = _part(line, elements)
        found = part.best_estimate(dy)
        return abs(found.value - float((gradient * part.direction).sum())) - found.error

    span = slice(0, gradient.size)
    while span.stop - span.start > 1:
        middle = (span.start + span.stop) // 2
        span = max(slice(span.start, middle), slice(middle, span.stop), key=miss)
    return int(span.start)


def _hint(gradient: Array, chosen: Array, numeric: Array, rows: list[int]) -> str | None:
    def matches(values: Array) -> bool:
        return norm(values - numeric) <= 1e-6 * norm(numeric)

    claimed = gradient.ravel()[chosen]
    if not gradient.any():
        return "it is zero everywhere. Does backward leave it out?"
    if matches(claimed):
        return None
    if matches(-claimed):
        return "the sign is wrong."
    if gradient.ndim > 1:
        *leading, height, width = gradient.shape
        if matches(gradient.reshape(*leading, width, height).swapaxes(-1, -2).ravel()[chosen]):
            return "it is transposed."
    factor = float(claimed @ numeric / (numeric @ numeric))
    if np.count_nonzero(numeric) < 2 or not factor or not matches(claimed / factor):
        return None
    for count in rows:
        if math.isclose(factor * count, 1, rel_tol=1e-6):
            return f"it is 1/{count} of the right value. Is there a mean where a sum belongs?"
    return f"it is {factor:.6g} times the right value, so a constant factor is off."
