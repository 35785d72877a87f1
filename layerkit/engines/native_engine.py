"""The fast engine: run a step's batches inside machine code made from the step itself."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from layerkit.compiler.loops import collecting, summing
from layerkit.compiler.runtime.executable import Executable, Frame, executable_for
from layerkit.compiler.runtime.threads import thread_count
from layerkit.compiler.schedule.kernels import in_c_order
from layerkit.compiler.target import current_target
from layerkit.core.collector import without_collecting
from layerkit.core.errors import CompileError
from layerkit.core.lock import LAYER_LOCK
from layerkit.core.parameter import Array, aligned_zeros
from layerkit.engines.accounts import Form
from layerkit.engines.journals import Entries
from layerkit.engines.recording import Recording
from layerkit.program.program import DType, Node, Program, supports
from layerkit.program.tracer import Signature

CHUNK_BYTES = 2**21  # of data that has to be rearranged before machine code can read it
CALL_CYCLES = 2e8  # Ctrl-C is noticed between calls
SMALL_BYTES = 2**14  # copying this little takes less time than finding its address


class Code(NamedTuple):
    """An executable for batches of `rows`, with the settings and weights that it runs on."""

    executable: Executable
    rows: int
    results: tuple[Node, ...]
    state: list[Array]
    idle_frames: list[Frame]
    journals: Entries
    finds_nan: bool  # in the data, and without harm to any state


Part = tuple[Code, int, int]  # with a number of steps, and a first row


def batch_of(form: Form, rows: int) -> Signature:
    """Return the shapes and dtypes in which machine code gets this many rows."""
    return [((rows, *shape), _readable_dtype(dtype)) for shape, dtype in form]


def code_for(
    recording: Recording,
    data: Sequence[Array],
    many_steps: bool,
    unsummed: int | None,
    pays: Callable[[], bool],
) -> Code | None:
    """Return code that sums a recording's results or, with `unsummed` None, collects them.

    Returns None if that would take compiling, and `pays` says no.
    """
    given = layout_of(data, unsummed is None)
    form: Hashable = many_steps, *given
    if form not in recording.codes:
        with LAYER_LOCK, without_collecting():
            step, settings, journals = recording.general
            if form not in recording.executables:
                if not pays():
                    return None
                recording.executables[form] = _compiled(step, given, many_steps, unsummed), []
        executable, idle_frames = recording.executables[form]
        state = [*settings, *(parameter.array for parameter in recording.parameters)]
        finds_nan = many_steps and unsummed is None and not recording.keeps_state
        recording.codes[form] = Code(
            executable, recording.rows, step.results, state, idle_frames, journals, finds_nan
        )
    return recording.codes[form]  # type: ignore[no-any-return]


def _compiled(
    step: Program, layout: list[tuple[int, ...]], many_steps: bool, unsummed: int | None
) -> Executable:
    strides = [
        tuple(s // node.dtype.itemsize for s in own) or in_c_order(node.shape).strides
        for own, node in zip(layout, step.inputs[-len(layout) :], strict=True)
    ]
    current_target(), thread_count()  # a bad variable is no fault of the compiler's
    try:
        return executable_for(
            collecting(step, strides, many_steps)
            if unsummed is None
            else summing(step, strides, many_steps, unsummed)
        )
    except Exception as error:
        raise CompileError(f"The compiler failed on this model: {error!r}.") from None


def run_padded(
    code: Code, real: Program, zeros: list[Array], unsummed: int | None, batch: list[Array]
) -> list[Array]:
    """Run one batch at the start of some longer arrays, and cut the results to the real shapes."""
    for longer, array in zip(zeros, batch, strict=True):
        longer[tuple(map(slice, array.shape))] = array
    if unsummed is None:
        results = collect([(code, 1, 0)], zeros)
    else:
        order = np.arange(code.rows)[None]
        results = [total[0] for total in accumulate([code], unsummed, zeros, order, ())]
    pairs = zip(results, real.results, strict=True)
    return [result[tuple(map(slice, node.shape))] for result, node in pairs]


def accumulate(
    codes: list[Code], unsummed: int, data: Sequence[Array], order: Array, start: Sequence[Array]
) -> list[Array]:
    """See `Runner.accumulate`. The codes are for its full batches, its short one, or both."""
    order = np.ascontiguousarray(order, np.int64)
    (passes, rows), available, size = order.shape, min(map(len, data)), codes[0].rows
    if not order.size or order.view(np.uint64).max() >= available:
        raise IndexError(f"The order must hold row numbers from 0 to {available - 1}.")
    results, count = codes[0].results, len(codes[0].results) - unsummed
    if codes[1:] and any(results[n].shape != codes[1].results[n].shape for n in range(count)):
        raise ValueError("A step's sums must have the same shape for every batch size.")
    totals = [np.zeros((passes, *node.shape)) for node in results[:count]]
    totals += [np.empty(order.shape + node.shape[1:], node.dtype) for node in results[count:]]
    for total, carried in zip(totals, start, strict=False):
        total[0] = carried

    def run(arrays: Sequence[Array], order: Array, outputs: Sequence[Array]) -> None:
        steps, rest = divmod(order.shape[1], size)
        parts = [(codes[0], steps, 0), (codes[-1], min(rest, 1), steps * size)]
        _run([part for part in parts if part[1]], [*arrays, *outputs], order)

    if _is_in_place(data, False):
        # A small table, such as a data frame's columns, is rearranged once and not in each pass.
        run([array if _is_readable(array) else rearranged(array) for array in data], order, totals)
        return totals
    chunk = size * max(CHUNK_BYTES // (size * _row_bytes(data)), 1)
    for number in range(passes):
        for first in range(0, rows, chunk):
            chosen = order[number, first : first + chunk]
            outputs = [total[number:] for total in totals[:count]]
            outputs += [kept[number, first:] for kept in totals[count:]]
            run([rearranged(a[chosen]) for a in data], np.arange(len(chosen))[None], outputs)
    return totals


def collect(parts: list[Part], data: Sequence[Array]) -> list[Array]:
    """See `Runner.collect`."""
    in_place, outputs = _is_in_place(data, True), outputs_for(parts, len(data[0]))
    if sum(code.executable.cycles * steps for code, steps, _ in parts) <= CALL_CYCLES and (
        in_place or sum(array.nbytes for array in data) <= CHUNK_BYTES
    ):
        arrays = [a if in_place and _is_readable(a) else rearranged(a) for a in data]
        _run(parts, arrays + outputs)
        return outputs
    for code, steps, first_row in parts:
        most = CALL_CYCLES // code.executable.cycles
        if not in_place:
            most = min(most, CHUNK_BYTES // (code.rows * _row_bytes(data)))
        chunk, end = code.rows * max(int(most), 1), first_row + steps * code.rows
        for first in range(first_row, end, chunk):
            rows = slice(first, min(first + chunk, end))
            arrays = [
                a[rows] if in_place and _is_readable(a) else rearranged(a[rows]) for a in data
            ]
            arrays += [output[rows] for output in outputs]
            _run([(code, len(arrays[0]) // code.rows, 0)], arrays)
    return outputs


def collect_or_check(
    parts: list[Part], data: Sequence[Array], check: Callable[[], None]
) -> list[Array]:
    try:
        return collect(parts, data)
    except IndexError as error:  # the flag does not say what it has found
        found = error
    check()
    raise found


def outputs_for(parts: list[Part], rows: int) -> list[Array]:
    results = parts[0][0].results
    for code, _, _ in parts:
        if [node.shape for node in code.results] != [(code.rows, *n.shape[1:]) for n in results]:
            raise ValueError("The model must give one row of output for each row of input.")
    return [np.empty((rows, *node.shape[1:]), node.dtype) for node in results]


def aim(parts: list[Part], arrays: list[Array], passes: int = 1, rows: int = 0) -> list[Frame]:
    frames: list[Frame] = []
    addresses = [array.ctypes.data for array in arrays]
    for code, steps, first_row in reversed(parts):
        try:
            frame = code.idle_frames.pop()
            frame.hold(code.state)
        except IndexError:
            frame = Frame(code.executable, code.state)
        frame.aim(addresses, steps, first_row, passes, rows, frames[0] if frames else None)
        frames.insert(0, frame)
    return frames


def _run(parts: list[Part], arrays: list[Array], order: Array | None = None) -> None:
    arrays.append(flag := np.zeros((), bool))
    frames = aim(parts, arrays) if order is None else aim(parts, [*arrays, order], *order.shape)
    frames[0].run()
    for (code, _, _), frame in zip(parts, frames, strict=True):
        code.idle_frames.append(frame)
    if flag:
        raise out_of_range()


def out_of_range() -> IndexError:
    return IndexError("A layer used an index that is out of range. engine='numpy' shows which.")


def layout_of(data: Sequence[Array], collects: bool) -> list[tuple[int, ...]]:
    """Return the strides of each array that is read in place, and none for the others."""
    in_place = _is_in_place(data, collects)
    return [array.strides if in_place and _is_readable(array) else () for array in data]


def _is_in_place(data: Sequence[Array], collects: bool) -> bool:
    """Whether the arrays that machine code can read are left where they are."""
    if collects and sum(array.nbytes for array in data) <= SMALL_BYTES:
        return False
    return all(array.nbytes <= CHUNK_BYTES or _is_readable(array) for array in data)


def _is_readable(array: Array) -> bool:
    """Whether machine code can read it where it is: each row in one piece, in a dtype it knows."""
    return (
        supports(array.dtype)
        and array.flags.aligned
        and array[:1].flags.c_contiguous
        and array.strides[0] > 0
    )


def _readable_dtype(dtype: DType) -> DType:
    """Widening float16 loses nothing."""
    dtype = dtype.newbyteorder("=")
    return dtype if supports(dtype) else np.dtype("f4" if dtype == np.float16 else "f8")


def _row_bytes(data: Sequence[Array]) -> int:
    return sum(array[:1].size * _readable_dtype(array.dtype).itemsize for array in data)


def rearranged(array: Array) -> Array:
    copy = aligned_zeros(array.shape, _readable_dtype(array.dtype))
    copy[...] = array
    return copy
