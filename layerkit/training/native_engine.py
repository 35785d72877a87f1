"""The fast engine: run a step's batches inside machine code made from the step itself."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from layerkit.compiler.batches import Loop, collecting, summing, without_settings
from layerkit.compiler.program import Program, supports
from layerkit.compiler.runtime import Executable, Frame, executable_for
from layerkit.errors import CompileError
from layerkit.parameter import Array, aligned_zeros
from layerkit.training.blocks import Blocks, batch_of
from layerkit.training.step import LAYER_LOCK
from layerkit.training.tracing import Recorder

CHUNK_BYTES = 2**21  # of data that has to be rearranged before machine code can read it
CALL_CYCLES = 2e8  # Ctrl-C is noticed between calls
SMALL_BYTES = 2**14  # copying this little takes less time than finding its address
MOST_KEPT = 32

Wrapper = Callable[..., Loop]


class _Code(NamedTuple):
    executable: Executable
    step: Program
    state: list[Array]
    idle_frames: list[Frame]


class _Shortcut(NamedTuple):
    """Frames that are already aimed at arrays of their own, for small inputs of one shape."""

    inputs: list[Array]
    outputs: list[Array]
    flag: Array
    frame: Frame


class NativeEngine:
    """Valid while the step's parts do not change. A `CompileError` leaves weights untouched.

    Args:
        earlier: The engine from before a possible change. Its code is kept where that still fits.
    """

    def __init__(self, recorder: Recorder, earlier: "NativeEngine | None") -> None:
        self.recorder = recorder
        self.state = [parameter.storage for parameter in recorder.parameters]
        self.codes: dict[Hashable, _Code] = {}
        same_state = earlier and list(map(id, earlier.state)) == list(map(id, self.state))
        self.earlier_codes = earlier.codes if earlier and same_state else {}
        self.unproven: set[Program] = set()  # training steps with users' code that have yet to run
        self.blocks = Blocks(recorder)
        self.shortcuts: dict[Hashable, _Shortcut] = {}

    def accumulate(
        self, data: Sequence[Array], order: Array, batch_size: int, start: Sequence[Array] | None
    ) -> list[Array]:
        """See `Runner.accumulate`."""
        order = np.ascontiguousarray(order, np.int64)
        (passes, rows), available = order.shape, min(map(len, data))
        if not order.size or order.view(np.uint64).max() >= available:
            raise IndexError(f"The order must hold row numbers from 0 to {available - 1}.")
        # This may not depend on how much of the work this call has, or the rounding would.
        many_steps = available >= 2 * batch_size
        # A small table, such as a data frame's columns, is rearranged once and not in each pass.
        data = [a if a.nbytes > CHUNK_BYTES or _is_readable(a) else _rearranged(a) for a in data]
        in_place = all(map(_is_readable, data))
        like = data if in_place else [_rearranged(array[:1]) for array in data]
        steps, rest = divmod(rows, batch_size)
        full = self._code(summing, like, batch_size, many_steps) if steps else None
        short = self._code(summing, like, rest, False) if rest else None
        results = [code.step.results for code in (full, short) if code]
        count = len(results[0]) - self.recorder.unsummed
        if len({tuple(node.shape for node in each[:count]) for each in results}) > 1:
            raise ValueError("A step's sums must have the same shape for every batch size.")
        totals = [np.zeros((passes, *node.shape)) for node in results[0][:count]]
        totals += [np.empty(order.shape + n.shape[1:], n.dtype) for n in results[0][count:]]
        for total, carried in zip(totals, start or (), strict=False):
            total[0] = carried

        def run(arrays: Sequence[Array], order: Array, totals: Sequence[Array]) -> None:
            flag = np.zeros((), bool)
            addresses = [array.ctypes.data for array in (*arrays, *totals, flag, order)]
            passes, rows = order.shape
            steps, rest = divmod(rows, batch_size)
            parts = [(full, steps, 0), (short, min(rest, 1), rows - rest)]
            used = [(code, count, first) for code, count, first in parts if code and count]
            self._run(used, self._aim(used, addresses, passes, rows), flag)

        def run_in_chunks() -> None:
            chunk = batch_size * max(CHUNK_BYTES // (batch_size * sum(a.nbytes for a in like)), 1)
            for number in range(passes):
                for first in range(0, rows, chunk):
                    chosen = order[number, first : first + chunk]
                    arrays = [_rearranged(array[chosen]) for array in data]
                    outputs = [total[number:] for total in totals[:count]]
                    outputs += [kept[number, first:] for kept in totals[count:]]
                    run(arrays, np.arange(len(chosen))[None], outputs)

        saved = [array.copy() for array in self.state] if self.unproven else None
        if in_place:
            run(data, order, totals)
        else:
            run_in_chunks()
        if saved is not None:
            self._prove(like, saved)
        return totals

    def _prove(self, like: Sequence[Array], saved: list[Array]) -> None:
        """Undo new code's first run if it turns out to hold old weights as constants."""
        with LAYER_LOCK:
            steps, self.unproven = self.unproven, set()
            try:
                for step in steps:
                    rows = step.inputs[-1].shape[0]
                    self.recorder.require_unchanged(batch_of(like, rows), step)
            except CompileError:
                self.codes.clear()
                for array, old in zip(self.state, saved, strict=True):
                    array[...] = old
                raise

    def collect(self, data: Sequence[Array], batch_size: int) -> list[Array]:
        """See `Runner.collect`."""
        # Written for speed: predicting one row spends most of its time here.
        key: Hashable = batch_size
        for array in data:
            key = key, array.shape, array.dtype
        # Taking it out of the dictionary keeps other threads from using it meanwhile.
        shortcut = self.shortcuts.pop(key, None)
        if shortcut is None:
            shortcut = self._shortcut(data, batch_size)
            if shortcut is None:
                return self._collect_large(data, batch_size)
        inputs, outputs, flag, frame = shortcut
        inputs[0][...] = data[0]
        if len(data) > 1:
            for own, array in zip(inputs[1:], data[1:], strict=True):
                own[...] = array
        frame.run()
        if flag:
            raise _out_of_range()
        results = [outputs[0].copy()] if len(outputs) == 1 else [each.copy() for each in outputs]
        self.shortcuts[key] = shortcut
        return results

    def _shortcut(self, data: Sequence[Array], batch_size: int) -> _Shortcut | None:
        if sum(array.nbytes for array in data) > SMALL_BYTES:
            return None
        inputs = [_rearranged(array) for array in data]
        parts, outputs = self._plan_rows(inputs, len(data[0]), batch_size)
        cycles = sum(code.executable.cycles * steps for code, steps, _ in parts)
        if cycles > CALL_CYCLES or sum(output.nbytes for output in outputs) > CHUNK_BYTES:
            return None
        flag = np.zeros((), bool)
        frames = self._aim(parts, [array.ctypes.data for array in (*inputs, *outputs, flag)])
        if len(self.shortcuts) >= MOST_KEPT:
            self.shortcuts.clear()
        return _Shortcut(inputs, outputs, flag, frames[0])

    def _collect_large(self, data: Sequence[Array], batch_size: int) -> list[Array]:
        in_place = all(map(_is_readable, data))
        like = data if in_place else [_rearranged(array[:1]) for array in data]
        parts, outputs = self._plan_rows(like, len(data[0]), batch_size)
        flag = np.zeros((), bool)
        for code, steps, first_row in parts:
            size = code.step.inputs[-1].shape[0]
            most = CALL_CYCLES // code.executable.cycles
            if not in_place:
                most = min(most, CHUNK_BYTES // (size * sum(array.nbytes for array in like)))
            chunk, end = size * max(int(most), 1), first_row + steps * size
            for first in range(first_row, end, chunk):
                rows = slice(first, min(first + chunk, end))
                arrays = [array[rows] if in_place else _rearranged(array[rows]) for array in data]
                arrays += [*(output[rows] for output in outputs), flag]
                used = [(code, len(arrays[0]) // size, 0)]
                self._run(used, self._aim(used, [array.ctypes.data for array in arrays]), flag)
        return outputs

    def _plan_rows(
        self, like: Sequence[Array], rows: int, batch_size: int
    ) -> tuple[list[tuple[_Code, int, int]], list[Array]]:
        """The code, number of steps and first row for each part of the rows, and empty outputs."""
        if rows > 1 and (block := self.blocks.size_for(like, rows, batch_size)):
            code = self._code(collecting, like, block, block >= 64)
            # The last block overlaps the one before it, and writes the same numbers again.
            parts = [(code, rows // block, 0), (code, min(rows % block, 1), rows - block)]
        else:
            sizes = [
                (batch_size, rows // batch_size, 0),
                (rows % batch_size, 1, rows - rows % batch_size),
            ]
            parts = [
                (self._code(collecting, like, n, False), k, at) for n, k, at in sizes if n and k
            ]
        shapes = [[node.shape[1:] for node in code.step.results] for code, _, _ in parts]
        for code, _, _ in parts:
            size = code.step.inputs[-1].shape[:1]
            if [node.shape for node in code.step.results] != [size + shape for shape in shapes[0]]:
                raise ValueError("The model must give one row of output for each row of input.")
        results = parts[0][0].step.results
        outputs = [np.empty((rows, *node.shape[1:]), node.dtype) for node in results]
        return [part for part in parts if part[1]], outputs

    def program(self, like: Sequence[Array], rows: int, known: Program | None = None) -> Program:
        with LAYER_LOCK:
            return self.recorder.program(batch_of(like, rows), known)

    def _code(self, wrap: Wrapper, like: Sequence[Array], rows: int, many_steps: bool) -> _Code:
        key = (wrap, rows, many_steps, *[(a.shape[1:], a.strides, a.dtype) for a in like])
        if (code := self.codes.get(key)) is None:
            with LAYER_LOCK:
                code = self.earlier_codes.pop(key, None)
                step = self.program(like, rows, code.step if code else None)
                if code is None or code.step is not step:
                    strides = [tuple(s // array.itemsize for s in array.strides) for array in like]
                    general, settings = without_settings(step)
                    kept = [self.recorder.unsummed] * (wrap is summing)
                    executable = executable_for(wrap(general, strides, many_steps, *kept))
                    code = _Code(executable, step, [*settings, *self.state], [])
                    trains = step.updates[: len(self.state)] != step.inputs[: len(self.state)]
                    if trains and wrap is summing and not self.recorder.snapshot.complete:
                        self.unproven.add(step)
                if len(self.codes) >= MOST_KEPT:
                    self.codes.clear()
                self.codes[key] = code
        return code

    def _aim(
        self,
        parts: Sequence[tuple[_Code, int, int]],
        addresses: Sequence[int],
        passes: int = 1,
        rows: int = 0,
    ) -> list[Frame]:
        frames: list[Frame] = []
        for code, steps, first_row in reversed(parts):
            try:
                frame = code.idle_frames.pop()
            except IndexError:
                frame = Frame(code.executable, code.state)
            frame.aim(addresses, steps, first_row, passes, rows, frames[0] if frames else None)
            frames.insert(0, frame)
        return frames

    @staticmethod
    def _run(parts: Sequence[tuple[_Code, int, int]], frames: list[Frame], flag: Array) -> None:
        frames[0].run()
        for (code, _, _), frame in zip(parts, frames, strict=True):
            code.idle_frames.append(frame)
        if flag:
            raise _out_of_range()


def _out_of_range() -> IndexError:
    return IndexError("A layer used an index that is out of range. engine='numpy' shows which.")


def _is_readable(array: Array) -> bool:
    """Whether machine code can read it where it is: each row in one piece, in a dtype it knows."""
    return (
        supports(array.dtype)
        and array.flags.aligned
        and array[:1].flags.c_contiguous
        and array.strides[0] > 0
    )


def _rearranged(array: Array) -> Array:
    """A copy that machine code can read. Widening float16 loses nothing."""
    dtype = array.dtype.newbyteorder("=")
    if not supports(dtype):
        dtype = np.dtype(np.float32 if dtype == np.float16 else np.float64)
    copy = aligned_zeros(array.shape, dtype)
    copy[...] = array
    return copy
