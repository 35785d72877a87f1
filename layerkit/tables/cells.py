"""What one cell looks like. The patterns are valid both for `re` and for Arrow."""

import re
from collections import Counter

import pandas as pd

TEXT = pd.StringDtype("pyarrow")
FLAG = r"(?:[cfinsz]|b?d?e?p?r?u?|@[CN]|\([b-fpru]+\))"  # Eurostat's, as in `5.2 p` and `: c`.

# In any letter case. The second kind could be categories, so it counts only among values.
MISSING = r"|\?|na|#?n/a|<na>|null|nan|\\n|#(?:div/0!|value!|ref!|name\?|num!|null!)"
MISSING_VALUE = rf"{MISSING}|none|nat|missing|[nk][./] ?[ad]\.?|\(na\)|\[[cuxz]\]|\.[a-z]"
MISSING_VALUE += rf"|[-–—−.…·:*/_?]+|: ?{FLAG}|#nv|#[^ ]+[!?]"
SAMPLE = 200  # Cells that are enough to tell the kind of a column.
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
ZERO = rf"({CURRENCY}) *-|- *({CURRENCY})"  # As accountants write it.

CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?(?: ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?"
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = f"(?i:(?:{'|'.join(MONTHS)})(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?)"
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
DATE = rf"(?:{WEEKDAY})?({'|'.join(_DAYS)})(?:(?:T|,? +)({CLOCK}))?"

_STAMP = rf"\d{{8}}(?:T\d{{4,6}}Z?|[T ]{CLOCK})|\d{{4}}-\d\d-\d\d[T ]\d\d"
_STAMP += rf"|{WEEKDAY}{_MONTH} +\d\d? {CLOCK} \d{{4}}"
_KINDS = re.compile(
    rf"(?P<missing>(?i:{MISSING_VALUE}))|(?P<boolean>(?i:true|false))"
    rf"|(?P<date>{DATE}|{_STAMP})|(?P<clock>{CLOCK})|(?P<number>{_NUMBER}|{ZERO})"
)


def kind_of(cell: str) -> str:
    """A first guess: "missing", "date", "clock", "number", "boolean" or "text"."""
    if len(cell) > 60 or cell in WORDS:
        return "text"
    if cell.replace(".", "", 1).isdecimal():  # Most cells, at a tenth of the cost.
        return "number"
    match = _KINDS.fullmatch(cell if cell.isascii() else cell.translate(PLAIN_CHARACTERS))
    return str(match.lastgroup) if match else "text"


def usual_kind(sample: list[str]) -> str:
    """The kind of most of these cells, none of which is missing."""
    kinds = {cell: kind_of(cell) for cell in set(sample)}
    # Counted once each as well, so that numbers show among many cells of "unknown".
    for counts in (Counter(map(kinds.__getitem__, sample)), Counter(kinds.values())):
        for kind in ("number", "date", "boolean"):
            if counts[kind] > counts.total() / 2:
                return kind
    return "text"
