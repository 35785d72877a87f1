"""Predicting numbers."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from layerkit.core.parameter import Array
from layerkit.estimators import trend
from layerkit.estimators.base import NetEstimator
from layerkit.estimators.cells import Values
from layerkit.estimators.encoder import Encoded
from layerkit.models import Model

_LEARNED = "flat_target_", "target_mean_", "target_scale_", "target_range_", "slopes_"
_FEW_ROWS_PER_COLUMN = 10


class NetRegressor(RegressorMixin, NetEstimator):  # type: ignore[misc]
    """Predicts one number or several from a raw table. See `NetEstimator` for the parameters.

    A prediction is `target_mean_ + target_scale_ * output`, plus a straight line with
    `slopes_` for a target that such a line nearly explains.
    """

    def predict(self, X: Any) -> Array:
        """Return predictions in the targets' units, with a column for each if y had columns."""
        values = self._match(X)
        average = sum(outputs[0] for _, outputs in self._outputs(values)) / len(self.networks_)
        line = trend.values(self.encoder_.standardised(values), self.slopes_, len(values))
        result: Array = line + self.target_mean_ + self.target_scale_ * average
        if not self.plain_inputs_:
            bounded = ~self.slopes_.any(axis=0)
            result = np.where(bounded, np.clip(result, *self.target_range_), result)
        return result[:, 0] if self.flat_target_ else result

    def _read_targets(self, y: Any) -> Array:
        targets: Array = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        self.flat_target_ = targets.ndim == 1
        return targets.reshape(len(targets), -1)

    def _learn_targets(self, values: Values, order: Array, targets: Array, weights: Array) -> Array:
        self.target_range_ = np.array([targets.min(axis=0), targets.max(axis=0)])
        standardised, _, scale = _standardise(targets, weights)
        sample = slice(trend.MOST_ROWS)  # the rows are in no meaningful order
        columns = self.encoder_.standardised(values, order[sample])
        self.slopes_ = trend.slopes(columns, standardised[sample], weights[sample]) * scale
        if self.plain_inputs_:
            self.slopes_[:] = 0
        line = trend.values(self.encoder_.standardised(values, order), self.slopes_, len(order))
        rest, self.target_mean_, self.target_scale_ = _standardise(targets - line, weights)
        return rest.astype(np.float32)

    def _target_state(self) -> dict[str, Any]:
        return {name: np.asarray(getattr(self, name)).tolist() for name in _LEARNED}

    def _set_target_state(self, state: dict[str, Any]) -> None:
        self.__dict__.update({name: np.array(state[name])[()] for name in _LEARNED})
        self.slopes_ = self.slopes_.reshape(-1, len(self.target_mean_))

    def _output_sizes(self) -> list[int]:
        return [len(self.target_mean_)]

    def _noise(self) -> float:
        # For squared errors that is twice the noise's variance, which earlier networks measured.
        best = [min(history["val_loss"]) for history in self.histories_ if "val_loss" in history]
        return 2 * min(1.0, float(np.median(best))) if best else 0.3

    def _usual_activation(self, inputs: Encoded) -> str:
        # In a wide table, new rows often combine extremes that no training row did. ReLUs add
        # their effects up without limit, and squared error punishes that. A tanh levels off.
        columns = inputs.numbers.shape[1] + inputs.flags.shape[1]
        return "tanh" if len(inputs.numbers) < _FEW_ROWS_PER_COLUMN * columns else "relu"

    def _usual_loss(self, network: Model) -> Any:
        return "mse"


def _standardise(targets: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the targets with mean 0 and deviation 1, and their mean and deviation."""
    mean = np.average(targets, axis=0, weights=weights)
    size = np.abs(targets - mean).max(axis=0)  # dividing by it keeps the squares finite
    unit = (targets - mean) / np.where(size > 0, size, 1)
    deviation = np.sqrt(np.average(unit**2, axis=0, weights=weights))
    return unit / np.where(deviation > 0, deviation, 1), mean, size * deviation
