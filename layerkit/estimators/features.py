"""What is learned about one column, and how that turns its cells into a network's input."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from layerkit.core.parameter import Array

_MOST_LABELS = 128
_FEWEST_ROWS_PER_LABEL = 2
_ROWS_PER_BIN = 10
_BINS_IN_ALL = 256, 1024  # the limit for all columns together lies between these
_TAIL = 3.0  # deviations, beyond which a value's size counts less and less
_RANGES_BEYOND = 2  # how far outside its training range a number is still believed
_YEAR = 365.2425


@dataclass
class Scale:
    """The distribution of a number in the training rows.

    Attributes:
        edges: The edges of its bins, from the smallest value to the largest.
        flagged: Whether any were missing, so that missing cells get a flag.
    """

    mean: float
    deviation: float
    median: float
    edges: list[float]
    flagged: bool

    @classmethod
    def learn(cls, values: Array, bins: int) -> Self:
        present = np.sort(values[~np.isnan(values)])
        flagged = 0 < len(present) < len(values)
        if not len(present) or present[0] == present[-1]:
            only = float(present[0]) if len(present) else 0.0
            return cls(only, 1.0, only, [only], flagged)
        size = np.abs(present[[0, -1]]).max()  # dividing by it keeps the squares finite
        mean, deviation = (present / size).mean() * size, (present / size).std() * size
        median = present[len(present) // 2]
        return cls(float(mean), float(deviation), float(median), _edges(present, bins), flagged)

    @property
    def varies(self) -> bool:
        return len(self.edges) > 1

    def standardised(self, values: Array) -> Array:
        """Return values with mean 0 and deviation 1. A wild one counts as merely very far out."""
        low, high = self.edges[0], self.edges[-1]
        margin = _RANGES_BEYOND * (high - low)
        return (self._clipped(values, low - margin, high + margin) - self.mean) / self.deviation

    def squashed(self, values: Array) -> Array:
        """Like `standardised`, but within the training range, and with long tails drawn in."""
        z = (self._clipped(values, self.edges[0], self.edges[-1]) - self.mean) / self.deviation
        result: Array = _TAIL * np.arcsinh(z / _TAIL)
        return result

    def position(self, values: Array) -> Array:
        """Return 2.5 for a value half way through the third bin."""
        filled = self._clipped(values, self.edges[0], self.edges[-1])
        result: Array = np.interp(filled, self.edges, np.arange(len(self.edges)))
        return result

    def _clipped(self, values: Array, low: float, high: float) -> Array:
        result: Array = np.clip(np.where(np.isnan(values), self.median, values), low, high)
        return result


def bins_for(rows: int, columns: int) -> int:
    """Return how many bins each number gets: more with many rows, and fewer with many columns."""
    bins = 16 if rows < 2000 else 32
    in_all = np.clip(rows // _ROWS_PER_BIN, *_BINS_IN_ALL)
    while bins > 4 and bins * columns > in_all:
        bins //= 2
    return bins


def _edges(ordered: Array, bins: int) -> list[float]:
    """Return quantiles. A common extreme, such as 0 or a code like -200, gets a bin of its own."""
    first = int(np.searchsorted(ordered, ordered[0], "right"))
    last = int(np.searchsorted(ordered, ordered[-1], "left"))
    common = max(2, len(ordered) // 200)
    start, stop = first * (first >= common), last if len(ordered) - last >= common else len(ordered)
    rest = ordered[start:stop]
    count = bins + 1 - (start > 0) - (stop < len(ordered))
    inner = rest[np.linspace(0, len(rest) - 1, count).round().astype(int)] if len(rest) else []
    return [float(edge) for edge in np.unique([ordered[0], *inner, ordered[-1]])]


def date_parts(days: Array) -> Iterator[tuple[str, Array]]:
    """Yield the numbers that a date is made of, each with the ending of its name."""
    whole = np.floor(days)
    yield "", days
    yield " (time of day)", np.round(days - whole, 8)
    yield " (weekday)", (whole + 3) % 7
    yield " (time of year)", (days / _YEAR) % 1


def is_seen_often(part: str, days: Scale) -> bool:
    """Whether training spans enough cycles of this part of a date to tell it from a trend."""
    period = {" (time of day)": 1, " (weekday)": 7, " (time of year)": _YEAR}.get(part, 0)
    return days.edges[-1] - days.edges[0] >= 1.5 * period


def common_labels(codes: Array, texts: list[str]) -> list[str]:
    """Return the labels that get a flag. The empty one stands for missing cells."""
    counts = np.bincount(codes + 1, minlength=len(texts) + 1)
    enough = np.flatnonzero(counts >= _FEWEST_ROWS_PER_LABEL)
    ranked = sorted((-counts[index], texts[index - 1] if index else "") for index in enough)
    return sorted(label for _, label in ranked[:_MOST_LABELS])


def label_indices(codes: Array, texts: list[str], known: list[str]) -> Array:
    """Return each row's index in `known`, or -1."""
    index = {label: position for position, label in enumerate(known)}
    result: Array = np.array([index.get(text, -1) for text in [*texts, ""]])[codes]
    return result
