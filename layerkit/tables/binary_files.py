"""Read xlsx workbooks and Parquet files."""

import io
import re
import unicodedata
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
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
            name = options.sheet or _first_table(book.worksheets).title
            if name not in names:
                raise TableError(f"There is no sheet {quoted(name)}. The sheets are {listed}.")
            records = _unmerged(_records(book[name], results[name], options), _merges(book[name]))
            cells, widths = stack(row for row in records if row[0] not in options.skip_lines)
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


def _first_table(sheets: list[Any]) -> Any:
    """Pass over hidden sheets, and covers with lines of text or a few pairs like `Author, Ann`."""

    def likeness(sheet: Any) -> tuple[bool, bool, bool]:
        counts = (sum(cell.value is not None for cell in row) for _, row in _rows(sheet))
        full = list(islice((count for count in counts if count > 1), 10))
        return sheet.sheet_state == "visible", len(full) == 10 or max(full or [0]) > 2, bool(full)

    return max(sheets, key=likeness)


def _merges(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By first row, the column and last row of each cell that is merged downwards."""
    # openpyxl lists them only if it holds every cell in memory.
    with sheet._get_source() as source:
        ranges = re.findall(rb"<(?:\w+:)?mergeCell ref=.([A-Z]+\d+:[A-Z]+\d+)", source.read())
    bounds = import_extra("openpyxl", "tables").utils.range_boundaries
    merges = defaultdict(list)
    for left, top, _, bottom in (bounds(cells.decode()) for cells in ranges):
        merges[top].append((left - 1, bottom))
    return merges


def _unmerged(
    records: Iterator[Record], merges: dict[int, list[tuple[int, int]]]
) -> Iterator[Record]:
    """Give a merged cell's value to each of its rows. A workbook stores it in the first only."""
    spans: dict[int, tuple[int, str]] = {}
    for line, cells in records:
        spans = {index: span for index, span in spans.items() if span[0] >= line}
        if any(cells):  # The lower rows of a tall title stay empty.
            for index, (_, value) in spans.items():
                cells += [""] * (index + 1 - len(cells))
                cells[index] = value
        spans |= {i: (bottom, cells[i]) for i, bottom in merges.get(line, ()) if i < len(cells)}
        yield line, cells


def _records(sheet: Any, results: Any, options: Options) -> Iterator[Record]:
    computed = _rows(results)  # Read only as far as there are formulas.
    for line, row in _rows(sheet):
        if formulas := [index for index, cell in enumerate(row) if cell.data_type == "f"]:
            values = next(cells for number, cells in computed if number == line)
            for index in formulas:
                is_blank = values[index].value is None and values[index].data_type == "n"
                if is_blank and line not in options.skip_lines:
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
