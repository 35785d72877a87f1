"""Copying a stream's batches into a buffer, so that one call to an engine runs many of them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from layerkit.parameter import Array

BUFFER_BYTES = 2**23
BUFFER_BATCHES = 128

# Each form of batch needs machine code of its own. The first few get it at once, a few more when
# they have proved common, and the rest stay on NumPy.
_FORMS_COMPILED_AT_ONCE = 4
_MOST_FORMS_COMPILED = 12
_COMMON = 200  # batches

T = TypeVar("T")
Form = tuple[int, tuple[tuple[tuple[int, ...], Any], ...]]  # rows; each array's row shape and dtype


class Run(NamedTuple):
    """Consecutive batches of `size` rows, of which the last may be short.

    Attributes:
        buffers: The batches are in their first `rows` rows. Their whole length is at least two
            batches however few there are, because it decides which machine code runs.
        numbers: What errors call each batch.
        may_compile: Whether batches of this form are worth compiling for.
    """

    buffers: list[Array]
    rows: int
    size: int
    numbers: list[int]
    may_compile: bool


class Gatherer:
    """Joins batches into runs. Where a run ends has no effect on any result.

    Args:
        arrange: Turns a batch into arrays with equally many rows, without looking at its values.
        what: The stream's name in errors.
    """

    def __init__(self, arrange: Callable[[Any], list[Array]], what: str) -> None:
        self.arrange, self.what = arrange, what
        self.compiled: set[Form] = set()
        self.sightings: Counter[Form] = Counter()

    def runs(self, batches: Iterable[tuple[int, Any]], most: int) -> Iterator[Run]:
        """Yield runs of at most `most` batches. Each is valid until the next is asked for."""
        buffers: list[Array] = []
        numbers: list[int] = []
        size = filled = room = 0
        full_form = last_form = None
        compiles = False
        for number, arrays, form in self._arranged(batches):
            rows, may_compile = form[0], form in self.compiled or self._admit(form)
            fits = form == full_form
            if not fits and full_form and form != last_form:
                fits = rows < size and form[1] == full_form[1]  # as the short end of a run
            if numbers and (not fits or may_compile != compiles):
                yield Run(buffers, filled, size, numbers, compiles)
                numbers, filled = [], 0
            if not fits:
                full_form, size = form, rows
                room = min(most, BUFFER_BYTES // max(1, sum(array.nbytes for array in arrays)))
                buffers = [np.empty((max(room, 2) * size, *shape), kind) for shape, kind in form[1]]
            # Copied at once, because a generator may write its next batch into the same arrays.
            for buffer, array in zip(buffers, arrays, strict=False):
                buffer[filled : filled + rows] = array
            numbers.append(number)
            filled, last_form, compiles = filled + rows, form, may_compile
            if rows < size or len(numbers) >= room:
                yield Run(buffers, filled, size, numbers, compiles)
                numbers, filled = [], 0
        if numbers:
            yield Run(buffers, filled, size, numbers, compiles)

    def checked(self, run: Run, check: Callable[[list[Array]], T]) -> T:
        """Check a whole run at once, and only if that fails look for the batch to blame."""
        arrays = [buffer[: run.rows] for buffer in run.buffers]
        try:
            return check(arrays)
        except ValueError as error:
            fault = error
        for number, first in zip(run.numbers, range(0, run.rows, run.size), strict=True):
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

    def _admit(self, form: Form) -> bool:
        if len(self.compiled) >= _MOST_FORMS_COMPILED:
            return False
        self.sightings[form] += 1
        if len(self.compiled) < _FORMS_COMPILED_AT_ONCE or self.sightings[form] >= _COMMON:
            self.compiled.add(form)
        return form in self.compiled

    def _naming(self, number: int, function: Callable[[Any], T], batch: Any) -> T:
        try:
            return function(batch)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"In batch {number} of {self.what}: {error}") from error
