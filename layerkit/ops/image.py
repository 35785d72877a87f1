"""Functions of images, of shape (batch, height, width, channels) or without the batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layerkit.core.errors import one_of, whole_number
from layerkit.ops.creating import as_array, as_floats
from layerkit.ops.defining import op


@op
def resize(images: Any, size: Sequence[int], interpolation: str = "bilinear") -> Any:
    """Stretch to a height and a width. `interpolation` may also be "nearest"."""
    one_of("interpolation", interpolation, "bilinear", "nearest")
    images = as_array(images) if interpolation == "nearest" else as_floats(images)
    if images.ndim not in (3, 4) or len(size) != 2:
        raise ValueError(f"Cannot resize images of shape {images.shape} to size {size}.")
    for axis, count in zip((-3, -2), size, strict=True):
        length = images.shape[axis]
        centers = (np.arange(whole_number("size", count)) + 0.5) * (length / count)
        if interpolation == "nearest":
            images = np.take(images, centers.astype(np.int64), axis)
            continue
        below, share = np.divmod(np.clip(centers - 0.5, 0, length - 1), 1)
        low, high = (
            np.take(images, np.minimum(below + n, length - 1).astype(np.int64), axis)
            for n in (0, 1)
        )
        images = low + (high - low) * share.astype(images.dtype).reshape(-1, *[1] * (-1 - axis))
    return images
