"""Machine code that is aimed once at arrays of its own, for small calls that come many times."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np

from layerkit.core.parameter import Array
from layerkit.engines.native_engine import (
    CALL_CYCLES,
    CHUNK_BYTES,
    SMALL_BYTES,
    Code,
    Part,
    aim,
    collect,
    layout_of,
    out_of_range,
    outputs_for,
    rearranged,
)


def shortcut(
    parts: list[Part], data: Sequence[Array], holds: Callable[[], bool], may_keep: bool
) -> Callable[[Sequence[Array]], list[Array] | None]:
    """Return a `collect` for data of these shapes and dtypes, which gives None unless `holds()`.

    If it `may_keep` memory, then for small data it is aimed once at arrays of its own.
    """
    cycles = sum(code.executable.cycles * steps for code, steps, _ in parts)
    outputs, layout = outputs_for(parts, len(data[0])), layout_of(data, True)
    is_small = sum(array.nbytes for array in data) <= SMALL_BYTES and cycles <= CALL_CYCLES
    if not (may_keep and is_small) or sum(output.nbytes for output in outputs) > CHUNK_BYTES:
        return lambda new: (
            collect(parts, new) if layout_of(new, True) == layout and holds() else None
        )
    inputs, flag = [rearranged(array) for array in data], np.zeros((), bool)
    frame, first, only = aim(parts, [*inputs, *outputs, flag])[0], inputs[0], outputs[0]
    call = frame.run if frame.wants_team else partial(frame.executable.run, frame.address)
    is_raised, is_simple, idle = flag.data, len(inputs) == len(outputs) == 1, [frame]

    def run(data: Sequence[Array]) -> list[Array] | None:
        # Written for speed: predicting one row spends most of its time here.
        try:
            idle.pop()
        except IndexError:  # another thread is using it, or it has failed
            return None
        if not holds():
            return None
        if is_simple:
            first[...] = data[0]
        else:
            for own, array in zip(inputs, data, strict=True):
                own[...] = array
        call()
        if is_raised[()]:
            raise out_of_range()
        results = [only.copy()] if is_simple else list(map(np.copy, outputs))
        idle.append(frame)
        return results

    return run


def usual_form(data: Sequence[Array]) -> Hashable:
    """The key of the code that sums one step on arrays in C order."""
    return False, *layout_of(list(map(rearranged, data)), False)


def aimed(code: Code, data: Sequence[Array]) -> tuple[list[Array], list[Array], Callable[[], None]]:
    """Return arrays for a batch and for its sums, and a function that runs the step on them."""
    inputs, flag = [rearranged(array) for array in data], np.zeros((), bool)
    sizes = [node.size for node in code.results]
    block = np.zeros(sum(sizes))
    parts = np.split(block, np.cumsum(sizes)[:-1])
    totals = [part.reshape(1, *node.shape) for part, node in zip(parts, code.results, strict=True)]
    order, is_raised = np.arange(code.rows), flag.data
    frame = aim([(code, 1, 0)], [*inputs, *totals, flag, order], 1, code.rows)[0]
    call = frame.run if frame.wants_team else partial(frame.executable.run, frame.address)

    def run(_kept_alive: object = (frame, order)) -> None:
        block.fill(0)
        call()
        if is_raised[()]:
            raise out_of_range()

    return inputs, totals, run
