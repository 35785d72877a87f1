"""The reference engine: call the step on one batch after another."""

import operator
from collections.abc import Sequence

import numpy as np

from layerkit.core.lock import LAYER_LOCK
from layerkit.core.parameter import Array
from layerkit.engines.step import Step


# Overflow is reported once, as divergence, and in the same way on both engines.
@np.errstate(all="ignore")
def accumulate(
    step: Step, data: Sequence[Array], order: Array, batch_size: int, start: Sequence[Array]
) -> list[Array]:
    """Sum the step's results over the batches of each pass. See `Runner.accumulate`."""
    totals: list[Array] = []
    for this_pass, rows in enumerate(order):
        sums = [*start] if this_pass == 0 else []
        for first in range(0, len(rows), batch_size):
            chosen = rows[first : first + batch_size]
            with LAYER_LOCK:
                results = step.function([_rows(array, chosen) for array in data])
            summed = len(results) - step.unsummed
            if not totals:
                totals = [np.zeros((len(order), *np.shape(each))) for each in results[:summed]]
                totals += [np.empty(order.shape + r.shape[1:], r.dtype) for r in results[summed:]]
            if sums or len(rows) > batch_size:
                sums = list(map(operator.add, sums or np.zeros(summed), results))  # in float64
            else:
                sums = results[:summed]
            for number in range(summed, len(results)):
                totals[number][this_pass, first : first + batch_size] = results[number]
        for total, whole in zip(totals, sums, strict=False):
            total[this_pass] = whole
    return totals


@np.errstate(all="ignore")
def collect(step: Step, data: Sequence[Array], batch_size: int) -> list[Array]:
    """Join the step's results, which have a row for each row of data. See `Runner.collect`."""
    count = len(data[0])
    outputs: list[Array] = []
    for first in range(0, count, batch_size):
        rows = slice(first, first + batch_size)
        # Copies, because a layer that writes to its input must not reach the caller's data.
        with LAYER_LOCK:
            results = step.function([np.array(array[rows]) for array in data])
        if not outputs:
            outputs = [np.empty((count, *result.shape[1:]), result.dtype) for result in results]
        for output, result in zip(outputs, results, strict=True):
            output[rows] = result
    return outputs


def _rows(array: Array, chosen: Array) -> Array:
    # `take` is several times quicker, but would first copy the whole of any other array.
    return array.take(chosen, 0) if array.flags.carray else array[chosen]
