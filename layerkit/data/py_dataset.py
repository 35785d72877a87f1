"""Keras's base class for data that is loaded a batch at a time, and its workers."""

import random
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent import futures
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from layerkit.core.errors import whole_number


class PyDataset:
    """Subclasses define `__len__`, the number of batches, and `__getitem__`, which returns one.

    Args:
        workers: How many batches to load at once. Their order does not depend on it.
        use_multiprocessing: Load in processes, which get a copy of the dataset for each epoch,
            instead of in threads.
        max_queue_size: The most batches that workers load ahead.
    """

    workers = 1
    use_multiprocessing = False
    max_queue_size = 10

    def __init__(
        self, workers: int = 1, use_multiprocessing: bool = False, max_queue_size: int = 10
    ) -> None:
        self.workers = whole_number("workers", workers, 0)
        self.use_multiprocessing = use_multiprocessing
        self.max_queue_size = whole_number("max_queue_size", max_queue_size)

    def __getitem__(self, index: int) -> Any:
        """Return (x, y) or (x, y, sample_weight). For `predict`, x alone will do."""
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__(index).")

    @property
    def num_batches(self) -> int | None:
        """The length. An endless dataset overrides this property to return None."""
        if not hasattr(self, "__len__"):
            raise NotImplementedError(f"{type(self).__name__} must define __len__ or num_batches.")
        return len(self)

    def __iter__(self) -> Generator[Any]:
        for index in count() if self.num_batches is None else range(self.num_batches):
            yield self[index]

    def on_epoch_begin(self) -> None:
        """Called before each epoch, and before each evaluation or prediction."""

    def on_epoch_end(self) -> None:
        """Called after each of those."""


def load(dataset: PyDataset, indices: Iterable[int]) -> Generator[tuple[int, Any]]:
    """Yield each index with its batch, in order, using the dataset's workers."""
    pool: futures.Executor
    fetch: Callable[[int], Any]
    if dataset.use_multiprocessing and dataset.workers:
        pool = futures.ProcessPoolExecutor(dataset.workers, None, _adopt, (dataset,))
        fetch = partial(_fetch_seeded, np.random.randint(2**31))  # noqa: NPY002
    elif dataset.workers > 1:
        pool, fetch = futures.ThreadPoolExecutor(dataset.workers), dataset.__getitem__
    else:
        for index in indices:
            yield index, dataset[index]
        return
    pending: deque[tuple[int, futures.Future[Any]]] = deque()
    try:
        for index in indices:
            pending.append((index, pool.submit(fetch, index)))
            if len(pending) >= dataset.max_queue_size:
                oldest, future = pending.popleft()
                yield oldest, future.result()
        for index, future in pending:
            yield index, future.result()
    finally:
        pool.shutdown(cancel_futures=True)


_adopted: PyDataset  # in a worker process, its copy of the dataset


def _adopt(dataset: PyDataset) -> None:
    global _adopted
    _adopted = dataset


def _fetch_seeded(seed: int, index: int) -> Any:
    # Forked workers would otherwise all draw the same random numbers, and again in each epoch.
    np.random.seed([seed, index % 2**32])  # noqa: NPY002
    random.seed(f"{seed} {index}")
    return _adopted[index]
