"""The cells of a file, before anyone asks where in them the table is, and the size limits."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, zip_longest

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from layerkit.tables.cells import TEXT
from layerkit.tables.options import TableError

MAX_BYTES = 2**30  # Of a file, and of a workbook or Parquet file once it is unpacked.
MAX_CELLS = 200_000_000
MAX_COLUMNS = 20_000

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


def stack(records: Iterator[Record]) -> tuple[pd.DataFrame, NDArray[np.int64]]:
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
