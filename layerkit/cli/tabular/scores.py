"""How good predictions are, how good simple ones would be, and which columns they depend on."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV

from layerkit.core.parameter import Array

MOST_COLUMNS_RANKED = 1000
_LEAST_PROBABILITY = 1e-15
_CELLS_AT_ONCE = 2_000_000


@dataclass
class Truth:
    """The actual targets. A forecast is a number for each row, or a probability for each class."""

    values: Array  # Numbers, or indices into `classes` with -1 for any other label.
    classes: list[str] | None

    @classmethod
    def of(cls, target: pd.Series, estimator: Any) -> Self:
        if not hasattr(estimator, "classes_"):
            return cls(target.to_numpy(float), None)
        classes = list(map(str, estimator.classes_))
        return cls(pd.Index(classes).get_indexer(target.astype(str)), classes)

    def errors(self, forecast: Array) -> Array:
        """Each row's squared error or log loss."""
        if self.classes is None:
            return np.asarray((forecast - self.values) ** 2)
        given = np.where(self.values >= 0, forecast[np.arange(len(forecast)), self.values], 0)
        return np.asarray(-np.log(np.maximum(given, _LEAST_PROBABILITY)))

    def error(self, forecast: Array) -> float:
        """RMSE or log loss."""
        mean = float(self.errors(forecast).mean())
        return mean if self.classes else float(np.sqrt(mean))

    def scores(self, forecast: Array) -> dict[str, float | None]:
        if self.classes is None:
            spread = float(self.values.var())
            return {
                "rmse": self.error(forecast),
                "mae": float(np.abs(forecast - self.values).mean()),
                "r2": 1 - self.error(forecast) ** 2 / spread if spread else None,
            }
        right = pd.Series(forecast.argmax(axis=1) == self.values)
        return {
            "accuracy": float(right.mean()),
            "balanced_accuracy": float(right.groupby(self.values).mean().mean()),
            "log_loss": self.error(forecast),
        }

    def constant(self) -> float | list[float]:
        """The best forecast that ignores the columns: the mean, or each class's share."""
        if self.classes is None:
            return float(self.values.mean())
        return list(map(float, np.bincount(self.values) / len(self.values)))

    def repeated(self, constant: float | list[float]) -> Array:
        return np.broadcast_to(constant, (len(self.values), *np.shape(constant)))


def used_columns(encoder: Any) -> list[str]:
    return [name for name, role in encoder.roles_.items() if role.used]


def forecast(estimator: Any, rows: Any) -> Array:
    method = estimator.predict_proba if hasattr(estimator, "classes_") else estimator.predict
    return np.asarray(method(rows))


def linear_forecast(
    encoder: Any, training: pd.DataFrame, truth: Truth, held: pd.DataFrame
) -> Array:
    """Ridge or logistic regression on the same preprocessing as the networks have."""
    x, y = encoder.transform(training).astype(float), truth.values
    if truth.classes:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = LogisticRegression(max_iter=300).fit(x, y)
    else:
        step = 1 + len(x) // 5000  # A sample is enough to choose the penalty.
        penalty = RidgeCV(np.logspace(-4, 4, 9)).fit(x[::step], y[::step]).alpha_
        model = Ridge(penalty, copy_X=False).fit(x, y)
    return forecast(model, encoder.transform(held).astype(float))


def importance(estimator: Any, rows: pd.DataFrame, truth: Truth) -> dict[str, float]:
    """How much the error grows when one column is shuffled, the largest first."""
    names = used_columns(estimator.encoder_)
    if len(names) > MOST_COLUMNS_RANKED:
        return {}
    generator = np.random.default_rng(0)
    # The work grows with the square of the columns. A few rows are each shuffled several times.
    count = int(np.clip(50_000_000 / len(names) ** 2, 50, 2000))
    chosen = np.resize(generator.permutation(len(rows)), min(count, 20 * len(rows)))
    donors = generator.permutation(chosen)
    sample, truth = rows[names].iloc[chosen], Truth(truth.values[chosen], truth.classes)
    before = truth.error(forecast(estimator, sample))
    growth: dict[str, float] = {}
    step = max(1, _CELLS_AT_ONCE // sample.size)
    for group in (names[start : start + step] for start in range(0, len(names), step)):
        # A copy of the sample for each column of the group, with that column shuffled.
        copies = {
            name: rows[name].array[np.concatenate([donors if name == n else chosen for n in group])]
            for name in names
        }
        results = np.split(forecast(estimator, pd.DataFrame(copies)), len(group))
        growth |= {
            n: truth.error(result) - before for n, result in zip(group, results, strict=True)
        }
    return dict(sorted(growth.items(), key=lambda item: -item[1]))
