"""How a table was read, so that a later file can be read in the same way."""

import difflib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from layerkit.tables.options import TableError, listed, quoted


@dataclass
class Column:
    kind: str  # "number", "date", "boolean" or "text"
    unit: str = ""  # Written beside each number, such as "kg".
    date_order: str | None = None
    na_is_a_code: bool = False  # Among two-letter codes, NA is Namibia or North America.
    decimal: str | None = None
    has_points: bool = False  # Whether `date_order` was learned from dates like 01.31.2024.
    in_utc: bool = False  # Whether a time with a zone becomes UTC, as in the first release.


@dataclass
class Schema:
    """Plain data: `dataclasses.asdict` gives what `from_dict` takes."""

    names: list[str]  # Every column of the file, in order.
    columns: dict[str, Column]  # Those that a later file must have.
    has_header: bool = True
    separator: str | None = None
    decimal: str | None = None
    missing: list[str] = field(default_factory=list)
    target: str | None = None  # A later file without a header may leave this column out.

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Schema":
        older: Any = {"in_utc": True}
        columns: Any = {name: Column(**older | each) for name, each in fields["columns"].items()}
        return cls(**fields | {"columns": columns})


def normal(text: str) -> str:
    """Text without its letter case and character width, and with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def folded(name: str) -> str:
    """What is the same in `Passenger ID`, `passenger_id` and `PassengerId`."""
    return normal(name).replace("_", "").replace(" ", "")


def find_column(wanted: str, names: Iterable[str], by_position: bool = True) -> str:
    """Return the name that `wanted` means: itself, another spelling, or a position from 1."""
    names = list(names)
    if wanted in names:
        return wanted
    alike = [name for name in names if folded(name) == folded(wanted)]
    if len(alike) == 1:
        return alike[0]
    if by_position and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    spellings = {folded(name): name for name in names}
    advice = f"The columns are {listed(map(quoted, names))}."
    if nearest := difflib.get_close_matches(folded(wanted), spellings, n=1, cutoff=0.5):
        advice = f"Did you mean {quoted(spellings[nearest[0]])}?"
    raise TableError(f"There is no column {quoted(wanted)}. {advice}")
