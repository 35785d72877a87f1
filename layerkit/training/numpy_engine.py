"""The reference engine: call the step on one batch after another."""

from collections.abc import Sequence

import numpy as np

from layerkit.parameter import Array
from layerkit.training.step import LAYER_LOCK, Step

# glibc hands freed memory back to the system once it passes twice the largest block freed so far.
# Without this untouched block, a wide step would fault all its temporaries in again: twice as slow.
np.empty(2**24, np.uint8)


def accumulate(
    step: Step, data: Sequence[Array], order: Array, batch_size: int, start: Sequence[Array] | None
) -> list[Array]:
    """Sum the step's results over the batches of each pass. See `Runner.accumulate`."""
    totals: list[Array] = []
    for this_pass, rows in enumerate(order):
        for first in range(0, len(rows), batch_size):
            chosen = rows[first : first + batch_size]
            results = _call(step, [_rows(array, chosen) for array in data])
            summed = len(results) - step.unsummed
            if not totals:
                totals = [np.zeros((len(order), *np.shape(each))) for each in results[:summed]]
                totals += [np.empty(order.shape + r.shape[1:], r.dtype) for r in results[summed:]]
                for total, carried in zip(totals, start or (), strict=False):
                    total[0] = carried
            for total, result in zip(totals, results[:summed], strict=False):
                total[this_pass] += result
            for kept, result in zip(totals[summed:], results[summed:], strict=True):
                kept[this_pass, first : first + batch_size] = result
    return totals


def collect(step: Step, data: Sequence[Array], batch_size: int) -> list[Array]:
    """Join the step's results, which have a row for each row of data. See `Runner.collect`."""
    count = len(data[0])
    outputs: list[Array] = []
    for first in range(0, count, batch_size):
        rows = slice(first, first + batch_size)
        # Copies, because a layer that writes to its input must not reach the caller's data.
        results = _call(step, [np.array(array[rows]) for array in data])
        if not outputs:
            outputs = [np.empty((count, *result.shape[1:]), result.dtype) for result in results]
        for output, result in zip(outputs, results, strict=True):
            output[rows] = result
    return outputs


def _rows(array: Array, chosen: Array) -> Array:
    # `take` is several times quicker, but would first copy the whole of any other array.
    return array.take(chosen, 0) if array.flags.carray else array[chosen]


def _call(step: Step, batch: list[Array]) -> list[Array]:
    # Overflow is reported once, as divergence, and in the same way on both engines.
    with LAYER_LOCK, np.errstate(all="ignore"):
        return step.function(batch)
