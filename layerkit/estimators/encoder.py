"""From a raw table to arrays of numbers, by what was learned from the training rows."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from layerkit.core.config import Config
from layerkit.core.parameter import Array
from layerkit.estimators import cells, features, frames, roles
from layerkit.estimators.cells import Values
from layerkit.estimators.features import Scale
from layerkit.estimators.roles import Role

Rows = Array | slice
ALL = slice(None)


class Encoded(NamedTuple):
    """The default network's inputs. It spreads `positions` over bins itself, to save memory."""

    numbers: Array
    positions: Array
    flags: Array


class TableEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a raw table into standardised numbers, followed by flags of 0 or 1.

    Dates become several numbers. There is a flag for each common label of a category, and for
    each number that had missing cells. Identifiers and constant columns are left out.

    Args:
        column_roles: "number", "category", "date" or "left out", by column name, for the columns
            whose role should not be guessed.

    Attributes:
        column_roles_: The role of every column, with the reason if it is left out.
    """

    def __init__(self, column_roles: Mapping[str, str] | None = None) -> None:
        self.column_roles = column_roles

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's role, and its distribution or its labels."""
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """`fit` and `transform`, reading X once."""
        return self.plain(self._fit(X))

    def _fit(self, X: Any) -> Values:
        frame, named = frames.as_frame(X)
        decided, table = roles.decide(frame, named, self.column_roles)
        self.learn(table, named, decided, ALL)
        return table

    def learn(self, table: Values, named: bool, decided: dict[str, Role], rows: Rows) -> Self:
        """`fit`, on some rows of a table that was read by its roles."""
        self.roles_, self.named_ = decided, named
        self.scales_: dict[str, dict[str, Scale]] = {}
        self.labels_: dict[str, list[str]] = {}
        measured = sum(role.kind in (roles.NUMBER, roles.DATE) for role in decided.values())
        bins = features.bins_for(_count(table, rows), measured)
        for name, role in decided.items():
            if role.kind == roles.CATEGORY:
                codes, texts = table.labels[name]
                self.labels_[name] = features.common_labels(codes[rows], texts)
            elif role.used:
                scales = {part: Scale.learn(v, bins) for part, v in self._parts(table, name, rows)}
                self.scales_[name] = {
                    part: scale
                    for part, scale in scales.items()
                    if not part or (scale.varies and features.is_seen_often(part, scales[""]))
                }
        return self

    @property
    def column_roles_(self) -> dict[str, str]:
        return {name: role.kind for name, role in self.roles_.items()}

    @property
    def n_features_in_(self) -> int:
        return len(self.roles_)

    @property
    def feature_names_in_(self) -> Array:
        if not self.named_:
            raise AttributeError("The training table had no column names.")
        return np.array(list(self.roles_), object)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return a name for each column of `transform`'s result."""
        check_is_fitted(self)
        names = [name + part for name, parts in self.scales_.items() for part in parts]
        names += [f"{name} is missing" for name in self._flagged()]
        for name, labels in self.labels_.items():
            names += [f"{name} is {label or 'missing'}" for label in labels]
        return np.array(names, object)

    def transform(self, X: Any) -> Array:
        """Return a float32 array with a row for each row of X."""
        return self.plain(self.match(X, type(self).__name__))

    def match(self, table: Any, owner: str) -> Values:
        """Return the columns that are used, with their text read as in training."""
        check_is_fitted(self)
        needed = [name for name, role in self.roles_.items() if role.used]
        frame = frames.matched(table, list(self.roles_), needed, self.named_, owner)
        return roles.read(frame, self.roles_)

    def plain(self, table: Values, rows: Rows = ALL) -> Array:
        """`transform`, on some rows of a matched table."""
        result = np.zeros((_count(table, rows), len(self.get_feature_names_out())), np.float32)
        for index, (scale, values) in enumerate(self._numbers(table, rows)):
            result[:, index] = scale.standardised(values)
        self._raise_flags(table, rows, result[:, len(self._scales()) :])
        return result

    def standardised(self, table: Values, rows: Rows = ALL) -> Iterator[Array]:
        """Yield the numbers of `plain` one column at a time, in float64."""
        return (scale.standardised(values) for scale, values in self._numbers(table, rows))

    def encode(self, table: Values, rows: Rows = ALL) -> Encoded:
        """Return the default network's inputs for some rows of a matched table."""
        count, scales = _count(table, rows), self._scales()
        result = Encoded(
            np.zeros((count, max(1, len(scales))), np.float32),
            np.zeros((count, sum(map(_is_binned, scales))), np.float32),
            np.zeros((count, len(self.get_feature_names_out()) - len(scales)), np.uint8),
        )
        positions = iter(result.positions.T)
        for index, (scale, values) in enumerate(self._numbers(table, rows)):
            result.numbers[:, index] = scale.squashed(values)
            if _is_binned(scale):
                next(positions)[:] = scale.position(values)
        self._raise_flags(table, rows, result.flags)
        return result

    @property
    def most_bins(self) -> int:
        """The largest of `encode`'s positions."""
        return max((len(scale.edges) - 1 for scale in self._scales()), default=0)

    def _scales(self) -> list[Scale]:
        return [scale for parts in self.scales_.values() for scale in parts.values()]

    def _flagged(self) -> list[str]:
        return [name for name, parts in self.scales_.items() if parts[""].flagged]

    def _parts(self, table: Values, name: str, rows: Rows) -> Iterator[tuple[str, Array]]:
        if self.roles_[name].kind == roles.DATE:
            return features.date_parts(cells.days(table.arrays[name])[rows])
        return iter([("", table.arrays[name][rows])])

    def _numbers(self, table: Values, rows: Rows) -> Iterator[tuple[Scale, Array]]:
        for name, scales in self.scales_.items():
            for part, values in self._parts(table, name, rows):
                if part in scales:
                    yield scales[part], values

    def _raise_flags(self, table: Values, rows: Rows, flags: Array) -> None:
        flagged = self._flagged()
        for index, name in enumerate(flagged):
            flags[:, index] = np.isnan(next(self._parts(table, name, rows))[1])
        first = len(flagged)
        for name, known in self.labels_.items():
            indices = features.label_indices(*table.labels[name], known)[rows]
            (found,) = np.nonzero(indices >= 0)
            flags[found, first + indices[found]] = 1
            first += len(known)

    def get_state(self) -> Config:
        """Return what was learned, as JSON values. Lists keep the order of the columns."""
        return {
            "named": self.named_,
            "roles": [[name, asdict(role)] for name, role in self.roles_.items()],
            "labels": [list(item) for item in self.labels_.items()],
            "scales": [
                [name, [[part, asdict(scale)] for part, scale in parts.items()]]
                for name, parts in self.scales_.items()
            ],
        }

    def set_state(self, state: Config) -> Self:
        """Restore the result of `get_state`."""
        self.named_, self.labels_ = state["named"], dict(state["labels"])
        self.roles_ = {name: Role.from_dict(role) for name, role in state["roles"]}
        self.scales_ = {
            name: {part: Scale(**scale) for part, scale in parts} for name, parts in state["scales"]
        }
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _is_binned(scale: Scale) -> bool:
    return len(scale.edges) > 2


def _count(table: Values, rows: Rows) -> int:
    return len(range(len(table))[rows] if isinstance(rows, slice) else rows)
