"""Turn a file into a grid of cells, without yet asking where the table is."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
from numpy.typing import NDArray

from layerkit.errors import import_extra
from layerkit.tables.cells import TEXT, kind_of
from layerkit.tables.options import Options, TableError, quoted

MAX_BYTES = 2**30  # Of a file, and of a workbook or Parquet file once it is unpacked.
MAX_CELLS = 200_000_000
MAX_COLUMNS = 20_000

# Given every encoding that exists, the detector takes a short GBK header for Korean.
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "gb18030", "cp1252"]
SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar", " ": "space"}

Record = tuple[int, list[str]]  # The line on which a row starts, and its fields.


@dataclass
class Grid:
    """The rows of a file that are not empty."""

    cells: pd.DataFrame  # Indexed by line. Short rows are padded with "".
    widths: NDArray[np.int64]  # The number of fields in each row before padding.
    source: str  # The kind of file, in words.
    encoding: str | None = None
    separator: str | None = None
    notes: list[str] = field(default_factory=list)


def check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise TableError(f"It has more than {limit:,} {what}, the limit. Use a part of it.")


def usual_width(widths: Iterable[int]) -> int:
    """The number of fields that a table's rows have, as opposed to its titles and notes."""
    counts = Counter(widths)
    return max(counts, key=lambda width: ((counts[width] - 1) * width, width))


def read_text(data: bytes, options: Options, expected_separator: str | None) -> Grid:
    encoding = options.encoding
    if encoding is None:
        match = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS).best()
        if match is None:
            raise TableError(
                "It is not xlsx, Parquet or text in a common encoding. "
                "Save it as CSV or xlsx, or name its encoding with --encoding."
            )
        encoding = match.encoding
    try:
        head = list(islice(_lines(data, encoding, options), 1000))
        separator = options.separator or _find_separator(head, expected_separator)
        cells, widths = _stack(_records(_lines(data, encoding, options), separator))
    except (UnicodeError, LookupError) as error:
        raise TableError(f"It cannot be read as {encoding} ({error}). Check --encoding.") from None
    source = f"{SEPARATORS.get(separator, repr(separator))}-separated text, encoding {encoding}"
    return Grid(cells, widths, source, encoding, separator)


def _lines(data: bytes, encoding: str, options: Options) -> Iterator[str]:
    skipped = set(options.skip_lines)
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), encoding), start=1):
        yield "\n" if number in skipped else unicodedata.normalize("NFC", line.lstrip("\ufeff"))


def _records(lines: Iterable[str], separator: str) -> Iterator[Record]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for fields in reader:
            yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        raise TableError(
            f"Line {line} has a quotation mark that does not enclose a whole field, or an overlong "
            f"field ({error}). Correct it, or leave it out with --skip-lines {line}."
        ) from None


def _find_separator(head: list[str], expected: str | None) -> str:
    """Choose the separator that gives rows of one width, with numbers and dates in their cells."""

    def score(separator: str) -> float:
        rows: list[list[str]] = []
        with suppress(TableError):  # Judge by the rows so far. Reading reports the fault.
            rows.extend(fields for _, fields in _records(head, separator) if fields)
        width = usual_width(map(len, rows)) if rows else 1
        if width == 1:
            return 0.5 + 0.01 * (separator == ",")  # One column, unless another does better.
        regular = [row for row in rows if len(row) == width]
        sample = [cell.strip() for row in regular[-20:] for cell in row[:100]]
        values = sum(kind_of(cell) not in ("text", "missing") for cell in sample) / len(sample)
        handicap = 0.3 * (separator == " ")  # Any text has spaces.
        return len(regular) / len(rows) + values - handicap + 0.1 * (separator == expected)

    return max(SEPARATORS, key=score)


def read_workbook(data: bytes, options: Options) -> Grid:
    openpyxl = import_extra("openpyxl", "tables")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        check_size(unpacked, MAX_BYTES, "bytes when unpacked")
        # The warnings are about styles and extensions that saving would lose.
        with (
            warnings.catch_warnings(action="ignore", category=UserWarning),
            closing(
                openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            ) as book,
        ):
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            listed = ", ".join(map(quoted, sheets))
            name = options.sheet or next(
                name
                for name, sheet in sheets.items()
                if sheet.sheet_state == "visible" and any(_sheet_records(sheet, options))
            )
            if name not in sheets:
                raise TableError(f"There is no sheet {quoted(name)}. The sheets are {listed}.")
            cells, widths = _stack(_sheet_records(sheets[name], options))
    except TableError:
        raise
    except StopIteration:
        raise TableError("It is empty.") from None
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
        raise TableError(f"It is a zip file, but no intact xlsx workbook ({error}).") from None
    # A sheet has no short rows: it does not store the empty cells at the end of one.
    grid = Grid(cells, np.full_like(widths, cells.shape[1]), f"xlsx, sheet {quoted(name)}")
    if len(sheets) > 1 and options.sheet is None:
        grid.notes.append(f"Read sheet {quoted(name)} of {listed}. --sheet chooses another.")
    return grid


def _sheet_records(sheet: Any, options: Options) -> Iterator[Record]:
    sheet.reset_dimensions()  # Some programs state a wrong size, which would cut the table short.
    for line, row in enumerate(sheet.iter_rows(), start=1):
        check_size(line, 2**20, "rows in a sheet")
        fields = [_cell_text(cell) for cell in row]
        while fields and not fields[-1]:
            fields.pop()
        if fields and line not in options.skip_lines:
            yield line, fields


def _cell_text(cell: Any) -> str:
    if cell.value is None:
        return ""
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))  # As the sheet shows it: 00501.
    return unicodedata.normalize("NFC", str(cell.value))


def _stack(records: Iterator[Record]) -> tuple[pd.DataFrame, NDArray[np.int64]]:
    """Collect rows a block at a time: Python's strings take ten times the memory of Arrow's."""
    blocks, widths, widest = [], list[int](), 0
    records = (record for record in records if "".join(record[1]).strip())
    while block := dict(islice(records, 10_000)):
        widths.extend(map(len, block.values()))
        widest = max(widest, *widths[-len(block) :])
        check_size(widest, MAX_COLUMNS, "columns")
        check_size(widest * len(widths), MAX_CELLS, "cells")
        columns = zip_longest(*block.values(), fillvalue="")
        blocks.append(pd.DataFrame(dict(enumerate(columns)), np.array(list(block)), dtype=TEXT))
    if not blocks:
        raise TableError("It is empty.")
    cells = pd.concat(blocks).fillna("")
    return cells.apply(lambda column: column.str.strip().str.strip("\0")), np.array(widths)


def read_parquet(data: bytes) -> pd.DataFrame:
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        about = file.metadata
        check_size(about.num_columns, MAX_COLUMNS, "columns")
        check_size(about.num_rows * about.num_columns, MAX_CELLS, "cells")
        unpacked = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        check_size(unpacked, MAX_BYTES, "bytes when unpacked")
        frame = file.read().to_pandas(date_as_object=False)
    except (pyarrow.ArrowException, OSError) as error:
        raise TableError(f"It is not an intact Parquet file ({error}).") from None
    frame = frame.reset_index(drop=not any(frame.index.names))
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1)).rename(columns=str)
