"""A quick way through `train_on_batch` and `test_on_batch`, for a shape that has been compiled."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from layerkit.core.parameter import Array
from layerkit.data.examples import ExampleReader
from layerkit.data.feed import Rows
from layerkit.engines.runner import Runner
from layerkit.training.evaluating import last_of
from layerkit.training.objective import Objective
from layerkit.training.tally import Tally

MOST_KEPT = 16
MOST_BYTES = 2**20  # of a batch. With more, the usual checks are a small part of the time.


def key_of(x: Any, y: Any, trains: bool) -> tuple[Hashable, list[Array]]:
    """Return what tells batches of one shape from others, and their arrays. None if not plain."""
    key: Any = trains, type(x)
    arrays = [*x, y] if type(x) is list or type(x) is tuple else [x, y]
    for array in arrays:
        if type(array) is not np.ndarray:
            return None, arrays
        key = key, array.shape, array.dtype
    return key, arrays


class OneBatch(Tally):
    """Machine code that is aimed once at arrays of its own, into which each batch is copied."""

    def __init__(
        self, objective: Objective, runner: Runner, reader: ExampleReader, aimed: Any, given: Any
    ) -> None:
        super().__init__(runner)
        self.objective, self.reader = objective, reader
        self.holds, self.arrays, self.results, self.call = aimed
        self.views = [own.reshape(new.shape) for own, new in zip(self.arrays, given, strict=True)]
        self.rows = len(given[0])
        self.batch = Rows(self.arrays, np.arange(self.rows)[None], self.rows)
        self.trains, self.sums = runner is objective.training, self.results

    @classmethod
    def offer(cls, objective: Any, reader: Any, x: Any, y: Any, trains: bool) -> None:
        """Remember the shape of a batch that has just run, if the next could take this way."""
        key, given = key_of(x, y, trains)
        if key is None or type(objective) is not Objective:
            return
        runner = objective.training if trains else objective.evaluation
        is_large = sum(array.nbytes for array in given) > MOST_BYTES
        if is_large or runner.step.unsummed or objective.keeps_state(runner):
            return
        arrays = reader.arrange_batch((x, y))
        is_as_given = len(arrays) == len(given) and all(map(np.shares_memory, arrays, given))
        if is_as_given and (aimed := runner.aimed(arrays)):
            if len(objective.shortcuts) >= MOST_KEPT:
                objective.shortcuts.clear()
            objective.shortcuts[key] = cls(objective, runner, reader, aimed, given)

    def run(self, given: list[Array]) -> dict[str, Any]:
        """Check the batch, take the step, and return the logs."""
        for own, array in zip(self.views, given, strict=True):
            own[...] = array
        self.reader.check(self.arrays, multi_label := set[int]())
        if self.trains:
            self.copied = None, 0.0
            self.objective.ready_optimizer().train(self, self.batch, None)
        else:
            self.call()
        if len(self.objective.names) == 1:
            return {"loss": self.sums[0].item() / self.rows}
        return last_of(self.objective.logs(self, multi_label))

    def add(self, rows: Rows) -> None:
        self.call()


def by_shortcut(objective: Any, x: Any, y: Any, trains: bool) -> dict[str, Any] | None:
    """Return the batch's logs, or None if it has to take the usual way."""
    key, given = key_of(x, y, trains)
    # Taking it out keeps it from other threads, and drops it if it is stale or fails.
    shortcut = objective.shortcuts.pop(key, None) if type(objective) is Objective else None
    if shortcut is None or not shortcut.holds():
        return None
    logs: dict[str, Any] = shortcut.run(given)
    objective.shortcuts[key] = shortcut
    return logs
