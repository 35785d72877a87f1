"""Hints for slips inside a loop, each proved by running `backward` with the slip repaired."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from layerkit.core.parameter import Array
from layerkit.testing.differences import Line, norm, random_signs, step_sizes
from layerkit.testing.evidence import Box, Evidence, scaling, spelled
from layerkit.testing.findings import Mismatch
from layerkit.testing.repairs import Write, repaired_gradients
from layerkit.testing.subjects import Subject

SHRINK = 1e-5  # matrices this much smaller pass almost nothing back to an earlier step
LEAK = 20 * SHRINK  # the share of an error that may still get through them
BLUR = 0.01  # and the share that a description of the error may leave unexplained


def overwritten(subject: Subject, case: Evidence, writes: list[Write]) -> str | None:
    """Recognise `=` written for `+=`, on one line or on one line for each part of the array."""
    guess, culprits = case.gradient, []
    for write in writes:
        gradients = repaired_gradients(subject, case.dy, write, np.add)
        if gradients is None:
            continue
        repaired = gradients[case.index]
        changed = repaired != case.gradient
        if case.confirms(repaired):
            guess, culprits = repaired, [write]
        elif changed.all() or not changed.any() or not np.isfinite(repaired).all():
            continue
        elif not case.differs(repaired, changed) and case.differs(guess, changed):
            guess, culprits = np.where(changed, repaired, guess), [*culprits, write]
        if case.confirms(guess):
            places = " and ".join(f"`{culprit.name}` at {culprit}" for culprit in culprits)
            return f"each pass of a loop overwrites {places}. With `+=` for `=`, it is right."
    return None


@dataclass(frozen=True)
class _Rescaling:
    """Divides what a line writes, or some columns of it, by the factor that it is off."""

    write: Write
    factor: float
    columns: slice | None

    def gradient(self, subject: Subject, case: Evidence) -> Array | None:
        gradients = repaired_gradients(subject, case.dy, self.write, self._repair)
        return None if gradients is None else gradients[case.index]

    def makes_right(self, subject: Subject, case: Evidence) -> bool:
        gradient = self.gradient(subject, case)
        return gradient is not None and case.confirms(gradient)

    def _repair(self, before: Array, after: Array) -> Array:
        repaired = np.array(after)
        repaired[... if self.columns is None else (..., self.columns)] /= self.factor
        return repaired

    def __str__(self) -> str:
        part = "" if self.columns is None else f"[..., {self.columns.start}:{self.columns.stop}]"
        what = f"what {self.write} puts in `{self.write.name}{part}`"
        return f"Negating {what}" if self.factor == -1 else f"Dividing {what} by {self.factor:.6g}"


def spread(subject: Subject, cases: list[Evidence], writes: list[Write]) -> dict[int, str]:
    """Recognise a sign or a factor that flows back through a loop and spoils other elements."""
    found: dict[int, str] = {}
    proved: dict[int, _Rescaling] = {}

    def prove(case: Evidence, guesses: Iterable[_Rescaling]) -> bool:
        repair = next((guess for guess in guesses if guess.makes_right(subject, case)), None)
        if repair:
            proved[case.index] = repair
        return repair is not None

    for case in cases:
        if case.index < len(subject.moving) or prove(case, list(proved.values())):
            continue
        box, factor = _guess_source(subject, case)
        if factor not in (0, 1):
            prove(case, (_Rescaling(w, factor, part) for part in (None, *box[-1:]) for w in writes))
        elif factor == 0 and _is_left_out(case, box):
            found[case.index] = (
                f"{spelled(box, case.gradient.shape)} is zero. Does backward leave it out? In a "
                "loop, that can spoil the rest too."
            )
    for case in cases:
        if case.index in proved or prove(case, list(proved.values())):
            repair = proved[case.index]
            found[case.index] = f"{_effect(subject, case, repair)}. {repair} makes it right."
    return found


@contextmanager
def _without_feedback(subject: Subject) -> Iterator[None]:
    """Give the subject weights through which a slip hardly spreads."""
    rng, given = np.random.default_rng(0), [weight.numpy() for weight in subject.weights]
    for weight in subject.weights:
        # Biases away from zero keep the states, and so every gate's gradient, from vanishing.
        is_matrix = len(weight.shape) > 1
        weight.assign(weight.value * SHRINK if is_matrix else rng.uniform(0.3, 1, weight.shape))
    try:
        with suppress(Exception):  # the layer need not accept these weights
            yield
    finally:
        for weight, value in zip(subject.weights, given, strict=True):
            weight.assign(value)


def _guess_source(subject: Subject, case: Evidence) -> tuple[Box, float]:
    """Guess the block in which a slip starts, and its factor, which is 1 if there is no guess.

    It proves nothing, because with such weights a wrong derivative also looks like a factor.
    """
    array = subject.variables[case.index].array
    direction = random_signs(np.random.default_rng(0), array.shape) * step_sizes(array)
    with _without_feedback(subject):
        line = Line(subject.outputs, subject.outputs(), array, direction)
        gradient = subject.gradients(case.dy)[case.index]
        calm = Evidence(Mismatch(case.index, line, case.dy, gradient), rtol=0, leak=LEAK)
        box = calm.wrong_box()
        if np.isfinite(factor := calm.factor(box)):
            return box, float(Fraction(factor).limit_denominator(100))
    return (), 1


def _is_left_out(case: Evidence, box: Box) -> bool:
    """Say whether a block is wrongly zero, and is not the only wrong one."""
    is_zero = case.gradient.any() and not case.gradient[box].any()
    return bool(is_zero) and case.differs(case.gradient, box) and not case.is_confined_to(box)


def _effect(subject: Subject, case: Evidence, repair: _Rescaling) -> str:
    """Say which block the slip scales directly. The repaired pass gives every element exactly."""
    with _without_feedback(subject):
        wrong, right = subject.gradients(case.dy)[case.index], repair.gradient(subject, case)
        if right is not None and case.index >= len(subject.moving):
            scaled = np.abs(wrong - repair.factor * right) < BLUR * np.abs(wrong - right)
            box = tuple(slice(at.min(), at.max() + 1) for at in np.nonzero(scaled) if at.size)
            expected = right.copy()
            expected[box] *= repair.factor
            if box and norm(wrong - expected) < BLUR * norm(wrong - right):
                where, what = spelled(box, wrong.shape), scaling(repair.factor)
                claim = f"{where} {what}" + ", and the rest is right" * (where != "it")
                return f"{claim}, apart from what the loop carries back from this slip"
    return "it inherits a slip in the loop"
