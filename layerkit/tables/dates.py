"""Read a column of dates, in each order of day and month that it allows."""

import pandas as pd

from layerkit.tables.cells import CLOCK, DATE, WEEKDAY, plain_characters

# Formats for a date whose parts are joined by single spaces.
_CERTAIN = ("%Y %m %d", "%Y %m", "%m %Y", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %Y")
_CERTAIN += ("%Y %b %d", "%Y %b", "%b %y")  # type: ignore[assignment]
_BY_ORDER = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_UNIT = "datetime64[us]"


def readings(cells: pd.Series) -> dict[str, pd.Series]:
    """The dates under each order, with NaT for a cell that is none. Zoned times become UTC."""
    codes, distinct = pd.factorize(cells)  # Most columns repeat their dates.
    return {
        order: dates.iloc[codes].set_axis(cells.index)
        for order, dates in _readings(pd.Series(distinct)).items()
    }


def _readings(cells: pd.Series) -> dict[str, pd.Series]:
    cells = plain_characters(cells)
    cells = cells.where(cells.str.fullmatch(DATE), "")
    day_codes, days = pd.factorize(cells.str.replace(rf"(?:T|,? +){CLOCK}$", "", regex=True))
    days = days.str.replace(f"^{WEEKDAY}", "", regex=True)
    days = days.str.replace(r"([A-Za-z]{3})[A-Za-z]*", r" \1 ", regex=True)
    days = days.str.replace("[^0-9A-Za-z]+", " ", regex=True).str.strip()
    time_of_day = _time_of_day(cells)
    certain = _parse(days, _CERTAIN)
    return {
        order: certain.fillna(_parse(days, formats)).iloc[day_codes].set_axis(cells.index)
        + time_of_day
        for order, formats in _BY_ORDER.items()
    }


def _parse(days: pd.Index, formats: tuple[str, ...]) -> pd.Series:
    dates = pd.Series(pd.NaT, range(len(days)), dtype=_UNIT)
    for spelling in formats:
        parsed = pd.to_datetime(pd.Series(days), format=spelling, errors="coerce")
        dates = dates.fillna(parsed.astype(_UNIT))
    return dates


def _time_of_day(cells: pd.Series) -> pd.Series:
    clocks = cells.str.replace(rf"^.*?(?:T|,? +)({CLOCK})$", r"\1", regex=True)
    codes, distinct = pd.factorize(clocks.where(clocks != cells, "00:00"))
    moments = pd.to_datetime("2000-01-01 " + distinct, format="mixed", utc=True, errors="coerce")
    since_midnight = (moments - pd.Timestamp("2000-01-01", tz="UTC")).as_unit("us")
    return pd.Series(since_midnight[codes], cells.index)


def possible_orders(cells: pd.Series, dates: dict[str, pd.Series]) -> list[str]:
    """The orders that read the most cells, less those that nobody would mean."""
    most = max(reading.count() for reading in dates.values())
    orders = [order for order, reading in dates.items() if reading.count() == most]
    if "dmy" in orders and "mdy" in orders and cells.str.match(r"\d\d?\.").all():
        orders.remove("mdy")  # Countries that write points put the day first.
    if "ymd" in orders and len(orders) > 1:
        # 15/01/24 and 28/03/24 would be thirteen years apart.
        span = {order: dates[order].max() - dates[order].min() for order in orders}
        if span["ymd"] > min(span.values()):
            orders.remove("ymd")
    return orders


def from_numbers(numbers: pd.Series) -> pd.Series | None:
    """Dates from numbers like 20240131, or from a spreadsheet's day counts for 1954 to 2064."""
    if numbers.between(20_000, 60_000).all():
        dates = pd.to_datetime(numbers, unit="D", origin="1899-12-30").dt.round("s")
    elif numbers.between(1800_01_01, 2200_01_01).all():
        dates = pd.to_datetime(numbers.astype(int).astype(str), format="%Y%m%d", errors="coerce")
    else:
        return None
    return dates.astype(_UNIT) if dates.notna().all() else None
