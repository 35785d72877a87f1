"""Dates for the estimators of the first release, which stored a format and used the local clock."""

import pandas as pd

from layerkit.estimators import cells
from layerkit.estimators.frames import Column

_ZONE = r"(:\d\d(?:\.\d+)?) ?(?:Z|[+-]\d\d:?\d\d)$"


def with_dates(column: Column, date_format: str, blanks: list[str]) -> Column:
    """Return the column with a date in place of each cell that the stored format reads."""
    if column.dtype.kind == "M":
        return column.dt.tz_localize(None)
    codes, texts = cells.labels(column)
    written = pd.Series([*texts, ""], dtype=object)
    local = written.mask(written.isin(blanks), "").str.replace(_ZONE, r"\1", regex=True)
    for spelling in "ISO8601", date_format:
        dates = pd.to_datetime(local, format=spelling, errors="coerce", utc=True)
        written = written.mask(dates.notna(), dates.dt.tz_localize(None).astype(object))
    return written.iloc[codes].set_axis(column.index).rename(column.name)
