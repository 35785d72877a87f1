"""One output of a model, with its loss and its metrics."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layerkit import layers, losses, metrics, special
from layerkit.layers import caching, probing
from layerkit.layers.activations import Activated
from layerkit.layers.kernel_layer import KernelLayer
from layerkit.layers.layer import Promise
from layerkit.layers.logits import SigmoidToSoftmax, SoftmaxToSigmoid
from layerkit.layers.symbolic import Shape
from layerkit.metrics.metric import positive_class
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
    """A metric, its name in logs, how many totals it has, and whether it sees only class 1."""

    name: str
    metric: metrics.Metric
    weighted: bool
    count: int
    of_two_classes: bool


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
        last = _source(self.graph, self.value)
        self._check(last)
        before = last and _squashed_before(self.graph, last)
        if last and before and isinstance(self.loss, losses.Crossentropy):
            raise _squashed_twice(before, last)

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
        are_classes = (
            self.loss.takes_labels
            or isinstance(self.loss, losses.CategoricalCrossentropy)
            or self._squashing(self.last) is Promise.SOFTMAX
            or (isinstance(self.loss, losses.BinaryCrossentropy) and not multi_label)
        )
        of_two = metric.wants_positive_class and are_classes and self.shape[1:][-1:] == (2,)
        with np.errstate(all="ignore"):
            trial = Measure(name, metric, weighted, 0, of_two)
            count = len(self.totals(trial, *self._examples(), np.ones(2, self.dtype)))
        return replace(trial, count=count)

    def totals(self, measure: Measure, y_true: Array, y_pred: Array, weight: Array) -> Any:
        """Return a metric's totals for a batch."""
        metric, categorical = measure.metric, isinstance(self.loss, losses.CategoricalCrossentropy)
        if measure.of_two_classes:
            y_true, y_pred = positive_class(y_true, y_pred, self.gives_logits and categorical)
            categorical = False
        if metric.wants_probabilities and self.gives_logits:
            if categorical:
                y_pred = special.softmax(y_pred)
            elif not metric.ranks:  # a sigmoid changes no order, but rounds large logits to ties
                y_pred = special.sigmoid(y_pred)
        return metric.totals(y_true, y_pred, weight)


def check_squashing(graph: Graph) -> None:
    """Refuse a softmax of a softmax, whose outputs can never come near 0 or 1."""
    for operation in graph.operations:
        if before := _squashed_before(graph, operation):
            ends = [(_final_layer(each), len(each.shape)) for each in (before, operation)]
            axes = {getattr(layer, "axis", -1) % rank - rank for layer, rank in ends}
            if len(axes) == 1 and all(layer.promises is Promise.SOFTMAX for layer, _ in ends):
                raise _squashed_twice(before, operation)


def _source(graph: Graph, value: int) -> Operation | None:
    """Return the operation that decides whether a value holds logits or probabilities."""
    last = graph.producers.get(value)
    while last and type(_final_layer(last)) in _PASSING and not _is_linear(last):
        last = graph.producers.get(last.sources[0])
    return last


def _squashed_before(graph: Graph, operation: Operation) -> Operation | None:
    """For a sigmoid or a softmax on its own, return the one that feeds it, if one does."""
    is_alone = not isinstance(operation.runs(), KernelLayer)
    if is_alone and _final_layer(operation).promises & _SQUASHING:
        before = _source(graph, operation.sources[0])
        if before and _final_layer(before).promises & _SQUASHING:
            return before
    return None


def _squashed_twice(first: Operation, second: Operation) -> ValueError:
    one, other = (str(_final_layer(each).promises.name).lower() for each in (first, second))
    return ValueError(
        f"'{second.layer.name}' applies a {other} to the output of '{first.layer.name}', which "
        f"already ends in a {one}. Remove one of the two."
    )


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
