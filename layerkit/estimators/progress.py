"""What a verbose estimator shows while it trains."""

import sys
from collections.abc import Mapping

import numpy as np
from tqdm import tqdm

from layerkit.callbacks import Callback
from layerkit.callbacks.callback import Logs


class NetworkReporter(Callback):
    """A line for each network and, in a terminal, a bar. Both go to standard error."""

    def __init__(self, number: int, networks: int) -> None:
        self.title = f"Network {number}/{networks}"

    def on_train_begin(self, logs: Logs) -> None:
        self.losses: list[float] = []
        self.bar = tqdm(
            desc=self.title, total=self.params["epochs"], unit="epoch", disable=None, leave=False
        )

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.losses.append(logs[_watched(logs)])
        self.bar.update()

    def on_train_end(self, logs: Logs) -> None:
        self.bar.close()
        if self.losses:
            name = _watched(logs)
            kept = int(np.argmin(self.losses)) if name == "val_loss" else len(self.losses) - 1
            print(
                f"{self.title} - best epoch {kept + 1}/{len(self.losses)} - "
                f"{name}: {self.losses[kept]:.4g}",
                file=sys.stderr,
                flush=True,
            )


def _watched(logs: Mapping[str, float]) -> str:
    return "val_loss" if "val_loss" in logs else "loss"
