"""Deciding what each column is: a number, a category, a date, or something to leave out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from layerkit.core.errors import one_of
from layerkit.estimators import cells, version_1
from layerkit.estimators.frames import Column, Frame
from layerkit.estimators.parsing import NEARLY_ALL, FrameReader, Spelling
from layerkit.tables import schema

NUMBER, CATEGORY, DATE, LEFT_OUT = "number", "category", "date", "left out"
IDENTIFIER, CONSTANT, EMPTY = (f"{LEFT_OUT}: {why}" for why in ("identifier", "constant", "empty"))

_FEWEST_FOR_IDENTIFIER = 10  # among fewer rows, any column may be unique by chance
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|key|index|row|rownames?)$|^unnamed: 0$)|[a-z](Id|ID)$|[编序]号$"
)


@dataclass
class Role:
    """What a column is, and how to read it.

    Attributes:
        spelling: None for a category whose labels count as they are written.
        date_format: Only in the files of the first release.
    """

    kind: str
    spelling: Spelling | None = None
    date_format: str | None = None

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Take what `dataclasses.asdict` gives, or gave in the first release."""
        kind, date_format = fields["kind"], fields["date_format"]
        if "spelling" in fields:
            spelling = fields["spelling"]
            return cls(kind, spelling and Spelling.from_dict(spelling), date_format)
        if kind not in (NUMBER, DATE):
            return cls(kind)
        spelling = Spelling(schema.Column(kind), fields["blanks"])
        return cls(kind, spelling, date_format if kind == DATE else None)

    @property
    def used(self) -> bool:
        return not self.kind.startswith(LEFT_OUT)

    def read(self, column: Column) -> Column:
        """Return the column with values in place of text. Times with a zone become UTC."""
        if self.spelling is None or (self.kind == NUMBER and _is_typed(column)):
            return column
        if self.date_format:
            column = version_1.with_dates(column, self.date_format, self.spelling.blanks)
        if self.kind == DATE and column.dtype.kind != "M":
            column = _years_as_dates(column)
        if self.kind == DATE and column.dtype.kind == "M":
            return column.dt.tz_convert(None) if column.dt.tz else column
        return self.spelling.read(column)


def read(frame: Frame, roles: Mapping[str, Role]) -> Frame:
    """Return the columns that are used, each read as its role says."""
    frame = frame.reset_index(drop=True)
    columns = {name: role.read(frame[name]) for name, role in roles.items() if role.used}
    return pd.DataFrame(columns, frame.index, copy=False)


def decide(frame: Frame, named: bool, chosen: Mapping[str, str] | None) -> dict[str, Role]:
    """Return each column's role. Those in `chosen` are taken as given."""
    chosen = {str(name): kind for name, kind in (chosen or {}).items()}
    for name, kind in chosen.items():
        one_of(f"column_roles['{name}']", kind, NUMBER, CATEGORY, DATE, LEFT_OUT)
        if name not in frame.columns:
            raise ValueError(f"`column_roles` names '{name}', but X has {list(frame.columns)}.")
    frame = frame.reset_index(drop=True)
    written = [name for name in frame.columns if _is_written(frame[name], chosen.get(name))]
    reader = FrameReader(frame[written], blanks=[])
    roles, counters = {}, []
    for name, column in frame.items():
        role = _likely_role(column, chosen.get(name), reader if name in written else None)
        values = role.read(column)
        roles[name] = role if name in chosen and not role.spelling else _if_of_use(role, values)
        if roles[name].kind == NUMBER and name not in chosen and named and _counts_rows(values):
            counters.append(name)
    # A counter that is all there is to learn from must be a measurement, such as a time step.
    if sum(role.used for role in roles.values()) > len(counters):
        roles |= {name: Role(IDENTIFIER) for name in counters}
    return roles


def _is_typed(column: Column) -> bool:
    return column.dtype.kind == "M" or cells.holds_numbers(column)


def _is_written(column: Column, chosen: str | None) -> bool:
    """Whether training has to find out how this column is spelled."""
    if chosen:
        return chosen in (NUMBER, DATE) and not _is_typed(column)
    return not (_is_typed(column) or isinstance(column.dtype, pd.CategoricalDtype))


def _likely_role(column: Column, chosen: str | None, reader: FrameReader | None) -> Role:
    if reader:
        spelling = Spelling.learn(reader, column.name, chosen)
        return Role({"text": CATEGORY, "date": DATE}.get(spelling.column.kind, NUMBER), spelling)
    if chosen in (CATEGORY, LEFT_OUT) or not _is_typed(column):
        return Role(chosen or CATEGORY)
    kind = chosen or (DATE if column.dtype.kind == "M" else NUMBER)
    return Role(kind, Spelling(schema.Column(kind)))


def _if_of_use(role: Role, values: Column) -> Role:
    """Return the role, or the reason to leave out a column with these values."""
    if role.kind != CATEGORY:
        filled, distinct = values.count(), 1 + (values.count() and values.min() != values.max())
    else:
        codes, texts = cells.labels(values)
        filled, distinct = (codes >= 0).sum(), len(texts)
        if distinct >= max(_FEWEST_FOR_IDENTIFIER, NEARLY_ALL * filled):
            return Role(IDENTIFIER)
    if not filled:
        return Role(EMPTY)
    return Role(CONSTANT) if filled == len(values) and distinct == 1 else role


def _years_as_dates(column: Column) -> Column:
    """A bare 2024 is a date only where the user says that the column holds dates."""
    if all(re.fullmatch(r"\d{4}(\.0)?", str(cell)) for cell in column.dropna()):
        return pd.to_datetime(column.astype("string").str[:4], format="%Y")
    return column


def _counts_rows(column: Column) -> bool:
    """Whether these are distinct whole numbers that are named like a key, or count from near 0.

    The rows may be a shuffled part of the table, so the numbers need not be in order or complete.
    """
    values = cells.numbers(column)
    count = len(values)
    if count < _FEWEST_FOR_IDENTIFIER or (values != np.round(values)).any() or not column.is_unique:
        return False
    dense = 0 <= values.min() <= count / 2 and values.max() <= 2 * count
    # A few small measurements, such as ages, can be distinct by chance.
    ordered = count >= 3 * _FEWEST_FOR_IDENTIFIER or (np.diff(values) == 1).all()
    return bool(_IDENTIFIER_NAME.search(column.name) or (dense and ordered))
