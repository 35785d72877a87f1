"""The base class of callbacks, and the list that calls them."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layerkit.callbacks.past import Logs as Logs
from layerkit.core import describing

if TYPE_CHECKING:
    from layerkit.models.model import Model

_BATCH_HOOKS = "on_train_batch_begin", "on_train_batch_end", "on_batch_begin", "on_batch_end"
_HOOKS_OF_KERAS_ONLY = (
    "on_test_batch_begin",
    "on_test_batch_end",
    "on_predict_begin",
    "on_predict_end",
    "on_predict_batch_begin",
    "on_predict_batch_end",
)


class Callback:
    """Override any of the hooks. Set `self.model.stop_training = True` to end training.

    Hooks on batches make training return to Python after each step, which is much slower.
    """

    model: Model
    params: dict[str, Any]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        describing.spell_out_arguments(cls)

    def __repr__(self) -> str:
        names = inspect.signature(type(self)).parameters
        return describing.as_call(type(self), {n: vars(self)[n] for n in names if n in vars(self)})

    def set_model(self, model: Model) -> None:
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params

    def on_train_begin(self, logs: Logs) -> None:
        """Called once, before the first epoch."""

    def on_train_end(self, logs: Logs) -> None:
        """Called however training ends, also by Ctrl-C or an error."""

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        """Epochs count from 0."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        """What is added to `logs` here goes into the history."""

    def on_train_batch_begin(self, batch: int, logs: Logs) -> None:
        """Batches count from 0 in each epoch."""
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        """`logs` covers the epoch so far."""
        self.on_batch_end(batch, logs)

    def on_batch_begin(self, batch: int, logs: Logs) -> None:
        """Keras's other name for `on_train_batch_begin`."""

    def on_batch_end(self, batch: int, logs: Logs) -> None:
        """Keras's other name for `on_train_batch_end`."""

    def on_test_begin(self, logs: Logs) -> None:
        """Called before validation and `evaluate`."""

    def on_test_end(self, logs: Logs) -> None:
        """Called after validation and `evaluate`."""


class LambdaCallback(Callback):
    """A callback made of functions: `LambdaCallback(on_epoch_end=lambda epoch, logs: ...)`."""

    def __init__(self, **hooks: Callable[..., object] | None) -> None:
        for name, hook in hooks.items():
            if not name.startswith("on_") or not hasattr(Callback, name):
                raise TypeError(f"A callback has no hook '{name}'.")
            if hook is not None:
                setattr(self, name, hook)


class CallbackList:
    """Calls a hook on each callback in turn."""

    def __init__(
        self,
        callbacks: Sequence[Callback] | Callback | None,
        model: Model,
        params: dict[str, Any] | None = None,
    ) -> None:
        self.callbacks = [callbacks] if isinstance(callbacks, Callback) else list(callbacks or ())
        for callback in self.callbacks:
            if not isinstance(callback, Callback):
                raise TypeError(f"Expected an instance of lk.callbacks.Callback, not {callback!r}.")
            for hook in _HOOKS_OF_KERAS_ONLY:
                if hasattr(callback, hook):
                    raise ValueError(
                        f"{type(callback).__name__} has {hook}, which layerkit never calls."
                    )
            callback.set_model(model)
            callback.set_params(params or {})
        self.watch_batches = any(
            getattr(getattr(callback, hook), "__func__", None) is not getattr(Callback, hook)
            for callback in self.callbacks
            for hook in _BATCH_HOOKS
        )

    def __bool__(self) -> bool:
        return bool(self.callbacks)

    def call(self, hook: str, *arguments: Any) -> None:
        """Call one hook on every callback."""
        for callback in self.callbacks:
            getattr(callback, hook)(*arguments)


def require_writable(path: Path) -> None:
    """Make the folder for a callback's file, so that no epoch is trained in vain."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: permission is denied.")
