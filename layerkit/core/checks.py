"""Checks of users' arrays. Each reads bounded chunks, and locates a fault only once it sees one."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from layerkit.core.parameter import Array, Parameter
from layerkit.core.sandbox import trusted

CHUNK_ELEMENTS = 2**18
_FEW_ELEMENTS = 24  # Python looks at this many in less time than a call to NumPy takes
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def as_numbers(data: Any, what: str) -> Array:
    """Return data as a numeric array with at least one row, without a copy if it is one."""
    if hasattr(data, "toarray"):
        raise TypeError(f"{what} is a sparse matrix. Convert it with .toarray().")
    if hasattr(data, "mask") and np.ma.is_masked(data):
        raise ValueError(f"{what} has masked values. Fill them in or drop their rows.")
    try:
        array = np.asarray(data)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be a rectangular array of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{what} must hold real numbers, but its dtype is {array.dtype}.")
    if array.ndim == 0:
        raise ValueError(f"{what} must have a row for each example, but it is a single number.")
    if len(array) == 0:
        raise ValueError(f"{what} has no rows.")
    return array


@trusted
def as_numbers_or_followed(data: Any, what: str) -> Array:
    """The same, but a weight gives its value, and an array that is being followed stays so."""
    data = data.value if isinstance(data, Parameter) else data
    if hasattr(type(data), "viewed"):
        return data if data.ndim else data.reshape(1)  # type: ignore[no-any-return]
    return as_numbers(data, what)


@trusted
def row_weights(sample_weight: Any, rows: int) -> Array:
    """Return a weight for each row, given that or one number for all."""
    weights = as_numbers_or_followed(
        sample_weight if np.ndim(sample_weight) else np.reshape(sample_weight, 1), "sample_weight"
    )
    if weights.size not in (1, rows):
        raise ValueError(f"sample_weight must have shape () or ({rows},), not {weights.shape}.")
    return np.broadcast_to(weights.reshape(-1), rows)


def fit_shape(shape: tuple[int, ...], expected: tuple[Any, ...]) -> tuple[int, ...] | None:
    """Return `shape`, with a last axis of 1 added or dropped if that makes it fit, or None."""
    for candidate in shape, (*shape, 1), shape[:-1] if shape[-1] == 1 else ():
        if len(candidate) == len(expected) > 0 and all(
            wanted in (None, size) for size, wanted in zip(candidate, expected, strict=True)
        ):
            return candidate
    return None


def chunks(array: Array) -> Iterator[tuple[int, Array]]:
    """Yield runs of rows, each with the number of its first row."""
    rows = max(1, CHUNK_ELEMENTS // max(1, math.prod(array.shape[1:])))
    for first in range(0, len(array), rows):
        yield first, array[first : first + rows]


def is_finite(array: Array) -> bool:
    """Whether the array holds neither NaN nor infinity."""
    return math.isfinite(np.vdot(array, array)) or bool(np.isfinite(array).all())


def check_finite(array: Array, what: str, dtype: str) -> None:
    """Refuse NaN, infinity, and numbers that would become infinite as `dtype`."""
    if array.size <= _FEW_ELEMENTS and math.hypot(*array.ravel().tolist()) < _LARGEST_FLOAT32:
        return
    if array.dtype.kind != "f" or (array.size <= CHUNK_ELEMENTS and _is_moderate(array)):
        return
    for first, chunk in chunks(array):
        if not _is_moderate(chunk):
            fits = np.abs(chunk) <= np.finfo(dtype).max
            rule = f"NaN, infinity and numbers too large for {dtype} cannot be used"
            _refuse(~fits, chunk, first, what, rule)


def check_range(array: Array, what: str, low: float, high: float, rule: str) -> None:
    """Refuse values outside [low, high]."""
    for first, chunk in chunks(array):
        if chunk.min() < low or chunk.max() > high:
            _refuse((chunk < low) | (chunk > high), chunk, first, what, rule)


def check_indices(array: Array, what: str, count: int, noun: str, first_row: int = 0) -> None:
    """Refuse values that are not whole numbers from 0 to count - 1."""
    # Without its sign, a negative number is a large one.
    is_wide = array.dtype in (np.int64, np.int32) and count < 2**31
    if is_wide and array.view(f"u{array.itemsize}").max(initial=0) < count:
        return
    for first, chunk in chunks(array):
        wrong = (chunk < 0) | (chunk >= count)
        if chunk.dtype.kind == "f":
            wrong |= chunk != np.floor(chunk)
        rule = f"{noun} must be whole numbers from 0 to {count - 1}"
        _refuse(wrong, chunk, first_row + first, what, rule)


def _is_moderate(array: Array) -> bool:
    # One BLAS pass: NaN, infinity and huge numbers all spoil the sum of squares.
    return float(np.vdot(array, array)) < _LARGEST_FLOAT32**2


def _refuse(wrong: Array, chunk: Array, first_row: int, what: str, rule: str) -> None:
    if not wrong.any():
        return
    position = np.unravel_index(wrong.argmax(), wrong.shape)
    row, *rest = map(int, position)
    where = f"row {first_row + row}"
    if rest:
        where += f", column {rest[0]}" if len(rest) == 1 else f", position {tuple(rest)}"
    raise ValueError(f"{what} has {chunk[position]!s} in {where}: {rule}.")


def column_names(data: Any) -> list[str] | None:
    """Return the names of a data frame's columns, or None for anything else."""
    for attribute in "column_names", "columns":  # an Arrow table's `columns` are its arrays
        if hasattr(type(data), attribute):
            return [str(name) for name in getattr(data, attribute)]
    return None


def by_name(data: Any, expected: list[str] | None, what: str) -> Any:
    """Put a data frame's columns in the expected order. Anything else is returned as it is."""
    given = expected and column_names(data)
    if not expected or not given or given == expected:
        return data
    missing = [name for name in expected if name not in given]
    unknown = [name for name in given if name not in expected]
    if missing or unknown:
        raise ValueError(
            f"The columns of {what} differ from those the model was trained on. "
            f"Missing: {missing}. Unexpected: {unknown}. To match by position, pass an array."
        )
    if len(set(given)) < len(given) or len(given) != len(expected):
        raise ValueError(f"Repeated column names keep {what} from being matched to {expected}.")
    return as_numbers(data, what)[:, [given.index(name) for name in expected]]
