"""One output of a model, with its loss and its metrics."""

import math
from typing import Any

import numpy as np

from layerkit import losses, metrics
from layerkit.core.members import members
from layerkit.core.parameter import Array
from layerkit.core.sandbox import seen
from layerkit.graph.endings import ending, refuse_squashing_twice
from layerkit.graph.graph import Graph
from layerkit.layers.base import probing
from layerkit.layers.base.symbolic import Shape
from layerkit.layers.base.tape import Call, current_tape
from layerkit.layers.normalization import Standardizer
from layerkit.losses import steps
from layerkit.losses.loss import MEAN, per_example_mean, require_rows, spread
from layerkit.training import measures
from layerkit.training.measures import Measure
from layerkit.training.recipe import MetricChoice


class Head:
    """Scores one output. `value` is that output's number in the graph."""

    def __init__(
        self, graph: Graph, value: int, name: str, shape: Shape, loss: losses.Loss, factor: float
    ) -> None:
        self.value, self.name, self.shape, self.loss, self.factor = value, name, shape, loss, factor
        self.graph, self.dtype = graph, graph.dtype
        self.is_categorical = isinstance(loss, losses.CategoricalCrossentropy)
        self.measures: list[Measure] = []
        self.takes_any_targets = loss.takes_any_targets()
        if loss.reduction != MEAN:
            raise ValueError(f"`compile` takes only losses with reduction='{MEAN}', the default.")
        last, kind = ending(graph, value)
        # `check` does the rest before each run, so that a file with such a fault still loads.
        is_plain = last and last.result == value and not isinstance(last.layer, Standardizer)
        self._check(kind if is_plain else None)
        self._probe(loss)

    def _examples(self) -> tuple[Array, Array]:
        y_pred = np.full([2, *(size or 2 for size in self.shape[1:])], 0.5, self.dtype)
        y_true = np.zeros(y_pred.shape[:-1] if self.loss.takes_labels else y_pred.shape)
        return self.loss.cast(y_true, self.dtype), y_pred

    def _probe(self, loss: losses.Loss) -> None:
        loss.ensure_built(self.shape)
        if loss.takes_any_targets():
            return
        y_true, y_pred = self._examples()
        y_true = loss.cast(loss.align(y_true, y_pred.shape, "y"), self.dtype)
        (result,) = probing.probe(loss, [lambda copy: copy.forward(y_true, y_pred)])
        require_rows(loss, result, 2)

    def check(self) -> None:
        """Refuse an output and a loss that would train without complaint but learn wrongly."""
        self._check(ending(self.graph, self.value)[1])
        if isinstance(self.loss, losses.Crossentropy):
            refuse_squashing_twice(self.graph, self.value)

    def _check(self, kind: str | None) -> None:
        loss = type(self.loss).__name__
        if self.shape[-1] == 1 and (kind == "softmax" or self.is_categorical):
            raise ValueError(
                f"'{self.name}' has one unit, and a softmax over one unit is always 1. Use "
                "activation='sigmoid' with loss='binary_crossentropy', or a unit for each class."
            )
        if not isinstance(self.loss, losses.Crossentropy) or kind is None:
            return
        if self.loss.from_logits and kind != "linear":
            raise ValueError(
                f"'{self.name}' ends in a {kind}, so it gives probabilities, but {loss} has "
                "from_logits=True. Set from_logits=False, or remove the activation."
            )
        if kind == "linear" and not self.loss.from_logits:
            raise ValueError(
                f"'{self.name}' has no activation, so it gives logits, but {loss} expects "
                f"probabilities. Use {loss}(from_logits=True), or add "
                f"activation='{self.loss.inverts}'."
            )

    def score(
        self, y_true: Array, y_pred: Array, is_weighted: bool = False, count: int = 0
    ) -> tuple[Array, tuple[Call, Shape]]:
        """Return the loss of each example or of `count` steps, and what `gradient` needs."""
        loss = seen(self.loss)
        expected = y_pred.shape[:-1] if loss.takes_labels else y_pred.shape
        if y_true.shape != expected and not self.takes_any_targets:
            raise ValueError(
                f"Each target has shape {y_true.shape[1:]}, but each prediction of '{self.name}' "
                f"has shape {y_pred.shape[1:]}."
            )
        tape = current_tape()
        if count and not self.takes_any_targets:
            whole, (y_true, y_pred) = y_pred, steps.pair_as_rows(y_true, y_pred, count)
            tape.logits.note_reshape(whole, y_pred)
        scores, call = tape.forward(loss, loss.forward, (y_true, y_pred), {})
        if count:
            return per_example_mean(steps.as_rows(scores, count)), (call, scores.shape)
        if scores.shape == () and not is_weighted:  # one loss for the batch counts for each row
            return np.broadcast_to(scores, y_pred.shape[:1]), (call, ())
        require_rows(loss, scores, len(y_pred))
        return per_example_mean(scores), (call, scores.shape)

    def step_gradient(self, dy: Array, y_pred: Array, call: Call, shape: Shape) -> Array:
        """Return the gradient for the output, given that for each step's loss."""
        each = math.prod(shape) // len(dy)
        dy = np.broadcast_to(dy[:, None] / each, (len(dy), each)).reshape(shape)
        rows = current_tape().backward(call, call.layer.backward, (dy,))
        dx: Array = rows.reshape(y_pred.shape)
        current_tape().logits.note_reshape(rows, dx)
        return self.graph.cast(dx)

    def gradient(self, dy: Array, y_pred: Array, call: Call, shape: Shape) -> Array:
        """Return the gradient for the output, given that for each example's loss."""
        dy = np.broadcast_to(spread(dy, shape), shape) if len(shape) > 1 else dy
        dy = dy if shape else dy.sum()
        dx = current_tape().backward(call, call.layer.backward, (dy,))
        if getattr(dx, "shape", None) != y_pred.shape:
            raise ValueError(
                f"{type(self.loss).__name__}.backward must return a gradient of shape "
                f"{y_pred.shape}, like y_pred, but returned {getattr(dx, 'shape', dx)}."
            )
        return self.graph.cast(dx)

    def add_measure(self, choice: MetricChoice, name: str, weighted: bool) -> None:
        """Add a metric. One whose rule depends on the targets is added once for each rule."""
        one, several = (self._measure(choice, name, weighted, flag) for flag in (False, True))
        if type(one.metric) is type(several.metric) and one[2:] == several[2:]:
            self.measures.append(one)
        else:
            self.measures += [one._replace(multi_label=False), several._replace(multi_label=True)]

    def _measure(self, choice: MetricChoice, name: str, weighted: bool, several: bool) -> Measure:
        is_softmax = ending(self.graph, self.value)[1] == "softmax"
        metric, of_two = measures.choose(choice, self.loss, self.shape, several, is_softmax)
        for loss in members(metric, losses.Loss):
            self._probe(loss)
        trial = Measure(name, metric, weighted, of_two)
        if metric.keeps_state():
            return trial
        if self.takes_any_targets and isinstance(metric, metrics.MeanMetric):  # so no example fits
            return trial._replace(length=2)
        with np.errstate(all="ignore"):
            totals = self.totals(trial, *self._examples(), np.ones(2, self.dtype))
        return trial._replace(length=len(totals))

    def totals(
        self, measure: Measure, y_true: Array, y_pred: Array, weight: Array, by_step: bool = False
    ) -> Any:
        """Return a metric's totals for a batch. One that keeps state has none."""
        rows = len(y_pred)
        if by_step:
            y_true, y_pred = steps.pair_as_rows(y_true, y_pred, len(weight))
        arrays = measures.as_seen_by(measure, self.loss, y_true, y_pred)
        if not measure.metric.keeps_state():
            totals = seen(measure.metric).totals(*arrays, weight)
            if by_step and measure.metric.ranks:  # the engines collect these row by row
                return [each.reshape(rows, -1) for each in totals]
            return totals
        seen(measure.metric).update_state(
            *arrays, sample_weight=weight if measure.weighted or by_step else None
        )
        return []
