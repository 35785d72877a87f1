"""Running a user's `backward` again, as if one assignment in a loop were written differently.

It watches the pass line by line, as a debugger does, so it needs no source text. A repair that
makes the gradient right is proof of where the slip is.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import numpy as np

from layerkit.core.parameter import Array
from layerkit.testing.subjects import Subject

WATCHED_RUNS = 4  # of each line are enough to see what it writes
MOST_WRITES = 80  # each costs a backward pass for each repair
LIBRARIES = {"numpy", "layerkit", *sys.stdlib_module_names}

Location = tuple[CodeType, int]
Locals = dict[str, Any]
AfterLine = Callable[[Locals], None]
# From the values before and after a line, to those that it should have left.
Repair = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Write:
    """A line that runs repeatedly, and the name of an array that it changes."""

    location: Location
    name: str

    def __str__(self) -> str:
        code, line = self.location
        return f"line {line} of {Path(code.co_filename).name}"


def repeated_writes(subject: Subject, dy: Array) -> list[Write]:
    """Return the lines that write a gradient more than once, in the order of their first run."""
    # What is not zero for a dy of zero is no gradient, but a value from the forward pass.
    constants = _writes(subject, np.zeros_like(dy))
    return [w for w in _writes(subject, dy) if not constants.get(w)][:MOST_WRITES]


def _writes(subject: Subject, dy: Array) -> dict[Write, bool]:
    """Return each repeated write, and whether it wrote anything but zeros."""
    runs: Counter[Location] = Counter()
    writes: dict[Write, bool] = {}

    def watch(location: Location, local: Locals) -> AfterLine | None:
        runs[location] += 1
        if runs[location] > WATCHED_RUNS:
            return None
        before = {name: (array, array.copy()) for name, array, _ in _arrays(subject, local)}

        def compare(local: Locals) -> None:
            for name, array, _ in _arrays(subject, local):
                held, old = before.get(name, (None, None))
                written = np.asarray(array)[array != old] if array is held else array
                if written.size:
                    write = Write(location, name)
                    writes[write] = writes.get(write, False) or bool(np.nan_to_num(written).any())

        return compare

    _traced_gradients(subject, dy, watch)
    return {write: nonzero for write, nonzero in writes.items() if runs[write.location] > 1}


def repaired_gradients(
    subject: Subject, dy: Array, write: Write, repair: Repair
) -> list[Array] | None:
    """Return the gradients with `repair` applied after each run of a line, unless that fails."""

    def find(local: Locals) -> tuple[Any, Any]:
        found = (rest for name, *rest in _arrays(subject, local) if name == write.name)
        array, rebind = next(found, (None, None))
        return array, rebind

    def watch(location: Location, local: Locals) -> AfterLine | None:
        if location != write.location:
            return None
        held, _ = find(local)
        old = np.array(0.0 if held is None else held)

        def amend(local: Locals) -> None:
            array, rebind = find(local)
            if array is not held:
                rebind(repair(old, array))
            elif array is not None and (changed := array != old).any():
                np.copyto(array, repair(old, array), where=changed)

        return amend

    return _traced_gradients(subject, dy, watch)


def _arrays(subject: Subject, local: Locals) -> Iterator[tuple[str, Any, Callable[[Any], None]]]:
    """Yield the name and value of each float array in reach, and a function that rebinds it."""
    weights = zip(subject.variables[len(subject.moving) :], subject.weights, strict=True)
    for variable, weight in weights:
        yield f"{variable.name}.grad", weight.grad, partial(setattr, weight, "grad")
    scopes: list[tuple[str, Any]] = [("{}", local)]
    if hasattr(local.get("self"), "__dict__"):
        scopes.append(("self.{}", vars(local["self"])))
    scopes += [(name + "[{!r}]", value) for name, value in local.items() if isinstance(value, dict)]
    for spelling, scope in scopes:
        for key, value in list(scope.items()):
            if isinstance(value, np.ndarray | np.floating) and value.dtype.kind == "f":
                yield spelling.format(key), value, partial(scope.__setitem__, key)


def _traced_gradients(
    subject: Subject, dy: Array, watch: Callable[[Location, Locals], AfterLine | None]
) -> list[Array] | None:
    """Call `watch` before each line of a user's backward pass, and what it returns afterwards."""

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in LIBRARIES or not _inside_backward(frame):
            return None
        pending: AfterLine | None = None

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal pending
            local = frame.f_locals  # read once, because a second read undoes a rebinding
            if pending:
                pending(local)
            pending = watch((frame.f_code, frame.f_lineno), local) if event == "line" else None
            return on_line

        return on_line

    debugger = sys.gettrace()
    sys.settrace(on_call)
    try:
        with suppress(Exception):  # an altered pass may fail in any way, and then proves nothing
            return subject.gradients(dy)
        return None
    finally:
        sys.settrace(debugger)


def _inside_backward(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_name != "backward":
        frame = frame.f_back
    return frame is not None
