"""Checking what users pass as X, and matching its columns to those seen in training."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd
from sklearn.utils import check_array

Frame = Any  # a pandas DataFrame whose column names are distinct strings
Column = Any  # a pandas Series


def as_frame(table: Any) -> tuple[Frame, bool]:
    """Return the table, not copied, and whether it came with names. Otherwise they are x0, x1..."""
    if not isinstance(table, pd.DataFrame) and hasattr(table, "to_pandas"):
        table = table.to_pandas()
    if not isinstance(table, pd.DataFrame):
        # NumPy would turn the numbers of a list that also holds text into text.
        dtype = object if isinstance(table, list | tuple) else None
        array = check_array(table, dtype=dtype, ensure_all_finite=False, input_name="X")
        names = [f"x{index}" for index in range(array.shape[1])]
        return pd.DataFrame(array, columns=names, copy=False).infer_objects(), False
    if 0 in table.shape:
        raise ValueError(f"X has shape {table.shape}, but needs at least one row and one column.")
    names = [str(name) for name in table.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X has more than one column named {repeated}.")
    return table.set_axis(names, axis=1), True


def matched(
    table: Any, names: Sequence[str], needed: Sequence[str], by_name: bool, owner: str
) -> Frame:
    """Return the table with the training columns' names: its own, or else given by position."""
    frame, named = as_frame(table)
    if named and by_name:
        if missing := [name for name in needed if name not in frame.columns]:
            known = set(names)
            unknown = [name for name in frame.columns if name not in known]
            others = f" It has these, which training did not: {unknown}." if unknown else ""
            raise ValueError(f"The table lacks the columns {missing}.{others}")
        return frame
    if frame.shape[1] != len(names):
        raise ValueError(
            f"X has {frame.shape[1]} features, but {owner} is expecting {len(names)} features "
            "as input."
        )
    return frame.set_axis(names, axis=1)
