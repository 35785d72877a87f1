"""What `fit` returns."""

import os
from collections.abc import Mapping
from typing import Any

from layerkit.plots import plot_history


class History:
    """The logs of a training run.

    Attributes:
        history: For each logged name, its value after each epoch.
        epoch: The epochs that ran, counted from 0.
        logged_at: For each logged name, the epochs that its values belong to.
    """

    def __init__(self, params: dict[str, Any] | None = None) -> None:
        self.params = params or {}
        self.history: dict[str, list[Any]] = {}
        self.epoch: list[int] = []
        self.logged_at: dict[str, list[int]] = {}

    def __repr__(self) -> str:
        return f"<History of {len(self.epoch)} epochs: {', '.join(self.history)}>"

    def record(self, first: int, series: Mapping[str, list[Any]], final: Mapping[str, Any]) -> None:
        """Add some epochs. `final` holds the whole logs of the last one."""
        epochs = list(range(first, first + len(next(iter(series.values())))))
        for name, value in final.items():
            values = [*series.get(name, [None])[:-1], value]
            self.history.setdefault(name, []).extend(values)
            self.logged_at.setdefault(name, []).extend(epochs[-len(values) :])
        self.epoch += epochs

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Draw each logged quantity against the epochs, and return the Matplotlib figure.

        With a path, the figure is saved there. Without one, `plt.show()` or a notebook shows it.
        """
        return plot_history(self, path)
