"""Copying a stream's batches into a buffer, so that one call to an engine runs many of them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from layerkit.core.parameter import Array
from layerkit.data.feed import Rows

BUFFER_BYTES = 2**23
BUFFER_BATCHES = 128

T = TypeVar("T")
Form = tuple[int, tuple[tuple[tuple[int, ...], Any], ...]]  # rows; each array's row shape and dtype


class Gatherer:
    """Joins batches into runs. Where a run ends has no effect on any result.

    Args:
        arrange: Turns a batch into arrays with equally many rows, without looking at its values.
        what: The stream's name in errors.
    """

    def __init__(self, arrange: Callable[[Any], list[Array]], what: str) -> None:
        self.arrange, self.what = arrange, what

    def runs(self, batches: Iterable[tuple[int, Any]], most: int) -> Iterator[Rows]:
        """Yield runs of at most `most` batches of one size, of which the last may be short.

        They are in the first rows of buffers. These hold at least two batches however few there
        are, because their length decides which machine code runs.
        """
        buffers: list[Array] = []
        self.numbers: list[int] = []  # what errors call each batch of the run
        size = filled = room = 0
        full_form = last_form = None
        for number, arrays, form in self._arranged(batches):
            rows, fits = form[0], form == full_form
            if not fits and full_form and form != last_form:
                fits = rows < size and form[1] == full_form[1]  # as the short end of a run
            if filled and not fits:
                yield Rows(buffers, np.arange(filled)[None], size)
                self.numbers, filled = [], 0
            if not fits:
                full_form, size = form, rows
                room = min(most, BUFFER_BYTES // max(1, sum(array.nbytes for array in arrays)))
                buffers = [np.empty((max(room, 2) * size, *shape), kind) for shape, kind in form[1]]
            # Copied at once, because a generator may write its next batch into the same arrays.
            for buffer, array in zip(buffers, arrays, strict=False):
                buffer[filled : filled + rows] = array
            self.numbers.append(number)
            filled, last_form = filled + rows, form
            if rows < size or len(self.numbers) >= room:
                yield Rows(buffers, np.arange(filled)[None], size)
                self.numbers, filled = [], 0
        if filled:
            yield Rows(buffers, np.arange(filled)[None], size)

    def checked(self, run: Rows, check: Callable[[list[Array]], T]) -> T:
        """Check a whole run at once, and only if that fails look for the batch to blame."""
        arrays = [buffer[: run.order.size] for buffer in run.arrays]
        try:
            return check(arrays)
        except ValueError as error:
            fault = error
        for number, first in zip(self.numbers, range(0, run.order.size, run.size), strict=True):
            self._naming(number, check, [array[first : first + run.size] for array in arrays])
        raise fault

    def _arranged(
        self, batches: Iterable[tuple[int, Any]]
    ) -> Iterator[tuple[int, list[Array], Form]]:
        known = None  # the outline of plain batches, for which arranging only reshapes
        shapes: list[tuple[int, ...]] = []
        form: Form = 0, ()
        for number, batch in batches:
            parts = batch if type(batch) is tuple else (batch,)
            outline = [(a.shape, a.dtype) if type(a) is np.ndarray else None for a in parts]
            if outline == known:
                yield number, list(map(np.ndarray.reshape, parts, shapes)), form
                continue
            arrays = self._naming(number, self.arrange, batch)
            shapes = [array.shape for array in arrays]
            form = len(arrays[0]), tuple((array.shape[1:], array.dtype) for array in arrays)
            # Only `predict` drops parts, and only a shared sample weight adds any.
            is_plain = all(outline) and len(arrays) <= len(parts)
            known = outline if is_plain else None
            yield number, arrays, form

    def _naming(self, number: int, function: Callable[[Any], T], batch: Any) -> T:
        try:
            return function(batch)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"In batch {number} of {self.what}: {error}") from error
