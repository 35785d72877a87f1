"""A column's cells as an array of numbers, days or labels. `parsing` has read any text in them."""

import datetime
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from layerkit.core.parameter import Array
from layerkit.estimators.frames import Column

_SECONDS_PER_DAY = 86400


class Labels(NamedTuple):
    """Distinct texts, and each row's index into them, which is -1 for an empty cell."""

    codes: Array
    texts: list[str]

    @classmethod
    def merged(cls, codes: Array, texts: list[str]) -> "Labels":
        """Take texts that may repeat or be empty."""
        index = {text: at for at, text in enumerate(filter(None, dict.fromkeys(texts)))}
        if len(index) == len(texts):
            return cls(codes, texts)
        return cls(np.array([*(index.get(text, -1) for text in texts), -1])[codes], list(index))


@dataclass
class Values:
    """The columns that are used, after reading. Building a data frame would take longer.

    Attributes:
        names: In the order of the training table.
        arrays: Numbers in float64, and dates in datetime64.
    """

    count: int
    names: list[str] = field(default_factory=list)
    arrays: dict[str, Array] = field(default_factory=dict)
    labels: dict[str, Labels] = field(default_factory=dict)

    def add(self, name: str, column: Array | Labels) -> None:
        self.names.append(name)
        if isinstance(column, Labels):
            self.labels[name] = column
        else:
            self.arrays[name] = column

    def __len__(self) -> int:
        return self.count


def labels(column: Column) -> Labels:
    """Return the column's cells as they are written.

    The cells 1, 1.0 and "1" have the same text, since one empty cell makes pandas read floats.
    """
    try:
        codes, values = column.array.factorize()
    except TypeError as error:
        raise TypeError(
            f"Column '{column.name}' has a cell of {error}. Each argument must be a string, a "
            "date or a number."
        ) from None
    return Labels.merged(codes, list(map(_text, values.to_numpy(object))))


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
    return finite(column.to_numpy(np.float64, na_value=np.nan), column.name)


def finite(values: Array, name: str) -> Array:
    """Return the values, unless one is infinite."""
    if (infinite := np.isinf(values)).any():
        raise ValueError(f"Column '{name}' holds infinity in row {infinite.argmax()}.")
    return values


def days(dates: Array) -> Array:
    """Return days since 1970, with NaN for missing cells."""
    seconds = dates.astype("datetime64[ms]") - np.datetime64(0, "s")
    return np.asarray(seconds / np.timedelta64(_SECONDS_PER_DAY, "s"))
