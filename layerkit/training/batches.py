"""Which rows each epoch visits, and in what order."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from layerkit.errors import whole_number
from layerkit.parameter import Array
from layerkit.training.targets import Data

DEFAULT_SIZE = 32


class Part(NamedTuple):
    """Rows to visit in the order of `data.rows`, in batches of `size`."""

    data: Data
    size: int
    may_compile: bool = True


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
        hint = " To draw with replacement, use shuffle='resample'."
        self.size = min(size, count)
        self.rows = rows_in("steps_per_epoch", self.steps, size, count, hint)

    def draw(self, generator: np.random.Generator, first_epoch: int, epochs: int) -> Array:
        """Return row numbers of shape (epochs, rows)."""
        return draw(self.data.rows, self.rows, self.shuffle, generator, first_epoch, epochs)


def rows_in(name: str, steps: int, size: int, count: int, hint: str = "") -> int:
    """Return how many of `count` rows make up the first `steps` batches, if there are so many."""
    available = -(-count // size)
    if whole_number(name, steps) > available:
        raise ValueError(
            f"{name}={steps}, but {count} rows make only {available} batches of {size}.{hint}"
        )
    return min(count, steps * size)


def draw(
    pool: Array,
    count: int,
    shuffle: bool | str,
    generator: np.random.Generator,
    first_epoch: int,
    epochs: int,
) -> Array:
    """Return `count` of the ascending numbers in `pool` for each epoch."""
    if shuffle == "resample":
        positions = generator.integers(len(pool), size=(epochs, count))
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
