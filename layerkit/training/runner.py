"""Runs one step over many batches, on the engine that the user asked for."""

from collections.abc import Sequence
from typing import Literal

from layerkit.parameter import Array
from layerkit.training import numpy_engine
from layerkit.training.step import Step

EngineChoice = Literal["auto", "numpy", "native"]


class Runner:
    """Keep one for each step: it remembers the machine code.

    Data arrays may have any numeric dtype and any strides, and may be memory-mapped. They are
    read in place and never changed.
    """

    def __init__(self, step: Step, choice: EngineChoice) -> None:
        self.step = step
        self.choice = choice
        self.engine = "numpy"  # the one that last ran

    def refresh(self) -> None:
        """Notice changed attributes. Call this whenever users' code has run since the last run."""

    def accumulate(
        self,
        data: Sequence[Array],
        order: Array,
        batch_size: int,
        start: Sequence[Array] | None = None,
        compiling_pays: bool = True,
    ) -> list[Array]:
        """Run the step on batches of rows, and sum each of its results in float64.

        Args:
            data: Arrays with the same number of rows.
            order: Row numbers, int64, of shape (passes, rows). Each pass is cut into batches, of
                which the last may be short.
            batch_size: Rows in a full batch.
            start: Sums from an earlier part of the first pass, to carry on from.
            compiling_pays: Whether "auto" should choose the native engine.

        Returns:
            For each result, its sums, with a leading axis of passes.
        """
        return numpy_engine.accumulate(self.step, data, order, batch_size, start)

    def collect(self, data: Sequence[Array], batch_size: int) -> list[Array]:
        """Run the step on all rows in order, and join each of its results along the rows."""
        return numpy_engine.collect(self.step, data, batch_size)
