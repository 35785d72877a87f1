"""Sequences of different lengths as one array."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from layerkit.core.errors import one_of
from layerkit.core.parameter import Array


def pad_sequences(
    sequences: Iterable[Any],
    maxlen: int | None = None,
    dtype: Any = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> Array:
    """Return an array of shape (sequences, maxlen, ...).

    Args:
        maxlen: By default, the length of the longest.
        padding, truncating: "pre" or "post": the end at which to add `value`, and to cut.
    """
    one_of("padding", padding, "pre", "post")
    one_of("truncating", truncating, "pre", "post")
    rows = [_converted(each, dtype) for each in sequences]
    if any(row.ndim == 0 for row in rows):
        raise ValueError("`sequences` must be a list of sequences, but it holds a single value.")
    shapes = {row.shape[1:] for row in rows if len(row)}
    if len(shapes) > 1:
        raise ValueError(f"All steps must have one shape, but they have {sorted(shapes)}.")
    length = max(map(len, rows), default=0) if maxlen is None else maxlen
    if np.dtype(dtype).kind in "SU":  # as wide as the longest string
        dtype = np.result_type(np.asarray(value, dtype), *{row.dtype for row in rows})
    padded = np.full((len(rows), length, *next(iter(shapes), ())), value, dtype)
    for target, row in zip(padded, rows, strict=True):
        if count := min(len(row), length):
            kept = row[-count:] if truncating == "pre" else row[:count]
            target[slice(-count, None) if padding == "pre" else slice(count)] = kept
    return padded


def _converted(sequence: Any, dtype: Any) -> Array:
    """The default dtype suits words, and would cut measurements to whole numbers."""
    if np.dtype(dtype).kind in "iu":
        given = np.asarray(sequence)
        if given.dtype.kind == "f" and (given != np.trunc(given)).any():
            raise ValueError(
                f"`sequences` has fractions, which dtype={np.dtype(dtype).name!r} would cut off. "
                "Pass dtype='float32'."
            )
    return np.asarray(sequence, dtype)
