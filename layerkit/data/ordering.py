"""Which rows or batches each epoch visits, and in what order."""

from typing import Any

import numpy as np

from layerkit.core.parameter import Array


def draw(
    pool: Array,
    count: int,
    shuffle: bool | str,
    generator: Any,
    first_epoch: int,
    epochs: int,
) -> Array:
    """Return `count` of the ascending numbers in `pool` for each epoch.

    Drawing many epochs at once gives the same as one at a time.
    """
    if shuffle == "resample":
        positions: Array = generator.integers(len(pool), size=(epochs, count))
        return positions if pool[-1] == len(pool) - 1 else pool[positions]
    if shuffle:
        return np.ascontiguousarray(_shuffled(pool, epochs, generator)[:, :count])
    if epochs == 1 and count == len(pool):
        return pool[None]
    # A short epoch carries on where the last one stopped, so that every row is used.
    positions = np.arange(first_epoch * count, (first_epoch + epochs) * count)
    positions %= len(pool)
    return pool[positions].reshape(epochs, count)


def _shuffled(pool: Array, count: int, generator: np.random.Generator) -> Array:
    """Return `count` random orders of the ascending row numbers in `pool`.

    Each number gets random high bits, and is sorted by them. NumPy sorts with vector instructions,
    so this is about twice as quick as its shuffle, which took a third of a small model's time.
    """
    low_bits = (1 << int(pool[-1]).bit_length()) - 1
    keys: Array = generator.bit_generator.random_raw((count, len(pool))).view(np.int64)
    keys &= ~low_bits
    keys |= pool
    keys.sort(axis=1)
    keys &= low_bits
    return keys
