"""What a user can say about a file, and the error that asks for it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from layerkit.core.errors import one_of


class TableError(ValueError):
    """A file is no table, or could be read in two ways."""


@dataclass(frozen=True)
class Options:
    """Answers to what a file leaves open. Whatever is None is worked out from the file."""

    encoding: str | None = None
    separator: str | None = None  # One character. A space stands for any run of white space.
    sheet: str | None = None
    header: bool | None = None
    skip_lines: Collection[int] = ()  # Counted from 1, as in an editor.
    decimal: str | None = None
    date_order: str | None = None
    missing: Sequence[str | float] = ()  # More values that mean "no value".
    text: Sequence[str] = ()  # Columns to leave as text.

    def __post_init__(self) -> None:
        if self.header is not None and not isinstance(self.header, bool):
            raise ValueError(f"`header` must be True, False or None, not {self.header!r}.")
        one_of("decimal", self.decimal, None, ".", ",")
        one_of("date_order", self.date_order, None, "dmy", "mdy", "ymd", "ym")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"`separator` must be one character, not {self.separator!r}.")
        for name in ("skip_lines", "missing", "text"):
            if isinstance(value := getattr(self, name), str | int | float):
                object.__setattr__(self, name, [value])
        object.__setattr__(self, "skip_lines", frozenset(self.skip_lines))  # Asked for every line.


def quoted(cell: object) -> str:
    """Show a cell in a message: on one line, cut short, with control characters spelled out."""
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(items: Iterable[object], most: int = 20) -> str:
    """Show the first few items in a message, and count the rest."""
    words = list(map(str, items))
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if words[most:] else "")


def lines(numbers: Sequence[int]) -> str:
    return f"line{'s' * (len(numbers) > 1)} {listed(numbers, 5)}"
