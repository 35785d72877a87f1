"""Chooses how many rows compiled code predicts at a time."""

from collections.abc import Hashable, Sequence

from layerkit.compiler.program import Program
from layerkit.compiler.rows import batch_axes, same_arithmetic
from layerkit.compiler.tracer import Signature
from layerkit.parameter import Array
from layerkit.training.step import LAYER_LOCK
from layerkit.training.tracing import Recorder

# Where rows do not affect each other, these batch sizes serve every row count.
BLOCK_SIZES = (1024, 64, 8, 1)
PROBE_ROWS = 251  # a batch size that is unlikely to equal any other length in a model
LARGEST_BLOCK_VALUES = 2**24  # in any one array that a block stores
LARGEST_BLOCK_WORK = 2**31  # operations, so that Ctrl-C does not wait long for a block


class Blocks:
    """Valid while the step's parts do not change."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.traces: dict[Hashable, Program] = {}
        self.sizes: dict[Hashable, int | None] = {}

    def size_for(self, like: Sequence[Array], rows: int, batch_size: int) -> int | None:
        """The block size for this many rows. None if they need the batches that were asked for."""
        largest = next(size for size in BLOCK_SIZES if size <= rows)
        probe = self._trace(like, PROBE_ROWS)
        if (key := batch_of(like, largest)) not in self.sizes:
            most = max(min(largest, _most_rows(probe)), 1)
            size = next(size for size in BLOCK_SIZES if size <= most)
            is_free = batch_axes(self._trace(like, max(size, 2)), probe, merged=True) is not None
            self.sizes[key] = size if is_free else None
        block = self.sizes[key]
        if block and not self.recorder.snapshot.complete:  # users' code may branch on len(x)
            sizes = {block, min(batch_size, rows), rows % batch_size} - {0}
            if not all(same_arithmetic(self._trace(like, size), probe) for size in sizes):
                return None
        return block

    def _trace(self, like: Sequence[Array], rows: int) -> Program:
        if (batch := batch_of(like, rows)) not in self.traces:
            with LAYER_LOCK:
                self.traces[batch] = self.recorder.trace_once(batch)
        return self.traces[batch]


def batch_of(like: Sequence[Array], rows: int) -> Signature:
    return tuple(((rows, *array.shape[1:]), array.dtype) for array in like)


def _most_rows(program: Program) -> float:
    """The largest block that stays within the limits on work and on memory."""
    nodes, rows = program.nodes(), program.inputs[-1].shape[0]
    work = sum(node.size for node in nodes if node.op not in ("view", "input"))
    stored = [program.inputs[-1], *program.results, *(n for n in nodes if n.op == "reduce")]
    largest = max(node.size for node in stored)
    return rows * min(LARGEST_BLOCK_WORK / max(work, 1), LARGEST_BLOCK_VALUES / largest)
