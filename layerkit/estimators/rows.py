"""Which rows the networks see, with what weights, and which of them each network holds out."""

from typing import Any

import numpy as np
from pandas.util import hash_array

from layerkit.core.parameter import Array
from layerkit.estimators.cells import Values

FOLDS = 5
FEWEST_TO_HOLD_OUT = 20  # fewer rows than this are all needed for training


def read_weights(sample_weight: Any, count: int) -> Array:
    """Return a checked weight for each row."""
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, np.float64)
    if weights.shape not in ((), (count,)):
        raise ValueError(f"`sample_weight` must have shape ({count},), not {weights.shape}.")
    weights = np.broadcast_to(weights, count)
    if (bad := ~np.isfinite(weights) | (weights < 0)).any():
        raise ValueError(
            f"`sample_weight` is {weights[bad.argmax()]} in row {bad.argmax()}, but weights must "
            "be finite and not negative."
        )
    if not weights.any():
        raise ValueError("`sample_weight` is zero in every row.")
    return weights


def distinct(table: Values, targets: Array, weights: Array) -> tuple[Array, Array]:
    """Return the rows to use, in an order that depends only on their cells, and their weights.

    Copies of a row become one row with their total weight, so that no network is validated on a
    copy of a row that it trained on. A row that is common enough to be in every fold stays as it
    is, for such rows will be met again.
    """
    keys = np.zeros(len(targets), np.uint64)
    for hashes in (
        *(_hashes(table, name) for name in table.names),
        *map(hash_array, targets.T.astype(float)),
    ):
        keys = keys * np.uint64(1000003) + hashes
    order = np.lexsort((weights, keys))
    _, firsts, copies = np.unique(keys[order], return_index=True, return_counts=True)
    kept = np.repeat(copies >= FOLDS, copies)
    kept[firsts] = True
    totals = np.add.reduceat(weights[order] / 2 ** np.frexp(weights.max())[1], np.flatnonzero(kept))
    return order[kept], totals / totals.mean()


def _hashes(table: Values, name: str) -> Array:
    if name in table.arrays:
        return np.asarray(hash_array(table.arrays[name]))
    codes, texts = table.labels[name]
    return np.asarray(hash_array(np.array([*texts, None], object))[codes])


def held_out(strata: Array, networks: int, generator: np.random.Generator) -> list[Array]:
    """Return a mask of validation rows for each network, spread evenly over the sorted `strata`.

    All have the same size, so that the networks share their machine code.
    """
    count = len(strata)
    masks = [np.zeros(count, bool) for _ in range(networks)]
    if count < FEWEST_TO_HOLD_OUT:
        return masks
    for first in range(0, networks, FOLDS):
        dealt = generator.permutation(count)[: count - count % FOLDS]
        hands = dealt[np.argsort(strata[dealt], kind="stable")].reshape(-1, FOLDS)
        for mask, hand in zip(masks[first:], generator.permuted(hands, axis=1).T, strict=False):
            mask[hand] = True
    return masks
