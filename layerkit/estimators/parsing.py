"""Reading the text in a data frame with the parser of `layerkit.tables`, as if from a file."""

from dataclasses import dataclass, field
from numbers import Number
from typing import Any, Self

import pandas as pd

from layerkit.estimators import cells
from layerkit.estimators.frames import Column, Frame
from layerkit.tables import Options, Schema, schema
from layerkit.tables.cells import TEXT
from layerkit.tables.columns import ColumnReader
from layerkit.tables.grid import Grid

NEARLY_ALL = 0.95
_SEPARATOR = ","  # As in such a file, 1.234 has a decimal point unless other cells say otherwise.


class FrameReader(ColumnReader):
    """A reader for some columns of a frame, in which a row's position stands for its line."""

    def __init__(self, frame: Frame, blanks: list[str], like: Schema | None = None) -> None:
        texts = pd.DataFrame({name: _texts(column) for name, column in frame.items()})
        typed = {name: _rows_of_numbers(column) for name, column in frame.items()}
        grid = Grid(texts, "data frame", separator=_SEPARATOR, typed=typed)
        super().__init__(grid, Options(missing=blanks), like)

    def ambiguity(self, name: str, line: int, problem: str, options: list[str]) -> ValueError:
        return ValueError(
            f"Row {line}: {self.grid.cells[name][line]!r} in column '{name}' {problem}. Convert "
            "the column with pd.to_datetime or pd.to_numeric, or set its `column_roles`."
        )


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
    def learn(cls, reader: FrameReader, name: str, kind: str | None) -> Self:
        """Work out a column's kind too, unless it is given."""
        values, column = reader.parse(name, schema.Column(kind) if kind else None)
        written = reader.grid.cells[name]
        if values.count() < NEARLY_ALL * len(values):
            if kind:
                return cls(column)  # `read` names the first cell that does not fit.
            values, column = reader.labels(name, None)
        written = written[values.index]
        if column.kind != "text":
            return cls(column, blanks=sorted(written[values.isna()].unique()))
        changed = written.to_numpy(object) != values.to_numpy(object)
        return cls(column, aliases=dict(zip(written[changed], values[changed], strict=True)))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Take what `dataclasses.asdict` gives."""
        return cls(schema.Column(**fields["column"]), fields["blanks"], fields["aliases"])

    def read(self, column: Column) -> Column:
        """Return the column's values. Text that training did not meet and is none is an error."""
        name, kind = column.name, self.column.kind
        like = Schema([name], {name: self.column}, separator=_SEPARATOR)
        reader = FrameReader(column.to_frame(), self.blanks, like)
        values, _ = reader.parse(name, self.column)
        if values.hasnans:
            row = values.isna().idxmax()
            raise ValueError(
                f"Column '{name}' holds {reader.grid.cells[name][row]!r} in row {row}, which is "
                f"not a {kind}."
            )
        values = values.replace(self.aliases) if self.aliases else values
        return values.reindex(range(len(column))).set_axis(column.index).rename(name)


def _texts(column: Column) -> Column:
    codes, texts = cells.labels(column)
    return pd.Series(pd.array([*texts, ""], TEXT).take(codes))


def _rows_of_numbers(column: Column) -> list[int]:
    """The cells that are numbers already, as `pd.read_excel` leaves them beside text."""
    mixed = column if column.dtype == object else ()
    return [row for row, cell in enumerate(mixed) if isinstance(cell, Number)]
