"""Reading a column's cells as numbers, labels or dates, whatever its dtype."""

import datetime
import re
import warnings
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from layerkit.estimators.frames import Column
from layerkit.parameter import Array

# Among numbers and dates these mean a missing cell. In a category they are ordinary labels.
BLANKS = frozenset({"", "?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "nat", "null", "none"})
ISO = "ISO8601"
_SECONDS_PER_DAY = 86400
_CHINESE_DATES = "%Y年%m月%d日", "%Y年%m月"
_SHORT_YEAR_DATES = "%m/%d/%y", "%d/%m/%y"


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


def numbers(column: Column, blanks: Collection[str] = ()) -> Array:
    """Return float64 values with NaN for missing cells. `blanks` are more words for those."""
    if column.dtype.kind in "cM":
        raise ValueError(f"Column '{column.name}' must hold real numbers, not {column.dtype}.")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if holds_numbers(column):
        values: Array = column.to_numpy(np.float64, na_value=np.nan)
    else:
        codes, texts = labels(column)
        values = _by_row(column, codes, texts, parse_numbers(texts), blanks, "a number")
    if (infinite := np.isinf(values)).any():
        raise ValueError(f"Column '{column.name}' holds infinity in row {infinite.argmax()}.")
    return values


def days(column: Column, date_format: str, blanks: Collection[str] = ()) -> Array:
    """Return days since 1970 by the local clock, with NaN for missing cells."""
    if column.dtype.kind == "M":
        return _days(pd.DatetimeIndex(column))
    codes, texts = labels(column)
    parsed = parse_days(texts, date_format)
    if date_format != ISO and np.isnan(parsed).any():
        parsed = np.where(np.isnan(parsed), parse_days(texts, ISO), parsed)
    expected = "a date like 2020-12-31" if date_format == ISO else f"a date like {date_format}"
    return _by_row(column, codes, texts, parsed, blanks, expected)


def parse_numbers(texts: list[str]) -> Array:
    """Return NaN for each text that is no number."""
    return np.asarray(pd.to_numeric(np.array(texts, object), errors="coerce"), np.float64)


def parse_days(texts: list[str], date_format: str) -> Array:
    """Return NaN for each text that is no date in this format."""
    local = pd.Series(texts, dtype=object).str.replace(
        r"(:\d\d(?:\.\d+)?) ?(?:Z|[+-]\d\d:?\d\d)$", r"\1", regex=True
    )
    dates = pd.to_datetime(local, format=date_format, errors="coerce", utc=True)
    return _days(pd.DatetimeIndex(dates))


def date_formats(text: str) -> list[str]:
    """Return the formats that a column with this text in it might have, the likeliest first."""
    if not re.search(r"\d{4}\D|\D\d{4}|\d/\d+/\d", text):
        return []
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        guesses = [guess_datetime_format(text, dayfirst=first) for first in (False, True)]
    dated = [guess for guess in guesses if guess and re.search("%[mbB]", guess)]
    return [ISO, *dated, *_CHINESE_DATES, *_SHORT_YEAR_DATES]


def _days(dates: Any) -> Array:
    seconds = dates.tz_localize(None).to_numpy().astype("datetime64[ms]") - np.datetime64(0, "s")
    return np.asarray(seconds / np.timedelta64(_SECONDS_PER_DAY, "s"))


def _by_row(
    column: Column,
    codes: Array,
    texts: list[str],
    parsed: Array,
    blanks: Collection[str],
    expected: str,
) -> Array:
    for index in np.flatnonzero(np.isnan(parsed)):
        if texts[index].lower() not in BLANKS and texts[index] not in blanks:
            raise ValueError(
                f"Column '{column.name}' holds {texts[index]!r} in row "
                f"{(codes == index).argmax()}, which is not {expected}."
            )
    values: Array = np.append(parsed, np.nan)[codes]
    return values
