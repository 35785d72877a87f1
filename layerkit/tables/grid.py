"""The cells of a file, before anyone asks where in them the table is, and the size limits."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import Any

import pandas as pd
import pyarrow  # type: ignore[import-untyped]

from layerkit.tables.cells import TEXT
from layerkit.tables.options import TableError

MAX_BYTES = 2**30  # Of a file, packed and unpacked.
MAX_CELLS = 200_000_000
MAX_COLUMNS = 20_000

Record = tuple[int, list[str]]  # The line on which a row starts, and its fields.


@dataclass
class Grid:
    """The rows of a file that are not empty."""

    cells: pd.DataFrame  # Indexed by line. Short rows are padded with "".
    source: str  # The kind of file, in words.
    widths: Sequence[int] = ()  # The number of fields in each row before padding.
    encoding: str | None = None
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    is_declared: bool = False  # Whether `cells` has the names and types that the file declares.
    typed: dict[Any, Any] = field(default_factory=dict)  # By column, the lines of stored numbers.


def check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise TableError(f"It has more than {limit:,} {what}, the limit. Use a part of it.")


def check_shape(rows: int, columns: int) -> None:
    check_size(columns, MAX_COLUMNS, "columns")
    check_size(rows * columns, MAX_CELLS, "cells")


def usual_width(widths: Iterable[int]) -> int:
    """The number of fields that a table's rows have, as opposed to its titles and notes."""
    counts = Counter(widths)
    return max(counts, key=lambda width: ((counts[width] - 1) * width, width))


def stack(records: Iterator[Record]) -> tuple[pd.DataFrame, list[int]]:
    """Collect rows a block at a time: Python's strings take ten times the memory of Arrow's."""
    blocks, widths, widest = [], list[int](), 0
    records = (record for record in records if "".join(record[1]).strip())
    while block := dict(islice(records, 4_000)):
        widths.extend(map(len, block.values()))
        widest = max(widest, *widths[-len(block) :])
        check_shape(len(widths), widest)
        columns = zip_longest(*block.values(), fillvalue="")
        arrays = {at: pyarrow.array(column, "large_string") for at, column in enumerate(columns)}
        blocks.append(pd.DataFrame(arrays, list(block), dtype=TEXT))
    if not blocks:
        raise TableError("It is empty.")
    cells = pd.concat(blocks).fillna("")
    return cells.apply(lambda column: column.str.strip().str.strip("\0")), widths
