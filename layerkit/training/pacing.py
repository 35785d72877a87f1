"""Cutting work into calls that are short enough for Ctrl-C and progress bars."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from layerkit.parameter import Array
from layerkit.training.runner import Runner
from layerkit.training.tally import Tally

_SECONDS_PER_CALL = 0.07
_LONGEST_CALL = 0.2


class Pace:
    """Keeps `steps` at about as many as fit in one call. No result may depend on it."""

    def __init__(self, estimated_step_seconds: float, weights: int = 0) -> None:
        # Each training call copies and checks the weights, so with many it pays to call less often.
        self.seconds = min(_SECONDS_PER_CALL + 5e-8 * weights, _LONGEST_CALL)
        self.steps = max(1, int(self.seconds / estimated_step_seconds / 4))

    @contextmanager
    def timing(self, steps: int) -> Iterator[None]:
        """Learn from how long this many steps take."""
        start = time.perf_counter()
        yield
        seconds = max(time.perf_counter() - start, 1e-6)
        self.steps = max(
            1, min(int(steps * self.seconds / seconds), 16 * max(steps, self.steps), 2**24)
        )


def sum_over(
    runner: Runner,
    arrays: list[Array],
    rows: Array,
    batch_size: int,
    pace: Pace,
    pays: bool,
    tally: Tally,
) -> None:
    """Run a step that changes nothing over these rows, and add its results to the tally."""
    done = 0
    while done < len(rows):
        part = rows[done : done + pace.steps * batch_size]
        with pace.timing(-(-len(part) // batch_size)):
            results = runner.accumulate(arrays, part[None], batch_size, tally.start, pays)
        tally.add(results, runner.step.unsummed, len(part))
        done += len(part)
