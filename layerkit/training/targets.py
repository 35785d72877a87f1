"""Targets, sample weights and class weights, and the split into training and validation rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layerkit import checks, losses
from layerkit.errors import number
from layerkit.models.topology import in_order
from layerkit.parameter import Array
from layerkit.training.head import Head
from layerkit.training.inputs import unwrap
from layerkit.training.objective import Layout, Objective


@dataclass(frozen=True)
class Data:
    """Checked arrays, in the order that `layout` describes, and the rows of them to use."""

    arrays: list[Array]
    rows: Array
    layout: Layout


def read(
    objective: Objective, inputs: list[Array], y: Any, sample_weight: Any, prefix: str = ""
) -> Data:
    """Check the targets and the weights against the inputs and the losses."""
    return check(objective, arrange(objective, inputs, y, sample_weight, prefix), prefix)


def arrange(
    objective: Objective, inputs: list[Array], y: Any, sample_weight: Any, prefix: str = ""
) -> list[Array]:
    """Return the inputs, targets and weights in the shapes that a step takes."""
    heads, count = objective.heads, len(inputs[0])
    names = objective.outputs.names

    def column(data: Any, what: str) -> Array:
        array = checks.as_numbers(data, what)
        if len(array) != count:
            raise ValueError(f"{prefix}x has {count} rows, but {what} has {len(array)}.")
        return array

    if y is None:
        raise ValueError(f"{prefix}y is None, but a loss needs targets.")
    targets = []
    items = _for_each_output(objective, y, count, prefix)
    for head, tensor, item in zip(heads, objective.outputs.tensors, items, strict=True):
        what = _label(objective, head, prefix)
        if tensor.target_columns:
            item = checks.by_name(item, tensor.target_columns, what)
        targets.append(head.loss.align(column(item, what), head.shape, what))

    weights = []
    if sample_weight is not None:
        what = f"{prefix}sample_weight"
        for_each = isinstance(sample_weight, Mapping) or (
            len(heads) > 1
            and isinstance(sample_weight, list | tuple)
            and len(sample_weight) == len(heads)
            and np.ndim(sample_weight[0])
        )
        for item in (
            in_order(sample_weight, names, what) if for_each else [sample_weight] * len(heads)
        ):
            array = column(item, what)
            if array.size != count:
                raise ValueError(f"{what} must have shape ({count},), not {array.shape}.")
            weights.append(array.reshape(count))
    return [*inputs, *targets, *weights]


def check(objective: Objective, arrays: list[Array], prefix: str = "") -> Data:
    """Check the values of the targets and weights among arranged arrays."""
    heads, dtype, first = objective.heads, objective.network.dtype, objective.graph.input_count
    targets, weights = arrays[first : first + len(heads)], arrays[first + len(heads) :]
    for head, array in zip(heads, targets, strict=True):
        what = _label(objective, head, prefix)
        checks.check_finite(array, what, dtype)
        head.loss.check_targets(array, head.shape, what)
    for array in weights:
        what = f"{prefix}sample_weight"
        checks.check_finite(array, what, dtype)
        checks.check_range(array, what, 0, np.inf, "weights cannot be negative")
    layout = Layout(bool(weights), tuple(map(_is_multi_label, heads, targets)))
    return Data(arrays, np.arange(len(arrays[0]), dtype=np.int64), layout)


def remember_columns(objective: Objective, y: Any, rows: int) -> None:
    """Have later data frames of targets matched to the first that the model trains on."""
    if type(y) is np.ndarray:
        return
    given = map(checks.column_names, _for_each_output(objective, y, rows))
    for tensor, names in zip(objective.outputs.tensors, given, strict=True):
        if names and len(names) > 1 and not tensor.target_columns:  # one column has no order
            tensor.target_columns = names


def _for_each_output(objective: Objective, y: Any, rows: int, prefix: str = "") -> list[Any]:
    return in_order(unwrap(y, 1 + (rows == 1)), objective.outputs.names, f"{prefix}y")


def _label(objective: Objective, head: Head, prefix: str) -> str:
    return f"{prefix}y" if len(objective.heads) == 1 else f"{prefix}y['{head.name}']"


def _is_multi_label(head: Head, y: Array) -> bool:
    if not isinstance(head.loss, losses.BinaryCrossentropy) or y.ndim == 1 or y.shape[-1] == 1:
        return False
    return any(((chunk > 0.5).sum(axis=-1) != 1).any() for _, chunk in checks.chunks(y))


def _classes(head: Head, y: Array) -> tuple[Array, int] | None:
    """Return each row's class and the number of classes, if the targets are classes."""
    count = max(head.shape[-1] or y.shape[-1], 2) if len(head.shape) > 1 else 2
    small = np.min_scalar_type(count)  # y may be a file with more rows than memory has words
    if head.loss.takes_labels:
        return (y.astype(small), count) if y.ndim == 1 else None
    if y.ndim > 2:
        return None
    y = y.reshape(len(y), -1)
    labels = np.empty(len(y), small)
    for first, chunk in checks.chunks(y):
        zero_or_one = ((chunk == 0) | (chunk == 1)).all()
        one_hot = zero_or_one and (y.shape[1] == 1 or (chunk.sum(axis=1) == 1).all())
        if not one_hot and not isinstance(head.loss, losses.CategoricalCrossentropy):
            return None
        labels[first : first + len(chunk)] = chunk[:, 0] if y.shape[1] == 1 else chunk.argmax(1)
    return labels, count


def weigh_classes(
    objective: Objective, data: Data, class_weight: Mapping[int, float] | None
) -> Data:
    """Give each row the weight of its class. Classes that are not listed count once."""
    if class_weight is None:
        return data
    if data.layout.weighted:
        raise ValueError("Give `class_weight` or `sample_weight`, not both.")
    found = _classes(objective.heads[0], data.arrays[-1]) if len(objective.heads) == 1 else None
    if found is None or not isinstance(class_weight, Mapping):
        raise ValueError(
            "`class_weight` must be a dict, for a model with one output and one class in each "
            "row of y. Otherwise use `sample_weight`."
        )
    labels, count = found
    table = np.ones(count, objective.graph.dtype)
    for key, weight in class_weight.items():
        if key not in range(count):
            classes = list(range(count)) if count <= 50 else f"0 to {count - 1}"
            raise ValueError(f"`class_weight` has the key {key!r}, but the classes are {classes}.")
        table[int(key)] = number(f"class_weight[{key}]", weight)
    return Data([*data.arrays, table[labels]], data.rows, replace(data.layout, weighted=True))


def hold_out(objective: Objective, data: Data, share: float) -> tuple[Data, Data | None]:
    """Split off the last rows or, where the rows are grouped by class, the last of each class."""
    if not share:
        return data, None
    count = len(data.rows)
    kept = math.floor(count * (1 - share))
    if not 0 < kept < count:
        raise ValueError(f"validation_split={share} of {count} rows leaves one side with none.")
    groups = map(_group_starts, objective.heads, data.arrays[objective.graph.input_count :])
    bounds = np.unique(np.concatenate([[0, count], *groups]))
    # Rounding the running total keeps the whole share right. Each class keeps a row to train on.
    sizes = np.minimum(np.diff(np.rint(bounds * (1 - kept / count))), np.diff(bounds) - 1)
    if not sizes.any():
        bounds, sizes = bounds[[0, -1]], np.array([count - kept])
    held = np.zeros(count, bool)
    for end, size in zip(bounds[1:], sizes.astype(np.int64), strict=True):
        held[end - size : end] = True
    return replace(data, rows=data.rows[~held]), replace(data, rows=data.rows[held])


def _group_starts(head: Head, y: Array) -> Array:
    """Return the rows at which a new class starts, if no class ever comes back."""
    none = np.zeros(0, np.int64)
    # Whatever the loss, one column with two values, such as -1 and 1, holds classes.
    labels, count = _classes(head, y) or (y.reshape(len(y), -1), 2)
    if labels.size != len(y):
        return none
    changes = labels[1:] != labels[:-1]
    if np.count_nonzero(changes) >= count:
        return none
    starts = np.flatnonzero(changes) + 1
    return starts if len(np.unique(labels[[0, *starts]])) > len(starts) else none


def relabel(data: Data, multi_label: tuple[bool, ...]) -> Data:
    """Return the data with another rule for "accuracy"."""
    return replace(data, layout=replace(data.layout, multi_label=multi_label))
