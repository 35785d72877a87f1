"""Read xlsx workbooks and Parquet files."""

import io
import re
import unicodedata
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow  # type: ignore[import-untyped]
import pyarrow.parquet  # type: ignore[import-untyped]

from layerkit.errors import import_extra
from layerkit.tables import grid
from layerkit.tables.grid import Grid, Record, check_size, stack
from layerkit.tables.options import Options, TableError, quoted


def read_workbook(data: bytes, options: Options) -> Grid:
    load = partial(import_extra("openpyxl", "tables").load_workbook, read_only=True)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        check_size(unpacked, grid.MAX_BYTES, "bytes when unpacked")
        # The warnings are about styles and extensions that saving would lose.
        with (
            warnings.catch_warnings(action="ignore", category=UserWarning),
            closing(load(io.BytesIO(data))) as book,
            closing(load(io.BytesIO(data), data_only=True)) as results,
        ):
            names = [sheet.title for sheet in book.worksheets]
            listed = ", ".join(map(quoted, names))
            name = options.sheet or next((n for n in names if _has_table(book[n])), names[0])
            if name not in names:
                raise TableError(f"There is no sheet {quoted(name)}. The sheets are {listed}.")
            cells, widths = stack(_records(book[name], results[name], options))
    except TableError:
        raise
    except (zipfile.BadZipFile, zlib.error, LookupError, OSError, SyntaxError, ValueError) as error:
        raise TableError(f"It is a zip file, but no intact xlsx workbook ({error}).") from None
    notes = []
    if len(names) > 1 and options.sheet is None:
        notes.append(f"Read sheet {quoted(name)} of {listed}. --sheet chooses another.")
    # A sheet has no short rows: it does not store the empty cells at the end of one.
    widths = np.full_like(widths, cells.shape[1])
    return Grid(cells, widths, f"xlsx, sheet {quoted(name)}", notes=notes)


def _rows(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    sheet.reset_dimensions()  # Some programs state a wrong size, which would cut the table short.
    count = 0
    for line, row in enumerate(sheet.iter_rows(), start=1):
        count += len(row)
        check_size(line, 2**20, "rows in a sheet")
        check_size(count, grid.MAX_CELLS, "cells")
        yield line, list(row)


def _has_table(sheet: Any) -> bool:
    """Whether a sheet is shown, and is more than a cover with a few lines of text."""
    counts = (sum(cell.value is not None for cell in row) for _, row in _rows(sheet))
    return sheet.sheet_state == "visible" and any(count > 1 for count in counts)


def _records(sheet: Any, results: Any, options: Options) -> Iterator[Record]:
    computed = _rows(results)  # Read only as far as there are formulas.
    for line, row in _rows(sheet):
        if line in options.skip_lines:
            continue
        if formulas := [index for index, cell in enumerate(row) if cell.data_type == "f"]:
            values = next(cells for number, cells in computed if number == line)
            for index in formulas:
                if values[index].value is None and values[index].data_type == "n":
                    raise TableError(
                        f"Cell {row[index].coordinate} has a formula that was never computed. "
                        "Open the workbook in a spreadsheet program and save it."
                    )
            row = values
        while row and row[-1].value is None:
            row.pop()
        yield line, [_cell_text(cell, options.decimal or ".") for cell in row]


def _cell_text(cell: Any, decimal: str) -> str:
    if cell.value is None:
        return ""
    if type(cell.value) is float:
        return str(cell.value).replace(".", decimal)
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))  # As the sheet shows it: 00501.
    return unicodedata.normalize("NFC", str(cell.value))


def read_parquet(data: bytes) -> pd.DataFrame:
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        about = file.metadata
        check_size(about.num_columns, grid.MAX_COLUMNS, "columns")
        check_size(about.num_rows * about.num_columns, grid.MAX_CELLS, "cells")
        unpacked = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        check_size(unpacked, grid.MAX_BYTES, "bytes when unpacked")
        frame = file.read().to_pandas(date_as_object=False)
    except (pyarrow.ArrowException, OSError) as error:
        raise TableError(f"It is not an intact Parquet file ({error}).") from None
    frame = frame.reset_index(drop=not any(frame.index.names))
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1)).rename(columns=str)
