"""Read Parquet and ARFF, which declare the names and types of their columns."""

import re

import pandas as pd
import pyarrow.parquet  # type: ignore[import-untyped]
from pandas.api.types import infer_dtype

from layerkit.tables import grid
from layerkit.tables.options import TableError

# The parser lacks dates and comments after a type, and it would cut 1.5 to a declared integer.
_DECLARATION = re.compile(r"""(?i)@attribute\s+('.*?'|".*?"|[^\s{]+)\s*(\{.*\}|[a-z]+)""")
_TYPES = {"date": "string", "integer": "numeric"}


def read_parquet(data: bytes) -> grid.Grid:
    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
    about = file.metadata
    grid.check_shape(about.num_rows, about.num_columns)
    unpacked = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
    grid.check_size(unpacked, grid.MAX_BYTES, "bytes when unpacked")
    frame = file.read().to_pandas(date_as_object=False)
    frame = frame.apply(lambda c: c.astype(float) if infer_dtype(c) == "decimal" else c)
    # An index is data if it has a name or holds dates, unless it only repeats a column.
    for at in reversed(range(frame.index.nlevels)):
        level = pd.Series(frame.index.get_level_values(at), frame.index)
        if (level.name or level.dtype.kind == "M") and not level.equals(frame.get(level.name)):
            frame.insert(0, level.name or "index", level.array, allow_duplicates=True)
    return grid.Grid(frame.set_axis(range(1, len(frame) + 1)), "Parquet", is_declared=True)


def read_arff(lines: list[str]) -> grid.Grid:
    # Unlike SciPy's parser, scikit-learn's reads strings and sparse rows.
    from sklearn.externals import _arff

    lines = [line.strip() for line in lines]
    for at, line in enumerate(lines):
        if found := _DECLARATION.match(line):
            lines[at] = f"@attribute {found[1]} {_TYPES.get(found[2].lower(), found[2])}"
    rows = [number for number, line in enumerate(lines, start=1) if line[:1] not in "%@"]
    grid.check_shape(len(rows), sum(line.startswith("@attribute") for line in lines))
    try:
        content = _arff.load(lines)
        frame = pd.DataFrame(content["data"], rows, [name for name, _ in content["attributes"]])
    except (_arff.ArffException, ValueError) as error:
        raise TableError(f"It cannot be read as ARFF. {error}") from None
    return grid.Grid(frame, "ARFF", is_declared=True)
