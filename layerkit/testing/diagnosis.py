"""Explaining a wrong gradient: its worst element, and the slip behind it.

A hint is a guess that was tested: undoing the slip that it names gave the right gradient.
"""

import itertools
import math
import operator

import numpy as np

from layerkit.core.parameter import Array
from layerkit.testing import loops
from layerkit.testing.differences import Line
from layerkit.testing.evidence import Box, Evidence, scaling, spelled
from layerkit.testing.findings import Mismatch
from layerkit.testing.repairs import repeated_writes
from layerkit.testing.subjects import Subject

IN_FULL = 64  # elements of a larger array are sampled
SAMPLE = 15  # each takes up to 24 forward passes
COMMON_FACTORS = -1, 2, 0.5  # any other, seen in one element alone, is just that element's error


def worst_element(mismatch: Mismatch, rtol: float) -> list[str]:
    """Compare single elements of a wrong gradient."""
    line, dy, gradient = mismatch.line, mismatch.dy, mismatch.gradient
    size = gradient.size
    chosen = np.random.default_rng(0).permutation(size)
    if size > IN_FULL:
        chosen = np.union1d(chosen[:SAMPLE], [_bisect(line, dy, gradient)])
    estimates = [_part(line, slice(i, i + 1)).best_estimate(dy) for i in chosen]
    moves = line.direction.ravel()[chosen]
    numeric = np.array([estimate.value for estimate in estimates]) / moves
    errors = np.array([estimate.error for estimate in estimates]) / np.abs(moves)
    claimed = gradient.ravel()[chosen]
    excess = np.abs(claimed - numeric) - errors - rtol * np.abs(numeric)
    worst = int(excess.argmax())
    index = [int(i) for i in np.unravel_index(chosen[worst], gradient.shape)]
    among = f"{size} elements" if size <= IN_FULL else f"{len(chosen)} elements tried (of {size})"
    return [
        f"{np.count_nonzero(excess > 0)} of {among} differ. The worst is {index}:",
        f"  backward gives    {claimed[worst]: .9g}",
        f"  differences give  {numeric[worst]: .9g}",
    ]


def hints(subject: Subject, mismatches: list[Mismatch], rtol: float) -> dict[int, str]:
    """Return a hint for each variable whose slip is recognised, by the variable's index."""
    cases = [Evidence(mismatch, rtol) for mismatch in mismatches]
    boxes = {case.index: case.wrong_box() for case in cases}
    found: dict[int, str] = {}

    def unexplained() -> list[Evidence]:
        return [case for case in cases if case.index not in found]

    for case in cases:
        if hint := _scaled(case, boxes[case.index], subject.inputs[0].shape) or _transposed(case):
            found[case.index] = hint
    if unexplained() and (writes := repeated_writes(subject, cases[0].dy)):
        # Before zeros: the one term that `=` keeps is often zero, as for a first hidden state.
        for case in unexplained():
            if hint := loops.overwritten(subject, case, writes):
                found[case.index] = hint
        found |= loops.spread(subject, unexplained(), writes)
    for case in unexplained():
        if hint := _confined(case, boxes[case.index]):
            found[case.index] = hint
    return found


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


def _scaled(case: Evidence, box: Box, input_shape: tuple[int, ...]) -> str | None:
    """Recognise a sign or a constant factor, in the whole array or in one block."""
    factor, guess = case.factor(box), case.gradient.copy()
    is_common = any(math.isclose(factor, common, rel_tol=1e-6) for common in COMMON_FACTORS)
    if not factor or (np.count_nonzero(guess[box]) < 2 and not is_common):
        return None
    guess[box] /= factor
    if not case.confirms(guess):
        return None
    if np.count_nonzero(guess[box]) < np.count_nonzero(guess):
        return f"{spelled(box, guess.shape)} {scaling(factor)}, and the rest is right."
    if math.isclose(factor, -1, rel_tol=1e-6):
        return "the sign is wrong."
    for count in itertools.accumulate(input_shape, operator.mul):
        if count > 1 and math.isclose(factor * count, 1, rel_tol=1e-6):
            return f"it is 1/{count} of the right value. Is there a mean where a sum belongs?"
    return f"it {scaling(factor)}, so a constant factor is off."


def _transposed(case: Evidence) -> str | None:
    if case.gradient.ndim < 2:
        return None
    *leading, height, width = case.gradient.shape
    guess = case.gradient.reshape(*leading, width, height).swapaxes(-1, -2)
    return "it is transposed." if case.confirms(guess) else None


def _confined(case: Evidence, box: Box) -> str | None:
    """Say what is zero or, with no better explanation, where the error lies."""
    gradient = case.gradient
    if not gradient.any():
        return "it is zero everywhere. Does backward leave it out?"
    share = gradient[box].size / gradient.size
    if share == 1 or not case.is_confined_to(box):
        return None
    where = spelled(box, gradient.shape)
    if not gradient[box].any():
        return f"{where} is zero, and the rest is right. Does backward leave it out?"
    return f"only {where} is wrong, and the rest is right." if share <= 0.5 else None
