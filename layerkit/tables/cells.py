"""What one cell looks like. The patterns are valid both for `re` and for Arrow."""

import re

import pandas as pd

TEXT = pd.StringDtype("pyarrow")

# In lower case. The second set could be categories, so it counts only among numbers and dates.
MISSING = {"", "?", "na", "n/a", "#n/a", "<na>", "null", "nan", "\\n"}
MISSING |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
MISSING_VALUE = MISSING | {"none", "nat", "n.a.", "-", "--", "–", "—", ".", "..", "...", "…"}
WORDS = ["Na", "Nan", "Null"]  # Sodium, and names.

# Full-width characters, the typographic minus and the no-break spaces, as plain ASCII.
PLAIN_CHARACTERS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
PLAIN_CHARACTERS |= dict(zip(map(ord, "−’\xa0\u202f\u2009"), map(ord, "-'   "), strict=True))

CURRENCY = "(?:(?:US|R|A|C|HK)?[$€£¥￥₹₽₩]|(?:EUR|USD|GBP|CHF|CNY|CAD|AUD|JPY|INR) )"
UNIT = (
    rf"\s?(?:%|{CURRENCY}|EUR|USD|GBP|CHF|CNY|kr|zł|Kč|°[CF]?|℃|[kmµ]g|[kcmµ]m|m[lL²³]|lbs?|kWh?|km/h|mph"
    r"|m/s|h?Pa|ppm|[kM]?Hz|[kMG]B|hp|cc|ft|oz|min|ms|pcs|[万亿]?元|万|岁|人|㎡|平米|公斤)"
    r"|\s(?:[gmshtlLVW]|in|sq ?ft|years|days|hours)"
)
_NUMBER = rf"[-+(]?(?:{CURRENCY}\s*)?[-(]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?(?:{UNIT})?[-)]?"

CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?(?: ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?"
_MONTH = (
    "(?i:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    "(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?)"
)
_DAYS = (
    r"\d{4}[-/]\d\d?(?:[-/]\d\d?)?",
    r"\d{4}\.\d\d?\.\d\d?",
    r"\d{4} ?[年년] ?\d\d? ?[月월](?: ?\d\d? ?[日号일])?",
    r"\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?",
    r"\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d",
    r"\d\d?/\d{4}",
    rf"\d\d?\.?[- /]?{_MONTH}[.,]?[- /]?\d\d(?:\d\d)?",
    rf"{_MONTH}\.?[- /](?:\d\d?,?[- /])?\d{{4}}",
    rf"{_MONTH}-\d\d",  # Excel's month and year.
    rf"\d{{4}}[- /]{_MONTH}(?:[- /]\d\d?)?",
)
WEEKDAY = "(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?,? "
DATE = rf"(?:{WEEKDAY})?(?:{'|'.join(_DAYS)})(?:(?:T|,? +){CLOCK})?"

_KINDS = re.compile(rf"(?P<date>{DATE})|(?P<clock>{CLOCK})|(?P<number>{_NUMBER})")


def kind_of(cell: str) -> str:
    """A first guess: "missing", "date", "clock", "number", "boolean" or "text"."""
    if (
        len(cell) <= 60 and cell.replace(".", "", 1).isdecimal()
    ):  # Most cells, at a tenth of the cost.
        return "number"
    if cell.lower() in MISSING_VALUE and cell not in WORDS:
        return "missing"
    if cell.lower() in ("true", "false"):
        return "boolean"
    if len(cell) > 60:
        return "text"
    match = _KINDS.fullmatch(cell.translate(PLAIN_CHARACTERS))
    return str(match.lastgroup) if match else "text"


def plain_characters(cells: pd.Series) -> pd.Series:
    unusual = cells.str.contains(r"[^\x00-\x7f]")
    if not unusual.any():
        return cells
    return cells.mask(unusual, cells[unusual].str.translate(PLAIN_CHARACTERS))
