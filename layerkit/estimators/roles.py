"""Deciding what each column is: a number, a category, a date, or something to leave out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from layerkit.core.errors import one_of
from layerkit.core.parameter import Array
from layerkit.estimators import cells, version_1
from layerkit.estimators.cells import Labels, Values
from layerkit.estimators.frames import Column, Frame
from layerkit.estimators.parsing import NEARLY_ALL, Learner, Spelling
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

    def read(self, column: Column) -> Array | Labels:
        """Return numbers, dates or labels. A time with a zone keeps its local clock."""
        if self.spelling is None:
            return cells.labels(column)
        if self.kind == NUMBER and _is_typed(column):
            return cells.numbers(column)
        if self.date_format:
            column = version_1.with_dates(column, self.date_format, self.spelling.blanks)
        if self.kind == DATE and column.dtype.kind != "M":
            column = _years_as_dates(column)
        if self.kind == DATE and column.dtype.kind == "M":
            return np.asarray(pd.DatetimeIndex(column).tz_localize(None))
        return self.spelling.read(column)


def read(frame: Frame, roles: Mapping[str, Role]) -> Values:
    """Return the columns that are used, each read as its role says."""
    table = Values(len(frame))
    for name, role in roles.items():
        if role.used:
            table.add(name, role.read(frame[name]))
    return table


def decide(
    frame: Frame, named: bool, chosen: Mapping[str, str] | None
) -> tuple[dict[str, Role], Values]:
    """Return each column's role, and what `read` would. Those in `chosen` are taken as given."""
    chosen = {str(name): kind for name, kind in (chosen or {}).items()}
    for name, kind in chosen.items():
        one_of(f"column_roles['{name}']", kind, NUMBER, CATEGORY, DATE, LEFT_OUT)
        if name not in frame.columns:
            raise ValueError(f"`column_roles` names '{name}', but X has {list(frame.columns)}.")
    learner = Learner({n: c for n, c in frame.items() if _is_written(c, chosen.get(n))})
    roles, columns, counters = {}, {}, []
    for name, column in frame.items():
        if chosen.get(name) == LEFT_OUT:
            roles[name] = Role(LEFT_OUT)
            continue
        role, values = _likely_role(column, chosen.get(name), learner)
        roles[name] = role if name in chosen and not role.spelling else _if_of_use(role, values)
        columns[name] = values
        if roles[name].kind == NUMBER and name not in chosen and named:
            counters += [name] * _counts_rows(name, np.asarray(values))
    # A counter that is all there is to learn from must be a measurement, such as a time step.
    if sum(role.used for role in roles.values()) > len(counters):
        roles |= {name: Role(IDENTIFIER) for name in counters}
    table = Values(len(frame))
    for name, values in columns.items():
        if roles[name].used:
            table.add(name, values)
    return roles, table


def _is_typed(column: Column) -> bool:
    return column.dtype.kind == "M" or cells.holds_numbers(column)


def _is_written(column: Column, chosen: str | None) -> bool:
    """Whether training has to find out how this column is spelled."""
    if chosen:
        return chosen in (NUMBER, DATE) and not _is_typed(column)
    return not (_is_typed(column) or isinstance(column.dtype, pd.CategoricalDtype))


def _likely_role(
    column: Column, chosen: str | None, learner: Learner
) -> tuple[Role, Array | Labels]:
    if column.name in learner.columns:
        spelling, values = learner.learn(column.name, chosen)
        role = Role({"text": CATEGORY, "date": DATE}.get(spelling.column.kind, NUMBER), spelling)
        return role, role.read(column) if values is None else values
    if chosen == CATEGORY or not _is_typed(column):
        role = Role(CATEGORY)
    else:
        kind = chosen or (DATE if column.dtype.kind == "M" else NUMBER)
        role = Role(kind, Spelling(schema.Column(kind)))
    return role, role.read(column)


def _if_of_use(role: Role, values: Array | Labels) -> Role:
    """Return the role, or the reason to leave out a column with these values."""
    if not isinstance(values, Labels):
        present = values[~np.isnan(values)]
        rows, filled, distinct = len(values), len(present), 1 + bool((present != present[:1]).any())
    else:
        rows, distinct = len(values.codes), len(values.texts)
        filled = int((values.codes >= 0).sum())
        if distinct >= max(_FEWEST_FOR_IDENTIFIER, NEARLY_ALL * filled):
            return Role(IDENTIFIER)
    if not filled:
        return Role(EMPTY)
    return Role(CONSTANT) if filled == rows and distinct == 1 else role


def _years_as_dates(column: Column) -> Column:
    """A bare 2024 is a date only where the user says that the column holds dates."""
    if all(re.fullmatch(r"\d{4}(\.0)?", str(cell)) or pd.isna(cell) for cell in column.array):
        return pd.to_datetime(column.astype("string").str[:4], format="%Y")
    return column


def _counts_rows(name: str, values: Array) -> bool:
    """Whether these are distinct whole numbers that are named like a key, or count from near 0.

    The rows may be a shuffled part of the table, so the numbers need not be in order or complete.
    """
    count = len(values)
    if count < _FEWEST_FOR_IDENTIFIER or (values != np.round(values)).any():
        return False
    if len(pd.unique(values)) < count:
        return False
    dense = 0 <= values.min() <= count / 2 and values.max() <= 2 * count
    # A few small measurements, such as ages, can be distinct by chance.
    ordered = count >= 3 * _FEWEST_FOR_IDENTIFIER or (np.diff(values) == 1).all()
    return bool(_IDENTIFIER_NAME.search(name) or (dense and ordered))
