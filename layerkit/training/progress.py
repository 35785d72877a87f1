"""What `fit` prints: at most about a hundred lines and, in a terminal, a bar."""

import sys
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from layerkit.core.errors import one_of


def level(verbose: int | str) -> int:
    """Return Keras's `verbose` as 0, 1 or 2."""
    one_of("verbose", verbose, "auto", 0, 1, 2)
    return 1 if verbose == "auto" else int(verbose)


def describe(logs: Mapping[str, Any]) -> str:
    """Return the loss and the metrics as one line."""
    return " - ".join(f"{name}: {_format(value)}" for name, value in logs.items())


def _format(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format, value))}]"
    if not isinstance(value, float | np.floating):
        return str(value)
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(float(value)) < 1e6 else f"{value:.4e}"


class Progress:
    """Reports steps and epochs, at a cost that does not grow with their number."""

    def __init__(self, verbosity: int, epochs: range, steps_per_epoch: int | None) -> None:
        self.verbosity, self.epochs = verbosity, epochs
        self.every = 1
        while len(epochs) > 100 * self.every:
            self.every *= 10
        self.started = time.perf_counter()
        self.bar: Any = None
        if verbosity == 1:
            from tqdm import tqdm

            total = steps_per_epoch and len(epochs) * steps_per_epoch
            self.bar = tqdm(total=total, unit="step", file=sys.stdout, disable=None, leave=False)

    def advance(self, steps: int) -> None:
        """Count finished steps."""
        if self.bar is not None:
            self.bar.update(steps)

    def report(
        self, first: int, series: Mapping[str, list[Any]], final: Mapping[str, Any], stopping: bool
    ) -> None:
        """Print those of some epochs that are due. `final` holds the whole logs of the last."""
        if not self.verbosity:
            return
        last = first + len(next(iter(series.values())))
        due = set(range(first + self.every - first % self.every, last + 1, self.every))
        due |= {first + 1} if first == self.epochs.start else set()
        due |= {last} if stopping or last == self.epochs.stop else set()
        for count in sorted(due):
            logs = final if count == last else {k: v[count - first - 1] for k, v in series.items()}
            seconds = time.perf_counter() - self.started
            line = f"Epoch {count}/{self.epochs.stop} - {seconds:.1f}s - {describe(logs)}"
            if self.bar is None:
                print(line, flush=True)
            else:
                self.bar.write(line, file=sys.stdout)

    def close(self) -> None:
        """Remove the bar."""
        if self.bar is not None:
            self.bar.close()
