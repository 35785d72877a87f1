"""The base classes of metrics."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from layerkit import initializers, losses
from layerkit.core import checks
from layerkit.core.config import Configurable, snake_case
from layerkit.core.members import members
from layerkit.core.parameter import Array, Parameter
from layerkit.core.sandbox import is_recording
from layerkit.layers.base import mask_table
from layerkit.layers.base.calling import parameters_of
from layerkit.layers.base.tape import plainly
from layerkit.losses import steps
from layerkit.losses.loss import per_example_mean
from layerkit.metrics.ranking import Ranking


class Total(Parameter):
    """A metric's state."""


class Metric(Configurable):
    """Subclasses define `totals` and `result(totals)` or, as in Keras, `update_state` and `result`.

    Args:
        name: Its name in logs.
        dtype: That of the variables that it adds. By default float64, in which counts stay exact.

    Attributes:
        wants_probabilities: If true, a model that outputs logits converts them for this metric.
        wants_positive_class: If true, it gets only class 1 where the outputs are two classes.
        ranks: If true, `totals` returns the arguments of `Ranking.add`, for each example.
    """

    _totals: Sequence[Total] = ()
    _ranking: Ranking | None = None

    def __init__(self, name: str | None = None, *, dtype: Any = None) -> None:
        self.name, self.dtype = name or snake_case(type(self).__name__), dtype

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "result" in vars(cls) and parameters_of(cls.result).positional[1:]:
            cls.result = _of_kept_totals(cls.result)  # type: ignore[method-assign]

    def add_variable(
        self,
        shape: Sequence[int] = (),
        initializer: Any = "zeros",
        dtype: Any = None,
        name: Any = None,
    ) -> Parameter:
        """Create state, which `reset_state` sets to zero."""
        dtype = dtype or self.dtype or "float64"
        initial = initializers.get(initializer or "zeros")(tuple(shape), dtype=dtype)
        return Total(np.asarray(initial, dtype), name or "total", trainable=False)

    add_weight = add_variable

    @property
    def variables(self) -> list[Parameter]:
        own = members(self, Parameter)
        return own + [variable for each in members(self, Metric) for variable in each.variables]

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Add a batch to what `result()` covers."""
        arrays = self._by_step(y_true, y_pred, sample_weight)
        plainly(lambda *arrays: self._keep(self._totals_of(*arrays)), *arrays)

    def _by_step(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        mask = mask_table.needed_by(f"The metric '{self.name}'", y_pred)
        if not steps.count_apart(y_pred, mask, sample_weight):
            return y_true, y_pred, sample_weight
        return plainly(steps.for_metric, y_true, y_pred, mask, sample_weight)

    def reset_state(self) -> None:
        self._ranking = None
        for variable in self.variables:
            variable.value[...] = 0

    def keeps_state(self) -> bool:
        """Whether it is written as in Keras, and so must be updated and reset."""
        kind, takes_totals = type(self), parameters_of(self.result).positional
        return not (
            kind.update_state is Metric.update_state
            and kind.reset_state is Metric.reset_state
            and takes_totals
        )

    def _keep(self, totals: Sequence[Array]) -> None:
        if self.ranks:
            self._ranking = self._ranking or Ranking()
            self._ranking.add(*totals)
            return
        if not self._totals:
            self._totals = [Total(np.zeros(np.shape(each)), "total", False) for each in totals]
        for total, each in zip(self._totals, totals, strict=True):
            total.assign_add(each)

    @property
    def wants_probabilities(self) -> bool:
        return False

    @property
    def wants_positive_class(self) -> bool:
        return False

    @property
    def ranks(self) -> bool:
        return False

    def totals(self, y_true: Array, y_pred: Array, weight: Array) -> Sequence[Array]:
        """Return sums over a batch, in which each example counts `weight` times."""
        raise NotImplementedError(f"{type(self).__name__} must define totals.")

    def result(self, *totals: Any, **options: Any) -> Any:
        """Given totals, each with a leading axis of epochs, return the metric for each epoch.

        Without totals, it is the one value for all that `update_state` has had since the reset.
        """
        raise NotImplementedError(f"{type(self).__name__} must define result.")

    def __call__(self, *args: Any, **options: Any) -> Any:
        """Update the state, and return the result. With `totals`, it is this batch's alone."""
        if self.keeps_state():
            self.update_state(*args, **options)
            return self.result()
        return plainly(self._of_batch, self._by_step(*args, **options))

    def _of_batch(self, arrays: Any) -> Any:
        totals = self._totals_of(*arrays)
        if [total.shape for total in self._totals] != list(map(np.shape, totals)):
            self._totals = []
        self._keep(totals)
        if self.ranks:
            (ranking := Ranking()).add(*totals)
            totals = ranking.totals()
        return self.result([(total + np.float64(0))[None] for total in totals])[0]

    def _totals_of(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Sequence[Array]:
        predictions = checks.as_numbers_or_followed(y_pred, "y_pred")
        dtype = (
            predictions.dtype
            if is_recording() and predictions.dtype.kind == "f"
            else np.dtype(np.float64)
        )
        predictions, targets = (
            predictions.astype(dtype),
            checks.as_numbers_or_followed(y_true, "y_true").astype(dtype),
        )
        shape = predictions.shape
        fitted = checks.fit_shape(targets.shape, shape) or checks.fit_shape(
            targets.shape, shape[:-1]
        )
        if fitted is None:
            raise ValueError(f"y_true has shape {targets.shape}, but y_pred has shape {shape}.")
        weight = checks.row_weights(1.0 if sample_weight is None else sample_weight, shape[0])
        targets = targets.reshape(fitted)
        if self.wants_positive_class and len(shape) > 1 and shape[-1] == 2:
            are_logits = bool(getattr(self, "from_logits", False))
            if targets.ndim < len(shape) or np.allclose(targets.sum(axis=-1), 1):
                targets, predictions = positive_class(targets, predictions, are_logits)
        return self.totals(targets, predictions, weight.astype(dtype))


def _of_kept_totals(result: Callable[..., Array]) -> Any:
    @functools.wraps(result)
    def given_or_kept(self: Metric, totals: Sequence[Array] | None = None) -> Any:
        if totals is not None:
            return result(self, totals)
        kept = self._ranking.totals() if self._ranking else [total.value for total in self._totals]
        return result(self, [total[None] for total in kept])[0] if kept else np.float64(0)

    return given_or_kept


class MeanMetric(Metric):
    """The weighted mean of a score. Subclasses define `scores`."""

    def scores(self, y_true: Array, y_pred: Array) -> Any:
        """Return one score or more for each example."""
        raise NotImplementedError(f"{type(self).__name__} must define scores.")

    def totals(self, y_true: Array, y_pred: Array, weight: Array) -> Sequence[Array]:
        scores = self.scores(y_true, y_pred)
        if np.shape(scores)[:1] != weight.shape:
            raise ValueError(f"The metric '{self.name}' must return a score for each example.")
        return (per_example_mean(scores.astype(weight.dtype)) * weight).sum(), weight.sum()

    def result(self, totals: Sequence[Array]) -> Array:
        return ratio(totals[0], totals[1])


class MeanMetricWrapper(MeanMetric):
    """The mean of a loss, or of a function `fn(y_true, y_pred)` that scores each example."""

    def __init__(self, fn: Any, name: str | None = None) -> None:
        super().__init__(name or _name_of(fn))
        self.fn = fn

    @property
    def wants_probabilities(self) -> bool:
        return isinstance(self.fn, losses.Crossentropy) and not self.fn.from_logits

    def scores(self, y_true: Array, y_pred: Array) -> Any:
        if not isinstance(self.fn, losses.Loss):
            return self.fn(y_true, y_pred)
        y_true = self.fn.cast(self.fn.align(y_true, y_pred.shape, "y"), y_pred.dtype)
        return self.fn.forward(y_true, y_pred)


def _name_of(fn: Any) -> str:
    fn = getattr(fn, "func", fn)  # a `functools.partial`
    name = getattr(fn, "name", None) or getattr(fn, "__name__", None)
    return str(name or snake_case(type(fn).__name__))


def positive_class(y_true: Array, y_pred: Array, are_logits: bool) -> tuple[Array, Array]:
    """Turn targets and outputs for two classes into those of one yes or no."""
    is_positive = y_true[..., 1] if y_true.ndim == y_pred.ndim else y_true
    return is_positive, y_pred[..., 1] - y_pred[..., 0] if are_logits else y_pred[..., 1]


def ratio(numerator: Array, denominator: Array) -> Array:
    """Divide, with 0 where there is nothing to divide by."""
    return np.where(denominator == 0, 0.0, numerator / np.where(denominator == 0, 1, denominator))


def require_same_shape(metric: Metric, y_true: Array, y_pred: Array) -> None:
    """Refuse what NumPy would broadcast."""
    if y_true.shape != y_pred.shape:
        raise ValueError(
            f"The metric '{metric.name}' needs targets shaped like the predictions, but each has "
            f"shape {y_true.shape[1:]} and each prediction {y_pred.shape[1:]}."
        )
