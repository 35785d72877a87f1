"""The errors that are layerkit's own, and the checks of arguments that many parts share."""

import importlib
import linecache
import math
import sys
import traceback
from collections.abc import Iterable
from numbers import Integral, Real
from types import FrameType, ModuleType
from typing import Any


class DivergenceError(ArithmeticError):
    """Training made the loss or a weight infinite or NaN. The model keeps finite weights."""


class CompileError(RuntimeError):
    """The native engine was asked for, but cannot run this model on this machine."""

    part: object = None  # the layer, loss, metric or optimizer that is the cause, if one is
    guards: Any = None  # the facts that led to it


class CompileWarning(UserWarning):
    """A part of the model cannot be compiled, so the model runs on the NumPy engine."""


class NoGradientError(TypeError):
    """A gradient is needed through an operation that has none."""


class NotBuiltError(ValueError, AttributeError):
    """A model does not know its input's shape yet, so it has no weights and no graph."""


def whole_number(name: str, value: object, minimum: int = 1) -> int:
    """Return an argument as an int, or say why it cannot be one."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def number(name: str, value: object, low: float = 0.0, below: float = math.inf) -> float:
    """Return an argument as a finite float in [low, below), or say why it cannot be one."""
    if not isinstance(value, Real) or not math.isfinite(value) or not low <= float(value) < below:
        raise ValueError(
            f"`{name}` must be a finite number in [{low:g}, {below:g}), not {value!r}."
        )
    return float(value)


def one_of(name: str, value: object, *choices: object) -> None:
    """Refuse an argument that is none of the choices."""
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"`{name}` must be one of {listed}, not {value!r}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"This needs {package}: install layerkit's '{extra}' extra.") from error


def users_line(frames: Iterable[tuple[FrameType, int]] | None = None) -> str:
    """Name and quote the first line, by default on the stack, that is not ours or NumPy's."""
    for frame, line in traceback.walk_stack(sys._getframe()) if frames is None else frames:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("layerkit", "numpy"):
            text = linecache.getline(file := frame.f_code.co_filename, line).strip()
            return f"{file}, line {line}" + f": {text}" * bool(text)
    return ""
