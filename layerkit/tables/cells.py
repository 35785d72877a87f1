"""What one cell looks like. The patterns are valid both for `re` and for Arrow."""

import re

import pandas as pd

TEXT = pd.StringDtype("pyarrow")
FLAG = r"(?:[cfinsz]|b?d?e?p?r?u?|@[CN]|\([b-fpru]+\))"  # Eurostat's, as in `5.2 p` and `: c`.

# In any letter case. The second kind could be categories, so it counts only among values.
MISSING = r"|\?|na|#?n/a|<na>|null|nan|\\n|#(?:div/0!|value!|ref!|name\?|num!|null!)"
MISSING_VALUE = rf"{MISSING}|none|nat|missing|[nk][./] ?[ad]\.?|\(na\)|\[[cuxz]\]|\.[a-z]"
MISSING_VALUE += rf"|[-–—−.…·:*/_?]+|: ?{FLAG}|#nv|#[^ ]+[!?]"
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
_NUMBER = rf"[-+(]?(?:{CURRENCY}\s*)?[-(]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?(?:{UNIT}| {FLAG})?[-)]?"

CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?(?: ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?"
_MONTH = (
    "(?i:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    "(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?)"
)
_DAYS = (
    r"\d{4}[-/]\d\d?(?:[-/]\d\d?)?",
    r"\d{4}[. ]\d\d?[. ]\d\d?",
    r"\d{4} ?[年년] ?\d\d? ?[月월](?: ?\d\d? ?[日号일])?",
    r"\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?",
    r"\d\d?(?:\. ?| )\d\d?(?:\. ?| )\d{4}|\d\d\.\d\d\.\d\d",
    r"\d\d?/\d{4}",
    rf"\d\d?\.?[- /]?{_MONTH}[.,]?[- /]?\d\d(?:\d\d)?",
    rf"{_MONTH}\.?[- /](?:\d\d?,?[- /])?\d{{4}}",
    rf"{_MONTH}-\d\d",  # Excel's month and year.
    rf"\d{{4}}[- /]{_MONTH}(?:[- /]\d\d?)?",
)
WEEKDAY = "(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?,? "
DATE = rf"(?:{WEEKDAY})?(?:{'|'.join(_DAYS)})(?:(?:T|,? +){CLOCK})?"

_STAMP = rf"\d{{8}}(?:T\d{{4,6}}Z?|[T ]{CLOCK})|\d{{4}}-\d\d-\d\d[T ]\d\d"
_STAMP += rf"|{WEEKDAY}{_MONTH} +\d\d? {CLOCK} \d{{4}}"
_KINDS = re.compile(
    rf"(?P<missing>(?i:{MISSING_VALUE}))|(?P<boolean>(?i:true|false))"
    rf"|(?P<date>{DATE}|{_STAMP})|(?P<clock>{CLOCK})|(?P<number>{_NUMBER})"
)


def kind_of(cell: str) -> str:
    """A first guess: "missing", "date", "clock", "number", "boolean" or "text"."""
    if len(cell) > 60 or cell in WORDS:
        return "text"
    if cell.replace(".", "", 1).isdecimal():  # Most cells, at a tenth of the cost.
        return "number"
    match = _KINDS.fullmatch(cell.translate(PLAIN_CHARACTERS))
    return str(match.lastgroup) if match else "text"


def plain_characters(cells: pd.Series) -> pd.Series:
    unusual = cells.str.contains(r"[^\x00-\x7f]")
    return cells.mask(unusual, cells[unusual].str.translate(PLAIN_CHARACTERS))
