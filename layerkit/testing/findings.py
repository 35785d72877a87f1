"""Judging each array of a subject at one point: right, wrong, or too rough to tell."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from layerkit.core.parameter import Array
from layerkit.testing.differences import Line, Verdict, norm, random_signs, step_sizes, typical_size
from layerkit.testing.subjects import Subject

DIRECTIONS = 2  # for each array, because an error can be nearly perpendicular to one
LEAST_SHARE = 0.1  # of the outputs must be clear of kinks for an array to count as checked


@dataclass(frozen=True)
class Mismatch:
    """The gradient of dy · outputs for variable `index` does not predict the slope along `line`."""

    index: int
    line: Line
    dy: Array
    gradient: Array


@dataclass(frozen=True)
class Finding:
    """The verdict on variable `index`.

    Attributes:
        kinks: Marks the outputs that were left out.
        fault: Ends the sentence "the gradient for x is ...".
        mismatch: What a diagnosis starts from, if the values are wrong.
        hint: The repair, if it is known without a diagnosis.
    """

    index: int
    verdict: Verdict
    kinks: Array | bool = False
    fault: str = "wrong"
    mismatch: Mismatch | None = None
    hint: str | None = None


def examine(
    subject: Subject, outputs: Array, rng: np.random.Generator, rtol: float
) -> Iterator[Finding]:
    """Yield a finding for each variable, and then another for each `grad` that is overwritten."""
    dy = random_signs(rng, outputs.shape)
    gradients = subject.gradients(dy)
    for index, gradient in enumerate(gradients):
        yield _examine_values(subject, index, outputs, dy, gradient, rng, rtol)
    yield from _overwritten(subject, dy, gradients[len(subject.moving) :])


def move_nearby(subject: Subject, rng: np.random.Generator) -> None:
    """Move every element by up to a tenth: zeros and ones hide slips and lie on kinks."""
    for variable in subject.variables:
        array = variable.array
        shift = rng.uniform(0, 0.1, array.shape)
        array[...] = np.where(array == 0, shift * typical_size(array), array * (1 - shift))


def _examine_values(
    subject: Subject,
    index: int,
    outputs: Array,
    dy: Array,
    gradient: Array,
    rng: np.random.Generator,
    rtol: float,
) -> Finding:
    if not np.isfinite(gradient).all():
        where = np.argwhere(~np.isfinite(gradient))[0].tolist()
        return Finding(index, Verdict.WRONG, fault=f"{gradient[*where]} at {where}")
    array, clear, skipped = subject.variables[index].array, False, np.zeros(dy.shape, bool)
    for _ in range(DIRECTIONS):
        direction = random_signs(rng, array.shape) * step_sizes(array)
        line = Line(subject.outputs, outputs, array, direction)
        upstream, claimed = dy, gradient
        verdict = line.judge(upstream, claimed, rtol)
        if verdict is Verdict.UNCLEAR:
            kinks = line.kinks()
            skipped |= kinks
            if 1 - kinks.mean() >= LEAST_SHARE:
                upstream = np.where(kinks, 0, dy)
                claimed = subject.gradients(upstream)[index]
                verdict = line.judge(upstream, claimed, rtol)
        if verdict is Verdict.WRONG:
            return Finding(index, verdict, mismatch=Mismatch(index, line, upstream, claimed))
        clear = clear or verdict is Verdict.RIGHT
    return Finding(index, Verdict.RIGHT if clear else Verdict.UNCLEAR, skipped)


def _overwritten(subject: Subject, dy: Array, from_zero: list[Array]) -> Iterator[Finding]:
    if not from_zero:
        return
    start = [np.full_like(gradient, typical_size(gradient)) for gradient in from_zero]
    count = len(subject.moving)
    passes = zip(start, from_zero, subject.gradients(dy, start)[count:], strict=True)
    for index, (before, added, after) in enumerate(passes, count):
        if norm(after - before - added) > 1e-3 * norm(before) + 1e-12:
            hint = "use `grad += ...`, so that a layer can be applied twice."
            fault = "overwritten instead of accumulated"
            yield Finding(index, Verdict.WRONG, fault=fault, hint=hint)
