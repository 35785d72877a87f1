"""`check_gradients`: random directions for each array first, and details only on failure."""

import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from layerkit.core import random, trees
from layerkit.core.errors import number
from layerkit.layers import Layer
from layerkit.layers.base.symbolic import listed
from layerkit.layers.base.tape import is_array
from layerkit.losses import Loss
from layerkit.program.scope import plain
from layerkit.testing import summary
from layerkit.testing.differences import Verdict
from layerkit.testing.findings import Finding, examine, move_nearby
from layerkit.testing.subjects import GradientError as GradientError
from layerkit.testing.subjects import ObjectiveSubject, Subject, subject_for

RTOL = 1e-7


class KinkError(GradientError):
    """No gradient was found wrong, but x lies on so many kinks that too little was checked."""


@dataclass(frozen=True)
class Report:
    """What a check that passed has covered.

    Attributes:
        checked: The names of the inputs and the weights.
        kinks: How many outputs were left out at the given values, because they lay on a kink.
    """

    checked: tuple[str, ...]
    kinks: int


@dataclass(frozen=True)
class Coverage:
    """Whether each variable could be checked at one point, and how many outputs were left out."""

    checked: list[bool]
    kinks: int


def check_gradients(
    target: Layer,
    x: Any,
    y: Any = None,
    *,
    training: bool | None = None,
    rtol: float = RTOL,
    seed: int = 0,
) -> Report:
    """Compare the backward pass of a layer, loss or model with differences, on a float64 copy.

    Args:
        x: A batch, or a list of them for several inputs. For a loss, the predictions.
        y: Targets, for a loss or for a model that has one.
        training: The mode to check. By default, both.
        rtol: The tolerance, as a share of each gradient's own norm.

    Raises:
        GradientError: If a gradient is wrong, or too little of it could be checked.
    """
    __tracebackhide__ = True
    if not isinstance(target, Layer):
        raise TypeError(f"Expected an instance of a layer, a loss or a model, not {target!r}.")
    rtol, rng = number("rtol", rtol), np.random.default_rng(seed)
    reports: list[Report] = []
    with random.isolated(seed), np.errstate(all="ignore"):
        previous = None
        for mode in (True, False) if training is None else (training,):
            with random.isolated(seed):  # both modes get the same new weights
                subject = subject_for(target.astype("float64"), x, y, mode)
            outputs = subject.outputs()
            if previous is not None and np.array_equal(outputs, previous):
                break  # the mode makes no difference
            previous = outputs
            try:
                reports.append(check_subject(subject, rng, rtol))
            except GradientError as error:
                note = "\n  This happens with training=False." * bool(reports)
                raise type(error)(f"{error}{note}") from None
    return Report(reports[0].checked, max(report.kinks for report in reports))


def check_subject(subject: Subject, rng: np.random.Generator, rtol: float = RTOL) -> Report:
    """Check at the given values, and again nearby: zeros and ones hide slips and lie on kinks."""
    if not np.isfinite(subject.outputs()).all():
        raise GradientError(f"{subject.title}: forward returns NaN or infinity for this input.")
    here = nearby = _check_and_narrow(subject, rng, rtol, may_be_on_kinks=True)
    move_nearby(subject, rng)
    if np.isfinite(subject.outputs()).all():
        nearby = _check_and_narrow(subject, rng, rtol, may_be_on_kinks=False)
    names = tuple(variable.name for variable in subject.variables)
    for name, *checked in zip(names, here.checked, nearby.checked, strict=True):
        if not any(checked):
            raise GradientError(
                f"{subject.title}: too little of the gradient for {name} could be checked, "
                "because the output is not smooth in it. Does forward round, or use float32?"
            )
    if names and not any(here.checked):
        raise KinkError(
            f"{subject.title}: too little was left to check, because {here.kinks} of "
            f"{subject.outputs().size} outputs lie on a kink. Use an x of moderate size, with "
            "fewer zeros and ties."
        )
    return Report(names, here.kinks)


def _check_and_narrow(
    subject: Subject, rng: np.random.Generator, rtol: float, may_be_on_kinks: bool
) -> Coverage:
    """Check at one point and, on failure, blame the first inner layer that also fails alone."""
    try:
        return _check_point(subject, rng, rtol)
    except (GradientError, ValueError) as error:  # a graph refuses a misshapen gradient
        whole = error
    kinks = 0
    for part in _parts(subject):
        try:
            kinks += _check_point(part, rng, rtol).kinks
        except GradientError as error:
            where = f"It is the first wrong part of {subject.title}."
            if isinstance(whole, _WrongGradient):
                where += f"\n  {summary.overview(subject, whole.findings, rtol)}"
            raise GradientError(f"{error}\n  {where}") from None
    if not isinstance(whole, _WrongGradient):
        raise whole
    if isinstance(whole, _Mismatch) and kinks and may_be_on_kinks:
        # Two kinks can cancel into a straight line, whose slope neither layer can know.
        return Coverage([False] * len(subject.variables), subject.outputs().size)
    raise GradientError(str(whole))


@dataclass
class _WrongGradient(GradientError):
    """The other arrays and the details take time, so they wait until they are shown."""

    subject: Subject
    findings: Iterator[Finding]
    rtol: float

    @cached_property
    def _message(self) -> str:
        return summary.describe(self.subject, self.findings, self.rtol)

    def __str__(self) -> str:
        return self._message


class _Mismatch(_WrongGradient):
    """The first fault is one of values, which kinks can also cause."""


def _check_point(subject: Subject, rng: np.random.Generator, rtol: float) -> Coverage:
    outputs = subject.outputs()
    if not np.allclose(outputs, subject.outputs(), rtol=1e-13, atol=0, equal_nan=True):
        raise GradientError(
            f"{subject.title}: forward gives different results for the same input. Keep its "
            "random generator in an attribute, where the check can rewind it."
        )
    findings, seen = examine(subject, outputs, rng, rtol), []
    skipped = np.zeros(outputs.shape, bool)
    for finding in findings:
        seen.append(finding)
        if finding.verdict is Verdict.WRONG:
            kind = _Mismatch if finding.mismatch else _WrongGradient
            raise kind(subject, itertools.chain(seen, findings), rtol)
        skipped |= finding.kinks
    return Coverage([finding.verdict is Verdict.RIGHT for finding in seen], int(skipped.sum()))


def _parts(subject: Subject) -> Iterator[Subject]:
    """Yield each inner layer with the input that it got, in the order they finish, then losses."""
    calls: list[tuple[Layer, Any, bool]] = []

    def recording(layer: Layer) -> Callable[..., Any]:
        def forward(*args: Any, training: bool = False, **options: Any) -> Any:
            given = copy.deepcopy(trees.mapped(plain, args))
            y = type(layer).forward(layer, *args, **options | {"training": training})
            if not options and all(map(is_array, trees.leaves(given))):
                calls.append((layer, given if given[1:] else given[0], training))
            return y

        return forward

    subject.restore()
    inner = [layer for layer in subject.layer.family()[1:] if not isinstance(layer, Loss)]
    for layer in inner:
        vars(layer)["forward"] = recording(layer)
    try:
        if isinstance(subject, ObjectiveSubject):
            outputs = listed(subject.layer.forward(subject.fresh_inputs(), subject.training))
        else:
            subject.run_forward()
    finally:
        for layer in inner:
            del vars(layer)["forward"]
    for layer, x, training in calls:
        yield subject_for(layer.astype("float64"), x, None, training)
    if isinstance(subject, ObjectiveSubject):
        for head, y_pred, y in zip(subject.objective.heads, outputs, subject.targets, strict=True):
            yield subject_for(head.loss.astype("float64"), y_pred, y, True)
