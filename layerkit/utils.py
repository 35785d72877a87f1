"""Small helpers, most of them under Keras's names."""

import numpy as np
from numpy.typing import ArrayLike

from layerkit.core import checks, special
from layerkit.core.config import custom_object_scope
from layerkit.core.parameter import Array
from layerkit.core.random import set_random_seed
from layerkit.data.padding import pad_sequences
from layerkit.data.py_dataset import PyDataset
from layerkit.models.steps import unpack_x_y_sample_weight
from layerkit.plots import plot_model
from layerkit.training.cluster import on_dask

__all__ = [
    "PyDataset",
    "Sequence",
    "custom_object_scope",
    "on_dask",
    "pad_sequences",
    "plot_model",
    "set_random_seed",
    "to_categorical",
    "unpack_x_y_sample_weight",
]

Sequence = PyDataset  # Keras has both names


def to_categorical(x: ArrayLike, num_classes: int | None = None) -> Array:
    """Turn class numbers into one-hot float32 rows. A last axis of length 1 is dropped first."""
    if np.ndim(x) == 0:
        return to_categorical(np.reshape(x, 1), num_classes).reshape(-1)
    labels = checks.as_numbers(x, "x")
    checks.check_finite(labels, "x", "float32")
    if labels.ndim > 1 and labels.shape[-1] == 1:
        labels = labels[..., 0]
    classes = num_classes or max(int(labels.max()), 0) + 1
    checks.check_indices(labels, "x", classes, "labels")
    return special.one_hot(labels, classes).astype(np.float32)
