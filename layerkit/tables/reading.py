"""From a path to a data frame."""

import os
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from layerkit.tables import grid as limits
from layerkit.tables.columns import ColumnReader
from layerkit.tables.grid import Grid
from layerkit.tables.locating import Locator
from layerkit.tables.options import Options, TableError, listed, quoted
from layerkit.tables.schema import Schema, find_column, folded
from layerkit.tables.text_files import read_text
from layerkit.tables.typed_files import read_parquet
from layerkit.tables.unpacking import unpacked
from layerkit.tables.workbooks import read_workbook


@dataclass
class Table:
    """A data frame, and what was decided in reading it."""

    frame: pd.DataFrame  # Indexed by the line of the file on which each row starts.
    cells: pd.DataFrame  # The same rows with every column as it was written.
    schema: Schema
    source: str  # The kind of file, in words.
    encoding: str | None
    notes: list[str]


def read_table(path: str | os.PathLike[str], **options: Any) -> pd.DataFrame:
    """Read separated text, a workbook, Parquet or ARFF, compressed or not, into a data frame.

    Titles, footers and empty rows are left out, and `frame.attrs["notes"]` lists what was. A file
    that could be read in two ways raises `TableError`, which names the line and the option that
    settles it. The keywords are the fields of `Options`: `--skip-lines 3` is `skip_lines=[3]`.
    """
    table = load_table(path, Options(**options))
    frame = table.frame.reset_index(drop=True)
    frame.attrs.update(source=table.source, encoding=table.encoding, notes=table.notes)
    return frame


def load_table(
    path: str | os.PathLike[str], options: Options | None = None, like: Schema | None = None
) -> Table:
    """Read a table with its schema.

    With `like`, the schema of an earlier table, its columns must be there and get the names and
    kinds that they had then. Other columns are only in `cells`.
    """
    try:
        with open(path, "rb") as file:
            grid = _grid(file.read(limits.MAX_BYTES + 1), options or Options(), like)
        return _parse(grid, options or Options(), like)
    except TableError as error:
        raise TableError(f"{os.fspath(path)}: {error}") from None


def _grid(data: bytes, options: Options, like: Schema | None) -> Grid:
    try:
        data = unpacked(data, limits.MAX_BYTES)
        if data.startswith(b"PAR1") and b"\0" in data:
            return read_parquet(data)
        if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            return read_workbook(data, options)
    except (TableError, MemoryError):
        raise
    except Exception as error:  # Each library has errors of its own for a damaged file.
        raise TableError(f"It is no intact xlsx, Parquet or packed file ({error}).") from error
    return read_text(data, options, like.separator if like else None)


def _parse(grid: Grid, options: Options, like: Schema | None) -> Table:
    header: list[str] | None = list(map(str, grid.cells))
    body = grid.cells.set_axis(range(grid.cells.shape[1]), axis="columns")
    if not grid.is_declared:
        header, body = Locator(grid, options.header, like).locate()
    if body.empty:
        raise TableError("It has no rows of data.")
    names = _names(body, header, like, grid.notes)
    cells = body[list(names)].rename(columns=names)
    typed = {name: grid.typed.get(index, []) for index, name in names.items()}
    reader = ColumnReader(replace(grid, cells=cells, typed=typed), options, like)
    read = {name: reader.read(name) for name in (like.columns if like else cells)}
    frame = pd.DataFrame({name: values for name, (values, _) in read.items()}, copy=False)
    columns = {name: column for name, (_, column) in read.items()}
    mark = next((column.decimal for column in columns.values() if column.decimal), options.decimal)
    schema = Schema(list(cells), columns, bool(header), grid.separator, mark, reader.missing)
    return Table(frame, cells, schema, grid.source, grid.encoding, grid.notes)


def _names(
    cells: pd.DataFrame, header: list[str] | None, like: Schema | None, notes: list[str]
) -> dict[int, str]:
    """The columns' names by position, less the columns that have neither a name nor a value."""
    used = [index for index in cells if (header and header[index]) or (cells[index] != "").any()]
    if like and (header is None or not (like.has_header or set(like.columns) <= set(header))):
        notes.append("With no names to match, the columns are taken in the training order.")
        return dict(enumerate(_names_in_training(cells, used[-1] + 1, like)))
    if header is None:
        notes.append("There is no header, so the columns are called column_1, column_2 and so on.")
        return {index: f"column_{index + 1}" for index in range(used[-1] + 1)}
    names: dict[str, int] = {}
    for index in used:
        name = written = " ".join(header[index].split()) or f"column_{index + 1}"
        while name in names or (name != written and name in header):
            name += f"_{index + 1}"
        if name != written:
            notes.append(f"Column {index + 1} repeats a name, so it is called {quoted(name)}.")
        names[name] = index
    spellings = _spellings_in_training(list(names), like) if like else {}
    return {index: spellings.get(name, name) for name, index in names.items()}


def _names_in_training(cells: pd.DataFrame, used: int, like: Schema) -> list[str]:
    for names in (like.names, [name for name in like.names if name != like.target]):
        if used <= len(names) <= cells.shape[1] and set(like.columns) <= set(names):
            return names
    raise TableError(
        f"Line {cells.index[0]} has {used} fields and no names to match them by. The training file "
        f"had {len(like.names)} columns with the target: give them in that order, or add a header."
    )


def _spellings_in_training(names: list[str], like: Schema) -> dict[str, str]:
    others = [name for name in names if name not in like.names]
    absent = [name for name in like.columns if name not in names]
    present = set(map(folded, others))
    lacking = [name for name in absent if folded(name) not in present]
    if len(lacking) > 1 or (lacking and not others):  # Else a name may be misspelled.
        raise TableError(f"It lacks columns that the model needs: {listed(map(quoted, lacking))}.")
    return {find_column(name, others, by_position=False): name for name in absent}
