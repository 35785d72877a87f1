"""Runs `LBFGS`: each iteration calls the training step, on all rows, for the loss and gradients."""

import math
from typing import Any

import numpy as np

from layerkit.core.errors import DivergenceError
from layerkit.core.parameter import Array, Parameter
from layerkit.data.feed import Rows
from layerkit.metrics.metric import Total
from layerkit.optimizers import lbfgs
from layerkit.optimizers.lbfgs import Pair, Point
from layerkit.training.rehearsal import rehearse
from layerkit.training.tally import Tally


class FullBatch:
    """Takes the place of a `Rollback`, while nothing else changes the model or the rows."""

    def __init__(self, model: Any, objective: Any) -> None:
        self.model, self.objective, self.optimizer = model, objective, model.optimizer
        self.weights: list[Parameter] = model.trainable_weights
        self.optimizer.build(self.weights)
        self.ends = np.cumsum([weight.array.size for weight in self.weights]).tolist()
        self.point: Point | None = None
        self.is_stuck = False
        memory, count = self.optimizer.memory, self.optimizer.iterations
        self.pairs = [self._recall((count + age) % memory) for age in range(memory)]

    def most_steps(self, tally: Tally, rows: Rows) -> None:
        """An epoch is one step."""

    def release(self) -> None:
        """It keeps nothing beyond the `fit` that holds it."""

    def train(self, tally: Tally, rows: Rows, epoch: int | None) -> None:
        """Take one iteration, and give the tally the results at its end."""
        self.runner, self.rows = tally.runner, rows
        if self.objective.repeatable is not tally.runner:
            self._require_repeatable()
            self.objective.repeatable = tally.runner
        start = self.point.weights if self.point else _joined([w.array for w in self.weights])
        try:
            with np.errstate(all="ignore"):
                self._iterate(self.point or self._at(start))
        except BaseException:
            self._spread(start, [weight.array for weight in self.weights])
            raise
        vars(tally).update(vars(self.tally))

    def _iterate(self, start: Point) -> None:
        if not math.isfinite(start.loss + float(start.gradient.sum())):
            raise DivergenceError("The loss or its gradient is not finite at the first weights.")
        end = None
        while end is None and not self.is_stuck:
            pairs = [pair for pair in self.pairs if pair.curvature > 0]
            end = lbfgs.line_search(self._at, start, lbfgs.direction(start.gradient, pairs))
            if end is None:  # the estimate of the curvature may be at fault
                self.is_stuck = not pairs
                self.pairs = [pair._replace(curvature=0) for pair in self.pairs]
                self.optimizer.reset_slots(keep=set())
        self.point = end = end or start
        if end is not self.latest:
            self.point = self._at(end.weights)
        place = self.optimizer.iterations % self.optimizer.memory
        new = _pair(end.weights - start.weights, end.gradient - start.gradient)
        self._spread(new.step, self._slots(f"step_{place}"))
        self._spread(new.change, self._slots(f"change_{place}"))
        self.pairs = [*self.pairs[1:], new]
        self.optimizer.step_count.array += 1

    def _at(self, weights: Array) -> Point:
        self._spread(weights, [weight.array for weight in self.weights])
        self.objective.reset()
        self.tally = Tally(self.runner)
        self.tally.add(self.rows)
        loss = self.objective.loss(self.tally)
        self.latest = Point(weights, loss, _joined(self._slots("gradient")))
        return self.latest

    def _require_repeatable(self) -> None:
        """A line search needs the same loss for the same weights, so a step may change nothing."""
        sample = [array[np.resize(self.rows.order[0], 2)] for array in self.rows.arrays]
        own = set(self.optimizer.variables)
        for parameter, has_changed in rehearse(self.runner.step.function, sample).items():
            if has_changed and parameter not in own and not isinstance(parameter, Total):
                owners = (
                    layer for layer in self.model.family()[::-1] if parameter in layer.variables
                )
                raise ValueError(
                    f"LBFGS cannot train '{next(owners, self.model).name}', which draws random "
                    "numbers or keeps batch statistics, as Dropout and BatchNormalization do. "
                    "Remove that, or use another optimizer."
                )

    def _slots(self, name: str) -> list[Array]:
        return [self.optimizer.slots_of(weight)[name].array for weight in self.weights]

    def _recall(self, place: int) -> Pair:
        return _pair(*(_joined(self._slots(f"{kind}_{place}")) for kind in ("step", "change")))

    def _spread(self, vector: Array, arrays: list[Array]) -> None:
        for array, end in zip(arrays, self.ends, strict=True):
            array.reshape(-1)[:] = vector[end - array.size : end]


def _joined(arrays: list[Array]) -> Array:
    return np.concatenate(arrays, axis=None)


def _pair(step: Array, change: Array) -> Pair:
    return Pair(step, change, float(step @ change))
