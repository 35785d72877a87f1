"""How one network of the ensemble is trained, and how it is asked for predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from layerkit import callbacks, optimizers
from layerkit.callbacks.callback import Logs
from layerkit.core.errors import CompileError
from layerkit.core.parameter import Array, Parameter
from layerkit.models import Model
from layerkit.optimizers.schedules import CosineDecay

_BLOCK = 256


@dataclass(frozen=True)
class Schedule:
    """The length of training. Every batch is full, and the rows that sit out vary by epoch."""

    batch_size: int
    steps_per_epoch: int
    epochs: int

    @classmethod
    def for_rows(cls, rows: int, batch_size: int | None, epochs: int | None) -> Self:
        """Fill in what is None. Large tables get larger batches and fewer epochs."""
        size = min(rows, batch_size or int(np.clip(2 ** round(math.log2(rows / 24)), 32, 256)))
        steps = rows // size
        budget = max(330_000, int(2900 * math.sqrt(rows)))  # rows that a network gets to see
        return cls(size, steps, epochs or max(3, min(60, budget // rows), 400 // steps))

    def rate(self, peak: float) -> CosineDecay:
        """Return a learning rate that rises briefly, and then falls along a cosine."""
        steps = self.epochs * self.steps_per_epoch
        warmup = steps // 20
        return CosineDecay(0.0, steps - warmup, warmup_target=peak, warmup_steps=warmup)


class LassoAdamW(optimizers.AdamW):
    """AdamW, plus a group lasso on one kernel, which silences the inputs that do not help.

    The penalty on an input is proportional to the norm of its row. As a regularizer it would be
    part of the validation loss, and each strength would need its own machine code.
    """

    def __init__(self, learning_rate: Any, weight_decay: float) -> None:
        super().__init__(learning_rate, weight_decay, beta_2=0.99)
        self.kernel: Parameter | None = None
        self.strength = Parameter(np.float32(0), "strength", trainable=False)

    def penalise(self, kernel: Parameter, strength: float) -> None:
        self.kernel = kernel
        self.strength.assign(strength)

    def update_step(self, gradient: Array, variable: Parameter, learning_rate: Array) -> None:
        if variable is self.kernel:
            w = variable.value
            sizes = np.sqrt((w * w).mean(axis=1, keepdims=True) + 1e-8)
            gradient = gradient + w * (self.strength.value / sizes)
        super().update_step(gradient, variable, learning_rate)


class BestEpochs(callbacks.Callback):
    """Ends with the mean of the weights of the `count` epochs with the lowest validation loss.

    On a small validation set, the single best epoch is partly luck.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.best: list[tuple[float, int, list[Array]]] = []

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if len(self.best) < self.count or logs["val_loss"] < self.best[-1][0]:
            self.best.append((logs["val_loss"], epoch, self.model.get_weights()))
            self.best = sorted(self.best, key=lambda entry: entry[0])[: self.count]

    def on_train_end(self, logs: Logs) -> None:
        if self.best:
            versions = zip(*(weights for _, _, weights in self.best), strict=True)
            self.model.set_weights([np.mean(each, axis=0) for each in versions])


def equal_batches(rows: Array, most: int) -> Array:
    """Cut rows into the fewest batches of one size up to `most`, and drop those left over.

    A shorter last batch would need machine code of its own.
    """
    count = max(1, math.ceil(len(rows) / most))
    return rows[: len(rows) - len(rows) % count].reshape(count, -1)


def train(
    network: Model,
    inputs: Sequence[Array],
    targets: Sequence[Array],
    weights: Array,
    held: Array,
    schedule: Schedule,
    watchers: Sequence[callbacks.Callback],
) -> dict[str, list[float]]:
    """Train on the rows that are not held, keep the best epochs' weights, and return the logs."""

    def part(rows: Array) -> tuple[Any, Any, Array]:
        return [x[rows] for x in inputs], [y[rows] for y in targets], weights[rows]

    x, y, sample_weight = part(~held)
    validation = equal_batches(np.flatnonzero(held), max(schedule.batch_size, _BLOCK))
    best = [BestEpochs(int(np.clip(0.15 * schedule.epochs, 1, 10)))] if held.any() else []
    history = network.fit(
        x,
        y,
        schedule.batch_size,
        schedule.epochs,
        verbose=0,
        callbacks=[*best, *watchers],
        validation_data=part(validation.ravel()) if held.any() else None,
        validation_batch_size=validation.shape[1] or None,
        sample_weight=sample_weight,
        steps_per_epoch=schedule.steps_per_epoch,
    )
    return history.history


def _on_one_engine(network: Model, block: list[Array]) -> Any:
    """The engines round differently, and "auto" would change over once compiling had paid."""
    engine = network.recipe.engine if network.recipe else "auto"
    if engine == "numpy":
        return network.predict(block)
    if engine == "auto":
        network.compile(engine="native")
    try:
        return network.predict(block)
    except (CompileError, ValueError):  # No llvmlite, or a user's layer that cannot be compiled.
        network.compile(engine="numpy")
        return network.predict(block)


def predict(network: Model, inputs: Sequence[Array]) -> list[Array]:
    """Return each output in float64.

    The rows go in blocks of one size, so a row's rounding never depends on how many came with it.
    """
    count, blocks = len(inputs[0]), []
    for first in range(0, count, _BLOCK):
        rows = np.arange(first, first + _BLOCK)
        outputs = _on_one_engine(network, [x.take(rows, axis=0, mode="clip") for x in inputs])
        outputs = list(outputs.values()) if isinstance(outputs, dict) else outputs
        blocks.append(outputs if isinstance(outputs, list | tuple) else [outputs])
    return [np.concatenate(parts, dtype=np.float64)[:count] for parts in zip(*blocks, strict=True)]
