"""Reading the text in a data frame with the parser of `layerkit.tables`, as if from a file.

A `ColumnReader` takes milliseconds for even one cell. So where nothing is left to decide or to
report, the functions that it is built on are called directly, on a column's distinct cells.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Number
from typing import Any, Self

import numpy as np
import pandas as pd

from layerkit.core.parameter import Array
from layerkit.estimators import cells
from layerkit.estimators.cells import Labels
from layerkit.estimators.frames import Column
from layerkit.tables import Options, Schema, dates, schema
from layerkit.tables.cells import MISSING_VALUE, SAMPLE, TEXT, kind_of, usual_kind
from layerkit.tables.columns import BOOLEANS, ColumnReader, aliases, gaps
from layerkit.tables.grid import Grid
from layerkit.tables.numbers import PLAIN

NEARLY_ALL = 0.95
_SEPARATOR = ","  # As in such a file, 1.234 has a decimal point unless other cells say otherwise.
_is_missing = re.compile(MISSING_VALUE, re.IGNORECASE).fullmatch
_is_plain = re.compile(PLAIN).fullmatch


class FrameReader(ColumnReader):
    """A reader for some columns of a frame, in which a row's position stands for its line."""

    def __init__(
        self,
        columns: dict[str, Column],
        written: dict[str, Labels],
        blanks: list[str],
        like: Schema | None = None,
    ) -> None:
        texts = {n: pd.array([*written[n].texts, ""], TEXT).take(written[n].codes) for n in columns}
        typed = {name: _rows_of_numbers(column) for name, column in columns.items()}
        grid = Grid(pd.DataFrame(texts), "data frame", separator=_SEPARATOR, typed=typed)
        super().__init__(grid, Options(missing=blanks), like)

    def ambiguity(self, name: str, line: int, problem: str, options: list[str]) -> ValueError:
        return ValueError(
            f"Row {line}: {self.grid.cells[name][line]!r} in column '{name}' {problem}. Convert "
            "the column with pd.to_datetime or pd.to_numeric, or set its `column_roles`."
        )

    def spread(self, values: Column) -> Array:
        """Return what `parse` gave as an array with every row."""
        values = values.reindex(self.grid.cells.index)
        return np.asarray(values) if values.dtype.kind == "M" else cells.numbers(values)


@dataclass
class Spelling:
    """How training found a column's text written, so that even one row is read in the same way.

    Attributes:
        blanks: Stray words that training met among numbers or dates, and read as missing cells.
        aliases: Labels that count as another, such as MALE for male.
    """

    column: schema.Column
    blanks: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Take what `dataclasses.asdict` gives."""
        return cls(schema.Column(**fields["column"]), fields["blanks"], fields["aliases"])

    def read(self, column: Column) -> Array | Labels:
        """Return the column's values. Text that training did not meet and is none is an error."""
        name, written = column.name, cells.labels(column)
        if self.column.kind == "text":
            return self.labels(written)
        present = _present(written.texts, self.blanks)
        if (settled := self._settled([written.texts[at] for at in present])) is not None:
            return _by_row(settled, present, written)
        like = Schema([name], {name: self.column}, separator=_SEPARATOR)
        reader = FrameReader({name: column}, {name: written}, self.blanks, like)
        values, _ = reader.parse(name, self.column)
        if values.hasnans:
            row = values.isna().idxmax()
            raise ValueError(
                f"Column '{name}' holds {reader.grid.cells[name][row]!r} in row {row}, which is "
                f"not a {self.column.kind}."
            )
        return reader.spread(values)

    def labels(self, written: Labels) -> Labels:
        """`read`, for a column of text."""
        missing, _ = gaps(written.texts, [], self.column)
        changes = self.aliases | dict.fromkeys(missing, "")
        if not changes:
            return written
        return Labels.merged(written.codes, [changes.get(text, text) for text in written.texts])

    def _settled(self, texts: list[str]) -> Array | None:
        """The values, if what training learned leaves each cell with exactly one."""
        known = self.column
        if known.kind == "date":
            readings = dates.readings(texts, known)
            first, *others = readings.values()
            is_sure = all(np.array_equal(first, other) for other in others)
            values = first if is_sure else readings.get(known.date_order or "")
        elif known.kind == "boolean":
            values = np.array([BOOLEANS.get(text.lower(), np.nan) for text in texts], float)
        elif known.decimal != "," and all(map(_is_plain, texts)):
            values = np.array(texts, float)
        else:
            return None
        return values if values is not None and np.isfinite(values).all() else None


class Learner:
    """Finds out how the columns of text in a training table are spelled."""

    def __init__(self, columns: dict[str, Column]) -> None:
        self.columns = columns
        self.written = {name: cells.labels(column) for name, column in columns.items()}

    @cached_property
    def _reader(self) -> FrameReader:
        return FrameReader(self.columns, self.written, blanks=[])

    def learn(self, name: str, kind: str | None) -> tuple[Spelling, Array | Labels | None]:
        """Return a column's spelling and, unless its kind is given, its values."""
        written = self.written[name]
        if not kind and _is_text(written):
            return _as_text(written)
        reader = self._reader
        values, column = reader.parse(name, schema.Column(kind) if kind else None)
        if column.kind == "text" or values.count() < NEARLY_ALL * len(values):
            # With a kind, `read` names the first cell that does not fit.
            return (Spelling(column), None) if kind else _as_text(written)
        strays = np.unique(written.codes[values.index[values.isna()]])
        spelling = Spelling(column, blanks=sorted(written.texts[at] for at in strays))
        return spelling, None if kind else reader.spread(values)


def _is_text(written: Labels) -> bool:
    """Whether a `ColumnReader` would find so, or would read too few cells as anything else."""
    is_present = np.zeros(len(written.texts) + 1, bool)
    is_present[_present(written.texts, [])] = True
    codes = written.codes[is_present[written.codes]]
    sample = [written.texts[at] for at in codes[:: 1 + len(codes) // SAMPLE].tolist()]
    if sample and usual_kind(sample) == "text":
        return True
    if "text" not in map(kind_of, sample):
        return False
    could_fit = np.array([kind_of(text) != "text" for text in written.texts])
    return bool(could_fit[codes].mean() < NEARLY_ALL)


def _as_text(written: Labels) -> tuple[Spelling, Labels]:
    missing, column = gaps(written.texts, [], None)
    times = np.bincount(written.codes + 1)[1:].tolist()
    counts = Counter({t: n for t, n in zip(written.texts, times, strict=True) if t not in missing})
    spelling = Spelling(column, aliases=aliases(counts))
    return spelling, spelling.labels(written)


def _present(texts: list[str], blanks: list[str]) -> list[int]:
    """The positions of the cells that would not be missing among numbers or dates."""
    strays = set(blanks)
    return [at for at, text in enumerate(texts) if not (_is_missing(text) or text in strays)]


def _by_row(values: Array, present: list[int], written: Labels) -> Array:
    by_text = np.full(len(written.texts) + 1, None, values.dtype)
    by_text[present] = values
    return np.asarray(by_text[written.codes])


def _rows_of_numbers(column: Column) -> list[int]:
    """The cells that are numbers already, as `pd.read_excel` leaves them beside text."""
    mixed = column if column.dtype == object else ()
    return [row for row, cell in enumerate(mixed) if isinstance(cell, Number)]
