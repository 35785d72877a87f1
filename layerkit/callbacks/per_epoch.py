"""Callbacks that do the same thing in every epoch."""

import csv
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from layerkit.callbacks.callback import Callback, Logs, require_writable


class LearningRateScheduler(Callback):
    """Sets each epoch's rate to `schedule(epoch, rate)` or `schedule(epoch)`.

    With `verbose`, it prints the rate.
    """

    def __init__(self, schedule: Callable[..., float], verbose: int = 0) -> None:
        self.schedule, self.verbose = schedule, verbose

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        optimizer = self.model.optimizer
        try:
            arguments = inspect.signature(self.schedule).bind(epoch, optimizer.learning_rate).args
        except TypeError:
            arguments = (epoch,)
        optimizer.learning_rate = self.schedule(*arguments)
        if self.verbose:
            print(f"Epoch {epoch + 1}: setting the learning rate to {optimizer.learning_rate:g}")

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        logs["learning_rate"] = self.model.optimizer.learning_rate


class CSVLogger(Callback):
    """Writes a row of logs to `filename` after each epoch, with this `separator`.

    With `append`, or in a resumed run, it adds to the file.
    """

    def __init__(
        self, filename: str | os.PathLike[str], separator: str = ",", append: bool = False
    ) -> None:
        self.filename, self.separator, self.append = Path(filename), separator, append

    def on_train_begin(self, logs: Logs) -> None:
        require_writable(self.filename)
        self.header: list[str] | None = None
        self.checked = False
        if (self.append or self.params.get("initial_epoch")) and self.filename.exists():
            with self.filename.open(newline="", encoding="utf-8") as file:
                self.header = next(csv.reader(file, delimiter=self.separator), None)
        self._columns({})

    def _columns(self, row: Logs) -> list[str]:
        names = ["epoch", *sorted({*map(_as_text, self.params["metrics"]), *row} - {"epoch"})]
        if self.header is not None and (new := set(names) - set(self.header)) and not self.checked:
            raise ValueError(f"{self.filename} has no columns {sorted(new)}. Log to a new file.")
        return names

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        row = {"epoch": epoch} | {_as_text(name): _as_text(value) for name, value in logs.items()}
        names = self._columns(row)
        with self.filename.open("a" if self.header else "w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(
                file, self.header or names, "NA", "ignore", delimiter=self.separator
            )
            if self.header is None:
                writer.writeheader()
            writer.writerow(row)
        self.header, self.checked = self.header or names, True


def _as_text(value: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value
