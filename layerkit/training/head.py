"""One output of a model, with its loss and its metrics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layerkit import layers, losses, metrics, special
from layerkit.layers import caching, probing
from layerkit.layers.activations import Activated
from layerkit.layers.kernel_layer import KernelLayer
from layerkit.layers.layer import Promise
from layerkit.layers.logits import SigmoidToSoftmax, SoftmaxToSigmoid
from layerkit.layers.symbolic import Shape
from layerkit.models.graph import Graph, Operation
from layerkit.parameter import Array, members
from layerkit.training.recipe import MetricChoice

_SQUASHING = Promise.SIGMOID | Promise.SOFTMAX
# For each activation that a loss can expect, what leads to its logits from the other one's.
_BRIDGES = {Promise.SIGMOID: SoftmaxToSigmoid(), Promise.SOFTMAX: SigmoidToSoftmax()}
# These give logits when they are given logits.
_PASSING = {
    *(layers.Identity, layers.Reshape, layers.Flatten, layers.Dropout),
    *(layers.MaxPooling1D, layers.AveragePooling1D, layers.MaxPooling2D, layers.AveragePooling2D),
    *(layers.GlobalMaxPooling1D, layers.GlobalAveragePooling1D),
    *(layers.GlobalMaxPooling2D, layers.GlobalAveragePooling2D),
}
_STANDARDIZING = layers.BatchNormalization, layers.LayerNormalization


@dataclass(frozen=True)
class Measure:
    """A metric, the name it is logged by, and how many totals it has."""

    name: str
    metric: metrics.Metric
    weighted: bool
    count: int


class Head:
    """Scores one output. `value` is that output's number in the graph."""

    def __init__(
        self, graph: Graph, value: int, name: str, shape: Shape, loss: losses.Loss, factor: float
    ) -> None:
        self.value, self.name, self.shape, self.loss, self.factor = value, name, shape, loss, factor
        self.graph, self.dtype, self.last = graph, graph.dtype, graph.origin(value)
        last = graph.producers.get(value)
        if last and type(last.layer) not in _STANDARDIZING:
            self._check(last)  # `check` does the rest before each run, so such a file still loads
        self._probe(loss)
        self.loss_family = loss.family()

    def _examples(self) -> tuple[Array, Array]:
        y_pred = np.full([2, *(size or 2 for size in self.shape[1:])], 0.5, self.dtype)
        y_true = np.zeros(y_pred.shape[:-1] if self.loss.takes_labels else y_pred.shape)
        return self.loss.cast(y_true, self.dtype), y_pred

    def _probe(self, loss: losses.Loss) -> None:
        loss.ensure_built(self.shape)
        y_true, y_pred = self._examples()
        y_true = loss.cast(loss.align(y_true, y_pred.shape, "y"), self.dtype)
        (result,) = probing.probe(loss, [lambda copy: copy.forward(y_true, y_pred)])
        if np.shape(result)[:1] != (2,):
            raise ValueError(
                f"{type(loss).__name__}.forward must return one loss for each example. "
                "Average over the last axis only."
            )

    def _squashing(self, last: Operation | None) -> Promise:
        """Return whether `last` makes the output a sigmoid, a softmax, or neither."""
        layer = last and _final_layer(last)
        if not last or not layer or getattr(layer, "axis", -1) not in (-1, len(last.shape) - 1):
            return Promise.NONE
        same_classes = last.shape[-1] == self.shape[-1]
        return layer.promises & (_SQUASHING if same_classes else Promise.SIGMOID)

    @property
    def gives_logits(self) -> bool:
        return bool(getattr(self.loss, "from_logits", False))

    def check(self) -> None:
        """Refuse an output and a loss that would train without complaint but learn wrongly."""
        last = self.graph.producers.get(self.value)
        while last and type(_final_layer(last)) in _PASSING and not _is_linear(last):
            last = self.graph.producers.get(last.sources[0])
        self._check(last)

    def _check(self, last: Operation | None) -> None:
        squashing, loss = self._squashing(last), type(self.loss).__name__
        categorical = isinstance(self.loss, losses.CategoricalCrossentropy)
        if self.shape[-1] == 1 and (squashing is Promise.SOFTMAX or categorical):
            raise ValueError(
                f"'{self.name}' has one unit, and a softmax over one unit is always 1. Use "
                "activation='sigmoid' with loss='binary_crossentropy', or a unit for each class."
            )
        if not isinstance(self.loss, losses.Crossentropy):
            return
        if self.gives_logits and squashing:
            raise ValueError(
                f"'{self.name}' ends in a {str(squashing.name).lower()}, so it gives "
                f"probabilities, but {loss} has from_logits=True. Set from_logits=False, or "
                "remove the activation."
            )
        if last and _is_linear(last) and not self.gives_logits:
            raise ValueError(
                f"'{self.name}' has no activation, so it gives logits, but {loss} expects "
                f"probabilities. Use {loss}(from_logits=True), or add "
                f"activation='{'softmax' if categorical else 'sigmoid'}'."
            )

    def score(
        self, values: list[Any], y_true: Array
    ) -> tuple[Array, int, Callable[[Array], Array]]:
        """Return each example's loss, the value it was computed from, and its backward pass."""
        loss: Any = self.loss
        value, forward, backward = self.value, loss.forward, loss.backward
        output_shape = values[value].shape
        if y_true.shape != (output_shape[:-1] if loss.takes_labels else output_shape):
            raise ValueError(
                f"Each target has shape {y_true.shape[1:]}, but each prediction of '{self.name}' "
                f"has shape {output_shape[1:]}."
            )
        bridge = None
        if self.last and loss.promises in _BRIDGES and (squashing := self._squashing(self.last)):
            value = self.last.sources[0]
            forward, backward = loss.forward_logits, loss.backward_logits
            bridge = None if squashing is loss.promises else _BRIDGES[loss.promises]
        given = values[value].astype(self.dtype, copy=False).reshape(output_shape)
        if bridge:
            given, bridge_cache = caching.record([bridge], bridge.forward, given)
        scores, cache = caching.record(self.loss_family, forward, y_true, given)

        def gradient(dy: Array) -> Array:
            if scores.ndim > 1:
                dy = np.broadcast_to(losses.spread(dy, scores.shape), scores.shape)
            dx: Array = caching.replay(cache, backward, dy)
            if getattr(dx, "shape", None) != given.shape:
                raise ValueError(
                    f"{type(loss).__name__}.backward must return a gradient of shape "
                    f"{given.shape}, like y_pred, but returned {getattr(dx, 'shape', dx)}."
                )
            if bridge:
                dx = caching.replay(bridge_cache, bridge.backward, dx)
            return dx.astype(self.dtype, copy=False).reshape(values[value].shape)

        return losses.per_example_mean(scores), value, gradient

    def measure(
        self, choice: MetricChoice, name: str, weighted: bool, multi_label: bool
    ) -> Measure:
        """Settle which rule "accuracy" means, and try the metric on examples."""
        if not isinstance(choice, str):
            metric = choice
        elif multi_label or self.shape[-1] == 1 or len(self.shape) == 1:
            metric = metrics.BinaryAccuracy(choice)
        else:
            metric = metrics.CategoricalAccuracy(choice)
        for loss in members(metric, losses.Loss):
            self._probe(loss)
        y_true, y_pred = self._examples()
        with np.errstate(all="ignore"):
            count = len(metric.totals(y_true, y_pred, np.ones(2, self.dtype)))
        return Measure(name, metric, weighted, count)

    def totals(
        self, measures: Sequence[Measure], y_true: Array, y_pred: Array, ones: Array, weight: Array
    ) -> list[Array]:
        """Return the totals of each metric for a batch."""
        results: list[Array] = []
        for measure in measures:
            seen = y_pred
            if measure.metric.wants_probabilities and self.gives_logits:
                categorical = isinstance(self.loss, losses.CategoricalCrossentropy)
                seen = special.softmax(y_pred) if categorical else special.sigmoid(y_pred)
            results += measure.metric.totals(y_true, seen, weight if measure.weighted else ones)
        return results


def _final_layer(operation: Operation) -> layers.Layer:
    """Return the layer that makes an operation's result, which may be its activation."""
    layer = operation.runs()
    if isinstance(layer, Activated) and Promise.ENDS_IN_ACTIVATION in layer.promises:
        return layer.activation
    return layer


def _is_linear(operation: Operation) -> bool:
    """Return whether an operation's result plainly is no probability."""
    if isinstance(operation.layer, KernelLayer):
        return type(_final_layer(operation)) is layers.Identity
    return type(operation.layer) in _STANDARDIZING
