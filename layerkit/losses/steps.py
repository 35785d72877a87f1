"""Scoring sequences whose steps count differently, by making each step a row."""

import math
from typing import Any

import numpy as np

from layerkit.core.parameter import Array


def count_apart(y_pred: Any, mask: Any, weight: Any) -> bool:
    """Whether there is a mask, or a weight for each step."""
    is_per_step = np.ndim(weight) == 2 and np.shape(weight)[1] > 1 and np.ndim(y_pred) > 2
    return mask is not None or is_per_step


def step_weights(y_pred: Array, mask: Any, weight: Any) -> tuple[Array, Array]:
    """Return, for each step of each row, 1 if it is real or else 0, and that times its weight."""
    shape = y_pred.shape[: 2 if mask is None else max(mask.ndim, np.ndim(weight))]

    def flat(array: Array) -> Array:
        sizes = zip(array.shape, shape, strict=False)
        if array.ndim > len(shape) or any(size not in (1, due) for size, due in sizes):
            raise ValueError(
                f"sample_weight has shape {array.shape}, but the predictions {y_pred.shape}."
            )
        array = array.astype(y_pred.dtype)[(..., *[None] * (len(shape) - array.ndim))]
        return np.broadcast_to(array, shape).reshape(-1)

    real = np.ones(math.prod(shape), y_pred.dtype) if mask is None else flat(mask != 0)
    return real, real if weight is None else real * flat(_numbers(weight))


def for_metric(y_true: Any, y_pred: Any, mask: Any, weight: Any) -> tuple[Any, Any, Any]:
    """Return the arguments of a metric, with a row for each step if steps count differently."""
    if not count_apart(y_pred, mask, weight):
        return y_true, y_pred, weight
    y_true, y_pred = without_nan_at_padding(_numbers(y_true), mask), _numbers(y_pred)
    weights = step_weights(y_pred, mask, weight)[1]
    return *pair_as_rows(y_true, y_pred, len(weights)), weights


def without_nan_at_padding(y_true: Array, mask: Any) -> Array:
    """A weight of 0 would not cancel it."""
    if mask is None or y_true.dtype.kind != "f" or y_true.shape[: mask.ndim] != mask.shape:
        return y_true
    real = (mask != 0)[(..., *[None] * (y_true.ndim - mask.ndim))]
    return np.where(real | np.isfinite(y_true), y_true, 0)


def as_rows(array: Array, count: int) -> Array:
    """Merge the first axes into one of this length."""
    for rank in range(1, array.ndim + 1):
        if math.prod(array.shape[:rank]) == count:
            return array.reshape(count, *array.shape[rank:])
    raise ValueError(
        f"A mask or a weight for each step needs a target and a loss for each of {count} steps, "
        f"but got shape {array.shape}."
    )


def pair_as_rows(y_true: Array, y_pred: Array, count: int) -> tuple[Array, Array]:
    """Return targets and predictions with a row for each step."""
    last = y_pred.shape[-1:]
    is_vector = y_pred.size in (count, count * last[0])
    rows = y_pred.reshape(count, -1) if is_vector else as_rows(y_pred, count)
    if y_true.shape == y_pred.shape:
        return y_true.reshape(rows.shape), rows
    if y_true.shape + last == y_pred.shape:  # class numbers
        return y_true.reshape(rows.shape[:-1]), rows
    return as_rows(y_true, count), rows


def share(real: Array) -> Any:
    """Return what each real step counts in their mean. A batch may have none."""
    return 1 / np.maximum(real.sum(), 1)


def _numbers(data: Any) -> Any:
    return data if hasattr(data, "__array_function__") else np.asarray(data)
