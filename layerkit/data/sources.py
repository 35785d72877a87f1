"""Where a stream's batches come from: an iterator, which is read once, or a `PyDataset`."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from layerkit.core.errors import whole_number
from layerkit.data.ordering import draw
from layerkit.data.py_dataset import PyDataset, load

NumberedBatches = Generator[tuple[int, Any]]


def is_stream(x: Any) -> bool:
    """Whether x gives batches, as opposed to holding all the rows."""
    return isinstance(x, PyDataset | Iterator)


class Source(ABC):
    """Gives the batches of one epoch after another.

    Attributes:
        what: The argument that the stream was passed as.
        steps_name: The argument that limits an epoch.
        steps: Batches in an epoch, or None if that is unknown.
    """

    def __init__(self, what: str, steps_name: str, steps: int | None) -> None:
        self.what, self.steps_name = what, steps_name
        self.steps = self.limit = None if steps is None else whole_number(steps_name, steps)

    @abstractmethod
    def require_epochs(self, count: int) -> None:
        """Refuse a plan that is bound to run out of batches."""

    @abstractmethod
    def peek(self) -> Any:
        """Return the first batch, without using it up."""

    @abstractmethod
    def begin(self, epoch: int, shuffle: bool | str, rng: np.random.Generator) -> NumberedBatches:
        """Return an epoch's batches, each with the number that errors call it by."""

    @abstractmethod
    def end(self) -> None:
        """Call this when the epoch's last batch has been used."""


def source_of(x: Any, what: str, steps_name: str, steps: int | None, **unwanted: Any) -> Source:
    """Return the source for a stream. The arguments that only suit arrays must be None."""
    for name, value in unwanted.items():
        if value is not None:
            raise ValueError(f"{what} gives whole batches, so leave out `{name}`.")
    kind = _DatasetSource if isinstance(x, PyDataset) else _IteratorSource
    return kind(x, what, steps_name, steps)


class _IteratorSource(Source):
    def __init__(self, batches: Iterator[Any], what: str, steps_name: str, steps: int | None):
        super().__init__(what, steps_name, steps)
        self.batches = batches
        self.taken = self.due = 0

    def require_epochs(self, count: int) -> None:
        if count > 1 and self.limit is None:
            raise ValueError(
                f"{self.what} is an iterator, so it can be read only once, but {count} epochs need "
                f"it. Make it endless and give `{self.steps_name}`, or use a lk.utils.PyDataset."
            )

    def peek(self) -> Any:
        for first in self.batches:
            self.batches = chain([first], self.batches)
            return first
        raise self._ran_dry()

    def begin(self, epoch: int, shuffle: bool | str, rng: np.random.Generator) -> NumberedBatches:
        if shuffle == "resample":
            raise ValueError(f"{self.what} is an iterator, so it cannot be resampled.")
        self.due = self.taken + (self.limit or 1)
        for batch in islice(self.batches, self.limit):
            self.taken += 1
            yield self.taken - 1, batch

    def end(self) -> None:
        if self.taken < self.due:
            raise self._ran_dry()

    def _ran_dry(self) -> ValueError:
        if not self.taken:
            return ValueError(f"{self.what} gave no batches. An iterator can be read only once.")
        return ValueError(
            f"{self.what} ran out after {self.taken} batches, but {self.steps_name}={self.limit} "
            f"needs {self.due} by now. Make it endless, or use a lk.utils.PyDataset."
        )


class _DatasetSource(Source):
    def __init__(self, dataset: PyDataset, what: str, steps_name: str, steps: int | None):
        super().__init__(what, steps_name, steps)
        self.dataset, self.begun = dataset, False
        self.steps = self.limit or dataset.num_batches
        if self.steps is None:
            raise ValueError(f"{what} is an endless PyDataset, so give `{steps_name}`.")

    def require_epochs(self, count: int) -> None:
        """A dataset can be read any number of times."""

    def peek(self) -> Any:
        self._begin_once()
        self._length()
        return self.dataset[0]

    def begin(self, epoch: int, shuffle: bool | str, rng: np.random.Generator) -> NumberedBatches:
        self._begin_once()
        length = self._length()
        steps = self.limit or length
        assert steps
        if length is None:
            return load(self.dataset, range(epoch * steps, (epoch + 1) * steps))
        if steps > length and shuffle != "resample":
            raise ValueError(f"{self.steps_name}={steps}, but {self.what} has {length} batches.")
        order = draw(np.arange(length, dtype=np.int64), steps, shuffle, rng, epoch, 1)
        return load(self.dataset, map(int, order[0]))

    def end(self) -> None:
        self.begun = False
        self.dataset.on_epoch_end()

    def _begin_once(self) -> None:
        if not self.begun:
            self.begun = True
            self.dataset.on_epoch_begin()

    def _length(self) -> int | None:
        """Ask anew, because the dataset's hooks may change it."""
        length = self.dataset.num_batches
        return None if length is None else whole_number(f"len({self.what})", length)
