"""A column's cells as an array of numbers, days or labels. `parsing` has read any text in them."""

import datetime
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from layerkit.core.parameter import Array
from layerkit.estimators.frames import Column

_SECONDS_PER_DAY = 86400


def labels(column: Column) -> tuple[Array, list[str]]:
    """Return each row's index into the column's texts, which is -1 for an empty cell, and those.

    The cells 1, 1.0 and "1" have the same text, since one empty cell makes pandas read floats.
    """
    try:
        codes, values = pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            f"Column '{column.name}' has a cell of {error}. Each argument must be a string, a "
            "date or a number."
        ) from None
    merged, texts = pd.factorize(np.array([_text(v) or None for v in values.tolist()], object))
    return np.append(merged, -1)[codes], list(texts)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, Real | np.bool_) and float(value).is_integer():
        return str(int(float(value) if abs(float(value)) < 2**53 else value))  # type: ignore[arg-type]
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def holds_numbers(column: Column) -> bool:
    """Whether the dtype says so. Durations count."""
    return column.dtype.kind in "biufcm"


def numbers(column: Column) -> Array:
    """Return float64 values with NaN for missing cells."""
    if column.dtype.kind in "cM":
        raise ValueError(f"Column '{column.name}' must hold real numbers, not {column.dtype}.")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    values: Array = column.to_numpy(np.float64, na_value=np.nan)
    if (infinite := np.isinf(values)).any():
        raise ValueError(f"Column '{column.name}' holds infinity in row {infinite.argmax()}.")
    return values


def days(column: Column) -> Array:
    """Return days since 1970, with NaN for missing cells."""
    seconds = column.to_numpy().astype("datetime64[ms]") - np.datetime64(0, "s")
    return np.asarray(seconds / np.timedelta64(_SECONDS_PER_DAY, "s"))
