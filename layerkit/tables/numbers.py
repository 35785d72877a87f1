"""Read a column of numbers, whatever its decimal mark, digit groups, signs and unit."""

import re

import numpy as np
import pandas as pd

from layerkit.tables.cells import CURRENCY, FLAG, PLAIN_CHARACTERS, UNIT, ZERO

PLAIN = r"[-+]?[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?"
# 1.234 and 1,234 are each a little over one in some countries and over a thousand in others.
EITHER_WAY = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_QUANTITY = re.compile(
    r"(?i)(?:^|[^a-z])(?:(?:week)?day|doy|dd|month|mon?|mm|year|yr|yy|week|hour|hr|hh|min|minute"
    r"|sec|second|quarter|age|count|qty|quantity|amount|score|tag|monat|stunde|jour|mois|d[ií]a"
    r"|mes|hora)s?(?![a-z])(?!.*(?:id|code)$)|^[年月日时時分]份?$"
)
_NO_GROUP = r"(?:^[-+]?0|[0-9]{4})\.|\.(?:[0-9]{0,2}$|[0-9]{4}|[0-9]*[eE])"


def _fit(digits: pd.Series, mark: str) -> pd.Series:
    group = "[,' ]" if mark == "." else "[.' ]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})"
    number = rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    return digits.str.fullmatch(number.replace(r"\d", "[0-9]")).astype(bool)  # No other script.


class Numbers:
    """Cells with their units taken off and their signs in front."""

    def __init__(self, cells: pd.Series) -> None:
        self.digits, self.units = cells, None
        self.are_plain = cells.str.fullmatch(PLAIN).all()  # That spares most of the work.
        if self.are_plain or cells.str.fullmatch("[-+]?[0-9.,]+(?:[eE][-+]?[0-9]+)?").all():
            return
        unusual = cells.str.contains(r"[^\x00-\x7f]")
        cells = cells.mask(unusual, cells[unusual].str.translate(PLAIN_CHARACTERS))
        # Accountants write $(5.00) or ($5.00) for a loss, and $- for zero.
        cells = cells.str.replace(rf"^({CURRENCY})?\s*\(([^-+]+)\)$", r"-\1\2", regex=True)
        cells = cells.str.replace(rf"^(?:{ZERO})$", r"\1\2 0", regex=True)
        cells = cells.str.replace(r"^([^-+]+)-$", r"-\1", regex=True)
        digits = cells.str.replace(rf"^(-?){CURRENCY}\s*", r"\1", regex=True)
        digits = digits.str.replace(rf"([\d.])(?:{UNIT}| {FLAG})$", r"\1", regex=True)
        units = cells.str.replace(r"[\d\s.,'+-]", "", regex=True).where(digits != cells, "")
        # Beside a unit, the d of `5 d` is no flag. Nor is a lone s.
        are_flags = units.str.fullmatch(FLAG).all() and not units.isin(["", "s"]).all()
        self.digits, self.units = digits, None if are_flags else units

    def own_mark(self) -> str | None:
        """The decimal mark that these cells prove, if they prove one."""
        if self.are_plain:
            is_shown = any(re.search(_NO_GROUP, cell) for cell in self.digits.head(20))  # Usually.
            return "." if is_shown or self.digits.str.contains(_NO_GROUP).any() else None
        telling = self.digits[~self.digits.str.fullmatch(EITHER_WAY)]
        point, comma = _fit(telling, ".").sum(), _fit(telling, ",").sum()
        if point != comma:
            return "." if point > comma else ","
        if self.units is not None and self.units.isin(["$", "US$", "£"]).all():
            return "." if self.digits.str.contains(",").any() else None  # $1,234 has no decimals.
        # Beside a bare 450, the zeros in 12,000 are not decimals: those would be on all or none.
        if self.digits.str.contains(r",\d\d0$").any() and self.digits.str.isdigit().any():
            return "."
        return None

    def values(self, mark: str) -> tuple[pd.Series, str]:
        """The numbers, NaN where a cell is none or has another unit, and their unit."""
        digits = self.digits
        if mark == "," or not self.are_plain:
            digits = digits.where(_fit(digits, mark))
            digits = digits.str.replace("[,' ]" if mark == "." else "[.' ]", "", regex=True)
            digits = digits.str.replace(",", ".")
        numbers = digits.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
        values = pd.Series(numbers, digits.index).where(np.isfinite(numbers))
        if self.units is None or values.isna().all():
            return values, ""
        unit = str(self.units[values.notna()].mode().iloc[0])
        # A bare 12 among kilograms is 12 kg, but among percentages it could be 1200%.
        return values.where(self.units.isin([unit] if unit == "%" else [unit, ""])), unit


def are_codes(name: str, cells: pd.Series) -> bool:
    """Whether as numbers they would lose something: 00501 its zeros, or 5 b its letter."""
    if _QUANTITY.search(re.sub("([a-z])([A-Z])", r"\1 \2", name)) or "." in cells.iloc[0]:
        return False  # Only the name tells a padded day from a department.
    if cells.head(1000).str.fullmatch(r"\d{16,}|\d\d? [b-f]").all():
        return True
    return bool(cells.str.fullmatch(r"0\d+").any() and not cells.str.contains(r"[.,]\d|^-").any())
