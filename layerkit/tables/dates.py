"""Read a column of dates, in each order of day and month that it allows."""

import pandas as pd

from layerkit.tables.cells import CLOCK, DATE, TEXT, WEEKDAY, plain_characters
from layerkit.tables.schema import Column

# Formats for a date whose parts are joined by single spaces.
_CERTAIN = ["%Y %m %d", "%Y %m", "%m %Y", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %Y"]
_CERTAIN += ["%Y %b %d", "%Y %b", "%b %y"]
_BY_ORDER = {"dmy": ["%d %m %Y", "%d %m %y"], "mdy": ["%m %d %Y", "%m %d %y"], "ymd": ["%y %m %d"]}
_UNIT = "datetime64[us]"
# Applied in turn to the cells that are no date as they stand.
_RESPELLINGS = {
    r"^(\d{5})$": r"0\1",
    r"^(\d{8})T?(\d\d)(\d\d)(\d\d)": r"\1 \2:\3:\4",
    r"^(\d{8})T?(\d\d)(\d\d)": r"\1 \2:\3",
    r"^((?:1[89]|2[01])\d\d)(0\d|1[0-2])(\d\d)($|[T ])": r"\1-\2-\3\4",
    r"^(\d{4}-\d\d-\d\d[T ]\d\d)$": r"\1:00",
    r"^(\d\d?)(\d\d)((?:19|20)?\d\d)$": r"\1/\2/\3",
    r"^(\w+ \w+) +(\d\d?) (.+) (\d{4})$": r"\1 \2 \4 \3",  # Wed Jan 31 18:30:00 2024
}
Readings = dict[str, pd.Series]


def readings(cells: pd.Series, known: Column | None = None, order: str | None = None) -> Readings:
    """The dates under each possible order, with NaT for a cell that is none. Zones become UTC."""
    codes, distinct = pd.factorize(cells)  # Most columns repeat their dates.
    written = plain_characters(pd.Series(distinct))
    spelled = _respelled(written)
    day_codes, days = pd.factorize(spelled.str.replace(rf"(?:T|,? +){CLOCK}$", "", regex=True))
    days = days.str.replace(f"^{WEEKDAY}", "", regex=True)
    days = days.str.replace(r"([A-Za-z]{3})[A-Za-z]*", r" \1 ", regex=True)
    days = days.str.replace("[^0-9A-Za-z]+", " ", regex=True).str.strip()
    time_of_day = _time_of_day(spelled)
    dates = {
        each: _parse(days, _CERTAIN + formats).take(day_codes).set_axis(written.index) + time_of_day
        for each, formats in _BY_ORDER.items()
    }
    dates["ym"] = _parse(written.where(written.str.fullmatch(r"(?:19|20)\d{4}")), ["%Y%m"])
    dates = {each: reading.take(codes).set_axis(cells.index) for each, reading in dates.items()}
    learned = known.date_order if known and (known.has_points or not have_points(cells)) else None
    orders = _possible_orders(cells, dates, learned)
    if order and (order in orders or "ym" not in (order, *orders)):
        orders = [order]
    return {each: dates[each] for each in orders}


def _respelled(cells: pd.Series) -> pd.Series:
    """Each cell as `DATE` spells it, or empty."""
    others = cells[~cells.str.fullmatch(DATE)]
    others = others.str.replace(r"^(\d{1,3})[,.' ](\d{3})[,.' ]?(\d{3})?$", r"\1\2\3", regex=True)
    others = others.str.replace(r"[.,]0*$", "", regex=True)
    if not others.str.fullmatch(r"\d{6}").any():  # Else 30324 has lost a zero.
        # A spreadsheet's day counts, for 1954 to 2064.
        counts = others[others.str.fullmatch(r"[2-5]\d{4}(?:[.,]\d*)?")].str.replace(",", ".")
        days = pd.to_datetime(counts.astype(float), unit="D", origin="1899-12-30").dt.round("s")
        others = days.astype(TEXT).reindex(others.index).fillna(others)
    for pattern, spelling in _RESPELLINGS.items():
        others = others.str.replace(pattern, spelling, regex=True)
    return others.where(others.str.fullmatch(DATE), "").reindex(cells.index).fillna(cells)


def _parse(days: pd.Index | pd.Series, formats: list[str]) -> pd.Series:
    dates = pd.Series(pd.NaT, range(len(days)), dtype=_UNIT)
    for spelling in formats:
        if dates.hasnans:
            parsed = pd.to_datetime(pd.Series(days), format=spelling, errors="coerce")
            dates = dates.fillna(parsed.astype(_UNIT))
    return dates


def _time_of_day(cells: pd.Series) -> pd.Series:
    clocks = cells.str.replace(rf"^.*?(?:T|,? +)({CLOCK})$", r"\1", regex=True)
    codes, distinct = pd.factorize(clocks.where(clocks != cells, "00:00"))
    moments = pd.to_datetime("2000-01-01 " + distinct, format="mixed", utc=True, errors="coerce")
    since_midnight = (moments - pd.Timestamp("2000-01-01", tz="UTC")).as_unit("us")
    return pd.Series(since_midnight[codes], cells.index)


def have_points(cells: pd.Series) -> bool:
    return bool(cells.str.match(r"\d\d?\.").any())


def _possible_orders(cells: pd.Series, dates: Readings, learned: str | None) -> list[str]:
    """The orders that read the most cells, less those that nobody would mean, unless `learned`."""
    most = max(reading.count() for reading in dates.values())
    orders = [order for order, reading in dates.items() if reading.count() == most]
    if learned in orders or not most:
        return orders
    if "dmy" in orders and "mdy" in orders and have_points(cells):
        orders.remove("mdy")  # Countries that write points put the day first.
    if "ymd" in orders and len(orders) > 1:
        span = {order: dates[order].max() - dates[order].min() for order in orders}
        is_closest = span["ymd"] == min(span.values())
        if not cells.str.contains(DATE).any():  # 240312 usually has its year first.
            return [order for order in orders if order in ("ymd", "ym") or not is_closest]
        if not is_closest:  # 15/01/24 and 28/03/24 would be thirteen years apart.
            orders.remove("ymd")
    return orders
