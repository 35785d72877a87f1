"""Positives and negatives in the order of their scores, in bounded memory."""

import numpy as np

from layerkit.core.parameter import Array

MOST_EXACT = 2**14  # scores that are taken in at a time
_CELLS = 1024  # neighbouring scores are joined while they hold under 2 / _CELLS of each class


class Ranking:
    """Collects scores. The result does not depend on how they are divided between calls."""

    def __init__(self) -> None:
        self.joined, self.waiting = np.zeros((3, 0)), np.zeros((3, 0))

    def add(self, scores: Array, positive: Array, negative: Array) -> None:
        """Take scores, each with its weight as a positive and as a negative."""
        new = np.stack([scores.ravel(), positive.ravel(), negative.ravel()])
        self.waiting = np.hstack([self.waiting, new])
        while self.waiting.shape[1] > MOST_EXACT:
            taken, self.waiting = np.hsplit(self.waiting, [MOST_EXACT])
            self.joined = _coarser(_distinct(np.hstack([self.joined, taken])))

    def totals(self) -> list[Array]:
        """Return what a `ThresholdMetric` counts, with a threshold between each two scores."""
        _, *weights = _distinct(np.hstack([self.joined, self.waiting]))
        above = [np.append(each.cumsum()[::-1], 0) for each in weights]
        return [*above, *(each[:1] for each in above)]


def _distinct(table: Array) -> Array:
    """Sort the columns by falling score, and add up the weights of equal scores."""
    table = table.take(table[0].argsort()[::-1], axis=1)
    return _join(table, np.append(True, table[0, 1:] != table[0, :-1]))


def _coarser(table: Array) -> Array:
    above = table[1:].cumsum(axis=1)
    # The root makes the cells finest among the top scores, which decide the precision.
    shares = np.sqrt(above / np.maximum(above[:, -1:], np.finfo(float).tiny))
    crosses = np.diff((_CELLS * shares.sum(axis=0)).astype(np.int64), prepend=-1) != 0
    return _join(table, crosses | np.append(True, crosses[:-1]))  # a common score stays alone


def _join(table: Array, is_first: Array) -> Array:
    starts = np.flatnonzero(is_first)
    middles = (starts + np.append(starts[1:], len(is_first))) // 2
    return np.vstack([table[0, middles], np.add.reduceat(table[1:], starts, axis=1)])
