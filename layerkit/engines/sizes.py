"""Chooses how many rows compiled code predicts at a time."""

import functools
from collections.abc import Callable

from layerkit.engines.recording import Recording
from layerkit.program.program import Program
from layerkit.program.rows import batch_axes, same_arithmetic

# Where rows do not affect each other, these batch sizes serve every row count.
STANDARD_SIZES = (1024, 256, 64, 16, 8, 1)
FOR_LARGE_MODELS = {256, 16}  # for a small one they would not repay compiling
PROBE_ROWS = 251  # a batch size that is unlikely to equal any other length in a model
MOST_VALUES = 2**24  # in any one array that a batch stores
MOST_WORK = 2**33  # operations, so that Ctrl-C does not wait long for a batch


def parts_for(
    rows: int, batch_size: int, recording: Callable[[int], Recording | None]
) -> list[tuple[Recording, int, int]]:
    """Cover the rows with a standard size if that changes no result, and otherwise as was asked.

    Each part is a recording, a number of steps, and a first row. There are none if a recording that
    is needed is not to be had.
    """
    steps, rest = divmod(rows, batch_size)
    wanted = [part for part in [(batch_size, steps, 0), (rest, 1, rows - rest)] if all(part[:2])]
    asked = [(found, count, first) for size, count, first in wanted if (found := recording(size))]
    if asked and len(asked) == len(wanted) and asked[0][0].keeps_state:
        return asked  # the state may fit no other number of rows
    if len(asked) < len(wanted) or rows == 1 or not (probe := recording(PROBE_ROWS)):
        return asked * (rows == 1)
    most = _most_rows(probe.program)
    sizes = (n for n in STANDARD_SIZES if n not in FOR_LARGE_MODELS or most < 4 * STANDARD_SIZES[0])
    size = next(n for n in sizes if n <= max(min(rows, most), 1))
    if not (standard := recording(size)) or not (several := recording(max(size, 2))):
        return []
    # Code may also branch on the number of rows, which only its recordings can show.
    used = several, standard, *(part[0] for part in asked)
    if not all(_treats_rows_alike(each.program, probe.program) for each in used):
        return asked
    # The last batch overlaps the one before it, and writes the same numbers again.
    return [(standard, rows // size, 0), (standard, 1, rows - size)][: 1 + bool(rows % size)]


@functools.lru_cache(maxsize=512)
def _treats_rows_alike(program: Program, probe: Program) -> bool:
    if program.inputs[-1].shape[0] in (1, PROBE_ROWS):
        return same_arithmetic(program, probe)
    return batch_axes(program, probe) is not None


@functools.lru_cache(maxsize=32)
def _most_rows(program: Program) -> float:
    """The largest batch that stays within the limits on work and on memory."""
    nodes = program.nodes()
    work = sum(node.size for node in nodes if node.op not in ("view", "input"))
    stored = [program.inputs[-1], *program.results, *(n for n in nodes if n.op == "reduce")]
    largest = max(node.size for node in stored)
    return PROBE_ROWS * min(MOST_WORK / max(work, 1), MOST_VALUES / largest)
