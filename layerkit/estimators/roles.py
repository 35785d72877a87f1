"""Deciding what each column is: a number, a category, a date, or something to leave out."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from layerkit.errors import one_of
from layerkit.estimators import cells
from layerkit.estimators.frames import Column, Frame
from layerkit.parameter import Array

NUMBER, CATEGORY, DATE, LEFT_OUT = "number", "category", "date", "left out"
IDENTIFIER, CONSTANT, EMPTY = (f"{LEFT_OUT}: {why}" for why in ("identifier", "constant", "empty"))

_NEARLY_ALL = 0.95
_FEWEST_FOR_IDENTIFIER = 10  # among fewer rows, any column may be unique by chance
_SAMPLE = 200  # texts that are parsed to find out whether parsing them all is worth it
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|key|index|row|rownames?)$|^unnamed: 0$)|[a-z](Id|ID)$|[编序]号$"
)


@dataclass
class Role:
    """What a column is, and how to read it.

    Attributes:
        blanks: Stray words that training met among numbers or dates, and read as missing cells.
    """

    kind: str
    date_format: str = cells.ISO
    blanks: list[str] = field(default_factory=list)

    @property
    def used(self) -> bool:
        return not self.kind.startswith(LEFT_OUT)


def decide(frame: Frame, named: bool, chosen: Mapping[str, str] | None) -> dict[str, Role]:
    """Return each column's role. Those in `chosen` are taken as given."""
    chosen = {str(name): kind for name, kind in (chosen or {}).items()}
    for name, kind in chosen.items():
        one_of(f"column_roles['{name}']", kind, NUMBER, CATEGORY, DATE, LEFT_OUT)
        if name not in frame.columns:
            raise ValueError(f"`column_roles` names '{name}', but X has {list(frame.columns)}.")
    roles = {name: _role(frame[name], chosen.get(name)) for name in frame.columns}
    numbers = [name for name, role in roles.items() if role.kind == NUMBER and name not in chosen]
    counters = [name for name in numbers if named and _counts_rows(frame[name], roles[name])]
    # A counter that is all there is to learn from must be a measurement, such as a time step.
    if sum(role.used for role in roles.values()) > len(counters):
        roles |= {name: Role(IDENTIFIER) for name in counters}
    return roles


def _role(column: Column, chosen: str | None) -> Role:
    if chosen in (CATEGORY, LEFT_OUT):
        return Role(chosen)
    if column.dtype.kind == "M" or cells.holds_numbers(column):
        kind = chosen or (DATE if column.dtype.kind == "M" else NUMBER)
        if column.isna().all():
            return Role(EMPTY)
        return Role(CONSTANT if column.notna().all() and column.min() == column.max() else kind)
    codes, texts = cells.labels(column)
    counts = np.bincount(codes[codes >= 0], minlength=len(texts))
    if not texts:
        return Role(EMPTY)
    if counts[0] == len(column):
        return Role(CONSTANT)
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if chosen or not declared:
        for role in _readings(texts, counts):
            if chosen in (None, role.kind):
                return role
    unique = len(texts) >= max(_FEWEST_FOR_IDENTIFIER, _NEARLY_ALL * counts.sum())
    return Role(chosen or (IDENTIFIER if unique else CATEGORY))


def _readings(texts: list[str], counts: Array) -> Iterator[Role]:
    """Yield the roles, of number and date, that fit nearly all of the cells."""
    filled = [index for index, text in enumerate(texts) if text.lower() not in cells.BLANKS]
    if not filled:
        return
    texts, counts = [texts[index] for index in filled], counts[filled]
    sample = sorted(texts[:: -(-len(texts) // _SAMPLE)])

    def strays(parsed: Array) -> list[str] | None:
        failed = np.isnan(parsed)
        fits = counts[~failed].sum() >= _NEARLY_ALL * counts.sum()
        return sorted(texts[index] for index in np.flatnonzero(failed)) if fits else None

    def is_code(text: str) -> bool:
        return bool(re.fullmatch(r"0\d{2,}", text))

    could_be_numbers = np.isfinite(cells.parse_numbers(sample)).any()
    if could_be_numbers and not any(map(is_code, sample)):
        blanks = strays(cells.parse_numbers(texts))
        if blanks is not None:
            yield Role(NUMBER, blanks=blanks)
    formats = [
        date_format
        for date_format in cells.date_formats(sample[len(sample) // 2])
        if np.isfinite(cells.parse_days(sample, date_format)).mean() >= 0.5
    ]
    fitting = {each: strays(cells.parse_days(texts, each)) for each in dict.fromkeys(formats)}
    dates = [Role(DATE, each, blanks) for each, blanks in fitting.items() if blanks is not None]
    yield from sorted(dates, key=lambda role: len(role.blanks))


def _counts_rows(column: Column, role: Role) -> bool:
    """Whether these are distinct whole numbers that are named like a key, or count from near 0.

    The rows may be a shuffled part of the table, so the numbers need not be in order or complete.
    """
    values = cells.numbers(column, role.blanks)
    count = len(values)
    if count < _FEWEST_FOR_IDENTIFIER or (values != np.round(values)).any() or not column.is_unique:
        return False
    dense = 0 <= values.min() <= count / 2 and values.max() <= 2 * count
    # A few small measurements, such as ages, can be distinct by chance.
    ordered = count >= 3 * _FEWEST_FOR_IDENTIFIER or (np.diff(values) == 1).all()
    return bool(_IDENTIFIER_NAME.search(column.name) or (dense and ordered))
