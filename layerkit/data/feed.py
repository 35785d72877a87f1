"""The one interface through which training reads arrays and streams."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any, NamedTuple, Self

import numpy as np

from layerkit.core.errors import whole_number
from layerkit.core.parameter import Array
from layerkit.data.ordering import draw

DEFAULT_SIZE = 32
_ROWS_AT_ONCE = 2**17  # keeps the row numbers in cache


class Rows(NamedTuple):
    """Checked arrays, and the rows of them to visit in batches of `size`.

    Attributes:
        arrays: The inputs, the targets and, if there are any, the weights for each output.
        order: Row numbers, with one line for each epoch.
    """

    arrays: list[Array]
    order: Array
    size: int


class Feed(ABC):
    """Gives the rows of one epoch after another.

    Attributes:
        steps: Batches in an epoch, or None if that is unknown.
        most_epochs: How many one `visit` can cover.
        multi_label: The outputs for which a row has been seen to have no label, or several.
        form: How a model's own steps are to be given the arrays.
    """

    steps: int | None
    size: int = DEFAULT_SIZE
    most_epochs: int = 1
    multi_label: set[int]
    form: Any = None

    def shaped(self, form: Any) -> Self:
        self.form = form
        return self

    @abstractmethod
    def sample(self) -> list[Array]:
        """Return the first batch, without using it up."""

    @abstractmethod
    def visit(self, first: int = 0, epochs: int = 1, one_by_one: bool = False) -> Generator[Rows]:
        """Yield some epochs, in pieces that are each valid until the next is asked for."""

    def require_epochs(self, count: int) -> None:  # noqa: B027
        """Refuse a plan that is bound to run out of batches."""

    def checksum(self) -> int:
        """Return a number that tells these rows from others, or 0 if they cannot be seen yet."""
        return 0


class ArrayFeed(Feed):
    """Visits the rows in `pool`, or only `steps` batches of them."""

    def __init__(
        self,
        arrays: list[Array],
        pool: Array,
        multi_label: set[int],
        size: int,
        steps: tuple[str, int | None],
        shuffle: bool | str = False,
        shuffler: np.random.Generator | None = None,
    ) -> None:
        self.arrays, self.pool, self.multi_label = arrays, pool, multi_label
        self.shuffle, self.shuffler = shuffle, shuffler
        (name, limit), count = steps, len(pool)
        available = max(1, count // size) if shuffle == "resample" else -(-count // size)
        self.steps = available if limit is None else whole_number(name, limit)
        self.size, self.rows = size, self.steps * size
        if shuffle != "resample":
            if self.steps > available:
                hint = " To draw with replacement, use shuffle='resample'." * bool(shuffler)
                raise ValueError(
                    f"{name}={limit}, but {count} rows make only {available} batches of "
                    f"{size}.{hint}"
                )
            self.size, self.rows = min(size, count), min(self.rows, count)
        self.most_epochs = max(1, _ROWS_AT_ONCE // max(self.rows, count))

    def visit(self, first: int = 0, epochs: int = 1, one_by_one: bool = False) -> Generator[Rows]:
        order = draw(self.pool, self.rows, self.shuffle, self.shuffler, first, epochs)
        yield Rows(self.arrays, order, self.size)

    def sample(self) -> list[Array]:
        return [array[np.resize(self.pool, self.size)] for array in self.arrays]

    def checksum(self) -> int:
        rows = self.pool[:: len(self.pool) // 16 + 1]
        sample = [array[rows].reshape(len(rows), -1)[:, :64] for array in self.arrays]
        return zlib.crc32(np.hstack(sample).astype(np.float32).tobytes(), len(self.pool))
