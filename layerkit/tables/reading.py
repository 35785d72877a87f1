"""From a path to a data frame."""

import os
from dataclasses import dataclass
from typing import Any

import pandas as pd

from layerkit.tables import grid as limits
from layerkit.tables.binary_files import read_parquet, read_workbook
from layerkit.tables.cells import TEXT
from layerkit.tables.columns import ColumnReader
from layerkit.tables.locating import Locator
from layerkit.tables.options import Options, TableError, listed, quoted
from layerkit.tables.schema import Column, Schema, find_column, folded
from layerkit.tables.text_files import read_text

_KINDS = {"i": "number", "u": "number", "f": "number", "b": "boolean", "M": "date"}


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
    """Read CSV, TSV, whitespace-separated text, xlsx or Parquet into a data frame.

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
    with open(path, "rb") as file:
        try:
            limits.check_size(os.fstat(file.fileno()).st_size, limits.MAX_BYTES, "bytes")
            data = file.read(limits.MAX_BYTES + 1)  # A pipe does not tell its size.
            limits.check_size(len(data), limits.MAX_BYTES, "bytes")
            return _parse(data, options or Options(), like)
        except TableError as error:
            raise TableError(f"{os.fspath(path)}: {error}") from None


def _parse(data: bytes, options: Options, like: Schema | None) -> Table:
    if data.startswith(b"PAR1") and b"\0" in data:
        return _from_parquet(read_parquet(data), options, like)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise TableError("It is an old .xls workbook, or has a password. Save it as plain xlsx.")
    if data.startswith(b"PK\3\4"):
        grid = read_workbook(data, options)
    else:
        grid = read_text(data, options, like.separator if like else None)
    locator = Locator(grid, options.header, like)
    header, cells = locator.locate()
    notes = grid.notes + locator.notes
    cells = _named(cells, header, like, notes)

    reader = ColumnReader(cells, options, grid.separator, like)
    read = {name: reader.read(name) for name in (like.columns if like else cells)}
    frame = pd.DataFrame({name: values for name, (values, _) in read.items()}, copy=False)
    columns = {name: column for name, (_, column) in read.items()}
    schema = Schema(
        list(cells), columns, header is not None, grid.separator, reader.decimal, reader.missing
    )
    return Table(frame, cells, schema, grid.source, grid.encoding, notes + reader.notes)


def _from_parquet(frame: pd.DataFrame, options: Options, like: Schema | None) -> Table:
    """Parquet has types of its own. Only a column that needs another is read as cells are."""
    if frame.empty:
        raise TableError("It has no rows of data.")
    frame = _renamed(frame, like) if like else frame
    written, cells = frame.copy(deep=False), frame.copy(deep=False)
    reader = ColumnReader(cells, options, None, like)
    columns = {}
    for name in like.columns if like else list(frame):
        kind = _KINDS.get(frame[name].dtype.kind)
        if kind and name not in reader.as_text and (not like or like.columns[name].kind == kind):
            if kind == "date":
                frame[name] = (
                    pd.to_datetime(frame[name], utc=True).dt.tz_convert(None).dt.as_unit("us")
                )
            frame[name], columns[name] = reader.without_markers(name, frame[name]), Column(kind)
        else:
            are_decimals = pd.api.types.infer_dtype(frame[name]) == "decimal"
            cells[name] = frame[name].astype(TEXT).fillna("")
            frame[name], columns[name] = reader.read(name, may_be_numbers=are_decimals)
    schema = Schema(list(frame), columns, missing=reader.missing)
    return Table(frame[list(columns)], written, schema, "Parquet", None, reader.notes)


def _named(
    cells: pd.DataFrame, header: list[str] | None, like: Schema | None, notes: list[str]
) -> pd.DataFrame:
    """Name the columns, and drop those that have neither a name nor a value."""
    used = [index for index in cells if (header and header[index]) or (cells[index] != "").any()]
    if like and (header is None or not (like.has_header or set(like.columns) <= set(header))):
        return _named_by_position(cells, used[-1] + 1, like, notes)
    if header is None:
        notes.append("There is no header, so the columns are called column_1, column_2 and so on.")
        return cells.iloc[:, : used[-1] + 1].rename(columns=lambda index: f"column_{index + 1}")
    names: dict[str, None] = {}
    taken = set(header)
    for index in used:
        name = written = " ".join(header[index].split()) or f"column_{index + 1}"
        if name in names:
            while name in names or name in taken:
                name += f"_{index + 1}"
            notes.append(
                f"Column {index + 1} repeats the name {quoted(written)}: it is now {name}."
            )
        names[name] = None
    cells = cells[used].set_axis(list(names), axis="columns")
    return _renamed(cells, like) if like else cells


def _named_by_position(
    cells: pd.DataFrame, used: int, like: Schema, notes: list[str]
) -> pd.DataFrame:
    without_target = [name for name in like.names if name != like.target]
    for names in (like.names, without_target):
        if used <= len(names) <= cells.shape[1] and set(like.columns) <= set(names):
            notes.append("With no names to match, the columns are taken in the training order.")
            return cells.iloc[:, : len(names)].set_axis(names, axis="columns")
    raise TableError(
        f"Line {cells.index[0]} has {used} fields and no names to match them by. The training file "
        f"had {len(like.names)} columns with the target: give them in that order, or add a header."
    )


def _renamed(cells: pd.DataFrame, like: Schema) -> pd.DataFrame:
    """Spell the columns as the earlier table did."""
    others = [name for name in cells if name not in like.names]
    absent = [name for name in like.columns if name not in cells]
    present = set(map(folded, others))
    lacking = [name for name in absent if folded(name) not in present]
    if len(lacking) > 1:
        raise TableError(f"It lacks columns that the model needs: {listed(map(quoted, lacking))}.")
    spellings = {}
    for name in absent:
        if not others:
            raise TableError(f"There is no column {quoted(name)}, which the model needs.")
        others.remove(written := find_column(name, others, by_position=False))
        spellings[written] = name
    return cells.rename(columns=spellings)
