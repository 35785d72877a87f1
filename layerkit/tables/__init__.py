"""Read a table from a file as people really save one.

After `unpacking`, a file passes through `text_files` or `workbooks` (bytes to a grid of cells),
`locating` (the header and data rows in that grid, less their `totals`) and `columns` (cells to
numbers, dates and text). `typed_files` need no locating. `reading` joins the steps.
"""

from layerkit.core.errors import import_extra

for _module in ("pandas", "pyarrow", "chardet", "python_calamine", "openpyxl"):
    import_extra(_module, "tables")

from layerkit.tables.options import Options, TableError  # noqa: E402
from layerkit.tables.reading import Table, load_table, read_table  # noqa: E402
from layerkit.tables.schema import Schema  # noqa: E402

__all__ = ["Options", "Schema", "Table", "TableError", "load_table", "read_table"]
