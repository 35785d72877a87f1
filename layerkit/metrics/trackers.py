"""Metrics of any numbers, such as the parts of a loss."""

from typing import Any

import numpy as np

from layerkit.core.parameter import Array
from layerkit.core.sandbox import trusted
from layerkit.metrics.metric import Metric, ratio


class Sum(Metric):
    """The sum of all the values that `update_state` has had."""

    def __init__(self, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name, dtype=dtype)
        self.total = self.add_variable(name="total")

    def update_state(self, values: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        self.total.assign_add(_weighted(values, sample_weight).sum())

    def result(self) -> Any:
        return self.total + 0


class Mean(Sum):
    """The weighted mean of all the values that `update_state` has had."""

    def __init__(self, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name, dtype)
        self.count = self.add_variable(name="count")

    def update_state(self, values: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        super().update_state(values, sample_weight)
        self.count.assign_add(_weighted(np.ones(np.shape(values)), sample_weight).sum())

    def result(self) -> Any:
        return ratio(self.total.value, self.count.value)[()]


@trusted
def _weighted(values: Any, weights: Any) -> Array:
    """Weights go with the first axes of the values."""
    values, weights = (
        each * 1.0 if hasattr(each, "shape") else np.asarray(each, float)
        for each in (values, 1 if weights is None else weights)
    )
    return values * weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))  # type: ignore[no-any-return]
