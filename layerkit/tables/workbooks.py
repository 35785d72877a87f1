"""Read a sheet of an xlsx, xlsb, xls or ods workbook into a grid."""

import io
import re
import unicodedata
import warnings
from itertools import chain, islice
from math import prod
from typing import Any

import openpyxl  # type: ignore[import-untyped]
import python_calamine as calamine

from layerkit.tables.grid import Grid, check_size, stack
from layerkit.tables.options import Options, TableError, listed, quoted

_PARTS = {b"xl/workbook.bin": "xlsb", b"xl/workbook.xml": "xlsx", b"META-INF/manifest.xml": "ods"}


def read_workbook(data: bytes, options: Options) -> Grid:
    kind = next((kind for part, kind in _PARTS.items() if part in data), "xls")
    book = calamine.load_workbook(io.BytesIO(data))
    name = options.sheet or max(book.sheets_metadata, key=lambda s: _likeness(book, s)).name
    names = listed(map(quoted, book.sheet_names))
    if name not in book.sheet_names:
        raise TableError(f"There is no sheet {quoted(name)}. The sheets are {names}.")
    sheet = book.get_sheet_by_name(name, load_merged_cells=kind != "ods")
    # A few bytes can repeat a cell, or put one far from the rest.
    check_size(prod(sheet.end or ()), max(2**25, 200 * len(data)), "cells")
    rows = sheet.to_python(skip_empty_area=False, empty_as_none=True)
    if kind == "xlsx":
        _check_formulas_and_zeros(data, name, rows, options)
    kept = {line: row for line, row in enumerate(rows, start=1) if row.count(None) < len(row)}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if kind != "ods" else ():
        # A merged cell is stored in its first row only. The lower rows of a tall title stay empty.
        for line in filter(kept.get, range(top + 2, bottom + 2)):
            kept[line][left : left + 1] = rows[top][left : left + 1]
    kept = {line: row for line, row in kept.items() if line not in options.skip_lines}
    cells, widths = stack((line, list(map(_text, row))) for line, row in kept.items())
    typed = {at: [n for n in cells.index if type(kept[n][at]) is float] for at in cells}
    grid = Grid(cells, f"{kind}, sheet {quoted(name)}", widths, typed=typed)
    if len(book.sheet_names) > 1 and options.sheet is None:
        grid.notes.append(f"Read sheet {quoted(name)} of {names}. --sheet chooses another.")
    return grid


def _likeness(book: calamine.CalamineWorkbook, about: calamine.SheetMetadata) -> list[bool]:
    """Pass over hidden sheets, and covers with lines of text or a few pairs like `Author, Ann`."""
    rows = book.get_sheet_by_name(about.name, load_merged_cells=False).iter_rows()
    counts = (len(row) - row.count("") for row in rows)
    full = list(islice((count for count in counts if count > 1), 10))
    is_visible = about.visible == calamine.SheetVisibleEnum.Visible
    return [is_visible, len(full) == 10 or max(full or [0]) > 2, bool(full)]


def _check_formulas_and_zeros(data: bytes, name: str, rows: list[Any], options: Options) -> None:
    """Refuse a formula with no result, and show 501 as 00501. calamine knows about neither."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # About lost styles.
        sheet = openpyxl.load_workbook(io.BytesIO(data), read_only=True)[name]
        sheet.reset_dimensions()  # Some programs state a wrong size.
        for cell in chain.from_iterable(sheet.iter_rows()):
            if cell.value is None or cell.row in options.skip_lines:
                continue
            row, at = rows[cell.row - 1] if cell.row <= len(rows) else [], cell.column - 1
            if cell.data_type == "f" and row[at : at + 1] in ([], [None]):
                raise TableError(
                    f"Cell {cell.coordinate} has a formula that was never computed. "
                    "Open the workbook in a spreadsheet program and save it."
                )
            if re.fullmatch("00+", cell.number_format) and _text(row[at]).isdigit():
                row[at] = _text(row[at]).zfill(len(cell.number_format))


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return str(int(cell) if cell.is_integer() else cell)
    return "" if cell is None else unicodedata.normalize("NFC", str(cell))
