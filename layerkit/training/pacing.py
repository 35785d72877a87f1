"""Cutting work into calls that are short enough for Ctrl-C and progress bars."""

import time
from collections.abc import Iterator

from layerkit.data.feed import Rows
from layerkit.engines.runner import Runner

_SECONDS_PER_CALL = 0.07
_LONGEST_CALL = 0.2


class Pace:
    """Keeps `steps` at about as many as fit in one call. No result may depend on it."""

    def __init__(self, runner: Runner, batch_size: int, weights: int = 0) -> None:
        # Each training call copies and checks the weights, so with many it pays to call less often.
        self.seconds = min(_SECONDS_PER_CALL + 5e-8 * weights, _LONGEST_CALL)
        self.steps = max(1, int(self.seconds / runner.accounts.guess.on_numpy(1, batch_size) / 4))

    def cut(self, rows: Rows, most_steps: int | None = None) -> Iterator[Rows]:
        """Yield the rows of one call after another, and learn from how long each takes."""
        arrays, order, size = rows
        done, limit = 0, most_steps or 2**24
        while done < order.shape[1]:
            most = size * min(self.steps, limit) if len(order) == 1 else order.size
            part, start = order[:, done : done + most], time.perf_counter()
            yield Rows(arrays, part, size)
            seconds = max(time.perf_counter() - start, 1e-6)
            done, steps = done + part.shape[1], len(part) * -(-part.shape[1] // size)
            fitting = int(steps * self.seconds / seconds)
            self.steps = max(1, min(fitting, 16 * max(steps, self.steps), limit))
