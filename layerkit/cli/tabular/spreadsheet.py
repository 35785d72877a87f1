"""CSV that a spreadsheet opens without running any of it."""

from typing import BinaryIO

import pandas as pd

from layerkit.tables.cells import TEXT


def write_csv(frame: pd.DataFrame, file: BinaryIO, for_excel: bool) -> None:
    """Write UTF-8. Excel reads more than ASCII only after a byte-order mark."""
    texts = {
        name: _inert(column.astype(TEXT))
        for name, column in frame.items()
        if column.dtype.kind not in "biufM"
    }
    names = _inert(pd.Series(frame.columns, dtype=TEXT))
    if for_excel and any(c.str.contains(r"[^\x00-\x7f]").any() for c in (names, *texts.values())):
        file.write("\ufeff".encode())
    safe = pd.DataFrame(dict(frame.items()) | texts).set_axis(names, axis="columns")
    safe.to_csv(file, index=False, encoding="utf-8", lineterminator="\n")


def _inert(cells: pd.Series) -> pd.Series:
    """Put an apostrophe before text that would start a formula. Signed numbers stay numbers."""
    if cells.str.contains("\r", regex=False).any():  # A lone return would not be quoted.
        cells = cells.str.replace(r"\r\n?", "\n", regex=True)
    risky = cells.str.match(r"\s*[-=+@＝＋－＠]", na=False)
    if not risky.any():
        return cells
    harmless = cells.str.fullmatch(r"-+|[-+][\d.,]+(?:[eE][-+]?\d+)?%?", na=False)
    return cells.mask(risky & ~harmless, "'" + cells)
