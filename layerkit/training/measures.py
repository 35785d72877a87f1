"""Applying the metrics of `compile` to an output, as its loss and its shape suggest."""

from typing import Any, NamedTuple

import numpy as np

from layerkit import losses, metrics
from layerkit.core import special, trees
from layerkit.core.parameter import Array
from layerkit.core.sandbox import seen, trusted
from layerkit.graph.topology import in_order
from layerkit.layers.base.symbolic import Shape
from layerkit.layers.base.tape import plainly
from layerkit.metrics.metric import positive_class
from layerkit.training.recipe import MetricChoice


class Measure(NamedTuple):
    """A metric, as it is applied to one output.

    Attributes:
        of_two_classes: Whether it sees only class 1.
        multi_label: True or False, if it is right only for such targets or only for others.
        length: How many totals it has.
    """

    name: str
    metric: metrics.Metric
    weighted: bool
    of_two_classes: bool
    multi_label: bool | None = None
    length: int = 0


def choose(
    choice: MetricChoice, loss: Any, shape: Shape, several: bool, is_softmax: bool = False
) -> tuple[metrics.Metric, bool]:
    """Return the metric, and whether it sees only class 1. A row may have `several` labels."""
    is_binary = isinstance(loss, losses.BinaryCrossentropy)
    if isinstance(metric := choice, str):
        each_counts = (is_binary and several) or shape[-1] == 1 or len(shape) == 1
        metric = (metrics.BinaryAccuracy if each_counts else metrics.CategoricalAccuracy)(metric)
    are_classes = is_softmax or isinstance(loss, losses.CategoricalCrossentropy)
    are_classes |= bool(loss and loss.takes_labels) or (is_binary and not several)
    return metric, metric.wants_positive_class and are_classes and shape[1:][-1:] == (2,)


def as_seen_by(measure: Measure, loss: Any, y_true: Array, y_pred: Array) -> tuple[Array, Array]:
    """Return the targets and the predictions as the metric wants them."""
    metric, categorical = seen(measure.metric), isinstance(loss, losses.CategoricalCrossentropy)
    gives_logits = bool(getattr(seen(loss), "from_logits", False))
    if measure.of_two_classes:
        y_true, y_pred = positive_class(y_true, y_pred, gives_logits and categorical)
        categorical = False
    if gives_logits and metric.wants_probabilities:
        if categorical:
            y_pred = special.softmax(y_pred)
        elif not metric.ranks:  # a sigmoid changes no order, but rounds large logits to ties
            y_pred = special.sigmoid(y_pred)
    return y_true, y_pred


def new_name(taken: list[str], prefix: str, choice: MetricChoice, weighted: bool) -> str:
    """Add a name for the metric's logs to those that are taken, and return it."""
    own = choice if isinstance(choice, str) else choice.name
    candidates = [own, *[f"weighted_{own}"] * weighted]
    candidates += [f"{own}_{count + 1}" for count in range(len(taken))]
    taken.append(next(prefix + each for each in candidates if prefix + each not in taken))
    return taken[-1]


def results_of(named: list[tuple[str, metrics.Metric]]) -> dict[str, Any]:
    """Return the results by name. One that is a dict brings its own names."""
    return flattened({name: metric.result() for name, metric in named})


@trusted
def flattened(logs: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in logs.items():
        found |= flattened(value) if isinstance(value, dict) else {name: value}
    return found


class CompiledMetric(metrics.Metric):
    """One of `compile`'s metrics in `model.metrics`. It picks its output from all of them."""

    def __init__(
        self,
        name: str,
        choice: MetricChoice,
        weighted: bool,
        loss: Any,
        place: int,
        names: list[str],
    ) -> None:
        super().__init__(name)
        self.choice, self.weighted, self.loss = choice, weighted, loss
        self.place, self.names = place, names
        self.measure: Measure | None = None

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        weights = for_each_output(sample_weight if self.weighted else None, self.names)
        y_true, y_pred = (in_order(each, self.names, "y")[self.place] for each in (y_true, y_pred))
        plainly(self._update, *self._by_step(y_true, y_pred, weights[self.place]))

    def _update(self, y_true: Any, y_pred: Any, weight: Any) -> None:
        if self.measure is None:
            metric, of_two = choose(self.choice, self.loss, y_pred.shape, several=True)
            self.measure = Measure(self.name, metric, self.weighted, of_two)
        if y_true.size == y_pred.size or y_true.shape[-1] == 1:
            y_true = y_true.reshape(y_pred.shape[: None if y_true.size == y_pred.size else -1])
        arrays = as_seen_by(self.measure, self.loss, y_true, y_pred)
        self.measure.metric.update_state(*arrays, sample_weight=weight)

    def result(self) -> Any:
        return self.measure.metric.result() if self.measure else np.float64(0)

    def reset_state(self) -> None:
        if self.measure:
            self.measure.metric.reset_state()


def for_each_output(weights: Any, names: list[str]) -> list[Any]:
    """Return sample weights that are given once, or for each output, as a list."""
    is_shared = len(trees.leaves(weights)) == 1 and not isinstance(weights, dict)
    return [weights] * len(names) if is_shared else in_order(weights, names, "sample_weight")
