"""Read dates, in each order of day and month that they allow."""

import re
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd

from layerkit.tables.cells import DATE, MONTHS, PLAIN_CHARACTERS
from layerkit.tables.schema import Column

_match = re.compile(DATE, re.ASCII).fullmatch
_ORDERS = "dmy", "mdy", "ymd"
# What the parts are, by their shape: Y is four digits, n is fewer, and b is the name of a month.
_CERTAIN = {"Ynn": "ymd", "Ybn": "ymd", "Yn": "ym", "Yb": "ym", "nY": "my", "bY": "my", "bn": "my"}
_CERTAIN |= {"nbY": "dmy", "nbn": "dmy", "bnY": "mdy"}
_COMPACT = r"((?:1[89]|2[01])\d\d)(0\d|1[0-2])(\d\d)"
# For a cell that is no date as it stands. The first that fits is taken.
_RESPELLINGS = {
    re.compile(rf"{_COMPACT}T?(\d\d)(\d\d)(\d\d)?(.*)"): "{}-{}-{} {}:{}:{}{}",
    re.compile(rf"{_COMPACT}([T ].*|)"): "{}-{}-{}{}",
    re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d)"): "{}:00",
    re.compile(r"(\d\d?)(\d\d)((?:19|20)?\d\d)"): "{:0>2}/{}/{}",
    re.compile(r"(\w+ \w+) +(\d\d?) (.+) (\d{4})"): "{0} {1} {3} {2}",  # Wed Jan 31 18:30:00 2024
}
Readings = dict[str, np.ndarray]


def readings(cells: list[str], known: Column | None = None, order: str | None = None) -> Readings:
    """The dates of a column's distinct cells in each possible order, with NaT for what is none."""
    written = [cell if cell.isascii() else cell.translate(PLAIN_CHARACTERS) for cell in cells]
    has_six_digits = any(map(re.compile(r"\d{3}[,.' ]?\d{3}([.,]0*)?").fullmatch, written))
    found = (_match(cell) or _match(_respelled(cell, has_six_digits)) for cell in written)
    parts = np.array([each.groups("") if each else ("", "") for each in found], object)
    (day_of, days), (clock_of, clocks) = map(pd.factorize, parts.reshape(-1, 2).T)
    times = _times(clocks, in_utc=bool(known and known.in_utc))[clock_of]
    midnights = np.array(list(map(_days, days)), "M8[D]").reshape(-1, len(_ORDERS))[day_of]
    dates = {each: midnights[:, at] + times for at, each in enumerate(_ORDERS)}
    months = map(re.compile("((?:19|20)[0-9]{2})(0[1-9]|1[0-2])").fullmatch, written)
    dates["ym"] = np.array([m.expand(r"\1-\2") if m else None for m in months], "M8[us]")
    learned = known.date_order if known and (known.has_points or not have_points(written)) else None
    orders = _possible_orders(written, dates, learned)
    if order and (order in orders or "ym" not in (order, *orders)):
        orders = [order]
    return {each: dates[each] for each in orders}


def _respelled(cell: str, has_six_digits: bool) -> str:
    cell = re.sub(r"^(\d{1,3})[,.' ](\d{3})[,.' ]?(\d{3})?$", r"\1\2\3", cell)
    cell = re.sub(r"[.,]0*$", "", cell)
    # A spreadsheet's day counts, for 1954 to 2064. Beside six digits, 30324 has lost a zero.
    if not has_six_digits and re.fullmatch(r"[2-5]\d{4}(?:[.,]\d*)?", cell):
        seconds = round(float(cell.replace(",", ".")) * 86400)
        return str(datetime(1899, 12, 30) + timedelta(seconds=seconds))
    for pattern, spelling in _RESPELLINGS.items():
        if found := pattern.fullmatch(cell):
            return spelling.format(*found.groups("00"))
    return cell


def _days(day: str) -> list[str | None]:
    """The day under each order, as ISO spells it."""
    parts = re.findall("[0-9]+|[a-z]+", day.lower())
    shape = "".join(["b" if part.isalpha() else "Y" if len(part) == 4 else "n" for part in parts])
    return [_day(parts, _CERTAIN.get(shape, order)) for order in _ORDERS]


def _day(parts: list[str], order: str) -> str | None:
    try:
        year, month = parts[order.index("y")], parts[order.index("m")]
        century = {2: 1900 if year >= "69" else 2000, 4: 0}[len(year)]
        number = MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        day = int(parts[order.index("d")]) if "d" in order else 1
        return date(century + int(year), number, day).isoformat()
    except (LookupError, ValueError):
        return None


def _times(clocks: np.ndarray, in_utc: bool) -> np.ndarray:
    """The time since midnight, by the local clock unless `in_utc`."""
    stamps = [f"1970-01-01 {c if in_utc else re.sub('[-+].*', '', c)}".strip() for c in clocks]
    moments = pd.to_datetime(stamps, format="mixed", utc=True, errors="coerce")
    return np.asarray(moments.tz_convert(None), "M8[us]").view("m8[us]")


def have_points(cells: list[str]) -> bool:
    return any("." in cell[1:3] and cell[0].isdigit() for cell in cells)


def _possible_orders(cells: list[str], dates: Readings, learned: str | None) -> list[str]:
    """The orders that read the most cells, less those that nobody would mean, unless `learned`."""
    valid = {order: reading[~np.isnat(reading)] for order, reading in dates.items()}
    most = max(map(len, valid.values()))
    orders = [order for order in dates if len(valid[order]) == most]
    if learned in orders or not most:
        return orders
    if "dmy" in orders and "mdy" in orders and have_points(cells):
        orders.remove("mdy")  # Countries that write points put the day first.
    if "ymd" in orders and len(orders) > 1:
        span = {order: np.ptp(valid[order]) for order in orders}
        is_closest = span["ymd"] == min(span.values())
        if not any(map(_match, cells)):  # 240312 usually has its year first.
            return [order for order in orders if order in ("ymd", "ym") or not is_closest]
        if not is_closest:  # 15/01/24 and 28/03/24 would be thirteen years apart.
            orders.remove("ymd")
    return orders
