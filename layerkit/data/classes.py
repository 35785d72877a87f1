"""What depends on each row's class: its weight, and whether it is held out for validation."""

import math
from collections.abc import Mapping

import numpy as np

from layerkit import losses
from layerkit.core import checks
from layerkit.core.errors import number
from layerkit.core.parameter import Array
from layerkit.layers.base.symbolic import Shape

Target = tuple[losses.Loss, Shape, Array]  # an output's loss and shape, and its y


def is_multi_label(loss: losses.Loss, y: Array) -> bool:
    """Whether a row has no label, or several."""
    if not isinstance(loss, losses.BinaryCrossentropy) or y.ndim == 1 or y.shape[-1] == 1:
        return False
    return any(((chunk > 0.5).sum(axis=-1) != 1).any() for _, chunk in checks.chunks(y))


def _classes(loss: losses.Loss, shape: Shape, y: Array) -> tuple[Array, int] | None:
    """Return each row's class and the number of classes, if the targets are classes."""
    count = max(shape[-1] or y.shape[-1], 2) if len(shape) > 1 else 2
    small = np.min_scalar_type(count)  # y may be a file with more rows than memory has words
    if loss.takes_labels:
        return (y.astype(small), count) if y.ndim == 1 else None
    if y.ndim > 2:
        return None
    y = y.reshape(len(y), -1)
    labels = np.empty(len(y), small)
    for first, chunk in checks.chunks(y):
        zero_or_one = ((chunk == 0) | (chunk == 1)).all()
        one_hot = zero_or_one and (y.shape[1] == 1 or (chunk.sum(axis=1) == 1).all())
        if not one_hot and not isinstance(loss, losses.CategoricalCrossentropy):
            return None
        labels[first : first + len(chunk)] = chunk[:, 0] if y.shape[1] == 1 else chunk.argmax(1)
    return labels, count


def class_weights(targets: list[Target], class_weight: Mapping[int, float], dtype: str) -> Array:
    """Return the weight of each row's class. Classes that are not listed count once."""
    found = _classes(*targets[0]) if len(targets) == 1 else None
    if found is None or not isinstance(class_weight, Mapping):
        raise ValueError(
            "`class_weight` must be a dict, for a model with one output and one class in each "
            "row of y. Otherwise use `sample_weight`."
        )
    labels, count = found
    table = np.ones(count, dtype)
    for key, weight in class_weight.items():
        if key not in range(count):
            classes = list(range(count)) if count <= 50 else f"0 to {count - 1}"
            raise ValueError(f"`class_weight` has the key {key!r}, but the classes are {classes}.")
        table[int(key)] = number(f"class_weight[{key}]", weight)
    return table[labels]


def held_out(targets: list[Target], share: float) -> Array:
    """Mark the last rows or, where the rows are grouped by class, the last of each class."""
    count = len(targets[0][2])
    kept = math.floor(count * (1 - share))
    if not 0 < kept < count:
        raise ValueError(f"validation_split={share} of {count} rows leaves one side with none.")
    groups = (_group_starts(*target) for target in targets)
    bounds = np.unique(np.concatenate([[0, count], *groups]))
    # Rounding the running total keeps the whole share right. Each class keeps a row to train on.
    sizes = np.minimum(np.diff(np.rint(bounds * (1 - kept / count))), np.diff(bounds) - 1)
    if not sizes.any():
        bounds, sizes = bounds[[0, -1]], np.array([count - kept])
    held = np.zeros(count, bool)
    for end, size in zip(bounds[1:], sizes.astype(np.int64), strict=True):
        held[end - size : end] = True
    return held


def _group_starts(loss: losses.Loss, shape: Shape, y: Array) -> Array:
    """Return the rows at which a new class starts, if no class ever comes back."""
    none = np.zeros(0, np.int64)
    # Whatever the loss, one column with two values, such as -1 and 1, holds classes.
    labels, count = _classes(loss, shape, y) or (y.reshape(len(y), -1), 2)
    if labels.size != len(y):
        return none
    changes = labels[1:] != labels[:-1]
    if np.count_nonzero(changes) >= count:
        return none
    starts = np.flatnonzero(changes) + 1
    return starts if len(np.unique(labels[[0, *starts]])) > len(starts) else none
