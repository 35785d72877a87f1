"""Which rows each epoch visits, and in what order."""

from __future__ import annotations

import numpy as np

from layerkit.errors import whole_number
from layerkit.parameter import Array
from layerkit.training.targets import Data


class Batches:
    """Draws the row numbers of epochs. Drawing many at once gives the same as one at a time.

    Attributes:
        steps: Batches in an epoch.
        rows: Rows in an epoch.
    """

    def __init__(self, data: Data, size: int, shuffle: bool | str, steps: int | None) -> None:
        self.data, self.shuffle = data, shuffle
        count = len(data.rows)
        available = max(1, count // size) if shuffle == "resample" else -(-count // size)
        self.steps = available if steps is None else whole_number("steps_per_epoch", steps)
        if shuffle == "resample":
            self.size, self.rows = size, self.steps * size
            return
        if self.steps > available:
            raise ValueError(
                f"steps_per_epoch={steps}, but {count} rows make only {available} batches of "
                f"{size}. To draw with replacement, use shuffle='resample'."
            )
        self.size, self.rows = min(size, count), min(count, self.steps * size)

    def draw(self, generator: np.random.Generator, first_epoch: int, epochs: int) -> Array:
        """Return row numbers of shape (epochs, rows)."""
        pool = self.data.rows
        if self.shuffle == "resample":
            positions = generator.integers(len(pool), size=(epochs, self.rows))
            return positions if pool[-1] == len(pool) - 1 else pool[positions]
        if self.shuffle:
            return np.ascontiguousarray(_shuffled(pool, epochs, generator)[:, : self.rows])
        # A short epoch carries on where the last one stopped, so that every row is used.
        positions = np.arange(first_epoch * self.rows, (first_epoch + epochs) * self.rows)
        return pool[positions % len(pool)].reshape(epochs, self.rows)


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
