"""Callbacks that act when a logged quantity improves, or stops improving."""

import math
import os
import string
from pathlib import Path

from layerkit.callbacks.callback import Callback, Logs, require_writable
from layerkit.core.errors import number, one_of, whole_number
from layerkit.core.parameter import Array

_RISING = "acc", "auc", "precision", "recall", "r2"
_FALLING = "loss", "error", "mse", "mae", "entropy", "huber", "poisson", "kld", "divergence"


class Monitor(Callback):
    """Follows the best value of one logged quantity, also over the epochs before a resumed run.

    Args:
        mode: Whether "min" or "max" is best. "auto" knows the losses and the built-in metrics.
        min_delta: The least change that counts as an improvement.
        monitor: Its name in the logs.
        verbose: Whether to print what is done.
    """

    def __init__(self, monitor: str, mode: str, min_delta: float, verbose: int) -> None:
        one_of("mode", mode, "auto", "min", "max")
        self.monitor, self.mode, self.verbose = monitor, mode, verbose
        self.min_delta = number("min_delta", abs(min_delta))
        self.best: float | None = None

    def read(self, logs: Logs) -> float | None:
        """Return the quantity, or None in an epoch without validation."""
        if self.monitor in logs:
            return float(logs[self.monitor])
        names = list(dict.fromkeys([*self.params.get("metrics", ()), *logs]))
        if self.monitor in names:
            return None
        hint = " Names that start with val_ need validation data." * self.monitor.startswith("val_")
        raise ValueError(
            f"{type(self).__name__} monitors '{self.monitor}', which is not logged. "
            f"The names are {names}.{hint}"
        )

    def improves(self, value: float, on: float | None) -> bool:
        """Whether `value` is better than `on` by more than `min_delta`."""
        sign = self._sign()
        return not math.isnan(value) if on is None else sign * (value - on) > self.min_delta

    def _sign(self) -> int:
        if self.mode != "auto":
            return 1 if self.mode == "max" else -1
        # The last telling word counts, since the name of an output may come before it.
        for word in reversed(self.monitor.lower().split("_")):
            if word.endswith(_FALLING):
                return -1
            if word in _RISING or word == "accuracy":
                return 1
        raise ValueError(
            f"Say whether '{self.monitor}' should rise or fall: give {type(self).__name__} "
            "mode='max' or mode='min'."
        )

    def say(self, epoch: int, message: str) -> None:
        """Print the message, if verbose."""
        if self.verbose:
            print(f"Epoch {epoch + 1}: {message}")


class EarlyStopping(Monitor):
    """Stops after `patience` epochs without improvement.

    However training ends, the best epoch's weights are restored, unless `restore_best_weights` is
    false.

    Args:
        baseline: A value that it must pass to count as improving.
        start_from_epoch: Earlier epochs are not looked at.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = True,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta, verbose)
        self.patience = whole_number("patience", patience, minimum=0)
        self.baseline, self.start_from_epoch = baseline, start_from_epoch
        self.restore_best_weights = restore_best_weights
        self._start()

    def _start(self) -> None:
        self.best = None
        self.best_weights: list[Array] | None = None
        self._kept_value: float | None = None  # is `best`, unless that epoch's weights are gone
        self.wait = self.best_epoch = self.stopped_epoch = 0

    def on_train_begin(self, logs: Logs) -> None:
        self._start()
        past = self.model.past.values(self.monitor)
        for epoch, value in past.items():
            if epoch >= self.start_from_epoch:
                self._has_stalled(value)
                if epoch == next(reversed(self.model.past.logs)):
                    self._keep_if_best(epoch, value)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        value = self.read(logs)
        if value is None or epoch < self.start_from_epoch:
            return
        self._keep_if_best(epoch, value)
        if self._has_stalled(value):
            self.stopped_epoch, self.model.stop_training = epoch, True
            self.say(epoch, "early stopping")

    def _keep_if_best(self, epoch: int, value: float) -> None:
        if self.improves(value, self._kept_value):
            self._kept_value, self.best_epoch = value, epoch
            if self.restore_best_weights:
                self.best_weights = self.model.get_weights()

    def _has_stalled(self, value: float) -> bool:
        self.wait += 1
        if not self.improves(value, self.best):
            return self.wait >= self.patience
        self.best = value
        if self.improves(value, self.baseline):
            self.wait = 0
        return False

    def on_train_end(self, logs: Logs) -> None:
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)
            self.model.past.rewind(self.best_epoch + 1)
            self.say(self.best_epoch, "restored this epoch's weights, which were the best")


class ReduceLROnPlateau(Monitor):
    """Multiplies the learning rate by `factor` after `patience` epochs without improvement.

    Args:
        cooldown: Epochs after a reduction that do not count.
        min_lr: The lowest rate.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta, verbose)
        self.factor, self.min_lr = number("factor", factor, below=1), number("min_lr", min_lr)
        self.patience = whole_number("patience", patience, minimum=0)
        self.cooldown = whole_number("cooldown", cooldown, minimum=0)

    def on_train_begin(self, logs: Logs) -> None:
        if self.model.optimizer.schedule is not None:
            raise ValueError(
                "ReduceLROnPlateau needs an optimizer whose learning rate is a number."
            )
        self.best = None
        self.wait = self.cooldown_counter = 0
        past = self.model.past
        for epoch, value in past.values(self.monitor).items():
            logs = past.logs[epoch]
            # A checkpoint that is listed before this callback is saved before its turn.
            is_owed = "learning_rate" not in logs and epoch == next(reversed(past.logs))
            rate = logs.get("learning_rate", self.model.optimizer.learning_rate)
            if self._is_due(value, rate) and is_owed:
                self._lower(epoch, logs)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        rate = logs["learning_rate"] = self.model.optimizer.learning_rate
        value = self.read(logs)
        if value is not None and self._is_due(value, rate):
            self._lower(epoch, logs)

    def _is_due(self, value: float, rate: float) -> bool:
        self.cooldown_counter = max(0, self.cooldown_counter - 1)
        if self.improves(value, self.best):
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience and rate > self.min_lr:
                self.wait, self.cooldown_counter = 0, self.cooldown
                return True
        return False

    def _lower(self, epoch: int, logs: Logs) -> None:
        optimizer = self.model.optimizer
        logs["learning_rate"] = optimizer.learning_rate
        optimizer.learning_rate = max(optimizer.learning_rate * self.factor, self.min_lr)
        self.say(epoch, f"reducing the learning rate to {optimizer.learning_rate:g}")


class ModelCheckpoint(Monitor):
    """Saves the model after each epoch, or only after the best so far.

    `filepath` may name the epoch and the logs, as in "model-{epoch:02d}-{val_loss:.2f}.lk".

    Args:
        save_best_only, save_weights_only: Only if it has improved, and without the architecture.
        save_freq: Only "epoch".
        initial_value_threshold: A value that it must pass to be saved.
    """

    def __init__(
        self,
        filepath: str | os.PathLike[str],
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str = "epoch",
        initial_value_threshold: float | None = None,
    ) -> None:
        super().__init__(monitor, mode, 0, verbose)
        one_of("save_freq", save_freq, "epoch")
        self.filepath, self.save_best_only = os.fspath(filepath), save_best_only
        self.save_weights_only = save_weights_only
        self.best = initial_value_threshold

    def on_train_begin(self, logs: Logs) -> None:
        pieces = list(string.Formatter().parse(self.filepath))
        is_pattern = any(field is not None for _, field, _, _ in pieces)
        path = Path(pieces[0][0] + "_" if is_pattern else self.filepath.format())
        require_writable(path)
        if self.save_best_only and self.params.get("initial_epoch"):
            earlier = self.model.past.values(self.monitor).values()
            for value in earlier if is_pattern else self._value_in(path):
                self.best = value if self.improves(value, self.best) else self.best

    def _value_in(self, path: Path) -> list[float]:
        """Return the quantity for the weights that the file holds, if there is a file."""
        if not path.exists():
            return []
        values = list(self.model._past_in(path).values(self.monitor).values())
        if not values and self.best is None:
            raise ValueError(
                f"{path} does not record its {self.monitor}, so this run might replace it with a "
                "worse model. Give ModelCheckpoint that value as `initial_value_threshold`."
            )
        return values[-1:]

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self.save_best_only:
            value = self.read(logs)
            if value is None or not self.improves(value, self.best):
                return
            self.best = value
        try:
            path = Path(self.filepath.format_map({**logs, "epoch": epoch + 1}))
        except KeyError as error:
            raise ValueError(
                f"'{self.filepath}' names {error}, which is not logged. The names are {list(logs)}."
            ) from None
        require_writable(path)
        save = self.model.save_weights if self.save_weights_only else self.model.save
        save(path)
        self.say(epoch, f"saved the model to {path}")
