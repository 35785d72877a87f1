"""Generators and `PyDataset` objects, as a feed of checked arrays."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

import numpy as np

from layerkit.core.parameter import Array
from layerkit.data.feed import Feed, Rows
from layerkit.data.gathering import BUFFER_BATCHES, Gatherer
from layerkit.data.sources import Source


class StreamFeed(Feed):
    """Reads a source a buffer at a time.

    Args:
        arrange: Turns a batch into arrays of the right shapes.
        check: Checks their values, adds to a set of `multi_label`, and returns any more arrays.
    """

    def __init__(
        self,
        source: Source,
        arrange: Callable[[Any], list[Array]],
        check: Callable[[list[Array], set[int]], list[Array]],
        shuffle: bool | str = False,
        shuffler: Any = None,
    ) -> None:
        self.source, self.check, self.shuffle, self.shuffler = source, check, shuffle, shuffler
        self.steps, self.multi_label = source.steps, set()
        self.gatherer = Gatherer(arrange, source.what)

    def require_epochs(self, count: int) -> None:
        self.source.require_epochs(count)

    def sample(self) -> list[Array]:
        arrays = self.gatherer.arrange(self.source.peek())
        return arrays + self.check(arrays, self.multi_label)

    def visit(self, first: int = 0, epochs: int = 1, one_by_one: bool = False) -> Generator[Rows]:
        with closing(self.source.begin(first, self.shuffle, self.shuffler)) as batches:
            for run in self.gatherer.runs(batches, 1 if one_by_one else BUFFER_BATCHES):
                more = self.gatherer.checked(run, lambda each: self.check(each, self.multi_label))
                more = [np.resize(array, len(run.arrays[0])) for array in more]
                yield run._replace(arrays=run.arrays + more)
        self.source.end()


def x_of(batch: Any) -> Any:
    """Return the inputs in a batch. As in Keras, a tuple or a list is (x, y, sample_weight)."""
    if not isinstance(batch, tuple | list):
        return batch
    if len(batch) not in (1, 2, 3):
        raise ValueError("A batch must be an array, (x,), (x, y) or (x, y, sample_weight).")
    return batch[0]
