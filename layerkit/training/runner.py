"""Runs one step over many batches, on the engine that the user asked for."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal
from weakref import WeakSet

from layerkit.errors import CompileError, CompileWarning
from layerkit.parameter import Array
from layerkit.training import numpy_engine
from layerkit.training.snapshot import Snapshot
from layerkit.training.step import LAYER_LOCK, Step

if TYPE_CHECKING:
    from layerkit.training.native_engine import NativeEngine

# Users' code is traced anew at each call, which takes longer than NumPy needs for this few rows.
FEW_ROWS = 256

_WARNED_ABOUT: WeakSet[object] = WeakSet()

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
        self._native: NativeEngine | None = None
        self._earlier: NativeEngine | None = None
        with LAYER_LOCK:
            self._look_again()

    def refresh(self) -> None:
        """Notice changed attributes. Call this whenever users' code has run since the last run."""
        if not self._snapshot.still_holds():
            with LAYER_LOCK:  # what differed may only have been another thread's cache
                if not self._snapshot.still_holds():
                    self._look_again()

    def _look_again(self) -> None:
        self._earlier, self._native = self._native or self._earlier, None
        self._may_compile = self.choice != "numpy"
        self.parameters = list(self.step.parameters())
        self._snapshot = Snapshot(self.step.parts())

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
        if compiling_pays or self.choice == "native":
            try:
                if native := self._native or self._start_native():
                    totals = native.accumulate(data, order, batch_size, start)
                    self.engine = "native"
                    return totals
            except CompileError as error:
                self._give_up(error)
        self.engine = "numpy"
        return numpy_engine.accumulate(self.step, data, order, batch_size, start)

    def collect(self, data: Sequence[Array], batch_size: int) -> list[Array]:
        """Run the step on all rows in order, and join each of its results along the rows."""
        if self._snapshot.complete or self.choice == "native" or len(data[0]) > FEW_ROWS:
            try:
                if native := self._native or self._start_native():
                    outputs = native.collect(data, batch_size)
                    self.engine = "native"
                    return outputs
            except CompileError as error:
                self._give_up(error)
        self.engine = "numpy"
        return numpy_engine.collect(self.step, data, batch_size)

    def _start_native(self) -> "NativeEngine | None":
        if not self._may_compile:
            return None
        # Imported here, so that a program that stays on NumPy never loads the compiler.
        from layerkit.compiler.jit import why_unavailable
        from layerkit.training.native_engine import NativeEngine
        from layerkit.training.tracing import Recorder

        if reason := why_unavailable():
            if self.choice == "native":
                raise CompileError(f"The native engine is not available: {reason}.")
            return None
        native = NativeEngine(Recorder(self.step, self.parameters), self._earlier)
        self._native, self._earlier = native, None
        return native

    def _give_up(self, error: CompileError) -> None:
        if self.choice == "native":
            raise error
        self._native, self._may_compile = None, False
        if (cause := error.part or self) not in _WARNED_ABOUT:
            _WARNED_ABOUT.add(cause)
            warnings.warn(f"{error} Using the slower NumPy engine.", CompileWarning, stacklevel=2)
