"""Predicting classes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils import check_array
from sklearn.utils.multiclass import type_of_target

from layerkit import losses
from layerkit.core import special
from layerkit.core.parameter import Array
from layerkit.estimators.base import NetEstimator
from layerkit.graph.endings import ending
from layerkit.models import Model


class NetClassifier(ClassifierMixin, NetEstimator):  # type: ignore[misc]
    """Predicts a class from a raw table. See `NetEstimator` for the parameters.

    Attributes:
        classes_: The sorted labels or, if y has several columns, a list with those of each.
    """

    _usual_dropout = 0.15

    def predict_proba(self, X: Any) -> Any:
        """Return each row's probability of each of `classes_`: a list, for several targets."""
        averages = self._averages(X)
        return averages if len(averages) > 1 else averages[0]

    def predict(self, X: Any) -> Array:
        """Return the likeliest label for each row, with a column for each of several targets."""
        pairs = zip(self._averages(X), self._classes(), strict=True)
        columns = [classes[average.argmax(axis=1)] for average, classes in pairs]
        return np.column_stack(columns) if len(columns) > 1 else columns[0]

    def _averages(self, table: Any) -> list[Array]:
        values = self._match(table)
        totals = [np.zeros((len(values), len(classes))) for classes in self._classes()]
        for network, outputs in self._outputs(values):
            for total, output, squashed in zip(totals, outputs, _squashed(network), strict=True):
                total += _probabilities(output, squashed)
        return [total / total.sum(axis=1, keepdims=True) for total in totals]

    def _classes(self) -> list[Array]:
        return self.classes_ if isinstance(self.classes_, list) else [self.classes_]

    def _read_targets(self, y: Any) -> Array:
        if (missing := np.atleast_1d(pd.isna(np.asarray(y, object)))).any():
            raise ValueError(f"y is missing (NaN) in row {np.argwhere(missing)[0, 0]}.")
        labels = check_array(y, dtype=None, ensure_2d=False, input_name="y")
        columns = labels.reshape(len(labels), -1).T
        classes, codes = zip(*map(_encode, columns), strict=True)
        self._set_classes(list(classes))
        return np.column_stack(codes)

    def _targets_for(self, network: Model, targets: Array) -> list[Array]:
        assert network.recipe is not None
        return [
            codes
            if loss.takes_labels or tensor.shape[-1] == 1
            else special.one_hot(codes, tensor.shape[-1] or 0)
            for codes, loss, tensor in zip(
                targets.T, network.recipe.losses, network.outputs, strict=True
            )
        ]

    def _target_state(self) -> dict[str, Any]:
        # Text is stored without its width, which a file could otherwise make enormous.
        dtypes = [each.dtype.name if each.dtype.kind != "U" else "str" for each in self._classes()]
        return {"classes": [each.tolist() for each in self._classes()], "dtypes": dtypes}

    def _set_target_state(self, state: dict[str, Any]) -> None:
        for name in state["dtypes"]:
            if name not in ("str", "object") and np.dtype(name).kind not in "biuf":
                raise ValueError(f"its classes have the dtype {name}.")
        self._set_classes(list(map(np.array, state["classes"], state["dtypes"])))

    def _set_classes(self, classes: list[Array]) -> None:
        self.classes_: Any = classes if len(classes) > 1 else classes[0]

    def _output_sizes(self) -> list[int]:
        return [len(classes) for classes in self._classes()]

    def _check_outputs(self, shapes: list[Any]) -> None:
        super()._check_outputs([(2,) if shape == (1,) else shape for shape in shapes])

    def _ending(self, loss: losses.Loss | None) -> str | None:
        return None if loss is None or getattr(loss, "from_logits", False) else "softmax"

    def _usual_loss(self, network: Model) -> Any:
        return [
            losses.BinaryCrossentropy(from_logits=not squashed)
            if tensor.shape[-1] == 1
            else losses.SparseCategoricalCrossentropy(from_logits=not squashed)
            for tensor, squashed in zip(network.outputs, _squashed(network), strict=True)
        ]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _encode(labels: Array) -> tuple[Array, Array]:
    """Return the sorted classes, and each row's index among them."""
    codes, found = pd.factorize(labels)
    kinds = {isinstance(label, str) for label in found}
    if len(kinds) > 1:
        raise ValueError("y mixes text with other labels. Convert them all to text.")
    if found.dtype == object and kinds == {False}:
        found = np.array(found.tolist())
    if type_of_target(found[:, None].repeat(3), "y", raise_unknown=True) == "continuous":
        raise ValueError("Unknown label type: y is continuous. To predict it, use NetRegressor.")
    if len(found) < 2:
        raise ValueError(
            f"y has only one class, {found.tolist()[0]!r}, so there is nothing to learn."
        )
    classes, ranks = np.unique(found, return_inverse=True)
    return classes, ranks[codes].astype(np.int32)


def _squashed(network: Model) -> list[bool]:
    """Return, for each output, whether it is probabilities. Otherwise it is logits."""
    kinds = (ending(network._graph, output)[1] for output in network._graph.outputs)
    return [kind in ("sigmoid", "softmax") for kind in kinds]


def _probabilities(output: Array, squashed: bool) -> Array:
    if output.shape[1] == 1:
        output = np.column_stack([1 - output if squashed else np.zeros_like(output), output])
    result: Array = output if squashed else special.softmax_and_log(output)[0]
    return result
