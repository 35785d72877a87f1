"""How one network of the ensemble is trained, and how it is asked for predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from layerkit import callbacks, optimizers
from layerkit.models import Model
from layerkit.optimizers.schedules import CosineDecay
from layerkit.parameter import Array

ROWS_SEEN = 300_000
MOST_EPOCHS = 60
FEWEST_EPOCHS = 3
FEWEST_STEPS = 400
BETA2 = 0.99
STEPS_PER = 32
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
        usual = int(np.clip(2 ** round(math.log2(rows / STEPS_PER)), 32, 256))
        size = min(rows, batch_size or usual)
        steps = rows // size
        affordable = int(np.clip(ROWS_SEEN // rows, FEWEST_EPOCHS, MOST_EPOCHS))
        return cls(size, steps, epochs or max(affordable, FEWEST_STEPS // steps))

    def optimizer(self, learning_rate: float, weight_decay: float) -> optimizers.Optimizer:
        """Return AdamW, with a rate that rises briefly and then falls along a cosine."""
        steps = self.epochs * self.steps_per_epoch
        warmup = steps // 20
        rate = CosineDecay(0.0, steps - warmup, warmup_target=learning_rate, warmup_steps=warmup)
        return optimizers.AdamW(rate, weight_decay, beta_2=BETA2)


def train(
    network: Model,
    inputs: Sequence[Array],
    targets: Sequence[Array],
    weights: Array,
    held: Array,
    schedule: Schedule,
    watchers: Sequence[callbacks.Callback],
) -> dict[str, list[float]]:
    """Train on the rows that are not held, keep the best epoch's weights, and return the logs."""

    def part(rows: Array) -> tuple[Any, Any, Array]:
        return [x[rows] for x in inputs], [y[rows] for y in targets], weights[rows]

    x, y, sample_weight = part(~held)
    best = [callbacks.EarlyStopping(patience=schedule.epochs)] if held.any() else []
    history = network.fit(
        x,
        y,
        schedule.batch_size,
        schedule.epochs,
        verbose=0,
        callbacks=[*best, *watchers],
        validation_data=part(held) if held.any() else None,
        sample_weight=sample_weight,
        steps_per_epoch=schedule.steps_per_epoch,
    )
    return history.history


def predict(network: Model, inputs: Sequence[Array]) -> list[Array]:
    """Return each output in float64.

    The rows go in blocks of one size, so a row's rounding never depends on how many came with it.
    """
    count, blocks = len(inputs[0]), []
    for first in range(0, count, _BLOCK):
        rows = np.arange(first, first + _BLOCK)
        outputs = network.predict([x.take(rows, axis=0, mode="clip") for x in inputs])
        outputs = list(outputs.values()) if isinstance(outputs, dict) else outputs
        blocks.append(outputs if isinstance(outputs, list | tuple) else [outputs])
    return [np.concatenate(parts, dtype=np.float64)[:count] for parts in zip(*blocks, strict=True)]
